// Package subindex is a subscription index: it finds the boxes that may contain a point.
//
// A point has a [Value] in each of several named dimensions. A [Box] is a conjunction
// of constraints on those values: a range, a list of keys, presence, a prefix or a
// substring. To search, resolve the dimensions' names once with [Index.View], and
// pass the view and each point to [Searcher.Search].
//
// The index has three levels:
//
//   - A partition has the boxes with one signature: those that constrain the same
//     dimensions with the same operators.
//   - A bucket has the boxes of a partition whose keyed constraints (all but the
//     ranges) hash to the same key.
//   - A segment has up to 64 boxes of a bucket, clustered by their ranges. It divides
//     each range dimension into cells, and stores for each cell a bitset of the boxes
//     that overlap it, so a search is one lookup per dimension and an AND. The segments'
//     bounding boxes are stored in segments too, as in an R-tree, so a search skips most segments.
//
// One goroutine may write at a time, and any number may search concurrently without
// locking. A write rebuilds a few segments at most, and the same sequence of writes
// always gives the same results in the same order.
//
// Invariant: a search returns every box that contains the point, if the box was
// added before the search began and is not removed before it ends. It may return
// false positives, but never a box that was removed before it began.
package subindex

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/fieldcast/fieldcast/internal/base/keytable"
)

// Index stores boxes, each with an ID. The zero value is an empty index.
type Index[ID any] struct {
	// partitionsByName lists each partition under the hash of one name that a point
	// must have in order to match it, or of "" if there is no such name.
	partitionsByName keytable.Table[[]*partition[ID]]
	version          atomic.Uint64 // incremented when a partition is added or removed

	// Accessed only by the writer.
	partitions keytable.Table[partition[ID]] // by signatureHash
	entryCount int
}

// Handle refers to boxes in an index, so that they can be removed. The zero value refers to none.
type Handle[ID any] struct{ first *entry[ID] }

// entry locates one box in one bucket. A box with a list of keys has several entries.
type entry[ID any] struct {
	next   *entry[ID] // the next entry of the same handle
	bucket *bucket[ID]
	leaf   *segment[ID] // nil while the box is stored inline in its bucket
}

// A search probes every partition that the point could match, so their number is limited to
// basePartitionLimit + entryCount/entriesPerPartition. At that limit, a box with
// a new signature is indexed by only one of its constraints.
const (
	basePartitionLimit  = 128
	entriesPerPartition = 64
)

// Add indexes box under id, and adds it to h. It does not retain box.
// A search sets [Candidate.Sure] only for a box that was added with exact set.
func (x *Index[ID]) Add(h *Handle[ID], box Box, id ID, exact bool) {
	var constraintBuffer [maxIndexedConstraints]*Constraint
	indexed := selectConstraints(constraintBuffer[:0], box, nil)
	if len(indexed) < len(box) {
		indexed = x.selectLeastLoaded(listAlternatives(indexed, box))
	}
	p, signatureHash := x.findPartition(indexed)
	if p == nil && len(indexed) > 1 && x.partitions.Len() >= basePartitionLimit+x.entryCount/entriesPerPartition {
		indexed = x.selectLeastLoaded(slices.Collect(slices.Chunk(indexed, 1)))
		p, signatureHash = x.findPartition(indexed)
	}
	var rectBuffer [2 * maxRanges]uint64
	r := appendRanges(rectBuffer[:0], indexed)
	exact = exact && len(indexed) == len(box) && !slices.ContainsFunc(indexed, (*Constraint).isText)
	forEachBucketKey(indexed, Key{}, func(bucketKey Key) {
		if p == nil {
			p = x.addPartition(indexed, signatureHash)
		}
		h.first = &entry[ID]{next: h.first}
		p.insert(bucketKey, item[ID]{rect: r, id: id, entry: h.first, exact: exact})
		x.entryCount++
	})
}

// Remove removes every box that was added with h, and resets h.
func (x *Index[ID]) Remove(h *Handle[ID]) {
	for e := h.first; e != nil; e = e.next {
		p := e.bucket.partition
		e.bucket.remove(e)
		x.entryCount--
		if p.buckets.Len() == 0 {
			x.removePartition(p)
		}
	}
	h.first = nil
}

// findPartition returns the partition with the signature of constraints, or nil,
// and the key that it has or would have in x.partitions.
func (x *Index[ID]) findPartition(constraints []*Constraint) (p *partition[ID], signatureHash uint64) {
	for _, c := range constraints {
		signatureHash = newTerm(c).mixInto(signatureHash)
	}
	for ; ; signatureHash = keytable.MixHash(signatureHash, 1) { // rehash after a collision
		p = x.partitions.Get(signatureHash)
		if p == nil || slices.EqualFunc(p.signature, constraints, func(t term, c *Constraint) bool { return t == newTerm(c) }) {
			return p, signatureHash
		}
	}
}

// selectLeastLoaded returns the alternative whose buckets have the fewest boxes, or the first of several such.
func (x *Index[ID]) selectLeastLoaded(alternatives [][]*Constraint) (best []*Constraint) {
	minLoad := math.MaxInt
	for _, constraints := range alternatives {
		load := 0
		if p, _ := x.findPartition(constraints); p != nil {
			forEachBucketKey(constraints, Key{}, func(key Key) { load += p.buckets.Get(key.Hash).estimateBoxCount() })
		}
		if load < minLoad {
			best, minLoad = constraints, load
		}
	}
	return best
}

func (x *Index[ID]) addPartition(constraints []*Constraint, signatureHash uint64) *partition[ID] {
	p := newPartition[ID](constraints, signatureHash)
	// Listing p under any of its required names would be correct. With the
	// least used name, the fewest views have to examine it.
	p.nameHash = xxhash.Sum64String("")
	hasName := false
	for _, t := range p.signature {
		nameHash := xxhash.Sum64String(t.dim.Name)
		if !t.dim.Derived && (!hasName || len(x.getPartitionList(nameHash)) < len(x.getPartitionList(p.nameHash))) {
			p.nameHash, hasName = nameHash, true
		}
	}
	x.partitions.Set(signatureHash, p)
	// A concurrent View reads only up to the length that it loaded, so appending in place is safe.
	x.setPartitionList(p.nameHash, append(x.getPartitionList(p.nameHash), p))
	return p
}

func (x *Index[ID]) removePartition(p *partition[ID]) {
	x.partitions.Set(p.signatureHash, nil)
	list := slices.Clone(x.getPartitionList(p.nameHash))
	x.setPartitionList(p.nameHash, slices.DeleteFunc(list, func(other *partition[ID]) bool { return other == p }))
}

func (x *Index[ID]) getPartitionList(nameHash uint64) []*partition[ID] {
	if list := x.partitionsByName.Get(nameHash); list != nil {
		return *list
	}
	return nil
}

// setPartitionList makes every existing view stale.
func (x *Index[ID]) setPartitionList(nameHash uint64, list []*partition[ID]) {
	if len(list) == 0 {
		x.partitionsByName.Set(nameHash, nil)
	} else {
		x.partitionsByName.Set(nameHash, &list)
	}
	x.version.Add(1)
}
