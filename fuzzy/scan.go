package fuzzy

import (
	"encoding/json/jsontext"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/event"
)

// scanner reads tokens on demand, because a token's type depends on its context: 10m can be a
// name or a distance. After the first error, it behaves as if it had reached the end of the text.
type scanner struct {
	text   string
	offset int
	err    *Error
}

// fail records an error at offset, unless there is an earlier error, and skips the rest of the text.
func (s *scanner) fail(offset int, format string, args ...any) {
	if s.err == nil {
		s.err = &Error{Column: utf8.RuneCountInString(s.text[:offset]) + 1, Message: fmt.Sprintf(format, args...)}
	}
	s.offset = len(s.text)
}

// failExpected fails at the next token, with a message that names expected, the actual token and remedy.
func (s *scanner) failExpected(expected, remedy string) {
	found := "the end of the filter"
	if word := s.peekWord(); word != "" {
		found = fmt.Sprintf("%.40q", word)
	} else if r, size := utf8.DecodeRuneInString(s.text[s.offset:]); size > 0 {
		found = strconv.Quote(string(r))
	}
	s.fail(s.offset, "expected %s but found %s; %s", expected, found, selectRemedy(s.text, s.offset, remedy))
}

// skipSpace skips whitespace and returns the offset of the next token.
func (s *scanner) skipSpace() int {
	for s.offset < len(s.text) && s.text[s.offset] == ' ' {
		s.offset++
	}
	if s.offset < len(s.text) && (s.text[s.offset] < ' ' || s.text[s.offset] >= utf8.RuneSelf) {
		s.offset = len(s.text) - len(strings.TrimLeftFunc(s.text[s.offset:], unicode.IsSpace))
	}
	return s.offset
}

// isNextOneOf reports whether the next token starts with one of characters, which must be ASCII.
func (s *scanner) isNextOneOf(characters string) bool {
	return s.skipSpace() < len(s.text) && strings.IndexByte(characters, s.text[s.offset]) >= 0
}

// acceptSymbol consumes symbol if it is next, and reports whether it was.
func (s *scanner) acceptSymbol(symbol string) bool {
	found := strings.HasPrefix(s.text[s.skipSpace():], symbol)
	if found {
		s.offset += len(symbol)
	}
	return found
}

func isNameRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' || r == '.' || r >= utf8.RuneSelf && unicode.IsMark(r)
}

// extractLeadingWord returns the longest prefix of text that is valid in an unquoted name.
func extractLeadingWord(text string) string {
	for i, r := range text {
		if !isNameRune(r) {
			return text[:i]
		}
	}
	return text
}

func (s *scanner) peekWord() string { return extractLeadingWord(s.text[s.skipSpace():]) }

// acceptKeyword consumes the next word if it equals keyword, ignoring case, and reports whether it did.
func (s *scanner) acceptKeyword(keyword string) bool {
	rest := s.text[s.skipSpace():]
	if len(rest) < len(keyword) || !strings.EqualFold(rest[:len(keyword)], keyword) || extractLeadingWord(rest[len(keyword):]) != "" {
		return false
	}
	s.offset += len(keyword)
	return true
}

// scanName consumes an attribute name, which may be in backquotes, and returns it folded.
func (s *scanner) scanName() string {
	start := s.skipSpace()
	if !s.acceptSymbol("`") {
		word := s.peekWord()
		if word == "" {
			s.failExpected("an attribute's name", "write a condition like altitude < 3000, with `backquotes` around a name that has special characters")
		}
		s.offset += len(word)
		return event.Fold(word)
	}
	for {
		end := strings.IndexByte(s.text[s.offset:], '`')
		if end < 0 {
			s.fail(start, "the name has no closing backquote; add one")
			return ""
		}
		s.offset += end + 1
		if !strings.HasPrefix(s.text[s.offset:], "`") {
			break
		}
		s.offset++
	}
	name := strings.ReplaceAll(s.text[start+1:s.offset-1], "``", "`")
	if name == "" {
		s.fail(start, "the attribute name is empty; put a name between the backquotes")
	}
	return event.Fold(name)
}

