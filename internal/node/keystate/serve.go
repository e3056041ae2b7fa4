package keystate

import (
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// snapshotQuery selects the records of the cache for one snapshot.
type snapshotQuery struct {
	spec   *interest.Spec
	except *interest.Spec // unless nil, the records that it matches are omitted, including the tombstones of its types
	peer   *interest.Peer // the broker of the subscription, or nil for a local one
}

// ServeSnapshot starts to send a peer the snapshot that it requested, followed by an end marker at each priority.
// A key that changes during the scan is routed as a live event, so none is missed.
func (c *Cache) ServeSnapshot(now monotonic.Time, peer *interest.Peer, request *peerpb.Snapshot) {
	spec, err := interest.ParseSpec(request.GetInterest(), nil)
	if err != nil {
		return // the peer reports this broker as unreached
	}
	except, _ := interest.ParseSpec(request.GetExcept(), nil) // nil if there is none
	send := func(now monotonic.Time, records []*cacheRecord) {
		// A conflated version would get a higher sequence number than the snapshot's newer one, unless it is queued first.
		peer.Outbox().FlushSlots(now, dispatch.NewSupersededPredicate(peer, c))
		c.sendRecords(now, peer, spec.Id, records)
	}
	sendEndMarkers := func(now monotonic.Time) {
		for priority := range event.Priorities {
			peer.Outbox().Append(now, priority, outbox.Segment{Loss: &peerpb.Loss{SnapshotEnd: spec.Id}}, false)
		}
	}
	step := c.newSnapshotStep(snapshotQuery{spec, except, peer}, send, sendEndMarkers)
	c.config.Scanner.start(now, scan{peer: peer, subscriptionID: spec.Id, step: step})
}

// CancelSnapshots abandons the snapshots for those of a peer's subscriptions that have ended.
func (c *Cache) CancelSnapshots(peer *interest.Peer, endedIDs []uint64) {
	c.config.Scanner.cancel(func(s scan) bool { return s.peer == peer && slices.Contains(endedIDs, s.subscriptionID) })
}

// CancelAllSnapshots abandons the snapshots that a peer has requested.
func (c *Cache) CancelAllSnapshots(peer *interest.Peer) {
	c.config.Scanner.cancel(func(s scan) bool { return s.peer == peer })
}

// newSnapshotStep is newStepFunc for the unexpired records that query selects.
func (c *Cache) newSnapshotStep(query snapshotQuery, visit func(monotonic.Time, []*cacheRecord), finish func(monotonic.Time)) stepFunc {
	return newStepFunc(c.config.Scanner, c.table, func(now monotonic.Time, records []*cacheRecord) {
		visit(now, slices.DeleteFunc(records, func(r *cacheRecord) bool { return r.IsExpired(now) || !c.isSelected(query, r) }))
	}, finish)
}

func (c *Cache) isSelected(query snapshotQuery, r *cacheRecord) bool {
	if c.isMatch(query.spec, r) && (query.except == nil || !c.isMatch(query.except, r)) {
		return true
	}
	// A follower may get an older version of the key and not this one: if both were queued unfiltered at different
	// priorities, and the subscription arrived between their filtering. So it is sent this one even if it does not match.
	peer := query.peer
	return peer != nil && r.Sequence < peer.UnfilteredBelow() && findFollower(r, peer) != nil && query.spec.SelectsType(r.Type)
}

// isMatch reports whether a record belongs in a snapshot for spec. Tombstones do, since they override other origins' versions.
func (c *Cache) isMatch(spec *interest.Spec, r *cacheRecord) bool {
	if r.IsTombstone {
		return spec.SelectsType(r.Type)
	}
	_, isMatch := spec.ScoreRow(r.Shape, r.Row, &c.scratch)
	return isMatch
}

// sendRecords appends records to a peer's outbox, each at its own priority. snapshotFor is as in [outbox.Batch].
func (c *Cache) sendRecords(now monotonic.Time, peer *interest.Peer, snapshotFor uint64, records []*cacheRecord) {
	peer.Activate()
	var byPriority [event.Priorities][]*keyed.Event
	for _, r := range records {
		byPriority[r.Priority] = append(byPriority[r.Priority], &r.Event)
		f := c.addFollower(now, r, peer)
		if snapshotFor == outbox.CorrectionID {
			f.learnedCount = peer.Replica().LearnedCount()
		}
	}
	for priority, events := range byPriority {
		slices.SortStableFunc(events, func(a, b *keyed.Event) int { return strings.Compare(a.Publisher, b.Publisher) }) // for fewer batches
		c.config.Pool.BuildBatches(now, events, func(batch *outbox.Batch, _ int) {
			batch.SnapshotFor = snapshotFor
			segment := outbox.Segment{Batch: batch, RowIndexes: batch.Rows.All(), InterestVersion: max(peer.Replica().Version(), interest.MinVersion)}
			peer.Outbox().Append(now, priority, segment, false)
		})
	}
}
