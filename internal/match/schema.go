package match

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

// Limits of the schema registry. At a limit, it ignores new types or new attributes.
const (
	maxTypes             = 1 << 17
	maxAttributesPerType = 1 << 11
	maxAttributeBytes    = 64 << 20 // for the attributes of all types together
	maxSampleBytes       = 40       // a sample of an attribute's text is truncated to this length
)

const (
	maxObserverCacheBytes = 8 << 20 // an observer clears its cache when it exceeds this size
	cachedShapeBytes      = 56      // the size of a shape in that cache, excluding one byte per attribute
)

// SchemaRegistry records the names and kinds of the attributes that
// each event type has been published with. It is safe for concurrent use.
type SchemaRegistry struct {
	version      atomic.Uint64
	removalCount atomic.Uint64 // types removed; a change invalidates the observers' caches

	mu               sync.Mutex
	attributesByType map[string][]fuzzy.AttributeSummary // each sorted by compareFoldedNames
	attributeBytes   int
}

// NewSchemaRegistry returns an empty schema registry.
func NewSchemaRegistry() *SchemaRegistry {
	return &SchemaRegistry{attributesByType: map[string][]fuzzy.AttributeSummary{}}
}

// Version returns a counter that is incremented whenever the registry changes.
func (r *SchemaRegistry) Version() uint64 { return r.version.Load() }

// ListTypes returns the recorded event types, in unspecified order.
func (r *SchemaRegistry) ListTypes() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.AppendSeq(make([]string, 0, len(r.attributesByType)), maps.Keys(r.attributesByType))
}

// GetAttributes returns a copy of the attributes recorded for eventType, sorted by name, ignoring case.
func (r *SchemaRegistry) GetAttributes(eventType string) []fuzzy.AttributeSummary {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.attributesByType[eventType])
}

// RemoveType removes eventType from the registry. It is recorded again when it is next published.
func (r *SchemaRegistry) RemoveType(eventType string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if attributes, ok := r.attributesByType[eventType]; ok {
		for _, attribute := range attributes {
			r.attributeBytes -= estimateAttributeBytes(attribute.Name)
		}
		delete(r.attributesByType, eventType)
		r.removalCount.Add(1)
		r.version.Add(1)
	}
}

func estimateAttributeBytes(name string) int { return 64 + len(name) }

// compareFoldedNames compares attribute.Name with name, ignoring ASCII case. It does not allocate.
func compareFoldedNames(attribute fuzzy.AttributeSummary, name string) int {
	toLower := func(c byte) byte {
		if 'A' <= c && c <= 'Z' {
			return c + 'a' - 'A'
		}
		return c
	}
	for i := range min(len(attribute.Name), len(name)) {
		if a, b := toLower(attribute.Name[i]), toLower(name[i]); a != b {
			return cmp.Compare(a, b)
		}
	}
	return cmp.Compare(len(attribute.Name), len(name))
}

// recordEvent merges e's type and attributes into the registry.
func (r *SchemaRegistry) recordEvent(e *event.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	attributes, isKnownType := r.attributesByType[e.Type()]
	if !isKnownType && len(r.attributesByType) == maxTypes {
		return
	}
	changed := !isKnownType
	for name, value := range e.Attributes {
		index, found := slices.BinarySearchFunc(attributes, name, compareFoldedNames)
		if !found {
			if len(attributes) == maxAttributesPerType || r.attributeBytes >= maxAttributeBytes {
				continue
			}
			attributes = slices.Insert(attributes, index, fuzzy.AttributeSummary{Name: strings.Clone(name)})
			r.attributeBytes += estimateAttributeBytes(name)
		}
		attribute := &attributes[index]
		previous := *attribute
		attribute.Kinds |= 1 << value.Kind()
		switch class := classifyValue(value); {
		case class == classDigitText:
			attribute.HasDigitText = true
		case class == classOtherText && attribute.SampleText == "":
			text := value.Text()
			attribute.SampleText = strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxSampleBytes)], ""))
		}
		changed = changed || *attribute != previous
	}
	if changed {
		r.attributesByType[strings.Clone(e.Type())] = attributes
		r.version.Add(1)
	}
}

// The class of a value is one bit: 1 << its kind, except that non-empty text has one of these.
const (
	classDigitText = 1 << 6 // 1 to 18 decimal digits
	classOtherText = 1 << 7
)

func classifyValue(value event.Value) uint8 {
	if value.Text() == "" {
		return 1 << value.Kind()
	}
	if _, ok := fuzzy.Digits(value.Text()); ok {
		return classDigitText
	}
	return classOtherText
}

// Observer reports one goroutine's events to a schema registry. It caches what it has reported,
// and takes the registry's lock only for a new shape, or a new class of value in an attribute.
type Observer struct {
	registry     *SchemaRegistry
	removalCount uint64 // the registry's removalCount when the cache was created

	// The cache: by shape ID, the bitset of classes reported for each attribute.
	classesByShape map[uint64][]uint8
	cacheBytes     int
	lastShape      *event.Shape
	lastClasses    []uint8 // the cache entry for lastShape
}

// NewObserver returns a new observer that reports to r.
func (r *SchemaRegistry) NewObserver() *Observer { return &Observer{registry: r} }

// Observe records the type and attributes of e, which must be valid.
func (o *Observer) Observe(e *event.Event) {
	mustReport := false
	if e.Shape != o.lastShape || o.removalCount != o.registry.removalCount.Load() {
		mustReport = o.selectShape(e.Shape)
	}
	classes := o.lastClasses[:min(len(o.lastClasses), len(e.Values))]
	for i, reported := range classes {
		value := &e.Values[i]
		class := uint8(1) << (value.Kind() & 7)
		if value.Kind() == event.KindText {
			class = classifyValue(*value)
		}
		if reported&class == 0 {
			classes[i] |= class
			mustReport = true
		}
	}
	if mustReport {
		o.registry.recordEvent(e)
	}
}

// selectShape makes shape the lastShape, and reports whether it had to be added to the cache.
func (o *Observer) selectShape(shape *event.Shape) (isNew bool) {
	removalCount := o.registry.removalCount.Load()
	if o.classesByShape == nil || o.removalCount != removalCount || o.cacheBytes > maxObserverCacheBytes {
		o.classesByShape, o.removalCount, o.cacheBytes = map[uint64][]uint8{}, removalCount, 0
	}
	classes, isCached := o.classesByShape[shape.ID()]
	if !isCached {
		classes = slices.Repeat([]uint8{1 << event.KindAbsent}, len(shape.Names()))
		o.classesByShape[shape.ID()] = classes
		o.cacheBytes += cachedShapeBytes + len(classes)
	}
	o.lastShape, o.lastClasses = shape, classes
	return !isCached
}
