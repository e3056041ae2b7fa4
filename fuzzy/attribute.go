package fuzzy

import (
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/intern"
)

// attribute reads one named value, or the position, from events of any [event.Shape].
// All filters share one attribute per name, so its index cache stays in the CPU cache.
type attribute struct {
	name       string
	indexCache [8]indexCacheEntry

	// These are set only for the position.
	defaultCoordinates *coordinateAttributes
	coordinatesByType  map[string]*coordinateAttributes
}

// indexCacheEntry caches the index of an attribute in a recently used shape. Each pointer is valid
// independently of the other fields, and prevents reuse of its target's address, so concurrent
// writers cannot cause a wrong result.
type indexCacheEntry struct {
	index       atomic.Uint32
	nameElement atomic.Pointer[string]      // the element of some shape's Names that equals the attribute's name
	absentShape atomic.Pointer[event.Shape] // a shape that lacks the attribute
}

// coordinateAttributes lists the candidate attributes for each coordinate. The first one present in an event is used.
type coordinateAttributes struct{ lat, lon []*attribute }

// positionSeparator starts the attribute name that represents the position, and separates the
// (type, latitude, longitude) names that follow. It is invalid UTF-8, so no real name contains it.
const positionSeparator = "\xff"

var internedAttributes intern.Table[attribute]

var defaultCoordinates = &coordinateAttributes{
	lat: []*attribute{{name: "lat"}, {name: "latitude"}},
	lon: []*attribute{{name: "lon"}, {name: "lng"}, {name: "long"}, {name: "longitude"}},
}

var defaultPosition = internAttribute(positionSeparator)

// internAttribute returns the shared attribute for name, which must be folded.
func internAttribute(name string) *attribute { return internedAttributes.Get(name, newAttribute) }

func newAttribute(name string) *attribute {
	a := &attribute{name: name}
	if rest, ok := strings.CutPrefix(name, positionSeparator); ok {
		a.defaultCoordinates, a.coordinatesByType = defaultCoordinates, map[string]*coordinateAttributes{}
		for fields := strings.Split(rest, positionSeparator); len(fields) >= 3; fields = fields[3:] {
			a.coordinatesByType[fields[0]] = &coordinateAttributes{[]*attribute{{name: fields[1]}}, []*attribute{{name: fields[2]}}}
		}
	}
	return a
}

// findIndex returns the index of the attribute in shape, or -1 if it is absent.
func (a *attribute) findIndex(shape *event.Shape) int {
	const hashMultiplier = 0x9e3779b97f4a7c15 // Fibonacci hashing; the top three bits select a cache entry
	cached := &a.indexCache[uint64(uintptr(unsafe.Pointer(shape)))*hashMultiplier>>61]
	names := shape.Names()
	if i := int(cached.index.Load()); i < len(names) && cached.nameElement.Load() == &names[i] {
		return i
	}
	if cached.absentShape.Load() == shape {
		return -1
	}
	i := shape.Index(a.name)
	if i < 0 {
		cached.absentShape.Store(shape)
	} else {
		cached.index.Store(uint32(i))
		cached.nameElement.Store(&names[i])
	}
	return i
}

func (a *attribute) readValue(e *event.Event) event.Value {
	if i := a.findIndex(e.Shape); uint(i) < uint(len(e.Values)) {
		return e.Values[i]
	}
	return event.Value{}
}

func (a *attribute) selectCoordinates(shape *event.Shape) *coordinateAttributes {
	if len(a.coordinatesByType) > 0 {
		if c := a.coordinatesByType[shape.Type()]; c != nil {
			return c
		}
	}
	return a.defaultCoordinates
}

// hasCoordinates reports whether shape has both a latitude and a longitude attribute.
func (a *attribute) hasCoordinates(shape *event.Shape) bool {
	isAnyPresent := func(candidates []*attribute) bool {
		for _, candidate := range candidates {
			if candidate.findIndex(shape) >= 0 {
				return true
			}
		}
		return false
	}
	c := a.selectCoordinates(shape)
	return isAnyPresent(c.lat) && isAnyPresent(c.lon)
}

// readPosition returns e's position with lon in [-180, 180). ok is false if a coordinate is missing or invalid.
func (a *attribute) readPosition(e *event.Event) (lat, lon float64, ok bool) {
	c := a.selectCoordinates(e.Shape)
	lat, ok = readFirstPresent(c.lat, e)
	if !ok || !isLatitude(lat) {
		return 0, 0, false
	}
	lon, ok = readFirstPresent(c.lon, e)
	if !ok || !isLongitude(lon) {
		return 0, 0, false
	}
	return lat, wrapLongitude(lon), true
}

// readFirstPresent returns the value of the first of candidates that e has, and whether it is numeric.
func readFirstPresent(candidates []*attribute, e *event.Event) (float64, bool) {
	for _, candidate := range candidates {
		if v := candidate.readValue(e); v.Kind() != event.KindAbsent {
			n, ok := convertToNumber(v)
			return n.float, ok
		}
	}
	return 0, false
}

// Position returns e's position from the default attribute names, with lon in [-180, 180).
func Position(e *event.Event) (lat, lon float64, ok bool) { return defaultPosition.readPosition(e) }

func isLatitude(lat float64) bool  { return lat >= -90 && lat <= 90 }
func isLongitude(lon float64) bool { return lon >= -180 && lon <= 360 }

// wrapLongitude maps lon from [-180, 360] to [-180, 180).
func wrapLongitude(lon float64) float64 {
	if lon >= 180 {
		return lon - 360
	}
	return lon
}
