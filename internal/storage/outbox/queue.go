package outbox

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/intrusive"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
)

// queue is one priority of one outbox. In ascending sequence order it holds:
//
//	lossMarkers   for the entries that were dropped from its front
//	spilled       entries that are only on disk, in (deletedThrough, spilledThrough]
//	resident      entries in memory, some of which are also on disk
type queue struct {
	outbox   *Outbox
	pool     *Pool
	priority int
	Position

	lossMarkers   []*peerpb.Loss
	sealedThrough uint64 // markers up to here may have been sent, and must not be modified

	deletedThrough uint64
	spilledThrough uint64
	front          window // the first spilled entries, loaded with their reference counts so that they can be deleted
	readAhead      window // the spilled entries that are sent next

	awaitedRead        *Read // the Read that made the last peek fail, or nil
	lastRegisteredRead *Read // the last Read whose waiters include the outbox

	resident []*entry

	eventCount          int    // in all entries, including the acknowledged rows of the first
	storedEventCount    int    // in the entries that have a record on disk
	storedResidentCount int    // resident entries that have a record on disk
	lastStored          uint64 // the end of the last entry that was stored
	lastFiltered        uint64 // the end of the last entry that may have an InterestVersion
	lastDeletedQueuedAt monotonic.Time
	isDirty             bool // the queue's own record must be saved

	slots        intrusive.List[slot] // oldest first
	lastRefilled uint64               // the end of the last entry that was made from slots
}

// window is an in-memory copy of all the spilled entries of a queue that end in (after, through].
type window struct {
	entries        []*entry
	after, through uint64
	read           *Read // the Read that will replace the window, or nil
}

func (q *queue) buildEntryKey(lastSequence uint64) []byte {
	return storage.PrefixEntry.Key(q.outbox.id, uint64(q.priority), lastSequence)
}

func (q *queue) hasSpilledEntries() bool { return q.deletedThrough < q.spilledThrough }
func (q *queue) hasStoredEntries() bool  { return q.hasSpilledEntries() || q.storedResidentCount > 0 }

// findInMemory returns the first entry that ends above sequence. If that entry may be on
// disk, it returns nil and true. If the queue has no such entry, it returns nil and false.
func (q *queue) findInMemory(sequence uint64) (e *entry, needsRead bool) {
	sequence = max(sequence, q.deletedThrough)
	for _, w := range [...]*window{&q.front, &q.readAhead} {
		if w.after <= sequence && sequence < w.through {
			if e := searchEntries(w.entries, sequence); e != nil {
				return e, false
			}
			sequence = w.through
		}
	}
	if sequence < q.spilledThrough {
		return nil, true
	}
	return searchEntries(q.resident, sequence), false
}

// peek returns the first unsent segment, or starts the Read that it needs.
func (q *queue) peek() (Segment, bool) {
	q.awaitedRead = nil
	for _, marker := range q.lossMarkers {
		if marker.GetLastSequence() > q.Sent {
			q.sealedThrough = max(q.sealedThrough, marker.GetLastSequence())
			return Segment{Loss: marker, LastSequence: marker.GetLastSequence()}, true
		}
	}
	if q.Sent >= q.spilledThrough {
		q.readAhead = window{read: q.readAhead.read}
	}
	if q.Sent >= q.Last {
		return Segment{}, false
	}
	e, needsRead := q.findInMemory(q.Sent)
	if needsRead {
		q.awaitRead(q.startReadAhead())
		return Segment{}, false
	}
	if e == nil || !q.isPastWriteBarrier(e) {
		return Segment{}, false
	}
	segment, read := q.resolveSegment(e, q.Sent)
	if read != nil {
		q.awaitRead(read)
		return Segment{}, false
	}
	return segment, true
}

func (q *queue) isPastWriteBarrier(e *entry) bool {
	if q.outbox.Durable {
		return q.pool.journal.IsCommitted(e.writeBarrier)
	}
	return q.pool.journal.IsCommittedOrFailing(e.writeBarrier)
}

