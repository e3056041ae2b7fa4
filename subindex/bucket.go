package subindex

import (
	"math/bits"
	"slices"
	"sync/atomic"
)

// bucket stores the boxes of a partition that have the same key hash, in a tree of
// segments. All the leaves are at the same depth, whatever the order of the writes.
//
// Most keys have only one box, so the first box is stored inline. Adding
// a second replaces the bucket with one that has a tree.
type bucket[ID any] struct {
	root atomic.Pointer[segment[ID]] // always nil in a bucket with an inline box
	// keyCheck is the Check of the bucket's first key. A box whose key has another Check is never exact.
	keyCheck uint64

	// The inline box.
	id    ID
	exact bool
	rect  rect

	// Accessed only by the writer.
	inlineEntry *entry[ID] // nil in a bucket with a tree
	partition   *partition[ID]
	keyHash     uint64
}

// insert adds it to the bucket for key, creating the bucket if necessary.
func (p *partition[ID]) insert(key Key, it item[ID]) {
	b := p.buckets.Get(key.Hash)
	if b != nil && b.keyCheck != key.Check {
		key.Check, it.exact = b.keyCheck, false
	}
	if b != nil && b.inlineEntry == nil {
		it.entry.bucket = b
		b.insert(it)
		return
	}
	newBucket := &bucket[ID]{partition: p, keyHash: key.Hash, keyCheck: key.Check}
	if b == nil {
		newBucket.id, newBucket.exact, newBucket.inlineEntry = it.id, it.exact, it.entry
		newBucket.rect = append(rect(nil), it.rect...)
	} else {
		newBucket.root.Store(buildSegment([]item[ID]{{rect: b.rect, id: b.id, entry: b.inlineEntry, exact: b.exact}, it}))
		b.inlineEntry.bucket = newBucket
	}
	it.entry.bucket = newBucket
	p.buckets.Set(key.Hash, newBucket)
}

// estimateBoxCount extrapolates from the leftmost path of the tree. It returns 0 for a nil bucket.
func (b *bucket[ID]) estimateBoxCount() int {
	if b == nil {
		return 0
	}
	count := 1
	for s := b.root.Load(); s != nil; s = s.children[0] {
		count *= bits.OnesCount64(s.liveSlots.Load())
		if s.children == nil {
			break
		}
	}
	return count
}

// insert adds it to a bucket that has a tree.
func (b *bucket[ID]) insert(it item[ID]) {
	s := b.root.Load()
	for s.children != nil {
		slot := s.selectChild(it.rect, s.liveSlots.Load())
		s.expandChildBounds(slot, it.rect)
		s = s.children[slot]
	}
	if !s.tryAppend(it) {
		b.rebuildPath(s, it)
	}
}

// remove replaces e's box with a tombstone, and rebuilds the leaf once a quarter of its used slots are tombstones.
func (b *bucket[ID]) remove(e *entry[ID]) {
	leaf := e.leaf
	if leaf == nil {
		b.partition.buckets.Set(b.keyHash, nil)
		return
	}
	slot := slices.Index(leaf.entries, e)
	leaf.entries[slot] = nil
	leaf.liveSlots.And(^(1 << slot))
	switch liveCount := bits.OnesCount64(leaf.liveSlots.Load()); {
	case liveCount == 0: // leaf is the root, because any other would have been merged by now
		b.partition.buckets.Set(b.keyHash, nil)
	case liveCount*4 <= len(leaf.entries)*3:
		b.rebuildPath(leaf)
	}
}

// rebuildPath replaces the leaf s with one or two leaves that have its live boxes and
// at most one extra item, and then rebuilds each ancestor likewise. This is copy-on-write:
// searches use the old segments until the new root is stored.
func (b *bucket[ID]) rebuildPath(s *segment[ID], extra ...item[ID]) {
	dimCount := len(b.partition.signature) - b.partition.keyedCount
	var buffer, parentBuffer [maxRebuildItems]item[ID]
	items := append(s.appendItems(buffer[:0], s.liveSlots.Load(), dimCount), extra...)
	parentItems := parentBuffer[:0]
	for ; s.parent != nil; s = s.parent {
		parent := s.parent
		siblingSlots := parent.liveSlots.Load() &^ (1 << slices.Index(parent.children, s))
		if len(items) < mergeThreshold {
			slot := parent.selectChild(computeBoundingBox(items), siblingSlots)
			siblingSlots &^= 1 << slot
			sibling := parent.children[slot]
			items = sibling.appendItems(items, sibling.liveSlots.Load(), dimCount)
		}
		parentItems = appendSegments(parent.appendItems(parentItems, siblingSlots, dimCount), items)
		items, parentItems = parentItems, items[:0]
	}
	if len(items) > splitThreshold {
		items = appendSegments(parentItems, items)
	}
	if child := items[0].child; len(items) == 1 && child != nil { // an only child becomes the root
		child.parent = nil
		b.root.Store(child)
		return
	}
	b.root.Store(buildSegment(items))
}

// appendSegments builds one segment from items, or two if there are more than
// splitThreshold, and appends an item for each segment to dst.
func appendSegments[ID any](dst, items []item[ID]) []item[ID] {
	if len(items) > splitThreshold {
		sortForSplit(items)
		half := len(items) / 2
		return appendSegments(appendSegments(dst, items[:half]), items[half:])
	}
	return append(dst, item[ID]{rect: computeBoundingBox(items), child: buildSegment(items)})
}
