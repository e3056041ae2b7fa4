package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"unsafe"
)

// maxRecordBytes limits the text of one record. It is far above the size limit of an event,
// because JSON escapes and GeoJSON geometry can make the text much longer than the event.
const maxRecordBytes = 16 << 20

// maxRecordFields limits the columns or members of one record. The broker's attribute limit is normally far lower.
const maxRecordFields = 1 << 15

// byteOrderMark may precede any record, because users concatenate files that start with one.
const byteOrderMark = "\ufeff"

var errRecordTooLong = fmt.Errorf("the record is longer than %d MiB; split it, or name the array that contains the records with --records", maxRecordBytes>>20)

// textBuffer is a parser's lookahead buffer. It converts every line ending to "\n", and counts lines.
type textBuffer struct {
	reader        io.Reader
	data          []byte
	offset        int   // of the first unread byte in data
	consumedLines int   // the number of line endings that have been discarded
	lastByteWasCR bool  // a "\n" at the start of the next read completes a CRLF
	err           error // the error, including io.EOF, that ended reading
}

// newFixedBuffer returns a buffer that contains only text, whose line endings must already be "\n".
func newFixedBuffer(text []byte) *textBuffer { return &textBuffer{data: text, err: io.EOF} }

// unread returns the buffered text. The slice is valid until the next fill, but offsets into it
// stay valid until the next discard.
func (b *textBuffer) unread() []byte { return b.data[b.offset:] }

// lineNumber returns the 1-based line number of the first unread byte.
func (b *textBuffer) lineNumber() int { return b.consumedLines + 1 }

// discard consumes n unread bytes.
func (b *textBuffer) discard(n int) {
	b.consumedLines += bytes.Count(b.data[b.offset:b.offset+n], []byte{'\n'})
	b.offset += n
}

// readError returns the error that ended reading, or nil if that was io.EOF or reading has not ended.
func (b *textBuffer) readError() error {
	if errors.Is(b.err, io.EOF) {
		return nil
	}
	return b.err
}

// fill blocks until it has appended more text. It returns false if reading has ended.
func (b *textBuffer) fill() bool {
	for b.err == nil {
		if b.offset > 0 {
			b.data = b.data[:copy(b.data, b.unread())]
			b.offset = 0
		}
		b.data = slices.Grow(b.data, chunkSize)
		end := len(b.data)
		var n int
		n, b.err = b.reader.Read(b.data[end:cap(b.data)])
		n = b.normalizeLineEndings(b.data[end : end+n])
		if n > 0 {
			b.data = b.data[:end+n]
			return true
		}
	}
	return false
}

// normalizeLineEndings replaces CRLF and CR in text with LF, in place, and returns the new length.
func (b *textBuffer) normalizeLineEndings(text []byte) (length int) {
	if !b.lastByteWasCR && bytes.IndexByte(text, '\r') < 0 {
		return len(text)
	}
	for rest := text; len(rest) > 0; {
		if b.lastByteWasCR && rest[0] == '\n' {
			rest = rest[1:]
		}
		var line []byte
		line, rest, b.lastByteWasCR = bytes.Cut(rest, []byte{'\r'})
		length += copy(text[length:], line)
		if b.lastByteWasCR {
			text[length] = '\n'
			length++
		}
	}
	return length
}

// findByte returns the offset in the unread text of the first c at or after start, filling as needed.
// If the input ends, or the unread text exceeds limit bytes without a c, it returns that text's length and false.
func (b *textBuffer) findByte(c byte, start, limit int) (offset int, found bool) {
	for {
		text := b.unread()
		if i := bytes.IndexByte(text[start:], c); i >= 0 {
			return start + i, true
		}
		start = len(text)
		if start > limit || !b.fill() {
			return start, false
		}
	}
}

// discardLine consumes the text up to and including the next line ending, without buffering the whole line.
func (b *textBuffer) discardLine() {
	for {
		end, found := b.findByte('\n', 0, 0)
		if found {
			end++
		}
		b.discard(end)
		if found || end == 0 {
			return
		}
	}
}

// Read implements io.Reader for a parser that does its own buffering. It does not count lines.
func (b *textBuffer) Read(p []byte) (int, error) {
	if len(b.unread()) == 0 && !b.fill() {
		return 0, b.err
	}
	n := copy(p, b.unread())
	b.offset += n
	return n, nil
}

// unsafeString converts b to a string without copying. The string is valid until b is modified.
func unsafeString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
