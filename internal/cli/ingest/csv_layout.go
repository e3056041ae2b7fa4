package ingest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/event"
)

const (
	// maxSampleRows limits the rows from which a table's layout is detected.
	maxSampleRows = 1000
	// maxDetectedHeaderRows limits the height of a header that is detected without --header-rows.
	maxDetectedHeaderRows = 8
	// candidateDelimiters are the delimiters that are detected without --delimiter.
	candidateDelimiters = ",;\t|"
)

// row is one row of the sample. Its width is the number of its cells.
type row struct {
	line  int
	cells []string
}

// usedWidth returns the width of r without its trailing empty cells.
func (r row) usedWidth() int {
	width := len(r.cells)
	for width > 0 && r.cells[width-1] == "" {
		width--
	}
	return width
}

func (r row) countNonEmpty() (count int) {
	for _, cell := range r.cells {
		if cell != "" {
			count++
		}
	}
	return count
}

// truncateTo returns r with at most width cells.
func (r row) truncateTo(width int) row { return row{r.line, r.cells[:min(width, len(r.cells))]} }

func (r row) isComment() bool { return strings.HasPrefix(r.cells[0], "#") }

// isMerged reports whether r is one value repeated in several cells, which is how some programs export merged cells.
func (r row) isMerged() bool {
	return r.usedWidth() > 1 && !slices.ContainsFunc(r.cells[:r.usedWidth()], func(cell string) bool { return cell != r.cells[0] })
}

func (r row) String() string { return strings.Join(r.cells, ",") }

// tableLayout describes the structure of a CSV input: an optional preamble of titles and
// comments, an optional header, and the data rows.
type tableLayout struct {
	delimiter     byte
	columnNames   []string // unique and non-empty
	headerCells   []string // the header's first row, verbatim; nil if there is no header
	typicalWidth  int      // the most common row width; any cells beyond columnNames are empty
	preambleRows  int
	firstLine     int // the line of the first row after the preamble
	firstDataLine int // rows that start above this line are not data

	// ambiguityErr is set if the layout is only the most likely of several, and so must not be used to publish.
	ambiguityErr error
	// headerNote is set if the only evidence for the header is its position.
	headerNote string
}

// detectLayout infers the layout of a table from its prefix. If there are no rows, the layout has no columnNames.
func detectLayout(prefix []byte, preferTabs bool, options *TableOptions) (*tableLayout, error) {
	l := &tableLayout{}
	rows := l.detectDelimiter(prefix, preferTabs, options)
	if len(rows) == 0 {
		if len(bytes.Trim(prefix, " \t\n,;")) > 0 {
			return nil, errors.New("no row can be parsed as the header; check the quotes, and the value of --header if it is set")
		}
		return l, nil
	}
	headerIndex, err := l.findHeader(rows, options)
	if err != nil {
		return nil, err
	}
	if options.HeaderLine == 0 && options.HeaderRows == 0 && options.Columns == nil {
		l.checkTextHeader(rows, headerIndex, options.Missing)
	}
	rows = rows[headerIndex:]
	l.preambleRows, l.firstLine = headerIndex, rows[0].line
	headerRows := options.HeaderRows
	if headerRows == 0 && (options.Columns == nil || options.HeaderLine > 0) {
		headerRows = 1
	}
	if options.HeaderRows == 0 {
		detectedRows := headerRows
		for detectedRows < min(len(rows), maxDetectedHeaderRows) && scoreHeader(rows[detectedRows], rows[detectedRows+1:], options.Missing) >= strongEvidence {
			detectedRows++
		}
		if detectedRows > headerRows {
			l.ambiguityErr = newExtraHeaderRowsError(rows, headerRows, detectedRows)
			headerRows = detectedRows
		}
	}
	l.firstDataLine = rows[0].line
	if headerRows > 0 {
		l.headerCells = rows[0].cells
		l.firstDataLine = rows[min(headerRows, len(rows))-1].line + 1
	}
	return l, l.setColumnNames(rows, options)
}

// newExtraHeaderRowsError reports that rows[expectedRows:detectedRows] look like part of the header.
func newExtraHeaderRowsError(rows []row, expectedRows, detectedRows int) error {
	firstExtraRow, lastHeaderLine := rows[expectedRows], rows[detectedRows-1].line
	message := fmt.Sprintf("line %d (%.40q) has text where the rows below have numbers; use --header-rows %d if the data starts below line %d",
		firstExtraRow.line, firstExtraRow, detectedRows, lastHeaderLine)
	if expectedRows > 0 {
		message += fmt.Sprintf(", --header %d if the column names are on that line, or --header-rows 1 if it is data", lastHeaderLine)
	}
	return errors.New(message)
}

