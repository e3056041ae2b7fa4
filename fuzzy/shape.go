package fuzzy

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// Shape is the function by which a soft term's membership decreases with distance.
type Shape uint8

// The shapes.
const (
	Linear Shape = iota
	Smooth
	Gauss
	Cauchy
)

var shapeNames = []string{"linear", "smooth", "gauss", "cauchy"}

func (s Shape) String() string { return shapeNames[s] }

// ParseShape returns the Shape called name, ignoring case.
func ParseShape(name string) (Shape, error) {
	i := slices.Index(shapeNames, event.Fold(name))
	if i < 0 {
		return 0, fmt.Errorf("unknown shape %.40q; use one of %s", name, strings.Join(shapeNames, ", "))
	}
	return Shape(i), nil
}

// computeMembership returns the membership at x, which is the distance divided by the tolerance.
func (s Shape) computeMembership(x float64) float64 {
	switch s {
	case Linear:
		return max(0, 1-x)
	case Smooth:
		return (1 + math.Cos(math.Pi*min(x, 1))) / 2
	case Gauss:
		return math.Exp(-x * x / 2)
	default:
		return 1 / (1 + float64(x*x))
	}
}

// computeReach is the inverse of computeMembership. alpha must be in [0, 1].
func (s Shape) computeReach(alpha float64) float64 {
	switch s {
	case Linear:
		return 1 - alpha
	case Smooth:
		return math.Acos(2*alpha-1) / math.Pi
	case Gauss:
		return math.Sqrt(math.Abs(2 * math.Log(alpha)))
	default:
		return math.Sqrt((1 - alpha) / alpha)
	}
}
