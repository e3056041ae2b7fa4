package ingest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/event"
)

const maxNestingDepth = 32

// errSkipRecord indicates a valid record that yields no event, such as a gap line in a recording.
var errSkipRecord = errors.New("the record is not an event")

// jsonParser reads JSON objects, GeoJSON features and recordings.
type jsonParser struct {
	scanner jsonScanner
	options *Options
	notes   *noteLog

	decoderInput bytes.Buffer
	decoder      jsontext.Decoder

	// The state of the current record. The slices are reused, so that parsing does not allocate.
	position Position
	members  []jsonMember // backs every jsonObject
	arena    []byte       // backs the strings that are not substrings of the input: unescaped text and dotted names
	names    []string
	values   []event.Value

	shapeKey   []byte // scratch space for a key of shapeCache
	shapeCache map[string]*event.Shape
}

type jsonMember struct {
	name  string
	value []byte // raw JSON
}

type jsonObject []jsonMember

// getMember returns the raw JSON value of the named member, or nil if there is none.
func (o jsonObject) getMember(name string) []byte {
	for _, member := range o {
		if member.name == name {
			return member.value
		}
	}
	return nil
}

func isObject(value []byte) bool { return len(value) > 0 && value[0] == '{' }

func newJSONParser(buffer *textBuffer, isGeoJSON bool, options *Options, notes *noteLog) *jsonParser {
	scanner := jsonScanner{
		buffer: buffer, notes: notes,
		recordsPath: cmp.Or(options.RecordsPath, "features"), isPathExplicit: isGeoJSON || options.RecordsPath != "",
	}
	return &jsonParser{scanner: scanner, options: options, notes: notes, shapeCache: map[string]*event.Shape{}}
}

func (p *jsonParser) readRecord(e *event.Event) (Position, error) {
	for {
		text, position, err := p.scanner.scanRecord()
		if err != nil {
			return position, err
		}
		p.position = position
		p.members, p.arena, p.names, p.values = p.members[:0], p.arena[:0], p.names[:0], p.values[:0]
		e.Header = event.Header{}
		eventType, err := p.parseRecord(text, &e.Header)
		if errors.Is(err, errSkipRecord) {
			continue
		}
		if err == nil {
			e.Shape = p.getShape(eventType)
			if e.Shape.Err() != nil {
				p.removeAbsentAttributes() // a null member must not cause a name conflict
				e.Shape = p.getShape(eventType)
			}
			e.Values, err = p.values, e.Shape.Err()
		}
		if err != nil {
			return position, &RecordError{position, err}
		}
		return position, nil
	}
}

// parseRecord parses the object in text into p.names, p.values and header.
func (p *jsonParser) parseRecord(text []byte, header *event.Header) (eventType string, err error) {
	if !utf8.Valid(text) {
		return "", errNotUTF8
	}
	record, err := p.parseObject(text)
	switch {
	case err != nil:
		return "", err
	case p.options.RecordsPath != "" && p.scanner.wrapperDepth == 0:
		return "", fmt.Errorf("the object has no array named %q; correct --records", p.options.RecordsPath)
	case isRecordedEvent(record):
		return p.restoreEvent(record, header)
	case p.isRecordedMarker(record):
		name := record[0].name
		p.notes.emitOnce("\x00"+name, "%v: the recording's %s lines are not events, and are skipped", p.position, name)
		return "", errSkipRecord
	case string(record.getMember("type")) == `"FeatureCollection"` && record.getMember("features") != nil:
		if len(bytes.Trim(record.getMember("features"), "[] \t\n")) == 0 {
			return "", errSkipRecord
		}
		return "", errors.New("the record is a whole feature collection; use --format geojson, and do not put the collection in an array")
	case p.isFeature(record):
		return p.options.Type, p.addFeature(record, header)
	}
	err = p.addMembers("", record, 0)
	if p.scanner.recordCount == 1 && !p.scanner.inArray {
		p.suggestRecordsFlag(len(text))
	}
	return p.options.Type, err
}

