package fuzzy

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// A []Box represents the union of its boxes. A result that would exceed one of these limits is
// replaced by a superset, whose Exact field is false.
const (
	maxBoxConstraints = 32 // constraints in one box
	maxProductBoxes   = 32 // boxes in the Cartesian product of several unions
)

// Breadth levels rank a list of boxes by its least selective box. A lower level excludes more events.
const (
	breadthNarrow        = iota // every box has a key list, a text constraint or a finite range
	breadthHalfOpen             // some box has at best a range with one infinite bound
	breadthPresence             // some box only requires attributes to be present
	breadthUnconstrained        // some box contains every event
)

// computeBreadth returns the breadth level of the least selective box in boxes.
func computeBreadth(boxes []Box) int {
	widest := breadthNarrow
	for _, box := range boxes {
		boxBreadth := breadthUnconstrained
		for _, c := range box.Constraints {
			switch {
			case c.Op == OpPresent:
				boxBreadth = min(boxBreadth, breadthPresence)
			case math.IsInf(c.Lo, 0) || math.IsInf(c.Hi, 0):
				boxBreadth = min(boxBreadth, breadthHalfOpen)
			default:
				boxBreadth = breadthNarrow
			}
		}
		widest = max(widest, boxBreadth)
	}
	return widest
}

func countConstraintsAndKeys(boxes []Box) int {
	count := 0
	for _, box := range boxes {
		for _, c := range box.Constraints {
			count += 1 + len(c.Keys)
		}
	}
	return count
}

// unionBoxes simplifies a union. It merges the boxes that consist of one key list on the same axis.
// If a box is unconstrained, it returns only that box.
func unionBoxes(boxes []Box) []Box {
	if len(boxes) < 2 {
		return boxes
	}
	var joined []Box
	keyListIndexes := map[Axis]int{} // index in joined of each axis's key list
	for _, box := range boxes {
		if len(box.Constraints) == 0 {
			return []Box{box}
		}
		if c := box.Constraints[0]; len(box.Constraints) == 1 && c.Op == OpKeys {
			if i, ok := keyListIndexes[c.Axis]; ok {
				list := &joined[i].Constraints[0]
				list.Keys = append(list.Keys, c.Keys...)
				joined[i].Exact = joined[i].Exact && box.Exact
				continue
			}
			c.Keys = slices.Clone(c.Keys)
			keyListIndexes[c.Axis] = len(joined)
			box.Constraints = []Constraint{c}
		}
		joined = append(joined, box)
	}
	for _, i := range keyListIndexes {
		list := &joined[i].Constraints[0]
		list.Keys = deduplicateKeys(list.Keys)
	}
	return joined
}

