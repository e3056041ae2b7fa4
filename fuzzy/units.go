package fuzzy

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// Scale is the kind of quantity that a tolerance measures.
type Scale uint8

// The scales.
const (
	ScaleNumber   Scale = iota // the attribute's own unit
	ScaleTime                  // a duration, such as 30m
	ScaleDistance              // a distance with its unit, such as 15km
)

func (s Scale) exampleTolerance() string { return [...]string{"500", "30m", "15km"}[s] }

func (n node) scale() Scale {
	switch {
	case n.isArea():
		return ScaleDistance
	case n.hasFlag(flagTime):
		return ScaleTime
	default:
		return ScaleNumber
	}
}

type distanceUnit struct {
	name   string
	meters float64
}

var distanceUnits = []distanceUnit{{"km", 1000}, {"m", 1}, {"nm", 1852}, {"mi", 1609.344}, {"ft", 0.3048}}

const day = 24 * time.Hour

// lookupMetersPerUnit returns 0 if unit is not a distance unit.
func lookupMetersPerUnit(unit string) float64 {
	for _, u := range distanceUnits {
		if strings.EqualFold(u.name, unit) {
			return u.meters
		}
	}
	return 0
}

func isUnit(word string) bool {
	return lookupMetersPerUnit(word) > 0 || slices.Contains([]string{"ns", "us", "ms", "s", "h", "d"}, event.Fold(word))
}

// parseQuantity converts text to meters, nanoseconds or the attribute's own unit, depending on s.
func (s Scale) parseQuantity(text string) (float64, error) {
	digits, unit := splitNumber(text)
	x, err := strconv.ParseFloat(digits, 64)
	switch s {
	case ScaleDistance:
		if digits == "" || lookupMetersPerUnit(unit) == 0 {
			return 0, fmt.Errorf("%.40q is not a distance; give a number and its unit (m, km, nm, mi or ft), as in 15km", text)
		}
		x *= lookupMetersPerUnit(unit)
	case ScaleTime:
		days, rest := 0.0, event.Fold(text)
		if after, ok := strings.CutPrefix(event.Fold(unit), "d"); ok {
			days, rest = x, "0s"+after
		}
		d, durationErr := time.ParseDuration(rest)
		if durationErr != nil || digits == "" {
			return 0, fmt.Errorf("%.40q is not a duration; give a number and its unit (ms, s, m, h or d), as in 30m or 1h30m", text)
		}
		x = days*float64(day) + float64(d)
	default:
		if digits == "" || unit != "" {
			return 0, fmt.Errorf("%.40q is not a plain number; give it in the attribute's own unit, as in 500", text)
		}
	}
	if err != nil || math.IsInf(x, 0) {
		return 0, fmt.Errorf("%.40q overflows a 64-bit float; use a smaller value", text)
	}
	return x, nil
}

// ParseTolerance converts text, which follows a "~", to meters, nanoseconds or the attribute's own unit.
// The tolerance must be positive.
func (s Scale) ParseTolerance(text string) (float64, error) {
	tolerance, err := s.parseQuantity(text)
	if err == nil && tolerance <= 0 {
		return 0, fmt.Errorf("the tolerance is %.40s; make it positive, or omit it for an exact condition", text)
	}
	return tolerance, err
}

// formatQuantity is the inverse of parseQuantity.
func (s Scale) formatQuantity(x float64) string {
	switch s {
	case ScaleDistance:
		shortest := formatFloat(x) + "m"
		for _, u := range slices.Backward(distanceUnits) {
			if n := roundSignificant(x/u.meters, 12); n >= 1 && n*u.meters == x && len(formatFloat(n)+u.name) <= len(shortest) {
				shortest = formatFloat(n) + u.name
			}
		}
		return shortest
	case ScaleTime:
		if x >= int64Limit || x > float64(day) && math.Mod(x, float64(day)) == 0 {
			return formatFloat(x/float64(day)) + "d"
		}
		text := time.Duration(x).String()
		return strings.Replace(strings.Replace(text, "m0s", "m", 1), "h0m", "h", 1)
	default:
		return formatFloat(x)
	}
}

func formatFloat(x float64) string {
	if magnitude := math.Abs(x); magnitude >= exactIntegerLimit || magnitude > 0 && magnitude < 1e-6 {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}

// roundSignificant rounds x to the given count of significant digits.
func roundSignificant(x float64, digits int) float64 {
	// The only possible error is overflow, which yields the correctly signed infinity.
	r, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', digits, 64), 64)
	return r
}
