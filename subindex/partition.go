package subindex

import (
	"math"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/fieldcast/fieldcast/internal/base/keytable"
)

// Limits on the constraints that a box is indexed by. Ignoring the others only causes false positives.
const (
	maxKeyedConstraints   = 6
	maxRanges             = 6
	maxIndexedConstraints = maxKeyedConstraints + maxRanges
)

// partition stores the boxes that have one signature.
type partition[ID any] struct {
	signature  []term // the keyed terms, with any Substring last, and then the ranges
	keyedCount int    // the number of keyed terms
	buckets    keytable.Table[bucket[ID]]

	signatureHash uint64 // its key in Index.partitions
	nameHash      uint64 // its key in Index.partitionsByName
}

// term is one element of a signature: a constraint without its operands.
type term struct {
	dim Dim
	op  Op
	// variant is len(Text) for Prefix and Substring. For Range, bit 0 is set if Lo is
	// infinite and bit 1 if Hi is: a segment that mixed the two would have an infinite bounding box.
	variant int
}

func newTerm(c *Constraint) term {
	t := term{dim: c.Dim, op: c.Op, variant: len(c.Text)}
	if math.IsInf(c.Lo, 0) {
		t.variant++
	}
	if math.IsInf(c.Hi, 0) {
		t.variant += 2
	}
	return t
}

// mixInto combines hash with a hash of t.
func (t term) mixInto(hash uint64) uint64 {
	hash = keytable.MixHash(hash, xxhash.Sum64String(t.dim.Name))
	return keytable.MixHash(hash, uint64(t.variant)<<16|uint64(t.op)<<8|uint64(t.dim.Kind))
}

func newPartition[ID any](constraints []*Constraint, signatureHash uint64) *partition[ID] {
	p := &partition[ID]{signature: make([]term, len(constraints)), signatureHash: signatureHash}
	for i, c := range constraints {
		p.signature[i] = newTerm(c)
		p.signature[i].dim.Name = strings.Clone(c.Dim.Name)
		if c.Op != Range {
			p.keyedCount++
		}
	}
	return p
}

// selectConstraints appends the constraints to index box by, in signature order, to the empty slice dst.
//
// It selects one Keys constraint and one Substring constraint, each the longest unless
// preferred has that operator, and as many others as the limits allow. A box has an entry
// for each combination of its keys, so further Keys constraints are selected only while
// the number of entries stays proportional to the size of the box.
func selectConstraints(dst []*Constraint, box Box, preferred *Constraint) []*Constraint {
	var keyList, substring *Constraint
	for i := range box {
		switch c := &box[i]; {
		case c.Op == Keys && (keyList == nil || c == preferred || keyList != preferred && len(c.Keys) > len(keyList.Keys)):
			keyList = c
		case c.Op == Substring && (substring == nil || c == preferred || substring != preferred && len(c.Text) > len(substring.Text)):
			substring = c
		}
	}
	maxGrowth := 1 // the factor by which further Keys constraints may multiply the entries
	if keyList != nil {
		maxGrowth = max(2, 32/max(1, len(keyList.Keys)))
	}
	otherCount := 0 // keyed constraints selected besides keyList and substring
	for i := range box {
		switch c := &box[i]; {
		case c == keyList:
			dst = append(dst, c)
		case c.Op != Range && c.Op != Substring && otherCount < maxKeyedConstraints-2 && len(c.Keys) <= maxGrowth:
			dst = append(dst, c)
			maxGrowth /= max(1, len(c.Keys))
			otherCount++
		}
	}
	if substring != nil {
		dst = append(dst, substring)
	}
	keyedCount := len(dst)
	for i := range box {
		if box[i].Op == Range && len(dst) < keyedCount+maxRanges {
			dst = append(dst, &box[i])
		}
	}
	return dst
}

// listAlternatives returns selected, followed by a few other selections that each prefer a Keys or Substring
// constraint that it omits. The longest constraint is not selective if every box has the same one.
func listAlternatives(selected []*Constraint, box Box) [][]*Constraint {
	const maxAlternatives = 4
	alternatives := [][]*Constraint{slices.Clone(selected)}
	for i := 0; i < len(box) && len(alternatives) < maxAlternatives; i++ {
		if c := &box[i]; (c.Op == Keys || c.Op == Substring) && !slices.Contains(selected, c) {
			alternatives = append(alternatives, selectConstraints(nil, box, c))
		}
	}
	return alternatives
}

// forEachBucketKey calls visit with the key of every bucket that a box indexed by
// constraints belongs in. key accumulates the composite key, and is initially zero.
func forEachBucketKey(constraints []*Constraint, key Key, visit func(Key)) {
	if len(constraints) == 0 {
		visit(key)
		return
	}
	switch c, rest := constraints[0], constraints[1:]; c.Op {
	case Keys:
		for _, k := range c.Keys {
			forEachBucketKey(rest, key.combineWith(k), visit)
		}
	case Prefix:
		forEachBucketKey(rest, key.combineWith(newPrefixKey(c.Text)), visit)
	case Substring:
		hash, _ := computeRollingHash(c.Text)
		forEachBucketKey(rest, key.combineWith(newSubstringKey(hash)), visit)
	default:
		forEachBucketKey(rest, key, visit)
	}
}

func newPrefixKey(prefix string) Key { return Key{Hash: xxhash.Sum64String(prefix)} }

func newSubstringKey(rollingHash uint64) Key { return Key{Hash: keytable.MixHash(0, rollingHash)} }

const rollingHashBase = 0x100000001b3

// computeRollingHash returns the Rabin-Karp hash of window, and the
// weight with which a byte is subtracted from it when the window slides past that byte.
func computeRollingHash(window string) (hash, removalWeight uint64) {
	removalWeight = 1
	for i := range len(window) {
		hash = hash*rollingHashBase + uint64(window[i])
		removalWeight *= rollingHashBase
	}
	return hash, removalWeight
}
