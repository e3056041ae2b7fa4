package fuzzy

import (
	"cmp"
	"math"

	"github.com/fieldcast/fieldcast/event"
)

// number represents a float64 or an int64 exactly, as float + remainder.
type number struct {
	float     float64 // the nearest float64
	remainder int64   // the rounding error of float, for an integer above 2^53
}

const (
	exactIntegerLimit = 1 << 53 // float64 represents every integer below this exactly
	int64Limit        = 1 << 63 // math.MaxInt64 + 1
	maxDigits         = 18      // length limit of digit text
)

func convertInteger(i int64) number {
	f := float64(i)
	if f >= int64Limit {
		return number{f, i - math.MaxInt64 - 1}
	}
	return number{f, i - int64(f)}
}

// convertToNumber converts v, and returns false unless it is a number, an integer or digit text.
func convertToNumber(v event.Value) (number, bool) {
	switch v.Kind() {
	case event.KindNumber:
		return number{float: v.Float()}, true
	case event.KindInteger:
		return convertInteger(v.Int()), true
	default:
		i, ok := Digits(v.Text())
		return convertInteger(i), ok
	}
}

// Digits parses text as an integer, and returns false unless it consists of 1 to 18 digits.
func Digits(text string) (int64, bool) {
	if text == "" || len(text) > maxDigits {
		return 0, false
	}
	var i int64
	for _, c := range []byte(text) {
		if c < '0' || c > '9' {
			return 0, false
		}
		i = i*10 + int64(c-'0')
	}
	return i, true
}

func (n number) compare(m number) int {
	switch {
	case n.float < m.float:
		return -1
	case n.float > m.float:
		return 1
	default:
		return cmp.Compare(n.remainder, m.remainder)
	}
}

func (n number) subtract(m number) float64 {
	return n.float - m.float + float64(n.remainder-m.remainder)
}

// toInt64 returns n as an int64, and whether the conversion is exact.
func (n number) toInt64() (int64, bool) {
	if n.float == int64Limit && n.remainder < 0 {
		return math.MaxInt64 + (n.remainder + 1), true
	}
	if n.float < -int64Limit || n.float >= int64Limit {
		return 0, false
	}
	i := int64(n.float)
	return i + n.remainder, float64(i) == n.float
}

// toKey returns the canonical value of n: an integer if possible, or else a float.
func (n number) toKey() event.Value {
	if i, ok := n.toInt64(); ok {
		return event.Integer(i)
	}
	return event.Number(n.float)
}

// toAngle wraps n into [0, 360).
func (n number) toAngle() float64 {
	if n.float >= 0 && n.float < 360 {
		return n.float
	}
	return math.Mod(math.Mod(n.float, 360)+float64(n.remainder%360)+720, 360)
}
