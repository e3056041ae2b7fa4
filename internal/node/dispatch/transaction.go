package dispatch

import (
	"math/bits"
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
)

// Transaction collects the segments of one batch for all outboxes, and appends them together in Commit.
// The batch gets its sequence numbers only then, because conflation can allocate numbers
// in the meantime, and those in a queue must ascend. One transaction is open at a time.
type Transaction struct {
	sequences *sequence.Allocator

	now     monotonic.Time
	matched *MatchedBatch
	batch   *outbox.Batch
	// originSequence orders the versions of a key. For a received batch, it is the origin's sequence number for
	// offset 0. For a publication, it is a lower bound of batch.BaseSequence, which Commit allocates.
	originSequence uint64
	appends        []pendingAppend
	needsSync      bool

	// Set for a publication.
	selectedPeers []*interest.Peer
	reasons       [][]SendReasons // by peer index and row index; empty for a peer that is not selected
	typesCommit   journal.CommitSequence
}

type pendingAppend struct {
	outbox   *outbox.Outbox
	priority int
	segment  outbox.Segment
	sync     bool
	isPerRow bool // it was built by EnqueueRow
}

// LastAppendIndexes lets EnqueueRow add consecutive rows for one outbox to the same segment. The zero value is ready,
// and one value may be used for any number of transactions.
type LastAppendIndexes [event.Priorities]int // for each priority, 1 + the index of the last pendingAppend

// BeginReceive starts the transaction for the matched events of a peer's packet.
func (d *Dispatcher) BeginReceive(now monotonic.Time, packet link.Packet, matched *MatchedBatch) *Transaction {
	events := packet.GetEvents()
	batch := &outbox.Batch{
		Origin: packet.GetOrigin(), Publisher: events.GetPublisher(), Via: packet.GetVia(), AcceptedAt: events.GetAccepted(),
		CreatedAt: now, PossibleDuplicate: events.GetPossibleDuplicate(),
	}
	if packet.HasTTL {
		batch.CreatedAt = packet.CreatedAt
	}
	return d.transaction.begin(now, matched, events.GetBaseSequence(), batch)
}

func (t *Transaction) begin(now monotonic.Time, matched *MatchedBatch, originSequence uint64, batch *outbox.Batch) *Transaction {
	batch.Rows, batch.HasTTL = matched.rows, matched.hasTTL
	t.now, t.matched, t.batch, t.originSequence, t.needsSync, t.typesCommit = now, matched, batch, originSequence, false, 0
	return t
}

// Now returns the time at which the transaction began.
func (t *Transaction) Now() monotonic.Time { return t.now }

// Batch returns the batch. Its BaseSequence is not set before Commit.
func (t *Transaction) Batch() *outbox.Batch { return t.batch }

// RowIndexes returns the rows of the batch that are to be delivered.
func (t *Transaction) RowIndexes() []uint32 { return t.matched.RowIndexes }

// HasKeys reports whether any row has a key.
func (t *Transaction) HasKeys() bool { return t.matched.hasKeys }

// HasAddressees reports whether any row has addressees.
func (t *Transaction) HasAddressees() bool { return t.matched.hasAddressees }

// ReadKeyed is [outbox.Batch.ReadKeyed] with the origin's sequence numbers.
func (t *Transaction) ReadKeyed(rowIndex uint32, result *keyed.Event) bool {
	return t.batch.ReadKeyed(rowIndex, t.originSequence, result)
}

// RequireSync records that something was stored which must be on disk before the batch is acknowledged.
func (t *Transaction) RequireSync() { t.needsSync = true }

// SplitByPriority calls yield with the rows of segment for each priority that they have.
func (t *Transaction) SplitByPriority(segment outbox.Segment, yield func(priority int, rows outbox.Segment)) {
	mask := t.matched.priorityMask
	if len(segment.RowIndexes) == 0 {
		return
	}
	if bits.OnesCount8(mask) == 1 {
		yield(bits.TrailingZeros8(mask), segment)
		return
	}
	for priority := range event.Priorities {
		if mask&(1<<priority) == 0 {
			continue
		}
		rows := segment.Filter(func(_ int, rowIndex uint32) bool {
			_, row := t.batch.Rows.At(rowIndex)
			return int(row[0]%event.Priorities) == priority // the low bits of a packed row's first byte
		})
		if len(rows.RowIndexes) > 0 {
			yield(priority, rows)
		}
	}
}

