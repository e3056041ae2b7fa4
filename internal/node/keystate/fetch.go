package keystate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
)

// allPriorities is the value of fetch.endedMask for a complete response.
const allPriorities = 1<<event.Priorities - 1

// fetch is a subscription's unfinished request for one peer's snapshot.
type fetch struct {
	except      *interest.Spec // as in peerpb.Snapshot, or nil
	isRequested bool           // the request has been queued in the current session
	endedMask   uint8          // bit i is set once the end marker at priority i has arrived
}

// CollectSnapshot starts an initial snapshot. Keyed events are withheld from the subscription until EmitSnapshot.
func (v *View) CollectSnapshot(now monotonic.Time, t *Tracker) {
	t.state, t.collectingSince = TrackerCollecting, now
	v.FetchSnapshot(now, t, nil)
}

// FetchSnapshot requests the subscription's keys from this broker's cache and from every peer. It omits those
// that except matches, unless that is nil. Unless the tracker is collecting, the keys are queued among the live events.
func (v *View) FetchSnapshot(now monotonic.Time, t *Tracker, except *interest.Spec) {
	merge := func(now monotonic.Time, records []*cacheRecord) {
		versions := make([]*keyed.Event, len(records))
		for i, r := range records {
			versions[i] = &r.Event
		}
		v.mergeVersions(now, t, versions)
	}
	query := snapshotQuery{spec: t.subscription.CurrentSpec(), except: except}
	v.config.Scanner.start(now, scan{tracker: t, step: v.cache.newSnapshotStep(query, merge, nil)})
	for _, peer := range v.config.Interest.Peers() {
		t.AddFetch(peer, except)
		t.sendRequest(peer)
	}
}

// AddFetch records that the subscription needs a peer's snapshot. [View.SendRequests] sends the request.
func (t *Tracker) AddFetch(peer *interest.Peer, except *interest.Spec) {
	if t.fetches == nil {
		t.fetches = map[*interest.Peer]*fetch{}
	}
	if t.fetches[peer] != nil {
		except = nil // the keys that the previous filter matches may not have arrived
	}
	t.fetches[peer] = &fetch{except: except}
}

// IsCollectingFrom reports whether the initial snapshot is waiting for a peer's response.
func (t *Tracker) IsCollectingFrom(peer *interest.Peer) bool {
	return t.state == TrackerCollecting && t.fetches[peer] != nil
}

// SendRequests sends a peer the snapshot requests that have waited for it to become reachable or to confirm their subscriptions.
func (v *View) SendRequests(peer *interest.Peer) {
	for _, t := range slices.SortedFunc(maps.Keys(v.trackers), func(a, b *Tracker) int { return cmp.Compare(a.id, b.id) }) {
		t.sendRequest(peer)
	}
}

// ResetRequests makes SendRequests repeat the unfinished requests to a peer, whose session has ended.
func (v *View) ResetRequests(peer *interest.Peer) {
	for t := range v.trackers {
		if f := t.fetches[peer]; f != nil {
			f.isRequested = false
		}
	}
}

// sendRequest requests a snapshot only once the peer routes live events to the subscription, so that no version falls between the two.
func (t *Tracker) sendRequest(peer *interest.Peer) {
	f := t.fetches[peer]
	if f == nil || f.isRequested || !peer.IsReachable() || !peer.HasConfirmedInSession() || peer.IsUnconfirmed(t.id) {
		return
	}
	f.isRequested, f.endedMask = true, 0
	request := &peerpb.Snapshot{Interest: t.subscription.CurrentSpec().Interest}
	if f.except != nil {
		request.Except = f.except.Interest
	}
	peer.QueueControl(&peerpb.Control{Body: &peerpb.Control_Snapshot{Snapshot: request}})
}

// HandleEndMarker records that a peer's snapshot has ended at one priority, and reports whether that completes it.
func (t *Tracker) HandleEndMarker(peer *interest.Peer, priority int) (isComplete bool) {
	f := t.fetches[peer]
	if f == nil || !f.isRequested {
		return false
	}
	f.endedMask |= 1 << priority
	if f.endedMask != allPriorities {
		return false
	}
	delete(t.fetches, peer)
	return true
}
