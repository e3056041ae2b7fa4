package keystate

import (
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// correctionQueue lists the keys of which a peer's subscriptions may have an older version and not the newest.
//
// That happens when the older version is published late, or is still unfiltered in the outbox when a subscription
// starts, and the newest was sent before that subscription existed. The origin then sends the newest version again as a
// correction. The peer applies it to its view, and to each subscription that has the key.
type correctionQueue struct {
	records  []*cacheRecord
	isQueued map[*cacheRecord]bool
	// lastSequence is at or above the sequence number of every correction that has been added to the outbox.
	lastSequence uint64
}

// RecordUnfilteredSend records that an unfiltered version is being sent to a peer that tracks its key.
func (c *Cache) RecordUnfilteredSend(now monotonic.Time, peer *interest.Peer, version *keyed.Event, isRetransmission bool) {
	r := c.table.records[version.ID]
	if r == nil {
		return
	}
	f := c.addFollower(now, r, peer)
	if r.Supersedes(version) {
		c.queueCorrection(peer, r)
	} else if !isRetransmission { // the peer ignores a copy that it has already received
		f.learnedCount = peer.Replica().LearnedCount()
	}
}

// needsCorrection reports whether a follower has subscriptions that track a record's key, and none of them has seen its version.
func needsCorrection(peer *interest.Peer, r *cacheRecord) bool {
	f := findFollower(r, peer)
	if f == nil {
		return false
	}
	isTracked := false
	for _, subscription := range peer.Replica().Tracking() {
		if subscription.SelectsType(r.Type) {
			if subscription.Ordinal <= f.learnedCount {
				return false // the peer's view has the version
			}
			isTracked = true
		}
	}
	return isTracked
}

// queueCorrection records that a follower is being sent an older version than the record's.
func (c *Cache) queueCorrection(peer *interest.Peer, r *cacheRecord) {
	if !needsCorrection(peer, r) {
		return
	}
	queue := c.corrections[peer]
	if queue == nil {
		queue = new(correctionQueue)
		c.corrections[peer] = queue
	}
	if queue.isQueued == nil {
		queue.isQueued = map[*cacheRecord]bool{}
	}
	if !queue.isQueued[r] {
		queue.records, queue.isQueued[r] = append(queue.records, r), true
	}
}

// SendCorrections adds a peer's next corrections to its outbox. They wait until the peer has acknowledged its unfiltered rows,
// which usually include the newest versions, and the previous corrections, so that they cannot accumulate on a slow link.
func (c *Cache) SendCorrections(now monotonic.Time, peer *interest.Peer) {
	queue := c.corrections[peer]
	if queue != nil && len(queue.records) > 0 && !peer.HasUnackedBelow(max(peer.UnfilteredBelow(), queue.lastSequence)) {
		c.flushCorrections(now, peer, queue, c.config.Scanner.stepBytes)
	}
}

// flushCorrections takes about maxBytes of records from the queue, and sends those that are still needed.
func (c *Cache) flushCorrections(now monotonic.Time, peer *interest.Peer, queue *correctionQueue, maxBytes int64) {
	var needed []*cacheRecord
	for ; len(queue.records) > 0 && maxBytes > 0; queue.records = queue.records[1:] {
		r := queue.records[0]
		delete(queue.isQueued, r)
		if needsCorrection(peer, r) && !r.IsExpired(now) {
			needed = append(needed, r)
		}
		maxBytes -= r.MemoryBytes()
	}
	if len(queue.records) == 0 {
		queue.records, queue.isQueued = nil, nil
	}
	c.sendRecords(now, peer, outbox.CorrectionID, needed)
	queue.lastSequence = c.config.Sequences.Peek() - 1
}

// ForgetPeer discards the corrections and snapshots that are pending for a peer.
func (c *Cache) ForgetPeer(peer *interest.Peer) {
	delete(c.corrections, peer)
	c.CancelAllSnapshots(peer)
}
