package fuzzy

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// valueSet is a view of an encoded list of values. With sizes in bytes, the encoding is:
//
//	mask of the tags present (1), entry count (4), the sorted entries, the concatenated texts
//
// An entry is a tag (1) followed by either the value's bits (8) or its text's offset (4) and length (4).
type valueSet string

const (
	entriesOffset = 5
	entryBytes    = 9
)

const (
	tagInteger = 1 << iota
	tagFloat
	tagBool
	tagText
	// Text that also represents an integer or a time has a second entry, with one of these tags.
	tagDigits
	tagTime

	literalTags = tagInteger | tagFloat | tagBool | tagText
	numberTags  = tagInteger | tagFloat
)

// setEntry is one decoded entry of a valueSet. It uses text if tag is tagText, and otherwise bits.
type setEntry struct {
	text string
	bits uint64
	tag  uint8
}

func (e setEntry) compare(other setEntry) int {
	switch {
	case e.tag != other.tag:
		return cmp.Compare(e.tag, other.tag)
	case e.tag == tagText:
		return strings.Compare(e.text, other.text)
	default:
		return cmp.Compare(int64(e.bits), int64(other.bits))
	}
}

func newNumberEntry(n number, isAngle bool) setEntry {
	if isAngle {
		n = number{float: n.toAngle()}
	}
	if i, ok := n.toInt64(); ok {
		return setEntry{tag: tagInteger, bits: uint64(i)}
	}
	return setEntry{tag: tagFloat, bits: math.Float64bits(n.float)}
}

func newBoolEntry(v event.Value) setEntry {
	if v.Bool() {
		return setEntry{tag: tagBool, bits: 1}
	}
	return setEntry{tag: tagBool}
}

func (e setEntry) toValue() event.Value {
	switch e.tag {
	case tagFloat:
		return event.Number(math.Float64frombits(e.bits))
	case tagBool:
		return event.Bool(e.bits != 0)
	case tagText:
		return event.Text(e.text)
	case tagTime:
		return event.UnixNano(int64(e.bits))
	default:
		return event.Integer(int64(e.bits))
	}
}

// appendSet appends the valueSet of values, which are numbers, booleans and text. If isAngle is true, numbers wrap at 360.
func appendSet(encoded []byte, values []event.Value, isAngle bool) []byte {
	entries := make([]setEntry, 0, 8)
	for _, v := range values {
		n, isNumeric := convertToNumber(v)
		switch {
		case v.Kind() == event.KindBool:
			entries = append(entries, newBoolEntry(v))
		case v.Kind() != event.KindText:
			entries = append(entries, newNumberEntry(n, isAngle))
		default:
			entries = append(entries, setEntry{tag: tagText, text: v.Text()})
			if isNumeric {
				entries = append(entries, setEntry{tag: tagDigits, bits: newNumberEntry(n, isAngle).bits})
			} else if t, ok := event.ParseTime(v.Text()); ok && event.TimeFits(t) {
				entries = append(entries, setEntry{tag: tagTime, bits: uint64(t.UnixNano())})
			}
		}
	}
	slices.SortFunc(entries, setEntry.compare)
	entries = slices.Compact(entries)
	start, offset := len(encoded), uint64(entriesOffset+entryBytes*len(entries))
	encoded = binary.LittleEndian.AppendUint32(append(encoded, 0), uint32(len(entries)))
	for _, e := range entries {
		encoded[start] |= e.tag
		if e.tag == tagText {
			e.bits = offset | uint64(len(e.text))<<32
			offset += uint64(len(e.text))
		}
		encoded = binary.LittleEndian.AppendUint64(append(encoded, e.tag), e.bits)
	}
	for _, e := range entries {
		encoded = append(encoded, e.text...)
	}
	return encoded
}

func (s valueSet) hasTag(tags uint8) bool { return s[0]&tags != 0 }
func (s valueSet) len() int               { return int(readUint32(string(s), 1)) }

func (s valueSet) readEntry(i int) setEntry {
	offset := entriesOffset + i*entryBytes
	e := setEntry{tag: s[offset], bits: readUint64(string(s), offset+1)}
	if e.tag == tagText {
		return setEntry{tag: tagText, text: string(s[uint32(e.bits):][:e.bits>>32])}
	}
	return e
}

// readLiterals returns the values that the filter lists, without the second entries derived from text.
func (s valueSet) readLiterals() []event.Value {
	var values []event.Value
	for i := range s.len() {
		if e := s.readEntry(i); e.tag&literalTags != 0 {
			values = append(values, e.toValue())
		}
	}
	return values
}

func (s valueSet) contains(e setEntry) bool {
	if !s.hasTag(e.tag) {
		return false
	}
	for lo, hi := 0, s.len(); lo < hi; {
		mid := (lo + hi) / 2
		switch order := s.readEntry(mid).compare(e); {
		case order == 0:
			return true
		case order < 0:
			lo = mid + 1
		default:
			hi = mid
		}
	}
	return false
}

// findValue reports whether s contains v, and whether s has any value that is comparable with v.
// A time is also comparable with a distant time; the caller checks that with [Filter.isDistantTimeSet].
func (s valueSet) findValue(v event.Value, isAngle bool) (found, isComparable bool) {
	switch v.Kind() {
	case event.KindNumber, event.KindInteger:
		n, _ := convertToNumber(v)
		e := newNumberEntry(n, isAngle)
		return s.contains(e) || e.tag == tagInteger && s.contains(setEntry{tag: tagDigits, bits: e.bits}), s.hasTag(numberTags | tagDigits)
	case event.KindText:
		found = s.contains(setEntry{tag: tagText, text: v.Text()})
		if !found && s.hasTag(numberTags) {
			if n, ok := convertToNumber(v); ok {
				return s.contains(newNumberEntry(n, isAngle)), true
			}
		}
		return found, s.hasTag(tagText)
	case event.KindBool:
		return s.contains(newBoolEntry(v)), s.hasTag(tagBool)
	case event.KindTime:
		return s.contains(setEntry{tag: tagTime, bits: uint64(v.Int())}), s.hasTag(tagTime)
	default:
		return false, false
	}
}
