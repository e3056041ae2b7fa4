package match

import (
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// Pattern selects event types, which are sequences of dot-separated tokens. The wildcard * matches one
// token, and a final > matches one or more. Patterns are comparable. The zero Pattern selects nothing.
type Pattern struct{ text string }

// ParsePattern parses a pattern such as track.air, track.* or report.>.
func ParsePattern(text string) (Pattern, error) {
	if text == "" {
		return Pattern{}, errors.New("the type pattern is empty; use a pattern such as track.air or track.*, or > for every type")
	}
	for rest, more := text, true; more; {
		var token string
		token, rest, more = strings.Cut(rest, ".")
		switch {
		case token == ">" && more:
			return Pattern{}, fmt.Errorf("type pattern %.60q has a token after >; put > last, or use * to match one token", text)
		case isWildcard(token):
		case token == "":
			return Pattern{}, fmt.Errorf("type pattern %.60q has an empty token; remove the dot, or add * to match any one token", text)
		case strings.ContainsAny(token, "*>"):
			return Pattern{}, fmt.Errorf("type pattern %.60q has a wildcard inside a token; make the wildcard a separate token, as in track.*", text)
		case event.CheckType(token) != nil:
			return Pattern{}, fmt.Errorf("type pattern %.60q has a space, a control character or bytes that are not UTF-8; use a pattern such as track.air", text)
		}
	}
	return Pattern{text}, nil
}

func isWildcard(token string) bool { return token == "*" || token == ">" }

// String returns the text that p was parsed from.
func (p Pattern) String() string { return p.text }

// Matches reports whether p selects eventType.
func (p Pattern) Matches(eventType string) bool { return p.Covers(Pattern{eventType}) }

// RoutingKey returns p's routing key: the tokens before its first wildcard, or "" if it starts with one.
func (p Pattern) RoutingKey() string {
	if i := strings.IndexAny(p.text, "*>"); i >= 0 {
		return p.text[:max(i-1, 0)]
	}
	return p.text
}

// Covers reports whether p selects every type that q selects.
func (p Pattern) Covers(q Pattern) bool {
	return matchTokens(p, q, func(a, b string) (matches, matchesRest bool) {
		return a == ">" || a == b || a == "*" && b != ">", a == ">"
	})
}

// Overlaps reports whether some type is selected by both p and q.
func (p Pattern) Overlaps(q Pattern) bool {
	return matchTokens(p, q, func(a, b string) (matches, matchesRest bool) {
		return a == b || isWildcard(a) || isWildcard(b), a == ">" || b == ">"
	})
}

// matchTokens calls compare with corresponding tokens of p and q. It reports whether every
// pair matches, up to the end of both patterns or to a pair for which matchesRest is true.
func matchTokens(p, q Pattern, compare func(a, b string) (matches, matchesRest bool)) bool {
	for restOfP, restOfQ := p.text, q.text; restOfP != "" && restOfQ != ""; {
		var a, b string
		a, restOfP, _ = strings.Cut(restOfP, ".")
		b, restOfQ, _ = strings.Cut(restOfQ, ".")
		if matches, matchesRest := compare(a, b); !matches || matchesRest || restOfP == "" && restOfQ == "" {
			return matches
		}
	}
	return false
}

// EnumerateRoutingKeys yields the routing key of every pattern that could select eventType.
// For a.b, those are "", "a" and "a.b".
func EnumerateRoutingKeys(eventType string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(eventType) + 1 {
			if (i == 0 || i == len(eventType) || eventType[i] == '.') && !yield(eventType[:i]) {
				return
			}
		}
	}
}
