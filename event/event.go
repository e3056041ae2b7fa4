package event

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Priority orders events on every queue and link: a higher priority is sent first.
type Priority uint8

// The priorities, lowest first.
const (
	Routine Priority = iota
	Prioritized
	Immediate
	Flash
	// Priorities is the number of priorities.
	Priorities = 4
)

var priorityNames = []string{"routine", "priority", "immediate", "flash"}

func (p Priority) String() string { return priorityNames[p%Priorities] }

// ParsePriority returns the priority with the given name, ignoring case.
func ParsePriority(name string) (Priority, error) {
	i := slices.Index(priorityNames, strings.ToLower(name))
	if i < 0 {
		return 0, fmt.Errorf("unknown priority %q; use one of %s", name, strings.Join(priorityNames, ", "))
	}
	return Priority(i), nil
}

// Header holds an event's metadata: everything except its type and attributes. All fields are optional.
type Header struct {
	// Key identifies the object that the event describes, such as an aircraft's tail number.
	Key string
	// Time is when the event was observed. It defaults to the time at which the broker accepted the event.
	Time time.Time
	// TTL is how long after its acceptance the event may still be delivered. 0 means that it never expires.
	TTL time.Duration
	// Payload is opaque to brokers.
	Payload []byte
	// To lists addressees. If it is not empty, only subscriptions with one of these addresses receive the event.
	To []string
	// Trace is a W3C traceparent.
	Trace    string
	Priority Priority
	// Delete removes Key from the current state, which is the brokers' cache of each key's newest event.
	Delete bool
}

// Event is one published record. Values[i] is the value of the attribute Shape.Names()[i].
// If Values is shorter than the names, the remaining attributes are absent.
type Event struct {
	Shape  *Shape
	Values []Value
	Header
}

// New builds an event from attributes, with the names sorted. To publish many events with
// the same names, create the Shape once and fill in Values instead.
func New(typ string, attributes map[string]Value) Event {
	names := slices.Sorted(maps.Keys(attributes))
	values := make([]Value, len(names))
	for i, name := range names {
		values[i] = attributes[name]
	}
	return Event{Shape: ShapeOf(typ, names...), Values: values}
}

// Type returns the event's dotted type.
func (e *Event) Type() string { return e.Shape.Type() }

// Get returns the value of the attribute name, ignoring ASCII case, or an absent Value.
func (e *Event) Get(name string) Value {
	if i := e.Shape.Index(name); i >= 0 && i < len(e.Values) {
		return e.Values[i]
	}
	return Value{}
}

// Attributes yields the attributes that are present, in the shape's order.
func (e *Event) Attributes(yield func(name string, v Value) bool) {
	for i, v := range e.Values {
		if v.kind != KindAbsent && !yield(e.Shape.names[i], v) {
			return
		}
	}
}
