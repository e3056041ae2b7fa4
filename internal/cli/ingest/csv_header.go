package ingest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// This file has the heuristics that find the header of a table below its preamble. They rely on the
// width of the rows, and on text above numeric columns. A side comment is a cell to the right of the
// table's columns that only a few rows have. The missingValues parameters are TableOptions.Missing.

// Levels of the result of scoreHeader.
const (
	weakEvidence   = 1 // one text cell above a numeric column, which may be an irregular value
	strongEvidence = 2
)

// findHeader returns the index in rows of the header or, if options.Columns is set, of the first row that may be data.
func (l *tableLayout) findHeader(rows []row, options *TableOptions) (int, error) {
	if options.HeaderLine > 0 {
		return 0, nil // rows starts at that line
	}
	width, missingValues := l.typicalWidth, options.Missing
	maxUsedWidth := 0
	for _, r := range rows {
		if len(r.cells) == width {
			maxUsedWidth = max(maxUsedWidth, r.usedWidth())
		}
	}
	if options.Columns != nil {
		if len(options.Columns) < maxUsedWidth || len(options.Columns) > width && !options.AllowShortRows {
			return 0, fmt.Errorf("--columns has %d names but the rows have %d fields; specify one name for each field", len(options.Columns), width)
		}
		return max(0, slices.IndexFunc(rows, func(r row) bool { return len(r.cells) == width || len(r.cells) > 1 && !r.isComment() })), nil
	}
	for _, signature := range []string{"<!", "<?xml", "<html", `{"`, "[{"} {
		if firstCell := rows[0].cells[0]; strings.HasPrefix(firstCell, signature) {
			return 0, fmt.Errorf("line %d (%.20q) is not CSV; check the file, or specify its format with --format", rows[0].line, firstCell)
		}
	}
	// Spreadsheets pad a title with empty cells, so compare rows by their non-empty cells.
	minWidth := l.computeMinHeaderWidth(rows, missingValues)
	index := slices.IndexFunc(rows, func(r row) bool {
		return len(r.cells) >= maxUsedWidth && r.usedWidth() >= minWidth && 2*r.truncateTo(minWidth).countNonEmpty() >= minWidth && !r.isComment()
	})
	if index < 0 {
		index = max(0, slices.IndexFunc(rows, func(r row) bool { return len(r.cells) == width }))
	}
	index += countMergedTitleRows(rows[index:], missingValues)
	fullIndex := slices.IndexFunc(rows, func(r row) bool { return len(r.cells) == width && r.countNonEmpty() == width && !r.isComment() })
	if fullIndex > index && rows[index].usedWidth() > width && scoreHeader(rows[fullIndex], rows[fullIndex+1:], missingValues) >= weakEvidence {
		index = fullIndex // the preamble is wider than the table
	}
	isData := looksLikeData(rows[index], rows[index+1:])
	if index > 0 {
		// The previous row may be the header: as a comment, or with its last columns unnamed.
		previous := rows[index-1]
		isFullComment := func(r row) bool { return r.isComment() && r.countNonEmpty() == width }
		isCommentHeader := isFullComment(previous) && scoreHeader(rows[index], rows[index+1:], missingValues) == 0
		isShortHeader := isData && len(previous.cells) >= minWidth && 2*previous.countNonEmpty() > minWidth && !looksLikeData(previous, rows[index:])
		if isCommentHeader || isShortHeader {
			index--
			// Both the names and the units may be comments. If the upper row is chosen,
			// detectLayout reports the lower one as ambiguous.
			if isCommentHeader && index > 0 && isFullComment(rows[index-1]) && scoreHeader(previous, rows[index+1:], missingValues) >= strongEvidence {
				index--
			}
			names := rows[index].cells
			names[0] = cmp.Or(strings.TrimLeft(names[0], "# "), names[0])
			return index, nil
		}
	}
	if isData {
		return 0, l.newMissingHeaderError(rows, index)
	}
	return index, nil
}

// newMissingHeaderError reports that the table starts with a data row, rows[index].
func (l *tableLayout) newMissingHeaderError(rows []row, index int) error {
	titleHint := ""
	if index > 0 && !rows[index-1].isComment() && len(rows[index-1].cells) > 1 {
		titleHint = fmt.Sprintf(" and skip the title with --header %d,", rows[index-1].line)
	}
	return fmt.Errorf("line %d (%.40q) looks like data, not column names; name its %d columns with --columns NAME,NAME,...%s or use --header %[1]d if it is the header",
		rows[index].line, rows[index], l.typicalWidth, titleHint)
}

// countMergedTitleRows returns the height of a title that starts with merged cells in rows[0].
// It returns 0 unless there is strong evidence that a header follows the title.
func countMergedTitleRows(rows []row, missingValues []string) int {
	index := slices.IndexFunc(rows, func(r row) bool { return !r.isMerged() && r.countNonEmpty() > 1 })
	if index < 0 || !rows[0].isMerged() || rows[index].countNonEmpty() < rows[0].countNonEmpty() {
		return 0
	}
	candidate, rowsBelow := rows[index], rows[index+1:]
	similarity := computeSimilarity(candidate, rowsBelow, missingValues)
	if scoreHeader(candidate, rowsBelow, missingValues) >= strongEvidence ||
		similarity.suggestsHeader() && similarity.outlierCount > 1 && hasOnlyTextColumns(rowsBelow, len(candidate.cells)) {
		return index
	}
	return 0
}

