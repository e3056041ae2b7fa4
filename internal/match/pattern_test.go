package match

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// listTokenSequences returns every dot-separated sequence of 1 to n elements of tokens.
func listTokenSequences(n int, tokens ...string) []string {
	sequences := slices.Clone(tokens)
	if n > 1 {
		for _, rest := range listTokenSequences(n-1, tokens...) {
			for _, token := range tokens {
				sequences = append(sequences, token+"."+rest)
			}
		}
	}
	return sequences
}

func TestPatternsMatchRegularExpressions(t *testing.T) {
	types := listTokenSequences(4, "a", "ab", "c")
	var patterns []Pattern
	var trie patternTrie[Pattern]
	selectedTypes := map[Pattern][]string{}
	for _, text := range listTokenSequences(3, "a", "ab", "*", ">") {
		p, err := ParsePattern(text)
		if (err != nil) != strings.Contains(text, ">.") {
			t.Fatalf("ParsePattern(%q) returned error %v", text, err)
		}
		if err != nil {
			continue
		}
		patterns = append(patterns, p)
		trie.set(p, &p)
		re := regexp.MustCompile("^" + strings.NewReplacer(".", `\.`, "*", `[^.]+`, ">", ".+").Replace(text) + "$")
		selectedTypes[p] = slices.DeleteFunc(slices.Clone(types), func(eventType string) bool { return !re.MatchString(eventType) })
	}
	for _, p := range patterns {
		for _, eventType := range types {
			expected := slices.Contains(selectedTypes[p], eventType)
			inTrie := slices.Contains(trie.appendMatches(nil, eventType), trie.get(p))
			if p.Matches(eventType) != expected || inTrie != expected || expected && !slices.Contains(slices.Collect(EnumerateRoutingKeys(eventType)), p.RoutingKey()) {
				t.Errorf("pattern %s with routing key %q, type %s: Matches = %v, found in trie = %v, expected %v", p, p.RoutingKey(), eventType, p.Matches(eventType), inTrie, expected)
			}
		}
		for _, q := range patterns {
			uncoveredTypes := slices.DeleteFunc(slices.Clone(selectedTypes[q]), func(eventType string) bool { return slices.Contains(selectedTypes[p], eventType) })
			if p.Covers(q) != (len(uncoveredTypes) == 0) || p.Overlaps(q) != (len(uncoveredTypes) < len(selectedTypes[q])) {
				t.Errorf("%s and %s: Covers = %v and Overlaps = %v, which disagrees with the regular expressions", p, q, p.Covers(q), p.Overlaps(q))
			}
		}
	}
	for _, p := range patterns {
		trie.set(p, nil)
	}
	for edge := range trie.edges.Range {
		t.Errorf("edge %v remains after deleting every pattern", edge)
	}
}

func TestRoutingKeys(t *testing.T) {
	for text, expected := range map[string]string{">": "", "*.air": "", "track.*.x": "track", "a.b.>": "a.b", "a.b": "a.b"} {
		if actual := mustParsePattern(t, text).RoutingKey(); actual != expected {
			t.Errorf("routing key of %s = %q, expected %q", text, actual, expected)
		}
	}
	if actual := slices.Collect(EnumerateRoutingKeys("a.bc.d")); !slices.Equal(actual, []string{"", "a", "a.bc", "a.bc.d"}) {
		t.Errorf("routing keys of a.bc.d = %q, expected each prefix of its tokens", actual)
	}
}

func TestParsePatternErrors(t *testing.T) {
	for text, expected := range map[string]string{
		"": "is empty", "a..b": "empty token", "a.": "empty token", "a.>.b": "put > last",
		"track*": "inside a token", "a b": "a space", "a.\xff": "not UTF-8",
	} {
		if _, err := ParsePattern(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ParsePattern(%q) returned error %v, expected one containing %q", text, err, expected)
		}
	}
}

func FuzzParsePattern(f *testing.F) {
	for _, seed := range []string{"track.*", ">", "a.>.b", "a..b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParsePattern(text)
		if eventType := strings.NewReplacer("*", "x", ">", "x.y").Replace(text); err == nil && (!p.Matches(eventType) || !p.Covers(p) || p.String() != text) {
			t.Fatalf("%q does not select %q", text, eventType)
		}
	})
}
