package fuzzy

import (
	"errors"
	"math"
	"slices"

	"github.com/golang/geo/s2"
)

// polygon is a view of an encoded ring whose edges are straight in latitude and longitude:
//
//	bounds (south, west, north, east), then each vertex (latitude, longitude), then the first vertex again
//
// Longitudes are unwrapped: each is within 180 degrees of the previous one. A ring that encircles
// a pole therefore ends 360 degrees from its start, and contains that pole.
type polygon string

const (
	verticesOffset = 32
	vertexBytes    = 16
	// edgeRelativeError is the maximum relative error of a distance to an edge.
	edgeRelativeError = 1e-4
	// edgeEpsilonDegrees is the distance within which a point is on an edge: about a micrometer.
	edgeEpsilonDegrees = 1e-11
)

// appendPolygon validates vertices and appends their encoding. The last vertex may repeat the first.
func appendPolygon(encoded []byte, vertices []LatLon) ([]byte, error) {
	ring := append(slices.Clip(vertices), vertices[0])
	bounds := newPointRect(ring[0])
	for i := 1; i < len(ring); i++ {
		p := &ring[i]
		p.Lon = p.unwrapLongitude(ring[i-1])
		bounds = bounds.union(newPointRect(*p))
	}
	ring = slices.Compact(ring)
	if len(ring) < 4 && (len(vertices) < 3 || bounds.west < bounds.east) {
		return encoded, errors.New("a polygon needs three distinct vertices; write it like polygon(47 8, 48 8, 48 9)")
	}
	switch windingDegrees := math.Abs(ring[len(ring)-1].Lon - ring[0].Lon); {
	case windingDegrees > 540 || bounds.east-bounds.west > 720:
		return encoded, errors.New("the polygon circles the globe more than once; split it and join the parts with or")
	case windingDegrees > 180 && bounds.south >= 0 && bounds.north > 0:
		bounds.north = 90
	case windingDegrees > 180 && bounds.north <= 0 && bounds.south < 0:
		bounds.south = -90
	case windingDegrees > 180:
		return encoded, errors.New("the polygon circles the globe, so either side could be its interior; " +
			"each edge takes the shorter direction in longitude, so add vertices to any edge that should span more than 180 degrees")
	case bounds.west == bounds.east:
		return encoded, errors.New("the polygon has zero width, because each edge takes the shorter direction in longitude; add vertices, or use box")
	}
	encoded = appendFloats(encoded, bounds.south, bounds.west, bounds.north, bounds.east)
	for _, p := range ring {
		encoded = appendFloats(encoded, p.Lat, p.Lon)
	}
	return encoded, nil
}

// unwrapLongitude returns p.Lon plus the multiple of 360 that brings it within 180 degrees of previous.Lon.
func (p LatLon) unwrapLongitude(previous LatLon) float64 {
	if step := p.Lon - previous.Lon; math.Abs(step) > 180 {
		return p.Lon - 360*math.Round(step/360)
	}
	return p.Lon
}

func (g polygon) edgeCount() int { return (len(g)-verticesOffset)/vertexBytes - 1 }

func (g polygon) vertex(i int) LatLon {
	offset := verticesOffset + i*vertexBytes
	return LatLon{readFloat(string(g), offset), readFloat(string(g), offset+8)}
}

func (g polygon) encirclesPole() bool {
	return math.Abs(g.vertex(g.edgeCount()).Lon-g.vertex(0).Lon) > 180
}

func (g polygon) computeBoundingRect() rect {
	bounds := readRect(string(g))
	if g.encirclesPole() {
		return rect{bounds.south, -180, bounds.north, 180}
	}
	return newRect(bounds.south, bounds.west, bounds.north, bounds.east)
}

