package event

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/internal/base/valuetag"
)

// Row is one packed event, without its shape. proto/fieldcast/v1/packed.proto specifies the layout.
type Row []byte

// The bits of the flags varint that starts a row. The lowest two bits are the priority.
const (
	hasKey = 1 << (iota + 2)
	hasTime
	hasTTL
	hasPayload
	isDelete
	hasTo
	hasTrace
	unknownFlags = ^uint64(1<<(iota+2) - 1)
)

var errMalformedRow = errors.New("the packed row is truncated or has an unknown field; encode it as packed.proto describes")

// AppendRow appends e's packed header and values to dst.
func AppendRow(dst []byte, e *Event) []byte {
	return AppendValues(AppendHeader(dst, &e.Header), e.Values)
}

// AppendHeader appends h to dst, as the start of a row.
func AppendHeader(dst []byte, h *Header) []byte {
	flags := uint64(h.Priority%Priorities) | bitIf(h.Key != "", hasKey) | bitIf(!h.Time.IsZero(), hasTime) |
		bitIf(h.TTL != 0, hasTTL) | bitIf(len(h.Payload) > 0, hasPayload) | bitIf(h.Delete, isDelete) |
		bitIf(len(h.To) > 0, hasTo) | bitIf(h.Trace != "", hasTrace)
	dst = binary.AppendUvarint(dst, flags)
	if flags < Priorities {
		return dst
	}
	if flags&hasKey != 0 {
		dst = appendLengthPrefixed(dst, h.Key)
	}
	if flags&hasTime != 0 {
		dst = binary.AppendVarint(dst, toUnixNanos(h.Time))
	}
	if flags&hasTTL != 0 {
		dst = binary.AppendVarint(dst, int64(h.TTL))
	}
	if flags&hasPayload != 0 {
		dst = appendLengthPrefixed(dst, h.Payload)
	}
	if flags&hasTo != 0 {
		dst = binary.AppendUvarint(dst, uint64(len(h.To)))
		for _, to := range h.To {
			dst = appendLengthPrefixed(dst, to)
		}
	}
	if flags&hasTrace != 0 {
		dst = appendLengthPrefixed(dst, h.Trace)
	}
	return dst
}

func bitIf(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}

// AppendValues appends values to dst, which ends with a row's header or earlier values.
func AppendValues(dst []byte, values []Value) []byte {
	for i := range values {
		switch v := &values[i]; v.kind {
		case KindNumber:
			if integral := int32(math.Float64frombits(v.bits)); math.Float64bits(float64(integral)) == v.bits {
				dst = binary.AppendVarint(append(dst, valuetag.Whole), int64(integral))
			} else {
				dst = binary.LittleEndian.AppendUint64(append(dst, valuetag.Float), v.bits)
			}
		case KindInteger:
			dst = binary.AppendVarint(append(dst, valuetag.Integer), int64(v.bits))
		case KindText:
			dst = appendLengthPrefixed(append(dst, valuetag.Text), v.text)
		case KindBool:
			dst = append(dst, valuetag.False+byte(v.bits))
		case KindTime:
			dst = binary.AppendVarint(append(dst, valuetag.Time), int64(v.bits))
		case KindAbsent:
			dst = append(dst, valuetag.Absent)
		}
	}
	return dst
}

// Bare reports whether the row's header holds only a priority, so that a caller can skip decoding it.
func (r Row) Bare() bool { return len(r) > 0 && r[0] < Priorities }

