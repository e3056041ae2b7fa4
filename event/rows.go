package event

import (
	"slices"
	"sync/atomic"
)

// Rows is an immutable list of rows with their shapes. The package doc defines a row's index and offset.
type Rows struct {
	shapes []*Shape
	data   []byte
	refs   []rowRef

	isDecoded       bool // data is a message that a Decoder read
	priorShapeCount int  // if isDecoded, shapes[:priorShapeCount] were declared in earlier messages
}

// rowRef locates a row at data[start:end], with the shape shapes[shapeIndex].
type rowRef struct{ start, end, shapeIndex, offset uint32 }

// Len returns the number of rows.
func (r *Rows) Len() int { return len(r.refs) }

// At returns the row at rowIndex, and its shape.
func (r *Rows) At(rowIndex uint32) (*Shape, Row) {
	ref := &r.refs[rowIndex]
	return r.shapes[ref.shapeIndex], r.data[ref.start:ref.end:ref.end]
}

// Offset returns the offset of the row at rowIndex. Offsets increase with row indexes.
func (r *Rows) Offset(rowIndex uint32) uint32 { return r.refs[rowIndex].offset }

// Size returns the memory that the rows hold, in bytes.
func (r *Rows) Size() int { return cap(r.data) + 16*len(r.refs) }

// All returns every row index, in order. The slice is shared; do not modify it.
func (r *Rows) All() []uint32 {
	if indexes := sharedIndexes.Load(); indexes != nil && len(*indexes) >= len(r.refs) {
		return slices.Clip((*indexes)[:len(r.refs)])
	}
	indexes := make([]uint32, max(2*len(r.refs), 1024))
	for i := range indexes {
		indexes[i] = uint32(i)
	}
	sharedIndexes.Store(&indexes)
	return slices.Clip(indexes[:len(r.refs)])
}

// sharedIndexes holds 0, 1, 2 and so on. All returns a prefix of it, to avoid allocating.
var sharedIndexes atomic.Pointer[[]uint32]

// Builder collects copies of rows into a Rows, at offsets 0, 1, 2 and so on. The zero value is ready to use.
type Builder struct {
	rows         Rows
	shapeIndexes map[*Shape]uint32 // into rows.shapes
}

// Add packs e as the next row.
func (b *Builder) Add(e *Event) { b.recordRow(e.Shape, AppendRow(b.rows.data, e)) }

// AddRow adds a copy of row, which has the given shape.
func (b *Builder) AddRow(shape *Shape, row Row) { b.recordRow(shape, append(b.rows.data, row...)) }

// AddParts adds a row that consists of the header h and the packed values that [Row.Header] returned.
func (b *Builder) AddParts(shape *Shape, h *Header, values []byte) {
	b.recordRow(shape, append(AppendHeader(b.rows.data, h), values...))
}

// recordRow records a new last row. data is b.rows.data with that row appended.
func (b *Builder) recordRow(shape *Shape, data []byte) {
	r := &b.rows
	shapeIndex, known := b.shapeIndexes[shape]
	if !known {
		if b.shapeIndexes == nil {
			b.shapeIndexes = map[*Shape]uint32{}
		}
		shapeIndex = uint32(len(r.shapes))
		b.shapeIndexes[shape], r.shapes = shapeIndex, append(r.shapes, shape)
	}
	r.refs = append(r.refs, rowRef{uint32(len(r.data)), uint32(len(data)), shapeIndex, uint32(len(r.refs))})
	r.data = data
}

// Len returns the number of rows added.
func (b *Builder) Len() int { return len(b.rows.refs) }

// Size returns the total size of the added rows, in bytes.
func (b *Builder) Size() int { return len(b.rows.data) }

// Finish returns the rows and resets the builder.
func (b *Builder) Finish() *Rows {
	rows := b.rows
	*b = Builder{}
	return &rows
}
