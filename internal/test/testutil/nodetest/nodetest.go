// Package nodetest builds the layers beneath the parts of package node, so that each part can be tested without a broker.
// The test controls the clock, decides when each disk write ends, and scripts the messages of the peers.
package nodetest

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/ibf"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/mesh/xortree"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// The settings of the broker under test.
const (
	BrokerName = "local"
	Retention  = 24 * time.Hour
)

// Fixture is one incarnation of a broker, from the disk up to the replication of subscriptions.
type Fixture struct {
	Now       monotonic.Time
	Disk      *memdisk.Disk
	Random    *rand.Rand
	Journal   *journal.Journal
	Sequences *sequence.Allocator
	Pool      *outbox.Pool
	Router    *mesh.Router
	Sessions  *session.Manager
	Schemas   *match.SchemaRegistry
	Interest  *interest.Replicator
	// Dispatcher is nil until OpenDispatcher.
	Dispatcher *dispatch.Dispatcher
}

// New returns a fixture with an empty disk and no peers.
func New() *Fixture { return open(1000*time.Hour, memdisk.New(), dispatch.JoiningOutboxID+1, 1) }

// Restart simulates a crash, and returns the next incarnation. It has only what was synced.
func (f *Fixture) Restart() *Fixture {
	f.Disk.Crash(0)
	return open(f.Now+time.Second, f.Disk, f.Sequences.Peek(), f.Sessions.Epoch()+1)
}

func open(now monotonic.Time, disk *memdisk.Disk, firstSequence, epoch uint64) *Fixture {
	f := &Fixture{
		Now: now, Disk: disk, Random: rand.New(rand.NewPCG(epoch, 0)), Journal: journal.New(BrokerName),
		Sequences: sequence.NewAllocator(firstSequence), Schemas: match.NewSchemaRegistry(),
		Router: mesh.NewRouter(mesh.Config{Name: BrokerName, Timers: mesh.WiredTimers, DomainSize: xortree.ScaleByFanout}),
	}
	f.Pool = must.Get(outbox.Open(outbox.Config{MemoryLimit: 64 << 20, DiskLimit: 1 << 30, CopyableID: dispatch.JoiningOutboxID}, disk, f.Journal, f.Sequences))
	f.Sessions = must.Get(session.Open(now, session.Config{
		StorageID: 1, Epoch: epoch, PreviousEpoch: epoch - 1, Retention: Retention,
		Router: f.Router, Journal: f.Journal, Pool: f.Pool, Sequences: f.Sequences, Random: f.Random,
	}, disk))
	f.Interest = must.Get(interest.Open(now, interest.Config{Retention: Retention, Journal: f.Journal, Sequences: f.Sequences, Schemas: f.Schemas}, disk))
	for _, s := range f.Sessions.Sessions() {
		must.Get(f.Interest.LoadPeer(now, s, disk))
	}
	return f
}

// OpenDispatcher sets Dispatcher. It fills in the limits of config, and the parts that the fixture has.
func (f *Fixture) OpenDispatcher(config dispatch.Config) {
	config.Limits, config.Journal, config.Sequences, config.Pool = event.DefaultLimits, f.Journal, f.Sequences, f.Pool
	config.Router, config.Interest, config.Schemas = f.Router, f.Interest, f.Schemas
	f.Dispatcher = must.Get(dispatch.Open(config, f.Disk))
	for _, peer := range f.Interest.Peers() {
		f.Dispatcher.RestorePeer(f.Now, peer)
	}
}

// CompleteWrite writes the journal's open group. If err is not nil, the write fails with it.
func (f *Fixture) CompleteWrite(err error) {
	f.Pool.PrepareWrite(f.Now)
	ops, sync := f.Journal.BeginWrite()
	if err == nil {
		f.Disk.Write(ops, sync)
	}
	f.Journal.EndWrite(err)
	f.Pool.FinishWrite()
}

