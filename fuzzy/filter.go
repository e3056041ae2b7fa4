package fuzzy

import (
	"fmt"
	"unsafe"

	"github.com/fieldcast/fieldcast/internal/base/intern"
)

// DefaultThreshold is the minimum score of a match when Options.Threshold is 0.
const DefaultThreshold = 0.8

// MaxDepth is the maximum nesting depth of parentheses and "not".
const MaxDepth = 32

// Limits restricts the size of one filter. A zero field takes its value from [DefaultLimits].
type Limits struct {
	Bytes  int // maximum length of the filter's text
	Values int // maximum total count of list values and polygon vertices
}

// DefaultLimits are a broker's limits unless it is configured otherwise.
var DefaultLimits = Limits{Bytes: 256 << 10, Values: 10_000}

// Error describes why a filter is invalid and how to correct it.
type Error struct {
	Column  int // in characters, starting at 1; 0 if the error has no location in the text
	Message string
}

func (e *Error) Error() string {
	if e.Column == 0 {
		return e.Message
	}
	return fmt.Sprintf("column %d: %s", e.Column, e.Message)
}

// Options contains the inputs of [Compile] other than the filter's text. The zero value is valid.
type Options struct {
	Threshold float64 // in (0, 1]; 0 means DefaultThreshold
	Limits    Limits
	Defaults  Defaults // may be nil
}

// Defaults provides the catalog's settings to [Compile]. Each name is a folded attribute name, or ""
// for the position. If a method returns an error, compilation fails.
type Defaults interface {
	// Tolerance returns the tolerance for a "~" without one, in filter syntax such as "15km", or "" if there is none.
	Tolerance(name string) (string, error)
	// Shape returns the shape for a "~" that has neither a tolerance nor a shape.
	Shape(name string) (Shape, error)
	// Weight returns the weight for a soft term that specifies none, or 0 if there is none.
	Weight(name string) (float64, error)
	// Angle returns nil unless the attribute is an angle.
	Angle(name string) (*Angle, error)
	// Positions lists the event types whose position attributes have custom names.
	Positions() []PositionNames
}

// Angle describes an attribute that wraps at 360.
type Angle struct {
	// Unknown is the sentinel value for "not available", such as 511 in AIS, or 0 if there is none.
	Unknown float64
}

// PositionNames names the latitude and longitude attributes of one event type.
type PositionNames struct{ Type, Lat, Lon string }

// Filter is a compiled filter with its threshold. It is immutable and independent of the catalog.
//
// Scoring reads the marshaled encoding directly, so a Filter needs only two small allocations.
type Filter struct {
	encoded string
	*lookupTables
}

// lookupTables contains the data that scoring needs in addition to the encoding. Filters with the
// same attribute names share one instance, unless they need edgeTrees or distantTimeSets.
// Both maps are keyed by the address of a node's first byte.
type lookupTables struct {
	attributes      []*attribute       // indexed by node.attributeIndex
	edgeTrees       map[*byte]edgeTree // for polygons with more than maxLeafEdges edges
	distantTimeSets map[*byte]bool     // true for sets that contain a distant time
}

// sharedLookupTables is keyed by the encoded attribute names.
var sharedLookupTables intern.Table[lookupTables]

// newFilter returns the Filter for a valid encoding and the attribute names in it.
func newFilter(encoded string, names []string) *Filter {
	f := &Filter{encoded: encoded}
	f.lookupTables = sharedLookupTables.Get(encoded[rootOffset+len(f.root()):], func(string) *lookupTables {
		tables := &lookupTables{attributes: make([]*attribute, len(names))}
		for i, name := range names {
			tables.attributes[i] = internAttribute(name)
		}
		return tables
	})
	f.buildLookupTables(f.root(), f.lookupTables)
	return f
}

// buildLookupTables fills edgeTrees and distantTimeSets for n and its descendants. It does not modify shared.
func (f *Filter) buildLookupTables(n node, shared *lookupTables) {
	// The maps are specific to f, so the shared value is copied before the first write.
	ensurePrivateTables := func() *lookupTables {
		if f.lookupTables == shared {
			f.lookupTables = &lookupTables{shared.attributes, map[*byte]edgeTree{}, map[*byte]bool{}}
		}
		return f.lookupTables
	}
	switch {
	case n.isCompound():
		for child := range n.children {
			f.buildLookupTables(child, shared)
		}
	case n.kind() == kindPolygon && polygon(n.body()).edgeCount() > maxLeafEdges:
		ensurePrivateTables().edgeTrees[unsafe.StringData(string(n))] = polygon(n.body()).buildEdgeTree()
	case n.kind() == kindSet && valueSet(n.body()).hasDistantTime():
		ensurePrivateTables().distantTimeSets[unsafe.StringData(string(n))] = true
	}
}

// isDistantTimeSet reports whether the set node n contains a distant time.
func (f *Filter) isDistantTimeSet(n node) bool {
	return f.distantTimeSets[unsafe.StringData(string(n))]
}

// lookupEdgeTree returns the edge tree of the area node n, or nil if it has none.
func (f *Filter) lookupEdgeTree(n node) edgeTree {
	if f.edgeTrees == nil {
		return nil
	}
	return f.edgeTrees[unsafe.StringData(string(n))]
}

// Marshal returns the filter's versioned, canonical encoding. Filters that differ only in
// notation, such as case, whitespace or the order of a list, have equal encodings.
func (f *Filter) Marshal() []byte { return []byte(f.encoded) }

// Key returns the same bytes as [Filter.Marshal], without copying them.
func (f *Filter) Key() string { return f.encoded }