// detectDelimiter sets l.delimiter to the candidate that yields the most rows of equal width, and
// l.typicalWidth to that width. It returns the rows of prefix, split at that delimiter.
func (l *tableLayout) detectDelimiter(prefix []byte, preferTabs bool, options *TableOptions) (bestRows []row) {
	candidates, firstLine := []byte(candidateDelimiters), options.HeaderLine
	// Spreadsheets may declare the delimiter in a first line such as "sep=;".
	directive, _, _ := bytes.Cut(prefix, []byte{'\n'})
	if declared, ok := bytes.CutPrefix(bytes.Trim(directive, `"`), []byte("sep=")); ok && len(declared) == 1 {
		candidates, firstLine = declared, max(firstLine, 2)
	} else if preferTabs {
		candidates = []byte("\t,;|")
	}
	if options.Delimiter != 0 {
		candidates = []byte{options.Delimiter}
	}
	bestScore := -1
	for _, delimiter := range candidates {
		rows := sampleRows(prefix, delimiter, firstLine)
		width, score := findTypicalWidth(rows)
		if width == len(options.Columns) {
			score *= 2
		}
		if score > bestScore || score == bestScore && width > l.typicalWidth {
			bestRows, bestScore = rows, score
			l.delimiter, l.typicalWidth = delimiter, width
		}
	}
	return bestRows
}

// sampleRows returns up to maxSampleRows valid rows of prefix, starting at firstLine.
func sampleRows(prefix []byte, delimiter byte, firstLine int) (rows []row) {
	splitter := rowSplitter{buffer: newFixedBuffer(prefix), delimiter: delimiter}
	for len(rows) < maxSampleRows {
		cells, line, err := splitter.readRow()
		if err != nil && !isRecordError(err) {
			break
		}
		if err == nil && line >= firstLine {
			rows = append(rows, row{line, slices.Clone(cells)})
		}
	}
	return rows
}

// findTypicalWidth returns the most common width and the number of rows that have it, or 1 and 0 for a single column.
// It ignores comments, and one-cell rows above the first wider row, because they may be a preamble.
func findTypicalWidth(rows []row) (width, rowCount int) {
	if nonComments := slices.DeleteFunc(slices.Clone(rows), row.isComment); len(nonComments) > 0 {
		rows = nonComments
	}
	firstWideIndex := slices.IndexFunc(rows, func(r row) bool { return len(r.cells) > 1 })
	if firstWideIndex < 0 {
		return 1, 0
	}
	countByWidth := map[int]int{}
	for _, r := range rows[firstWideIndex:] {
		countByWidth[len(r.cells)]++
	}
	for _, r := range rows[firstWideIndex:] {
		// In a tie between widths that several rows have, the narrower rows are more likely a preamble.
		if count := countByWidth[len(r.cells)]; count > rowCount || count == rowCount && count > 1 && len(r.cells) > width {
			width, rowCount = len(r.cells), count
		}
	}
	lastWidth := len(rows[len(rows)-1].cells)
	tail := rows[len(rows)-countByWidth[lastWidth]:]
	switch {
	case lastWidth > width && len(tail[0].cells) == lastWidth && scoreHeader(tail[0], tail[1:], nil) >= weakEvidence:
		return lastWidth, len(tail) // a short table below a long preamble
	case width == 1 && firstWideIndex == 0:
		return len(rows[0].cells), 1
	case width == 1 || rowCount == 1 && firstWideIndex > 0 && countByWidth[1] > 0:
		return 1, 0
	}
	return width, rowCount
}

// setColumnNames sets l.columnNames. It omits trailing columns that have neither a name nor a value in rows.
func (l *tableLayout) setColumnNames(rows []row, options *TableOptions) error {
	names := options.Columns
	if names == nil {
		usedWidth := row{cells: l.headerCells}.usedWidth()
		for _, r := range rows {
			if len(r.cells) == len(l.headerCells) && len(r.cells) == l.typicalWidth {
				usedWidth = max(usedWidth, r.usedWidth())
			}
		}
		names = l.headerCells[:usedWidth]
	}
	if slices.ContainsFunc(names, func(name string) bool { return !utf8.ValidString(name) }) {
		return fmt.Errorf("line %d: %w", rows[0].line, errNotUTF8)
	}
	l.columnNames = makeNamesUnique(names)
	return nil
}

// makeNamesUnique replaces an empty name with column_N, where N is the column number, and adds the
// next unused suffix (_2, _3, ...) to a repeated name. Names are compared ignoring case.
func makeNamesUnique(names []string) (uniqueNames []string) {
	isUsed, lastSuffix := map[string]bool{}, map[string]int{}
	for _, name := range names {
		isUsed[event.Fold(name)] = true
	}
	for i, original := range names {
		base := cmp.Or(original, "column_"+strconv.Itoa(i+1))
		name, foldedBase := base, event.Fold(base)
		if original == "" || lastSuffix[foldedBase] > 0 {
			for isUsed[event.Fold(name)] {
				lastSuffix[foldedBase] = max(lastSuffix[foldedBase], 1) + 1
				name = base + "_" + strconv.Itoa(lastSuffix[foldedBase])
			}
		} else {
			lastSuffix[foldedBase] = 1
		}
		isUsed[event.Fold(name)] = true
		uniqueNames = append(uniqueNames, name)
	}
	return uniqueNames
}
