package dispatch

import (
	"iter"
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// filterResult caches which rows of an unfiltered segment a peer needs, while the segment is sent in several packets.
type filterResult struct {
	// What the result is valid for.
	batch           *outbox.Batch
	firstRowIndex   uint32
	lastSequence    uint64
	interestVersion uint64

	rowIndexes []uint32
	reasons    SendReasons // of all those rows together
}

// filterSegment returns the rows of an unfiltered segment that the peer needs, and their combined reasons.
// It reports false while the peer's subscriptions to one of the segment's types are unknown.
func (d *Dispatcher) filterSegment(now monotonic.Time, peer *interest.Peer, priority int, segment outbox.Segment) (outbox.Segment, SendReasons, bool) {
	cached, interestVersion := &d.filterResults[peer.Index()][priority], peer.Replica().Version()
	isCached := cached.batch == segment.Batch && cached.lastSequence == segment.LastSequence &&
		cached.interestVersion == interestVersion && cached.firstRowIndex <= segment.RowIndexes[0]
	if !isCached {
		if slices.ContainsFunc(segment.ListTypes(), peer.Replica().IsUnknown) {
			return segment, 0, false
		}
		rowIndexes, reasons := d.findNeededRows(now, peer, priority, segment)
		*cached = filterResult{segment.Batch, segment.RowIndexes[0], segment.LastSequence, interestVersion, rowIndexes, reasons}
	}
	sentCount, _ := slices.BinarySearch(cached.rowIndexes, segment.RowIndexes[0])
	segment.RowIndexes, segment.Scores, segment.InterestVersion = cached.rowIndexes[sentCount:], nil, max(interestVersion, interest.MinVersion)
	if len(segment.RowIndexes) == 0 {
		*cached = filterResult{}
		return segment, 0, true
	}
	return segment.Slice(0, len(segment.RowIndexes)), cached.reasons, true
}

// findNeededRows returns the rows of a segment that match one of the peer's subscriptions, or whose key one of them may be tracking.
func (d *Dispatcher) findNeededRows(now monotonic.Time, peer *interest.Peer, priority int, segment outbox.Segment) ([]uint32, SendReasons) {
	var combined SendReasons
	isMatch := make([]bool, segment.Batch.Rows.Len())
	for subscription, rowIndexes := range d.matchQueuedRows(peer, segment) {
		combined |= getReasons(subscription)
		for _, rowIndex := range rowIndexes {
			isMatch[rowIndex] = true
		}
	}
	var version keyed.Event
	needed := segment.Filter(func(_ int, rowIndex uint32) bool {
		var tracking SendReasons
		if len(peer.Replica().Tracking()) > 0 && segment.Batch.ReadKeyed(rowIndex, 0, &version) {
			tracking = ComputeTrackingReasons(peer, version.Type)
		}
		if tracking != 0 {
			combined |= tracking
			d.config.LastValues.RecordUnfilteredSend(now, peer, &version, peer.WasSent(priority, segment.Batch.SequenceAt(rowIndex)))
		}
		return isMatch[rowIndex] || tracking != 0
	})
	return needed.RowIndexes, combined
}

// matchQueuedRows matches rows from an outbox against a peer's current subscriptions. It yields each subscription that matches any, with those rows.
func (d *Dispatcher) matchQueuedRows(peer *interest.Peer, segment outbox.Segment) iter.Seq2[*interest.RemoteSubscription, []uint32] {
	return func(yield func(*interest.RemoteSubscription, []uint32) bool) {
		hasAddressees := false
		for _, rowIndex := range segment.RowIndexes {
			if shape, row := segment.Batch.Rows.At(rowIndex); row.Decode(shape, &d.scratch) == nil {
				hasAddressees = hasAddressees || len(d.scratch.To) > 0
				d.remoteMatcher.Match(rowIndex, &d.scratch)
			}
		}
		for _, hits := range d.remoteMatcher.FinishBatch() {
			for _, subscription := range hits.Group.Members() {
				if subscription.Peer != peer {
					continue
				}
				accessible := subscription.FilterAccessible(outbox.Segment{Batch: segment.Batch, RowIndexes: hits.RowIndexes}, hasAddressees, &d.scratch)
				if len(accessible.RowIndexes) > 0 && !yield(subscription, accessible.RowIndexes) {
					return
				}
			}
		}
	}
}

// conflateFiltered moves the leading keyed rows of a segment that was just filtered to conflation slots, where they would
// have gone had the peer's subscriptions been known. It reports whether it moved any.
func (d *Dispatcher) conflateFiltered(now monotonic.Time, peer *interest.Peer, priority int, segment outbox.Segment, reasons SendReasons) (hasMoved bool) {
	queue := peer.Outbox()
	hasBacklog := queue.IsConflating() || segment.LastSequence < queue.Position(priority).Last || segment.Batch.Rows.Size() > peer.WindowSize()
	if reasons&ForEveryVersion != 0 || !hasBacklog || queue.HasUnsentFiltered(priority) {
		return false
	}
	// With nothing in flight the moved rows are deleted from the queue at once, so a retransmission cannot send them twice.
	if !peer.IsIdle(priority) || peer.WasSent(priority, segment.FirstSequence()) {
		return false
	}
	match := outbox.Match{InterestVersion: segment.InterestVersion, WasUnfiltered: true}
	var version keyed.Event
	for _, rowIndex := range segment.RowIndexes {
		if !segment.Batch.ReadKeyed(rowIndex, segment.Batch.BaseSequence, &version) {
			break
		}
		// A conflated row gets a new sequence number, which would make it look newer than a later version with the same time.
		newest := d.config.LastValues.FindNewest(version.ID)
		hasLaterTie := newest != nil && newest.Time == version.Time && newest.Supersedes(&version)
		if hasLaterTie && ComputeTrackingReasons(peer, version.Type) != 0 {
			d.config.Pool.RecordConflation() // skip it: the peer gets the later version, whether or not that matches
		} else if hasLaterTie && int(newest.Priority) != priority || !queue.Conflate(now, &version, match, reasons&ForDurable != 0) {
			break
		}
		queue.MarkSent(priority, segment.Batch.SequenceAt(rowIndex))
		hasMoved = true
	}
	peer.ReleaseSkipped(priority)
	return hasMoved
}

// After conflateFiltered, a key can have an older version in a slot and a newer one still unfiltered in the queue.
// The two functions below keep the older version from being sent after the newer.

// discardSupersededSlots discards the conflated versions that are older than the rows of a segment which is being sent.
func (d *Dispatcher) discardSupersededSlots(peer *interest.Peer, sent outbox.Segment) {
	if !peer.Outbox().IsConflating() || sent.FirstSequence() >= peer.UnfilteredBelow() || sent.Batch.SnapshotFor != 0 {
		return
	}
	var version keyed.Event
	isOlder := func(waiting *keyed.Event, _ outbox.Match) bool {
		// Sequence numbers alone cannot break a tie: the sent row may have been renumbered, and a restart loses the waiting one's.
		return version.Time > waiting.Time || version.IsAfter(waiting.Version) && isSuperseded(d.config.LastValues, waiting)
	}
	for _, rowIndex := range sent.RowIndexes {
		if sent.Batch.ReadKeyed(rowIndex, sent.Batch.BaseSequence, &version) {
			peer.Outbox().DiscardSlotIf(version.ID, isOlder)
		}
	}
}

// NewSupersededPredicate returns a test of whether a conflated version could follow a newer, unfiltered one if it joined the peer's queue now.
func NewSupersededPredicate(peer *interest.Peer, lastValues LastValueCache) outbox.StalePredicate {
	return func(waiting *keyed.Event, match outbox.Match) bool {
		return match.WasUnfiltered && peer.HasUnfilteredRows() && isSuperseded(lastValues, waiting)
	}
}

func isSuperseded(lastValues LastValueCache, version *keyed.Event) bool {
	newest := lastValues.FindNewest(version.ID)
	return newest != nil && newest.Supersedes(version)
}
