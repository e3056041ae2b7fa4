package ingest

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// This file checks the header of a table that has no numeric column. The evidence is only statistical:
// the values of a column tend to repeat or to share a format, and its name does not. That is
// enough to reject a header as ambiguous, but not to choose another row.

// rowSimilarity counts how the cells of a row compare with the columns below them.
type rowSimilarity struct {
	matchCount        int  // cells whose value or digit pattern occurs in their column
	frequentCount     int  // of those, the cells whose value occurs more than once
	hasFrequentCode   bool // one of those is a date or a code whose digit pattern occurs more than once
	outlierCount      int  // cells that are outliers in their column
	classOutlierCount int  // of those, the cells whose character classes are outliers too
}

func (s rowSimilarity) suggestsData() bool { return s.matchCount > s.outlierCount }

// stronglySuggestsData is stricter than suggestsData, because a column's name may also be one of its values.
func (s rowSimilarity) stronglySuggestsData() bool {
	return s.matchCount > 2*s.outlierCount && (s.matchCount > 2 || s.frequentCount > 1 || s.hasFrequentCode)
}

func (s rowSimilarity) suggestsHeader() bool { return s.outlierCount > 0 && s.matchCount == 0 }

func computeSimilarity(r row, rowsBelow []row, missingValues []string) (s rowSimilarity) {
	isMissing := func(cell string) bool { return isNullMarker(cell) || slices.Contains(missingValues, cell) }
	// Ignore rows of another width, and copies of r: concatenated files repeat their header.
	rowsBelow = slices.DeleteFunc(slices.Clone(rowsBelow), func(below row) bool {
		return len(below.cells) != len(r.cells) || slices.Equal(below.cells, r.cells)
	})
	for i, cell := range r.cells {
		if isMissing(cell) {
			continue
		}
		values, classes, digitPatterns := histogram{}, histogram{}, histogram{}
		for _, below := range rowsBelow {
			if value := below.cells[i]; !isMissing(value) {
				values[value]++
				classes[listCharacterClasses(value)]++
				digitPatterns[maskDigits(value)]++
			}
		}
		isDateOrCode := isDigit(cell[0]) && !isAllDigits(cell) || isZeroPadded(cell)
		switch {
		case len(values) == 1 && 0 < values[cell] && values[cell] < len(rowsBelow):
			// No evidence: in a checkbox column, each cell is either empty or the column's name.
		case values[cell] > 0 || isDateOrCode && digitPatterns[maskDigits(cell)] > 0:
			s.matchCount++
			if values[cell] > 1 {
				s.frequentCount++
			}
			s.hasFrequentCode = s.hasFrequentCode || isDateOrCode && digitPatterns[maskDigits(cell)] > 1
		case classes.isOutlier(listCharacterClasses(cell)):
			s.outlierCount++
			s.classOutlierCount++
		case values.isOutlier(cell):
			s.outlierCount++
		}
	}
	return s
}

// histogram counts the cells of a column by a key that is derived from each cell.
type histogram map[string]int

// isOutlier reports whether key does not occur in h, and the probability of an unseen key is below 1/3.
// It estimates that probability as the fraction of cells whose key occurs once, counting key itself (Good-Turing).
func (h histogram) isOutlier(key string) bool {
	totalCount, singletonCount := 1, 1
	for _, count := range h {
		totalCount += count
		if count == 1 {
			singletonCount++
		}
	}
	return h[key] == 0 && 3*singletonCount < totalCount
}

// listCharacterClasses returns the subsequence of "Aa0" for the classes in cell: uppercase, lowercase and digits.
func listCharacterClasses(cell string) (classes string) {
	for i, isInClass := range [...]func(rune) bool{unicode.IsUpper, unicode.IsLower, unicode.IsDigit} {
		if strings.ContainsFunc(cell, isInClass) {
			classes += "Aa0"[i : i+1]
		}
	}
	return classes
}

// maskDigits returns the digit pattern of cell, in which every digit is replaced with '0'.
func maskDigits(cell string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return '0'
		}
		return r
	}, cell)
}

// hasOnlyTextColumns reports whether none of the first width columns of rows is numeric.
func hasOnlyTextColumns(rows []row, width int) bool {
	for i := range width {
		if isNumericColumn, _ := inspectColumn(rows, i, ""); isNumericColumn {
			return false
		}
	}
	return true
}

// checkTextHeader sets l.ambiguityErr or l.headerNote if the table has only text columns and rows[headerIndex] may not be its header.
func (l *tableLayout) checkTextHeader(rows []row, headerIndex int, missingValues []string) {
	header, rowsBelow := rows[headerIndex], rows[headerIndex+1:]
	if len(rowsBelow) == 0 || !hasOnlyTextColumns(rowsBelow, l.typicalWidth) {
		return
	}
	next := rowsBelow[0]
	headerSimilarity := computeSimilarity(header, rowsBelow, missingValues)
	nextSimilarity := computeSimilarity(next, rowsBelow[1:], missingValues)
	names := header.cells[:header.usedWidth()]
	// A title has empty or merged cells, or an empty line below it. An empty first cell is no evidence, because
	// a table may leave its first column unnamed. Nor is a next row that differs from the rest in every cell,
	// because a row of totals or a team leader's row does too.
	looksLikeTitle := slices.Contains(names[1:], "") || len(slices.Compact(slices.Clone(names))) < len(names) || next.line > header.line+1
	nextLooksLikeHeader := nextSimilarity.suggestsHeader() && nextSimilarity.outlierCount > 1 && nextSimilarity.classOutlierCount > 0 &&
		next.countNonEmpty() >= header.countNonEmpty()
	switch {
	case headerSimilarity.stronglySuggestsData():
		l.ambiguityErr = l.newMissingHeaderError(rows, headerIndex)
	case looksLikeTitle && nextLooksLikeHeader, header.isMerged() && nextSimilarity.matchCount == 0:
		l.ambiguityErr = fmt.Errorf("line %d (%.40q) may be a title above the column names; use --header %d if they are on line %[3]d (%.40q), or --header %[1]d if that line is data",
			header.line, header, next.line, next)
	case !headerSimilarity.suggestsHeader() || headerSimilarity.outlierCount < min(len(names), 2) || !nextSimilarity.suggestsData():
		l.headerNote = fmt.Sprintf("line %d (%.40q) is assumed to be the header, which cannot be verified in a table without numbers; "+
			"use --columns NAME,NAME,... if it is data, or --header LINE to specify the header", header.line, header)
	}
}
