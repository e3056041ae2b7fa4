package interest

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
)

const (
	// acceptedEarlier is the acceptance time of an event that an earlier incarnation accepted. A time of 0 means never.
	acceptedEarlier monotonic.Time = -1
	// typeSaveInterval is how often the record of a type is rewritten while it is being published.
	typeSaveInterval = time.Hour
)

// PublishedType is an event type that has been published at this broker. Its record is synced before its first event
// is acknowledged, so that after a crash the broker knows which types may have lost events.
type PublishedType struct {
	name           string
	lastAcceptedAt monotonic.Time
	wasLoaded      bool // an earlier incarnation published it
	savedAt        monotonic.Time
	commit         journal.CommitSequence

	unfilteredFor     []UnfilteredPeer
	unfilteredVersion uint64 // the replicator's, when unfilteredFor was last computed
}

// UnfilteredPeer is a peer for which all events of a type are queued, because its subscriptions to the type are unknown.
type UnfilteredPeer struct {
	Peer *Peer
	// lastSkippedAt is when the last event was accepted that was not queued unfiltered for the peer.
	lastSkippedAt monotonic.Time
}

// Name returns the event type.
func (t *PublishedType) Name() string { return t.name }

// CommitSequence returns the number of the journal group that first stores the type.
func (t *PublishedType) CommitSequence() journal.CommitSequence { return t.commit }

// Retention returns how long a type stays published after its last event.
func (r *Replicator) Retention() time.Duration { return r.config.Retention }

// TypeCount returns the number of published types.
func (r *Replicator) TypeCount() int { return len(r.types) }

// FindType returns a published type, or nil.
func (r *Replicator) FindType(name string) *PublishedType { return r.types[name] }

// MatchTypes yields the published types that pattern matches, in no particular order.
func (r *Replicator) MatchTypes(pattern match.Pattern) iter.Seq[string] {
	return r.typeSet.findMatches(pattern)
}

// RegisterType returns a published type. If it is new, it is stored, and watched at each peer whose summary contains it.
func (r *Replicator) RegisterType(now monotonic.Time, name string) *PublishedType {
	if t := r.types[name]; t != nil {
		return t
	}
	t := r.addType(name)
	r.saveType(now, t)
	t.commit = r.config.Journal.RequestSync()
	for _, p := range r.peers {
		if p.replica.watchIfInSummary(name) {
			p.Activate()
		}
	}
	return t
}

// RecordAccepted records that events of a type have just been accepted. Call ListUnfilteredPeers for them first.
func (r *Replicator) RecordAccepted(now monotonic.Time, t *PublishedType) {
	t.lastAcceptedAt, r.lastAcceptedAt = now, now
	if now-t.savedAt > typeSaveInterval {
		r.saveType(now, t)
	}
}

// ListUnfilteredPeers returns the peers for which the events of a type must be queued unfiltered.
// The caller must not modify the slice.
func (r *Replicator) ListUnfilteredPeers(t *PublishedType) []UnfilteredPeer {
	if t.unfilteredVersion == r.unfilteredVersion {
		return t.unfilteredFor
	}
	var peers []UnfilteredPeer
	for _, p := range r.peers {
		if p.needsUnfiltered(t) {
			peers = append(peers, UnfilteredPeer{p, t.getLastSkipped(p)})
			p.unfilteredTypes[t] = struct{}{}
		}
	}
	t.unfilteredFor, t.unfilteredVersion = peers, r.unfilteredVersion
	return peers
}

// RefreshUnfilteredTypes must follow each change to what the replica knows, or to whether the peer is forgotten.
// A type's queued rows may be filtered as soon as it is known, so from then on they count as skipped for subscriptions that arrive later.
func (p *Peer) RefreshUnfilteredTypes() {
	p.replicator.unfilteredVersion++
	for t := range p.unfilteredTypes {
		if !p.needsUnfiltered(t) {
			t.removeUnfiltered(p)
		}
	}
}

// MarkAllTypesUnfiltered records that the outbox of a new peer has every event that this incarnation has accepted.
func (p *Peer) MarkAllTypesUnfiltered() {
	for _, t := range p.replicator.types {
		unfiltered := UnfilteredPeer{Peer: p}
		if t.wasLoaded {
			unfiltered.lastSkippedAt = acceptedEarlier
		}
		t.unfilteredFor = append(t.unfilteredFor, unfiltered)
		p.unfilteredTypes[t] = struct{}{}
	}
}

func (p *Peer) needsUnfiltered(t *PublishedType) bool {
	return !p.IsForgotten() && p.replica.IsUnknown(t.name)
}

func (t *PublishedType) removeUnfiltered(p *Peer) {
	delete(p.unfilteredTypes, t)
	t.unfilteredFor = slices.DeleteFunc(t.unfilteredFor, func(unfiltered UnfilteredPeer) bool { return unfiltered.Peer == p })
}

// getLastSkipped returns when the last event was accepted that was not queued unfiltered for p.
func (t *PublishedType) getLastSkipped(p *Peer) monotonic.Time {
	for _, unfiltered := range t.unfilteredFor {
		if unfiltered.Peer == p {
			return unfiltered.lastSkippedAt
		}
	}
	return t.lastAcceptedAt
}

// listLastAccepted returns, for each type or pattern in names, the age of the last event that p's new subscriptions cannot receive.
func (r *Replicator) listLastAccepted(now monotonic.Time, p *Peer, names []string) []*peerpb.Accepted {
	var list []*peerpb.Accepted
	for _, name := range names {
		var acceptedAt monotonic.Time
		if t := r.types[name]; t != nil {
			acceptedAt = t.getLastSkipped(p)
		} else if strings.ContainsAny(name, "*>") {
			acceptedAt = r.lastAcceptedAt
		}
		switch acceptedAt {
		case 0:
		case acceptedEarlier:
			list = append(list, &peerpb.Accepted{Type: name, Age: int64(now - r.startedAt), EarlierIncarnation: true})
		default:
			list = append(list, &peerpb.Accepted{Type: name, Age: int64(now - acceptedAt)})
		}
	}
	return list
}

// ExpireTypes deletes the types that have not been published for Config.Retention, and ends their watches.
func (r *Replicator) ExpireTypes(now monotonic.Time) {
	var expired []string
	for name, t := range r.types {
		if now-t.savedAt > r.config.Retention+typeSaveInterval && len(r.ListUnfilteredPeers(t)) == 0 {
			delete(r.types, name)
			r.typeSet.remove(name)
			r.config.Journal.Delete(storage.PrefixType.NamedKey(name))
			r.config.Schemas.RemoveType(name)
			expired = append(expired, name)
		}
	}
	slices.Sort(expired)
	for _, p := range r.peers {
		p.replica.endWatches(expired)
		p.Activate()
	}
}

func (r *Replicator) addType(name string) *PublishedType {
	t := &PublishedType{name: name}
	r.types[name] = t
	r.typeSet.add(name)
	return t
}

func (r *Replicator) saveType(now monotonic.Time, t *PublishedType) {
	t.savedAt = now
	r.config.Journal.PutMessage(storage.PrefixType.NamedKey(t.name), &diskpb.Type{PublishedAt: int64(now)})
}

func (r *Replicator) loadTypes(disk storage.Reader) error {
	return storage.LoadMessages(disk, storage.PrefixType.Key(), func(key []byte, record *diskpb.Type) error {
		t := r.addType(storage.ParseKeyName(key, 0))
		t.wasLoaded, t.savedAt = true, monotonic.Time(record.GetPublishedAt())
		t.lastAcceptedAt, r.lastAcceptedAt = acceptedEarlier, acceptedEarlier
		return nil
	})
}
