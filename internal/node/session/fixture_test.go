package session

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

const (
	testRetention = time.Hour
	testPriority  = int(event.Flash)
	ackTimeout    = time.Second // of mesh.WiredTimers
)

// pair is two brokers. A test passes their packets by hand, and may drop or reorder them.
type pair struct {
	t    *testing.T
	now  time.Duration
	a, b *broker
}

// broker is a Manager with one Session, and does the minimum that their caller must do.
type broker struct {
	*Session
	pair           *pair
	name, peerName string
	config         Config
	disk           *memdisk.Disk
	syncsEvents    bool

	// What it has received.
	sequences    []uint64
	lossReasons  []string
	controls     []uint64
	epochChanges []EpochChange // except EpochUnchanged
}

func newPair(t *testing.T) *pair {
	p := &pair{t: t, now: time.Minute}
	p.a, p.b = &broker{pair: p, name: "a", peerName: "b"}, &broker{pair: p, name: "b", peerName: "a"}
	p.a.startOnNewDisk(1, 100)
	p.b.startOnNewDisk(2, 200)
	return p
}

func newConnectedPair(t *testing.T) *pair {
	p := newPair(t)
	p.exchangePackets()
	p.a.epochChanges, p.b.epochChanges = nil, nil
	return p
}

// exchangePackets delivers packets in both directions until there are none.
func (p *pair) exchangePackets() {
	for range 100 {
		fromA, fromB := p.a.takePackets(), p.b.takePackets()
		if len(fromA)+len(fromB) == 0 {
			return
		}
		p.b.receivePackets(fromA...)
		p.a.receivePackets(fromB...)
	}
	p.t.Fatal("the brokers do not stop sending")
}

// advanceTime expires the timers of both brokers that are due within duration.
func (p *pair) advanceTime(duration time.Duration) {
	p.now += duration
	p.a.CheckTimeouts(p.now)
	p.b.CheckTimeouts(p.now)
}

func (b *broker) startOnNewDisk(storageID, epoch uint64) {
	b.disk, b.config = memdisk.New(), Config{StorageID: storageID, Sequences: sequence.NewAllocator(10), Retention: testRetention}
	b.start(epoch)
}

// restart begins the next incarnation with only what has been synced.
func (b *broker) restart() {
	b.disk.Crash(0)
	b.config.PreviousEpoch = b.manager.Epoch()
	b.start(b.config.PreviousEpoch + 1)
}

func (b *broker) start(epoch uint64) {
	config := &b.config
	config.Epoch, config.Journal, config.Random = epoch, journal.New(b.name), rand.New(rand.NewPCG(1, 2))
	config.Router = mesh.NewRouter(mesh.Config{Name: b.name, Timers: mesh.WiredTimers})
	config.Pool = must.Get(outbox.Open(outbox.Config{MemoryLimit: 1 << 20, DiskLimit: 1 << 20}, b.disk, config.Journal, config.Sequences))
	manager := must.Get(Open(b.pair.now, *config, b.disk))
	b.Session = manager.Find(b.peerName)
	if b.Session == nil {
		b.Session = manager.AddPeer(b.pair.now, b.peerName)
	}
}

func (b *broker) writeJournal() {
	b.config.Pool.PrepareWrite(b.pair.now)
	b.disk.Write(b.config.Journal.BeginWrite())
	b.config.Journal.EndWrite(nil)
	b.config.Pool.FinishWrite()
	b.manager.ReleaseSyncedAcks()
}

// publish queues count batches of one event, and returns their sequence numbers.
func (b *broker) publish(count int) (sequences []uint64) {
	for range count {
		var rows event.Builder
		rows.Add(&event.Event{Shape: event.ShapeOf("t")})
		batch := &outbox.Batch{BaseSequence: b.config.Sequences.Allocate(1), Rows: rows.Finish()}
		b.Outbox().Append(b.pair.now, testPriority, outbox.Segment{Batch: batch, RowIndexes: batch.Rows.All()}, false)
		sequences = append(sequences, batch.BaseSequence)
	}
	return sequences
}

// takePackets returns everything that the broker has to send now.
func (b *broker) takePackets() (packets []link.Packet) {
	b.Probe(b.pair.now, true)
	b.SendAck()
	if b.IsReachable() {
		b.SendControl(b.pair.now)
		b.sendOutbox()
	}
	for _, send := range b.config.Router.TakeSends(nil) {
		packets = append(packets, send.Packet)
	}
	return packets
}

func (b *broker) sendOutbox() {
	for {
		segment, ok := b.Outbox().Peek(b.pair.now, testPriority, 0)
		if !ok {
			return
		}
		if segment.Loss != nil {
			b.Outbox().MarkSent(testPriority, segment.LastSequence)
			b.SendLoss(b.pair.now, testPriority, segment.Loss)
			continue
		}
		body := &peerpb.Envelope_Events{Events: &peerpb.Events{BaseSequence: segment.LastSequence}}
		b.config.Router.SendTo(b.peerName, b.RecordSend(b.pair.now, testPriority, segment, EnvelopeOverhead), link.Packet{
			Envelope: &peerpb.Envelope{Priority: uint32(testPriority), Body: body}, RowIndexes: segment.RowIndexes,
		})
	}
}

func (b *broker) receivePackets(packets ...link.Packet) {
	now := b.pair.now
	for _, packet := range packets {
		switch b.Receive(now, b.peerName, packet) {
		case Consumed:
		case ProcessHello:
			change := b.UpdateEpoch(now, b.peerName, packet.GetHello())
			if change != EpochUnchanged {
				b.epochChanges = append(b.epochChanges, change)
			}
			if change != EpochOutdated {
				b.FinishHello(now, b.peerName, packet.GetHello())
			}
		case ProcessControl:
			b.controls = append(b.controls, packet.GetControl().GetSequence())
		case ProcessData:
			for ok := true; ok; packet, ok = b.PopReordered(testPriority) {
				b.acceptData(packet)
			}
		}
	}
}

func (b *broker) acceptData(packet link.Packet) {
	lastSequence := max(packet.GetEvents().GetBaseSequence(), packet.GetLoss().GetLastSequence())
	if lastSequence <= b.ReceivedSequence(testPriority) {
		return
	}
	if loss := packet.GetLoss(); loss != nil {
		b.lossReasons = append(b.lossReasons, loss.GetReason())
	} else {
		b.sequences = append(b.sequences, lastSequence)
	}
	b.MarkReceived(testPriority, lastSequence, b.syncsEvents)
}

func expectEqual[T comparable](t *testing.T, name string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Fatalf("%s = %v, expected %v", name, actual, expected)
	}
}

func expectElements[T comparable](t *testing.T, name string, actual []T, expected ...T) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Fatalf("%s = %v, expected %v", name, actual, expected)
	}
}
