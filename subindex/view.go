package subindex

import (
	"iter"

	"github.com/cespare/xxhash/v2"
)

// View is an index prepared for points that have the same dimensions, with every
// name resolved. It reflects later additions and removals of boxes until it is stale.
type View[ID any] struct {
	index   *Index[ID]
	version uint64
	probes  []probe[ID]
}

// probe is a partition that a search must examine.
type probe[ID any] struct {
	*partition[ID]
	valueIndexes []int32 // for each term of the signature, the index of its value in a point
}

// View returns a view for points whose dimensions have the given names. resolve returns the
// index of a dimension's value in such a point, or false if the points never have it. The cost
// depends on names and on the partitions that use them, not on the rest of the index.
func (x *Index[ID]) View(names iter.Seq[string], resolve func(Dim) (int, bool)) View[ID] {
	v := View[ID]{index: x, version: x.version.Load()}
	var valueIndexes []int32 // the backing array for all the probes
	addProbes := func(name string) bool {
	partitions:
		for _, p := range x.getPartitionList(xxhash.Sum64String(name)) {
			start := len(valueIndexes)
			for _, t := range p.signature {
				valueIndex, ok := resolve(t.dim)
				if !ok {
					valueIndexes = valueIndexes[:start]
					continue partitions
				}
				valueIndexes = append(valueIndexes, int32(valueIndex))
			}
			v.probes = append(v.probes, probe[ID]{p, valueIndexes[start:]})
		}
		return true
	}
	addProbes("") // the partitions that require no name
	names(addProbes)
	return v
}

// Stale reports whether a partition has been added or removed since v was created.
// If so, call [Index.View] again before searching.
func (v *View[ID]) Stale() bool { return v.index.version.Load() != v.version }

// Len returns the number of partitions that a search probes.
func (v *View[ID]) Len() int { return len(v.probes) }
