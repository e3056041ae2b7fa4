package subscriber

import (
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// maxJoinWait limits how long after the start Ready waits for the broker to join its cluster.
	maxJoinWait = 5 * time.Second
	// maxSnapshotWait limits how long a snapshot that is still arriving delays Ready. The rest is delivered among the live events.
	maxSnapshotWait = time.Minute
)

// readyWaiter is a new reader, or else an Update request, that waits for a subscription to be ready.
type readyWaiter struct {
	reader    *Reader
	isResumed bool // the reader's subscription existed before
	requestID uint64
}

// unsyncedReply is a request that completes with a disk write, or else a durable subscription that is ready once it is stored.
type unsyncedReply struct {
	requestID uint64

	subscription *subscription
	version      uint64 // of the subscription, in the record that is being written
	waiters      []readyWaiter
	unconfirmed  []string
}

func (r *Registry) markPending(now monotonic.Time, s *subscription) {
	if s.state != statePending {
		s.state, s.readyDeadline = statePending, now+r.config.ReadyTimeout
		r.pending[s.id] = s
	}
}

// awaitReady completes waiter once the reachable peers route to the subscription's current version.
func (r *Registry) awaitReady(now monotonic.Time, s *subscription, waiter readyWaiter) {
	s.readyWaiters = append(s.readyWaiters, waiter)
	r.markPending(now, s)
	r.checkReady(now, s)
}

// checkReady makes a pending subscription ready if it has nothing more to wait for.
func (r *Registry) checkReady(now monotonic.Time, s *subscription) {
	if s.state != statePending || s.isScanning() || now < s.readyDeadline && r.isAwaitingPeers(now, s) {
		return
	}
	if s.firstReadyAt == 0 {
		s.firstReadyAt = now
	}
	r.config.Interest.RecordReady(now, s.id)
	if s.isCollectingSnapshot() {
		r.config.View.EmitSnapshot(now, s.tracker)
	}
	if s.isScanning() {
		return // HandleScanEnd continues
	}
	s.state = stateReady
	delete(r.pending, s.id)
	waiters, unconfirmed := s.readyWaiters, r.listUnconfirmed(s)
	s.readyWaiters = nil
	if s.isDurable() {
		r.save(s)
		r.unsynced.Add(r.config.Journal.RequestSync(), unsyncedReply{subscription: s, version: s.CurrentSpec().Version, waiters: waiters, unconfirmed: unconfirmed})
	} else {
		r.sendReady(s, waiters, unconfirmed)
	}
}

// isAwaitingPeers reports whether the cluster is still being joined, or a peer that may reply owes a confirmation or a snapshot.
func (r *Registry) isAwaitingPeers(now monotonic.Time, s *subscription) bool {
	if now < r.joinDeadline {
		return true
	}
	for _, peer := range r.config.Interest.Peers() {
		if (peer.IsUnconfirmed(s.id) || s.tracker != nil && s.tracker.IsCollectingFrom(peer)) && !peer.IsPresumedDown(now) {
			return true
		}
	}
	return false
}

func (r *Registry) listUnconfirmed(s *subscription) []string {
	var names []string
	for _, peer := range r.config.Interest.Peers() {
		if peer.IsUnconfirmed(s.id) && !peer.IsForgotten() {
			names = append(names, peer.Name())
		}
	}
	return names
}

func (r *Registry) completeAfterSync(reply unsyncedReply, err error) {
	s := reply.subscription
	switch {
	case s == nil:
		r.addReply(Reply{RequestID: reply.requestID, Err: err})
	case err == nil || s.storedVersion == reply.version: // a failing disk does not keep a reader from what is stored already
		s.storedVersion = reply.version
		r.sendReady(s, reply.waiters, reply.unconfirmed)
	default:
		for _, waiter := range reply.waiters {
			r.failWaiter(waiter, err)
		}
	}
}

func (r *Registry) sendReady(s *subscription, waiters []readyWaiter, unconfirmed []string) {
	for _, waiter := range waiters {
		ready := &pb.Ready{Id: s.formatToken(), Broker: r.config.BrokerName, Unconfirmed: unconfirmed, Resumed: waiter.isResumed}
		if waiter.reader != nil {
			waiter.reader.setReady(ready)
		} else {
			r.addReply(Reply{RequestID: waiter.requestID, Ready: ready})
		}
	}
}

func (r *Registry) failWaiter(waiter readyWaiter, err error) {
	if waiter.reader != nil {
		waiter.reader.close(err)
	} else {
		r.addReply(Reply{RequestID: waiter.requestID, Err: err})
	}
}

// FinishJoining stops Ready from waiting for the broker to join its cluster.
func (r *Registry) FinishJoining(now monotonic.Time) {
	r.joinDeadline = 0
	for _, s := range sortByID(r.pending) {
		r.checkReady(now, s)
	}
}

// HandleScanEnd continues after [keystate.Scanner.Step] has returned subscriptionID, which may be 0.
func (r *Registry) HandleScanEnd(now monotonic.Time, subscriptionID uint64) {
	if s := r.subscriptions[subscriptionID]; s != nil {
		r.checkReady(now, s)
	}
}

// HandleConfirm applies a peer's confirmation of the local subscriptions. One that was ready
// without that peer gets a gap if the peer has accepted events for it in the meantime.
func (r *Registry) HandleConfirm(now monotonic.Time, peer *interest.Peer, confirm *peerpb.Confirm) {
	for _, confirmation := range peer.HandleConfirm(now, confirm) {
		s := r.subscriptions[confirmation.SubscriptionID]
		if confirmation.MayHaveMissedEvents {
			s.enqueueGap(now, int(event.Flash), &pb.Gap{Reason: outbox.ReasonUnconfirmed, Broker: peer.Name()})
		}
		if !confirmation.IsComplete {
			continue
		}
		if confirmation.IsLate && s.isDurable() {
			r.save(s) // its record lists the unconfirmed peers
		}
		r.checkReady(now, s)
	}
	r.config.View.SendRequests(peer)
}

// AddPeer makes every subscription expect a confirmation, and any snapshot, from a newly discovered peer.
func (r *Registry) AddPeer(peer *interest.Peer) {
	for _, s := range r.subscriptions {
		s.expectConfirmation(peer)
	}
}

func (s *subscription) expectConfirmation(peer *interest.Peer) {
	peer.ExpectConfirmation(s.CurrentSpec(), s.firstReadyAt)
	if s.options.Request.GetSnapshot() {
		s.tracker.AddFetch(peer, nil)
	}
}

// ResetPeer prepares to repeat the requests that were lost when the session with a peer ended.
// If the peer was wiped, every subscription gets a gap.
func (r *Registry) ResetPeer(now monotonic.Time, peer *interest.Peer, wasWiped bool) {
	delete(r.notices.sentToPeer, peer)
	if len(r.pinnedVersions[peer]) > 0 {
		peer.RequestLowWatermark()
	}
	if wasWiped {
		r.EnqueueGapForAll(now, int(event.Flash), &pb.Gap{Reason: outbox.ReasonWiped, Broker: peer.Name()})
	}
	r.config.View.ResetRequests(peer)
}
