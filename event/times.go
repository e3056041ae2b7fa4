package event

import (
	"math"
	"strings"
	"time"
)

// Time returns a time value. If [TimeFits] is false for t, it returns RFC 3339 text instead, which filters
// still compare as a time (see [Value.Distant]). Brokers reject a time whose year RFC 3339 cannot represent.
func Time(t time.Time) Value {
	if !TimeFits(t) {
		for _, candidate := range [...]time.Time{t.UTC(), t} {
			if text, err := candidate.MarshalText(); err == nil {
				return Text(string(text))
			}
		}
	}
	return UnixNano(toUnixNanos(t))
}

// outOfRangeNanos represents a time that overflows int64 nanoseconds, so that the event is rejected
// instead of carrying a wrong time.
const outOfRangeNanos = math.MinInt64

// TimeFits reports whether t is in the years 1678 to 2261, which an event can hold as nanoseconds.
func TimeFits(t time.Time) bool {
	const start, end = -9214560000, 9214646400 // the Unix times of 1678-01-01 and 2262-01-01
	return t.Unix() >= start && t.Unix() < end
}

func toUnixNanos(t time.Time) int64 {
	if !TimeFits(t) {
		return outOfRangeNanos
	}
	return t.UnixNano()
}

// Distant parses v and returns true if v is RFC 3339 text for a time outside the years 1678 to 2261.
func (v Value) Distant() (time.Time, bool) {
	t, ok := ParseTime(v.text)
	return t, ok && !TimeFits(t)
}

// ParseTime parses RFC 3339 text. "T" and "Z" may be in either case, and "T" may be a space.
// It rejects most other text without allocating.
func ParseTime(text string) (time.Time, bool) {
	n := len(text)
	if n < 20 || text[4] != '-' || text[13] != ':' || text[19] == ',' || text[n-1]|0x20 != 'z' && (n < 25 || text[n-3] != ':') {
		return time.Time{}, false
	}
	if text[10] != 'T' || text[n-1] == 'z' {
		text = strings.ToUpper(strings.Replace(text, " ", "T", 1))
	}
	t, err := time.Parse(time.RFC3339, text)
	return t, err == nil
}