// computeMinHeaderWidth returns the used width that a header must have: the median used width, or the
// greater width of a row that looks like a header. Cells beyond that width are side comments.
func (l *tableLayout) computeMinHeaderWidth(rows []row, missingValues []string) int {
	var usedWidths []int
	for _, r := range rows {
		if len(r.cells) == l.typicalWidth && r.countNonEmpty() > 1 {
			usedWidths = append(usedWidths, r.usedWidth())
		}
	}
	if len(usedWidths) == 0 {
		widestRow := slices.MaxFunc(rows, func(a, b row) int { return cmp.Compare(a.usedWidth(), b.usedWidth()) })
		return widestRow.truncateTo(l.typicalWidth).usedWidth()
	}
	slices.Sort(usedWidths)
	minWidth := usedWidths[(len(usedWidths)-1)/2]
	for i, r := range rows[:len(rows)-1] {
		if len(r.cells) != l.typicalWidth || r.usedWidth() <= minWidth || !mayBeWideHeader(rows, i, minWidth, missingValues) {
			continue
		}
		if hasTableAbove(rows, i, minWidth, missingValues) {
			break
		}
		minWidth = r.usedWidth()
	}
	return minWidth
}

// getComparisonRows returns up to 20 rows below rows[index], which is enough to classify that row.
func getComparisonRows(rows []row, index int) []row { return rows[index+1 : min(index+21, len(rows))] }

// mayBeWideHeader reports whether rows[index], whose used width exceeds tableWidth, may be a header
// rather than a data row with a side comment.
func mayBeWideHeader(rows []row, index, tableWidth int, missingValues []string) bool {
	r, rowsBelow := rows[index], getComparisonRows(rows, index)
	score := scoreHeader(r.truncateTo(tableWidth), rowsBelow, missingValues)
	switch {
	case looksLikeData(r, rowsBelow):
		return false
	case score >= strongEvidence:
		return true
	case r.countNonEmpty() < r.usedWidth():
		return false
	}
	followsEmptyLine := index > 0 && r.line > rows[index-1].line+1
	areRowsBelowAsWide := !slices.ContainsFunc(rowsBelow, func(below row) bool { return below.usedWidth() < r.usedWidth() })
	return score == weakEvidence || followsEmptyLine || areRowsBelowAsWide || r.usedWidth() > 2*tableWidth
}

// hasTableAbove reports whether rows[:index] contains a header of at least minWidth cells with numeric data below it.
func hasTableAbove(rows []row, index, minWidth int, missingValues []string) bool {
	foundHeader := false
	for i, r := range rows[:index] {
		if foundHeader && looksLikeData(r, getComparisonRows(rows, i)) {
			return true
		}
		foundHeader = foundHeader || r.usedWidth() >= minWidth && scoreHeader(r, getComparisonRows(rows, i), missingValues) >= weakEvidence
	}
	return false
}

// isNumeric reports whether cell is a time, or a number with either decimal separator.
func isNumeric(cell string) bool {
	v := inferValue(cell, 0)
	return !isPlainText(v) && v.Kind() != event.KindBool || isNumberWithComma(cell)
}

// inspectColumn reports whether most cells of rows at columnIndex are numeric, and counts those that
// equal value. It ignores null markers.
func inspectColumn(rows []row, columnIndex int, value string) (isNumericColumn bool, occurrences int) {
	numericCount, textCount := 0, 0
	for _, r := range rows {
		if columnIndex >= len(r.cells) || isNullMarker(r.cells[columnIndex]) {
			continue
		}
		if r.cells[columnIndex] == value {
			occurrences++
		}
		if isNumeric(r.cells[columnIndex]) {
			numericCount++
		} else {
			textCount++
		}
	}
	return numericCount > textCount, occurrences
}

// looksLikeData reports whether most cells of r above the numeric columns of rowsBelow are numeric too.
// If those cells are only two or more years, they are assumed to be column names.
func looksLikeData(r row, rowsBelow []row) bool {
	var numericCount, textCount, yearCount int
	for i, cell := range r.cells {
		isNumericColumn, _ := inspectColumn(rowsBelow, i, cell)
		switch {
		case isNullMarker(cell) || !isNumericColumn && len(rowsBelow) > 0:
		case !isNumeric(cell):
			textCount++
		case len(cell) == 4 && cell >= "1800" && cell < "2200" && isAllDigits(cell) && (yearCount == 0 || cell != r.cells[i-1]):
			yearCount++
			numericCount++
		default:
			numericCount++
		}
	}
	return numericCount > textCount && (yearCount < 2 || yearCount < numericCount)
}

// scoreHeader returns the evidence that r has names or units above the numeric columns of rowsBelow:
// 0, weakEvidence, or at least strongEvidence.
func scoreHeader(r row, rowsBelow []row, missingValues []string) (score int) {
	possibleDataCount := 0
	for i, cell := range r.cells {
		if isNullMarker(cell) || slices.Contains(missingValues, cell) {
			continue
		}
		isNumericColumn, occurrences := inspectColumn(rowsBelow, i, cell)
		switch {
		case isNumericColumn && isNumeric(cell):
			return 0
		case !isNumericColumn || occurrences > 0 || isDigit(cell[0]): // any text, a recurring code such as VRB, or 10+
			possibleDataCount++
		case strings.ContainsAny(cell[:1], "[("): // a unit such as [m]
			score += strongEvidence
		default:
			score += weakEvidence
		}
	}
	switch {
	case score == weakEvidence && possibleDataCount == 0 && len(r.cells) > 2:
		return strongEvidence // a single unit in an otherwise empty row
	case score == strongEvidence && possibleDataCount > 0 && len(r.cells) == r.countNonEmpty():
		return weakEvidence // it may be a data row with two irregular values
	default:
		return score
	}
}
