// Package node is the core of a broker: a deterministic state machine with no goroutines, clock, network or disk of its own.
// It connects these parts, each of which uses only those after it:
//
//	subscriber  local subscriptions, their readers and cursors
//	keystate    the newest version of each key; snapshots and transitions
//	dispatch    from a published batch to outboxes, and from outboxes to envelopes
//	interest    the replication of subscriptions between brokers
//	session     reliable, ordered delivery to each peer
//	mesh        next hops and forwarding
//
// Calls on a [Node] and on its subscriber registry take the time as an argument, and must not overlap. After each, the caller
// calls [Node.Flush] and carries out the [Effects]: it sends packets, reads and writes the disk, and wakes clients.
// Only a [Matcher], which does the costly part of publishing and receiving, runs concurrently with those calls.
//
// Invariant: from Ready on, every matching event reaches a subscription once and in order for its
// publisher and priority, or is covered by a gap.
package node

import (
	"cmp"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// TickInterval is how often Tick must be called.
	TickInterval = 100 * time.Millisecond
	// maxJoinTime limits how long events are retained for brokers that are not known yet.
	maxJoinTime = time.Minute
	// expiryInterval is how often idle types and publishers are deleted.
	expiryInterval = time.Minute
)

type lifecycleState int

const (
	stateRunning  lifecycleState = iota
	stateStopping                // new events and subscriptions are refused, while the queued events drain
	stateClosed                  // all input is ignored, and only the last writes remain
)

// Node is the state of one broker.
type Node struct {
	state        lifecycleState
	startedAt    monotonic.Time
	wallOffset   int64 // the Unix time in nanoseconds, minus the monotonic time
	nextExpiryAt monotonic.Time

	meta         *diskpb.Meta
	sequences    *sequence.Allocator
	journal      *journal.Journal
	pool         *outbox.Pool
	writeRetryAt monotonic.Time

	router      *mesh.Router
	sessions    *session.Manager
	interest    *interest.Replicator
	dispatcher  *dispatch.Dispatcher
	scanner     *keystate.Scanner
	cache       *keystate.Cache
	view        *keystate.View
	subscribers *subscriber.Registry
	schemas     *match.SchemaRegistry
	matcher     *Matcher // for batches that must be matched again

	effects                Effects  // the result of the last Flush, whose slices are reused
	connectedPeers         []string // since the last Flush
	messages               []PeerMessage
	gossipedSummaryVersion uint64
}

// Effects is what the caller must do after a call on the node. It is valid until the next Flush.
type Effects struct {
	// Sends must be passed to the links in order. Report a packet that a link refuses to HandleDropped.
	Sends []mesh.Send
	// NeedsWrite means that BeginWrite should be called.
	NeedsWrite bool
	// Reads must each be executed on the disk, without blocking other calls, and then be passed to CompleteRead.
	Reads []*outbox.Read

	// Readable lists the readers that may have new items.
	Readable []*subscriber.Reader
	// PublishReplies and SubscriberReplies complete earlier requests.
	PublishReplies    []dispatch.Reply
	SubscriberReplies []subscriber.Reply

	// SummaryChanged means that GetSummary has a new result, which should be gossiped.
	SummaryChanged bool
	// ConnectedPeers lists the peers that have become reachable.
	ConnectedPeers []string
	// Messages holds what peers have sent with SendMessage.
	Messages []PeerMessage
}

// PeerMessage is a message from a peer for the layer above the node.
type PeerMessage struct {
	From string
	*peerpb.Message
}

// Subscribers returns the local subscriptions. Calls on them count as calls on the node.
func (n *Node) Subscribers() *subscriber.Registry { return n.subscribers }

// Schemas returns the attributes of the types that have been published here. It is safe for concurrent use.
func (n *Node) Schemas() *match.SchemaRegistry { return n.schemas }

// StartedAt returns the monotonic time that corresponds to Config.WallTime.
func (n *Node) StartedAt() monotonic.Time { return n.startedAt }

// Flush does the sending that the calls since the last Flush have made possible, and returns the effects of those calls.
func (n *Node) Flush(now monotonic.Time) *Effects {
	n.sessions.ReleaseSyncedAcks()
	n.interest.ReleaseSyncedConfirms()

	e := &n.effects
	clear(e.Sends)
	clear(e.Readable)
	e.PublishReplies = n.dispatcher.TakeReplies(nil)
	e.Readable, e.SubscriberReplies = n.subscribers.TakeEffects(e.Readable[:0], nil)
	e.Reads = nil
	if n.state != stateClosed {
		n.sendToPeers(now)
		e.Reads = n.pool.TakeReads()
	}
	e.Sends = n.router.TakeSends(e.Sends[:0])
	e.NeedsWrite = n.needsWrite(now) || n.scanner.HasWork() && !n.journal.IsWriting()
	e.SummaryChanged = n.interest.SummaryVersion() != n.gossipedSummaryVersion
	n.gossipedSummaryVersion = n.interest.SummaryVersion()
	e.ConnectedPeers, e.Messages = n.connectedPeers, n.messages
	n.connectedPeers, n.messages = nil, nil
	return e
}

// sendToPeers sends the events, acknowledgements, probes and control messages that are due on the active sessions.
func (n *Node) sendToPeers(now monotonic.Time) {
	active := n.sessions.ListActive()
	if len(active) == 0 {
		return
	}
	n.dispatcher.SendEvents(now, active)
	for _, s := range active {
		peer := n.interest.GetPeer(s)
		peer.SendAck()
		peer.Probe(now, peer.HasUnconfirmed())
		if peer.IsReachable() {
			peer.QueueUpdates()
			peer.SendControl(now)
		}
	}
	n.sessions.ClearActive()
}

// Tick handles all timers.
func (n *Node) Tick(now monotonic.Time, wallTime time.Time) {
	if n.state == stateClosed {
		return
	}
	n.wallOffset = wallTime.UnixNano() - int64(now)
	if now-n.startedAt > maxJoinTime {
		n.FinishJoining(now)
	}
	for _, peer := range n.interest.Peers() {
		peer.CheckStaleTimeout(now)
		// After a long downtime of this broker, each peer first gets a chance to reply.
		if peer.IsRetentionExpired(now) && now-n.startedAt > interest.StaleTimeout {
			n.forgetPeer(now, peer)
		}
		n.cache.SendCorrections(now, peer)
		peer.CheckTimeouts(now)
	}
	n.subscribers.Tick(now)
	n.subscribers.HandleScanEnd(now, n.scanner.Step(now)) // BeginWrite does this too, but a write may hang
	n.view.Tick(now)
	n.cache.Tick(now)
	n.subscribers.CheckFilters(now)
	n.pool.RetryFailedReads(now)
	if now >= n.nextExpiryAt {
		n.nextExpiryAt = now + expiryInterval
		n.interest.ExpireTypes(now)
		n.dispatcher.ExpirePublishers(now)
	}
}

// GetStats returns the node's counters.
func (n *Node) GetStats(now monotonic.Time) *pb.StatsResponse {
	stats := &pb.StatsResponse{Backlog: new(pb.Backlog)}
	n.pool.AddStats(stats)
	n.router.AddStats(stats)
	n.sessions.AddStats(now, stats)
	n.interest.AddStats(stats)
	n.dispatcher.AddStats(stats)
	n.cache.AddStats(stats)
	n.subscribers.AddStats(now, stats)
	if err := cmp.Or(n.journal.WriteError(), n.pool.ReadError()); err != nil {
		stats.DiskError = err.Error()
	}
	return stats
}
