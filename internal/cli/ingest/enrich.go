package ingest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// maxCachedShapes limits each cache that has one entry per shape.
const maxCachedShapes = 1024

// ParsePairs returns the event whose only attributes are options.Pairs.
func ParsePairs(options Options) (*event.Event, error) {
	enricher, err := newEnricher(&options, &noteLog{onNote: options.OnNote})
	if err != nil {
		return nil, err
	}
	record := &event.Event{Shape: event.ShapeOf(options.Type)}
	if err := options.checkAttributeNames(record.Shape, enricher.notes); err != nil {
		return nil, err
	}
	return enricher.enrichRecord(record, Position{Record: 1})
}

// enricher applies the options that all formats share: it adds the pairs, parses the attributes
// that are declared as times, and sets the event's key and time.
type enricher struct {
	options     *Options
	notes       *noteLog
	timeParser  *timeParser
	pairNames   []string
	pairValues  []event.Value
	mappings    map[*event.Shape]*shapeMapping // by input shape
	lastMapping *shapeMapping
	output      event.Event // reused for every record
	keyBuffer   []byte      // backs output.Key if the key attribute is an integer
}

// shapeMapping has the indexes in outputShape of the attributes that the options name. A missing attribute has index -1.
type shapeMapping struct {
	inputShape          *event.Shape
	outputShape         *event.Shape // inputShape plus the names of the pairs
	pairIndexes         []int
	eventTimeIndexes    []int // of Options.TimeAttributes
	declaredTimeIndexes []int // of the other attributes that are declared as times
	keyIndex            int
}

func newEnricher(options *Options, notes *noteLog) (*enricher, error) {
	if err := event.CheckType(options.Type); err != nil {
		return nil, err
	}
	timeParser, err := newTimeParser(options.TimeFormat, options.Zone)
	if err != nil {
		return nil, err
	}
	en := &enricher{options: options, notes: notes, timeParser: timeParser, mappings: map[*event.Shape]*shapeMapping{}}
	for _, pair := range options.Pairs {
		name, text, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("argument %q is not name=value; write attributes like altitude=3000", pair)
		}
		en.pairNames = append(en.pairNames, name)
		en.pairValues = append(en.pairValues, parsePairValue(text, options.lookUpKind(name)))
	}
	return en, event.ShapeOf(options.Type, en.pairNames...).Err()
}

// parsePairValue parses text like a CSV cell, except that enclosing double quotes force KindText.
func parsePairValue(text string, declaredKind event.Kind) event.Value {
	if text == "" {
		return event.Value{}
	}
	if len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"' {
		return event.Text(text[1 : len(text)-1])
	}
	if v, ok := parseAsKind(declaredKind, text, 0); ok && declaredKind != event.KindAbsent {
		return v
	}
	return inferValue(text, 0)
}

// getMapping returns the cached mapping of shape, computing it if needed.
func (en *enricher) getMapping(shape *event.Shape) *shapeMapping {
	if mapping := en.mappings[shape]; mapping != nil {
		return mapping
	}
	mapping := &shapeMapping{inputShape: shape}
	names := slices.Clone(shape.Names())
	for _, name := range en.pairNames {
		index := shape.Index(name)
		if index < 0 {
			index = len(names)
			names = append(names, name)
		} else {
			en.notes.emitOnce("\x00="+name, "the command-line value of %q replaces the value in each record", name)
		}
		mapping.pairIndexes = append(mapping.pairIndexes, index)
	}
	mapping.outputShape = event.ShapeOf(shape.Type(), names...)
	mapping.keyIndex = mapping.outputShape.Index(en.options.KeyAttribute)
	for _, name := range en.options.TimeAttributes {
		mapping.eventTimeIndexes = append(mapping.eventTimeIndexes, mapping.outputShape.Index(name))
	}
	for i, name := range names {
		if en.options.lookUpKind(name) == event.KindTime && !slices.Contains(mapping.eventTimeIndexes, i) {
			mapping.declaredTimeIndexes = append(mapping.declaredTimeIndexes, i)
		}
	}
	if len(en.mappings) >= maxCachedShapes {
		clear(en.mappings)
	}
	en.mappings[shape] = mapping
	return mapping
}

// enrichRecord returns the event for record, which it does not modify. The event is valid until the next call.
func (en *enricher) enrichRecord(record *event.Event, position Position) (*event.Event, error) {
	if en.lastMapping == nil || en.lastMapping.inputShape != record.Shape {
		en.lastMapping = en.getMapping(record.Shape)
	}
	mapping, e := en.lastMapping, &en.output
	e.Shape, e.Header = mapping.outputShape, record.Header
	e.Values = append(e.Values[:0], record.Values...)
	for len(e.Values) < len(e.Shape.Names()) {
		e.Values = append(e.Values, event.Value{})
	}
	for i, index := range mapping.pairIndexes {
		e.Values[index] = en.pairValues[i]
	}
	if en.options.KeyAttribute != "" {
		en.setKey(e, mapping.keyIndex, position)
	}
	for _, index := range mapping.declaredTimeIndexes {
		if isAbsent(e, index) {
			continue
		}
		v, err := en.timeParser.convertValue(e.Values[index])
		if err != nil {
			name := e.Shape.Names()[index]
			en.notes.emitOnce(name, "%v: %q is sent unchanged because %v", position, name, err)
		}
		e.Values[index] = v
	}
	if len(mapping.eventTimeIndexes) > 0 {
		return e, en.setTime(e, mapping.eventTimeIndexes, position)
	}
	return e, nil
}

// isAbsent reports whether e has no value at index, which may be -1.
func isAbsent(e *event.Event, index int) bool {
	return index < 0 || e.Values[index].Kind() == event.KindAbsent
}

// setKey sets e.Key from the value at index.
func (en *enricher) setKey(e *event.Event, index int, position Position) {
	switch {
	case isAbsent(e, index):
		if en.notes.wouldEmit("\x00key") {
			en.notes.emitOnce("\x00key", "%v has no %q; such records are sent without a key", position, en.options.KeyAttribute)
		}
	case e.Values[index].Kind() == event.KindInteger:
		en.keyBuffer = strconv.AppendInt(en.keyBuffer[:0], e.Values[index].Int(), 10)
		e.Key = unsafeString(en.keyBuffer)
	default:
		e.Key = e.Values[index].String()
	}
}

// setTime sets e.Time from the values at indexes, joined with spaces. A single value is also converted to a time.
func (en *enricher) setTime(e *event.Event, indexes []int, position Position) error {
	if i := slices.IndexFunc(indexes, func(index int) bool { return isAbsent(e, index) }); i >= 0 {
		en.notes.emitOnce("\x00time", "%v has no %q; such records get the time at which the broker accepts them", position, en.options.TimeAttributes[i])
		return nil
	}
	v := e.Values[indexes[0]]
	for _, index := range indexes[1:] {
		v = event.Text(v.String() + " " + e.Values[index].String())
	}
	v, err := en.timeParser.convertValue(v)
	if err != nil {
		return err
	}
	if v.Kind() != event.KindTime {
		en.notes.emitOnce("\x00time range", "%v: %v is outside the years 1678 to 2261; such records keep their attributes, and get the time at which the broker accepts them", position, v)
	}
	e.Time = v.Time()
	if len(indexes) == 1 {
		e.Values[indexes[0]] = v
	}
	return nil
}
