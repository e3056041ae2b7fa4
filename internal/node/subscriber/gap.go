package subscriber

import (
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// ownLossID is the key of the count in the loss markers of a subscription's own outbox.
const ownLossID = 0

// HandleLoss turns a peer's loss marker into gaps, or ends a snapshot. areCountsExact says that none of the events
// that the marker covers has been received. It reports whether the gaps must be synced before the marker is acknowledged.
func (r *Registry) HandleLoss(now monotonic.Time, peer *interest.Peer, priority int, marker *peerpb.Loss, areCountsExact bool) (needsSync bool) {
	if s := r.subscriptions[marker.GetSnapshotEnd()]; s != nil && s.tracker != nil && s.tracker.HandleEndMarker(peer, priority) {
		r.checkReady(now, s)
	}
	lostTypes, lostAllTypes := interest.NewTypeSet(marker.GetTypes()...), slices.Contains(marker.GetTypes(), outbox.AllTypes)
	selectsLostType := func(s *subscription) bool {
		return (!marker.GetExcludeDurable() || !s.isDurable()) && (lostAllTypes || lostTypes.IsSelectedBy(s.CurrentSpec()))
	}
	if len(marker.GetTypes()) > 0 {
		needsSync = r.enqueueGapIf(now, priority, &pb.Gap{Reason: marker.GetReason(), Broker: peer.Name()}, selectsLostType)
	}
	for _, id := range slices.Sorted(maps.Keys(marker.GetCounts())) {
		s := r.subscriptions[id]
		if s == nil || selectsLostType(s) {
			continue
		}
		gap := &pb.Gap{Reason: marker.GetReason(), Broker: peer.Name()}
		if areCountsExact {
			gap.Lost = marker.GetCounts()[id]
		}
		needsSync = s.enqueueGap(now, priority, gap) || needsSync
	}
	return needsSync
}

// EnqueueGapForAll queues a gap for every subscription that may have missed events, and reports whether any must be synced.
func (r *Registry) EnqueueGapForAll(now monotonic.Time, priority int, gap *pb.Gap) (needsSync bool) {
	return r.enqueueGapIf(now, priority, gap, func(*subscription) bool { return true })
}

// enqueueGapIf skips a subscription that has never been ready, since nothing was promised to it, unless it is collecting a snapshot.
func (r *Registry) enqueueGapIf(now monotonic.Time, priority int, gap *pb.Gap, isAffected func(*subscription) bool) (needsSync bool) {
	for _, s := range sortByID(r.subscriptions) {
		if (s.firstReadyAt != 0 || s.isCollectingSnapshot()) && isAffected(s) {
			needsSync = s.enqueueGap(now, priority, gap) || needsSync
		}
	}
	return needsSync
}

// countOverflow is the [outbox.LossCounter] of a subscription's outbox. Dropping anything but events or a counted gap makes the count unknown.
func countOverflow(marker *peerpb.Loss, dropped outbox.Segment) {
	if dropped.Batch != nil && !dropped.KeysLeft {
		outbox.AddLossCount(marker, ownLossID, uint64(len(dropped.RowIndexes)))
	} else {
		outbox.AddLossCount(marker, ownLossID, dropped.Item.GetGap().GetLost())
	}
}
