package ingest

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/event"
)

// The layout of a table, and for a stream also the kinds of its columns, are inferred from a prefix of the input.
const (
	// prefixBytes is the size at which the prefix is complete.
	prefixBytes = 1 << 20
	// prefixTimeout completes the prefix of a stream this long after its first data row.
	prefixTimeout = 200 * time.Millisecond
	// titleTimeout applies instead while the last line may be a title or a comment, rather than a row of one cell.
	titleTimeout = 3 * time.Second
)

// csvParser reads delimited text.
type csvParser struct {
	*tableLayout
	splitter rowSplitter
	options  *TableOptions
	notes    *noteLog
	shape    *event.Shape
	columns  []column
}

// newCSVParser infers the table's layout and the kinds of its columns. buffer reads from reader, which reads from src.
func newCSVParser(src *source, reader *asyncReader, buffer *textBuffer, preferTabs bool, options *Options, notes *noteLog) (*csvParser, error) {
	prefix := peekPrefix(reader, buffer, &options.Table)
	layout, err := detectLayout(prefix, preferTabs, &options.Table)
	if err != nil {
		return nil, err
	}
	names := layout.columnNames
	p := &csvParser{
		tableLayout: layout, splitter: rowSplitter{buffer: buffer, delimiter: layout.delimiter},
		options: &options.Table, notes: notes, shape: event.ShapeOf(options.Type, names...),
	}
	if len(names) == 0 {
		return p, nil
	}
	if len(names) > maxRecordFields {
		return nil, fmt.Errorf("the table has %d columns, but an event is limited to %d attributes; check --delimiter, or remove columns", len(names), event.DefaultLimits.Attributes)
	}
	for _, name := range names {
		p.columns = append(p.columns, column{name: name, declaredKind: options.lookUpKind(name)})
	}
	if err := options.checkAttributeNames(p.shape, notes); err != nil {
		return nil, joinErrors(layout.ambiguityErr, err)
	}
	inferenceInput := newFixedBuffer(prefix)
	if src.file != nil && layout.ambiguityErr == nil {
		inferenceInput = &textBuffer{reader: src.openReader()}
	}
	if err := joinErrors(layout.ambiguityErr, p.collectColumnStatistics(inferenceInput)); err != nil {
		return nil, err
	}
	if layout.preambleRows > 0 {
		notes.emitOnce("\x00skipped", "skipped the title or comments above line %d; use --header to select another line", layout.firstLine)
	}
	if layout.headerNote != "" {
		notes.emitOnce("\x00text header", "%s", layout.headerNote)
	}
	if len(names) == 1 && len(strings.Fields(names[0])) > 2 {
		notes.emitOnce("\x00single column", "the table has one column, %.40q; if spaces separate its columns, use --delimiter ' '", names[0])
	}
	for i := range p.columns {
		p.columns[i].noteUnexpectedText(notes)
	}
	return p, nil
}

// joinErrors joins two errors, either of which may be nil, on one line, so that one run reports every required flag.
func joinErrors(first, second error) error {
	if first == nil || second == nil {
		return cmp.Or(first, second)
	}
	return fmt.Errorf("%w. Also, %w", first, second)
}

// peekPrefix returns a copy of the first complete lines of buffer, without consuming them. buffer reads from reader.
func peekPrefix(reader *asyncReader, buffer *textBuffer, options *TableOptions) []byte {
	minLines := max(options.HeaderLine, 1) + max(options.HeaderRows, 1) // up to the first data row
	if options.Columns != nil && options.HeaderLine == 0 && options.HeaderRows == 0 {
		minLines = 1
	}
	var timeout <-chan time.Time
	awaitingDataRow := !reader.isFile // a file needs no timeout
	for len(buffer.unread()) < prefixBytes || len(buffer.unread()) < maxRecordBytes && bytes.IndexByte(buffer.unread(), '\n') < 0 {
		if awaitingDataRow {
			switch lineCount, lastLine := countCompleteLines(buffer.unread()); {
			case lineCount < minLines:
			case !mayBeTitle(lastLine, options.Delimiter):
				awaitingDataRow = false
				timeout = time.After(prefixTimeout)
			case timeout == nil:
				timeout = time.After(titleTimeout)
			}
		}
		if !reader.waitUntilReadable(timeout) || !buffer.fill() {
			break
		}
	}
	prefix := buffer.unread()
	if buffer.err == nil || buffer.readError() != nil { // the last line is complete only at io.EOF
		prefix = prefix[:bytes.LastIndexByte(prefix, '\n')+1]
	}
	return bytes.Clone(prefix)
}

