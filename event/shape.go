package event

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"github.com/fieldcast/fieldcast/internal/base/intern"
)

// Shape is an event type with an ordered list of attribute names. Shapes are interned: equal shapes
// are the same pointer, so anything that depends on the names can be computed once per *Shape.
type Shape struct {
	id           uint64
	packed       string // the type and the names, each length-prefixed; also the interning key
	typ          string
	names        []string
	indexByName  map[string]int // from Fold(name) to the name's index
	maxNameBytes int            // the length of the longest name, or of the type
	err          error
}

var (
	internedShapes intern.Table[Shape] // by packed form
	lastShapeID    atomic.Uint64
)

// shapeCache caches small shapes by hash, in front of the intern table's weak pointers. Reading a weak
// pointer can block until a garbage collection ends, which takes a third of a second with a large heap.
var (
	shapeCache     [256]atomic.Pointer[Shape]
	shapeCacheSeed = maphash.MakeSeed()
)

// maxCachedShapeBytes is the largest packed size of a shape in shapeCache.
const maxCachedShapeBytes = 1024

// ShapeOf returns the shape with the type typ and the given names. [Shape.Err] reports whether it is valid.
func ShapeOf(typ string, names ...string) *Shape {
	var scratch [256]byte
	packed := appendLengthPrefixed(scratch[:0], typ)
	for _, name := range names {
		packed = appendLengthPrefixed(packed, name)
	}
	return internShape(packed)
}

// internShape returns the shape whose packed form is packed, or nil if packed is truncated.
func internShape(packed []byte) *Shape {
	if len(packed) > maxCachedShapeBytes {
		return internedShapes.Get(unsafeString(packed), unpackShape)
	}
	slot := &shapeCache[maphash.Bytes(shapeCacheSeed, packed)%uint64(len(shapeCache))]
	s := slot.Load()
	if s == nil || s.packed != string(packed) {
		s = internedShapes.Get(unsafeString(packed), unpackShape)
		slot.Store(s)
	}
	return s
}

func unpackShape(packed string) *Shape {
	r := fieldReader{remaining: unsafe.Slice(unsafe.StringData(packed), len(packed))}
	s := &Shape{id: lastShapeID.Add(1), packed: packed, typ: r.readString()}
	names := make([]string, 0, 32)
	for len(r.remaining) > 0 {
		names = append(names, r.readString())
	}
	s.names = append(s.names, names...) // one allocation, with no excess capacity
	if r.isTruncated {
		return nil
	}
	s.err, s.maxNameBytes = CheckType(s.typ), len(s.typ)
	s.indexByName = make(map[string]int, len(s.names))
	for i, name := range s.names {
		s.maxNameBytes = max(s.maxNameBytes, len(name))
		folded := Fold(name)
		firstIndex, isDuplicate := s.indexByName[folded]
		switch {
		case s.err != nil:
		case name == "":
			s.err = fmt.Errorf("attribute %d has no name; give it one", i+1)
		case !utf8.ValidString(name):
			s.err = fmt.Errorf("attribute name %.40q is not UTF-8; convert it", name)
		case isDuplicate:
			s.err = fmt.Errorf("attributes %.40q and %.40q are duplicates, because names ignore case; rename one", s.names[firstIndex], name)
		}
		if !isDuplicate {
			s.indexByName[folded] = i
		}
	}
	return s
}

// CheckType returns an error if typ is not a valid event type.
func CheckType(typ string) error {
	if typ == "" {
		return errors.New("the event has no type; give it a dotted one, such as track.air")
	}
	if !utf8.ValidString(typ) {
		return fmt.Errorf("type %.40q is not UTF-8; convert it", typ)
	}
	for token := range strings.SplitSeq(typ, ".") {
		if token == "" || strings.ContainsFunc(token, func(r rune) bool {
			return r == '*' || r == '>' || unicode.IsSpace(r) || unicode.IsControl(r)
		}) {
			return fmt.Errorf("type %.60q has an empty token, a space or a wildcard; write it like track.air", typ)
		}
	}
	return nil
}

// Fold converts name's ASCII letters to lower case. Two names are equal if their folded forms are.
func Fold(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return 'A' <= r && r <= 'Z' }) {
		return name
	}
	b := []byte(name)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return string(b)
}

// ID returns a number that is unique to s for the lifetime of the process.
// Unlike the pointer, it can be a cache key without keeping the shape in memory.
func (s *Shape) ID() uint64 { return s.id }

// Type returns the dotted type.
func (s *Shape) Type() string { return s.typ }

// Names returns the attribute names as published. Do not modify the slice.
func (s *Shape) Names() []string { return s.names }

// Err returns an error if the type or a name is invalid, which makes every event with this shape invalid.
func (s *Shape) Err() error { return s.err }

// Index returns the index of name in Names, ignoring ASCII case, or -1.
func (s *Shape) Index(name string) int {
	if i, ok := s.indexByName[Fold(name)]; ok {
		return i
	}
	return -1
}

func appendLengthPrefixed[T string | []byte](dst []byte, s T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}
