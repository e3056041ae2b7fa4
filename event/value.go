// Package event defines events and their compact binary encoding, the packed form.
//
// A [Shape] is an event type with an ordered list of attribute names. A [Row] is one event's header
// and values in that order, without the names. [Rows] is a batch of them. On a stream, an [Encoder]
// writes messages that declare each shape once and then refer to it by its index in a shape table,
// and a [Decoder] reads them.
//
// A row's index is its position in a Rows. Its offset is its position in the batch as originally
// published, and is unchanged when a broker forwards only some of the rows.
//
// Invariant: shapes, rows and decoded Rows are immutable, so decoded text and
// payloads point into the row's bytes and are never copied.
package event

import (
	"math"
	"strconv"
	"time"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds of value. The zero Value is absent.
const (
	KindAbsent Kind = iota
	KindNumber
	KindInteger
	KindText
	KindBool
	KindTime
)

func (k Kind) String() string {
	return [...]string{"absent", "number", "integer", "text", "boolean", "time"}[k]
}

// Value is one attribute's value. Values are comparable with ==.
type Value struct {
	text string
	bits uint64
	kind Kind
}

// Number returns a float64 value. Brokers reject NaN and infinities.
func Number(f float64) Value { return Value{kind: KindNumber, bits: math.Float64bits(f)} }

// Integer returns an int64 value.
func Integer(i int64) Value { return Value{kind: KindInteger, bits: uint64(i)} }

// Text returns a text value. Brokers reject text that is not UTF-8.
func Text(s string) Value { return Value{kind: KindText, text: s} }

// Bool returns a boolean value.
func Bool(b bool) Value {
	if b {
		return Value{kind: KindBool, bits: 1}
	}
	return Value{kind: KindBool}
}

// UnixNano returns a time value from nanoseconds since 1970.
func UnixNano(ns int64) Value { return Value{kind: KindTime, bits: uint64(ns)} }

// Kind returns the type of v.
func (v Value) Kind() Kind { return v.kind }

// Float returns a number, or an integer as the nearest float64, and otherwise 0.
func (v Value) Float() float64 {
	switch v.kind {
	case KindNumber:
		return math.Float64frombits(v.bits)
	case KindInteger:
		return float64(int64(v.bits))
	default:
		return 0
	}
}

// Int returns an integer, or a time as nanoseconds since 1970, and otherwise 0.
func (v Value) Int() int64 {
	if v.kind != KindInteger && v.kind != KindTime {
		return 0
	}
	return int64(v.bits)
}

// Text returns a text value, and "" for any other kind.
func (v Value) Text() string { return v.text }

// Bool reports whether v is the boolean true.
func (v Value) Bool() bool { return v.kind == KindBool && v.bits == 1 }

// Time returns a time value in UTC, and the zero time for any other kind.
func (v Value) Time() time.Time {
	if v.kind != KindTime {
		return time.Time{}
	}
	return time.Unix(0, int64(v.bits)).UTC()
}

// Any returns a float64, int64, string, bool, time.Time or nil.
func (v Value) Any() any {
	switch v.kind {
	case KindNumber:
		return v.Float()
	case KindInteger:
		return v.Int()
	case KindText:
		return v.text
	case KindBool:
		return v.Bool()
	case KindTime:
		return v.Time()
	default:
		return nil
	}
}

// String formats v without quotes. An absent value is "".
func (v Value) String() string {
	switch v.kind {
	case KindNumber:
		return strconv.FormatFloat(v.Float(), 'f', -1, 64)
	case KindInteger:
		return strconv.FormatInt(v.Int(), 10)
	case KindBool:
		return strconv.FormatBool(v.Bool())
	case KindTime:
		return v.Time().Format(time.RFC3339Nano)
	default:
		return v.text
	}
}

// setScalar makes v a value that is not text. Unlike an assignment of the whole struct, it usually stores
// no pointer, and so needs no write barrier while the garbage collector runs.
func (v *Value) setScalar(kind Kind, bits uint64) {
	v.kind, v.bits = kind, bits
	if v.text != "" {
		v.text = ""
	}
}
