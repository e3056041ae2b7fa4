package subindex

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
)

// rect is a lower and an upper bound for each range dimension. The bounds are stored
// as float64 bit patterns, so that a bounding box can be expanded with atomic stores.
type rect []uint64

// appendRanges appends the bounds of each Range in constraints to r.
func appendRanges(r rect, constraints []*Constraint) rect {
	for _, c := range constraints {
		if c.Op == Range {
			r = append(r, math.Float64bits(c.Lo), math.Float64bits(c.Hi))
		}
	}
	return r
}

func (r rect) dimCount() int { return len(r) / 2 }

// bounds returns r's range in dimension d. Only the writer may call it.
func (r rect) bounds(d int) (lo, hi float64) {
	return math.Float64frombits(r[2*d]), math.Float64frombits(r[2*d+1])
}

// contains reports whether r contains coords. It may run while the writer expands r.
func (r rect) contains(coords []float64) bool {
	for d, x := range coords {
		if x < math.Float64frombits(atomic.LoadUint64(&r[2*d])) || x > math.Float64frombits(atomic.LoadUint64(&r[2*d+1])) {
			return false
		}
	}
	return true
}

// interval is a closed interval. It is empty if lo > hi.
type interval struct{ lo, hi float64 }

func newEmptyInterval() interval { return interval{math.Inf(1), math.Inf(-1)} }

// expandTo makes iv cover [lo, hi].
func (iv *interval) expandTo(lo, hi float64) {
	if lo < iv.lo {
		iv.lo = lo
	}
	if hi > iv.hi {
		iv.hi = hi
	}
}

// paddedLength is never 0, so a box with zero width in one dimension still has a volume.
func (iv interval) paddedLength() float64 { return iv.hi - iv.lo + 0.25 }

// computeBoundingBox returns the smallest rect that covers items.
func computeBoundingBox[ID any](items []item[ID]) rect {
	r := make(rect, len(items[0].rect))
	for d := range r.dimCount() {
		extent := newEmptyInterval()
		for i := range items {
			extent.expandTo(items[i].rect.bounds(d))
		}
		r[2*d], r[2*d+1] = math.Float64bits(extent.lo), math.Float64bits(extent.hi)
	}
	return r
}

// grid divides one dimension into cellCount cells. The first and last cells are
// reserved for ranges that are unbounded on that side. scale is in cells per unit.
type grid struct{ origin, scale float64 }

// fitGrid returns a grid whose inner cells span the finite bounds of items in dimension d.
func fitGrid[ID any](items []item[ID], d int) grid {
	extent := newEmptyInterval()
	for i := range items {
		lo, hi := items[i].rect.bounds(d)
		for _, x := range [...]float64{lo, hi} {
			if !math.IsInf(x, 0) {
				extent.expandTo(x, x)
			}
		}
	}
	if extent.lo > extent.hi {
		return grid{0, 1}
	}
	// scale must be finite and positive, or multiplying by it could give NaN.
	if scale := innerCellCount / (extent.hi - extent.lo); scale > 0 && !math.IsInf(scale, 0) {
		return grid{extent.lo, scale}
	}
	return grid{extent.lo, 1}
}

// findCell returns the inner cell for x. It is monotonic in x, so a point in a range is in one of the range's cells.
func (g grid) findCell(x float64) int {
	position := (x - g.origin) * g.scale
	if position >= innerCellCount {
		return innerCellCount
	}
	if position > 0 {
		return 1 + int(position)
	}
	return 1
}

// findCellRange returns the first and last cells that [lo, hi] overlaps.
func (g grid) findCellRange(lo, hi float64) (first, last int) {
	first, last = g.findCell(lo), g.findCell(hi)
	if math.IsInf(lo, -1) {
		first = 0
	}
	if math.IsInf(hi, 1) {
		last = cellCount - 1
	}
	return first, last
}

// normalizeRange converts [lo, hi] to units of cells. An infinite bound is clamped to just outside the inner cells.
func (g grid) normalizeRange(lo, hi float64) interval {
	iv := interval{(lo - g.origin) * g.scale, (hi - g.origin) * g.scale}
	if iv.lo < -math.MaxFloat64 {
		iv.lo = min(-1, iv.hi)
	}
	if iv.hi > math.MaxFloat64 {
		iv.hi = max(innerCellCount+1, iv.lo)
	}
	return iv
}

// sortForSplit reorders items for a k-d split at the median. It tries sorting by center and by width
// in each dimension, and keeps the order in which the two halves' bounding boxes have the least total volume.
func sortForSplit[ID any](items []item[ID]) {
	type sortEntry struct {
		key       float64
		itemIndex int
	}
	n, dimCount := len(items), items[0].rect.dimCount()
	if dimCount == 0 {
		return
	}
	var ranges [maxRanges][maxRebuildItems]interval
	for d := range dimCount {
		g := fitGrid(items, d)
		for i := range items {
			ranges[d][i] = g.normalizeRange(items[i].rect.bounds(d))
		}
	}
	computeVolume := func(half []sortEntry) float64 {
		volume := 1.0
		for d := range dimCount {
			extent := newEmptyInterval()
			for _, e := range half {
				extent.expandTo(ranges[d][e.itemIndex].lo, ranges[d][e.itemIndex].hi)
			}
			volume *= extent.paddedLength()
		}
		return volume
	}
	var order, bestOrder [maxRebuildItems]sortEntry
	var minVolume float64
	for attempt := range 2 * dimCount {
		sign := float64(1 - 2*(attempt/dimCount)) // 1 sorts by center, and -1 by width
		for i, iv := range ranges[attempt%dimCount][:n] {
			order[i] = sortEntry{iv.hi + sign*iv.lo, i}
		}
		slices.SortFunc(order[:n], func(a, b sortEntry) int { return cmp.Compare(a.key, b.key) })
		if volume := computeVolume(order[:n/2]) + computeVolume(order[n/2:n]); attempt == 0 || volume < minVolume {
			bestOrder, minVolume = order, volume
		}
	}
	var original [maxRebuildItems]item[ID]
	copy(original[:], items)
	for i := range items {
		items[i] = original[bestOrder[i].itemIndex]
	}
}
