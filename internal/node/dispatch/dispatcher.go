// Package dispatch takes a batch of events from its publisher to the outboxes, and from the peers' outboxes to envelopes.
//
// A published batch goes through these steps:
//
//  1. A [Matcher] validates it and matches it against all subscriptions, outside the broker's lock.
//  2. [Dispatcher.CheckAdmission] detects retries and refuses what cannot be stored.
//  3. A [Transaction] collects the rows for each outbox. [Dispatcher.SelectPeers] and [Dispatcher.EnqueueForPeers] add those for peers.
//  4. [Transaction.Commit] gives the batch its sequence numbers, and appends it to the outboxes.
//  5. [Dispatcher.SendEvents] sends from the outboxes as the peers' windows allow.
//
// A batch from a peer goes through steps 1, 3 and 4, for local subscriptions only.
//
// A row is unfiltered if it was queued for a peer whose subscriptions were unknown; it is matched when it is sent.
// A row is conflated if it waits in an outbox slot, where a newer version of its key can replace it.
//
// Invariant: each row that a peer's subscription matches is sent to that peer, or is counted in a loss marker, or
// is replaced by a newer version because all subscriptions there that match it asked for only the latest.
package dispatch

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// JoiningOutboxID is the id of the outbox that retains all events until the broker has joined its cluster.
// Allocated ids are higher.
const JoiningOutboxID = 1

// Config holds the settings and parts that a Dispatcher uses.
type Config struct {
	Limits event.Limits
	// IsJoining retains all events for brokers that are not known yet, until FinishJoining.
	IsJoining bool
	// WasCleanShutdown says that the previous incarnation saved all its state.
	WasCleanShutdown bool
	// LastAcceptedAt is the stored value of [Dispatcher.LastAcceptedAt].
	LastAcceptedAt int64

	Journal    *journal.Journal
	Sequences  *sequence.Allocator
	Pool       *outbox.Pool
	Router     *mesh.Router
	Interest   *interest.Replicator
	Schemas    *match.SchemaRegistry
	LastValues LastValueCache
}

// LastValueCache is the newest version of each key that was published at this broker. Package keystate implements it.
type LastValueCache interface {
	// FindNewest returns the newest version of a key, or nil.
	FindNewest(id keyed.ID) *keyed.Event
	// RecordUnfilteredSend records that an unfiltered version is being sent to a peer that tracks its key.
	RecordUnfilteredSend(now monotonic.Time, peer *interest.Peer, version *keyed.Event, isRetransmission bool)
}

// Dispatcher routes the events that are published at this broker, and opens the transactions for those from peers.
type Dispatcher struct {
	config Config

	publishers      map[string]*publisherState // by identity and publisher id
	unsyncedReplies journal.WaitQueue[unsyncedReply]
	lastAcceptedAt  int64
	joiningOutbox   *outbox.Outbox                   // nil unless the broker is joining
	filterResults   [][event.Priorities]filterResult // by peer index

	publishedCount, refusedCount uint64

	// Reused between calls.
	transaction   Transaction
	remoteMatcher *match.Matcher[*interest.RemoteSubscription]
	scratch       event.Event
}

// Open returns a dispatcher with the publishers that are stored on disk.
func Open(config Config, disk storage.Reader) (*Dispatcher, error) {
	d := &Dispatcher{
		config: config, publishers: map[string]*publisherState{}, lastAcceptedAt: config.LastAcceptedAt,
		remoteMatcher: config.Interest.RemoteIndex().NewMatcher(), transaction: Transaction{sequences: config.Sequences},
	}
	if config.IsJoining {
		d.joiningOutbox = config.Pool.ClaimOutbox(JoiningOutboxID)
		d.joiningOutbox.CountLoss = func(marker *peerpb.Loss, dropped outbox.Segment) {
			outbox.AddLossTypes(marker, dropped.ListTypes()...)
		}
	}
	return d, d.loadPublishers(disk)
}

// AddPeer starts to route to a newly discovered peer. If this broker is joining, the peer gets all events since the start.
func (d *Dispatcher) AddPeer(peer *interest.Peer) {
	d.registerPeer(peer)
	if d.IsJoining() {
		d.joiningOutbox.CopyTo(peer.Outbox())
		peer.MarkAllTypesUnfiltered()
	}
}

// RestorePeer starts to route to a peer that was stored on disk. After a crash, it queues a loss marker for
// the events that may have been only in memory.
func (d *Dispatcher) RestorePeer(now monotonic.Time, peer *interest.Peer) {
	d.registerPeer(peer)
	if d.config.WasCleanShutdown {
		return
	}
	peer.Outbox().MarkSlotsAsPossibleDuplicates() // while writes fail, a slot is sent before its deletion is written
	if types := peer.Replica().ListWatchedTypes(); len(types) > 0 && !peer.IsForgotten() {
		// The events for durable subscriptions were synced before they were acknowledged.
		marker := &peerpb.Loss{Reason: outbox.ReasonCrash, Types: types, ExcludeDurable: true}
		peer.Outbox().Append(now, int(event.Flash), outbox.Segment{Loss: marker}, true)
	}
}

func (d *Dispatcher) registerPeer(peer *interest.Peer) {
	d.filterResults = append(d.filterResults, [event.Priorities]filterResult{})
	d.transaction.reasons = append(d.transaction.reasons, nil)
	peer.Outbox().CountLoss = func(marker *peerpb.Loss, dropped outbox.Segment) {
		d.countLoss(peer, marker, dropped)
		countLostDepartures(peer, marker, dropped)
	}
}

// IsJoining reports whether events are being retained for brokers that are not known yet.
func (d *Dispatcher) IsJoining() bool { return d.joiningOutbox != nil }

// FinishJoining deletes the events that were retained for unknown brokers, and retains no more.
func (d *Dispatcher) FinishJoining() {
	if d.IsJoining() {
		d.joiningOutbox.Clear()
		d.joiningOutbox = nil
	}
}

// LastAcceptedAt returns the highest Unix time in nanoseconds that was given to a batch. The caller stores it with every write.
func (d *Dispatcher) LastAcceptedAt() int64 { return d.lastAcceptedAt }

// AddStats sets the fields of stats that count published and refused events.
func (d *Dispatcher) AddStats(stats *pb.StatsResponse) {
	stats.Published, stats.Refused = d.publishedCount, d.refusedCount
}
