// Package interest replicates subscriptions to the brokers that publish matching events, so that events are matched at their origin.
//
// A broker's interest is its set of subscriptions, and each change to it has a higher interest version. Replication has three steps:
//
//  1. Every peer gets the broker's summary: an Index Bloom Filter of its subscriptions' routing keys. A routing key
//     is the tokens of a type pattern before its first wildcard.
//  2. A peer that publishes a type with a routing key in the summary requests a watch on that type.
//  3. The broker sends that peer a Changes message with the subscriptions to the watched types, and again after each change.
//     The peer stores them in its [Replica], and replies with a Confirm. A subscription is Ready once its peers have confirmed it.
//
// While a peer's subscriptions to a type are unknown, the origin queues all events of that type for it unfiltered,
// and filters them when it knows.
//
// Invariant: for each published type, a Replica either has all of the peer's subscriptions as of its Version, or reports the type as unknown.
package interest

import (
	"sync/atomic"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Config holds the settings and parts that a Replicator uses.
type Config struct {
	// Retention is how long a type is remembered after it was last published.
	Retention time.Duration

	Journal   *journal.Journal
	Sequences *sequence.Allocator
	Schemas   *match.SchemaRegistry
}

// Replicator holds this broker's advertised subscriptions, and its replicas of the peers' subscriptions.
type Replicator struct {
	config    Config
	startedAt monotonic.Time
	peers     []*Peer // by session index

	// These two may be read concurrently with the other methods.
	remoteIndex *match.Table[*RemoteSubscription]
	generation  atomic.Uint64

	advertiser       *advertiser
	unsyncedConfirms journal.WaitQueue[unsyncedConfirm]
	// Those for durable subscriptions keep waiting while writes fail. Others are sent regardless, since a crash gives their subscriptions a gap.
	unsyncedDurableConfirms journal.WaitQueue[unsyncedConfirm]

	types             map[string]*PublishedType
	typeSet           TypeSet        // the keys of types
	lastAcceptedAt    monotonic.Time // of an event of any type; see acceptedEarlier
	unfilteredVersion uint64         // increases when IsUnknown may have changed for any peer and type

	summaryHitCount, summaryFalseHitCount uint64
}

// Open returns a replicator with the published types that are stored on disk, and no peers.
func Open(now monotonic.Time, config Config, disk storage.Reader) (*Replicator, error) {
	r := &Replicator{
		config: config, startedAt: now, remoteIndex: match.NewTable[*RemoteSubscription](),
		advertiser: newAdvertiser(config.Sequences.Allocate(1)),
		types:      map[string]*PublishedType{}, typeSet: TypeSet{}, unfilteredVersion: 1,
	}
	return r, r.loadTypes(disk)
}

// AddPeer creates the state for a session. Sessions must be added in the order of their Index.
func (r *Replicator) AddPeer(now monotonic.Time, s *session.Session) *Peer {
	p := &Peer{
		Session: s, replicator: r, watcher: r.advertiser.addWatcher(), staleDeadline: now + StaleTimeout,
		unfilteredBelow: r.config.Sequences.Peek(), // an earlier incarnation may have queued unfiltered events
		unfilteredTypes: map[*PublishedType]struct{}{}, unconfirmed: map[uint64]*pendingConfirmation{},
	}
	p.replica = newReplica(r, p, s.Outbox().ID())
	r.peers = append(r.peers, p)
	p.RefreshUnfilteredTypes()
	return p
}

// LoadPeer is AddPeer for a session that was stored on disk.
func (r *Replicator) LoadPeer(now monotonic.Time, s *session.Session, disk storage.Reader) (*Peer, error) {
	p := r.AddPeer(now, s)
	return p, p.replica.load(disk)
}

// Peers returns all peers in the order of their Index. The caller must not modify the slice.
func (r *Replicator) Peers() []*Peer { return r.peers }

// GetPeer returns the state that AddPeer created for a session.
func (r *Replicator) GetPeer(s *session.Session) *Peer { return r.peers[s.Index()] }

// RemoteIndex returns the index of all peers' subscriptions.
func (r *Replicator) RemoteIndex() *match.Table[*RemoteSubscription] { return r.remoteIndex }

// Generation returns a counter that InvalidateMatches increases. Batches are matched outside the broker's lock,
// and one that was matched at an earlier generation must be matched again. It is safe for concurrent use.
func (r *Replicator) Generation() uint64 { return r.generation.Load() }

// InvalidateMatches must follow each change to an index after which an earlier match could lose or misroute an event.
func (r *Replicator) InvalidateMatches() { r.generation.Add(1) }

// SummaryVersion returns the interest version at which this broker's summary last changed.
func (r *Replicator) SummaryVersion() uint64 { return r.advertiser.summaryVersion }

// MarshalSummaryForGossip returns this broker's encoded summary, or nil if it is too large for gossip.
func (r *Replicator) MarshalSummaryForGossip() []byte {
	if r.advertiser.summaryCapacity > maxGossipedCapacity {
		return nil
	}
	return r.advertiser.summary.Marshal()
}

// AddStats sets the fields of stats that describe the peers' subscriptions.
func (r *Replicator) AddStats(stats *pb.StatsResponse) {
	stats.SummaryHits, stats.SummaryFalseHits = r.summaryHitCount, r.summaryFalseHitCount
	for _, p := range r.peers {
		if !p.IsForgotten() {
			stats.RemoteSubscriptions += uint64(len(p.replica.subscriptions))
		}
	}
}
