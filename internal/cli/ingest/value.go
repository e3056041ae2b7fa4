package ingest

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/event"
)

// inferValue parses text that has no declared kind as a number, a time, a boolean or else text.
// decimalSeparator is as in [TableOptions].
func inferValue(text string, decimalSeparator byte) event.Value {
	if v, ok := parseSimpleNumber(text, decimalSeparator); ok {
		return v
	}
	if v, ok := parseLocalizedNumber(text, decimalSeparator); ok && !isZeroPadded(text) {
		return v
	}
	if v, ok := parseRFC3339(text); ok {
		return v
	}
	if v, ok := parseBool(text); ok {
		return v
	}
	return event.Text(text)
}

// parseAsKind parses text as the declared kind. For KindTime it returns text, which the enricher parses.
// For KindInteger it returns a floating-point number if text has a fraction.
func parseAsKind(kind event.Kind, text string, decimalSeparator byte) (event.Value, bool) {
	switch kind {
	case event.KindNumber:
		v, ok := parseLocalizedNumber(text, decimalSeparator)
		return event.Number(v.Float()), ok
	case event.KindInteger:
		v, ok := parseLocalizedNumber(text, decimalSeparator)
		if f := v.Float(); v.Kind() == event.KindNumber && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
			v = event.Integer(int64(f))
		}
		return v, ok
	case event.KindBool:
		if text == "0" || text == "1" {
			return event.Bool(text == "1"), true
		}
		return parseBool(text)
	default:
		return event.Text(text), true
	}
}

func parseBool(text string) (event.Value, bool) {
	isTrue := len(text) == 4 && strings.EqualFold(text, "true")
	return event.Bool(isTrue), isTrue || len(text) == 5 && strings.EqualFold(text, "false")
}

func isDigit(c byte) bool { return c-'0' < 10 }

// isAllDigits reports whether text consists of one or more ASCII digits.
func isAllDigits(text string) bool {
	for i := range len(text) {
		if !isDigit(text[i]) {
			return false
		}
	}
	return text != ""
}

// isZeroPadded reports whether text is digits with a leading zero, such as the code 0035.
func isZeroPadded(text string) bool { return len(text) > 1 && text[0] == '0' && isAllDigits(text) }

// isNullMarker reports whether text is a conventional notation for a missing number:
// NA, N/A, NaN, null, only dashes, or empty.
func isNullMarker(text string) bool {
	if len(text) <= 4 && text != "" && text[0]|0x20 == 'n' {
		return strings.EqualFold(text, "NA") || strings.EqualFold(text, "N/A") ||
			strings.EqualFold(text, "NaN") || strings.EqualFold(text, "null")
	}
	rest := strings.TrimLeft(text, "-")
	return rest == "" || rest[0] >= utf8.RuneSelf && strings.TrimLeft(rest, "-–—") == ""
}

var powersOfTen = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}

// parseSimpleNumber is the fast path for the most common numbers: an optional minus sign, then up to
// 15 characters, which are digits without a redundant leading zero and at most one decimalSeparator.
func parseSimpleNumber(text string, decimalSeparator byte) (event.Value, bool) {
	if decimalSeparator == 0 {
		decimalSeparator = '.'
	}
	digits := strings.TrimPrefix(text, "-")
	if digits == "" || len(digits) >= len(powersOfTen) {
		return event.Value{}, false
	}
	integerLength, mantissa := 0, int64(0)
	for ; integerLength < len(digits) && isDigit(digits[integerLength]); integerLength++ {
		mantissa = mantissa*10 + int64(digits[integerLength]-'0')
	}
	sign := int64(1 - 2*(len(text)-len(digits))) // -1 if a minus sign was trimmed
	switch {
	case integerLength == 0 || integerLength > 1 && digits[0] == '0':
		return event.Value{}, false
	case integerLength == len(digits):
		return event.Integer(sign * mantissa), true
	case digits[integerLength] != decimalSeparator || integerLength+1 == len(digits):
		return event.Value{}, false
	}
	fraction := digits[integerLength+1:]
	for i := range len(fraction) {
		if !isDigit(fraction[i]) {
			return event.Value{}, false
		}
		mantissa = mantissa*10 + int64(fraction[i]-'0')
	}
	// Both operands are exact, so the quotient is correctly rounded.
	return event.Number(float64(sign) * float64(mantissa) / powersOfTen[len(fraction)]), true
}

// parseNumber parses a decimal number. An exponent requires a sign or a preceding decimal point, so that
// a hexadecimal ID such as 398e49 is rejected. So is an integer that overflows an int64, which would be rounded.
func parseNumber(text string) (event.Value, bool) {
	if v, ok := parseSimpleNumber(text, '.'); ok {
		return v, true
	}
	start := 0
	if text != "" && (text[0] == '-' || text[0] == '+') {
		start++
	}
	end, pointCount := start, 0 // text[start:end] is the mantissa
	for ; end < len(text) && (isDigit(text[end]) || text[end] == '.' && pointCount == 0); end++ {
		if text[end] == '.' {
			pointCount++
		}
	}
	switch {
	case end-start == pointCount: // no digits
		if rest, ok := strings.CutPrefix(text, "−"); ok { // U+2212 MINUS SIGN
			return parseNumber("-" + rest)
		}
		return event.Value{}, false
	case end < len(text):
		if text[end]|0x20 != 'e' {
			return event.Value{}, false
		}
		exponent := strings.TrimLeft(text[end+1:], "+-")
		hasExponentSign := len(exponent) < len(text[end+1:])
		if !isAllDigits(exponent) || pointCount == 0 && !hasExponentSign {
			return event.Value{}, false
		}
	case pointCount == 0:
		i, err := strconv.ParseInt(text, 10, 64)
		return event.Integer(i), err == nil
	}
	f, err := strconv.ParseFloat(text, 64)
	return event.Number(f), err == nil
}

var (
	commaGroupedPattern       = regexp.MustCompile(`^[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$`)
	pointGroupedPattern       = regexp.MustCompile(`^[-+−]?[1-9]\d{0,2}([. \x{a0}\x{202f}]\d{3})+(,\d*)?$`)
	thousandsSeparatorRemover = strings.NewReplacer(".", "", " ", "", "\u00a0", "", "\u202f", "")
)

// parseLocalizedNumber is parseNumber with the decimal and thousands separators that decimalSeparator selects.
func parseLocalizedNumber(text string, decimalSeparator byte) (event.Value, bool) {
	if text == "" || !isDigit(text[len(text)-1]) && text[len(text)-1] != '.' {
		return event.Value{}, false
	}
	switch decimalSeparator {
	case '.':
		if strings.Contains(text, ",") && commaGroupedPattern.MatchString(text) {
			text = strings.ReplaceAll(text, ",", "")
		}
	case ',':
		if strings.ContainsAny(text, ". \u00a0\u202f") {
			if !pointGroupedPattern.MatchString(text) {
				return event.Value{}, false
			}
			text = thousandsSeparatorRemover.Replace(text)
		}
		if strings.HasPrefix(text, ",") || strings.HasSuffix(text, ",") {
			return event.Value{}, false
		}
		text = strings.Replace(text, ",", ".", 1)
	}
	return parseNumber(text)
}

// isNumberWithComma reports whether text contains a comma and is a number with either decimal separator.
func isNumberWithComma(text string) bool {
	if !strings.Contains(text, ",") {
		return false
	}
	_, okWithDecimalComma := parseLocalizedNumber(text, ',')
	_, okWithDecimalPoint := parseLocalizedNumber(text, '.')
	return okWithDecimalComma || okWithDecimalPoint
}