// Enqueue adds rows of the batch for target, each at its own priority. With sync, they are on disk before the batch is acknowledged.
func (t *Transaction) Enqueue(target *outbox.Outbox, segment outbox.Segment, sync bool) {
	t.SplitByPriority(segment, func(priority int, rows outbox.Segment) {
		t.appends = append(t.appends, pendingAppend{outbox: target, priority: priority, segment: rows, sync: sync})
		t.needsSync = t.needsSync || sync
	})
}

// Row is one row of the batch for one outbox.
type Row struct {
	Index    uint32
	Priority int
	Score    float64
	KeyLeft  bool // as outbox.Segment.KeysLeft
}

// EnqueueRow is Enqueue for a single row. Rows must be added in ascending order, and SortRows must follow the last.
func (t *Transaction) EnqueueRow(target *outbox.Outbox, lastAppends *LastAppendIndexes, row Row, sync bool) {
	if i := lastAppends[row.Priority] - 1; i >= 0 && i < len(t.appends) {
		last := &t.appends[i]
		if last.outbox == target && last.priority == row.Priority && last.isPerRow && last.segment.KeysLeft == row.KeyLeft {
			last.segment.RowIndexes = append(last.segment.RowIndexes, row.Index)
			last.segment.Scores = append(last.segment.Scores, row.Score)
			return
		}
	}
	segment := outbox.Segment{Batch: t.batch, RowIndexes: []uint32{row.Index}, Scores: []float64{row.Score}, KeysLeft: row.KeyLeft}
	t.appends = append(t.appends, pendingAppend{target, row.Priority, segment, sync, true})
	t.needsSync = t.needsSync || sync
	lastAppends[row.Priority] = len(t.appends)
}

// SortRows restores the batch's order in each queue that got rows from Enqueue and then from EnqueueRow.
func (t *Transaction) SortRows() {
	type queueID struct {
		outbox   *outbox.Outbox
		priority int
	}
	hasSegment, isMixed := map[queueID]bool{}, map[queueID]bool{}
	for _, pending := range t.appends {
		if id := (queueID{pending.outbox, pending.priority}); !pending.isPerRow {
			hasSegment[id] = true
		} else if hasSegment[id] {
			isMixed[id] = true
		}
	}
	if len(isMixed) == 0 {
		return
	}
	var singleRows []pendingAppend
	t.appends = slices.DeleteFunc(t.appends, func(pending pendingAppend) bool {
		if !isMixed[queueID{pending.outbox, pending.priority}] {
			return false
		}
		for i := range pending.segment.RowIndexes {
			single := pending
			single.segment = pending.segment.Slice(i, i+1)
			singleRows = append(singleRows, single)
		}
		return true
	})
	slices.SortStableFunc(singleRows, func(a, b pendingAppend) int { return int(a.segment.RowIndexes[0]) - int(b.segment.RowIndexes[0]) })
	t.appends = append(t.appends, singleRows...)
}

// Conflate puts a keyed row in its slot in target if isAllowed, and reports whether it did. If not, the caller
// must enqueue the row, and no older version of the key will follow it.
func (t *Transaction) Conflate(target *outbox.Outbox, version *keyed.Event, isAllowed bool, match outbox.Match, sync bool) bool {
	if !isAllowed {
		target.FlushSlot(t.now, version.ID)
		return false
	}
	isConflated := target.Conflate(t.now, version, match, sync)
	t.needsSync = t.needsSync || isConflated && sync
	return isConflated
}

// Commit gives the batch its sequence numbers, and appends its segments to the outboxes. It does not write to disk.
// It reports whether the batch may be acknowledged only after the journal's open group is synced.
func (t *Transaction) Commit() (needsSync bool) {
	t.batch.BaseSequence = t.sequences.Allocate(t.countSequences())
	for _, pending := range t.appends {
		pending.outbox.Append(t.now, pending.priority, pending.segment, pending.sync)
	}
	clear(t.appends)
	t.matched, t.batch, t.appends = nil, nil, t.appends[:0]
	return t.needsSync
}

// countSequences returns how many sequence numbers the batch needs: one for each offset up to its last row's.
func (t *Transaction) countSequences() int {
	rowIndexes := t.matched.RowIndexes
	return int(t.batch.Rows.Offset(rowIndexes[len(rowIndexes)-1])) + 1
}
