package event

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
)

// Each record of a packed stream starts with one of these varints. A row starts with recordRowBase
// plus its shape's index in the shape table.
const (
	recordReset = iota
	recordShape
	recordSkip
	recordRowBase
)

// An encoder resets its shape table once it reaches resetShapeCount or resetTableBytes. A decoder
// allows far more, because a reset is allowed only at the start of a message.
const (
	resetShapeCount = 4096
	resetTableBytes = 1 << 20
	maxTableShapes  = 1 << 18
	maxTableBytes   = 64 << 20
)

// Encoder writes the messages of one stream, and declares each shape once. The zero value is ready to use.
type Encoder struct {
	rowTags      map[*Shape]uint64 // the shape table: the varint that starts a row of each shape
	tableBytes   int
	currentShape *Shape
	currentTag   uint64
	nextOffset   uint32 // the next row's offset, unless a skip record precedes it
}

// Begin starts a message at the end of dst. A message is the input of one call of [Decoder.Decode].
func (e *Encoder) Begin(dst []byte) []byte {
	e.nextOffset = 0
	if len(e.rowTags) < resetShapeCount && e.tableBytes < resetTableBytes {
		return dst
	}
	*e = Encoder{}
	return append(dst, recordReset)
}

// Append appends row to dst, at the next offset.
func (e *Encoder) Append(dst []byte, shape *Shape, row Row) []byte {
	return e.AppendAt(dst, e.nextOffset, shape, row)
}

// AppendAt appends row to dst at offset, which must be greater than the previous offset in this message.
// Offsets let a subset of a batch keep its events' sequence numbers.
func (e *Encoder) AppendAt(dst []byte, offset uint32, shape *Shape, row Row) []byte {
	if shape != e.currentShape {
		dst = e.selectShape(dst, shape)
	}
	if offset != e.nextOffset {
		dst = binary.AppendUvarint(append(dst, recordSkip), uint64(offset-e.nextOffset))
	}
	e.nextOffset = offset + 1
	return appendLengthPrefixed(binary.AppendUvarint(dst, e.currentTag), []byte(row))
}

// AppendRows appends the rows of r at rowIndexes, which must be increasing. Each row keeps its offset.
func (e *Encoder) AppendRows(dst []byte, r *Rows, rowIndexes []uint32) []byte {
	for _, i := range rowIndexes {
		ref := &r.refs[i]
		dst = e.AppendAt(dst, ref.offset, r.shapes[ref.shapeIndex], r.data[ref.start:ref.end])
	}
	return dst
}

// selectShape makes shape the current one, and appends its declaration to dst if it is not in the table.
func (e *Encoder) selectShape(dst []byte, shape *Shape) []byte {
	tag, known := e.rowTags[shape]
	if !known {
		if e.rowTags == nil {
			e.rowTags = map[*Shape]uint64{}
		}
		tag = recordRowBase + uint64(len(e.rowTags))
		e.rowTags[shape] = tag
		e.tableBytes += len(shape.packed)
		dst = appendShapeRecord(dst, shape)
	}
	e.currentShape, e.currentTag = shape, tag
	return dst
}

func appendShapeRecord(dst []byte, shape *Shape) []byte {
	return appendLengthPrefixed(append(dst, recordShape), shape.packed)
}

// Decoder reads the messages of one stream, in order. The zero value is ready to use.
type Decoder struct {
	shapes     []*Shape // the shape table; append-only, so that decoded Rows can share it
	tableBytes int
	scratch    []rowRef
}

// ErrFraming means that a message is malformed, so the rest of the stream cannot be decoded.
var ErrFraming = errors.New("packed rows are truncated, use an undeclared shape or overflow the shape table; encode them as packed.proto describes")

// Decode splits the message in data into rows. They point into data, which must not be modified afterwards.
// It does not validate the rows' contents; see [Limits.Check].
func (d *Decoder) Decode(data []byte) (*Rows, error) {
	refs, offset, priorShapeCount := d.scratch[:0], uint64(0), len(d.shapes)
	for reader := (fieldReader{remaining: data}); len(reader.remaining) > 0; {
		tag, tagSize := binary.Uvarint(reader.remaining)
		if tagSize <= 0 {
			return nil, ErrFraming
		}
		reader.remaining = reader.remaining[tagSize:]
		switch {
		case tag >= recordRowBase && tag-recordRowBase < uint64(len(d.shapes)):
			// This is reader.readBytes, which the compiler does not inline, written out for the most frequent record.
			length, lengthSize := binary.Uvarint(reader.remaining)
			if lengthSize <= 0 || length > uint64(len(reader.remaining)-lengthSize) {
				return nil, ErrFraming
			}
			start := len(data) - len(reader.remaining) + lengthSize
			end := start + int(length)
			refs = append(refs, rowRef{uint32(start), uint32(end), uint32(tag - recordRowBase), uint32(offset)})
			reader.remaining = data[end:]
			offset++
		case tag == recordSkip:
			offset += min(reader.readUvarint(), math.MaxUint32)
		case tag == recordReset && len(refs) == 0:
			d.shapes, d.tableBytes, priorShapeCount = nil, 0, 0
		case tag == recordShape && len(d.shapes) < maxTableShapes && d.tableBytes < maxTableBytes:
			shape := internShape(reader.readBytes())
			if shape == nil {
				return nil, ErrFraming
			}
			d.shapes, d.tableBytes = append(d.shapes, shape), d.tableBytes+len(shape.packed)
		default:
			return nil, ErrFraming
		}
		if reader.isTruncated || offset >= math.MaxUint32 {
			return nil, ErrFraming
		}
	}
	d.scratch = refs
	return &Rows{shapes: slices.Clip(d.shapes), data: data, refs: slices.Clone(refs), isDecoded: true, priorShapeCount: priorShapeCount}, nil
}

// Message returns the message that r was decoded from, without copying it. prefix is dst followed by
// the shape declarations that a new Decoder must read before the message. message is nil if r
// did not come from a Decoder, or if encoding r again would probably be smaller.
func (r *Rows) Message(dst []byte) (prefix, message []byte) {
	if !r.isDecoded {
		return dst, nil
	}
	prefix = dst
	for _, shape := range r.shapes[:r.priorShapeCount] {
		prefix = appendShapeRecord(prefix, shape)
		if len(prefix)-len(dst) > len(r.data)/16 {
			return dst, nil
		}
	}
	return prefix, r.data
}
