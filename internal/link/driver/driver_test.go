package driver

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/transport"
)

func TestSimultaneousDialsLoseNoPackets(t *testing.T) {
	for range 40 {
		a, b := startBroker(t, "a"), startBroker(t, "b")
		a.SetAddress("b", b.address)
		b.SetAddress("a", a.address)
		var ids []uint64
		for id := range uint64(50) {
			a.mustSend("b", newSmallPacket(id))
			b.mustSend("a", newSmallPacket(id))
			ids = append(ids, id)
		}
		for _, broker := range []*testBroker{a, b} {
			assertPacketIDs(t, broker.waitForPackets(len(ids)), ids...)
			if history := broker.getHistory(); history.upCount != 1 || history.downCount != 0 {
				t.Fatalf("up %d times and down %d times, expected 1 and 0", history.upCount, history.downCount)
			}
		}
		a.Close()
		b.Close()
	}
}

func TestDialOnlyBrokerRedialsAndReceives(t *testing.T) {
	a, b, proxy := startPair(t, netsim.Shape{})
	a.mustSend("b", newSmallPacket(0))
	for round := 1; round <= 3; round++ {
		must.WaitUntil(t, "the link is up", func() bool { return b.getHistory().upCount == round })
		b.mustSend("a", newSmallPacket(uint64(round)))
		a.waitForPackets(round)
		proxy.Reset()
	}
	assertPacketIDs(t, a.getHistory().received, 1, 2, 3)
}

func TestFlashEventOvertakesLargePacketOnSlowPath(t *testing.T) {
	t.Parallel()
	a, b, _ := startPair(t, netsim.Shape{BitsPerSecond: 256e3, Delay: 10 * time.Millisecond})
	a.mustSend("b", newPacket(0, 1, 1, 1<<20))
	must.WaitUntil(t, "the link compresses", func() bool { return a.Stats("b").Compressed })
	must.WaitUntil(t, "the packet is reported as delayed", func() bool { return len(a.ListDelayedFlows()) == 1 })
	a.mustSend("b", newPacket(event.Priorities-1, 2, 1, 0))
	assertPacketIDs(t, b.waitForPackets(1), 2)
	if stats := a.Stats("b"); stats.RoundTrip.AsDuration() < 20*time.Millisecond || stats.BytesSent == 0 || stats.BytesReceived == 0 {
		t.Errorf("stats = %v, expected an RTT of at least 20ms and bytes in both directions", stats)
	}
}

func TestUnreachablePeerIsLoggedOnceAndNewAddressIsDialed(t *testing.T) {
	a, b, proxy := startPair(t, netsim.Shape{})
	proxy.SetTarget("")
	for i := range 3 {
		a.mustSend("b", newSmallPacket(uint64(i)))
		must.WaitUntil(t, "the packet is dropped", func() bool { return len(a.getHistory().dropped) > i })
	}
	if downCount, logCount := a.getHistory().downCount, a.countInLog("cannot reach peer"); downCount != 3 || logCount != 1 {
		t.Errorf("down %d times and logged %d times, expected 3 and 1", downCount, logCount)
	}
	a.SetAddress("b", b.address)
	a.mustSend("b", newSmallPacket(7))
	assertPacketIDs(t, b.waitForPackets(1), 7)
	must.WaitUntil(t, "the recovery is logged", func() bool { return a.countInLog("link is up again") == 1 })
}

func TestPeerShutdownLogsNoWarning(t *testing.T) {
	a, b, proxy := startPair(t, netsim.Shape{})
	a.mustSend("b", newSmallPacket(1))
	b.waitForPackets(1)
	proxy.SetTarget("")
	b.Close()
	must.WaitUntil(t, "a redial fails", func() bool { return a.countInLog("cannot reach peer") > 0 })
	if count := a.countInLog("WARN"); count > 0 {
		t.Errorf("the log has %d warnings, expected none", count)
	}
}

func TestPreviousReleaseIsReportedAsNeedingUpgrade(t *testing.T) {
	a := startBroker(t, "a")
	a.SetAddress("b", serveOnLoopback(t, grpc.NewServer())) // like that release, it lacks fieldcast.peer.v1.Peer
	a.mustSend("b", newSmallPacket(1))
	must.WaitUntil(t, "the version mismatch is logged", func() bool {
		return a.countInLog("speaks link protocol 2 or older") == 1 && a.countInLog("upgrade the older one") == 1
	})
}

func TestDropStopsWriterUntilNextSend(t *testing.T) {
	a, b, _ := startPair(t, netsim.Shape{})
	a.mustSend("b", newSmallPacket(1))
	b.waitForPackets(1)
	a.Drop("b")
	must.WaitUntil(t, "the writer has exited and the peer has noticed", func() bool {
		p := a.findPeer("b")
		p.mu.Lock()
		defer p.mu.Unlock()
		return !p.isWriterRunning && b.getHistory().downCount > 0
	})
	a.mustSend("b", newSmallPacket(2))
	assertPacketIDs(t, b.waitForPackets(2), 1, 2)
}

func TestCloseSendsQueuedPackets(t *testing.T) {
	a, b, _ := startPair(t, netsim.Shape{})
	a.mustSend("b", newSmallPacket(1))
	b.waitForPackets(1)
	a.mustSend("b", newSmallPacket(2))
	a.Close()
	assertPacketIDs(t, b.waitForPackets(2), 1, 2)
	if a.Send("b", newSmallPacket(3)) || a.Send("new peer", newSmallPacket(4)) {
		t.Error("Send returned true after Close")
	}
}

