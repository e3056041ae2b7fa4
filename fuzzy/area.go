package fuzzy

import (
	"math"

	"github.com/golang/geo/r1"
	"github.com/golang/geo/s1"
	"github.com/golang/geo/s2"
)

const (
	earthRadius      = 6_371_008.8 // meters
	radiansPerDegree = math.Pi / 180
)

// LatLon is a geographic point, in degrees.
type LatLon struct{ Lat, Lon float64 }

func (p LatLon) toLatLng() s2.LatLng { return s2.LatLngFromDegrees(p.Lat, p.Lon) }
func (p LatLon) toPoint() s2.Point   { return s2.PointFromLatLng(p.toLatLng()) }

// circle returns the center of a circle node and its radius in meters.
func (n node) circle() (center LatLon, radius float64) {
	body := n.body()
	return LatLon{readFloat(body, 0), readFloat(body, 8)}, readFloat(body, 16)
}

// containsPoint reports whether p is inside the area n or on its edge. tree may be nil.
func (n node) containsPoint(p LatLon, tree edgeTree) bool {
	switch n.kind() {
	case kindCircle:
		return n.computeMetersTo(p, 1, nil) == 0
	case kindBox:
		return readRect(n.body()).containsPoint(p)
	default:
		return polygon(n.body()).containsPoint(p, tree)
	}
}

// computeMetersTo returns the distance from the area n to p, which is 0 inside the area.
// If the distance exceeds limit, the result may be any value that is at least limit. tree may be nil.
func (n node) computeMetersTo(p LatLon, limit float64, tree edgeTree) float64 {
	switch {
	case n.kind() == kindCircle:
		const edgeEpsilon = 1e-8 // meters; rounding must not move a point on the edge outside
		center, radius := n.circle()
		if d := p.toLatLng().Distance(center.toLatLng()).Radians()*earthRadius - radius; d > edgeEpsilon {
			return d
		}
		return 0
	case n.containsPoint(p, tree):
		return 0
	case n.kind() == kindBox:
		return readRect(n.body()).computeRadiansTo(p) * earthRadius
	default:
		return polygon(n.body()).computeRadiansTo(p, max(limit, 1)/earthRadius, tree) * earthRadius // a tiny limit would underflow
	}
}

// computeBoundingRect returns a rect that contains every point at most meters from the area n.
func (n node) computeBoundingRect(meters float64) rect {
	switch n.kind() {
	case kindCircle:
		center, radius := n.circle()
		return newPointRect(center).expand((radius + meters) / earthRadius)
	case kindBox:
		return readRect(n.body()).expand(meters / earthRadius)
	default:
		return polygon(n.body()).computeBoundingRect().expand(meters * (1 + 10*edgeRelativeError) / earthRadius)
	}
}

// rect is a latitude-longitude rectangle, in degrees. It crosses the antimeridian if west > east.
// Its longitudes are in [-180, 180), except that a rect that spans all longitudes has east = 180.
type rect struct{ south, west, north, east float64 }

func newPointRect(p LatLon) rect { return rect{p.Lat, p.Lon, p.Lat, p.Lon} }

func readRect(body string) rect {
	return rect{readFloat(body, 0), readFloat(body, 8), readFloat(body, 16), readFloat(body, 24)}
}

// newRect returns the rect that extends eastward from west to east. It normalizes both longitudes.
func newRect(south, west, north, east float64) rect {
	if east-west >= 360 {
		return rect{south, -180, north, 180}
	}
	return rect{south, wrapLongitude(math.Remainder(west, 360)), north, wrapLongitude(math.Remainder(east, 360))}
}

func (r rect) longitudeSpan() float64 {
	if r.west > r.east {
		return r.east - r.west + 360
	}
	return r.east - r.west
}

func (r rect) containsPoint(p LatLon) bool {
	if p.Lat < r.south || p.Lat > r.north {
		return false
	}
	if r.west > r.east {
		return p.Lon >= r.west || p.Lon <= r.east
	}
	return p.Lon >= r.west && p.Lon <= r.east
}

// computeRadiansTo returns the angular distance from r to p.
func (r rect) computeRadiansTo(p LatLon) float64 {
	if r.north-r.south > 90 {
		// S2 treats each side as a geodesic, and the geodesic from pole to pole is not unique.
		lower, upper := r, r
		lower.north, upper.south = 0, 0
		return min(lower.computeRadiansTo(p), upper.computeRadiansTo(p))
	}
	return s2.Rect{
		Lat: r1.Interval{Lo: r.south * radiansPerDegree, Hi: r.north * radiansPerDegree},
		Lng: s1.IntervalFromEndpoints(r.west*radiansPerDegree, r.east*radiansPerDegree),
	}.DistanceToLatLng(p.toLatLng()).Radians()
}

// expand returns a rect that contains every point at most radians from r. It rounds outward.
func (r rect) expand(radians float64) rect {
	radians = radians*(1+1e-7) + 1e-9
	south, north := r.south-radians/radiansPerDegree, r.north+radians/radiansPerDegree
	if south <= -90 || north >= 90 {
		return rect{max(south, -90), -180, min(north, 90), 180}
	}
	// The law of sines, at the latitude where meridians are closest.
	longitudeMargin := math.Asin(min(1, math.Sin(radians)/math.Cos(max(-r.south, r.north)*radiansPerDegree))) / radiansPerDegree
	return newRect(south, r.west-longitudeMargin, north, r.west+r.longitudeSpan()+longitudeMargin)
}
