package fuzzy

import (
	"math"
	"slices"
)

const (
	maxOutlineVertices = 128                  // a polygon with more vertices is decimated before it is offset
	outlineArcStep     = 5 * radiansPerDegree // angle between consecutive points of an arc
)

// computeOutline returns rings that enclose all points at most meters from the area n.
// They are approximate, and only for drawing.
func (n node) computeOutline(meters float64) [][]LatLon {
	var ring []LatLon
	reach := meters / earthRadius
	switch n.kind() {
	case kindCircle:
		center, radius := n.circle()
		reach += radius / earthRadius
		if reach < math.Pi {
			ring = appendArc(nil, center, reach, 0, 2*math.Pi, outlineArcStep)
		}
	case kindBox:
		r := readRect(n.body())
		if meters == 0 || r.longitudeSpan() == 360 {
			r.south, r.north = max(r.south-reach/radiansPerDegree, -90), min(r.north+reach/radiansPerDegree, 90)
			return [][]LatLon{r.toRing()}
		}
		ring = n.expandRing(r.toRing(), meters)
	default:
		if meters == 0 {
			ring = polygon(n.body()).sampleRing(1)
		} else if decimated, ok := n.decimatePolygon(); ok {
			ring = decimated.expandRing(polygon(decimated.body()).sampleRing(1), meters)
		}
	}
	containsPole := func(lat float64) bool { return n.computeMetersTo(LatLon{Lat: lat}, math.Inf(1), nil) <= meters }
	return projectRing(ring, containsPole(90), containsPole(-90))
}

// sampleRing returns a closed ring of every stride-th vertex.
func (g polygon) sampleRing(stride int) []LatLon {
	var ring []LatLon
	for i := 0; i < g.edgeCount(); i += stride {
		ring = append(ring, g.vertex(i))
	}
	return append(ring, g.vertex(g.edgeCount()))
}

// decimatePolygon returns the polygon n reduced to at most maxOutlineVertices. It returns false if the result is invalid.
func (n node) decimatePolygon() (node, bool) {
	g := polygon(n.body())
	ring := g.sampleRing(1 + g.edgeCount()/maxOutlineVertices)
	encoded, err := appendPolygon([]byte(n[:n.bodyOffset()]), ring[:len(ring)-1])
	return node(encoded), err == nil
}

// expandRing offsets ring, the closed boundary of the area n, outward by meters. The ring's orientation
// is unknown, so it offsets to both sides, drops the points that are too close to the area, and
// returns the side with more points left.
func (n node) expandRing(ring []LatLon, meters float64) (expanded []LatLon) {
	for range 2 {
		side := slices.DeleteFunc(offsetRingLeft(ring, meters/earthRadius), func(p LatLon) bool { return n.computeMetersTo(p, meters, nil) < 0.99*meters })
		if len(side) > len(expanded) {
			expanded = side
		}
		slices.Reverse(ring)
	}
	return expanded
}

// toRing returns the corners of r as a closed ring.
func (r rect) toRing() []LatLon {
	east := r.west + r.longitudeSpan()
	return []LatLon{{r.south, r.west}, {r.north, r.west}, {r.north, east}, {r.south, east}, {r.south, r.west}}
}

// offsetRingLeft returns the points that are radians to the left of the closed ring, with an arc at each vertex.
func offsetRingLeft(ring []LatLon, radians float64) []LatLon {
	var points []LatLon
	computeLeftBearing := func(a, b LatLon, lat float64) float64 {
		return math.Atan2((b.Lon-a.Lon)*math.Cos(lat*radiansPerDegree), b.Lat-a.Lat) - math.Pi/2
	}
	edgeCount := len(ring) - 1
	for i := range edgeCount {
		a, b, next := ring[i], ring[i+1], (i+1)%edgeCount
		steps := max(2, 2*maxOutlineVertices/edgeCount)
		for step := range steps {
			t := float64(step) / float64(steps)
			p := LatLon{a.Lat + t*(b.Lat-a.Lat), a.Lon + t*(b.Lon-a.Lon)}
			points = append(points, p.computeDestination(computeLeftBearing(a, b, p.Lat), radians))
		}
		from := computeLeftBearing(a, b, b.Lat)
		turn := math.Remainder(computeLeftBearing(ring[next], ring[next+1], b.Lat)-from, 2*math.Pi)
		points = appendArc(points, b, radians, from, max(turn, 0), outlineArcStep*max(1, float64(edgeCount)/16))
	}
	return points
}

// appendArc appends points that are radians from center, clockwise from bearing to bearing+sweep and
// at most maxStep apart. All angles are in radians.
func appendArc(points []LatLon, center LatLon, radians, bearing, sweep, maxStep float64) []LatLon {
	steps := math.Ceil(sweep / maxStep)
	for step := 0.0; step <= steps; step++ {
		points = append(points, center.computeDestination(bearing+sweep*step/max(steps, 1), radians))
	}
	return points
}

// computeDestination returns the point that is radians from p along the great circle with the initial bearing.
func (p LatLon) computeDestination(bearing, radians float64) LatLon {
	sinLat, cosLat := math.Sincos(p.Lat * radiansPerDegree)
	sin, cos := math.Sincos(radians)
	north, east := sin*math.Cos(bearing), sin*math.Sin(bearing)
	x, z := cos*cosLat-north*sinLat, cos*sinLat+north*cosLat
	lon := math.Remainder(p.Lon+math.Atan2(east, x)/radiansPerDegree, 360)
	return LatLon{math.Atan2(z, math.Hypot(x, east)) / radiansPerDegree, wrapLongitude(lon)}
}

// projectRing converts a ring on the sphere to closed rings in an equirectangular projection.
func projectRing(ring []LatLon, containsNorthPole, containsSouthPole bool) [][]LatLon {
	if len(ring) == 0 {
		if containsNorthPole && containsSouthPole {
			return [][]LatLon{rect{-90, -180, 90, 180}.toRing()}
		}
		return nil
	}
	ring = append(ring, ring[0])
	for i := 1; i < len(ring); i++ {
		ring[i].Lon = ring[i].unwrapLongitude(ring[i-1])
	}
	ring = slices.Compact(ring)
	first, last := ring[0], ring[len(ring)-1]
	switch {
	case math.Abs(last.Lon-first.Lon) > 180:
		pole := 90.0
		if containsSouthPole && !containsNorthPole {
			pole = -90
		}
		ring = append(ring, LatLon{pole, last.Lon}, LatLon{pole, first.Lon}, first)
	case containsNorthPole && containsSouthPole && !slices.ContainsFunc(ring, func(p LatLon) bool { return math.Abs(p.Lat) == 90 }):
		// The area is the whole globe except the inside of the ring.
		return [][]LatLon{rect{-90, first.Lon - 180, 90, first.Lon + 180}.toRing(), ring}
	}
	return [][]LatLon{ring}
}
