package fuzzy

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/event"
)

func TestReach(t *testing.T) {
	for filter, expected := range map[string]string{
		"mag >= 6 ~1.5":                        "down to 5.7",
		"x < 3000 ~500 and y == 1 weight 1":    "up to 3200",
		"x between 0.2 and 300 ~1":             "from 0 to 300.2",
		"x == 0 ~1 gauss":                      "from -0.668 to 0.668",
		"x == 0 ~1 min 1":                      "must hold",
		"x == 1":                               "must hold",
		"x == 1 weight 1 and y == 1 weight 3":  "must hold",
		"x == 1 ~1 and y == 1 weight 4":        "not required",
		"x == 1 ~1 min 0.3 and y > 1 weight 4": "from 0.3 to 1.7",
		"hdg between 355 and 10 ~50":           "from 345 to 20",
		"hdg between 0 and 350 ~50":            "any direction",
		"within(0, 0, 40km) ~15km":             "up to 3 km outside, 43 km from the centre",
		"box(0, 0, 1, 1) ~1km":                 "up to 200 m outside",
		`t > "2026-05-01T12:00:00Z" ~30m`:      "back to 2026-05-01T11:54:00Z",
	} {
		if actual := explainFirstTerm(mustCompile(t, filter, 0)).Reach; actual != expected {
			t.Errorf("%s: Reach = %q, expected %q", filter, actual, expected)
		}
	}
}

func TestReason(t *testing.T) {
	e := newEvent("x", 5, "v", "10+", "lat", 0, "lon", 1)
	for filter, expected := range map[string]string{
		"":                                "an empty filter matches every event",
		"x > 1":                           "every term holds",
		"x > 6 ~10":                       "the score 0.9 reaches the threshold 0.8",
		"x > 6 ~10 and Y > 1 ~1":          "the score 0.45 is below the threshold 0.8; y > 1 ~1 lowers it the most: the event has no y",
		"x > 7.00001 ~10":                 "the score 0.799999 is below the threshold 0.8; x > 7.00001 ~10 lowers it the most: x is 5",
		"x > 6 ~10 min 0.95":              "x > 6 ~10 min 0.95 has membership 0.9, below its min: x is 5",
		"v >= 5":                          `the hard term v >= 5 does not hold: v is the text "10+", which it cannot compare`,
		"within(0, 0, 100km)":             "the hard term within(0, 0, 100km) does not hold: the event is 11.195 km outside",
		"x > 6 ~10 or x > 6 ~20":          "in group 2, the score 0.95 reaches the threshold 0.8",
		"has y and has z or not (x == 5)": "no group matches; in the closest, group 2, the hard term not (x == 5) does not hold",
	} {
		if actual := mustCompile(t, filter, 0).Explain(e).Reason; actual != expected {
			t.Errorf("%s:\n  actual %s\nexpected %s", filter, actual, expected)
		}
	}
}

func TestScoreExplainMarshalAndStringAgree(t *testing.T) {
	for seed := range uint64(400) {
		g := newGenerator(seed)
		f := g.generateFilter()
		stored, err := Unmarshal(f.Marshal())
		if err != nil {
			t.Fatalf("seed %d: %v: %v", seed, f, err)
		}
		normalizeMeridian := strings.NewReplacer("-180", "180").Replace // the same meridian
		if recompiled := mustCompile(t, f.String(), f.Threshold()); normalizeMeridian(recompiled.String()) != normalizeMeridian(f.String()) {
			t.Fatalf("seed %d: %v recompiles to %v", seed, f, recompiled)
		}
		for range 10 {
			e := g.generateEvent(f.Boxes())
			score, matched := stored.Score(e)
			explanation := f.Explain(e)
			if explanation.Matched != matched || matched && explanation.Score != score {
				t.Fatalf("seed %d: %v scores %v %v, but is explained as %+v", seed, f, score, matched, explanation)
			}
			hasOneGroup := explanation.Terms[len(explanation.Terms)-1].Group == 0
			if matched && hasOneGroup && slices.ContainsFunc(explanation.Terms, func(t Term) bool { return t.Membership < t.Cut-1e-6 }) {
				t.Fatalf("seed %d: a match has a term with Membership below Cut: %+v", seed, explanation)
			}
		}
	}
}