// Header decodes and validates the row's header into h, and returns the packed values that follow it.
func (r Row) Header(h *Header) (values []byte, err error) {
	if r.Bare() {
		*h = Header{Priority: Priority(r[0])}
		return r[1:], nil
	}
	reader := fieldReader{remaining: r}
	flags := reader.readUvarint()
	*h = Header{Priority: Priority(flags % Priorities), Delete: flags&isDelete != 0}
	if flags&hasKey != 0 {
		h.Key = reader.readString()
	}
	if flags&hasTime != 0 {
		ns := reader.readVarint()
		if ns == outOfRangeNanos {
			return nil, errors.New("the event's time is outside the years 1678 to 2261; correct it or leave it out")
		}
		h.Time = time.Unix(0, ns).UTC()
	}
	if flags&hasTTL != 0 {
		h.TTL = time.Duration(reader.readVarint())
	}
	if flags&hasPayload != 0 {
		h.Payload = reader.readBytes()
	}
	isValid := isValidUTF8(h.Key)
	if flags&hasTo != 0 {
		for n := reader.readUvarint(); n > 0 && !reader.isTruncated; n-- {
			to := reader.readString()
			h.To, isValid = append(h.To, to), isValid && isValidUTF8(to)
		}
	}
	if flags&hasTrace != 0 {
		h.Trace = reader.readString()
	}
	switch {
	case reader.isTruncated || flags&unknownFlags != 0:
		return nil, errMalformedRow
	case !isValid || !isValidUTF8(h.Trace):
		return nil, errors.New("the key, an addressee or the trace is not UTF-8; convert it")
	case h.TTL < 0:
		return nil, fmt.Errorf("the time to live is %v; make it positive, or 0 for none", h.TTL)
	case h.Delete && h.Key == "":
		return nil, errors.New("the event has delete set but no key; set the key")
	}
	return reader.remaining, nil
}

// Decode decodes and validates the row into e, with one value for each of shape's names.
// It reuses e.Values. Text values and the payload point into the row.
func (r Row) Decode(shape *Shape, e *Event) error {
	packed, err := r.Header(&e.Header)
	if err != nil {
		return err
	}
	if cap(e.Values) < len(shape.names) {
		e.Values = make([]Value, len(shape.names))
	}
	values := e.Values[:len(shape.names)]
	e.Shape, e.Values = shape, values
	position := 0
	for i := range values {
		v := &values[i]
		if position == len(packed) {
			clear(values[i:])
			break
		}
		tag := packed[position]
		position++
		if tag == valuetag.Float {
			if len(packed)-position < 8 {
				return errMalformedRow
			}
			v.setScalar(KindNumber, binary.LittleEndian.Uint64(packed[position:]))
			position += 8
			if v.bits>>52&0x7ff == 0x7ff { // an exponent of all ones is NaN or an infinity
				return fmt.Errorf("attribute %q is %v; send a finite number or leave it out", shape.names[i], v.Float())
			}
			continue
		}
		var operand uint64 // every remaining tag above True is followed by a varint
		if tag > valuetag.True {
			n := 1
			if position < len(packed) && packed[position] < 0x80 {
				operand = uint64(packed[position])
			} else if operand, n = binary.Uvarint(packed[position:]); n <= 0 {
				return errMalformedRow
			}
			position += n
		}
		switch tag {
		case valuetag.Absent:
			v.setScalar(KindAbsent, 0)
		case valuetag.False, valuetag.True:
			v.setScalar(KindBool, uint64(tag-valuetag.False))
		case valuetag.Integer:
			v.setScalar(KindInteger, uint64(decodeZigzag(operand)))
		case valuetag.Whole:
			v.setScalar(KindNumber, math.Float64bits(float64(decodeZigzag(operand))))
		case valuetag.Time:
			v.setScalar(KindTime, uint64(decodeZigzag(operand)))
			if decodeZigzag(operand) == outOfRangeNanos {
				return fmt.Errorf("attribute %q is a time outside the years 1678 to 2261; send it as RFC 3339 text", shape.names[i])
			}
		case valuetag.Text:
			if operand > uint64(len(packed)-position) {
				return errMalformedRow
			}
			text := unsafeString(packed[position : position+int(operand)])
			v.kind, v.bits, v.text = KindText, 0, text
			position += int(operand)
			if !isValidUTF8(text) {
				return fmt.Errorf("attribute %q is not UTF-8; convert it, or send it as the payload", shape.names[i])
			}
		default:
			return errMalformedRow
		}
	}
	if position < len(packed) {
		return fmt.Errorf("the event has more values than its %d names; name each value", len(shape.names))
	}
	return nil
}

// isValidUTF8 is utf8.ValidString with a shortcut for short ASCII text, which most values are.
func isValidUTF8(s string) bool {
	if len(s) > 16 {
		return utf8.ValidString(s)
	}
	var combined byte
	for i := range len(s) {
		combined |= s[i]
	}
	return combined < utf8.RuneSelf || utf8.ValidString(s)
}