// deduplicateKeys removes duplicates from keys in place.
func deduplicateKeys(keys []event.Value) []event.Value {
	seen := make(map[event.Value]bool, len(keys))
	return slices.DeleteFunc(keys, func(key event.Value) bool {
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// intersectBoxes returns boxes that cover the intersection of factors, each of which is a union.
// It expands factors into a Cartesian product while the result stays proportional to encodedBytes,
// and replaces each remaining factor by its hull. It reorders factors.
func intersectBoxes(factors [][]Box, encodedBytes int) []Box {
	slices.SortStableFunc(factors, func(a, b []Box) int { return cmp.Compare(len(b), len(a)) })
	boxCount, maxMeanBoxSize := 1, 0 // of the result; a box's size counts constraints and keys
	for _, factor := range factors {
		if len(factor) == 0 {
			return nil
		}
		maxMeanBoxSize += countConstraintsAndKeys(factor)
	}
	var expandedFactors [][]Box
	common := Box{Constraints: make([]Constraint, 0, len(factors)+1), Exact: true}
	for _, factor := range factors {
		n := len(factor)
		newMeanBoxSize := maxMeanBoxSize - countConstraintsAndKeys(factor) + countConstraintsAndKeys(factor)/n + 1
		if n > 1 && (boxCount == 1 || boxCount*n <= maxProductBoxes) && boxCount*n*newMeanBoxSize <= 4*encodedBytes {
			expandedFactors = append(expandedFactors, factor)
			boxCount, maxMeanBoxSize = boxCount*n, newMeanBoxSize
			continue
		}
		box := computeHull(factor)
		common.Constraints = append(common.Constraints, box.Constraints...)
		common.Exact = common.Exact && box.Exact
	}
	if !common.normalize() {
		return nil
	}
	boxes := []Box{common}
	for _, factor := range expandedFactors {
		var product []Box
		for _, a := range boxes {
			for _, b := range factor {
				combined := Box{slices.Concat(a.Constraints, b.Constraints), a.Exact && b.Exact}
				if combined.normalize() {
					product = append(product, combined)
				}
			}
		}
		boxes = product
	}
	return boxes
}

// normalize sorts b's constraints and merges those on the same axis. It returns false if b is empty.
func (b *Box) normalize() bool {
	slices.SortStableFunc(b.Constraints, func(x, y Constraint) int {
		return cmp.Or(cmp.Compare(x.Axis.Kind, y.Axis.Kind), strings.Compare(x.Axis.Name, y.Axis.Name))
	})
	merged := b.Constraints[:0]
	for _, c := range b.Constraints {
		if last := len(merged) - 1; last < 0 || merged[last].Axis != c.Axis || c.Axis.Kind == AxisText {
			merged = append(merged, c)
		} else if !merged[last].intersect(c) {
			return false
		}
	}
	if len(merged) > maxBoxConstraints {
		merged, b.Exact = merged[:maxBoxConstraints], false
	}
	b.Constraints = merged
	return true
}

// intersect narrows c to its intersection with other, which is on the same axis. It returns false if that is empty.
func (c *Constraint) intersect(other Constraint) bool {
	switch {
	case other.Op == OpPresent:
		return true
	case c.Op == OpPresent:
		*c = other
		return true
	case c.Op == OpKeys:
		otherKeys := make(map[event.Value]bool, len(other.Keys))
		for _, key := range other.Keys {
			otherKeys[key] = true
		}
		c.Keys = slices.DeleteFunc(slices.Clone(c.Keys), func(key event.Value) bool { return !otherKeys[key] })
		return len(c.Keys) > 0
	default:
		c.Lo, c.Hi = max(c.Lo, other.Lo), min(c.Hi, other.Hi)
		return c.Lo <= c.Hi
	}
}

// computeHull returns one box that contains all of boxes.
func computeHull(boxes []Box) Box {
	if len(boxes) == 1 {
		return boxes[0]
	}
	var hull Box
	for _, c := range boxes[0].Constraints {
		c.Keys = slices.Clone(c.Keys)
		if !slices.ContainsFunc(boxes[1:], func(box Box) bool { return !c.extendToCover(box) }) {
			if c.Op == OpKeys {
				c.Keys = deduplicateKeys(c.Keys)
			}
			hull.Constraints = append(hull.Constraints, c)
		}
	}
	return hull
}

// extendToCover widens c so that it contains box. It returns false if no constraint with c's axis and operator can.
func (c *Constraint) extendToCover(box Box) bool {
	i := slices.IndexFunc(box.Constraints, func(other Constraint) bool { return other.Axis == c.Axis && other.Op == c.Op })
	if i < 0 {
		return false
	}
	other := box.Constraints[i]
	c.Lo, c.Hi = min(c.Lo, other.Lo), max(c.Hi, other.Hi)
	c.Keys = append(c.Keys, other.Keys...)
	prefixLength := 0
	for prefixLength < min(len(c.Text), len(other.Text)) && c.Text[prefixLength] == other.Text[prefixLength] {
		prefixLength++
	}
	c.Text = c.Text[:prefixLength]
	return prefixLength > 0 || c.Axis.Kind != AxisText
}
