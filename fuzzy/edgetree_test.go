package fuzzy

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

// generateIrregularPolygon returns a polygon and its vertices. It may self-intersect, cross the antimeridian or encircle a pole.
func generateIrregularPolygon(g generator, vertexCount int) (string, []LatLon) {
	center, size := LatLon{g.Float64()*180 - 90, g.Float64()*360 - 180}, math.Pow(10, -3*g.Float64()-0.7)
	if g.IntN(3) == 0 {
		center.Lon = 180
	}
	if g.IntN(4) == 0 {
		center.Lat = pickRandom(g, -90.0, 89.99)
	}
	ring, formatted := make([]LatLon, vertexCount), make([]string, vertexCount)
	radius, roughness := 1.0, pickRandom(g, 0, 0.02, 0.5)
	for i := range ring {
		radius = min(max(radius+roughness*g.NormFloat64(), 0.2), 2)
		ring[i] = center.computeDestination(2*math.Pi*(float64(i)+4*roughness*g.Float64())/float64(vertexCount), size*radius)
		formatted[i] = fmt.Sprintf("%.6f %.6f", ring[i].Lat, ring[i].Lon)
	}
	return "polygon(" + strings.Join(formatted, ",") + ")", ring
}

func TestEdgeTreeAgreesWithLinearScan(t *testing.T) {
	for seed := range uint64(200) {
		g := newGenerator(seed)
		text, ring := generateIrregularPolygon(g, 2*maxLeafEdges+g.IntN(300))
		f := mustCompile(t, text, 0)
		n := explainFirstTerm(f).node
		tree := f.lookupEdgeTree(n)
		if tree == nil {
			t.Fatalf("seed %d: a polygon of %d vertices has no edge tree", seed, len(ring))
		}
		for range 50 {
			edge, fraction := g.IntN(polygon(n.body()).edgeCount()), pickRandom(g, 0, 0, g.Float64())
			a, b := polygon(n.body()).vertex(edge), polygon(n.body()).vertex(edge+1)
			p := LatLon{a.Lat + fraction*(b.Lat-a.Lat), a.Lon + fraction*(b.Lon-a.Lon)}
			p.Lon = wrapLongitude(math.Remainder(p.Lon, 360))
			switch displaced := p.computeDestination(g.Float64()*7, math.Pi*math.Pow(10, -5*g.Float64())); g.IntN(6) {
			case 0:
			case 1:
				p.Lat = displaced.Lat // due north or south of the edge
			case 2:
				p.Lat = pickRandom(g, -90.0, 90)
			case 3:
				p.Lon = pickRandom(g, -180.0, 180)
			default:
				p = displaced
			}
			limit := pickRandom(g, math.Inf(1), 1e5, 100)
			actual, expected := min(n.computeMetersTo(p, limit, tree), limit), min(n.computeMetersTo(p, limit, nil), limit)
			if n.containsPoint(p, tree) != n.containsPoint(p, nil) || math.Abs(actual-expected) > expected*3*edgeRelativeError+1e-6 {
				t.Fatalf("seed %d: %v is %v m away with the tree and %v m without", seed, p, actual, expected)
			}
		}
	}
}

func BenchmarkPolygon(b *testing.B) {
	for _, vertexCount := range []int{10, 100, 1000, 10_000} {
		vertices := make([]string, vertexCount)
		for i := range vertices {
			angle := 2 * math.Pi * float64(i) / float64(vertexCount)
			radius := 1 + 0.2*math.Sin(7*angle) + 0.05*math.Sin(61*angle)
			vertices[i] = fmt.Sprintf("%.5f %.5f", 47+radius*math.Sin(angle), 8+radius*math.Cos(angle))
		}
		for _, tolerance := range []string{"", " ~50km"} {
			b.Run(fmt.Sprint(vertexCount, tolerance), func(b *testing.B) {
				f, g := mustCompile(b, "polygon("+strings.Join(vertices, ",")+")"+tolerance, 0), newGenerator(1)
				n := explainFirstTerm(f).node
				for b.Loop() {
					if p := (LatLon{45.7 + 2.6*g.Float64(), 6.7 + 2.6*g.Float64()}); n.hasTolerance() {
						n.computeMetersTo(p, n.tolerance(), f.lookupEdgeTree(n))
					} else {
						n.containsPoint(p, f.lookupEdgeTree(n))
					}
				}
			})
		}
	}
}
