package fuzzy

import (
	"cmp"
	"math"
	"slices"

	"github.com/fieldcast/fieldcast/event"
)

// boxEpsilon is subtracted from thresholds and minimum memberships when computing boxes. It exceeds
// scoreEpsilon by more than any rounding error in a score.
const boxEpsilon = scoreEpsilon + 1e-10

// Boxes returns boxes such that every matching event is inside at least one. They may overlap, and
// there are none if no event can match. Their total size is at most proportional to the filter's size.
func (f *Filter) Boxes() []Box {
	var boxes []Box
	for group := range f.root().children {
		if boxes == nil {
			boxes = f.computeGroupBoxes(group)
		} else {
			boxes = append(boxes, f.computeGroupBoxes(group)...)
		}
	}
	return unionBoxes(boxes)
}

// sumWeights returns the total weight of the soft terms in the group n, or 0 if it has none.
func (n node) sumWeights() float64 {
	var mean weightedMean
	for term := range n.children {
		mean.addTerm(term, 0)
	}
	return mean.totalWeight
}

// computeAlphaCut returns the lowest membership that the soft term can have in a match, after
// subtracting epsilon from the threshold and from the term's min. totalWeight is the sum over
// its group. If the result is not positive, the term is not required.
func (f *Filter) computeAlphaCut(term node, totalWeight, epsilon float64) float64 {
	return max(term.minMembership()-epsilon, 1-(1-f.Threshold()+epsilon)*totalWeight/term.weight())
}

// computeReach returns the distance at which the membership of the soft term n decreases to alpha.
func (n node) computeReach(alpha float64) float64 {
	if !n.hasTolerance() {
		return 0
	}
	return n.tolerance() * n.shape().computeReach(alpha)
}

// computeGroupBoxes returns boxes that cover every event that group matches.
func (f *Filter) computeGroupBoxes(group node) []Box {
	totalWeight := group.sumWeights()
	factors := make([][]Box, 0, 8)
	isBounded, isNarrow := false, false // whether a required soft term limits a value, and whether narrowly
	for term := range group.children {
		if !term.hasFlag(flagSoft) {
			factors = append(factors, f.computeConditionBoxes(term, 0))
		} else if alpha := f.computeAlphaCut(term, totalWeight, boxEpsilon); alpha > 0 {
			boxes := f.computeConditionBoxes(term, term.computeReach(alpha))
			factors = append(factors, boxes)
			isBounded = isBounded || computeBreadth(boxes) < breadthPresence
			isNarrow = isNarrow || computeBreadth(boxes) == breadthNarrow
		}
	}
	if totalWeight > 0 && !isNarrow {
		if boxes, ok := f.computeAnyTermBoxes(group, totalWeight); ok && (!isBounded || computeBreadth(boxes) == breadthNarrow) {
			factors = append(factors, boxes)
		}
	}
	boxes := intersectBoxes(factors, len(group))
	for i := range boxes {
		boxes[i].Exact = boxes[i].Exact && totalWeight == 0
	}
	return boxes
}

// computeAnyTermBoxes bounds a group in which no single soft term is both required and selective.
// In a match, any subset of terms with weight share W has a term with a membership of at least
// 1 - (1 - threshold) / W, so the union of the subset's boxes covers all matches. The function
// selects a small subset of narrow terms, and returns false if no subset has enough weight.
func (f *Filter) computeAnyTermBoxes(group node, totalWeight float64) ([]Box, bool) {
	type candidate struct {
		term    node
		breadth int
	}
	var candidates []candidate
	for term := range group.children {
		if term.hasFlag(flagSoft) {
			if b := computeBreadth(f.computeConditionBoxes(term, 0)); b < breadthUnconstrained {
				candidates = append(candidates, candidate{term, b})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.breadth, b.breadth), cmp.Compare(b.term.weight(), a.term.weight()))
	})
	const sufficientAlpha = 0.05 // closer to 0, the reach of a gauss or cauchy term is too large to be selective
	var alpha, selectedWeight float64
	for i, c := range candidates {
		if alpha >= sufficientAlpha || alpha > 0 && c.breadth > candidates[i-1].breadth {
			candidates = candidates[:i]
			break
		}
		selectedWeight += c.term.weight()
		alpha = 1 - (1-f.Threshold()+boxEpsilon)*totalWeight/selectedWeight
	}
	if alpha <= 0 {
		return nil, false
	}
	var boxes []Box
	for _, c := range candidates {
		boxes = append(boxes, f.computeConditionBoxes(c.term, c.term.computeReach(max(alpha, c.term.minMembership()-boxEpsilon)))...)
	}
	return unionBoxes(boxes), true
}

