package ingest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// maxDistinctTexts is the number of distinct text cells above which a column is assumed to contain identifiers.
const maxDistinctTexts = 8

// column has the statistics of one CSV column, which determine how its cells are parsed.
type column struct {
	name         string
	declaredKind event.Kind // KindAbsent if the kind is inferred

	typedCount     int      // cells that are numbers, times or booleans
	hasZeroPadded  bool     // some cell is digits with a leading zero
	distinctTexts  []string // the other cells, except null markers; at most maxDistinctTexts+1
	firstTextLine  int      // the line of distinctTexts[0]
	ambiguousCell  string   // the first number whose value depends on the decimal separator
	ambiguousLine  int      // the line of ambiguousCell
	hasCommaInText bool     // some cell that is not a number contains a comma
}

// isIdentifier reports whether the column contains identifiers, so that every cell is text.
func (c *column) isIdentifier() bool {
	return c.hasZeroPadded || len(c.distinctTexts) > maxDistinctTexts
}

// allowsNullMarkers reports whether a null marker means "no value". In a text column it does not: NA may be Namibia.
func (c *column) allowsNullMarkers() bool {
	return len(c.distinctTexts) == 0 ||
		len(c.distinctTexts) <= maxDistinctTexts && (c.typedCount > 0 || c.hasZeroPadded || c.ambiguousCell != "")
}

// observeCell adds a cell to the statistics.
func (c *column) observeCell(cell string, line int, decimalSeparator byte) {
	if c.declaredKind != event.KindAbsent || len(c.distinctTexts) > maxDistinctTexts {
		return
	}
	switch _, isSimpleNumber := parseSimpleNumber(cell, decimalSeparator); {
	case isSimpleNumber:
		c.typedCount++
	case slices.Contains(c.distinctTexts, cell) || isNullMarker(cell):
	case !isPlainText(inferValue(cell, decimalSeparator)):
		c.typedCount++
	case isZeroPadded(cell):
		c.hasZeroPadded = true
	case decimalSeparator == 0 && isNumberWithComma(cell):
		if c.ambiguousCell == "" {
			c.ambiguousCell, c.ambiguousLine = strings.Clone(cell), line
		}
	default:
		if len(c.distinctTexts) == 0 {
			c.firstTextLine = line
		}
		c.distinctTexts = append(c.distinctTexts, strings.Clone(cell))
		c.hasCommaInText = c.hasCommaInText || strings.Contains(cell, ",")
	}
}

// isCommaAmbiguous reports whether a cell such as 1,234 is an error unless the user specifies the
// decimal separator. Otherwise such a cell is text.
func (c *column) isCommaAmbiguous() bool { return !c.isIdentifier() && !c.hasCommaInText }

func (c *column) newAmbiguousCommaError(cell string) error {
	return fmt.Errorf("the comma in %.40q in column %q is ambiguous; use --decimal-comma if 1,5 means 1.5, --decimal-point if commas separate thousands, or --kind %q",
		cell, c.name, c.name+"=text")
}

var (
	dateTimePattern = regexp.MustCompile(`^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[T ]\d\d?:\d\d`)
	quantityPattern = regexp.MustCompile(`^-?\p{Sc} ?-?\d[\d.,]*$|^-?\d[\d.,]*( ?[%\p{Sc}]| ?°[CF]?| [a-z/]{1,4})$`)
)

// noteUnexpectedText emits a note if the column has text that resembles numbers or times, or is mixed
// with them, because filters compare those cells as text.
func (c *column) noteUnexpectedText(notes *noteLog) {
	if len(c.distinctTexts) == 0 || c.hasZeroPadded {
		return
	}
	switch text := c.distinctTexts[0]; {
	case c.typedCount == 0 && dateTimePattern.MatchString(text):
		notes.emitOnce(c.name, "column %q is sent as text because %.40q is not RFC 3339; use --time %q or --kind %q to parse it as times", c.name, text, c.name, c.name+"=time")
	case c.typedCount == 0 && quantityPattern.MatchString(text):
		notes.emitOnce(c.name, "column %q is sent as text because %.40q has a unit; remove the units to filter it numerically", c.name, text)
	case c.typedCount == 0:
	case c.isIdentifier():
		notes.emitOnce(c.name, "column %q is text in every row because it has more than %d distinct text values (%.40q on line %d); use --kind %q to parse its numbers",
			c.name, maxDistinctTexts, text, c.firstTextLine, c.name+"=number")
	default:
		c.noteTextCell(notes, text, c.firstTextLine)
	}
}

func (c *column) noteTextCell(notes *noteLog, cell string, line int) {
	notes.emitOnce(c.name, "line %d: %.40q is sent as text, unlike the other values of column %q; add it to --missing if it means no value", line, cell, c.name)
}

// parseCell returns the value of a non-empty cell. A declared time is returned as text, which the enricher parses.
func (c *column) parseCell(cell string, line int, decimalSeparator byte, notes *noteLog) (event.Value, error) {
	var v event.Value
	switch {
	case c.declaredKind == event.KindText:
		return event.Text(cell), nil
	case c.declaredKind == event.KindTime:
		v = event.Text(cell)
	case c.declaredKind != event.KindAbsent:
		var ok bool
		if v, ok = parseAsKind(c.declaredKind, cell, decimalSeparator); !ok {
			v = event.Text(cell)
		}
	case c.isIdentifier():
		v = event.Text(cell)
	default:
		v = inferValue(cell, decimalSeparator)
	}
	switch {
	case v.Kind() != event.KindText:
	case c.allowsNullMarkers() && isNullMarker(cell):
		return event.Value{}, nil
	case c.declaredKind == event.KindTime || c.isIdentifier() || !isPlainText(v): // text is expected
	case decimalSeparator == 0 && c.isCommaAmbiguous() && isNumberWithComma(cell):
		return v, c.newAmbiguousCommaError(cell)
	case (c.typedCount > 0 || c.declaredKind != event.KindAbsent) && notes.wouldEmit(c.name):
		c.noteTextCell(notes, cell, line)
	}
	return v, nil
}