// containsPoint reports whether p is inside g or on its edge. It casts a ray from p to the north pole
// and counts the crossed edges, at each unwrapped longitude equivalent to p.Lon. tree may be nil.
func (g polygon) containsPoint(p LatLon, tree edgeTree) bool {
	bounds := readRect(string(g))
	if p.Lat < bounds.south || p.Lat > bounds.north {
		return false
	}
	inside := bounds.south >= 0 && g.encirclesPole()
	for turns := math.Ceil((bounds.west - edgeEpsilonDegrees - p.Lon) / 360); p.Lon+360*turns <= bounds.east+edgeEpsilonDegrees; turns++ {
		isOdd, isOnEdge := g.castRay(LatLon{p.Lat, p.Lon + 360*turns}, tree, g.rootChain())
		if isOnEdge {
			return true
		}
		inside = inside != isOdd
	}
	return inside
}

// castRay reports whether c passes north of p an odd number of times, and whether p is on c.
// isOdd is meaningless if isOnEdge is true.
func (g polygon) castRay(p LatLon, tree edgeTree, c edgeChain) (isOdd, isOnEdge bool) {
	if tree != nil {
		switch bounds := &tree[c.treeIndex]; {
		case p.Lon+edgeEpsilonDegrees < bounds.west, p.Lon-edgeEpsilonDegrees > bounds.east, p.Lat-edgeEpsilonDegrees > bounds.north:
			return false, false
		case p.Lat+edgeEpsilonDegrees < bounds.south: // the whole chain is north of p, so its end points determine the parity
			return (g.vertex(c.firstVertex).Lon <= p.Lon) != (g.vertex(c.lastVertex).Lon <= p.Lon), false
		case tree.hasChildren(c):
			first, second := c.split()
			isOdd, isOnEdge = g.castRay(p, tree, first)
			isSecondOdd, isOnSecond := g.castRay(p, tree, second)
			return isOdd != isSecondOdd, isOnEdge || isOnSecond
		}
	}
	to := g.vertex(c.firstVertex)
	for i := c.firstVertex; i < c.lastVertex; i++ {
		from := to
		to = g.vertex(i + 1)
		if p.Lon+edgeEpsilonDegrees < from.Lon && p.Lon+edgeEpsilonDegrees < to.Lon ||
			p.Lon-edgeEpsilonDegrees > from.Lon && p.Lon-edgeEpsilonDegrees > to.Lon {
			continue
		}
		dLat, dLon := to.Lat-from.Lat, to.Lon-from.Lon
		side := float64(dLon*(p.Lat-from.Lat)) - float64(dLat*(p.Lon-from.Lon))
		if math.Abs(side) <= edgeEpsilonDegrees*(math.Abs(dLat)+math.Abs(dLon)) &&
			p.Lat >= min(from.Lat, to.Lat)-edgeEpsilonDegrees && p.Lat <= max(from.Lat, to.Lat)+edgeEpsilonDegrees {
			return false, true
		}
		if (from.Lon <= p.Lon) != (to.Lon <= p.Lon) && (side < 0) == (dLon > 0) {
			isOdd = !isOdd
		}
	}
	return isOdd, false
}

// computeRadiansTo returns the angular distance from the nearest edge to p, or at least limit if no edge is closer than limit.
func (g polygon) computeRadiansTo(p LatLon, limit float64, tree edgeTree) float64 {
	s := edgeSearch{
		polygon:     g,
		tree:        tree,
		target:      p,
		targetPoint: p.toPoint(),
		cosLatitude: math.Cos(p.Lat * radiansPerDegree),
		minRadians:  limit * (1 + edgeRelativeError),
	}
	s.searchChain(g.rootChain())
	return s.minRadians
}

// computeLongitudeDistance returns the angle between the longitudes a and b, from 0 to 180 degrees.
func computeLongitudeDistance(a, b float64) float64 {
	return math.Abs(a - b - 360*math.RoundToEven((a-b)/360))
}

// edgeSearch is a branch-and-bound search for the distance from target to a polygon's edges. It bisects
// each edge until a geodesic approximates it within edgeRelativeError, or it cannot be the nearest.
type edgeSearch struct {
	polygon
	tree        edgeTree
	target      LatLon
	targetPoint s2.Point
	cosLatitude float64 // of target
	minRadians  float64 // the shortest distance found so far
}