// computeConditionBoxes returns boxes that cover every value at most reach from the condition n.
// In the result, Exact means that the condition is true everywhere in the box.
func (f *Filter) computeConditionBoxes(n node, reach float64) []Box {
	if n.kind() == kindNot {
		return []Box{{}}
	}
	if n.isCompound() {
		var parts [][]Box
		for child := range n.children {
			parts = append(parts, f.computeConditionBoxes(child, 0))
		}
		if n.kind() == kindAnd {
			return intersectBoxes(parts, len(n))
		}
		return unionBoxes(slices.Concat(parts...))
	}
	name := f.attributes[n.attributeIndex()].name
	switch k := n.kind(); {
	case n.isArea():
		return computeAreaBoxes(n, name, reach)
	case k == kindRange && n.hasFlag(flagAngle):
		from, to := n.arcBounds()
		return computeArcBoxes(name, from, to, reach)
	case k == kindRange:
		return computeRangeBoxes(n, name, reach)
	case k == kindSet && !n.hasFlag(flagNegated):
		return computeSetBoxes(n, name)
	case k == kindPrefix && n.body() != "":
		return newSingleConstraintBoxes(Constraint{Axis: Axis{AxisText, name}, Op: OpPrefix, Text: n.body()}, true)
	case k == kindContains && n.body() != "":
		return newSingleConstraintBoxes(Constraint{Axis: Axis{AxisText, name}, Op: OpSubstring, Text: n.body()}, true)
	default:
		return newSingleConstraintBoxes(Constraint{Axis: Axis{AxisKey, name}, Op: OpPresent}, k == kindHas)
	}
}

func newSingleConstraintBoxes(c Constraint, exact bool) []Box {
	return []Box{{Constraints: []Constraint{c}, Exact: exact}}
}

func computeRangeBoxes(n node, name string, reach float64) []Box {
	lo, hi := n.bounds()
	c := Constraint{Axis: Axis{AxisNumber, name}, Lo: lo.float, Hi: hi.float}
	if n.hasFlag(flagTime) {
		c.Axis.Kind = AxisTime
	}
	// Above 2^53, several integers round to the same coordinate.
	isExactBound := func(x float64) bool { return math.Abs(x) < exactIntegerLimit || math.IsInf(x, 0) }
	exact := !n.hasTolerance() && isExactBound(c.Lo) && isExactBound(c.Hi)
	switch {
	case n.hasTolerance():
		const roundingMargin = 1e-15
		c.Lo -= reach + (reach+math.Abs(c.Lo))*roundingMargin + math.SmallestNonzeroFloat64
		c.Hi += reach + (reach+math.Abs(c.Hi))*roundingMargin + math.SmallestNonzeroFloat64
	case exact && n.hasFlag(flagOpenLo):
		c.Lo = math.Nextafter(c.Lo, c.Hi)
	case exact && n.hasFlag(flagOpenHi):
		c.Hi = math.Nextafter(c.Hi, c.Lo)
	}
	return newSingleConstraintBoxes(c, exact)
}

// computeArcBoxes covers the clockwise arc between from and to, extended by reach. It splits an arc that crosses 0.
func computeArcBoxes(name string, from, to, reach float64) []Box {
	newAngleBoxes := func(lo, hi float64) []Box {
		return newSingleConstraintBoxes(Constraint{Axis: Axis{AxisAngle, name}, Lo: lo, Hi: hi}, false)
	}
	if from > to {
		to += 360
	}
	const roundingMargin = 1e-12
	from, to = from-reach-roundingMargin, to+reach+roundingMargin
	switch {
	case to-from >= 360:
		return newAngleBoxes(0, 360)
	case from < 0:
		return append(newAngleBoxes(0, to), newAngleBoxes(from+360, 360)...)
	case to >= 360:
		return append(newAngleBoxes(0, to-360), newAngleBoxes(min(from, 360), 360)...)
	default:
		return newAngleBoxes(from, to)
	}
}

func computeSetBoxes(n node, name string) []Box {
	s := valueSet(n.body())
	var arcs []Box
	keys := make([]event.Value, 0, s.len())
	for i := range s.len() {
		e := s.readEntry(i)
		_, isDigitText := Digits(e.text)
		switch x, isNumeric := convertToNumber(e.toValue()); {
		case isNumeric && n.hasFlag(flagAngle):
			arcs = append(arcs, newSingleConstraintBoxes(Constraint{Axis: Axis{AxisAngle, name}, Lo: x.toAngle(), Hi: x.toAngle()}, false)...)
		case isDigitText, e.tag == tagDigits && s.contains(setEntry{tag: tagInteger, bits: e.bits}):
			// Another entry yields the same key.
		default:
			keys = append(keys, e.toValue())
		}
	}
	if len(keys) == 0 {
		return arcs
	}
	// A box for digit text is not exact: "0035" and "35" have the same key, but the set may contain only one.
	return append(newSingleConstraintBoxes(Constraint{Axis: Axis{AxisKey, name}, Op: OpKeys, Keys: keys}, !s.hasTag(tagDigits)), arcs...)
}

// computeAreaBoxes covers the area n, extended by reach meters. It splits a box that crosses the antimeridian.
func computeAreaBoxes(n node, name string, reach float64) []Box {
	var r rect
	exact := n.kind() == kindBox && !n.hasTolerance()
	if exact {
		r = readRect(n.body())
	} else {
		r = n.computeBoundingRect(reach)
	}
	latitudes := Constraint{Axis: Axis{AxisLatitude, name}, Lo: r.south, Hi: r.north}
	newBox := func(west, east float64) Box {
		return Box{Constraints: []Constraint{latitudes, {Axis: Axis{AxisLongitude, name}, Lo: west, Hi: east}}, Exact: exact}
	}
	if r.west > r.east {
		return []Box{newBox(r.west, 180), newBox(-180, r.east)}
	}
	return []Box{newBox(r.west, r.east)}
}
