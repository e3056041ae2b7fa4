package fuzzy

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

func TestScore(t *testing.T) {
	const noMatch = -1
	for _, c := range []struct {
		filter   string
		event    *event.Event
		expected float64
	}{
		{" ", newEvent(), 1},
		// Numbers compare by exact value.
		{"x == 30 and x = 30.0 and x == 3e1 and x == +030", newEvent("X", 30), 1},
		{"x == -0.0 and x >= 0", newEvent("x", math.Copysign(0, -1)), 1},
		{"x == 9007199254740993", newEvent("x", float64(1<<53)), noMatch},
		{"x == 9007199254740993 and x > 9007199254740992.0", newEvent("x", 1<<53+1), 1},
		{"x < 9007199254740993 and x != 9007199254740993", newEvent("x", float64(1<<53)), 1},
		{"x < 9223372036854775808 and x == 9223372036854775807", newEvent("x", math.MaxInt64), 1},
		{"x > 9223372036854775807", newEvent("x", float64(1<<63)), 1},
		{"x == -9223372036854775808", newEvent("x", float64(-1<<63)), 1},
		{"x == 9007199254740992 ~4", newEvent("x", 1<<53+1), 0.75},
		{"x > .5 and x < 5.", newEvent("x", 1), 1},
		// Digit text compares with a number as an integer, whether it is in the filter or in the event.
		{"x == 7700 and x < 7701", newEvent("x", "07700"), 1},
		{`x == "0035"`, newEvent("x", 35.0), 1},
		{`x == "35"`, newEvent("x", "0035"), noMatch},
		{`x != "35"`, newEvent("x", "0035"), 1},
		{"x > 0", newEvent("x", "1234567890123456789"), noMatch},
		{"x < 0 or x == 1.5", newEvent("x", "-1"), noMatch},
		// A condition is false for a missing attribute or a value of another kind.
		{"x != 1", newEvent(), noMatch},
		{"x != 1", newEvent("x", "a"), noMatch},
		{"x != 1", newEvent("x", true), noMatch},
		{`x != "a"`, newEvent("x", 1), noMatch},
		{`x != "a"`, newEvent("x", noon), noMatch},
		{"x != true", newEvent("x", false), 1},
		{"x == true", newEvent("x", 1), noMatch},
		{"x not in (1, 2)", newEvent(), noMatch},
		{`x not in (0, "VRB")`, newEvent("x", 270), 1},
		{`x not in (0, "VRB")`, newEvent("x", "VRB"), noMatch},
		{"not (x == 1) and not x != 1 and not not has y", newEvent("y", ""), 1},
		{`x starts with "" and x contains ""`, newEvent("x", 1), noMatch},
		{`x starts with 'it\'s' and x contains "\u00e9\ud83d\ude00\n\"\/"`, newEvent("x", "it's é😀\n\"/"), 1},
		{`x == "Heli"`, newEvent("x", "heli"), noMatch},
		// Names and keywords.
		{"weight > 5 weight 2 AND and < 3 and or = 1", newEvent("weight", 6, "and", 2, "or", 1), 1},
		{"not > 1 and has in (2) and within == 3 and box between 1 and 5 and has has", newEvent("not", 2, "has", 2, "within", 3, "box", 4), 1},
		{`not contains "a" and not contains contains "b" and has between`, newEvent("not", "a", "between", 1), 1},
		{"not in in (1) and not in (2) and true == TRUE", newEvent("in", 2, "not", 2, "true", true), 1},
		{"10m_wind>1 and\tÉté.x<3\nand `a ``b` = 1 and नाम = 1", newEvent("10M_wind", 2, "Été.X", 2, "A `b", 1, "नाम", 1), 1},
		{"été > 1", newEvent("Été", 2), noMatch},
		// Shapes, weights and minimum memberships.
		{"x < 10 ~4", newEvent("x", 10), 1},
		{"x >= 10 ~4", newEvent("x", 9), 0.75},
		{"x between 1 and 2 ~3 SMOOTH", newEvent("x", 3), 0.75},
		{"x == 0 ~2 gauss", newEvent("x", -2), math.Exp(-0.5)},
		{"x == 0 ~2 cauchy", newEvent("x", 4), 0.2},
		{"x == 1 weight 3 and y > 1 ~1", newEvent("x", 1), 0.75},
		{"x < 1 weight 1 and has x", newEvent("x", 1), noMatch},
		{"x == 1 weight 3 and y >= 1 ~1 min 0.3", newEvent("x", 1, "y", 0.3), 0.825},
		{"x == 1 weight 3 and y >= 1 ~1 min 0.3", newEvent("x", 1, "y", 0.29), noMatch},
		{"not x == 1 weight 1 and (x == 1 or y == 1) weight 3", newEvent("x", 1), 0.75},
		{"(x > 1 ~2 and y > 1) or ((x > 1 ~4))", newEvent("x", 0, "y", 2), 0.75},
		{"(x > 1 ~2 or x > 1 ~4 and y > 1)", newEvent("x", 0), 0.5},
		// Times.
		{`t == "2026-05-01T14:00:00+02:00" and t in ("2026-05-01t12:00:00z")`, newEvent("t", noon), 1},
		{`t > "2026-05-01T12:00:00Z" and t != "2026-05-01T12:00:00Z"`, newEvent("t", noon.Add(1)), 1},
		{`t <= "2026-05-01T12:00:00Z" ~1h20m`, newEvent("t", noon.Add(20*time.Minute)), 0.75},
		{`t == "2026-05-01T12:00:00Z" ~2 d`, newEvent("t", noon.Add(-day)), 0.5},
		{`t > "2020-01-01T00:00:00Z" or t > 0 and has u`, newEvent("t", "2026-05-01T12:00:00Z"), noMatch},
		{`t == "2026-05-01T12:00:00Z"`, newEvent("t", "2026-05-01T12:00:00Z"), 1},
		// Angles.
		{"hdg between 350 and 10 and hdg between -10 and 10 and hdg in (365)", newEvent("hdg", 5), 1},
		{"hdg between 350 and 10", newEvent("hdg", 11), noMatch},
		{"hdg between 180 and 360 and hdg == 360", newEvent("hdg", 0), 1},
		{"hdg between 0 and 360 and hdg > 290", newEvent("hdg", -60.6), 1},
		{"hdg == 355 ~", newEvent("hdg", 5), 0.5},
		{"hdg > 350 ~20", newEvent("hdg", 5), 0.75},
		{"hdg between 140 and 160 or hdg != 3", newEvent("hdg", 511), noMatch},
		{"hdg == 511", newEvent("hdg", 511), 1},
		{"hdg != 511", newEvent("hdg", 151), 1},
		// Positions.
		{"box(0, 170, 10, -170) and box(0, 170, 10, 190) and box(0, 170, 10, 180) and box(0, -180, 10, 0)", newEventAt(10, 180), 1},
		{"box(0, -20, 10, -5) and box(-90, -180, 90, 180) and box(-90, 0, 90, 360)", newEventAt(5, 350), 1},
		{"box(-90, -180, 90, 180)", newEventAt(91, 0), noMatch},
		{"box(-90, -180, 90, 180)", newEventAt(0, -181), noMatch},
		{"box(0, 0, 2, 2)", newEvent("lat", event.Value{}, "Latitude", 1, "LNG", 1, "longitude", 50), 1},
		{"box(0, 0, 2, 2)", newEvent("lat", "north", "latitude", 1, "lon", 1), noMatch},
		{"box(0, 0, 2, 2)", &event.Event{Shape: event.ShapeOf("own", "y", "x"), Values: []event.Value{event.Integer(1), event.Integer(1)}}, 1},
		{"within(89, 0, 223 KM) and within(90, 0, 61nm)", newEventAt(89, 180), 1},
		{"within(0, 0, 0m) ~222.39016046706581km", newEventAt(0, 1), 0.5},
		{"within(0, 180, 0m)", newEventAt(0, -180), 1},
		{"polygon(0 0, 0.3 0.9, 0 1)", newEventAt(0.1, 0.3), 1},
		{"polygon(0 0, 1 1, 0 1) ~1e-320m", newEventAt(5, 5), noMatch},
		{"polygon(0 170, 10 170, 10 -170, 0 -170, 0 170)", newEventAt(10, -170), 1},
		{"polygon(0 170, 10 170, 10 -170, 0 -170)", newEventAt(5, 0), noMatch},
		{"polygon(80 0, 80 120, 80 -120) and not polygon(-80 0, -80 120, -80 -120)", newEventAt(85, 33), 1},
		{"polygon(-80 0, -70 -120, -80 120)", newEventAt(-85, 0), 1},
		{"polygon(-80 0, -70 -120, -80 120)", newEventAt(-75, 60), noMatch},
	} {
		f := mustCompile(t, c.filter, 0.1)
		actual, matched := f.Score(c.event)
		if !matched {
			actual = noMatch
		}
		if math.Abs(actual-c.expected) > 1e-12 {
			t.Errorf("%s on %v scores %v, expected %v", c.filter, c.event.Values, actual, c.expected)
		}
		checkBoxes(t, f, f.Boxes(), c.event)
		if allocations := testing.AllocsPerRun(2, func() { f.Score(c.event) }); allocations != 0 {
			t.Errorf("%s allocates %v times, expected 0", c.filter, allocations)
		}
	}
}