// resolveSegment returns an entry's rows above sequence or, if its batch is not in memory, the Read that loads it.
// An entry whose batch is damaged resolves to a loss marker.
func (q *queue) resolveSegment(e *entry, sequence uint64) (Segment, *Read) {
	segment := e.Segment
	if e.batchID == 0 {
		return segment, nil
	}
	if segment.Batch == nil {
		if batch := q.pool.batchCache.get(e.batchID); batch != nil {
			segment.Batch, segment.RowIndexes = batch, e.resolveRowIndexes(batch)
		} else if !e.isBatchDamaged {
			return Segment{}, q.startBatchRead(e)
		}
		if segment.RowIndexes == nil {
			return Segment{Loss: newDamageMarker(e.LastSequence), LastSequence: e.LastSequence}, nil
		}
	}
	if segment.FirstSequence() <= sequence {
		segment = segment.Slice(segment.CountRowsThrough(sequence), len(segment.RowIndexes))
	}
	return segment, nil
}

// push appends a resident entry.
func (q *queue) push(e *entry) {
	e.queue, q.Last = q, e.LastSequence
	if !e.IsUnfiltered() {
		q.lastFiltered = e.LastSequence
	}
	q.resident = append(q.resident, e)
	q.eventCount += e.eventCount
	q.pool.resident.PushBack(&e.link, e)
	q.pool.entryBytes += e.memoryBytes()
	if batch := e.Batch; batch != nil {
		if batch.residentCount == 0 {
			q.pool.entryBytes += batch.memoryBytes()
		}
		batch.entries = append(batch.entries, e)
		batch.residentCount++
	}
}

// store adds a resident entry and its batch to the journal, unless the entry is stored already.
func (q *queue) store(e *entry) {
	if e.storedBytes != 0 {
		return
	}
	value := e.marshal()
	q.pool.journal.Put(q.buildEntryKey(e.LastSequence), value)
	q.pool.addReference(e)
	e.storedBytes = int64(len(value)) + recordOverhead
	q.pool.diskBytes += e.storedBytes
	q.storedEventCount += e.eventCount
	q.storedResidentCount++
	q.lastStored = max(q.lastStored, e.LastSequence)
	q.markDirty()
}

// finishSpill frees the memory of the first resident entry, whose record has been written.
func (q *queue) finishSpill() {
	e := q.resident[0]
	// The front window always gets the queue's first entry, so that the backlog can be measured without a Read.
	frontIsComplete := max(q.front.through, q.deletedThrough) >= q.spilledThrough
	if frontIsComplete && (len(q.front.entries) == 0 || q.outbox.id == q.pool.config.CopyableID) {
		clone := e.cloneWithoutBatch()
		clone.refCount = e.getRefCount().pin()
		q.front.entries, q.front.through = append(q.front.entries, clone), e.LastSequence
	}
	q.spilledThrough = e.LastSequence
	q.popResident()
}

// popResident removes the first resident entry from memory.
func (q *queue) popResident() {
	e, pool := q.resident[0], q.pool
	q.resident[0] = nil
	q.resident = q.resident[1:]
	if e.storedBytes != 0 {
		q.storedResidentCount--
	}
	pool.resident.Remove(&e.link)
	pool.entryBytes -= e.memoryBytes()
	pool.unpinRefCount(e.refCount)
	if batch := e.Batch; batch != nil {
		batch.residentCount--
		if batch.residentCount == 0 {
			pool.entryBytes -= batch.memoryBytes()
			pool.unpinRefCount(batch.refCount)
			batch.entries, batch.refCount = nil, nil
		}
	}
	e.queue, e.Segment = nil, Segment{}
}

func (q *queue) ack(sequence uint64) {
	sequence = min(sequence, q.Last)
	if sequence <= q.Acked {
		return
	}
	q.Acked, q.Sent = sequence, max(q.Sent, sequence)
	if q.hasStoredEntries() || len(q.lossMarkers) > 0 {
		q.markDirty()
	}
	q.lossMarkers = slices.DeleteFunc(q.lossMarkers, func(marker *peerpb.Loss) bool { return marker.GetLastSequence() <= sequence })
	q.deleteAcked()
}

