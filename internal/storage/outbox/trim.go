package outbox

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// trimState is the progress of dropping entries after the disk limit was exceeded.
// An entry's rows are loaded before it is dropped, so that its loss marker can count them.
type trimState int

const (
	trimIdle         trimState = iota // disk usage is within the limit, or nothing more can be dropped
	trimRunnable                      // the next PrepareWrite continues
	trimAwaitingRead                  // the next entry to drop is being loaded
)

const (
	// maxLossMarkers limits the markers of one queue. Further losses are merged into the last one.
	maxLossMarkers = 32
	// noEntry is the age rank of a queue from which nothing can be dropped.
	noEntry = math.MaxUint64
)

// trim drops the oldest entries of the lowest priority until disk usage is a little below the limit.
func (p *Pool) trim() {
	limit := p.config.DiskLimit
	if p.trimState == trimAwaitingRead || p.trimState == trimIdle && p.diskBytes <= limit {
		return
	}
	p.trimState = trimRunnable
	targetBytes := limit - min(limit/32, 4<<20)
	var byPriority [QueueCount][]*queue
	for _, q := range slices.SortedFunc(maps.Keys(p.storedQueues), func(a, b *queue) int { return cmp.Compare(a.outbox.id, b.outbox.id) }) {
		byPriority[q.priority] = append(byPriority[q.priority], q)
	}
	for _, queues := range byPriority {
		if len(queues) > 0 && p.diskBytes > targetBytes && p.trimQueues(queues, targetBytes) {
			p.trimState = trimAwaitingRead
			return
		}
	}
	p.trimState = trimIdle
}

// trimQueues drops one batch at a time, oldest first, from every queue that starts with that batch.
// It reports whether it stopped to wait for a Read. A queue whose Read has failed is skipped.
func (p *Pool) trimQueues(queues []*queue, targetBytes int64) (isWaiting bool) {
	ranks := make([]uint64, len(queues))
	for i, q := range queues {
		ranks[i] = q.computeAgeRank()
	}
	for oldest := slices.Min(ranks); p.diskBytes > targetBytes && oldest != noEntry && !isWaiting; oldest = slices.Min(ranks) {
		for i, q := range queues {
			if ranks[i] != oldest {
				continue
			}
			if read := q.dropFirstEntry(); read == nil {
				ranks[i] = q.computeAgeRank()
			} else {
				ranks[i] = noEntry
				isWaiting = isWaiting || read.isInProgress()
			}
		}
	}
	return isWaiting
}

// computeAgeRank returns a sequence number that orders queues by the age of their first entry, or noEntry.
func (q *queue) computeAgeRank() uint64 {
	if !q.hasStoredEntries() {
		return noEntry
	}
	if first := q.getFirstEntry(); first != nil {
		return cmp.Or(first.batchID, first.LastSequence)
	}
	return q.deletedThrough // a lower bound, while the first entry is being loaded
}

// getFirstEntry returns the first entry of a queue that has one, or nil while the front window is being loaded.
func (q *queue) getFirstEntry() *entry {
	switch {
	case !q.hasSpilledEntries():
		return q.resident[0]
	case len(q.front.entries) > 0:
		return q.front.entries[0]
	}
	return nil
}

// dropFirstEntry replaces the queue's first entry with a loss marker, or returns the Read that this needs.
func (q *queue) dropFirstEntry() *Read {
	e := q.getFirstEntry()
	if e == nil {
		return q.front.read
	}
	segment, read := q.resolveSegment(e, q.Acked)
	if read != nil {
		return read
	}
	// Rows that were sent may still be acknowledged, so they get a marker of their own.
	if segment.FirstSequence() <= q.Sent && q.Sent < segment.LastSequence {
		sentCount := segment.CountRowsThrough(q.Sent)
		q.recordLoss(segment.Slice(0, sentCount))
		segment = segment.Slice(sentCount, len(segment.RowIndexes))
	}
	q.recordLoss(segment)
	if q.hasSpilledEntries() {
		q.deleteFirstSpilled()
		q.refillFront()
	} else {
		q.deleteFirstResident()
	}
	q.markDirty()
	return nil
}

// recordLoss adds a dropped segment to the queue's last loss marker, or to a new one.
func (q *queue) recordLoss(dropped Segment) {
	isSent := dropped.LastSequence <= q.Sent
	marker := q.getExtensibleMarker(isSent)
	if marker == nil {
		marker = &peerpb.Loss{FirstSequence: dropped.FirstSequence(), Reason: ReasonOverflow}
		q.lossMarkers = append(q.lossMarkers, marker)
	}
	marker.LastSequence = dropped.LastSequence
	if q.outbox.CountLoss != nil {
		q.outbox.CountLoss(marker, dropped)
	}
	if !isSent {
		q.outbox.RecordDrop(ReasonOverflow, len(dropped.RowIndexes))
	}
}

// getExtensibleMarker returns the last loss marker if a segment can be added to it, or nil.
// Sent and unsent segments go in separate markers until there are maxLossMarkers.
func (q *queue) getExtensibleMarker(segmentIsSent bool) *peerpb.Loss {
	count := len(q.lossMarkers)
	if count == 0 {
		return nil
	}
	last := q.lossMarkers[count-1]
	isSealed, markerIsSent := last.GetLastSequence() <= q.sealedThrough, last.GetLastSequence() <= q.Sent
	if count < maxLossMarkers && (isSealed || markerIsSent != segmentIsSent) {
		return nil
	}
	if isSealed {
		q.lossMarkers[count-1] = proto.CloneOf(last)
	}
	return q.lossMarkers[count-1]
}

func newDamageMarker(sequence uint64) *peerpb.Loss {
	return &peerpb.Loss{FirstSequence: sequence, LastSequence: sequence, Reason: ReasonDamaged, Types: []string{AllTypes}}
}

// AddLossCount adds lostCount events to a subscription's count in a loss marker.
// A lostCount of 0 means an unknown number, and makes the total unknown.
func AddLossCount(marker *peerpb.Loss, subscriptionID, lostCount uint64) {
	if marker.Counts == nil {
		marker.Counts = map[uint64]uint64{}
	}
	if previous, exists := marker.Counts[subscriptionID]; lostCount == 0 || exists && previous == 0 {
		marker.Counts[subscriptionID] = 0
	} else {
		marker.Counts[subscriptionID] = previous + lostCount
	}
}

// AddLossTypes records in a loss marker that the subscriptions to types lost an unknown number of events.
func AddLossTypes(marker *peerpb.Loss, types ...string) {
	for _, eventType := range types {
		if i, exists := slices.BinarySearch(marker.Types, eventType); !exists {
			marker.Types = slices.Insert(marker.Types, i, eventType)
		}
	}
}