// sendRawFrames connects to broker, sends frames, and returns the error that ends the connection.
func sendRawFrames(t *testing.T, broker *testBroker, frames ...*peerpb.Frame) error {
	conn := must.Get(newGRPCTransport().Dial(t.Context(), "b", broker.address))
	defer conn.Close(nil)
	for _, frame := range frames {
		_ = conn.Send(frame) // Receive returns the reason for a failure
	}
	for {
		if _, err := conn.Receive(); err != nil {
			return err
		}
	}
}

func newHandshakeFrame(version uint32, from, to string) *peerpb.Frame {
	return &peerpb.Frame{Handshake: &peerpb.Handshake{Protocol: version, From: from, To: to, DialCount: 1}}
}

func TestRejectionsReachDialerAndAreLoggedOnce(t *testing.T) {
	b := startBroker(t, "b")
	for reason, frame := range map[string]*peerpb.Frame{
		"upgrade the older one":        newHandshakeFrame(link.ProtocolVersion+1, "newer", "b"),
		"check the address":            newHandshakeFrame(link.ProtocolVersion, "misdirected", "c"),
		"rename one":                   newHandshakeFrame(link.ProtocolVersion, "b", "b"),
		"no certificate for untrusted": newHandshakeFrame(link.ProtocolVersion, "untrusted", "b"),
	} {
		for range 2 {
			must.FailWith(t, sendRawFrames(t, b, frame), reason)
		}
		if count := b.countInLog(reason); count != 1 {
			t.Errorf("%q is in the log %d times, expected once", reason, count)
		}
	}
	if b.getHistory().upCount != 0 {
		t.Error("a rejected connection was reported as up")
	}
}

func TestMalformedFrameEndsOnlyItsLink(t *testing.T) {
	a, b, _ := startPair(t, netsim.Shape{})
	a.mustSend("b", newSmallPacket(1))
	b.waitForPackets(1)
	for _, frames := range [][]*peerpb.Frame{
		{{}},
		{newHandshakeFrame(link.ProtocolVersion, "c", "b"), {AckCount: 1}},
		{newHandshakeFrame(link.ProtocolVersion, "d", "b"), {Fragments: []byte{1, 2}}},
	} {
		if err := sendRawFrames(t, b, frames...); transport.CodeOf(err) != transport.CodeMalformed {
			t.Errorf("frames %v: error = %v, expected CodeMalformed", frames, err)
		}
	}
	must.WaitUntil(t, "both links are logged", func() bool { return b.countInLog("link ended by a malformed frame") == 2 })
	a.mustSend("b", newSmallPacket(2))
	assertPacketIDs(t, b.waitForPackets(2), 1, 2)
	if a.getHistory().downCount != 0 {
		t.Error("the link from a went down")
	}
}

// startBatchSender returns a function that sends batchCount packets of eventCount events over loopback,
// and waits until they arrive.
func startBatchSender(t testing.TB, eventCount int) func(batchCount int) {
	const maxInFlight = 32
	receivedCounts := make(chan int, 2*maxInFlight)
	a, b := startBroker(t, "a"), startBroker(t, "b")
	b.onReceive = func(packets []link.Packet) {
		for _, packet := range packets {
			receivedCounts <- len(packet.RowIndexes)
		}
	}
	a.SetAddress("b", b.address)
	packet := newPacket(0, 1, eventCount, 68)
	return func(batchCount int) {
		for i := range batchCount + maxInFlight {
			if i < batchCount && !a.Send("b", packet) {
				t.Fatal("Send returned false")
			}
			if i >= maxInFlight && <-receivedCounts != eventCount {
				t.Fatal("a batch lost events")
			}
		}
	}
}

func TestNoAllocationPerEvent(t *testing.T) {
	const batchCount, eventCount = 50, 2000
	sendBatches := startBatchSender(t, eventCount)
	if perEvent := testing.AllocsPerRun(1, func() { sendBatches(batchCount) }) / (batchCount * eventCount); perEvent > 0.2 {
		t.Errorf("%.2f allocations per event, expected at most 0.2", perEvent)
	}
}

func BenchmarkLoopback(b *testing.B) {
	for _, eventCount := range []int{1, 1000} {
		b.Run(fmt.Sprint("events=", eventCount), func(b *testing.B) {
			sendBatches := startBatchSender(b, eventCount)
			b.ReportAllocs()
			sendBatches(b.N)
			b.ReportMetric(float64(b.N*eventCount)/b.Elapsed().Seconds(), "events/s")
		})
	}
}

func TestBlockedHandlerBoundsDroppedPackets(t *testing.T) {
	a, b, _ := startPair(t, netsim.Shape{})
	isBlocked, unblock := make(chan struct{}), make(chan struct{})
	b.onReceive = func([]link.Packet) {
		close(isBlocked)
		<-unblock
	}
	a.mustSend("b", newSmallPacket(1))
	<-isBlocked
	b.Drop("a") // the writer now waits for the blocked reader
	must.WaitUntil(t, "the writer takes its tasks", func() bool {
		p := b.findPeer("a")
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.writerTasks) == 0
	})

	packet, queuedCount := newPacket(0, 2, 1, 1<<20), 0
	for queuedCount < 100 && b.Send("a", packet) {
		queuedCount++
		b.Drop("a")
	}
	if expected := maxDroppedBytes >> 20; queuedCount != expected {
		t.Errorf("Send accepted %d packets of 1 MiB, expected %d", queuedCount, expected)
	}
	close(unblock)
	must.WaitUntil(t, "the handler has every dropped packet", func() bool { return len(b.getHistory().dropped) == queuedCount })
}
