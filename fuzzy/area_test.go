package fuzzy

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

func explainFirstTerm(f *Filter) Term { return f.Explain(nil).Terms[0] }

// sampleMetersToRing computes the distance from p to ring by brute force. It samples each edge, and then
// successively shorter intervals around the nearest sample.
func sampleMetersToRing(p LatLon, ring []LatLon) float64 {
	best := math.Inf(1)
	for i, a := range ring[:len(ring)-1] {
		b, nearest, minRadians := ring[i+1], 0.5, math.Inf(1)
		for _, span := range []float64{1, 2e-2, 4e-4, 8e-6, 2e-7} {
			for center, step := nearest, -50.0; step <= 50; step++ {
				t := min(max(center+span*step/100, 0), 1)
				q := LatLon{a.Lat + t*(b.Lat-a.Lat), a.Lon + t*(b.Lon-a.Lon)}
				if d := float64(p.toPoint().Distance(q.toPoint())); d < minRadians {
					nearest, minRadians = t, d
				}
			}
		}
		best = min(best, minRadians*earthRadius)
	}
	return best
}

// ringContains tests p by its winding number, at each longitude equivalent to p.Lon.
func ringContains(ring []LatLon, p LatLon) bool {
	for _, lon := range []float64{p.Lon - 360, p.Lon, p.Lon + 360} {
		sum := 0.0
		for i, a := range ring[:len(ring)-1] {
			b := ring[i+1]
			sum += math.Remainder(math.Atan2(b.Lat-p.Lat, b.Lon-lon)-math.Atan2(a.Lat-p.Lat, a.Lon-lon), 2*math.Pi)
		}
		if math.Abs(sum) > 1 {
			return true
		}
	}
	return false
}

// generateArea returns a box or a star-shaped polygon of random size and location, and its closed ring.
func generateArea(g generator) (text string, ring []LatLon) {
	center, size := LatLon{g.Float64()*180 - 90, g.Float64()*360 - 180}, math.Pow(10, 4*g.Float64()-2.1)
	clamp := func(lat float64) float64 { return min(max(lat, -90), 90) }
	if g.IntN(3) == 0 {
		s, w, n, e := clamp(center.Lat-3*size), center.Lon-2*size, clamp(center.Lat+3*size), center.Lon+2*size
		return fmt.Sprintf("box(%v, %v, %v, %v)", s, math.Remainder(w, 360), n, math.Remainder(e, 360)),
			[]LatLon{{s, w}, {n, w}, {n, e}, {s, e}, {s, w}}
	}
	var vertices []string
	for i, n := 0.0, float64(3+g.IntN(6)); i < n; i++ {
		sin, cos := math.Sincos(2 * math.Pi * i / n)
		r := size * (0.2 + 0.8*g.Float64())
		v := LatLon{clamp(center.Lat + r*sin), center.Lon + r*cos}
		ring = append(ring, v)
		vertices = append(vertices, fmt.Sprint(v.Lat, math.Remainder(v.Lon, 360)))
	}
	return "polygon(" + strings.Join(vertices, ", ") + ")", append(ring, ring[0])
}

func TestDistancesAgreeWithSampling(t *testing.T) {
	for seed := range uint64(300) {
		g := newGenerator(seed)
		text, ring := generateArea(g)
		n := explainFirstTerm(mustCompile(t, text, 0)).node
		for range 4 {
			p := pickRandom(g, ring...).computeDestination(g.Float64()*7, math.Pi*math.Pow(10, -4*g.Float64()*g.Float64()))
			expected := 0.0
			if !ringContains(ring, p) {
				expected = sampleMetersToRing(p, ring)
			}
			actual := n.computeMetersTo(p, pickRandom(g, math.Inf(1), expected*1.01+1), nil)
			if math.Abs(actual-expected) > expected*3*edgeRelativeError+0.01 {
				t.Fatalf("seed %d: %v is %v m from %s, expected %v", seed, p, actual, text, expected)
			}
		}
	}
}

func TestOutlinesEnclosePointsWithinReach(t *testing.T) {
	misclassifiedCount, pointCount := 0, 0
	for seed := range uint64(120) {
		g := newGenerator(seed)
		text, ring := generateArea(g)
		if seed%3 == 0 {
			text = fmt.Sprintf("within(%v, %v, %vkm)", ring[0].Lat, math.Remainder(ring[0].Lon, 360), pickRandom(g, 1, 300, 4000, 15000))
		} else if seed == 1 {
			text, ring = "polygon(-70 0, -60 120, -75 -120)", []LatLon{{-70, 0}}
		}
		meters := pickRandom(g, 2e3, 1e5, 1e6)
		term := explainFirstTerm(mustCompile(t, fmt.Sprintf("%s ~%vm", text, meters), 0.5))
		figure := term.Figure()
		for range 20 {
			p := pickRandom(g, ring...).computeDestination(g.Float64()*7, pickRandom(g, 3*meters/earthRadius, math.Pi)*g.Float64())
			d := term.node.computeMetersTo(p, math.Inf(1), nil)
			for reach, rings := range map[float64][][]LatLon{0: figure.Area, meters / 2: figure.Reach, meters: figure.Edge} {
				inside := false
				for _, ring := range rings {
					inside = inside != ringContains(ring, p)
				}
				pointCount++
				if inside != (d <= reach) && math.Abs(d-reach) > reach/20 {
					misclassifiedCount++
					t.Logf("seed %d: %v is %.0f m from %s, but for the outline at %v m, inside = %v", seed, p, d, text, reach, inside)
				}
			}
		}
	}
	if misclassifiedCount > pointCount/200 { // an outline approximates arcs with line segments
		t.Errorf("%d of %d points are on the wrong side of an outline, expected at most 0.5%%", misclassifiedCount, pointCount)
	}
}
