package subindex

import (
	"math"
	"math/bits"
	"sync/atomic"
)

const (
	maxSlots        = 64 // boxes in a segment, so that a set of them fits in a uint64
	splitThreshold  = 60 // a rebuild splits a segment with more items, leaving capacity for inserts
	mergeThreshold  = 16 // a rebuild merges a segment with fewer items into a sibling
	maxRebuildItems = maxSlots + mergeThreshold

	cellCount       = 32 // cells in each dimension
	innerCellCount  = cellCount - 2
	maxScannedSlots = 4 // a leaf with at most this many slots has no cells, and is scanned
)

// segment is a node of a bucket's tree, with a slot for each of up to 64 boxes. A leaf
// has the boxes that were added. An interior segment has the bounding boxes of its children.
//
// Searches run concurrently with writes. A slot is written once, before its bit is set in
// liveSlots. After that its rect only expands, and its bits in cellBitsets are only
// ever set. Any other change, except removal from liveSlots, builds a new segment.
type segment[ID any] struct {
	liveSlots, exactSlots atomic.Uint64  // bitsets
	cellBitsets           []uint64       // for each dimension and each of its cells, the slots whose boxes overlap the cell
	rects                 []uint64       // the slots' rects, concatenated
	ids                   []ID           // nil in an interior segment
	children              []*segment[ID] // nil in a leaf
	grids                 [maxRanges]grid

	// Accessed only by the writer.
	entries []*entry[ID] // one for each used slot of a leaf; nil for a tombstone
	parent  *segment[ID]
}

// item is the content of a slot: a rect with either id, exact and entry, or child.
type item[ID any] struct {
	rect  rect
	id    ID
	exact bool
	entry *entry[ID]
	child *segment[ID]
}

// buildSegment returns a new segment that has items, and points their entries or children at it.
func buildSegment[ID any](items []item[ID]) *segment[ID] {
	s := new(segment[ID])
	slotCount, dimCount := len(items), items[0].rect.dimCount()
	gridCount := dimCount
	if items[0].child != nil {
		s.children = make([]*segment[ID], slotCount)
	} else {
		slotCount = min(2*slotCount, maxSlots)
		s.ids, s.entries = make([]ID, slotCount), make([]*entry[ID], 0, slotCount)
		if slotCount <= maxScannedSlots {
			gridCount = 0
		}
	}
	words := make([]uint64, gridCount*cellCount+slotCount*2*dimCount)
	s.cellBitsets, s.rects = words[:gridCount*cellCount], words[gridCount*cellCount:]
	for i, it := range items {
		s.setSlot(i, it)
	}
	for d := range gridCount {
		g := fitGrid(items, d)
		s.grids[d] = g
		// Toggle each box's bit at its first cell and after its last. A prefix XOR then gives the bitsets.
		var toggles [cellCount + 1]uint64
		for i := range items {
			first, last := g.findCellRange(items[i].rect.bounds(d))
			toggles[first] ^= 1 << i
			toggles[last+1] ^= 1 << i
		}
		_, bitsets := s.dimension(d)
		var bitset uint64
		for cell := range bitsets {
			bitset ^= toggles[cell]
			bitsets[cell] = bitset
		}
	}
	s.liveSlots.Store(1<<len(items) - 1)
	return s
}

// dimension returns the grid and the cells' bitsets of dimension d.
func (s *segment[ID]) dimension(d int) (grid, *[cellCount]uint64) {
	return s.grids[d], (*[cellCount]uint64)(s.cellBitsets[d*cellCount:])
}

func (s *segment[ID]) rect(slot, dimCount int) rect { return s.rects[slot*2*dimCount:][:2*dimCount] }

