package fuzzy

import (
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// testCatalog is a Defaults in which "hdg" is an angle, and events of type "own" have their position in y and x.
type testCatalog struct{}

func (testCatalog) Tolerance(name string) (string, error) {
	return map[string]string{"hdg": "20", "": "5km"}[name], nil
}
func (testCatalog) Shape(string) (Shape, error)    { return Smooth, nil }
func (testCatalog) Weight(string) (float64, error) { return 0, nil }
func (testCatalog) Positions() []PositionNames     { return []PositionNames{{"own", "Y", "X"}} }
func (testCatalog) Angle(name string) (*Angle, error) {
	return map[string]*Angle{"hdg": {Unknown: 511}}[name], nil
}

func mustCompile(t testing.TB, text string, threshold float64) *Filter {
	t.Helper()
	f, err := Compile(text, Options{Threshold: threshold, Defaults: testCatalog{}})
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return f
}

// newEvent returns an event from alternating attribute names and values.
func newEvent(pairs ...any) *event.Event {
	attributes := map[string]event.Value{}
	for pair := range slices.Chunk(pairs, 2) {
		switch name := pair[0].(string); v := pair[1].(type) {
		case int:
			attributes[name] = event.Integer(int64(v))
		case float64:
			attributes[name] = event.Number(v)
		case string:
			attributes[name] = event.Text(v)
		case bool:
			attributes[name] = event.Bool(v)
		case time.Time:
			attributes[name] = event.Time(v)
		default:
			attributes[name] = v.(event.Value)
		}
	}
	e := event.New("t", attributes)
	return &e
}

func newEventAt(lat, lon float64) *event.Event { return newEvent("lat", lat, "lon", lon) }

var noon = time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)

// checkBoxes fails the test if e matches f but is outside boxes, or is in an exact box but scores below 1.
func checkBoxes(t testing.TB, f *Filter, boxes []Box, e *event.Event) (matched bool) {
	t.Helper()
	score, matched := f.Score(e)
	inside := false
	for _, box := range boxes {
		if box.Contains(e) {
			inside = true
			if box.Exact && score != 1 {
				t.Fatalf("%v at threshold %v: exact box %+v contains %v %v, which scores %v", f, f.Threshold(), box, e.Shape.Names(), e.Values, score)
			}
		}
	}
	if matched && !inside {
		t.Fatalf("%v at threshold %v: boxes %+v do not contain the match %v %v, which scores %v", f, f.Threshold(), boxes, e.Shape.Names(), e.Values, score)
	}
	return matched
}
