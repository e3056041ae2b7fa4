package fuzzy

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/fieldcast/fieldcast/event"
)

// String formats the filter in the filter language, with the catalog's tolerances, shapes and weights made explicit.
func (f *Filter) String() string {
	var groups []string
	for group := range f.root().children {
		var terms []string
		for term := range group.children {
			terms = append(terms, f.formatTerm(term))
		}
		groups = append(groups, strings.Join(terms, " and "))
	}
	return strings.Join(groups, " or ")
}

func (f *Filter) formatTerm(n node) string {
	text := f.formatCondition(n)
	if !n.hasFlag(flagSoft) {
		return text
	}
	if n.hasTolerance() {
		text += " ~" + n.scale().formatQuantity(n.tolerance())
	}
	if n.shape() != Linear {
		text += " " + n.shape().String()
	}
	if n.weight() != 1 || !n.hasTolerance() {
		text += " weight " + formatFloat(roundSignificant(n.weight(), 6))
	}
	if n.minMembership() > 0 {
		text += " min " + formatFloat(n.minMembership())
	}
	return text
}

// formatCondition formats n without its soft parameters.
func (f *Filter) formatCondition(n node) string {
	if n.isCompound() {
		var parts []string
		for child := range n.children {
			parts = append(parts, f.formatCondition(child))
		}
		switch {
		case n.kind() == kindOr:
			return "(" + strings.Join(parts, " or ") + ")"
		case n.kind() == kindAnd:
			return "(" + strings.Join(parts, " and ") + ")"
		case strings.HasPrefix(parts[0], "("):
			return "not " + parts[0]
		default:
			return "not (" + parts[0] + ")"
		}
	}
	if n.isArea() {
		return formatArea(n)
	}
	switch name := QuoteName(f.attributes[n.attributeIndex()].name); n.kind() {
	case kindRange:
		return name + formatRange(n)
	case kindSet:
		return name + formatSet(n)
	case kindPrefix:
		return name + " starts with " + QuoteText(n.body())
	case kindContains:
		return name + " contains " + QuoteText(n.body())
	default:
		return "has " + name
	}
}

func formatRange(n node) string {
	lo, hi := n.bounds()
	orEqual := "= "
	if n.hasFlag(flagOpenLo | flagOpenHi) {
		orEqual = " "
	}
	switch {
	case math.IsInf(lo.float, 0):
		return " <" + orEqual + formatBound(n, hi)
	case math.IsInf(hi.float, 0):
		return " >" + orEqual + formatBound(n, lo)
	case lo == hi && n.hasTolerance():
		return " == " + formatBound(n, lo)
	case n.hasFlag(flagAngle) && hi.float == 0 && lo.float > 0:
		hi.float = 360
	}
	return " between " + formatBound(n, lo) + " and " + formatBound(n, hi)
}

func formatBound(n node, x number) string {
	if n.hasFlag(flagTime) {
		return QuoteText(x.toTime().Format(time.RFC3339Nano))
	}
	return formatValue(x.toKey())
}

func formatSet(n node) string {
	var values []string
	for _, v := range valueSet(n.body()).readLiterals() {
		values = append(values, formatValue(v))
	}
	singleOperator, listOperator := " == ", " in ("
	if n.hasFlag(flagNegated) {
		singleOperator, listOperator = " != ", " not in ("
	}
	if len(values) == 1 {
		return singleOperator + values[0]
	}
	return listOperator + strings.Join(values, ", ") + ")"
}

func formatArea(n node) string {
	switch n.kind() {
	case kindCircle:
		center, radius := n.circle()
		return fmt.Sprintf("within(%s, %s, %s)", formatDegrees(center.Lat), formatDegrees(center.Lon), ScaleDistance.formatQuantity(radius))
	case kindBox:
		r := readRect(n.body())
		return fmt.Sprintf("box(%s, %s, %s, %s)", formatDegrees(r.south), formatDegrees(r.west), formatDegrees(r.north), formatDegrees(r.east))
	default:
		g := polygon(n.body())
		vertices := make([]string, g.edgeCount())
		for i := range vertices {
			v := g.vertex(i)
			vertices[i] = formatDegrees(v.Lat) + " " + formatDegrees(math.Remainder(v.Lon, 360))
		}
		return "polygon(" + strings.Join(vertices, ", ") + ")"
	}
}

// formatDegrees rounds x to hide the floating-point error from wrapping a longitude.
func formatDegrees(x float64) string { return formatFloat(math.Round(x*1e12)/1e12 + 0) }

func formatValue(v event.Value) string {
	switch v.Kind() {
	case event.KindText:
		return QuoteText(v.Text())
	case event.KindNumber:
		return formatFloat(v.Float())
	default:
		return v.String()
	}
}

// describeAttribute formats name for a message. The name "" is the position.
func describeAttribute(name string) string {
	if name == "" {
		return "the position"
	}
	return fmt.Sprintf("%.60q", name)
}

// QuoteName returns the attribute name in filter syntax, with backquotes if it needs them.
func QuoteName(name string) string {
	if name != "" && extractLeadingWord(name) == name {
		return name
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// QuoteText returns text as a quoted literal in filter syntax.
func QuoteText(text string) string {
	quoted := []byte{'"'}
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted = append(quoted, '\\', byte(r))
		case unicode.IsPrint(r):
			quoted = append(quoted, string(r)...)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				quoted = fmt.Appendf(quoted, `\u%04x`, unit)
			}
		}
	}
	return string(append(quoted, '"'))
}
