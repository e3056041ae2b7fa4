package fuzzy

import (
	"math"
	"slices"

	"github.com/fieldcast/fieldcast/event"
)

// Figure contains the data for plotting one term.
type Figure struct {
	// Curve samples the membership function of a range, or of an area with a "~", in ascending order of X.
	// X is the attribute's value (0 to 360 for an angle), seconds since 1970 for a time, or meters outside an area.
	Curve []CurvePoint
	Scale Scale
	// Area, Reach and Edge are set only for an area. They outline the area itself, its reach if the term
	// is required, and its tolerance. Each is a list of rings to fill by the even-odd rule in an
	// equirectangular projection. A ring that crosses the antimeridian has longitudes beyond ±180.
	Area, Reach, Edge [][]LatLon
}

// CurvePoint is one sample of a membership curve.
type CurvePoint struct{ X, Membership float64 }

// Figure samples the term for plotting. The result is empty unless the term is a range or an area.
func (t Term) Figure() Figure {
	n := t.node
	figure := Figure{Scale: n.scale()}
	switch {
	case n.kind() == kindRange:
		figure.Curve = sampleRangeCurve(n, t.computeSampleDistances())
	case n.isArea():
		figure.Area = n.computeOutline(0)
		if !n.hasTolerance() {
			break
		}
		for _, d := range t.computeSampleDistances() {
			figure.Curve = append(figure.Curve, CurvePoint{d, n.shape().computeMembership(d / n.tolerance())})
		}
		figure.Edge = n.computeOutline(n.tolerance())
		if t.Cut > 0 {
			figure.Reach = n.computeOutline(n.computeReach(t.Cut))
		}
	}
	figure.Curve = slices.DeleteFunc(figure.Curve, func(p CurvePoint) bool { return !isFinite(p.X) })
	return figure
}

// Locate returns e's coordinate on the X axis of t's [Figure]. ok is false if it has none.
func (f *Filter) Locate(t Term, e *event.Event) (x float64, ok bool) {
	switch n := t.node; {
	case n.kind() == kindRange:
		value, ok := n.convertToRangeValue(f.attributes[n.attributeIndex()].readValue(e))
		return n.convertToPlotUnits(value.float), ok
	case n.isArea():
		if lat, lon, ok := f.attributes[n.attributeIndex()].readPosition(e); ok {
			return n.computeMetersTo(LatLon{lat, lon}, math.Inf(1), f.lookupEdgeTree(n)), true
		}
	}
	return 0, false
}

// convertToPlotUnits converts x from nanoseconds to seconds if n is a time range.
func (n node) convertToPlotUnits(x float64) float64 {
	if n.hasFlag(flagTime) {
		return x / 1e9
	}
	return x
}

// computeSampleDistances returns the ascending distances at which to sample the membership, up to
// where it is close to 0. It returns nil if t has no tolerance.
func (t Term) computeSampleDistances() []float64 {
	n := t.node
	if !n.hasTolerance() {
		return nil
	}
	const steps = 24
	maxDistance := [...]float64{Linear: 1.2, Smooth: 1.2, Gauss: 3, Cauchy: 6}[n.shape()] * n.tolerance()
	var distances []float64
	for i := range steps + 1 {
		distances = append(distances, maxDistance*(float64(i)/steps))
	}
	if t.Cut > 0 {
		distances = append(distances, n.computeReach(t.Cut))
	}
	slices.Sort(distances)
	return distances
}

// sampleRangeCurve samples the membership of the range n at distances on both sides of each bound.
func sampleRangeCurve(n node, distances []float64) []CurvePoint {
	lo, hi := n.bounds()
	bounds := slices.DeleteFunc([]float64{lo.float, hi.float}, func(x float64) bool { return !isFinite(x) })
	if n.hasFlag(flagAngle) {
		from, to := n.arcBounds()
		bounds = []float64{from, to}
	}
	if !n.hasTolerance() { // a step function, with a margin on each side
		margin := math.Abs(bounds[len(bounds)-1]-bounds[0]) / 4
		if margin == 0 && n.hasFlag(flagTime) {
			margin = float64(day)
		} else if margin == 0 {
			margin = max(1, math.Abs(bounds[0])/4)
		}
		distances = []float64{0, margin / 1000, margin}
	}
	var xs []float64
	for _, bound := range bounds {
		for _, d := range distances {
			xs = append(xs, bound-d, bound+d)
		}
	}
	if n.hasFlag(flagAngle) {
		for i, x := range xs {
			xs[i] = number{float: x}.toAngle()
		}
		xs = append(xs, 0, 180, 360)
	}
	slices.Sort(xs)
	var curve []CurvePoint
	for _, x := range slices.Compact(xs) {
		value, p := number{float: x}, CurvePoint{X: n.convertToPlotUnits(x)}
		if n.hasTolerance() {
			p.Membership = n.shape().computeMembership(n.computeRangeDistance(value) / n.tolerance())
		} else if n.rangeContains(value) {
			p.Membership = 1
		}
		// A horizontal segment needs only its end points.
		if last := len(curve) - 1; last > 0 && curve[last].Membership == p.Membership && curve[last-1].Membership == p.Membership {
			curve = curve[:last]
		}
		curve = append(curve, p)
	}
	return curve
}
