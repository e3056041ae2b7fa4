package rowcodec

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"

	"github.com/fieldcast/fieldcast/event"
)

// MaxPackedSize limits the [EstimatePackedSize] of a message's rows, and therefore the time and memory needed to decode it.
const MaxPackedSize = 256 << 10

// rowOverheadBytes is what [EstimatePackedSize] adds to the length of each row.
const rowOverheadBytes = 8

// maxUnmodeledBytes is the [EstimatePackedSize] of the rows that a Writer sends as literals, because their shapes do not fit
// in its model, before it starts a new model. It is large enough to amortize the cost of adding the shapes again.
const maxUnmodeledBytes = 1 << 20

// ErrCorrupt means that the data passed to a [Reader] is not the next message of its [Writer].
var ErrCorrupt = errors.New("rowcodec message is truncated, too large or out of sequence")

// EstimatePackedSize returns the approximate size in bytes of the rows at rowIndexes in the packed format.
func EstimatePackedSize(rows *event.Rows, rowIndexes []uint32) (size int) {
	for _, rowIndex := range rowIndexes {
		_, row := rows.At(rowIndex)
		size += len(row) + rowOverheadBytes
	}
	return size
}

// Writer encodes the messages of one stream. The zero value is ready to use. It may also
// replace a Writer in mid-stream, because its first message resets the Reader's model.
type Writer struct {
	model          *model
	splitter       rowSplitter
	unmodeledBytes int // see maxUnmodeledBytes
	codedBytes     int
}

// CodedBytes returns the length of the arithmetic coder's output in the last message. That part is incompressible.
func (w *Writer) CodedBytes() int { return w.codedBytes }

// AppendMessage appends to dst a message with the rows at rowIndexes, whose [EstimatePackedSize] must be at most [MaxPackedSize].
// encoder is the stream's encoder, which may also encode packed messages between those of w.
func (w *Writer) AppendMessage(dst []byte, encoder *event.Encoder, rows *event.Rows, rowIndexes []uint32) []byte {
	if w.unmodeledBytes > maxUnmodeledBytes {
		*w = Writer{}
	}
	dst = binary.AppendUvarint(dst, uint64(len(rowIndexes))<<1|uint64(boolToBit(w.model == nil)))
	packed := new(event.Encoder).AppendRows(dst, rows, rowIndexes) // only for the checksum, which overwrites it
	dst = binary.LittleEndian.AppendUint32(packed[:len(dst)], crc32.ChecksumIEEE(packed[len(dst):]))
	if w.model == nil {
		w.model = newModel()
		w.model.valueIndex = new(valueIndex)
	}
	m, literals := w.model, encoder.Begin(nil)
	m.arithmeticCoder = newArithmeticEncoder()
	m.codeLiteral = func(shape *event.Shape, text string) (*event.Shape, string) {
		literals = encoder.Append(literals, shape, event.Row(text))
		return shape, text
	}
	var fields []field
	var nextOffset int64
	for _, rowIndex := range rowIndexes {
		shape, row := rows.At(rowIndex)
		offsetGap := m.codeOffsetGap(int64(rows.Offset(rowIndex)) - nextOffset)
		nextOffset += offsetGap + 1
		if state := m.codeShape(shape); state != nil {
			fields = m.codeRow(state, w.splitter.splitRow(fields[:0], row, state.maxValueCount()))
		} else {
			literals = encoder.Append(literals, shape, row)
			w.unmodeledBytes += len(row) + rowOverheadBytes
		}
	}
	coded := m.finishEncoding()
	w.codedBytes = len(coded)
	m.releaseMessage()
	dst = binary.AppendUvarint(dst, uint64(len(coded)))
	return append(append(dst, coded...), literals...)
}

// Reader decodes the messages of one stream, in order. The zero value is ready to use.
type Reader struct{ model *model }

// ReadMessage decodes the message in data. The rows that it returns do not alias data.
// decoder is the stream's decoder. After an error, the rest of the stream cannot be read.
func (r *Reader) ReadMessage(decoder *event.Decoder, data []byte) (*event.Rows, error) {
	header, n := binary.Uvarint(data)
	rowCount, startsNewModel := header>>1, header&1 == 1
	if n <= 0 || len(data) < n+crc32.Size || !startsNewModel && r.model == nil {
		return nil, ErrCorrupt
	}
	checksum, data := binary.LittleEndian.Uint32(data[n:]), data[n+crc32.Size:]
	codedBytes, n := binary.Uvarint(data)
	if n <= 0 || codedBytes > uint64(len(data)-n) {
		return nil, ErrCorrupt
	}
	literals, err := decoder.Decode(data[n+int(codedBytes):])
	if err != nil {
		return nil, err
	}
	if startsNewModel {
		r.model = newModel()
	}
	m, literalCount := r.model, 0
	m.arithmeticCoder = newArithmeticDecoder(data[n : n+int(codedBytes)])
	m.codeLiteral = func(*event.Shape, string) (*event.Shape, string) {
		literalCount++
		if literalCount > literals.Len() {
			m.markCorrupt()
			return nil, ""
		}
		shape, text := literals.At(uint32(literalCount - 1))
		return shape, string(text)
	}
	packed, ok := m.decodeRows(rowCount)
	m.releaseMessage()
	if !ok || literalCount != literals.Len() || crc32.ChecksumIEEE(packed) != checksum {
		r.model = nil
		return nil, ErrCorrupt
	}
	return new(event.Decoder).Decode(slices.Clone(packed))
}

// decodeRows decodes rowCount rows. It returns them as a packed message, because only that can set their offsets.
func (m *model) decodeRows(rowCount uint64) (packed []byte, ok bool) {
	var encoder event.Encoder
	var fields []field
	var row []byte
	var nextOffset int64
	remainingBytes := MaxPackedSize
	for range rowCount {
		m.remainingBytes = remainingBytes
		offsetGap := m.codeOffsetGap(0)
		var shape *event.Shape
		if state := m.codeShape(nil); state != nil {
			shape, fields = state.shape, m.codeRow(state, fields[:0])
		} else {
			var text string
			shape, text = m.codeLiteral(nil, "")
			fields = append(fields[:0], newLiteralField(text))
		}
		if m.isCorrupt() || offsetGap < 0 || offsetGap >= math.MaxUint32-nextOffset {
			return nil, false
		}
		row = appendRow(row[:0], fields)
		remainingBytes -= len(row) + rowOverheadBytes
		if remainingBytes < 0 {
			return nil, false
		}
		packed = encoder.AppendAt(packed, uint32(nextOffset+offsetGap), shape, row)
		nextOffset += offsetGap + 1
	}
	return packed, true
}