func TestCurvesMatchMembership(t *testing.T) {
	for _, filter := range []string{"x > 5 ~2", "x between 1 and 9 ~2 gauss", "x == 1 ~3 cauchy", "x < 5 weight 1", "hdg between 350 and 10 ~"} {
		f := mustCompile(t, filter, 0.5)
		term := explainFirstTerm(f)
		curve, minimum, maximum := term.Figure().Curve, 1.0, 0.0
		for i, p := range curve[1:] {
			minimum, maximum = min(minimum, p.Membership, curve[i].Membership), max(maximum, p.Membership, curve[i].Membership)
			midpoint := newEvent(term.Attribute, (p.X+curve[i].X)/2)
			if actual := f.Explain(midpoint).Terms[0].Membership; p.X <= curve[i].X ||
				term.node.hasTolerance() && math.Abs(actual-(p.Membership+curve[i].Membership)/2) > 0.02 {
				t.Errorf("%s: between %v and %v the membership is %v", filter, curve[i], p, actual)
			}
		}
		if minimum > 0.05 || maximum != 1 {
			t.Errorf("%s: memberships range from %v to %v, expected at most 0.05 to 1", filter, minimum, maximum)
		}
	}
}

func TestNotices(t *testing.T) {
	const number, text = 1 << event.KindNumber, 1 << event.KindText
	seen := []AttributeSummary{
		{Name: "altitude", Kinds: number}, {Name: "SOG", Kinds: number}, {Name: "IMO", Kinds: text, SampleText: "IMO77"},
		{Name: "lat", Kinds: number}, {Name: "squawk", Kinds: text, HasDigitText: true}, {Name: "when", Kinds: 1 << event.KindTime},
		{Name: "vis", Kinds: number}, {Name: "VIS", Kinds: text, SampleText: "10+"},
	}
	for filter, expected := range map[string]string{
		"altitude > 1 and sog > 1 and squawk == 7700 and has gust": "",
		"not (gust > 1) and not within(0, 0, 1km)":                 "",
		"(not has gust or gust < 5)":                               "",
		`vis == "10+" and sog == "5" and imo starts with "I"`:      "",
		`vis >= 5 or vis == "10+"`:                                 "",
		`when > "2026-05-01T12:00:00Z"`:                            "",
		"altitdue > 1 or altitdue < 0":                             `"altitdue"; the nearest name is "altitude"`,
		"alt > 1 ~1":                                               `nearest name is "altitude"`,
		"altitude_ft > 1":                                          `nearest name is "altitude"`,
		"sgo > 1":                                                  `nearest name is "SOG"`,
		"vis >= 5":                                                 `"vis" has text such as "10+", which vis >= 5 cannot compare`,
		`vis != "10+"`:                                             "has numbers",
		`sog == "fast"`:                                            "has numbers",
		"not (imo > 5)":                                            `text such as "IMO77"`,
		`when starts with "2026"`:                                  "has times",
		"within(0, 0, 1km)":                                        "has a position",
	} {
		actual := mustCompile(t, filter, 0).Notices(seen)
		if expected == "" && len(actual) != 0 || expected != "" && (len(actual) != 1 || !strings.Contains(actual[0], expected)) {
			t.Errorf("%s: Notices = %q, expected %q", filter, actual, expected)
		}
	}
	area := mustCompile(t, "box(0, 0, 1, 1)", 0)
	if actual := area.Notices(append(seen, AttributeSummary{Name: "Longitude", Kinds: number})); actual != nil {
		t.Errorf("with a position: Notices = %q, expected none", actual)
	}
	if actual := area.Notices(append(seen, AttributeSummary{Name: "lon", Kinds: text, SampleText: "8.5E"})); len(actual) != 1 || !strings.Contains(actual[0], "8.5E") {
		t.Errorf("with a text longitude: Notices = %q, expected one that quotes 8.5E", actual)
	}
}
