package subscriber

import (
	"cmp"
	"slices"
)

// idSet is a sorted set of subscription ids, from which a page is listed in time proportional to its length.
// The zero value is empty. As with append, the result of add or remove replaces the receiver.
type idSet struct {
	entries []idEntry
	count   int // of the entries that are not removed
}

type idEntry struct {
	id        uint64
	isRemoved bool
}

func (s idSet) search(id uint64) (index int, exists bool) {
	return slices.BinarySearchFunc(s.entries, id, func(entry idEntry, id uint64) int { return cmp.Compare(entry.id, id) })
}

// add inserts a new id. That takes constant time when ids ascend, as they do.
func (s idSet) add(id uint64) idSet {
	index, _ := s.search(id)
	return idSet{slices.Insert(s.entries, index, idEntry{id: id}), s.count + 1}
}

// remove marks an id as removed, and compacts the entries once most are.
func (s idSet) remove(id uint64) idSet {
	if index, exists := s.search(id); exists && !s.entries[index].isRemoved {
		s.entries[index].isRemoved = true
		s.count--
	}
	if len(s.entries) > 2*s.count {
		s.entries = slices.Clone(slices.DeleteFunc(s.entries, func(entry idEntry) bool { return entry.isRemoved }))
	}
	return s
}

// listAfter returns the first limit ids above afterID.
func (s idSet) listAfter(afterID uint64, limit int) (ids []uint64) {
	index, exists := s.search(afterID)
	if exists {
		index++
	}
	for ; index < len(s.entries) && len(ids) < limit; index++ {
		if entry := s.entries[index]; !entry.isRemoved {
			ids = append(ids, entry.id)
		}
	}
	return ids
}
