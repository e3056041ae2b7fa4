package fuzzy

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

func TestBoxesContainEveryMatch(t *testing.T) {
	matchCount, eventCount := 0, 0
	for seed := range uint64(1500) {
		g := newGenerator(seed)
		f := g.generateFilter()
		boxes := f.Boxes()
		for range 30 {
			eventCount++
			if checkBoxes(t, f, boxes, g.generateEvent(boxes)) {
				matchCount++
			}
		}
	}
	if matchCount < eventCount/5 || matchCount > eventCount*4/5 {
		t.Errorf("%d of %d events match, expected 20%% to 80%% for adequate coverage", matchCount, eventCount)
	}
}

func formatBoxes(boxes []Box) string {
	var formatted []string
	for _, box := range boxes {
		var parts []string
		for _, c := range box.Constraints {
			name := map[AxisKind]string{AxisLatitude: "lat", AxisLongitude: "lon"}[c.Axis.Kind]
			if name == "" {
				name = c.Axis.Name
			}
			roundBound := func(x float64) float64 { return math.Round(x*1000)/1000 + 0 }
			parts = append(parts, name+[...]string{
				OpRange: fmt.Sprintf(" %v..%v", roundBound(c.Lo), roundBound(c.Hi)), OpKeys: fmt.Sprint(c.Keys),
				OpPresent: "?", OpPrefix: "^" + c.Text, OpSubstring: "*" + c.Text,
			}[c.Op])
		}
		if box.Exact {
			parts = append(parts, "exact")
		}
		formatted = append(formatted, "{"+strings.Join(parts, ", ")+"}")
	}
	return strings.Join(formatted, " ")
}

func TestBoxesAreTight(t *testing.T) {
	for _, c := range []struct {
		filter    string
		threshold float64
		expected  string
	}{
		{"", 0, "{exact}"},
		{"mag >= 6 ~1.5", 0, "{mag 5.7..+Inf}"},
		{"x > 1 and x < 5 and k in (1, 'a') and k in ('a', 2) and has k", 0, "{k[a], x 1..5, exact}"},
		{"x > 5 and x < 1", 0, ""},
		{"k == '035'", 0, "{k[35]}"},
		{"k != 1 and not has j", 0, "{k?}"},
		{"has k and (k == 1 or k == 2 or k == 1) and (s starts with 'a' or s contains 'b')", 0, "{k[1 2], s^a, exact} {k[1 2], s*b, exact}"},
		{"box(0, 170, 10, -170)", 0, "{lat 0..10, lon 170..180, exact} {lat 0..10, lon -180..-170, exact}"},
		{"within(60, 0, 111.195km)", 0, "{lat 59..61, lon -2..2}"},
		{"within(89.5, 0, 111.195km)", 0, "{lat 88.5..90, lon -180..180}"},
		{"hdg between 350 and 10 ~10", 0.5, "{hdg 0..15} {hdg 345..360}"},
		{"a == 0 ~1 min 0.3 and b == 0 ~1 min 0.3", 0.1, "{a -0.7..0.7, b -0.7..0.7}"},
		// No single term is required, but at least one term of a subset is.
		{"a == 0 ~1 and b == 0 ~1 and c == 0 ~1 and d == 0 ~1 and e == 0 ~1", 0, "{a -0.5..0.5} {b -0.5..0.5}"},
		{"k == 1 and a == 0 ~1 and b == 7 weight 1", 0.1, "{k[1], a -0.9..0.9} {b[7], k[1]}"},
		{"a > 0 ~1 and b == 0 ~1 and not has c weight 1 and d == 0 ~1", 0.75, "{b -0.5..0.5} {d -0.5..0.5}"},
		{"a == 0 ~1 and not has c weight 1", 0.5, "{}"},
	} {
		if actual := formatBoxes(mustCompile(t, c.filter, c.threshold).Boxes()); actual != c.expected {
			t.Errorf("%s: Boxes = %s, expected %s", c.filter, actual, c.expected)
		}
	}
}

func TestBoxSizeIsProportionalToFilterSize(t *testing.T) {
	repeatWithIndex := func(n int, format, separator string) string {
		parts := make([]string, n)
		for i := range parts {
			parts[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
		}
		return strings.Join(parts, separator)
	}
	for _, text := range []string{
		repeatWithIndex(2000, "(a# == 1 or b# == 1)", " and "),
		"k in (" + repeatWithIndex(5000, "#", ",") + ") and (" + repeatWithIndex(3000, "s starts with 'ab#'", " or ") + ")",
		repeatWithIndex(2000, "a# > 1", " and ") + " and (" + repeatWithIndex(2000, "b# > 1", " or ") + ")",
		repeatWithIndex(3000, "a# == 1 ~1", " and "),
		repeatWithIndex(30, "(a# > 1 or b# > 1) and (c == # or ", "") + "has z" + strings.Repeat(")", 30),
	} {
		f := mustCompile(t, text, 0.1)
		if boxes := f.Boxes(); countConstraintsAndKeys(boxes) > 4*len(f.encoded) || computeBreadth(boxes) == breadthUnconstrained {
			t.Errorf("%.60s: %d encoded bytes yield %d boxes of size %d and breadth %d", text, len(f.encoded), len(boxes), countConstraintsAndKeys(boxes), computeBreadth(boxes))
		}
	}
}
