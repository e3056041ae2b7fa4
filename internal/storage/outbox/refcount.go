package outbox

import (
	"encoding/binary"
	"slices"

	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
)

// refCount counts the stored entries that refer to one batch. The batch is on disk while the count is positive.
//
// The count is stored with the batch and changes in the same write as the entries. To change it without reading the
// disk, whatever may need to change it pins it in [Pool.refCounts] beforehand: a batch that is in
// memory, and an entry that has been loaded for deletion.
type refCount struct {
	batchID    uint64
	entryCount int64
	batchBytes int64 // the batch's size on disk

	pinCount   int
	lastChange journal.CommitSequence
}

func unmarshalRefCount(batchID uint64, value []byte) *refCount {
	entryCount, size := binary.Varint(value)
	batchBytes, _ := binary.Varint(value[max(size, 0):])
	return &refCount{batchID: batchID, entryCount: entryCount, batchBytes: batchBytes}
}

// pin keeps r in memory until a matching unpinRefCount, and returns r, which may be nil.
func (r *refCount) pin() *refCount {
	if r != nil {
		r.pinCount++
	}
	return r
}

// pinRefCount pins and returns the pool's count for the batch of initial.
// It uses initial only if the pool has none, since a count in memory is at least as new as the one on disk.
func (p *Pool) pinRefCount(initial *refCount) *refCount {
	if p.refCounts[initial.batchID] == nil {
		p.refCounts[initial.batchID] = initial
	}
	return p.refCounts[initial.batchID].pin()
}

func (p *Pool) unpinRefCount(r *refCount) {
	if r == nil {
		return
	}
	r.pinCount--
	if r.pinCount == 0 {
		p.unpinnedRefCounts = append(p.unpinnedRefCounts, r)
	}
}

// evictRefCounts removes from memory each unpinned count that no Read can return an outdated value for:
// its last change was on disk before every unfinished Read began.
func (p *Pool) evictRefCounts() {
	if len(p.unpinnedRefCounts) == 0 {
		return
	}
	visibleToAllReads := p.journal.CommittedSequence()
	for read := range p.activeReads {
		visibleToAllReads = min(visibleToAllReads, read.committedAtStart)
	}
	p.unpinnedRefCounts = slices.DeleteFunc(p.unpinnedRefCounts, func(r *refCount) bool {
		if r.pinCount > 0 {
			return true
		}
		if r.lastChange > visibleToAllReads {
			return false
		}
		delete(p.refCounts, r.batchID)
		return true
	})
}

// addReference counts an entry that is being stored. The first reference stores the batch.
func (p *Pool) addReference(e *entry) {
	if e.Batch != nil && e.Batch.refCount == nil {
		e.Batch.refCount = p.pinRefCount(&refCount{batchID: e.batchID})
	}
	r := e.getRefCount()
	if r == nil || r.entryCount == 0 && e.Batch == nil {
		return // the entry is a marker, or the records of its batch are damaged
	}
	if r.entryCount == 0 {
		value, tail := e.Batch.marshal()
		p.journal.Apply(storage.Op{Key: storage.PrefixBatch.Key(e.batchID), Value: value, Tail: tail})
		r.batchBytes = int64(len(value)+len(tail)) + recordOverhead
		p.diskBytes += r.batchBytes
	}
	r.entryCount++
	p.saveRefCount(r)
}

// removeReference discounts a stored entry that is being deleted. The last reference deletes the batch.
func (p *Pool) removeReference(e *entry) {
	r := e.getRefCount()
	if r == nil || r.entryCount == 0 {
		return // a batch whose count is damaged stays on disk, which wastes space but loses nothing
	}
	r.entryCount--
	p.saveRefCount(r)
	if r.entryCount == 0 {
		p.journal.Delete(storage.PrefixBatch.Key(e.batchID))
		p.diskBytes -= r.batchBytes
		p.batchCache.remove(e.batchID)
	}
}

func (p *Pool) saveRefCount(r *refCount) {
	r.lastChange = p.journal.OpenSequence()
	key := storage.PrefixBatchRefCount.Key(r.batchID)
	if r.entryCount == 0 {
		p.journal.Delete(key)
	} else {
		p.journal.Put(key, binary.AppendVarint(binary.AppendVarint(nil, r.entryCount), r.batchBytes))
	}
}

func (e *entry) getRefCount() *refCount {
	if e.Batch != nil {
		return e.Batch.refCount
	}
	return e.refCount
}
