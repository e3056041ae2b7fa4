package rowcodec

import (
	"bytes"
	"encoding/binary"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/valuetag"
)

// A row's fields are its flags, one field for each of headerFields, its attribute values, and a
// terminator of kindEnd. A row that cannot be represented that way is a single literal field.
const (
	firstValueIndex = 1 + len(headerFields)
	// maxValuesPerRow limits the values of a modeled row. A row with more is a literal.
	maxValuesPerRow = 1 << 10

	// headerTailFlags are the flags of the addressees and the traceparent, which are coded together as one unparsed field.
	headerTailFlags = 128 | 256
)

// headerFields describes a row's optional header fields, in the order that packed.proto defines.
var headerFields = [...]struct {
	flags int64 // the field is present if the row has any of these flags
	tag   byte
}{
	{4, valuetag.Text},     // key
	{8, valuetag.Time},     // time
	{16, valuetag.Integer}, // TTL
	{32, valuetag.Text},    // payload
	{headerTailFlags, valuetag.Text},
}

// isFieldPresent reports whether a row with flags has the field at fieldIndex, which must be at least 1.
func isFieldPresent(flags int64, fieldIndex int) bool {
	return fieldIndex >= firstValueIndex || flags&headerFields[fieldIndex-1].flags != 0
}

// rowSplitter splits rows into fields.
type rowSplitter struct{ roundTripBuffer []byte }

// splitRow appends row's fields to the empty slice dst. It appends a single literal if row
// is invalid, has more than maxValueCount values, or cannot be reconstructed exactly.
func (s *rowSplitter) splitRow(dst []field, row event.Row, maxValueCount int) []field {
	if fields, ok := parseRow(dst, row, maxValueCount); ok {
		// A field does not preserve a non-canonical varint.
		s.roundTripBuffer = appendRow(s.roundTripBuffer[:0], fields)
		if bytes.Equal(s.roundTripBuffer, row) {
			return fields
		}
	}
	return append(dst, newLiteralField(string(row)))
}

// parseRow appends row's fields to dst. ok is false if row is invalid or has more than maxValueCount values.
func parseRow(dst []field, row event.Row, maxValueCount int) (_ []field, ok bool) {
	values, err := row.Header(new(event.Header))
	if err != nil {
		return nil, false
	}
	flags, n := binary.Uvarint(row)
	header := row[n : len(row)-len(values)]
	dst = append(dst, newScalarField(kindInteger, int64(flags)))
	for _, headerField := range headerFields {
		var f field
		switch {
		case int64(flags)&headerField.flags == 0:
		case headerField.flags == headerTailFlags:
			f = newTextField(string(header))
		default:
			if f, n = parseValue(headerField.tag, header); n < 0 {
				return nil, false
			}
			header = header[n:]
		}
		dst = append(dst, f)
	}
	for valueCount := 0; len(values) > 0; valueCount++ {
		f, n := parseValue(values[0], values[1:])
		if n < 0 || valueCount == maxValueCount {
			return nil, false
		}
		dst, values = append(dst, f), values[1+n:]
	}
	return append(dst, field{kind: kindEnd}), true
}

// appendRow appends the packed row that has fields. It is the inverse of splitRow.
func appendRow(dst []byte, fields []field) []byte {
	if len(fields) == 1 {
		return append(dst, fields[0].text...)
	}
	flags := fields[0].mantissa
	dst = binary.AppendUvarint(dst, uint64(flags))
	for i, headerField := range headerFields {
		switch f := &fields[1+i]; {
		case flags&headerField.flags == 0:
		case headerField.flags == headerTailFlags:
			dst = append(dst, f.text...)
		default:
			dst = f.appendValue(dst)
		}
	}
	for i := firstValueIndex; i < len(fields)-1; i++ {
		dst = fields[i].appendValue(append(dst, fields[i].valueTag()))
	}
	return dst
}