// suggestRecordsFlag emits a note if an array of objects takes more than half of the current record's recordSize bytes.
func (p *jsonParser) suggestRecordsFlag(recordSize int) {
	for i, v := range p.values {
		if elements, ok := strings.CutPrefix(v.Text(), "["); ok && 2*len(elements) > recordSize && strings.HasPrefix(strings.TrimSpace(elements), "{") {
			p.notes.emitOnce("\x00records", "%v: the array %q is sent as text; use --records %[2]q to send each of its objects as an event", p.position, p.names[i])
		}
	}
}

var nonFinitePattern = regexp.MustCompile(`NaN|Infinity`)

// decoderOptions disable the decoder's check for duplicate names, which is redundant:
// event.ShapeOf rejects them, ignoring case.
var decoderOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true)}

// parseObject validates text, which starts with '{', and returns its members.
func (p *jsonParser) parseObject(text []byte) (jsonObject, error) {
	p.decoderInput = *bytes.NewBuffer(text) // the decoder reads a bytes.Buffer without copying it
	p.decoder.Reset(&p.decoderInput, decoderOptions...)
	start := len(p.members)
	_, err := p.decoder.ReadToken()
	for err == nil && p.decoder.PeekKind() != '}' {
		if len(p.members) == maxRecordFields {
			return nil, fmt.Errorf("the object has more than %d members, but an event is limited to %d attributes; split it", maxRecordFields, event.DefaultLimits.Attributes)
		}
		var name, value []byte
		if name, err = p.readRawValue(text); err == nil {
			value, err = p.readRawValue(text)
			p.members = append(p.members, jsonMember{p.unquoteString(name), value})
		}
	}
	if err == nil {
		_, err = p.decoder.ReadToken()
	}
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		excerpt := text[min(max(int(syntaxErr.ByteOffset)-12, 0), len(text)):]
		remedy := "correct it"
		if nonFinitePattern.Match(excerpt[:min(len(excerpt), 30)]) {
			remedy = "write null for NaN and Infinity, which JSON does not support"
		}
		return nil, fmt.Errorf("invalid JSON near %.30q: %w; %s", excerpt, syntaxErr.Err, remedy)
	}
	return p.members[start:], err
}

// readRawValue returns the decoder's next value as a subslice of text, the decoder's input.
// Unlike the result of ReadValue, it stays valid after the next read.
func (p *jsonParser) readRawValue(text []byte) ([]byte, error) {
	value, err := p.decoder.ReadValue()
	end := int(p.decoder.InputOffset())
	return text[end-len(value) : end], err
}

// unquoteString returns the contents of value if it is a JSON string, and "" otherwise. value must be valid JSON.
func (p *jsonParser) unquoteString(value []byte) string {
	if len(value) < 2 || value[0] != '"' {
		return ""
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return unsafeString(value[1 : len(value)-1])
	}
	start := len(p.arena)
	p.arena, _ = jsontext.AppendUnquote(p.arena, value) // the decoder has validated value
	return unsafeString(p.arena[start:])
}

func (p *jsonParser) addAttribute(name string, v event.Value) {
	p.names, p.values = append(p.names, name), append(p.values, v)
}

func (p *jsonParser) removeAbsentAttributes() {
	names, values := p.names, p.values
	p.names, p.values = names[:0], values[:0]
	for i, v := range values {
		if v.Kind() != event.KindAbsent {
			p.addAttribute(names[i], v)
		}
	}
}

// addMembers adds the members of object as attributes. If depth is positive, their names are prefixed with path and a dot.
func (p *jsonParser) addMembers(path string, object jsonObject, depth int) error {
	if depth > maxNestingDepth {
		return fmt.Errorf("objects are nested more than %d levels deep; flatten them", maxNestingDepth)
	}
	for _, member := range object {
		if len(p.arena) > maxRecordBytes {
			return errRecordTooLong
		}
		name := member.name
		if depth > 0 {
			start := len(p.arena)
			p.arena = append(append(append(p.arena, path...), '.'), name...)
			name = unsafeString(p.arena[start:])
		}
		if err := p.addMember(name, member.value, depth); err != nil {
			return err
		}
	}
	return nil
}