// AddPeer returns a new peer that has not sent a Hello.
func (f *Fixture) AddPeer(name string) *interest.Peer {
	peer := f.Interest.AddPeer(f.Now, f.Sessions.AddPeer(f.Now, name))
	if f.Dispatcher != nil {
		f.Dispatcher.AddPeer(peer)
	}
	return peer
}

// ConnectPeer returns a new peer that has completed its handshake.
func (f *Fixture) ConnectPeer(name string) *interest.Peer {
	peer := f.AddPeer(name)
	f.CompleteHandshake(peer, 1)
	return peer
}

// CompleteHandshake makes a peer reachable. An epoch above its previous one starts a new session.
func (f *Fixture) CompleteHandshake(peer *interest.Peer, epoch uint64) {
	hello := &peerpb.Hello{StorageId: 2, Epoch: epoch, ReceiverEpoch: f.Sessions.Epoch(), IsReply: true}
	if peer.UpdateEpoch(f.Now, peer.Name(), hello) == session.SessionStarted {
		peer.ResetForNewSession(f.Now, false)
	}
	peer.FinishHello(f.Now, peer.Name(), hello)
}

// AddRemoteSubscriptions applies a Changes from peer that adds subscriptions, and opens the watch on EventType.
func (f *Fixture) AddRemoteSubscriptions(peer *interest.Peer, subscriptions ...*peerpb.Interest) *peerpb.Changes {
	f.Interest.RegisterType(f.Now, EventType)
	changes := &peerpb.Changes{Version: peer.Replica().Version() + 1, Summary: MarshalSummary(EventType), Opened: []string{EventType}, Added: subscriptions}
	for _, subscription := range subscriptions {
		changes.Version = max(changes.Version, subscription.GetVersion())
	}
	peer.HandleChanges(f.Now, changes)
	return changes
}

// MarshalSummary returns the encoded summary that contains routingKeys.
func MarshalSummary(routingKeys ...string) []byte {
	summary := ibf.New(16)
	for _, key := range routingKeys {
		summary.Add(key)
	}
	return summary.Marshal()
}

// TakePackets sends all that is due to a peer, and returns it. The packets for other peers are discarded.
func (f *Fixture) TakePackets(peer *interest.Peer) (packets []link.Packet) {
	f.Interest.ReleaseSyncedConfirms()
	if f.Dispatcher != nil {
		f.Dispatcher.SendEvents(f.Now, f.Sessions.Sessions())
	}
	if peer.IsReachable() {
		peer.QueueUpdates()
		peer.SendControl(f.Now)
	}
	for _, send := range f.Router.TakeSends(nil) {
		if send.Neighbor == peer.Name() {
			packets = append(packets, send.Packet)
		}
	}
	return packets
}

// TakeControls calls TakePackets, and returns the control messages for which getBody, such as (*peerpb.Control).GetWatch, is not zero.
func TakeControls[T comparable](f *Fixture, peer *interest.Peer, getBody func(*peerpb.Control) T) (bodies []T) {
	var zero T
	for _, packet := range f.TakePackets(peer) {
		if body := getBody(packet.GetControl()); body != zero {
			bodies = append(bodies, body)
		}
	}
	return bodies
}

// AckAll applies a peer's acknowledgement of all that it has been sent.
func (f *Fixture) AckAll(peer *interest.Peer) {
	ack := &peerpb.Ack{Control: math.MaxUint64}
	for priority := range event.Priorities {
		ack.Sequences = append(ack.Sequences, peer.Outbox().Position(priority).Sent)
	}
	peer.Receive(f.Now, peer.Name(), link.Packet{Envelope: &peerpb.Envelope{
		Origin: peer.Name(), Route: []*peerpb.Destination{{Broker: BrokerName, Session: peer.ID()}}, Body: &peerpb.Envelope_Ack{Ack: ack},
	}})
}

// AssertEqual fails the test, without stopping it, unless actual equals expected. name says what was compared.
func AssertEqual[T comparable](t testing.TB, name string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s = %#v, expected %#v", name, actual, expected)
	}
}