// deleteAcked deletes the acknowledged entries that are in memory. It runs again whenever the front window is loaded.
func (q *queue) deleteAcked() {
	for len(q.front.entries) > 0 && q.front.entries[0].LastSequence <= q.Acked {
		q.deleteFirstSpilled()
	}
	q.refillFront()
	for len(q.resident) > 0 && q.resident[0].LastSequence <= q.Acked {
		if q.resident[0].isSpilling && q.hasSpilledEntries() {
			// The write in flight may move spilledThrough past it. Its record would then be
			// in the spilled range before its deletion is written, and a Read could load it again.
			break
		}
		q.deleteFirstResident()
	}
}

// refillFront starts to load the next spilled entries if the front window is empty.
func (q *queue) refillFront() {
	if len(q.front.entries) > 0 || !q.hasSpilledEntries() {
		return
	}
	if q.front.through > q.deletedThrough {
		q.deletedThrough = q.front.through
		q.markDirty()
	}
	if q.hasSpilledEntries() {
		q.startFrontRead()
	}
}

func (q *queue) deleteFirstSpilled() {
	e := q.front.entries[0]
	q.front.entries[0] = nil
	q.front.entries = q.front.entries[1:]
	q.deletedThrough = e.LastSequence
	q.deleteRecord(e)
	q.pool.unpinRefCount(e.refCount)
}

func (q *queue) deleteFirstResident() {
	e := q.resident[0]
	if !q.hasSpilledEntries() {
		q.deletedThrough = e.LastSequence
	}
	q.deleteRecord(e)
	q.popResident()
}

// deleteRecord removes an entry from the queue's counts and, if it is stored, from the disk.
func (q *queue) deleteRecord(e *entry) {
	q.eventCount -= e.eventCount
	q.lastDeletedQueuedAt = e.queuedAt
	if e.storedBytes == 0 {
		return
	}
	q.pool.journal.Delete(q.buildEntryKey(e.LastSequence))
	q.pool.removeReference(e)
	q.pool.diskBytes -= e.storedBytes
	q.storedEventCount -= e.eventCount
	q.markDirty()
}

func (q *queue) markDirty() {
	if !q.isDirty {
		q.isDirty = true
		q.pool.dirtyQueues = append(q.pool.dirtyQueues, q)
	}
}

// save writes the queue's own record, which exists only while the queue has something on disk.
func (q *queue) save() {
	q.isDirty = false
	key := storage.PrefixQueue.Key(q.outbox.id, uint64(q.priority))
	if !q.hasStoredEntries() && len(q.lossMarkers) == 0 {
		q.pool.journal.Delete(key)
		delete(q.pool.storedQueues, q)
		return
	}
	q.pool.storedQueues[q] = struct{}{}
	q.pool.journal.PutMessage(key, &diskpb.Queue{
		AckedSequence: q.Acked, LastSequence: q.lastStored, EventCount: uint64(q.storedEventCount), LossMarkers: q.lossMarkers,
	})
}

// restore is the inverse of save. All entries are then spilled.
func (q *queue) restore(record *diskpb.Queue) {
	q.Acked, q.Sent = record.GetAckedSequence(), record.GetAckedSequence()
	q.spilledThrough, q.lastStored = record.GetLastSequence(), record.GetLastSequence()
	q.eventCount, q.storedEventCount = int(record.GetEventCount()), int(record.GetEventCount())
	q.lossMarkers = record.GetLossMarkers()
	if len(q.lossMarkers) > 0 {
		q.sealedThrough = q.lossMarkers[len(q.lossMarkers)-1].GetLastSequence()
	}
	q.Last = max(q.spilledThrough, q.sealedThrough, q.Acked)
	q.lastFiltered = q.Last
	q.pool.storedQueues[q] = struct{}{}
	q.refillFront()
}
