package explain

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func compileFilter(t *testing.T, text string) *fuzzy.Filter {
	t.Helper()
	f, err := fuzzy.Compile(text, fuzzy.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestOnlyResponseHasPlotData(t *testing.T) {
	f := compileFilter(t, `Altitude <= 3000 ~500 and within(0, 0, 111.195km) ~111.195km or kind == "heli"`)
	e := event.New("t", map[string]event.Value{"altitude": event.Integer(3125), "lat": event.Number(0), "lon": event.Number(0)})
	expected := &pb.Term{Text: "altitude <= 3000 ~500", Attribute: "altitude", Soft: true, Weight: 0.5, Reach: "up to 3200"}
	terms := DescribeTerms(f)
	expected.Cut = terms[0].Cut // compared with a tolerance
	if !proto.Equal(terms[0], expected) || math.Abs(expected.Cut-0.6) > 1e-9 || terms[1].Area != nil || terms[2].Group != 1 {
		t.Errorf("unexpected terms %v", terms)
	}
	r := NewResponse(f, &e)
	if !r.Matched || r.Score != 0.875 || r.Reason == "" || r.Terms[0].Membership != 0.75 || r.Terms[2].Curve != nil {
		t.Errorf("unexpected response %v", r)
	}
	if c := r.Terms[0].Curve; c.Unit != "value" || !c.HasEvent || c.EventX != 3125 || len(c.X) != len(c.Membership) || !slices.Contains(c.X, 3200) {
		t.Errorf("unexpected curve %v", c)
	}
	area := r.Terms[1]
	for expectedLatitude, rings := range map[float64][]*pb.Ring{1: area.Area, 1.4: area.ReachArea, 2: area.ToleranceArea} {
		if actual := slices.Max(rings[0].Lat); math.Abs(actual-expectedLatitude) > 1e-3 {
			t.Errorf("an outline's maximum latitude is %v, expected %v", actual, expectedLatitude)
		}
	}
}

func TestLargestResponsesFitMessageLimit(t *testing.T) {
	formatStarPolygon := func(n int) string {
		vertices := make([]string, n)
		for i := range vertices {
			sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(n))
			vertices[i] = fmt.Sprintf("%.5f %.5f", sin*float64(5+i%2), cos*float64(5+i%2))
		}
		return "polygon(" + strings.Join(vertices, ",") + ") ~300km"
	}
	for _, text := range []string{formatStarPolygon(10_000), strings.Repeat("a>1~1 or ", 29_000) + "has a"} {
		if size := proto.Size(NewResponse(compileFilter(t, text), nil)); size > 3<<20 {
			t.Errorf("the response for %.30s has %d bytes, expected at most 3 MiB", text, size)
		}
	}
}
