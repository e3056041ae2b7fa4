package match

import "unsafe"

// Hits lists the events of one batch that a group's filter matched.
type Hits[T any] struct {
	Group *Group[T]
	// RowIndexes has the row index of each event, in ascending order.
	RowIndexes []uint32
	// Scores has the score of each event, or is nil if every score is 1.
	Scores []float64
}

// matchAccumulator collects a batch's matches in event order, and returns them by group.
type matchAccumulator[T any] struct {
	groups []groupState[T] // in order of first appearance in the batch
	// slots is an open-addressed hash table of groups. A slot has 1 + an index in groups, or 0 if it is free.
	slots         []int32
	matches       []matchRecord
	partialScores []float64 // the scores other than 1, in the order of matches
	hits          []Hits[T]
}

// groupState is the state of one group during a batch.
type groupState[T any] struct {
	group           *Group[T]
	slot            uint32 // the index in slots; finishBatch reuses it for the index in hits
	nextRowIndex    uint32 // 1 + the last row index for which the group was a candidate, or 0
	matchCount      int32
	hasPartialScore bool // some score is not 1
}

// matchRecord is one match between a group and an event.
type matchRecord struct {
	groupIndex int32 // the index in groups, or its bitwise complement if the score is not 1
	rowIndex   uint32
}

// getGroupIndex returns the index of g in a.groups, adding it if necessary.
func (a *matchAccumulator[T]) getGroupIndex(g *Group[T]) int32 {
	if 2*len(a.groups) >= len(a.slots) {
		a.growSlots()
	}
	slot := a.findSlot(g)
	if a.slots[slot] == 0 {
		a.groups = append(a.groups, groupState[T]{group: g, slot: slot})
		a.slots[slot] = int32(len(a.groups))
	}
	return a.slots[slot] - 1
}

// findSlot returns g's slot, or the free slot where it belongs. It hashes g's address,
// to avoid a cache miss on *g. The order of the results does not depend on the address.
func (a *matchAccumulator[T]) findSlot(g *Group[T]) uint32 {
	for slot := uint32(uint64(uintptr(unsafe.Pointer(g))) * 0x9e3779b97f4a7c15 >> 40); ; slot++ {
		slot &= uint32(len(a.slots) - 1)
		if entry := a.slots[slot]; entry == 0 || a.groups[entry-1].group == g {
			return slot
		}
	}
}

func (a *matchAccumulator[T]) growSlots() {
	a.slots = make([]int32, max(16, 4*len(a.slots)))
	for i := range a.groups {
		state := &a.groups[i]
		state.slot = a.findSlot(state.group)
		a.slots[state.slot] = int32(i + 1)
	}
}

// markCandidate records that a group is a candidate for rowIndex. It returns false if that was already recorded.
func (a *matchAccumulator[T]) markCandidate(groupIndex int32, rowIndex uint32) bool {
	state := &a.groups[groupIndex]
	isFirst := state.nextRowIndex != rowIndex+1
	state.nextRowIndex = rowIndex + 1
	return isFirst
}

func (a *matchAccumulator[T]) addMatch(groupIndex int32, rowIndex uint32, score float64) {
	state := &a.groups[groupIndex]
	state.matchCount++
	if score != 1 {
		state.hasPartialScore = true
		groupIndex = ^groupIndex
		a.partialScores = append(a.partialScores, score)
	}
	a.matches = append(a.matches, matchRecord{groupIndex, rowIndex})
}

// finishBatch returns the matches by group, and resets a. It is a counting sort
// into two new arrays, one of row indexes and one of scores, which the hits share.
func (a *matchAccumulator[T]) finishBatch() []Hits[T] {
	a.hits = resetBuffer(a.hits)
	scoreCount := 0
	for i := range a.groups {
		if state := &a.groups[i]; state.hasPartialScore {
			scoreCount += int(state.matchCount)
		}
	}

	// Give each group that matched its part of the arrays.
	rowIndexes, scores := make([]uint32, len(a.matches)), make([]float64, scoreCount)
	for i := range a.groups {
		state := &a.groups[i]
		a.slots[state.slot] = 0
		count := state.matchCount
		if count == 0 {
			continue
		}
		h := Hits[T]{Group: state.group, RowIndexes: rowIndexes[:count:count]}
		rowIndexes = rowIndexes[count:]
		if state.hasPartialScore {
			h.Scores, scores = scores[:count:count], scores[count:]
		}
		// From here on, slot is the index of h in a.hits, and matchCount is the number of matches copied to it.
		state.slot, state.matchCount = uint32(len(a.hits)), 0
		a.hits = append(a.hits, h)
	}

	partialScores := a.partialScores
	for _, m := range a.matches {
		score := 1.0
		if m.groupIndex < 0 {
			m.groupIndex = ^m.groupIndex
			score, partialScores = partialScores[0], partialScores[1:]
		}
		state := &a.groups[m.groupIndex]
		h := &a.hits[state.slot]
		h.RowIndexes[state.matchCount] = m.rowIndex
		if state.hasPartialScore {
			h.Scores[state.matchCount] = score
		}
		state.matchCount++
	}

	a.groups, a.matches, a.partialScores = resetBuffer(a.groups), resetBuffer(a.matches), resetBuffer(a.partialScores)
	if a.groups == nil {
		a.slots = nil
	}
	return a.hits
}

// maxIdleBufferLength exceeds the row count of a usual batch, so that a small batch between two large ones does not cause a reallocation.
const maxIdleBufferLength = 32 << 10

// resetBuffer returns buffer cleared and truncated for reuse, or nil if it is large and was mostly unused.
func resetBuffer[E any](buffer []E) []E {
	if cap(buffer) > maxIdleBufferLength && len(buffer) < cap(buffer)/16 {
		return nil
	}
	clear(buffer)
	return buffer[:0]
}
