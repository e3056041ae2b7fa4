package match

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

func mustParsePattern(t testing.TB, text string) Pattern {
	t.Helper()
	p, err := ParsePattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func mustCompileFilter(t testing.TB, text string, threshold float64) *fuzzy.Filter {
	t.Helper()
	f, err := fuzzy.Compile(text, fuzzy.Options{Threshold: threshold, Defaults: testDefaults{}})
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return f
}

// testDefaults declares heading as an angle, and x and y as the position attributes of type a.c.
type testDefaults struct{}

func (testDefaults) Tolerance(string) (string, error)  { return "", nil }
func (testDefaults) Shape(string) (fuzzy.Shape, error) { return fuzzy.Linear, nil }
func (testDefaults) Weight(string) (float64, error)    { return 0, nil }
func (testDefaults) Positions() []fuzzy.PositionNames {
	return []fuzzy.PositionNames{{Type: "a.c", Lat: "x", Lon: "y"}}
}

func (testDefaults) Angle(name string) (*fuzzy.Angle, error) {
	if name == "heading" {
		return &fuzzy.Angle{Unknown: 511}, nil
	}
	return nil, nil
}

// generator generates filters and events from small sets of values, so that events
// often fall exactly on a range's bound or on a filter's threshold.
type generator struct{ *rand.Rand }

func (g generator) choose[T any](choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) generateNumber() string {
	if g.IntN(8) == 0 {
		return g.choose("-0", "0.5", "9007199254740992", "9007199254740993", "9223372036854775807", "1e300", "-1e300", "007")
	}
	return fmt.Sprint(g.IntN(12) - 2)
}

func (g generator) generateText() string {
	return g.choose("", "a", "ab", "abc", "bab", "é", "7", "007", "0", "9007199254740993", "1970-01-01T00:00:00Z", "true")
}

func (g generator) generateLiteral() string {
	return g.choose(g.generateNumber(), g.generateNumber(), `"`+g.generateText()+`"`, g.choose("true", "false"))
}

func (g generator) generateLatitude() float64 {
	return g.choose(-90, -89, -1, 0, 0.5, 1, 2, 60, 89, 90)
}
func (g generator) generateLongitude() float64 {
	return g.choose(-180, -179, -1, 0, 0.5, 1, 2, 90, 179, 180)
}
func (g generator) generateTime() time.Time {
	return time.Date(2026, 1, 1, 0, 15*g.IntN(8), 0, g.IntN(3)-1, time.UTC)
}

// generateCondition returns a condition nested up to depth levels, and a tolerance that is valid for it, or "".
func (g generator) generateCondition(depth int) (text, tolerance string) {
	name, operator := g.choose("x", "y", "Z"), g.choose("<", "<=", ">", ">=", "==")
	distanceTolerance, numberTolerance := g.choose("1m", "100km", "556km", "9000km"), g.choose("0.5", "1", "5", "10")
	switch g.IntN(13 + min(depth, 1)*3) {
	case 0, 1:
		return fmt.Sprintf("%s %s %s", name, operator, g.generateNumber()), numberTolerance
	case 2:
		low := g.IntN(8)
		return fmt.Sprintf("%s between %d and %d", name, low, low+g.IntN(4)), numberTolerance
	case 3:
		return fmt.Sprintf("%s %s %s", name, g.choose("==", "==", "!="), g.generateLiteral()), ""
	case 4:
		return fmt.Sprintf("%s %s (%s, %s, %s)", name, g.choose("in", "in", "not in"), g.generateLiteral(), g.generateLiteral(), g.generateLiteral()), ""
	case 5:
		return fmt.Sprintf("%s %s %q", name, g.choose("starts with", "contains"), g.generateText()), ""
	case 6:
		return "has " + name, ""
	case 7:
		return fmt.Sprintf("at %s %q", operator, g.generateTime().Format(time.RFC3339Nano)), g.choose("30m", "75m")
	case 8:
		return fmt.Sprintf("heading between %d and %d", 10*g.IntN(37), 10*g.IntN(37)), g.choose("10", "50", "400")
	case 9:
		return fmt.Sprintf("heading %s %d", operator, 10+10*g.IntN(35)), "50"
	case 10:
		return fmt.Sprintf("within(%v, %v, %s)", g.generateLatitude(), g.generateLongitude(), g.choose("1m", "111195.08m", "500km", "15000km")), distanceTolerance
	case 11:
		a, b := g.generateLatitude(), g.generateLatitude()
		return fmt.Sprintf("box(%v, %v, %v, %v)", min(a, b), g.generateLongitude(), max(a, b), g.generateLongitude()), distanceTolerance
	case 12:
		west := g.choose(-1, 0, 179.0)
		return fmt.Sprintf("polygon(%v %v, 1 %v, 2 %v)", g.choose(-89, -1, 0), west, g.choose(2, -179), west), distanceTolerance
	case 13:
		inner, _ := g.generateCondition(depth - 1)
		return "not " + inner, ""
	default:
		a, _ := g.generateCondition(depth - 1)
		b, _ := g.generateCondition(depth - 1)
		return fmt.Sprintf("(%s %s %s)", a, g.choose("and", "or"), b), ""
	}
}

func (g generator) generateTerm() string {
	text, tolerance := g.generateCondition(2)
	conditionText := text
	if tolerance != "" && g.IntN(2) == 0 {
		text += " ~" + tolerance + g.choose("", " linear", " smooth", " gauss", " cauchy")
	}
	if g.IntN(4) == 0 {
		text += " weight " + g.choose("0.1", "1", "3")
	}
	if text != conditionText && g.IntN(4) == 0 {
		text += " min " + g.choose("0.3", "0.5", "1")
	}
	return text
}

func (g generator) generateFilter() string {
	if g.IntN(50) == 0 {
		return ""
	}
	disjuncts := make([]string, g.choose(1, 1, 1, 2, 3))
	for i := range disjuncts {
		terms := make([]string, g.choose(1, 1, 2, 2, 3, 5))
		for j := range terms {
			terms[j] = g.generateTerm()
		}
		disjuncts[i] = strings.Join(terms, " and ")
	}
	return strings.Join(disjuncts, " or ")
}

// perturbNumber returns x or an adjacent float64.
func (g generator) perturbNumber(x float64) event.Value {
	return event.Number(g.choose(x, x, x, math.Nextafter(x, math.MaxFloat64), math.Nextafter(x, -math.MaxFloat64)))
}

func (g generator) generateValue() event.Value {
	switch g.IntN(8) {
	case 0:
		return event.Text(g.generateText() + g.choose("", "", "b"))
	case 1:
		return g.choose(event.Bool(true), event.Bool(false), event.UnixNano(1), event.Number(math.Copysign(0, -1)), event.Number(1e300),
			event.Number(1<<53), event.Number(1<<63), event.Integer(1<<53+1), event.Integer(math.MaxInt64))
	case 2, 3:
		return event.Integer(g.Int64N(12) - 2)
	default:
		return g.perturbNumber(float64(g.IntN(32)-8) / 2)
	}
}

func (g generator) generateEvent() event.Event {
	attributes := map[string]event.Value{
		"X": g.generateValue(), "y": g.generateValue(), "z": g.generateValue(),
		"at":                        g.choose(event.Time(g.generateTime()), event.Time(g.generateTime()), g.generateValue()),
		"heading":                   g.choose(g.perturbNumber(float64(10*g.IntN(80)-40)), event.Integer(511), g.generateValue()),
		g.choose("lat", "Latitude"): g.choose(g.perturbNumber(g.generateLatitude()), g.perturbNumber(g.generateLatitude()), g.generateValue()),
		g.choose("lon", "lng"):      g.choose(g.perturbNumber(g.generateLongitude()), g.perturbNumber(g.generateLongitude()+360), g.generateValue()),
	}
	if name := g.choose("X", "y", "lat", "lon", "", "", ""); g.IntN(2) == 0 {
		delete(attributes, name)
	} else if _, ok := attributes[name]; ok {
		attributes[name] = event.Value{}
	}
	return event.New(g.choose("a.b", "a.b", "a.c", "d"), attributes)
}