// addMember adds the raw JSON value as one attribute or, if it is an object, as one attribute for each leaf.
func (p *jsonParser) addMember(name string, value []byte, depth int) error {
	if isObject(value) {
		object, err := p.parseObject(value)
		if err != nil {
			return err
		}
		return p.addMembers(name, object, depth+1)
	}
	v, err := p.parseValue(name, value)
	if len(p.options.Kinds) > 0 && v.Kind() != event.KindAbsent {
		v = p.convertToDeclaredKind(name, value, v)
	}
	p.addAttribute(name, v)
	return err
}

// convertToDeclaredKind converts v, which was parsed from rawValue, to the kind that Options.Kinds
// has for name, if any. Times are left to the enricher.
func (p *jsonParser) convertToDeclaredKind(name string, rawValue []byte, v event.Value) event.Value {
	kind, text := p.options.Kinds[event.Fold(name)], unsafeString(rawValue)
	if kind == event.KindAbsent || kind == event.KindTime || kind == v.Kind() {
		return v
	}
	if rawValue[0] == '"' {
		text = p.unquoteString(rawValue)
	}
	if converted, ok := parseAsKind(kind, text, 0); ok {
		return converted
	}
	p.notes.emitOnce(name, "%v: %.40q in %q is not a valid %v, and is sent unchanged", p.position, text, name, kind)
	return v
}

// parseValue converts the raw JSON value of the named attribute. An array or an object becomes text.
func (p *jsonParser) parseValue(name string, value []byte) (event.Value, error) {
	text := unsafeString(value)
	switch value[0] {
	case 'n':
		return event.Value{}, nil
	case 't', 'f':
		return event.Bool(value[0] == 't'), nil
	case '[', '{':
		return event.Text(text), nil
	case '"':
		text = p.unquoteString(value)
		if v, ok := parseRFC3339(text); ok && (len(p.options.CatalogKinds) == 0 || p.options.CatalogKinds[event.Fold(name)] != event.KindText) {
			return v, nil
		}
		if v, ok := parseSimpleNumber(text, '.'); ok && v.Kind() == event.KindNumber && len(p.options.Kinds) == 0 && p.notes.wouldEmit("\x00quoted") {
			p.notes.emitOnce("\x00quoted", "%v: %.40q in %q is a JSON string, so it is sent as text; use --kind %q to send it as a number", p.position, text, name, name+"=number")
		}
		return event.Text(text), nil
	}
	if v, ok := parseNumber(text); ok {
		return v, nil
	}
	if !strings.ContainsAny(text, ".eE") {
		p.notes.emitOnce(name, "%v: %.40s in %q overflows a 64-bit integer, and is sent as text to preserve its digits", p.position, text, name)
		return event.Text(text), nil
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return event.Value{}, fmt.Errorf("%.40s in %q overflows a 64-bit floating-point number; write it as a string", text, name)
	}
	return event.Number(f), nil
}

// getShape returns the shape of eventType and p.names. It does not allocate if the shape is cached.
func (p *jsonParser) getShape(eventType string) *event.Shape {
	p.shapeKey = append(binary.AppendUvarint(p.shapeKey[:0], uint64(len(eventType))), eventType...)
	for _, name := range p.names {
		p.shapeKey = append(binary.AppendUvarint(p.shapeKey, uint64(len(name))), name...)
	}
	shape := p.shapeCache[string(p.shapeKey)]
	if shape == nil {
		if len(p.shapeCache) >= maxCachedShapes || len(p.shapeKey) > chunkSize { // limit the cache's memory
			clear(p.shapeCache)
		}
		shape = event.ShapeOf(eventType, p.names...)
		p.shapeCache[string(p.shapeKey)] = shape
	}
	return shape
}
