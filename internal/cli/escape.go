package cli

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// isTerminalControl reports whether r is a control character, a line or paragraph separator, or a
// bidirectional control, which reorders the text around it.
func isTerminalControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && (r == '\u2028' || r == '\u2029' || unicode.Is(unicode.Bidi_Control, r))
}

// escapeControls returns text as one line of valid UTF-8, with Go escape sequences for its terminal controls.
func escapeControls(text string) string {
	if rest := text[countSafePrefix(text):]; !strings.ContainsFunc(rest, isTerminalControl) && utf8.ValidString(rest) {
		return text
	}
	var escaped strings.Builder
	for _, r := range text {
		if isTerminalControl(r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// isSafeByte is true for the bytes that never need escaping: printable ASCII other than '"' and '\'.
var isSafeByte = func() (table [256]bool) {
	for c := ' '; c <= '~'; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

// countSafePrefix returns the number of leading bytes of text for which isSafeByte is true.
func countSafePrefix(text string) (length int) {
	for length < len(text) && isSafeByte[text[length]] {
		length++
	}
	return length
}
