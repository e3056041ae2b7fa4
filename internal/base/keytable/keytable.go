// Package keytable is a hash table from 64-bit hashes to pointers, for one writer
// and any number of concurrent lock-free readers.
//
// Unlike a Go map, a table releases memory as its keys are deleted. It is a
// 256-way trie, indexed by a key's high bytes, whose leaves are small
// open-addressed hash tables. A write therefore rehashes at most one leaf's worth of keys.
package keytable

import (
	"math/bits"
	"sync/atomic"
)

const (
	maxLeafKeys   = 8192 // a leaf that is rebuilt with more keys becomes a branch node
	minBranchKeys = 1024 // a branch node with fewer keys is rebuilt as one leaf

	rootShift = 56 // key >> rootShift selects a child of the root
	slotShift = 24 // key >> slotShift selects the first slot to probe in a leaf
)

// Table maps keys to non-nil values. The zero value is an empty table.
//
// Keys must be uniformly distributed, like the results of [MixHash]. The lowest
// bit of a key is ignored.
type Table[V any] struct {
	root atomic.Pointer[node[V]]
}

// node is either a leaf, which has slots, or a branch node, which has children.
type node[V any] struct {
	slots []slot[V]
	// bloomFilter has the keys in slots. It is 1/16 of their size, so it is more often in the CPU cache.
	bloomFilter []atomic.Uint64
	children    *[256]atomic.Pointer[node[V]]
	keyCount    atomic.Int64 // keys in this subtree, excluding tombstones
	usedSlots   int          // slots that have a key, including tombstones
}

// slot is free if key is 0, and a tombstone if it has a key and a nil value. Its key
// never changes once set, so a reader cannot see one key with another key's value.
type slot[V any] struct {
	key   atomic.Uint64
	value atomic.Pointer[V]
}

type entry[V any] struct {
	key   uint64
	value *V
}

// MixHash combines hash with word. The result is suitable as a key.
func MixHash(hash, word uint64) uint64 {
	hi, lo := bits.Mul64(hash^word^0xa0761d6478bd642f, 0xe7037ed1a0b428db)
	return (hi ^ lo) * 0x9e3779b97f4a7c15
}

// Len returns the number of keys.
func (t *Table[V]) Len() int {
	if root := t.root.Load(); root != nil {
		return int(root.keyCount.Load())
	}
	return 0
}

// Get returns key's value, or nil if there is none.
func (t *Table[V]) Get(key uint64) *V { return t.StartLookup(key).Finish() }

// Lookup is a Get that has not yet read its slot. A caller with many keys starts and
// prefetches all the lookups before it finishes any, so that their cache misses overlap.
type Lookup[V any] struct {
	leaf *node[V] // nil if the key is known to be absent
	key  uint64
}

// StartLookup finds the leaf for key and tests its Bloom filter.
func (t *Table[V]) StartLookup(key uint64) Lookup[V] {
	n := t.root.Load()
	for rest := key; n != nil && n.children != nil; rest <<= 8 {
		n = n.children[rest>>rootShift].Load()
	}
	if n != nil {
		if word, mask := n.locateBloomBits(key); word.Load()&mask == mask {
			return Lookup[V]{n, key | 1}
		}
	}
	return Lookup[V]{}
}

// locateBloomBits returns the word of the Bloom filter that key belongs to, and key's three bits in it.
func (n *node[V]) locateBloomBits(key uint64) (word *atomic.Uint64, mask uint64) {
	return &n.bloomFilter[key>>slotShift&uint64(len(n.bloomFilter)-1)], 1<<(key>>6&63) | 1<<(key>>12&63) | 1<<(key>>18&63)
}

// IsMiss reports whether the key is already known to be absent. If not, Finish may still return nil.
func (l Lookup[V]) IsMiss() bool { return l.leaf == nil }

// Prefetch loads the key's first slot into the CPU cache.
func (l Lookup[V]) Prefetch() {
	if n := l.leaf; n != nil {
		n.slots[l.key>>slotShift&uint64(len(n.slots)-1)].key.Load()
	}
}

