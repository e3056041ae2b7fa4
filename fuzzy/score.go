package fuzzy

import (
	"math"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// scoreEpsilon is the rounding allowance when comparing a score with the threshold, or a membership with its min.
const scoreEpsilon = 1e-9

// Score returns the highest score among the groups that e matches, or 0 and false if it matches none.
// It does not allocate.
func (f *Filter) Score(e *event.Event) (score float64, matched bool) {
	minScore := f.Threshold() - scoreEpsilon
	for group := range f.root().children {
		if groupScore, ok := f.scoreGroup(group, e); ok && groupScore >= minScore {
			score, matched = max(score, groupScore), true
			if groupScore == 1 {
				break
			}
		}
	}
	return score, matched
}

// scoreGroup returns the score of group for e. It returns false if a hard term is false or a membership is below its min.
func (f *Filter) scoreGroup(group node, e *event.Event) (float64, bool) {
	var mean weightedMean
	for term := range group.children {
		membership := f.computeMembership(term, e)
		if !term.acceptsMembership(membership) {
			return 0, false
		}
		mean.addTerm(term, membership)
	}
	return mean.computeScore(), true
}

// acceptsMembership reports whether a group can match when its term n has the given membership.
func (n node) acceptsMembership(membership float64) bool {
	return membership == 1 || n.hasFlag(flagSoft) && membership >= n.minMembership()-scoreEpsilon
}

// weightedMean accumulates the weighted mean of a group's soft term memberships.
type weightedMean struct{ weightedSum, totalWeight float64 }

func (m *weightedMean) addTerm(term node, membership float64) {
	if term.hasFlag(flagSoft) {
		w := term.weight()
		m.weightedSum += float64(w * membership) // the conversion prevents a fused multiply-add, so all CPUs compute the same score
		m.totalWeight += w
	}
}

func (m *weightedMean) computeScore() float64 {
	if m.totalWeight == 0 {
		return 1
	}
	return m.weightedSum / m.totalWeight
}

func (f *Filter) computeMembership(term node, e *event.Event) float64 {
	if !term.hasTolerance() {
		if f.evaluateCondition(term, e) {
			return 1
		}
		return 0
	}
	a, tolerance, shape := f.attributes[term.attributeIndex()], term.tolerance(), term.shape()
	if term.isArea() {
		lat, lon, ok := a.readPosition(e)
		if !ok {
			return 0
		}
		limit := math.Inf(1)
		if shape <= Smooth { // Linear and Smooth are 0 beyond the tolerance, so the search can stop there
			limit = tolerance
		}
		return shape.computeMembership(term.computeMetersTo(LatLon{lat, lon}, limit, f.lookupEdgeTree(term)) / tolerance)
	}
	x, ok := term.convertToRangeValue(a.readValue(e))
	if !ok {
		return 0
	}
	return shape.computeMembership(term.computeRangeDistance(x) / tolerance)
}

// evaluateCondition reports whether the condition n is true for e. It ignores n's soft parameters.
func (f *Filter) evaluateCondition(n node, e *event.Event) bool {
	if n.isCompound() {
		// Short-circuit: "and" stops at a false child, "or" and "not" at a true one.
		for child := range n.children {
			if isTrue := f.evaluateCondition(child, e); isTrue != (n.kind() == kindAnd) {
				return n.kind() == kindOr
			}
		}
		return n.kind() != kindOr
	}
	a := f.attributes[n.attributeIndex()]
	if n.isArea() {
		lat, lon, ok := a.readPosition(e)
		return ok && n.containsPoint(LatLon{lat, lon}, f.lookupEdgeTree(n))
	}
	switch v := a.readValue(e); n.kind() {
	case kindRange:
		x, ok := n.convertToRangeValue(v)
		return ok && n.rangeContains(x)
	case kindSet:
		found, isComparable := valueSet(n.body()).findValue(v, n.hasFlag(flagAngle))
		isComparable = isComparable || v.Kind() == event.KindTime && f.isDistantTimeSet(n)
		return isComparable && found != n.hasFlag(flagNegated) && !n.isUnknownAngle(v)
	case kindPrefix:
		return v.Kind() == event.KindText && strings.HasPrefix(v.Text(), n.body())
	case kindContains:
		return v.Kind() == event.KindText && strings.Contains(v.Text(), n.body())
	default:
		return v.Kind() != event.KindAbsent
	}
}

// isUnknownAngle reports whether n tests an angle and v is its [Angle.Unknown] sentinel.
func (n node) isUnknownAngle(v event.Value) bool {
	if !n.hasFlag(flagAngle) || n.unknownAngle() == 0 {
		return false
	}
	x, ok := convertToNumber(v)
	return ok && x.float == n.unknownAngle()
}

// convertToRangeValue converts v to the units of the range n. It returns false if n cannot compare v.
func (n node) convertToRangeValue(v event.Value) (number, bool) {
	if n.hasFlag(flagTime) {
		return convertToNanoseconds(v)
	}
	x, ok := convertToNumber(v)
	if n.hasFlag(flagAngle) {
		return number{float: x.toAngle()}, ok && !n.isUnknownAngle(v)
	}
	return x, ok
}

// rangeContains reports whether x is in the range n.
func (n node) rangeContains(x number) bool {
	lo, hi := n.bounds()
	orderToLo, orderToHi := x.compare(lo), hi.compare(x)
	if n.hasFlag(flagAngle) && lo.float > hi.float {
		return orderToLo >= 0 || orderToHi >= 0
	}
	return (orderToLo > 0 || orderToLo == 0 && !n.hasFlag(flagOpenLo)) && (orderToHi > 0 || orderToHi == 0 && !n.hasFlag(flagOpenHi))
}

// computeRangeDistance returns the distance from the range n to x, which is 0 inside the range.
func (n node) computeRangeDistance(x number) float64 {
	if n.hasFlag(flagAngle) {
		if n.rangeContains(x) {
			return 0
		}
		from, to := n.arcBounds()
		return min(math.Abs(math.Remainder(x.float-from, 360)), math.Abs(math.Remainder(x.float-to, 360)))
	}
	lo, hi := n.bounds()
	return max(0, lo.subtract(x), x.subtract(hi))
}

// arcBounds returns the bounds of the angle range n, in clockwise order. The range crosses 0 if from > to.
func (n node) arcBounds() (from, to float64) {
	lo, hi := n.bounds()
	return max(lo.float, 0), min(hi.float, 360)
}
