package catalog

import (
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/examples"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/match"
)

func mustParse(t *testing.T, text string) *Catalog {
	t.Helper()
	c, err := Parse("c.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func compileFilter(c *Catalog, pattern, filter string) (*fuzzy.Filter, error) {
	p, err := match.ParsePattern(pattern)
	if err != nil {
		return nil, err
	}
	return c.Compile(p, filter, fuzzy.Options{})
}

func TestExamplesInDocumentation(t *testing.T) {
	page, err := os.ReadFile("../../docs/catalog.md")
	if err != nil {
		t.Fatal(err)
	}
	yamlBlocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	// example[1] is a filter, and example[2] its expansion with the defaults of the first YAML block.
	example := regexp.MustCompile("`(.*)` means\n`(.*)`").FindStringSubmatch(string(page))
	if f, err := compileFilter(mustParse(t, yamlBlocks[0][1]), "track.drone", example[1]); err != nil || f.String() != example[2] {
		t.Errorf("%s compiles to %v, %v; expected %s", example[1], f, err, example[2])
	}
	air := mustParse(t, yamlBlocks[1][1]).LookupType("track.air")
	for a, normalizedWeight := range map[*Attribute]float64{&air.Position: 0.54, air.Attributes[0]: 0.30, air.Attributes[1]: 0.16} {
		if math.Abs(a.Weight/3-normalizedWeight) > 0.005 {
			t.Errorf("weight of %s = %v, expected 3 times %v", a.Name, a.Weight, normalizedWeight)
		}
	}
}

const twoTypeCatalog = `
types:
  t.a:
    position: {lat: Y, lon: X, tolerance: 1 km}
    attributes:
      speed: &speed {tolerance: 5, weight: 2}
      size: {tolerance: 1, shape: gauss, weight: 1/2}
      dir: {angle: true}
      only: {tolerance: 7, angle: true}
  t.b:
    attributes: {SPEED: *speed, size: {tolerance: 2}, dir: }
`

func TestDefaultsUnderWildcards(t *testing.T) {
	c := mustParse(t, twoTypeCatalog)
	for _, test := range []struct{ pattern, filter, expected string }{ // expected is the compiled filter, or a prefix of the error
		{"t.a", "Size > 1 ~ and speed > 1 ~9", "size > 1 ~1 gauss weight 0.5 and speed > 1 ~9 weight 2"},
		{"t.a", "size > 1 ~ cauchy weight 4 and box(0, 0, 1, 1) ~", "size > 1 ~1 cauchy weight 4 and box(0, 0, 1, 1) ~1km"},
		{"t.*", "speed > 1 ~ and only between 350 and 10 ~", "speed > 1 ~5 weight 2 and only between 350 and 10 ~7"},
		{"t.*", "size > 1 ~3 and has dir", "size > 1 ~3 and has dir"},
		{"t.*", "size > 1 ~", `column 10: the pattern covers t.a and t.b, which differ in the catalog on the tolerance of "size"`},
		{"t.*", "size > 1 ~3 and speed > 1 ~", `column 1: the pattern covers t.a and t.b, which differ in the catalog on the weight`},
		{">", "dir > 5", "column 1: the pattern covers t.a and t.b"},
		{"t.b", "dir between 350 and 10", "column 13: between is reversed"},
		{"u.*", "speed > 1 ~", "column 11: a bare ~"},
	} {
		f, err := compileFilter(c, test.pattern, test.filter)
		if err != nil && !strings.HasPrefix(err.Error(), test.expected) || err == nil && f.String() != test.expected {
			t.Errorf("Compile(%q, %q) = %v, %v; expected %s", test.pattern, test.filter, f, err, test.expected)
		}
	}
}

func TestMarshaledFilterKeepsPositionNamesOfEachType(t *testing.T) {
	f, err := compileFilter(mustParse(t, twoTypeCatalog), "t.*", "box(0, 0, 2, 2)")
	if err == nil {
		f, err = fuzzy.Unmarshal(f.Marshal())
	}
	if err != nil {
		t.Fatal(err)
	}
	for shape, expected := range map[*event.Shape]bool{
		event.ShapeOf("t.a", "y", "x"): true, event.ShapeOf("t.a", "lat", "lon"): false,
		event.ShapeOf("t.b", "y", "x"): false, event.ShapeOf("t.c", "lat", "lon"): true,
	} {
		e := &event.Event{Shape: shape, Values: []event.Value{event.Number(1), event.Number(1)}}
		if _, matched := f.Score(e); matched != expected || f.Boxes()[0].Contains(e) != expected {
			t.Errorf("%s %v: matched = %v, expected %v from both Score and Boxes", shape.Type(), shape.Names(), matched, expected)
		}
	}
}

func TestParseErrorsIncludeLineNumber(t *testing.T) {
	const typePrefix, attributesPrefix = "types:\n  t:\n    ", "types:\n  t:\n    attributes:\n      "
	const judgementsPrefix = attributesPrefix + "{a: , b: , c: , w: {weight: 2}}\n    judgements:\n      - "
	for text, expected := range map[string]string{
		"t.a: {}":                                          "line 1: the catalog has no field",
		"types: [t]":                                       "line 1: types must be a mapping",
		"types:\n  t.*:":                                   "line 2: type",
		"types:\n  t:\n  t:":                               `line 3: "t" is already on line 2`,
		"types:\n\tt:":                                     "line 2",
		"types:\n---\ntypes:":                              "line 2: a second",
		typePrefix + "priority: urgent":                    "line 3: unknown priority",
		typePrefix + "ttl: 5":                              "line 3: the ttl",
		typePrefix + "key: [a]":                            "line 3: expected a non-empty scalar",
		typePrefix + "position: {lat: y}":                  "line 3: the position names only one",
		typePrefix + "position: {tolerance: 5}":            "line 3: \"5\" is not a distance",
		attributesPrefix + "a: {tolerence: 1}":             "did you mean tolerance?",
		attributesPrefix + "a: {kind: float}":              "line 4: unknown kind",
		attributesPrefix + "a: {tolerance: -1}":            "line 4: the tolerance",
		attributesPrefix + "a: {kind: time, tolerance: 1}": "line 4: \"1\" is not a duration",
		attributesPrefix + "a: {kind: text, tolerance: 1}": "line 4: \"a\" is text",
		attributesPrefix + "a: {kind: time, angle: true}":  "cannot be an angle",
		attributesPrefix + "a: {angle: maybe}":             "line 4: \"maybe\" is not a boolean",
		attributesPrefix + "a: {unknown: 511}":             "line 4: unknown is 511",
		attributesPrefix + "a: {shape: bell}":              "line 4: unknown shape",
		attributesPrefix + "a: {weight: 0}":                "line 4: the weight",
		attributesPrefix + "a: {weight: 1/0}":              "line 4: \"1/0\" is not a number",
		attributesPrefix + "a:\n      A:":                  "line 5: \"a\" and \"A\"",
		judgementsPrefix + "{prefer: a, over: b}":          "line 6: a judgement needs",
		judgementsPrefix + "{prefer: a, over: bb, by: 2}":  "did you mean b?",
		judgementsPrefix + "{prefer: a, over: w, by: 2}":   "line 6: \"w\" has a weight",
		judgementsPrefix + "{prefer: a, over: b, by: 9}\n      - {prefer: b, over: c, by: 9}\n      - {prefer: c, over: a, by: 9}": "line 6: the judgements contradict",
	} {
		if _, err := Parse("c.yaml", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "c.yaml: ") || !strings.Contains(err.Error(), expected) {
			t.Errorf("Parse(%q) error = %v, expected it to contain %s", text, err, expected)
		}
	}
}

func TestEventDefaultsAreApplied(t *testing.T) {
	c := mustParse(t, string(examples.Catalog))
	newShipEvent := func(mmsi event.Value, eta string, h event.Header) event.Event {
		e := event.New("track.sea", map[string]event.Value{"mmsi": mmsi, "ETA": event.Text(eta)})
		e.Header = h
		return e
	}
	explicitHeader := event.Header{Key: "explicit", TTL: time.Second}
	events := []event.Event{
		event.New("other", nil),
		newShipEvent(event.Integer(367000140), "2020-06-30T12:01:00", event.Header{}),
		newShipEvent(event.Number(math.NaN()), "", event.Header{}),
		newShipEvent(event.Integer(7), "not a time", explicitHeader),
		newShipEvent(event.Value{}, "", event.Header{Key: "deleted", Delete: true}),
		event.New("report.situation", map[string]event.Value{"team": event.Text("red")}),
		event.New("other", nil),
	}
	expected := slices.Clone(events)
	expected[1] = newShipEvent(event.Integer(367000140), "", event.Header{Key: "367000140", TTL: 30 * time.Minute})
	expected[1].Values[0] = event.Time(time.Date(2020, 6, 30, 12, 1, 0, 0, time.UTC))
	expected[5].Header = event.Header{Key: "red", Priority: event.Immediate, TTL: 12 * time.Hour}

	var builder event.Builder
	for i := range events {
		builder.Add(&events[i])
	}
	rows := builder.Finish()
	result := c.ApplyDefaults(rows)
	if result.Len() != len(expected) {
		t.Fatalf("row count = %d, expected %d", result.Len(), len(expected))
	}
	for i := range expected {
		if shape, row := result.At(uint32(i)); shape != expected[i].Shape || !slices.Equal(row, event.AppendRow(nil, &expected[i])) {
			t.Errorf("row %d is %q, expected %+v", i, row, expected[i])
		}
	}
	if c.ApplyDefaults(result) != result || (*Catalog)(nil).ApplyDefaults(rows) != rows {
		t.Error("rows were copied although no default changed them")
	}

	for range 1000 {
		builder.Add(&events[1])
	}
	rows = builder.Finish()
	if allocations := testing.AllocsPerRun(3, func() { c.ApplyDefaults(rows) }); allocations > 100 {
		t.Errorf("%v allocations for 1000 rows, expected at most 100", allocations)
	}
}

func TestParseTime(t *testing.T) {
	for text, expected := range map[string]string{
		"2020-06-30":                  "2020-06-30T00:00:00Z",
		"2020-06-30 12:01":            "2020-06-30T12:01:00Z",
		"2020-06-30T12:01-01:00":      "2020-06-30T13:01:00Z",
		"2020-06-30 12:01:02.25":      "2020-06-30T12:01:02.25Z",
		"2020-06-30T12:01:00.5+02:00": "2020-06-30T10:01:00.5Z",
		"2020-06-31":                  "",
		"0001-01-01":                  "0001-01-01T00:00:00Z",
		"30/06/2020":                  "",
	} {
		if actual, ok := parseTime(text); ok != (expected != "") || ok && event.Time(actual).String() != expected {
			t.Errorf("parseTime(%q) = %v, %v; expected %q", text, actual, ok, expected)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(examples.Catalog)
	f.Add([]byte(twoTypeCatalog))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse("c.yaml", data)
		if err != nil {
			return
		}
		for _, eventType := range c.Types() {
			for _, a := range eventType.Attributes {
				if a.Tolerance == "" || a.Kind == event.KindTime {
					continue
				}
				if _, err := compileFilter(c, eventType.Name, fuzzy.QuoteName(a.Name)+" == 1 ~"); err != nil {
					t.Fatalf("the defaults of %q do not compile: %v", a.Name, err)
				}
			}
		}
	})
}
