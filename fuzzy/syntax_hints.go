package fuzzy

import (
	"regexp"
	"sync"
)

// syntaxHint is the remedy for a syntax error whose surrounding text matches pattern.
type syntaxHint struct {
	pattern *regexp.Regexp
	remedy  string
}

// loadSyntaxHints returns hints for syntax borrowed from other languages, where the parser's default
// remedy would be misleading. In each pattern, § marks the error offset.
var loadSyntaxHints = sync.OnceValue(func() (hints []syntaxHint) {
	for _, hint := range [][2]string{
		{`(?:=\s*§|§is\s+(?:not\s+)?)(?:null|none|nil)\b`, `test for a value with "has name", and for none with "not has name"`},
		{`=§[<>=]|<§>`, "the operators are ==, !=, <, <=, > and >="},
		{`\b\d{4}§-\d\d-\d\d|[<>=]\s*§now\b`, `write a time in quotes, as in "2026-05-01T12:00:00Z"`},
		{`\d§,\d[^)]*$`, "write a number with a decimal point and no separators, as in 1500.5"},
		{`(?:^|\b(?:and|or)\s|\()\s*[\d.]+\s*[<>]=?\s*§\pL`, "put the name first, as in speed > 10 or speed between 10 and 20"},
		{`§[“”‘’„]`, `use straight quotes, as in "heli"`},
		{`§−`, "use a plain hyphen for the minus sign"},
		{`~\s*[\d.]+\s*§%`, "give the tolerance in the attribute's own unit, as in ~500"},
		{`~\s*[\d.]+\s+min\s*§(?:$|and\b|or\b|weight\b)`, `write minutes as in ~30m; "min" sets a minimum membership, as in min 0.3`},
		{`(?:(?:^|\b(?:and|or)\s)\s*\pL[\pL\d_.]*\s*§~|\d\s*§(?:\+/?-|±))`, "for values near another, write it like speed == 10 ~2"},
		{`\bhas\s*§\(`, `write it without parentheses, as in has altitude`},
	} {
		hints = append(hints, syntaxHint{regexp.MustCompile("(?i)" + hint[0]), hint[1]})
	}
	return hints
})

// selectRemedy returns the remedy of the first hint that matches text at offset, or else defaultRemedy.
func selectRemedy(text string, offset int, defaultRemedy string) string {
	const contextBytes = 80
	excerpt := text[max(offset-contextBytes, 0):offset] + "§" + text[offset:min(offset+contextBytes, len(text))]
	for _, hint := range loadSyntaxHints() {
		if hint.pattern.MatchString(excerpt) {
			return hint.remedy
		}
	}
	return defaultRemedy
}
