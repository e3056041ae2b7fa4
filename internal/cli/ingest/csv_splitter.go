package ingest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"strings"
)

// maxQuotedBytes is the length of a quoted cell above which its quote counts as unclosed.
const maxQuotedBytes = 1 << 20

var errUnclosedQuote = errors.New(`a quote is opened and never closed; close it, and write "" for a quote inside a cell`)

// rowSplitter splits delimited text into rows of trimmed cells. Unlike encoding/csv it does not allocate
// for each row, and an unclosed quote invalidates one line rather than the rest of the file.
type rowSplitter struct {
	buffer    *textBuffer
	delimiter byte

	// The current row.
	spans   []cellSpan
	cells   []string
	rowText string
}

// cellSpan is the range of a cell in the unread text, excluding any enclosing quotes.
type cellSpan struct {
	start, end int
	isQuoted   bool
}

// readRow returns the next non-empty row, which is valid until the next call, and its line number.
// The error is a *RecordError if reading can continue.
func (s *rowSplitter) readRow() (cells []string, line int, err error) {
	for {
		line = s.buffer.lineNumber()
		rowEnd, err := s.findCellSpans()
		if errors.Is(err, errUnclosedQuote) || errors.Is(err, errRecordTooLong) {
			s.buffer.discardLine()
			return nil, line, &RecordError{Position{Line: line}, err}
		} else if err != nil {
			return nil, line, err
		}
		text := unsafeString(s.buffer.unread())
		s.buffer.discard(min(rowEnd+1, len(text)))
		s.rowText, s.cells = text[:rowEnd], s.cells[:0]
		totalLength := 0
		for _, span := range s.spans {
			cell := text[span.start:span.end]
			if span.isQuoted {
				cell = strings.ReplaceAll(cell, `""`, `"`)
			}
			if cell != "" && (mayBeSpace(cell[0]) || mayBeSpace(cell[len(cell)-1])) {
				cell = strings.TrimSpace(cell)
			}
			s.cells = append(s.cells, cell)
			totalLength += len(cell)
		}
		if totalLength > 0 {
			return s.cells, line, nil
		}
	}
}

// mayBeSpace reports whether c may be part of a UTF-8 white space character.
func mayBeSpace(c byte) bool { return c <= ' ' || c >= 0x80 }

// findLineEnd returns the offset of the end of the line that contains offset.
func (s *rowSplitter) findLineEnd(offset int) (int, error) {
	end, found := s.buffer.findByte('\n', offset, maxRecordBytes)
	switch {
	case end > maxRecordBytes:
		return 0, errRecordTooLong
	case !found && (end == 0 || s.buffer.readError() != nil):
		return 0, s.buffer.err
	}
	return end, nil
}

// findCellSpans sets s.spans for the next row, and returns the offset of the row's end.
func (s *rowSplitter) findCellSpans() (rowEnd int, err error) {
	if rowEnd, err = s.findLineEnd(0); err != nil {
		return 0, err
	}
	s.spans = s.spans[:0]
	text, delimiter := s.buffer.unread()[:rowEnd], s.delimiter
	for i := len(text) - len(bytes.TrimPrefix(text, []byte(byteOrderMark))); i <= rowEnd; i++ {
		for i < rowEnd && text[i] == ' ' {
			i++
		}
		if i == rowEnd && delimiter == ' ' {
			break
		}
		if i < rowEnd && text[i] == '"' {
			closingQuote, cellEnd, lineEnd, err := s.scanQuotedCell(i+1, rowEnd)
			text = s.buffer.unread()[:rowEnd] // scanQuotedCell may have moved the buffered text
			switch {
			case s.isLiteralQuote(text, i, closingQuote, err):
			case err != nil:
				return 0, err
			case cellEnd == lineEnd || s.buffer.unread()[cellEnd] == delimiter:
				s.spans = append(s.spans, cellSpan{i + 1, closingQuote, true})
				text = s.buffer.unread()[:lineEnd]
				rowEnd, i = lineEnd, cellEnd
				continue
			}
		}
		start := i
		i = findDelimiter(text, i, delimiter)
		s.spans = append(s.spans, cellSpan{start, i, false})
	}
	return rowEnd, nil
}

// findDelimiter returns the offset of the first delimiter in text at or after offset, or else len(text).
// Cells are too short to amortize a call of bytes.IndexByte, so it compares eight bytes at a time inline.
func findDelimiter(text []byte, offset int, delimiter byte) int {
	const lowBits, highBits = 0x0101010101010101, 0x8080808080808080
	for ; offset+8 <= len(text); offset += 8 {
		word := binary.LittleEndian.Uint64(text[offset:]) ^ lowBits*uint64(delimiter)
		if zeroBytes := (word - lowBits) &^ word & highBits; zeroBytes != 0 {
			return offset + bits.TrailingZeros64(zeroBytes)/8
		}
	}
	for offset < len(text) && text[offset] != delimiter {
		offset++
	}
	return offset
}

// isLiteralQuote reports whether line[openingQuote] is an ordinary character. closingQuote and scanErr are the
// results of scanQuotedCell. Many programs write tab-separated text without quoting, so there a quote
// is literal if it is never closed, or if the quoted cell would contain as many tabs as the whole line.
func (s *rowSplitter) isLiteralQuote(line []byte, openingQuote, closingQuote int, scanErr error) bool {
	if s.delimiter != '\t' || scanErr != nil || closingQuote < len(line) {
		return s.delimiter == '\t' && errors.Is(scanErr, errUnclosedQuote)
	}
	tabCount := bytes.Count(line, []byte{'\t'})
	return tabCount > 0 && bytes.Count(s.buffer.unread()[openingQuote:closingQuote], []byte{'\t'}) >= tabCount
}

// scanQuotedCell scans a cell from start, the offset after its opening quote, on the line that ends at firstLineEnd.
// It returns the offsets of the closing quote, of the first non-space byte after it, and of the end of that line.
// If both quotes are on one line, other text may follow, as in `"Big" Joe`; the caller treats that cell as unquoted.
func (s *rowSplitter) scanQuotedCell(start, firstLineEnd int) (closingQuote, cellEnd, lineEnd int, err error) {
	lineEnd = firstLineEnd
	for offset := start; ; offset = closingQuote + len(`""`) {
		var found bool
		if closingQuote, found = s.buffer.findByte('"', offset, start+maxQuotedBytes); !found {
			return 0, 0, 0, errUnclosedQuote
		}
		if closingQuote > lineEnd {
			if lineEnd, err = s.findLineEnd(closingQuote); err != nil {
				return 0, 0, 0, err
			}
		}
		if closingQuote+1 == lineEnd || s.buffer.unread()[closingQuote+1] != '"' {
			break
		}
	}
	text := s.buffer.unread()
	cellEnd = closingQuote + 1
	for cellEnd < lineEnd && text[cellEnd] == ' ' && s.delimiter != ' ' {
		cellEnd++
	}
	if lineEnd != firstLineEnd && cellEnd < lineEnd && text[cellEnd] != s.delimiter {
		return 0, 0, 0, errUnclosedQuote
	}
	return closingQuote, cellEnd, lineEnd, nil
}