func TestThresholdAllowsRoundingError(t *testing.T) {
	f := mustCompile(t, "x >= 1 ~1", 0)
	for x, expected := range map[float64]bool{0.8 - 0.9e-9: true, 0.8 - 1.1e-9: false} {
		if actual := checkBoxes(t, f, f.Boxes(), newEvent("x", x)); actual != expected {
			t.Errorf("x = %v: matched = %v, expected %v", x, actual, expected)
		}
	}
}

func TestIndexCacheWithConcurrentShapes(t *testing.T) {
	f := mustCompile(t, "m == 1", 0)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 2000 {
				names := []string{"a", "b", "c", fmt.Sprint("d", i%50)}
				values := make([]event.Value, len(names))
				values[i%4] = event.Integer(1)
				if i%3 > 0 {
					names[i%4] = "M"
				}
				if _, matched := f.Score(&event.Event{Shape: event.ShapeOf("t", names...), Values: values}); matched != (i%3 > 0) {
					t.Errorf("names %v: matched = %v, expected %v", names, matched, !matched)
					return
				}
			}
		})
	}
	wg.Wait()
}

var typicalFilters = map[string]string{
	"equality": `kind == "heli" and squawk == 7700`,
	"hard":     `box(47.1, 8.2, 47.6, 8.7) and altitude between 1000 and 4000 and kind == "heli"`,
	"soft":     `kind in ("heli", "uav") and within(47.45, 8.56, 40km) ~15km weight 3 and altitude <= 3000 ~500`,
	"polygon":  `polygon(47.6 8, 48 8, 48.2 8.5, 48 9, 47.6 9) ~50km`,
}

func BenchmarkScore(b *testing.B) {
	e := newEvent("kind", "heli", "squawk", "7700", "lat", 47.5, "lon", 8.5, "altitude", 3100)
	for name, text := range typicalFilters {
		f, _ := Compile(text, Options{})
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				f.Score(e)
			}
		})
	}
}

func BenchmarkCompileAndBoxes(b *testing.B) {
	for name, text := range typicalFilters {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				f, _ := Compile(text, Options{})
				f.Boxes()
			}
		})
	}
}
