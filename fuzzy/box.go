package fuzzy

import (
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// Box is a conjunction of crisp constraints. A Box without constraints contains every event.
type Box struct {
	// Constraints are sorted by axis. An axis has at most one, except that AxisText may have several.
	Constraints []Constraint
	// Exact is true if every event in the box matches the filter with score 1, so scoring can be skipped.
	Exact bool
}

// Op is the operator of a [Constraint].
type Op uint8

// The operators. Each is false for an event that has no value on the axis.
const (
	OpRange     Op = iota // Lo <= Binding.Coord <= Hi; on number, time, angle, latitude and longitude axes
	OpKeys                // Binding.Key is among Keys; on AxisKey
	OpPresent             // Binding.Value is not absent; on AxisKey
	OpPrefix              // Binding.Text starts with Text; on AxisText
	OpSubstring           // Binding.Text contains Text; on AxisText
)

// Constraint is a crisp test of an event's value on one axis.
type Constraint struct {
	Axis   Axis
	Op     Op
	Lo, Hi float64       // inclusive bounds for OpRange; Lo <= Hi, and either may be infinite
	Keys   []event.Value // distinct results of KeyOf; never empty for OpKeys
	Text   string        // never empty for OpPrefix and OpSubstring
}

// AxisKind determines how an [Axis] interprets an event's value.
type AxisKind uint8

// The kinds of axis.
const (
	AxisKey       AxisKind = iota // any value, normalized by KeyOf
	AxisText                      // text
	AxisNumber                    // a number, an integer or text of 1 to 18 digits, as the nearest float64
	AxisTime                      // a time in nanoseconds since 1970, as the nearest float64
	AxisAngle                     // as AxisNumber, wrapped into [0, 360)
	AxisLatitude                  // of the position, in [-90, 90]
	AxisLongitude                 // of the position, in [-180, 180)
)

// Axis is one dimension of a [Box]: an attribute and its interpretation. It can be a map key.
type Axis struct {
	Kind AxisKind
	// Name is the folded attribute name. For AxisLatitude and AxisLongitude it is an opaque
	// string that identifies the position attributes.
	Name string
}

// Binding reads one axis from events of one [event.Shape], without allocating.
type Binding struct {
	position   *attribute
	valueIndex int32
	kind       AxisKind
}

// Bind resolves the axis for shape. It returns false if no event of that shape has a value on the axis.
func (a Axis) Bind(shape *event.Shape) (Binding, bool) {
	if a.Kind < AxisLatitude {
		index := shape.Index(a.Name)
		return Binding{valueIndex: int32(index), kind: a.Kind}, index >= 0
	}
	position := internAttribute(a.Name)
	return Binding{position: position, valueIndex: -1, kind: a.Kind}, position.hasCoordinates(shape)
}

// Value returns the attribute's value in e, unconverted. It is absent for AxisLatitude and AxisLongitude.
func (b Binding) Value(e *event.Event) event.Value {
	if uint(b.valueIndex) < uint(len(e.Values)) {
		return e.Values[b.valueIndex]
	}
	return event.Value{}
}

// Key returns [KeyOf] the attribute's value in e, which is absent if e lacks the attribute.
func (b Binding) Key(e *event.Event) event.Value { return KeyOf(b.Value(e)) }

// Text returns the attribute's value in e, and whether it is text.
func (b Binding) Text(e *event.Event) (string, bool) {
	v := b.Value(e)
	return v.Text(), v.Kind() == event.KindText
}

// Coord returns e's coordinate on the axis, and whether it has one.
func (b Binding) Coord(e *event.Event) (float64, bool) {
	switch b.kind {
	case AxisLatitude:
		lat, _, ok := b.position.readPosition(e)
		return lat, ok
	case AxisLongitude:
		_, lon, ok := b.position.readPosition(e)
		return lon, ok
	case AxisTime:
		n, ok := convertToNanoseconds(b.Value(e))
		return n.float, ok
	case AxisAngle:
		n, ok := convertToNumber(b.Value(e))
		return n.toAngle(), ok
	default:
		n, ok := convertToNumber(b.Value(e))
		return n.float, ok
	}
}

// KeyOf normalizes v so that values that can be equal in a filter have the same key:
// 30, 30.0 and "030" all map to the integer 30, and -0 maps to 0.
func KeyOf(v event.Value) event.Value {
	if n, ok := convertToNumber(v); ok {
		return n.toKey()
	}
	return v
}

// Holds reports whether e satisfies c. b must be the binding of c.Axis for e's shape.
func (c *Constraint) Holds(b Binding, e *event.Event) bool {
	switch c.Op {
	case OpRange:
		x, ok := b.Coord(e)
		return ok && c.Lo <= x && x <= c.Hi
	case OpKeys:
		return slices.Contains(c.Keys, b.Key(e))
	case OpPrefix:
		return strings.HasPrefix(b.Value(e).Text(), c.Text)
	case OpSubstring:
		return strings.Contains(b.Value(e).Text(), c.Text)
	default:
		return b.Value(e).Kind() != event.KindAbsent
	}
}

// Contains reports whether e satisfies every constraint. It is the unoptimized reference for what an index must compute.
func (b Box) Contains(e *event.Event) bool {
	for i := range b.Constraints {
		c := &b.Constraints[i]
		if binding, ok := c.Axis.Bind(e.Shape); !ok || !c.Holds(binding, e) {
			return false
		}
	}
	return true
}