// Finish returns the key's value, or nil if there is none.
func (l Lookup[V]) Finish() *V {
	if l.leaf != nil {
		if s, found := l.leaf.findSlot(l.key); found {
			return s.value.Load()
		}
	}
	return nil
}

// findSlot probes linearly for key's slot. If there is none, it returns the free slot where key belongs.
func (n *node[V]) findSlot(key uint64) (s *slot[V], found bool) {
	for i := key >> slotShift; ; i++ {
		s = &n.slots[i&uint64(len(n.slots)-1)]
		if k := s.key.Load(); k == key || k == 0 {
			return s, k != 0
		}
	}
}

// Set sets key's value, or deletes key if value is nil.
func (t *Table[V]) Set(key uint64, value *V) {
	setInSubtree(&t.root, rootShift, key|1, value) // key|1 is never 0, which marks a free slot
}

// setInSubtree implements Set for a subtree whose children are selected by the byte
// key >> shift. It returns the change in the number of keys.
func setInSubtree[V any](subtree *atomic.Pointer[node[V]], shift int, key uint64, value *V) (delta int64) {
	n := subtree.Load()
	if n == nil {
		if value == nil {
			return 0
		}
		subtree.Store(buildNode([]entry[V]{{key, value}}, shift))
		return 1
	}
	if n.children != nil {
		delta = setInSubtree(&n.children[byte(key>>shift)], shift-8, key, value)
	} else {
		delta = n.setInLeaf(key, value)
	}
	if keyCount := int(n.keyCount.Add(delta)); n.needsRebuild(keyCount) {
		entries := make([]entry[V], 0, keyCount)
		n.forEach(func(key uint64, value *V) { entries = append(entries, entry[V]{key, value}) })
		subtree.Store(buildNode(entries, shift))
	}
	return delta
}

// needsRebuild reports whether n is a branch node with too few keys, or a leaf
// that is more than 3/4 used or less than 1/8 live.
func (n *node[V]) needsRebuild(keyCount int) bool {
	if n.children != nil {
		return keyCount < minBranchKeys
	}
	return n.usedSlots*4 > len(n.slots)*3 || keyCount*8 < len(n.slots)
}

// setInLeaf returns the change in the number of keys.
func (n *node[V]) setInLeaf(key uint64, value *V) (delta int64) {
	s, found := n.findSlot(key)
	if s.value.Swap(value) != nil {
		delta--
	}
	if value == nil {
		return delta
	}
	if !found {
		s.key.Store(key)
		n.usedSlots++
		word, mask := n.locateBloomBits(key)
		word.Or(mask)
	}
	return delta + 1
}

// buildNode returns a subtree that has entries, or nil if there are none.
func buildNode[V any](entries []entry[V], shift int) *node[V] {
	if len(entries) == 0 {
		return nil
	}
	n := new(node[V])
	n.keyCount.Store(int64(len(entries)))
	if len(entries) <= maxLeafKeys {
		// With at least 8 slots, a leaf that is one key over its load limit still has a free slot to end a probe.
		n.slots = make([]slot[V], max(8, 1<<bits.Len(uint(len(entries)*3/2))))
		n.bloomFilter = make([]atomic.Uint64, len(n.slots)/8)
		for _, e := range entries {
			n.setInLeaf(e.key, e.value)
		}
		return n
	}
	var entriesByChild [256][]entry[V]
	for _, e := range entries {
		child := byte(e.key >> shift)
		entriesByChild[child] = append(entriesByChild[child], e)
	}
	n.children = new([256]atomic.Pointer[node[V]])
	for i, childEntries := range entriesByChild {
		n.children[i].Store(buildNode(childEntries, shift-8))
	}
	return n
}

// ForEach calls visit for every key, with the key's lowest bit set. The order
// depends only on the sequence of writes.
func (t *Table[V]) ForEach(visit func(key uint64, value *V)) { t.root.Load().forEach(visit) }

func (n *node[V]) forEach(visit func(key uint64, value *V)) {
	if n == nil {
		return
	}
	for i := range n.slots {
		if value := n.slots[i].value.Load(); value != nil {
			visit(n.slots[i].key.Load(), value)
		}
	}
	if n.children != nil {
		for i := range n.children {
			n.children[i].Load().forEach(visit)
		}
	}
}
