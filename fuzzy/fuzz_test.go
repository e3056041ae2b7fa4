package fuzzy

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"
)

// exerciseFilter calls every method of f that a broker uses, and checks the invariants of the results.
func exerciseFilter(t *testing.T, f *Filter) {
	g, boxes := newGenerator(uint64(len(f.encoded))), f.Boxes()
	for range 4 {
		e := g.generateEvent(boxes)
		checkBoxes(t, f, boxes, e)
		if x := f.Explain(e); x.Score < 0 || x.Score > 1 || !isFinite(x.Score) {
			t.Fatalf("%v: Score = %v, expected 0 to 1", f, x.Score)
		}
	}
	if terms := f.Explain(nil).Terms; len(terms) > 0 {
		terms[0].Figure()
	}
	f.Notices([]AttributeSummary{{Name: "a", Kinds: 0xff, SampleText: "w"}})
}

func FuzzCompile(f *testing.F) {
	for seed := range uint64(30) {
		f.Add(newGenerator(seed).generateFilter().String())
	}
	f.Add("`a``b` not in ('\\ud83d\\ude00', -.5e+3) and not not has x weight 2 min 1")
	f.Fuzz(func(t *testing.T, text string) {
		filter, err := Compile(text, Options{Defaults: testCatalog{}})
		if err != nil {
			compileErr, ok := errors.AsType[*Error](err)
			if !ok || compileErr.Column > utf8.RuneCountInString(text)+1 || !utf8.ValidString(compileErr.Message) {
				t.Fatalf("error = %#v, expected an *Error with a valid column and a UTF-8 message", err)
			}
			return
		}
		if _, err := Unmarshal(filter.Marshal()); err != nil {
			t.Fatal(err)
		}
		exerciseFilter(t, filter)
	})
}

func FuzzUnmarshal(f *testing.F) {
	for seed := range uint64(30) {
		f.Add(newGenerator(seed).generateFilter().Marshal())
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if filter, err := Unmarshal(encoded); err == nil {
			exerciseFilter(t, filter)
		}
	})
}

func TestUnmarshalRejectsTruncatedOrNewerEncoding(t *testing.T) {
	encoded := mustCompile(t, typicalFilters["soft"], 0).Marshal()
	for n := range encoded {
		if _, err := Unmarshal(encoded[:n]); err == nil {
			t.Errorf("Unmarshal accepted an encoding truncated to %d bytes", n)
		}
	}
	encoded[0]++
	if _, err := Unmarshal(encoded); err == nil || !strings.Contains(err.Error(), "version") {
		t.Errorf("Unmarshal error = %v, expected it to name the version", err)
	}
}

func FuzzFromXML(f *testing.F) {
	for body := range xmlConstraints {
		f.Add(wrapInSubscription(body))
	}
	f.Fuzz(func(t *testing.T, document string) {
		s, err := FromXML(strings.NewReader(document))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") {
				t.Fatalf("error %q has no line number", err)
			}
			return
		}
		c := compiler{assumeCatalog: true}
		if err := c.compile(s.Filter, Options{Threshold: s.Threshold}); err != nil {
			t.Fatalf("%s: %v", s.Filter, err)
		}
		if terms := len(newFilter(string(c.encoded), c.names).Explain(nil).Terms); terms > strings.Count(document, "constraint") {
			t.Fatalf("%s has more terms than the document has constraints", s.Filter)
		}
	})
}
