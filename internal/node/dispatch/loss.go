package dispatch

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// countLoss adds a segment that a peer will not receive to a loss marker. It counts the rows for each
// subscription exactly where it can, and otherwise marks the count or the type as unknown.
func (d *Dispatcher) countLoss(peer *interest.Peer, marker *peerpb.Loss, lost outbox.Segment) {
	if lost.Batch == nil {
		for id, count := range lost.Loss.GetCounts() {
			outbox.AddLossCount(marker, id, count)
		}
		outbox.AddLossTypes(marker, lost.Loss.GetTypes()...)
		return
	}
	if id := lost.Batch.SnapshotFor; id != 0 {
		outbox.AddLossCount(marker, id, 0)
		return
	}
	replica, types := peer.Replica(), lost.ListTypes()
	matchedVersion, isUnfiltered := lost.InterestVersion, lost.IsUnfiltered()
	if isUnfiltered {
		matchedVersion = replica.Version()
	}
	for _, eventType := range types {
		if isUnfiltered && replica.IsUnknown(eventType) || !isUnfiltered && !replica.IsWatchOpen(eventType) {
			outbox.AddLossTypes(marker, eventType)
		}
	}
	for id, subscription := range replica.Updated() {
		if id <= matchedVersion && matchedVersion < subscription.Version && slices.ContainsFunc(types, subscription.SelectsType) {
			outbox.AddLossCount(marker, id, 0) // the filter that selected the rows has been replaced
		}
	}
	for subscription, rowIndexes := range d.matchQueuedRows(peer, lost) {
		if subscription.Version <= matchedVersion {
			outbox.AddLossCount(marker, subscription.Id, uint64(len(rowIndexes)))
		}
	}
}

// countLostDepartures gives a gap to each subscription that tracks keys and loses a version which it does not match,
// since that version may have moved a key out of its filter. A subscription that is already in the marker needs no more.
func countLostDepartures(peer *interest.Peer, marker *peerpb.Loss, lost outbox.Segment) {
	if lost.Batch == nil || lost.Batch.SnapshotFor > outbox.CorrectionID {
		return
	}
	var version keyed.Event
	for id, subscription := range peer.Replica().Tracking() {
		isTracked := func(rowIndex uint32) bool {
			return lost.Batch.ReadKeyed(rowIndex, 0, &version) && subscription.SelectsType(version.Type)
		}
		if _, isCounted := marker.GetCounts()[id]; !isCounted && slices.ContainsFunc(lost.RowIndexes, isTracked) {
			outbox.AddLossCount(marker, id, 0)
		}
	}
}