// computeLowerBound returns a lower bound, by the haversine formula, of the distance from s.target to the bounds of c.
func (s *edgeSearch) computeLowerBound(c edgeChain) float64 {
	bounds := s.tree[c.treeIndex]
	halfLat := max(0, bounds.south-s.target.Lat, s.target.Lat-bounds.north) * radiansPerDegree / 2
	halfLon := max(0, computeLongitudeDistance((bounds.west+bounds.east)/2, s.target.Lon)-(bounds.east-bounds.west)/2) * radiansPerDegree / 2
	halfLat, halfLon = halfLat-halfLat*halfLat*halfLat/6, halfLon-halfLon*halfLon*halfLon/6 // lower bounds of their sines
	return 2 * math.Sqrt(halfLat*halfLat+s.cosLatitude*math.Cos(max(-bounds.south, bounds.north)*radiansPerDegree)*halfLon*halfLon)
}

// searchChain searches the closer half of c first, and skips a half that cannot improve s.minRadians.
func (s *edgeSearch) searchChain(c edgeChain) {
	if !s.tree.hasChildren(c) {
		s.searchLeaf(c)
		return
	}
	a, b := c.split()
	boundA, boundB := s.computeLowerBound(a), s.computeLowerBound(b)
	if boundB < boundA {
		a, b, boundA, boundB = b, a, boundB, boundA
	}
	if boundA < s.minRadians {
		s.searchChain(a)
	}
	if boundB < s.minRadians {
		s.searchChain(b)
	}
}

func (s *edgeSearch) searchLeaf(c edgeChain) {
	// The approximately nearest vertex gives an upper bound, which excludes most edges without trigonometry.
	nearest, minDistance := LatLon{}, math.Inf(1)
	for i := c.firstVertex; i < c.lastVertex; i++ {
		v := s.vertex(i)
		if d := math.Abs(v.Lat-s.target.Lat) + s.cosLatitude*computeLongitudeDistance(v.Lon, s.target.Lon); d < minDistance {
			nearest, minDistance = v, d
		}
	}
	s.minRadians = min(s.minRadians, s.targetPoint.Distance(nearest.toPoint()).Radians())
	window := newPointRect(s.target).expand(s.minRadians)
	for i := c.firstVertex; i < c.lastVertex; i++ {
		a, b := s.vertex(i), s.vertex(i+1)
		if a.Lat < window.south && b.Lat < window.south || a.Lat > window.north && b.Lat > window.north ||
			2*computeLongitudeDistance((a.Lon+b.Lon)/2, s.target.Lon) > math.Abs(a.Lon-b.Lon)+window.longitudeSpan() {
			continue
		}
		s.searchEdge(a, b, a.toPoint(), b.toPoint())
	}
}

// searchEdge updates s.minRadians with the edge from a to b. pointA and pointB are a and b as unit vectors.
func (s *edgeSearch) searchEdge(a, b LatLon, pointA, pointB s2.Point) {
	dLat, dLon := math.Abs(a.Lat-b.Lat)*radiansPerDegree, math.Abs(a.Lon-b.Lon)*radiansPerDegree
	if dLat+dLon < 1 {
		// The edge deviates from the geodesic by 1/8 of its lateral second derivative; maxDeviation is twice that.
		maxCosLatitude := min(1, math.Cos(a.Lat*radiansPerDegree)+dLat)
		maxDeviation := (maxCosLatitude*dLon*dLon + 2*dLon*dLat) / 4
		d := s2.DistanceFromSegment(s.targetPoint, pointA, pointB).Radians()
		if maxDeviation <= d*edgeRelativeError+1e-13 {
			s.minRadians = min(s.minRadians, d)
			return
		}
		if d-maxDeviation >= s.minRadians {
			return
		}
	}
	mid := LatLon{(a.Lat + b.Lat) / 2, (a.Lon + b.Lon) / 2}
	midPoint := mid.toPoint()
	if s.targetPoint.Dot(pointA.Vector) < s.targetPoint.Dot(pointB.Vector) {
		a, b, pointA, pointB = b, a, pointB, pointA
	}
	s.searchEdge(a, mid, pointA, midPoint)
	s.searchEdge(mid, b, midPoint, pointB)
}
