package fuzzy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// generator produces random filters of every form, and events with values on and near their bounds.
type generator struct{ *rand.Rand }

func newGenerator(seed uint64) generator { return generator{rand.New(rand.NewPCG(seed, 1))} }

func pickRandom[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) generateList(maxCount int, separator string, generateItem func() string) string {
	items := make([]string, 1+g.IntN(maxCount))
	for i := range items {
		items[i] = generateItem()
	}
	return strings.Join(items, separator)
}

func (g generator) generateFilter() *Filter {
	for {
		text := g.generateList(2, " or ", func() string { return g.generateList(4, " and ", g.generateTerm) })
		threshold := pickRandom(g, 1e-10, 0.05, 0.3, 0.5, 0.75, 0.8, 1)
		if f, err := Compile(text, Options{Threshold: threshold, Defaults: testCatalog{}}); err == nil {
			return f
		}
	}
}

func (g generator) generateTerm() string {
	weight := pickRandom(g, " weight 1", " weight 3", " weight 0.16") + pickRandom(g, "", "", " min 0.3", " min 1")
	switch g.IntN(4) {
	case 0:
		return g.generateCondition(3)
	case 1:
		return g.generateCondition(2) + weight
	default:
		condition, tolerance := g.generateDistanceCondition()
		return condition + " ~" + tolerance + " " + pickRandom(g, shapeNames...) + pickRandom(g, "", weight)
	}
}

func (g generator) generateNumber() string {
	return pickRandom(g, "0", "1", "2", "3", "-2", "0.1", "2.5", "9007199254740992", "9007199254740993", "1e300")
}

func (g generator) generateBaseTime() time.Time {
	return noon.AddDate(pickRandom(g, 0, 0, 0, -1000, 7000), 0, 0)
}

func (g generator) generatePoint() LatLon {
	return LatLon{pickRandom(g, 0, 10, 47.3, -60, 85, 90, -90), pickRandom(g, 0, 8.1, 170, 180, -180, -175.3, 350.7)}
}

// generateDistanceCondition returns a condition that allows a "~", and a valid tolerance for it.
func (g generator) generateDistanceCondition() (condition, tolerance string) {
	generateRange := func(name string, generateValue func() string) string {
		return pickRandom(g, name+pickRandom(g, " < ", " <= ", " > ", " >= ", " == ")+generateValue(), name+" between "+generateValue()+" and "+generateValue())
	}
	a, b, distance := g.generatePoint(), g.generatePoint(), pickRandom(g, "1m", "30km", "900km", "15000km")
	switch g.IntN(8) {
	case 0:
		return generateRange("t", func() string {
			return QuoteText(g.generateBaseTime().Add(pickRandom(g, 0, 1, time.Hour)).Format(time.RFC3339Nano))
		}), pickRandom(g, "3ns", "2h")
	case 1:
		return generateRange("hdg", func() string { return pickRandom(g, "0", "10", "350.1", "360", "180") }), pickRandom(g, "0.1", "20", "400")
	case 2:
		return fmt.Sprintf("within(%v, %v, %s)", a.Lat, a.Lon, pickRandom(g, "0m", "500km", "6000nm")), distance
	case 3:
		return fmt.Sprintf("box(%v, %v, %v, %v)", min(a.Lat, b.Lat), a.Lon, max(a.Lat, b.Lat), b.Lon), distance
	case 4:
		return fmt.Sprintf("polygon(%v %v, %v %v, %s)", a.Lat, a.Lon, b.Lat, b.Lon,
			g.generateList(3, ", ", func() string { p := g.generatePoint(); return fmt.Sprint(p.Lat, p.Lon) })), distance
	default:
		return generateRange(pickRandom(g, "a", "b", "c"), g.generateNumber), pickRandom(g, "0.1", "2", "5")
	}
}

var sampleTexts = []string{"", "a", "ab", "abc", "b", "2", "02", "2026-05-01T12:00:00Z"}

func (g generator) generateCondition(depth int) string {
	name := pickRandom(g, "a", "b", "c", "t", "hdg")
	generateValue := func() string {
		return pickRandom(g, g.generateNumber(), QuoteText(pickRandom(g, sampleTexts...)), "true")
	}
	switch form := g.IntN(6 + depth); form {
	case 0:
		return name + pickRandom(g, " == ", " != ") + generateValue()
	case 1:
		return name + pickRandom(g, " in (", " in (", " not in (") + g.generateList(6, ", ", generateValue) + ")"
	case 2:
		return name + pickRandom(g, " starts with ", " contains ") + QuoteText(pickRandom(g, sampleTexts...))
	case 3:
		return "has " + name
	case 4, 5:
		condition, _ := g.generateDistanceCondition()
		return condition
	default:
		generateChild := func() string { return g.generateCondition(depth - 1) }
		return pickRandom(g, "(", "(", "not (") + g.generateList(5, " or ", func() string { return g.generateList(2, " and ", generateChild) }) + ")"
	}
}

// generateEvent draws values from those that generated filters use, and from just inside and outside the bounds of boxes.
func (g generator) generateEvent(boxes []Box) *event.Event {
	values := map[string]event.Value{}
	for _, name := range []string{"a", "b", "c", "t", "hdg"} {
		values[name] = pickRandom(g, event.Value{}, event.Text(pickRandom(g, sampleTexts...)), event.Bool(true), event.Integer(int64(g.IntN(7)-3)),
			event.Integer(1<<53+g.Int64N(5)-2), event.Number(pickRandom(g, 0.1, 2.5, 350.1, 360, 511, -1e-20, 1e300, g.Float64()*8-3)),
			event.Time(g.generateBaseTime().Add(pickRandom(g, -1, 0, 1, 2, time.Hour, 90*time.Minute))))
	}
	p := g.generatePoint()
	p = pickRandom(g, p, p.computeDestination(g.Float64()*7, math.Pow(10, -8*g.Float64())*3))
	values["lat"], values["lon"] = event.Number(p.Lat), event.Number(p.Lon)
	if len(boxes) > 0 {
		for _, c := range pickRandom(g, boxes...).Constraints {
			x := pickRandom(g, c.Lo, c.Hi, c.Lo+(c.Hi-c.Lo)*g.Float64())
			x = pickRandom(g, x, math.Nextafter(x, math.Inf(1)), math.Nextafter(x, math.Inf(-1)), roundSignificant(x, 6))
			switch {
			case !isFinite(x) || g.IntN(8) == 0 || c.Op == OpPresent:
			case c.Op == OpKeys:
				values[c.Axis.Name] = pickRandom(g, c.Keys...)
			case c.Axis.Kind == AxisText:
				values[c.Axis.Name] = event.Text(pickRandom(g, "", "x") + c.Text + "c")
			case c.Axis.Kind == AxisTime:
				values[c.Axis.Name] = event.Time(number{x, g.Int64N(300) - 150}.toTime())
			case c.Axis.Kind == AxisLatitude:
				values["lat"] = event.Number(x)
			case c.Axis.Kind == AxisLongitude:
				values["lon"] = event.Number(x)
			default:
				values[c.Axis.Name] = event.Number(x)
			}
		}
	}
	e := event.New("t", values)
	return &e
}
