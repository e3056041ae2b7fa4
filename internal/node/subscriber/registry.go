// Package subscriber holds the subscriptions that clients have made at this broker, and delivers events to them.
//
// A subscription has an outbox, which [Registry.Deliver] fills. At most one [Reader], which represents a client's stream, is attached
// to it. The reader gets Ready once the peers route to the subscription, and then items: runs of events, gaps, notices and so on.
// A cursor is a position in each of the outbox's queues; the client acknowledges items by returning one. A durable subscription
// is stored on disk and outlives its readers. Any other waits for a new reader only briefly.
//
// The package calls nothing of its caller's. Readers to wake and replies to requests are collected, and returned by [Registry.TakeEffects].
//
// Invariant: from Ready on, each matching event reaches the subscription's readers once and in order for its publisher
// and priority, or is covered by a gap. An event that an earlier reader may have had is marked as a possible duplicate.
package subscriber

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Config holds the settings and parts that a Registry uses.
type Config struct {
	BrokerName string
	// ReadyTimeout is the longest time that Ready waits for a peer.
	ReadyTimeout time.Duration
	// IsJoining delays Ready for a few seconds after the start, or until FinishJoining.
	IsJoining bool

	Journal   *journal.Journal
	Sequences *sequence.Allocator
	Pool      *outbox.Pool
	Interest  *interest.Replicator
	View      *keystate.View
	Schemas   *match.SchemaRegistry
	// Random generates the secrets in subscription tokens, and must be unpredictable.
	Random *rand.Rand
}

// NoReply is the request id of a caller that needs no Reply.
const NoReply = 0

// Reply completes a request that had to wait for the disk or for peers. The caller chose its id.
type Reply struct {
	RequestID uint64
	Ready     *pb.Ready // set for a successful Update
	Err       error
}

type registryState int

const (
	registryRunning  registryState = iota
	registryStopping               // Subscribe is refused
	registryClosed                 // every request is refused
)

// Registry holds all local subscriptions.
type Registry struct {
	config       Config
	state        registryState
	joinDeadline monotonic.Time // until then Ready waits for the broker to join its cluster; 0 once it has

	index         *match.Table[*FilterVersion] // may be searched concurrently with the other methods
	subscriptions map[uint64]*subscription
	durables      map[durableName]*subscription
	allIDs        idSet
	idsByOwner    map[string]idSet

	// Subsets of subscriptions, by id.
	pending       map[uint64]*subscription // in statePending
	lingering     map[uint64]*subscription // not durable, and waiting for a reader
	awaitingWrite map[uint64]*subscription // whose next item may be withheld until a disk write ends

	pinnedVersions map[*interest.Peer][]*FilterVersion
	notices        noticeChecker
	unsynced       journal.WaitQueue[unsyncedReply]

	// Effects.
	readable []*Reader
	replies  []Reply

	deliveredCount uint64
	scratch        event.Event
}

// NewRegistry returns a registry with no subscriptions.
func NewRegistry(now monotonic.Time, config Config) *Registry {
	r := &Registry{
		config: config, index: match.NewTable[*FilterVersion](),
		subscriptions: map[uint64]*subscription{}, durables: map[durableName]*subscription{}, idsByOwner: map[string]idSet{},
		pending: map[uint64]*subscription{}, lingering: map[uint64]*subscription{}, awaitingWrite: map[uint64]*subscription{},
		pinnedVersions: map[*interest.Peer][]*FilterVersion{},
	}
	r.notices = noticeChecker{registry: r, sentToPeer: map[*interest.Peer]map[uint64][]string{}}
	if config.IsJoining {
		r.joinDeadline = now + maxJoinWait
	}
	return r
}

// Index returns the index against which batches are matched for Deliver.
func (r *Registry) Index() *match.Table[*FilterVersion] { return r.index }

// Tick handles the timeouts of Ready and of lingering subscriptions.
func (r *Registry) Tick(now monotonic.Time) {
	for _, s := range sortByID(r.pending) {
		r.checkReady(now, s)
	}
	for _, s := range sortByID(r.lingering) {
		if now >= s.lingerDeadline {
			r.remove(s, brokererr.ErrNotFound)
		}
	}
}

// HandleWriteResult wakes the readers that may have been waiting for the disk write that has just ended.
func (r *Registry) HandleWriteResult() {
	for _, s := range sortByID(r.awaitingWrite) {
		s.wakeReader() // Read adds it again if it must wait longer
	}
	clear(r.awaitingWrite)
}

// HandleReadResult wakes the reader of an outbox whose disk read has ended, if that outbox is a subscription's.
func (r *Registry) HandleReadResult(waitingOutbox *outbox.Outbox) {
	if s := r.subscriptions[waitingOutbox.ID()]; s != nil {
		s.wakeReader()
	}
}

// TakeEffects appends to readable the readers for which Read may have something new, and to replies the completed requests.
func (r *Registry) TakeEffects(readable []*Reader, replies []Reply) ([]*Reader, []Reply) {
	for reply, err := range r.unsynced.PopCommittedOrFailed(r.config.Journal) {
		r.completeAfterSync(reply, err)
	}
	for _, reader := range r.readable {
		reader.isListedReadable = false
	}
	readable, replies = append(readable, r.readable...), append(replies, r.replies...)
	clear(r.readable)
	r.readable, r.replies = r.readable[:0], nil
	return readable, replies
}

func (r *Registry) addReply(reply Reply) {
	if reply.RequestID != NoReply {
		r.replies = append(r.replies, reply)
	}
}

// replyAfterSync completes a request once all changes so far are on disk, or the disk has failed.
func (r *Registry) replyAfterSync(requestID uint64) {
	r.unsynced.Add(r.config.Journal.RequestSync(), unsyncedReply{requestID: requestID})
}

// Stop refuses further calls of Subscribe.
func (r *Registry) Stop() { r.state = max(r.state, registryStopping) }

// IsDrained reports whether every attached reader has acknowledged everything.
func (r *Registry) IsDrained() bool {
	for _, s := range r.subscriptions {
		if s.HasReader() && !s.outbox.IsEmpty() {
			return false
		}
	}
	return true
}

// Close ends all readers, and adds the subscriptions that can be resumed to the journal. It deletes the others.
func (r *Registry) Close() {
	r.state = registryClosed
	for _, s := range sortByID(r.subscriptions) {
		if !s.isDurable() && !s.options.IsResumable {
			r.remove(s, brokererr.ErrStopping)
			continue
		}
		r.failWaiters(s, brokererr.ErrStopping)
		s.markPossiblyDelivered()
		r.save(s)
		s.outbox.StoreSlots()
	}
}

// sortByID returns the subscriptions of a set in a deterministic order, which simulations rely on.
func sortByID(set map[uint64]*subscription) []*subscription {
	if len(set) == 0 {
		return nil
	}
	sorted := make([]*subscription, 0, len(set))
	for _, id := range slices.Sorted(maps.Keys(set)) {
		sorted = append(sorted, set[id])
	}
	return sorted
}
