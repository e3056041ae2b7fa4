package outbox

import (
	"sort"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/base/intrusive"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
)

// recordOverhead estimates the disk space that a record takes in addition to its value.
const recordOverhead = 48

// entry is a segment in a queue. If its batch is only on disk, Batch and RowIndexes are nil,
// and batchID and offsetRuns identify the rows.
type entry struct {
	Segment
	batchID    uint64   // 0 for a marker
	offsetRuns []uint32 // as in diskpb.Entry
	eventCount int
	queuedAt   monotonic.Time

	writeBarrier   journal.CommitSequence // the entry is withheld until this group is written
	storedBytes    int64                  // 0 if the entry has no record on disk
	refCount       *refCount              // if Batch is nil, keeps the batch's reference count in memory
	isSpilling     bool                   // it leaves memory if the write in flight succeeds
	isBatchDamaged bool                   // a Read found its batch missing or corrupt

	queue *queue // nil unless the entry is resident
	link  intrusive.Link[entry]
}

func (e *entry) memoryBytes() int64 {
	return int64(200 + 4*len(e.RowIndexes) + 8*len(e.Scores) + 4*len(e.offsetRuns))
}

// encodeOffsetRuns returns the offsets of the entry's rows as pairs: how many to skip, and how many to include.
func (e *entry) encodeOffsetRuns() []uint32 {
	if e.Batch == nil {
		return e.offsetRuns
	}
	rows := e.Batch.Rows
	first, last := rows.Offset(e.RowIndexes[0]), rows.Offset(e.RowIndexes[len(e.RowIndexes)-1])
	if int(last-first) == len(e.RowIndexes)-1 {
		return []uint32{first, last - first + 1}
	}
	var runs []uint32
	nextOffset := uint32(0)
	for i, rowIndex := range e.RowIndexes {
		offset := rows.Offset(rowIndex)
		if i == 0 || offset != nextOffset {
			runs = append(runs, offset-nextOffset, 0)
		}
		runs[len(runs)-1]++
		nextOffset = offset + 1
	}
	return runs
}

// resolveRowIndexes returns the indexes of the entry's rows in its batch as loaded from disk, or nil if any is missing.
func (e *entry) resolveRowIndexes(batch *Batch) []uint32 {
	if e.Scores != nil && len(e.Scores) != e.eventCount {
		return nil
	}
	all := batch.Rows.All()
	var rowIndexes []uint32
	offset := uint32(0)
	for i := 0; i+1 < len(e.offsetRuns); i += 2 {
		skipCount, rowCount := e.offsetRuns[i], e.offsetRuns[i+1]
		offset += skipCount
		from := sort.Search(len(all), func(rowIndex int) bool { return batch.Rows.Offset(uint32(rowIndex)) >= offset })
		to := from + int(rowCount)
		offset += rowCount
		if to == from || to > len(all) || batch.Rows.Offset(uint32(to-1)) != offset-1 {
			return nil
		}
		if len(e.offsetRuns) == 2 {
			return all[from:to:to]
		}
		rowIndexes = append(rowIndexes, all[from:to]...)
	}
	return rowIndexes
}

// countEventsAfter returns how many of the entry's rows have a sequence number above sequence.
func (e *entry) countEventsAfter(sequence uint64) int {
	if e.Batch != nil {
		return len(e.RowIndexes) - e.CountRowsThrough(sequence)
	}
	count, runEnd := 0, e.batchID
	for i := 0; i+1 < len(e.offsetRuns); i += 2 {
		skipCount, rowCount := uint64(e.offsetRuns[i]), uint64(e.offsetRuns[i+1])
		runEnd += skipCount + rowCount
		if last := runEnd - 1; last > sequence {
			count += int(min(last-sequence, rowCount))
		}
	}
	return count
}

// cloneWithoutBatch returns the entry as it would be loaded from disk.
func (e *entry) cloneWithoutBatch() *entry {
	clone := &entry{
		Segment: e.Segment, batchID: e.batchID, offsetRuns: e.encodeOffsetRuns(),
		eventCount: e.eventCount, queuedAt: e.queuedAt, storedBytes: e.storedBytes,
	}
	clone.Batch, clone.RowIndexes = nil, nil
	return clone
}

func (e *entry) marshal() []byte {
	return storage.MarshalMessage(&diskpb.Entry{
		BatchId: e.batchID, OffsetRuns: e.encodeOffsetRuns(), Scores: e.Scores, InterestVersion: e.InterestVersion,
		KeysLeft: e.KeysLeft, QueuedAt: int64(e.queuedAt), Loss: e.Loss, Item: e.Item,
	})
}

// unmarshalEntry decodes a stored entry. A corrupt record becomes a loss marker.
func unmarshalEntry(lastSequence uint64, value []byte) *entry {
	record := new(diskpb.Entry)
	if proto.Unmarshal(value, record) != nil {
		record = &diskpb.Entry{Loss: newDamageMarker(lastSequence)}
	}
	e := &entry{
		Segment: Segment{
			Scores: record.GetScores(), InterestVersion: record.GetInterestVersion(), KeysLeft: record.GetKeysLeft(),
			Loss: record.GetLoss(), Item: record.GetItem(), LastSequence: lastSequence,
		},
		batchID: record.GetBatchId(), offsetRuns: record.GetOffsetRuns(),
		queuedAt: monotonic.Time(record.GetQueuedAt()), storedBytes: int64(len(value)) + recordOverhead,
	}
	for i := 1; i < len(e.offsetRuns); i += 2 {
		e.eventCount += int(e.offsetRuns[i])
	}
	return e
}

// searchEntries returns the first of the sorted entries that ends above sequence, or nil.
func searchEntries(entries []*entry, sequence uint64) *entry {
	i := sort.Search(len(entries), func(i int) bool { return entries[i].LastSequence > sequence })
	if i == len(entries) {
		return nil
	}
	return entries[i]
}
