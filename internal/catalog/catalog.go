// Package catalog parses and applies the catalog, an optional YAML file that
// describes event types. It supplies two kinds of defaults: the key, priority and
// TTL of events, and the tolerance, shape and weight of fuzzy filter terms.
//
// A fuzzy term is written with "~" and scores a value by its distance from the
// condition. Its tolerance scales that distance, and its shape is the decay function.
// A folded name is an attribute name after [event.Fold], for case-insensitive lookup.
//
// Invariant: a filter compiled here contains every default that it took from the
// catalog, so brokers with different catalogs agree about every match.
package catalog

import (
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

// positionKey is the key of the position in Type.attributesByName, and its name in [fuzzy.Defaults].
const positionKey = ""

// Catalog is an immutable set of event types. A nil *Catalog is empty.
type Catalog struct {
	types       []*Type // sorted by name
	typesByName map[string]*Type
}

// Type describes one event type. Callers must not modify it.
type Type struct {
	Name, Description string
	Attributes        []*Attribute // in file order
	// Position has the defaults of geographic terms, such as within and box.
	Position Attribute
	// Lat and Lon name the attributes that contain the position. Both are "" if the default names apply.
	Lat, Lon string

	// Defaults for events that do not set these header fields.
	Key      string // the name of the attribute whose value becomes the key
	Priority event.Priority
	TTL      time.Duration

	attributesByName map[string]*Attribute // by folded name, or positionKey
	timeAttributes   []string              // folded names of the attributes of kind time
	foldedKey        string
}

// Attribute describes one attribute of a type. A field that the file omits has its zero value.
type Attribute struct {
	Name, Description string
	Kind              event.Kind
	Tolerance         string // in filter syntax, such as "500m"
	Shape             fuzzy.Shape
	Weight            float64
	Angle             *fuzzy.Angle // nil unless the value wraps at 360
}

// LookupType returns the type with the given name, or nil.
func (c *Catalog) LookupType(name string) *Type {
	if c == nil {
		return nil
	}
	return c.typesByName[name]
}

// Types returns every type, sorted by name. Callers must not modify the result.
func (c *Catalog) Types() []*Type {
	if c == nil {
		return nil
	}
	return c.types
}