// countCompleteLines counts the non-blank lines of text that have a line ending, and returns the last of them, trimmed.
func countCompleteLines(text []byte) (count int, lastLine []byte) {
	for line := range bytes.Lines(text) {
		if line[len(line)-1] == '\n' && len(bytes.TrimSpace(line)) > 0 {
			count++
			lastLine = line
		}
	}
	return count, bytes.TrimSpace(lastLine)
}

// mayBeTitle reports whether line is a comment, or non-numeric text without a delimiter.
func mayBeTitle(line []byte, delimiter byte) bool {
	return line[0] == '#' || !bytes.ContainsAny(line, candidateDelimiters) && bytes.IndexByte(line, delimiter) < 0 && !isNumeric(string(line))
}

// collectColumnStatistics passes every cell in buffer to its column. It ignores invalid rows, which readRecord
// reports later, and returns an error if the decimal separator is ambiguous.
func (p *csvParser) collectColumnStatistics(buffer *textBuffer) error {
	splitter := rowSplitter{buffer: buffer, delimiter: p.delimiter}
	for {
		cells, line, err := p.readDataRow(&splitter)
		if err != nil {
			if isRecordError(err) {
				continue
			}
			break
		}
		for i, cell := range cells {
			if !p.isMissing(cell) {
				p.columns[i].observeCell(cell, line, p.options.DecimalSeparator)
			}
		}
	}
	for i := range p.columns {
		if c := &p.columns[i]; c.ambiguousCell != "" && c.isCommaAmbiguous() {
			return fmt.Errorf("line %d: %w", c.ambiguousLine, c.newAmbiguousCommaError(c.ambiguousCell))
		}
	}
	return nil
}

func (p *csvParser) isMissing(cell string) bool {
	return cell == "" || slices.Contains(p.options.Missing, cell)
}

// readDataRow returns the next data row from splitter, with at most one cell for each column name.
func (p *csvParser) readDataRow(splitter *rowSplitter) (cells []string, line int, err error) {
	for {
		cells, line, err := splitter.readRow()
		if err != nil {
			return nil, line, err
		}
		if line < p.firstDataLine {
			continue
		}
		if slices.Equal(cells, p.headerCells) && len(cells) > 1 {
			p.notes.emitOnce("\x00header", "line %d repeats the header, and is skipped", line)
			continue
		}
		if len(cells) > 1 && !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimLeft(cell, "-") != "" }) {
			p.notes.emitOnce("\x00dashes", "line %d has only dashes, and is skipped", line)
			continue
		}
		if err := p.validateRow(cells, splitter.rowText); err != nil {
			return nil, line, &RecordError{Position{Line: line}, err}
		}
		return cells[:min(len(cells), len(p.columnNames))], line, nil
	}
}

func (p *csvParser) validateRow(cells []string, rowText string) error {
	switch columnCount := len(p.columnNames); {
	case !utf8.ValidString(rowText):
		return errNotUTF8
	case len(cells) < columnCount && !p.options.AllowShortRows:
		return fmt.Errorf("%.30q has %d of the %d fields; add the missing fields, or use --ragged if they are the last ones", rowText, len(cells), columnCount)
	// A row with more cells than is typical has shifted columns, even if its last cell is empty.
	case len(cells) > columnCount && (row{cells: cells}.usedWidth() > columnCount || len(cells) > max(p.typicalWidth, len(p.headerCells))):
		return fmt.Errorf("%.30q has %d fields, not %d; remove the extra fields, or quote the cells that contain %q", rowText, len(cells), columnCount, p.delimiter)
	}
	return nil
}

func (p *csvParser) readRecord(e *event.Event) (Position, error) {
	cells, line, err := p.readDataRow(&p.splitter)
	position := Position{Line: line}
	if err != nil {
		return position, err
	}
	e.Shape, e.Values = p.shape, slices.Grow(e.Values[:0], len(cells))[:len(cells)]
	for i, cell := range cells {
		if p.isMissing(cell) {
			e.Values[i] = event.Value{}
			continue
		}
		e.Values[i], err = p.columns[i].parseCell(cell, line, p.options.DecimalSeparator, p.notes)
		if err != nil {
			return position, &RecordError{position, err}
		}
	}
	if len(cells[0]) == len("total") && strings.EqualFold(cells[0], "total") {
		p.notes.emitOnce("\x00total", "line %d may be a row of totals, but is sent like any other row; remove it if it is", line)
	}
	return position, nil
}
