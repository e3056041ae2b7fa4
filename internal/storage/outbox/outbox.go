// Package outbox implements the queue in which events wait for a local subscription or for a peer broker.
//
// An [Outbox] has one FIFO queue for each priority. A queue holds entries in the order of their sequence numbers.
// An entry is either some rows of a [Batch], which any number of outboxes share, or a marker, such as
// a count of lost events. An entry is resident while it is in memory, and stored once it has a record on disk; it can be both.
// After a second, or when memory is short, it is spilled: stored, and then removed from memory.
// An outbox also has conflation slots, in which a newer event replaces a waiting one with the same key.
// A [Pool] holds what all outboxes share, including the limits on memory and disk.
//
// The package does no I/O after [Open]. It writes through a journal. When it needs something that is
// only on disk, it returns nothing for now and queues a [Read] for its owner to execute.
//
// Invariant: each appended entry is returned in sequence order and is retained until it is acknowledged,
// or else a loss marker that counts it takes its position in the queue.
package outbox

import (
	"maps"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// SnapshotPriority is above every event priority. A subscription's initial snapshot is queued at it.
	SnapshotPriority = event.Priorities
	// QueueCount is the number of queues in an outbox.
	QueueCount = SnapshotPriority + 1
)

// The reasons for lost events, as subscribers see them in a gap. docs/delivery.md defines each.
const (
	ReasonOverflow    = "overflow"
	ReasonDamaged     = "damaged"
	ReasonExpired     = "expired"
	ReasonCrash       = "crash"
	ReasonWiped       = "wiped"
	ReasonUnconfirmed = "unconfirmed"
	ReasonForgotten   = "forgotten"
	ReasonRestart     = "restart"
	ReasonReconnect   = "reconnect"
)

// AllTypes stands for every type in a loss marker's Types.
const AllTypes = ""

// LossCounter adds a segment that is being dropped to the loss marker that replaces it.
type LossCounter func(marker *peerpb.Loss, dropped Segment)

// Outbox is the queue of one subscription or peer.
type Outbox struct {
	// Durable withholds an entry that was appended with sync until it is on disk, even while writes fail.
	// If it is false, a failed write releases such an entry.
	Durable bool
	// CountLoss, unless nil, is called for each segment that is dropped because the disk limit is exceeded.
	CountLoss LossCounter

	id         uint64
	pool       *Pool
	queues     [QueueCount]*queue // each is created on first use
	slots      map[keyed.ID]*slot
	dropCounts map[string]uint64 // events, by reason
}

// Position gives the progress of one queue as sequence numbers. Acked <= Sent <= Last.
type Position struct {
	Acked uint64 // the consumer has acknowledged everything up to here
	Sent  uint64 // the consumer has been given everything up to here
	Last  uint64 // the end of the last entry
}

// ID returns the id that was given to [Pool.ClaimOutbox].
func (o *Outbox) ID() uint64 { return o.id }

func (o *Outbox) getOrCreateQueue(priority int) *queue {
	if o.queues[priority] == nil {
		o.queues[priority] = &queue{outbox: o, pool: o.pool, priority: priority}
	}
	return o.queues[priority]
}

// Append adds a segment to a queue. Rows have the sequence numbers of their batch, and a marker gets a new one.
// With sync, [Pool.PrepareWrite] stores the entry in the journal's open group, and Peek withholds it until that group is written.
func (o *Outbox) Append(now monotonic.Time, priority int, segment Segment, sync bool) {
	e := &entry{Segment: segment, eventCount: len(segment.RowIndexes), queuedAt: now}
	if segment.Batch != nil {
		e.batchID = segment.Batch.BaseSequence
		e.LastSequence = segment.Batch.SequenceAt(segment.RowIndexes[len(segment.RowIndexes)-1])
	} else {
		e.LastSequence = o.pool.sequences.Allocate(1)
		if segment.Loss != nil {
			segment.Loss.FirstSequence, segment.Loss.LastSequence = e.LastSequence, e.LastSequence
		}
	}
	o.getOrCreateQueue(priority).push(e)
	if sync {
		e.writeBarrier = o.pool.journal.RequestSync()
		o.pool.syncing = append(o.pool.syncing, e)
	}
}

// Peek returns the first unsent segment of a queue. It reports false if there is none, or if the segment
// waits for a disk write or read. If refillBytes is positive, it may first move about that many
// bytes of events from conflation slots to the end of the queue.
func (o *Outbox) Peek(now monotonic.Time, priority, refillBytes int) (Segment, bool) {
	q := o.queues[priority]
	if q == nil {
		return Segment{}, false
	}
	if refillBytes > 0 && q.Sent >= q.lastRefilled {
		q.refillFromSlots(now, refillBytes)
	}
	return q.peek()
}

// IsLoading reports whether the last Peek of a queue waits for a Read that is still in progress.
// [Pool.CompleteRead] returns the outbox when that Read ends.
func (o *Outbox) IsLoading(priority int) bool {
	q := o.queues[priority]
	return q != nil && q.awaitedRead.isInProgress()
}

// MarkSent records that the consumer has been given a queue's entries up to sequence.
func (o *Outbox) MarkSent(priority int, sequence uint64) {
	o.getOrCreateQueue(priority).Sent = sequence
}

