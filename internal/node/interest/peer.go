package interest

import (
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/ibf"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// StaleTimeout limits how long all events are queued unfiltered for an unreachable peer whose subscriptions
// may have changed. After that, its last known subscriptions are used.
const StaleTimeout = 30 * time.Second

// Peer is a session together with the replication of subscriptions in both directions.
type Peer struct {
	*session.Session
	replicator *Replicator

	// The peer's subscriptions.
	replica         *Replica
	staleDeadline   monotonic.Time
	unfilteredBelow uint64                      // all unfiltered rows in the outbox have lower sequence numbers
	unfilteredTypes map[*PublishedType]struct{} // the types that list this peer in their unfilteredFor
	watermarks      []lowWatermark              // requested and not yet sent: the oldest, and at most one more

	// This broker's subscriptions.
	watcher     *watcher
	unconfirmed map[uint64]*pendingConfirmation // by subscription id
}

// lowWatermark is a peer's request to be notified once it has acknowledged every event that was matched below version.
type lowWatermark struct {
	version uint64
	// queueEnds is the end of each queue at the first moment when no conflation slot had such an event.
	queueEnds *[event.Priorities]uint64
}

// unsyncedConfirm is a Confirm that may be sent once its Changes are on disk.
type unsyncedConfirm struct {
	peer      *Peer
	sessionID uint32
	message   *peerpb.Confirm
}

// Replica returns this broker's copy of the peer's subscriptions.
func (p *Peer) Replica() *Replica { return p.replica }

// UnfilteredBelow returns a sequence number that is above that of every unfiltered row in the peer's outbox.
func (p *Peer) UnfilteredBelow() uint64 { return p.unfilteredBelow }

// SetUnfilteredBelow records that unfiltered rows with sequence numbers below sequence are being queued.
func (p *Peer) SetUnfilteredBelow(sequence uint64) { p.unfilteredBelow = sequence }

// HasUnfilteredRows reports whether the peer's outbox may contain unfiltered rows.
func (p *Peer) HasUnfilteredRows() bool { return p.HasUnackedBelow(p.unfilteredBelow) }

// ResetForNewSession discards what both brokers knew of each other's subscriptions.
func (p *Peer) ResetForNewSession(now monotonic.Time, wasWiped bool) {
	p.watermarks, p.staleDeadline = nil, now+StaleTimeout
	p.watcher.reset()
	p.replica.reset(wasWiped)
	p.RefreshUnfilteredTypes()
	p.replicator.InvalidateMatches()
	if wasWiped { // its outbox has been cleared
		for t := range p.unfilteredTypes {
			t.removeUnfiltered(p)
		}
	}
}

// CheckStaleTimeout ends the unfiltered queueing for a peer that is still unreachable after StaleTimeout.
func (p *Peer) CheckStaleTimeout(now monotonic.Time) {
	if p.replica.state == replicaAwaitingChanges && now >= p.staleDeadline && !p.IsReachable() {
		p.replica.state = replicaTimedOut
		p.RefreshUnfilteredTypes()
		p.replicator.InvalidateMatches()
	}
}

// HandleGossipedSummary applies the peer's summary as gossip carries it. encoded is empty if the summary was too large.
func (p *Peer) HandleGossipedSummary(version uint64, encoded []byte) {
	replica := p.replica
	if version <= max(replica.version, replica.gossipedVersion) {
		return
	}
	replica.gossipedVersion = version
	replica.gossipedSummary, _ = ibf.Unmarshal(encoded) // without a summary, every type is unknown until the Changes arrive
	replica.watchPublishedTypes("")
	p.RefreshUnfilteredTypes()
}

// HandleWatch applies the peer's request to start and stop watching types.
func (p *Peer) HandleWatch(request *peerpb.Watch) {
	for _, eventType := range request.GetEnded() {
		p.watcher.watched.remove(eventType)
	}
	p.watcher.requestedTypes = append(p.watcher.requestedTypes, request.GetTypes()...)
}

// HandleChanges updates the replica. The Confirm is sent once a crash cannot undo the update.
func (p *Peer) HandleChanges(now monotonic.Time, changes *peerpb.Changes) {
	r := p.replicator
	if p.replica.invalidatesMatches(changes) {
		defer r.InvalidateMatches() // after the index has changed
	}
	confirm := &peerpb.Confirm{Version: changes.GetVersion(), Accepted: r.listLastAccepted(now, p, p.replica.apply(changes))}
	p.RefreshUnfilteredTypes()
	if changes.GetLowWatermarkRequested() {
		// A request replaces any other that waits behind the oldest, since the newer version implies the older.
		p.watermarks = append(p.watermarks[:min(len(p.watermarks), 1)], lowWatermark{version: changes.GetVersion()})
	}
	queue := &r.unsyncedConfirms
	if slices.ContainsFunc(changes.GetAdded(), (*peerpb.Interest).GetDurable) {
		queue = &r.unsyncedDurableConfirms
	}
	queue.Add(r.config.Journal.RequestSync(), unsyncedConfirm{p, p.ID(), confirm})
}

// invalidatesMatches reports whether a batch that was matched before changes were applied must be matched again.
// That is unnecessary if they only add ordinary subscriptions, because such a batch was published before those were Ready.
// The exception is a peer with a Latest subscription, for which the batch could otherwise be conflated.
func (r *Replica) invalidatesMatches(changes *peerpb.Changes) bool {
	return r.state == replicaAwaitingChanges || r.latestCount > 0 || len(changes.GetOpened())+len(changes.GetSummary()) > 0 ||
		slices.ContainsFunc(changes.GetAdded(), func(added *peerpb.Interest) bool {
			return added.GetVersion() != added.GetId() || added.GetTracksKeys()
		})
}

// ReleaseSyncedConfirms queues the Confirm messages that no longer wait for the disk.
func (r *Replicator) ReleaseSyncedConfirms() {
	for confirm := range r.unsyncedConfirms.PopCommittedOrFailed(r.config.Journal) { //nolint:errcheck // these are sent even if the write failed
		confirm.send()
	}
	for confirm := range r.unsyncedDurableConfirms.PopCommitted(r.config.Journal) {
		confirm.send()
	}
}

func (c unsyncedConfirm) send() {
	if c.peer.IsCurrent(c.sessionID) {
		c.peer.QueueControl(&peerpb.Control{Body: &peerpb.Control_Confirm{Confirm: c.message}})
	}
}

// QueueUpdates queues the Watch, Changes and low watermark messages that are due to a reachable peer.
func (p *Peer) QueueUpdates() {
	if request := p.replica.nextRequest; request != nil {
		p.replica.nextRequest = nil
		p.QueueControl(&peerpb.Control{Body: &peerpb.Control_Watch{Watch: request}})
	}
	if changes := p.replicator.advertiser.takeChanges(p.watcher); changes != nil {
		p.QueueControl(&peerpb.Control{Body: &peerpb.Control_Changes{Changes: changes}})
	}
	for len(p.watermarks) > 0 && p.hasReached(&p.watermarks[0]) {
		p.QueueControl(&peerpb.Control{Body: &peerpb.Control_LowWatermark{LowWatermark: p.watermarks[0].version}})
		p.watermarks = p.watermarks[1:]
	}
}

func (p *Peer) hasReached(watermark *lowWatermark) bool {
	if watermark.queueEnds == nil {
		if p.Outbox().HasSlotMatchedBefore(watermark.version) {
			return false
		}
		watermark.queueEnds = new([event.Priorities]uint64)
		for priority := range event.Priorities {
			watermark.queueEnds[priority] = p.Outbox().Position(priority).Last
		}
	}
	for priority, end := range watermark.queueEnds {
		if p.Outbox().Position(priority).Acked < end {
			return false
		}
	}
	return true
}

// RequestLowWatermark makes the next Changes ask the peer to report when none of its events in transit was matched against an earlier version.
func (p *Peer) RequestLowWatermark() { p.watcher.needsLowWatermark = true }

// MayHaveReceived reports whether the peer may have been sent a version of a local subscription, in this session or an earlier one.
func (p *Peer) MayHaveReceived(spec *Spec) bool {
	w := p.watcher
	return spec.Version <= w.highestSent && (spec.Version <= w.highestSentEarlier || w.isWatching(spec))
}
