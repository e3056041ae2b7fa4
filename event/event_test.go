package event_test

import (
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

func TestValues(t *testing.T) {
	instant := time.Date(2026, 3, 1, 12, 0, 0, 5, time.UTC)
	for _, c := range []struct {
		value      event.Value
		kind, text string
		any        any
	}{
		{event.Value{}, "absent", "", nil},
		{event.Number(-1.5), "number", "-1.5", -1.5},
		{event.Integer(1<<53 + 1), "integer", "9007199254740993", int64(1<<53 + 1)},
		{event.Text("0035"), "text", "0035", "0035"},
		{event.Bool(true), "boolean", "true", true},
		{event.Bool(false), "boolean", "false", false},
		{event.Time(instant.In(time.FixedZone("", 3600))), "time", "2026-03-01T12:00:00.000000005Z", instant},
	} {
		if v := c.value; v.Kind().String() != c.kind || v.String() != c.text || v.Any() != c.any {
			t.Errorf("Kind, String and Any = %v %q %#v, expected %v", v.Kind(), v, v.Any(), c)
		}
	}
}

func TestTimeRangeBoundaries(t *testing.T) {
	first, last := time.Date(1678, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2262, 1, 1, 0, 0, 0, -1, time.UTC)
	for _, instant := range []time.Time{first, last} {
		if actual := event.Time(instant).Time(); !actual.Equal(instant) {
			t.Errorf("%v became %v", instant, actual)
		}
	}
	if event.TimeFits(first.Add(-1)) || event.TimeFits(last.Add(1)) {
		t.Error("a time outside the years 1678 to 2261 fits")
	}
	for _, instant := range []time.Time{first.Add(-1), last.Add(1), {}, time.Date(9999, 12, 31, 23, 59, 59, 0, time.FixedZone("", -3600))} {
		if actual, ok := event.Time(instant).Distant(); !ok || !actual.Equal(instant) {
			t.Errorf("%v became %v", instant, event.Time(instant))
		}
	}
}

func TestPriorityNames(t *testing.T) {
	for p := range event.Priority(event.Priorities) {
		if actual, err := event.ParsePriority(strings.ToUpper(p.String())); actual != p || err != nil {
			t.Errorf("%v parsed as %v, %v", p, actual, err)
		}
	}
	if _, err := event.ParsePriority("urgent"); err == nil || !strings.Contains(err.Error(), "flash") {
		t.Errorf("the error %v does not list the priorities", err)
	}
}

func TestNamesIgnoreOnlyASCIICase(t *testing.T) {
	e := event.Event{Shape: event.ShapeOf("a", "SOG", "Ä", "ä", "unset"), Values: []event.Value{event.Integer(1), event.Integer(2), event.Integer(3)}}
	for name, expected := range map[string]int64{"sog": 1, "Sog": 1, "Ä": 2, "ä": 3, "unset": 0, "other": 0} {
		if actual := e.Get(name).Int(); actual != expected {
			t.Errorf("Get(%q) = %d, expected %d", name, actual, expected)
		}
	}
	if err := e.Shape.Err(); err != nil {
		t.Error(err)
	}
}

func TestShapeInterningDuringGarbageCollection(t *testing.T) {
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 10 {
				retained := make([]*event.Shape, 1000) // more than the shape cache holds
				for i := range retained {
					retained[i] = event.ShapeOf("shared", strconv.Itoa(i))
				}
				runtime.GC()
				for i, shape := range retained {
					if name := strconv.Itoa(i); event.ShapeOf("shared", name) != shape || shape.Names()[0] != name {
						t.Errorf("ShapeOf(%q) returned a different pointer or the wrong name while the shape was reachable", name)
					}
				}
			}
		})
	}
	wg.Wait()
	if event.ShapeOf("a", "bc") == event.ShapeOf("a", "b", "c") {
		t.Error("different shapes have the same pointer")
	}
}

func TestCheckRejectsInvalidEvents(t *testing.T) {
	withValue := func(v event.Value) event.Event { return event.New("a", map[string]event.Value{"x": v}) }
	withHeader := func(h event.Header) event.Event { return event.Event{Shape: event.ShapeOf("a"), Header: h} }
	withShape := func(typ string, names ...string) event.Event { return event.Event{Shape: event.ShapeOf(typ, names...)} }
	year3000, longName := time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC), strings.Repeat("k", 9)
	limits := event.Limits{Bytes: 40, Attributes: 2, NameBytes: 8}
	for expected, e := range map[string]event.Event{
		"no type":                 withShape(""),
		"empty token":             withShape("a..b"),
		"wildcard":                withShape("a.*"),
		"a space":                 withShape("a b"),
		`type "\xff" is not`:      withShape("\xff"),
		"has no name":             withShape("a", ""),
		`name "\xff" is not`:      withShape("a", "\xff"),
		"are duplicates":          withShape("a", "lat", "LAT"),
		"3 attributes":            withShape("a", "x", "y", "z"),
		"the type takes 9 bytes":  withShape("a", longName),
		"is NaN":                  withValue(event.Number(math.NaN())),
		"is -Inf":                 withValue(event.Number(math.Inf(-1))),
		`"x" is not UTF-8`:        withValue(event.Text("\xff")),
		`"x" is a time outside`:   withValue(event.Time(year3000.AddDate(7000, 0, 0))),
		"exceeds the limit of 40": withHeader(event.Header{Payload: make([]byte, 40)}),
		"the key takes 9 bytes":   withHeader(event.Header{Key: longName}),
		"an addressee":            withHeader(event.Header{To: []string{"\xff"}}),
		"event's time is outside": withHeader(event.Header{Time: year3000}),
		"time to live is -1s":     withHeader(event.Header{TTL: -time.Second}),
		"delete set but no key":   withHeader(event.Header{Delete: true}),
		"more values than":        {Shape: event.ShapeOf("a"), Values: []event.Value{event.Bool(true)}},
	} {
		if err := limits.Check(e.Shape, event.AppendRow(nil, &e), new(event.Event)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error = %v, expected it to contain %q", err, expected)
		}
	}
	atLimits := withShape(longName[1:], "x", longName[1:])
	atLimits.Key, atLimits.Payload = longName[1:], make([]byte, 29)
	if err := limits.Check(atLimits.Shape, event.AppendRow(nil, &atLimits), new(event.Event)); err != nil {
		t.Errorf("an event exactly at the limits: %v", err)
	}
}
