package fuzzy

import (
	"math"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// convertToNanoseconds converts v to nanoseconds since 1970, and returns false unless it is a time or a distant time.
func convertToNanoseconds(v event.Value) (number, bool) {
	if v.Kind() == event.KindTime {
		return convertInteger(v.Int()), true
	}
	if t, ok := v.Distant(); ok {
		return convertTime(t), true
	}
	return number{}, false
}

// convertTime returns t in nanoseconds since 1970. It is exact even if that overflows an int64.
func convertTime(t time.Time) number {
	f := math.FMA(float64(t.Unix()), 1e9, float64(t.Nanosecond()))
	return number{f, t.Unix()*1e9 + int64(t.Nanosecond()) - wrapToInt64(f)}
}

// toTime is the inverse of convertTime.
func (n number) toTime() time.Time {
	seconds := int64(n.float / 1e9)
	return time.Unix(seconds, wrapToInt64(n.float)+n.remainder-seconds*1e9).UTC()
}

// wrapToInt64 returns the integer f modulo 2^64. Small differences between such results are exact.
func wrapToInt64(f float64) int64 {
	if math.Abs(f) < int64Limit {
		return int64(f)
	}
	return int64(f/1024) * 1024
}

// appendCanonicalDistantTimes appends the canonical text of each distant time in values. Events carry
// that form, and text is compared byte by byte.
func appendCanonicalDistantTimes(values []event.Value) []event.Value {
	for _, v := range values {
		if t, ok := v.Distant(); ok && event.Time(t) != v {
			values = append(values, event.Time(t))
		}
	}
	return values
}

// hasDistantTime reports whether s contains a distant time. It takes linear time.
func (s valueSet) hasDistantTime() bool {
	for i := range s.len() {
		if _, ok := event.Text(s.readEntry(i).text).Distant(); ok {
			return true
		}
	}
	return false
}
