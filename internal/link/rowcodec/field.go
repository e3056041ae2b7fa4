package rowcodec

import (
	"encoding/binary"
	"math"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/internal/base/valuetag"
)

// fieldKind is the representation of a field's value. Most measurements are short decimals and most
// times are multiples of a large unit, so each number gets the kind that gives it the smallest mantissa.
type fieldKind uint8

const (
	kindEnd fieldKind = iota // terminates a row's values
	kindAbsent
	kindFalse
	kindTrue
	kindText
	kindLiteral       // bytes that bypass the arithmetic coder
	kindBackReference // only in the coded stream: the value equals that of an earlier row

	// The remaining kinds are numeric.
	kindInteger
	kindWholeFloat // a float without a fraction
	kindFloat32    // mantissa is the float64's bit pattern, shifted right by float32Shift
	kindFloat64    // mantissa is the float64's bit pattern
	kindDecimal    // with kindDecimal+i, the value is mantissa / decimalScales[i]

	kindTime  = kindDecimal + fieldKind(len(decimalScales)) // with kindTime+i, the value is mantissa * timeUnits[i]
	kindCount = kindTime + fieldKind(len(timeUnits))
	kindBits  = 5 // the width of a coded kind
)

var (
	decimalScales = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}
	timeUnits     = [...]int64{60e9, 1e9, 1e6, 1e3, 1} // in nanoseconds
)

const (
	// float32Shift is the number of low bits that are zero in a float64 that was converted from a float32.
	float32Shift = 29
	// maxDecimalMantissa is the size at which a decimal is no longer shorter than the float's bit pattern.
	maxDecimalMantissa = 1 << 44
	// maxTextBytes limits modeled text. Text that is longer, or is not valid UTF-8, is a literal.
	maxTextBytes = 1 << 10
	// textTerminator ends modeled text. It never occurs in UTF-8.
	textTerminator = 0xff
)

// field is one header field or attribute value of a row.
type field struct {
	text     string // for kindText and kindLiteral
	mantissa int64  // for the numeric kinds
	hash     uint32 // of the value
	kind     fieldKind
	// errorClass is how badly the value was predicted, which is a context for later fields. It is 0 if the
	// value equaled the reference row's, 1 if it equaled the column's previous value, 3 plus
	// the bit length of the residual for any other number, and 2 otherwise.
	errorClass uint8
}

// equals reports whether the values are equal. A literal equals nothing, because the model does not retain its text.
func (f *field) equals(other *field) bool {
	return f.hash == other.hash && f.kind == other.kind && f.mantissa == other.mantissa && f.text == other.text && f.kind != kindLiteral
}

// newScalarField returns a field that has no text. mantissa must be 0 unless kind is numeric.
func newScalarField(kind fieldKind, mantissa int64) field {
	return field{kind: kind, mantissa: mantissa, hash: hashPair(hashPair(uint32(kind), uint32(mantissa>>32)), uint32(mantissa))}
}

func newLiteralField(text string) field { return field{kind: kindLiteral, text: text} }

// newTextField returns a field of kindText if text can be modeled, and otherwise a literal.
func newTextField(text string) field {
	if len(text) > maxTextBytes || !utf8.ValidString(text) {
		return newLiteralField(text)
	}
	f := field{kind: kindText, text: text, hash: uint32(kindText)}
	for i := range len(text) {
		f.hash = hashPair(f.hash, uint32(text[i]))
	}
	return f
}

// newFloatField returns the shortest exact representation of the float64 whose bit pattern is bits.
func newFloatField(bits uint64) field {
	for i, scale := range decimalScales {
		scaled := math.Round(math.Float64frombits(bits) * scale)
		if math.Abs(scaled) < maxDecimalMantissa && math.Float64bits(float64(int64(scaled))/scale) == bits {
			return newScalarField(kindDecimal+fieldKind(i), int64(scaled))
		}
	}
	if bits%(1<<float32Shift) == 0 {
		return newScalarField(kindFloat32, int64(bits)>>float32Shift)
	}
	return newScalarField(kindFloat64, int64(bits))
}

