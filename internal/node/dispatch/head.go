package dispatch

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

const (
	// maxSkipWork limits the expired and unneeded rows that one call of findHead goes through. The next tick continues.
	maxSkipWork = 100_000
	// segmentWork is the cost of a segment apart from its rows, in rows.
	segmentWork = 20
)

// head is the rows at the front of one of a peer's queues.
type head struct {
	peer *interest.Peer
	outbox.Segment
	// isAwaitingSubscriptions means that the rows cannot be sent until the peer's subscriptions are known.
	isAwaitingSubscriptions bool
}

// findHead returns the unexpired rows that a peer's queue would send next. On the way it sends the loss markers,
// skips the unfiltered rows that the peer does not need, and replaces expired rows with a loss marker.
func (d *Dispatcher) findHead(now monotonic.Time, peer *interest.Peer, priority int) (head, bool) {
	var expired *peerpb.Loss // counts the expired rows since the last packet
	sendExpired := func() {
		if expired != nil {
			peer.SendLoss(now, priority, expired)
			expired = nil
		}
	}
	defer sendExpired()
	peerOutbox := peer.Outbox()
	for work := 0; work < maxSkipWork; {
		segment, ok := peekSegment(now, peer, priority)
		work += segmentWork + len(segment.RowIndexes)
		canSend := peer.CanSend(priority)
		switch {
		case !ok, segment.Batch == nil && !canSend:
			return head{}, false
		case segment.Batch == nil:
			sendExpired()
			peer.SendLoss(now, priority, segment.Loss)
			peerOutbox.MarkSent(priority, segment.LastSequence)
			continue
		case segment.IsUnfiltered():
			var reasons SendReasons
			if segment, reasons, ok = d.filterSegment(now, peer, priority, segment); !ok {
				return head{peer, segment, true}, true
			}
			if len(segment.RowIndexes) == 0 {
				peerOutbox.MarkSent(priority, segment.LastSequence)
				continue
			}
			if expired == nil && d.conflateFiltered(now, peer, priority, segment, reasons) {
				continue
			}
		}
		if !segment.Batch.HasTTL {
			return head{peer: peer, Segment: segment}, true
		}
		prefix, _, isExpired := segment.TakePrefix(now, 0)
		if !isExpired {
			return head{peer: peer, Segment: segment}, true
		}
		// The marker needs space in the window, and counting the rows needs the peer's subscriptions.
		if !canSend || slices.ContainsFunc(prefix.ListTypes(), peer.Replica().IsUnknown) {
			return head{}, false
		}
		if expired == nil {
			expired = &peerpb.Loss{FirstSequence: prefix.FirstSequence(), Reason: outbox.ReasonExpired}
		}
		d.skipExpired(peer, priority, expired, prefix)
	}
	return head{}, false
}

// peekSegment returns the first unsent segment of a peer's queue. It refills the queue from
// the conflation slots only if the window has space and no unfiltered rows, which may be older, are next.
func peekSegment(now monotonic.Time, peer *interest.Peer, priority int) (outbox.Segment, bool) {
	peerOutbox := peer.Outbox()
	segment, ok := peerOutbox.Peek(now, priority, 0)
	if !peerOutbox.IsConflating() || !peer.CanSend(priority) {
		return segment, ok
	}
	// A loss marker, and the zero Segment of an entry that is waiting for the disk, also count as unfiltered.
	if position := peerOutbox.Position(priority); position.Sent >= position.Last || !segment.IsUnfiltered() {
		return peerOutbox.Peek(now, priority, peer.MaxPacketSize())
	}
	return segment, ok
}

// skipExpired adds expired rows to a loss marker, and marks them as sent.
func (d *Dispatcher) skipExpired(peer *interest.Peer, priority int, marker *peerpb.Loss, expired outbox.Segment) {
	marker.LastSequence = expired.LastSequence
	d.countLoss(peer, marker, expired)
	if !peer.WasSent(priority, expired.LastSequence) {
		peer.Outbox().RecordDrop(outbox.ReasonExpired, len(expired.RowIndexes))
	}
	peer.Outbox().MarkSent(priority, expired.LastSequence)
}
