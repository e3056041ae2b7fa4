package rowcodec

import (
	"slices"

	"github.com/fieldcast/fieldcast/event"
)

const (
	maxWindowBytes = 2 << 20 // limits the retained rows
	maxSchemaBytes = 1 << 20 // limits the shapes and columns

	// Approximate sizes in memory, which count toward those limits.
	fieldBytes      = 32
	rowHeaderBytes  = 64
	shapeStateBytes = 256
	columnBytes     = 1 << 10
)

// history has the shapes of a stream, and a sliding window of its rows. It is identical at both ends.
type history struct {
	shapeStates  []*shapeState // by id
	stateByShape map[*event.Shape]*shapeState
	columns      map[columnKey]*columnModel
	schemaBytes  int

	window      []*shapeState // the shape of each retained row, oldest first
	windowBytes int
}

// shapeState has one shape's column models and retained rows.
type shapeState struct {
	shape    *event.Shape
	id       uint32
	columns  []*columnModel // by field index
	rows     [][]field      // oldest first
	rowCount uint32         // including evicted rows, modulo 2^32
}

// columnKey identifies a column: an attribute or header field of one event type.
// Shapes of the same type share the columns that they have in common.
type columnKey struct {
	eventType, attributeName string
	// role is the field index for the flags and the header fields, firstValueIndex
	// for every attribute, and firstValueIndex+1 for the terminator of a full row.
	role int
}

// maxValueCount returns the number of attribute values that s has columns for.
func (s *shapeState) maxValueCount() int { return len(s.columns) - firstValueIndex - 1 }

// getRow returns the row that is distance rows before the latest, or nil if it is not retained.
func (s *shapeState) getRow(distance int64) []field {
	if uint64(distance) >= uint64(len(s.rows)) {
		return nil
	}
	return s.rows[len(s.rows)-1-int(distance)]
}

// zeroField substitutes for a field that does not exist. It must not be modified.
var zeroField field

// getField returns row's field at fieldIndex, or zeroField if row is too short.
func getField(row []field, fieldIndex int) *field {
	if fieldIndex < len(row) {
		return &row[fieldIndex]
	}
	return &zeroField
}

func newHistory() history {
	return history{stateByShape: map[*event.Shape]*shapeState{}, columns: map[columnKey]*columnModel{}}
}

// isSchemaFull reports whether no more shapes may be added.
func (h *history) isSchemaFull() bool { return h.schemaBytes > maxSchemaBytes }

func (h *history) addShape(shape *event.Shape) *shapeState {
	state := &shapeState{shape: shape, id: uint32(len(h.shapeStates))}
	addColumn := func(attributeName string, role int) {
		key := columnKey{shape.Type(), attributeName, role}
		if h.columns[key] == nil {
			h.columns[key] = &columnModel{id: hashPair(1, uint32(len(h.columns)))}
			h.schemaBytes += columnBytes
		}
		state.columns = append(state.columns, h.columns[key])
	}
	for fieldIndex := range firstValueIndex {
		addColumn("", fieldIndex)
	}
	for i, name := range shape.Names() {
		h.schemaBytes += len(name) + fieldBytes
		if i < maxValuesPerRow {
			addColumn(name, firstValueIndex)
		}
	}
	addColumn("", firstValueIndex+1)
	h.schemaBytes += shapeStateBytes + len(shape.Type())
	h.shapeStates = append(h.shapeStates, state)
	h.stateByShape[shape] = state
	return state
}

// addRow retains a copy of fields, without the text of literals, and evicts the oldest rows beyond maxWindowBytes.
func (h *history) addRow(state *shapeState, fields []field) {
	row := slices.Clone(fields)
	for i := range row {
		if row[i].kind == kindLiteral {
			row[i].text = ""
		}
	}
	state.rows = append(state.rows, row)
	state.rowCount++
	h.window = append(h.window, state)
	h.windowBytes += estimateRowBytes(row)
	for h.windowBytes > maxWindowBytes {
		h.evictOldestRow()
	}
}

func (h *history) evictOldestRow() {
	state := h.window[0]
	h.window = h.window[1:]
	h.windowBytes -= estimateRowBytes(state.rows[0])
	state.rows[0] = nil
	state.rows = state.rows[1:]
	if len(state.rows) <= cap(state.rows)/4 || len(state.rows) < 4 {
		// Reallocate, or a shape that gets no new rows would retain its largest backing array.
		state.rows = append([][]field(nil), state.rows...)
	}
}

func estimateRowBytes(row []field) int {
	size := rowHeaderBytes + fieldBytes*len(row)
	for i := range row {
		size += len(row[i].text)
	}
	return size
}