// newTimeField uses the largest unit that divides nanoseconds.
func newTimeField(nanoseconds int64) field {
	i := 0
	for nanoseconds%timeUnits[i] != 0 {
		i++
	}
	return newScalarField(kindTime+fieldKind(i), nanoseconds/timeUnits[i])
}

// valueTag returns the tag of f's value in the packed format.
func (f *field) valueTag() byte {
	switch kind := f.kind; {
	case kind >= kindTime:
		return valuetag.Time
	case kind >= kindFloat32:
		return valuetag.Float
	case kind == kindWholeFloat:
		return valuetag.Whole
	case kind == kindInteger:
		return valuetag.Integer
	case kind >= kindText:
		return valuetag.Text
	}
	return valuetag.Absent + byte(f.kind-kindAbsent)
}

// floatBits returns the value as a float64 bit pattern. f must be numeric, and not a time.
func (f *field) floatBits() uint64 {
	switch {
	case f.kind == kindFloat64:
		return uint64(f.mantissa)
	case f.kind == kindFloat32:
		return uint64(f.mantissa) << float32Shift
	case f.kind >= kindDecimal:
		return math.Float64bits(float64(f.mantissa) / decimalScales[f.kind-kindDecimal])
	}
	return math.Float64bits(float64(f.mantissa))
}

// nanoseconds returns the value of a time field.
func (f *field) nanoseconds() int64 { return f.mantissa * timeUnits[f.kind-kindTime] }

// convertMantissa returns the approximate mantissa of f's value in a numeric kind, or 0 if it cannot be converted.
func (f *field) convertMantissa(kind fieldKind) int64 {
	switch {
	case f.kind == kind:
		return f.mantissa
	case f.kind < kindInteger || (f.kind >= kindTime) != (kind >= kindTime):
		return 0
	case kind >= kindTime:
		return f.nanoseconds() / timeUnits[kind-kindTime]
	case kind == kindFloat64:
		return int64(f.floatBits())
	case kind == kindFloat32:
		return int64(f.floatBits()) >> float32Shift
	}
	value := math.Float64frombits(f.floatBits())
	if kind >= kindDecimal {
		value *= decimalScales[kind-kindDecimal]
	}
	if math.Abs(value) < 1<<62 { // an out-of-range conversion to int64 differs between architectures
		return int64(math.Round(value))
	}
	return 0
}

// appendValue appends f's value in the packed format, without its tag.
func (f *field) appendValue(dst []byte) []byte {
	switch f.valueTag() {
	case valuetag.Integer, valuetag.Whole:
		return binary.AppendVarint(dst, f.mantissa)
	case valuetag.Float:
		return binary.LittleEndian.AppendUint64(dst, f.floatBits())
	case valuetag.Text:
		return append(binary.AppendUvarint(dst, uint64(len(f.text))), f.text...)
	case valuetag.Time:
		return binary.AppendVarint(dst, f.nanoseconds())
	}
	return dst
}

// parseValue parses a packed value from data, which starts after its tag.
// size is the number of bytes consumed, or -1 if tag or data is invalid.
func parseValue(tag byte, data []byte) (f field, size int) {
	switch tag {
	case valuetag.Absent, valuetag.False, valuetag.True:
		return newScalarField(kindAbsent+fieldKind(tag), 0), 0
	case valuetag.Float:
		if len(data) >= 8 {
			return newFloatField(binary.LittleEndian.Uint64(data)), 8
		}
	case valuetag.Text:
		if length, n := binary.Uvarint(data); n > 0 && length <= uint64(len(data)-n) {
			return newTextField(string(data[n : n+int(length)])), n + int(length)
		}
	case valuetag.Integer, valuetag.Whole, valuetag.Time:
		switch value, n := binary.Varint(data); {
		case n <= 0:
		case tag == valuetag.Integer:
			return newScalarField(kindInteger, value), n
		case tag == valuetag.Whole:
			return newScalarField(kindWholeFloat, value), n
		default:
			return newTimeField(value), n
		}
	}
	return f, -1
}