// Ack deletes a queue's entries up to sequence.
func (o *Outbox) Ack(priority int, sequence uint64) {
	if q := o.queues[priority]; q != nil {
		q.ack(sequence)
	}
}

// Rewind marks a queue's unacknowledged entries as unsent.
func (o *Outbox) Rewind(priority int) {
	if q := o.queues[priority]; q != nil {
		q.Sent = q.Acked
	}
}

// Position returns the progress of a queue.
func (o *Outbox) Position(priority int) Position {
	if q := o.queues[priority]; q != nil {
		return q.Position
	}
	return Position{}
}

// HasUnsent reports whether a queue has an unsent entry, or an event in a conflation slot.
func (o *Outbox) HasUnsent(priority int) bool {
	q := o.queues[priority]
	return q != nil && (q.Sent < q.Last || q.slots.Front() != nil)
}

// HasUnsentFiltered reports whether a queue may have an unsent entry whose InterestVersion is set.
func (o *Outbox) HasUnsentFiltered(priority int) bool {
	q := o.queues[priority]
	return q != nil && q.lastFiltered > q.Sent
}

// IsEmpty reports whether everything in the outbox has been acknowledged.
func (o *Outbox) IsEmpty() bool {
	for _, q := range o.queues {
		if q != nil && q.Acked < q.Last {
			return false
		}
	}
	return len(o.slots) == 0
}

// MustSpill reports whether a new entry would need the disk: memory is full, and the outbox
// already has entries that are spilled or old enough to be.
func (o *Outbox) MustSpill(now monotonic.Time) bool {
	if !o.pool.isMemoryFull() {
		return false
	}
	for _, q := range o.queues {
		if q != nil && (q.Acked < q.spilledThrough || len(q.resident) > 0 && now-q.resident[0].queuedAt > spillAge) {
			return true
		}
	}
	return false
}

// RecordDrop adds events that will not be delivered to the statistics of the outbox and of its pool.
func (o *Outbox) RecordDrop(reason string, eventCount int) {
	if eventCount == 0 {
		return
	}
	if o.dropCounts == nil {
		o.dropCounts = map[string]uint64{}
	}
	o.dropCounts[reason] += uint64(eventCount)
	o.pool.dropCounts[reason] += uint64(eventCount)
}

// MeasureBacklog describes the unacknowledged events. While acknowledged entries are still
// being deleted from the disk, the count and the age include those.
func (o *Outbox) MeasureBacklog(now monotonic.Time) *pb.Backlog {
	eventCount, oldest := len(o.slots), now
	for _, q := range o.queues {
		if q == nil {
			continue
		}
		if s := q.slots.Front(); s != nil {
			oldest = min(oldest, s.queuedAt)
		}
		if q.Acked == q.Last {
			continue
		}
		eventCount += q.eventCount
		if first, _ := q.findInMemory(q.Acked); first != nil {
			eventCount -= first.eventCount - first.countEventsAfter(q.Acked)
			oldest = min(oldest, first.queuedAt)
		} else if q.eventCount > 0 && q.lastDeletedQueuedAt != 0 {
			oldest = min(oldest, q.lastDeletedQueuedAt)
		}
	}
	return &pb.Backlog{Events: uint64(eventCount), Age: durationpb.New(now - oldest), Dropped: maps.Clone(o.dropCounts)}
}

// AddToBacklog adds the outbox's unacknowledged events to total, whose age is that of the oldest.
func (o *Outbox) AddToBacklog(now monotonic.Time, total *pb.Backlog) {
	if o.IsEmpty() {
		return
	}
	backlog := o.MeasureBacklog(now)
	total.Events += backlog.GetEvents()
	if backlog.GetAge().AsDuration() > total.GetAge().AsDuration() {
		total.Age = backlog.GetAge()
	}
}

// Clear deletes everything in the outbox, and leaves no loss marker.
func (o *Outbox) Clear() {
	for _, q := range o.queues {
		if q == nil {
			continue
		}
		for s := range q.slots.All {
			o.removeSlot(s)
		}
		q.ack(q.Last)
	}
}

// CopyTo appends the entries of o to target, which must never have held any, and requests a sync.
// o must be the outbox that [Config.CopyableID] names.
func (o *Outbox) CopyTo(target *Outbox) {
	for priority, source := range o.queues {
		if source == nil || source.Acked == source.Last {
			continue
		}
		q := target.getOrCreateQueue(priority)
		for _, marker := range source.lossMarkers {
			// Both queues now share the marker, so neither may modify it.
			source.sealedThrough = marker.GetLastSequence()
			q.lossMarkers, q.sealedThrough, q.Last = append(q.lossMarkers, marker), source.sealedThrough, source.sealedThrough
			q.markDirty()
		}
		for e, _ := source.findInMemory(source.Acked); e != nil; e, _ = source.findInMemory(e.LastSequence) {
			duplicate := &entry{
				Segment: e.Segment, batchID: e.batchID, offsetRuns: e.offsetRuns, eventCount: e.eventCount,
				queuedAt: e.queuedAt, writeBarrier: e.writeBarrier, refCount: e.refCount.pin(),
			}
			q.push(duplicate)
			q.store(duplicate)
		}
	}
	o.pool.journal.RequestSync()
}