// scanQuotedText consumes a text literal and returns it unescaped. s.offset must be at the opening quote.
func (s *scanner) scanQuotedText() string {
	start, quote := s.offset, s.text[s.offset]
	var text strings.Builder
	s.offset++
	for {
		literalLength := strings.IndexAny(s.text[s.offset:], string([]byte{quote, '\\'}))
		if literalLength < 0 {
			s.fail(start, "the text has no closing quote; end it with %c", quote)
			return ""
		}
		text.WriteString(s.text[s.offset : s.offset+literalLength])
		s.offset += literalLength
		if s.text[s.offset] == quote {
			s.offset++
			return text.String()
		}
		text.WriteString(s.scanEscape())
	}
}

// scanEscape consumes a JSON escape sequence or \', and returns the character that it represents.
func (s *scanner) scanEscape() string {
	rest, size := s.text[s.offset:], 2
	if strings.HasPrefix(rest, `\'`) {
		s.offset += size
		return "'"
	}
	if strings.HasPrefix(rest, `\u`) {
		size = 6
		if len(rest) > 3 && rest[2]|0x20 == 'd' && strings.IndexByte("89abAB", rest[3]) >= 0 {
			size = 12 // a surrogate pair
		}
	}
	if size <= len(rest) {
		// AppendUnquote also rejects an unpaired surrogate.
		if text, err := jsontext.AppendUnquote(nil, `"`+rest[:size]+`"`); err == nil {
			s.offset += size
			return string(text)
		}
	}
	s.fail(s.offset, `invalid JSON escape or unpaired surrogate; write \\ for a backslash`)
	return ""
}

const numberStartCharacters = "0123456789+-."

// splitNumber splits text after its leading decimal number. digits is "" if there is none.
func splitNumber(text string) (digits, rest string) {
	skipCharacters := func(offset int, characters string, maxCount int) int {
		for ; maxCount > 0 && offset < len(text) && strings.IndexByte(characters, text[offset]) >= 0; maxCount-- {
			offset++
		}
		return offset
	}
	const decimal = "0123456789"
	start := skipCharacters(0, "+-", 1)
	end := skipCharacters(skipCharacters(skipCharacters(start, decimal, len(text)), ".", 1), decimal, len(text))
	if end == start || text[start:end] == "." {
		return "", text
	}
	if sign := skipCharacters(end, "eE", 1); sign > end {
		first := skipCharacters(sign, "+-", 1)
		if last := skipCharacters(first, decimal, len(text)); last > first {
			end = last
		}
	}
	return text[:end], text[end:]
}

// scanNumber consumes a number. It returns an integer if the literal is one that fits in an int64, and
// otherwise a float. expected and remedy are for the error message.
func (s *scanner) scanNumber(expected, remedy string) event.Value {
	start := s.skipSpace()
	digits, rest := splitNumber(s.text[start:])
	if digits == "" {
		s.failExpected(expected, remedy)
		return event.Integer(0)
	}
	if suffix := extractLeadingWord(rest); suffix != "" {
		s.fail(start, "%.40q is not a decimal number; omit any unit, or put text in quotes", digits+suffix)
		return event.Integer(0)
	}
	s.offset += len(digits)
	if !strings.ContainsAny(digits, ".eE") {
		if i, err := strconv.ParseInt(digits, 10, 64); err == nil {
			return event.Integer(i)
		}
	}
	f, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		s.fail(start, "%.40s is too large for a number; keep it below 1.8e308", digits)
	}
	return event.Number(f)
}

// scanQuantity consumes a number with an optional unit, or returns "" if no number is next.
// Whitespace may precede a known unit.
func (s *scanner) scanQuantity() string {
	start := s.skipSpace()
	digits, rest := splitNumber(s.text[start:])
	if digits == "" {
		return ""
	}
	unit := extractLeadingWord(rest)
	s.offset += len(digits) + len(unit)
	if unit != "" {
		return s.text[start:s.offset]
	}
	unit = s.peekWord()
	if isUnit(unit) {
		s.offset += len(unit)
		return digits + unit
	}
	return digits
}