// setSlot stores it in slot, without updating cellBitsets or liveSlots.
func (s *segment[ID]) setSlot(slot int, it item[ID]) {
	copy(s.rect(slot, it.rect.dimCount()), it.rect)
	if it.child != nil {
		s.children[slot], it.child.parent = it.child, s
		return
	}
	s.ids[slot], it.entry.leaf = it.id, s
	s.entries = append(s.entries, it.entry)
	if it.exact {
		s.exactSlots.Or(1 << slot)
	}
}

// tryAppend stores it in a leaf's next unused slot, and returns false if there is none.
func (s *segment[ID]) tryAppend(it item[ID]) bool {
	slot := len(s.entries)
	if slot == len(s.ids) {
		return false
	}
	s.setSlot(slot, it)
	for d := range len(s.cellBitsets) / cellCount {
		s.setCellBits(slot, d, it.rect)
	}
	s.liveSlots.Or(1 << slot)
	return true
}

// setCellBits adds slot to the bitset of each cell that r overlaps in dimension d.
func (s *segment[ID]) setCellBits(slot, d int, r rect) {
	g, bitsets := s.dimension(d)
	for cell, last := g.findCellRange(r.bounds(d)); cell <= last; cell++ {
		if bitsets[cell]&(1<<slot) == 0 {
			atomic.OrUint64(&bitsets[cell], 1<<slot)
		}
	}
}

// expandChildBounds makes the bounding box in slot cover r.
func (s *segment[ID]) expandChildBounds(slot int, r rect) {
	box := s.rect(slot, r.dimCount())
	for d := range r.dimCount() {
		var original interval
		original.lo, original.hi = box.bounds(d)
		expanded := original
		expanded.expandTo(r.bounds(d))
		if expanded != original {
			atomic.StoreUint64(&box[2*d], math.Float64bits(expanded.lo))
			atomic.StoreUint64(&box[2*d+1], math.Float64bits(expanded.hi))
			s.setCellBits(slot, d, box)
		}
	}
}

// selectChild returns the slot, from the bitset slots, whose bounding box would
// gain the least volume by covering r. The smaller box wins a tie.
func (s *segment[ID]) selectChild(r rect, slots uint64) int {
	dimCount := r.dimCount()
	var grids [maxRanges]grid
	var ranges [maxRanges]interval
	containingSlots := slots // those whose boxes already contain r, to within a cell
	for d := range dimCount {
		g, bitsets := s.dimension(d)
		lo, hi := r.bounds(d)
		grids[d], ranges[d] = g, g.normalizeRange(lo, hi)
		containingSlots &= bitsets[g.findCell(lo)] & bitsets[g.findCell(hi)]
	}
	if containingSlots != 0 {
		slots = containingSlots
	}
	bestSlot, bestGrowth, bestVolume := bits.TrailingZeros64(slots), math.Inf(1), 0.0
	for ; slots != 0; slots &= slots - 1 {
		slot := bits.TrailingZeros64(slots)
		box, volume, expandedVolume := s.rect(slot, dimCount), 1.0, 1.0
		for d := range dimCount {
			extent := grids[d].normalizeRange(box.bounds(d))
			volume *= extent.paddedLength()
			extent.expandTo(ranges[d].lo, ranges[d].hi)
			expandedVolume *= extent.paddedLength()
		}
		if growth := expandedVolume - volume; growth < bestGrowth || growth == bestGrowth && volume < bestVolume {
			bestSlot, bestGrowth, bestVolume = slot, growth, volume
		}
	}
	return bestSlot
}

// appendItems appends to dst the content of each slot in the bitset slots.
func (s *segment[ID]) appendItems(dst []item[ID], slots uint64, dimCount int) []item[ID] {
	for ; slots != 0; slots &= slots - 1 {
		slot := bits.TrailingZeros64(slots)
		it := item[ID]{rect: s.rect(slot, dimCount)}
		if s.children != nil {
			it.child = s.children[slot]
		} else {
			it.id, it.entry, it.exact = s.ids[slot], s.entries[slot], s.exactSlots.Load()>>slot&1 != 0
		}
		dst = append(dst, it)
	}
	return dst
}
