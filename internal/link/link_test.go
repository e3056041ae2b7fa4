package link

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

func TestDialPassesThroughEachState(t *testing.T) {
	network, a, b := newTestNetwork(t, slowPath)
	a.assertState(StateIdle)
	a.send(newPayloadPacket(0, 1, nil))
	states := []State{a.link.State()}
	for network.runNextAction(time.Minute) {
		states = append(states, a.link.State())
	}
	expected := []State{StateDialing, StateHandshaking, StateEstablished}
	if actual := slices.Compact(states); !slices.Equal(actual, expected) {
		t.Errorf("states = %v, expected %v", actual, expected)
	}
	assertPacketIDs(t, b.received, 1)
	if deadline := a.link.Deadline(a.now()); deadline != 0 {
		t.Errorf("a link with nothing in flight has deadline %v, expected none", deadline)
	}
}

func TestDialOnlyBrokerRedialsAndReceives(t *testing.T) {
	network, a, b := newTestNetwork(t, fastPath)
	a.connect()
	for round := 1; round <= 3; round++ {
		network.runUntil("the link is up", func() bool { return b.upCount == round })
		b.send(newPayloadPacket(0, uint64(round), nil))
		a.waitForPackets(round)
		a.resetConnection()
	}
	assertPacketIDs(t, a.received, 1, 2, 3)
}

func TestSendWithoutAddressDropsPacket(t *testing.T) {
	_, _, b := newTestNetwork(t, fastPath)
	b.send(newAckPacket(1))
	assertError(t, b.downReasons[0], transport.CodeNoAddress, "not known")
	assertPacketIDs(t, b.dropped, 1)
	b.assertState(StateIdle)
}

func TestSilenceTimeoutDropsQueueAndRedials(t *testing.T) {
	network, a, b := newTestNetwork(t, fastPath)
	a.connect()
	network.isPartitioned = true
	start := network.now
	a.send(newPayloadPacket(0, 2, generateRandomBytes(100_000)), newPayloadPacket(0, 3, nil))
	network.runFor(time.Second)
	if flows := a.listDelayedFlows(); flows != nil {
		t.Errorf("a link without progress reports delayed flows %v", flows)
	}
	network.runUntil("the link is down", func() bool { return len(a.downReasons) > 0 })
	if elapsed := network.now - start; elapsed != lanTimeouts.silence {
		t.Errorf("the link went down after %v, expected %v", elapsed, lanTimeouts.silence)
	}
	assertError(t, a.downReasons[0], transport.CodeUnavailable, "nothing was acknowledged for 10s")
	assertPacketIDs(t, a.dropped, 2, 3)

	network.isPartitioned = false
	network.runUntil("the link is up again", func() bool { return a.upCount == 2 })
	a.send(newPayloadPacket(0, 4, nil))
	assertPacketIDs(t, b.waitForPackets(1), 4)
}

func TestRadioPeerExtendsSilenceTimeout(t *testing.T) {
	network, a, b := newTestNetwork(t, fastPath)
	b.start(3, withRadio)
	a.connect()
	network.isPartitioned = true
	a.send(newPayloadPacket(0, 1, nil))
	network.runUntil("the link is down", func() bool { return len(a.downReasons) > 0 })
	assertError(t, a.downReasons[0], transport.CodeUnavailable, "nothing was acknowledged for 30s")
}

func TestSlowDeliveryDelaysAckAndSuspendsSilenceTimeout(t *testing.T) {
	network, a, _ := newTestNetwork(t, fastPath)
	a.connect()
	network.isPartitioned = true
	a.send(newPayloadPacket(0, 1, nil))
	job := a.link.BeginReceive(a.now(), a.link.connID, &peerpb.Frame{AckRequired: true})
	job.Decode()
	network.runFor(time.Hour)
	a.assertState(StateEstablished)
	if a.link.CanSend(a.now()) {
		t.Error("the link has an acknowledgement to send before EndReceive")
	}
	a.link.EndReceive(a.now(), job)
	if events := a.link.Poll(nil, a.now()); len(events) != 1 || events[0].Frame.GetAckCount() != 1 {
		t.Errorf("events after EndReceive = %v, expected one acknowledgement", events)
	}
}

func TestBackoffDoublesUpToLimitAndSetAddressResetsIt(t *testing.T) {
	network, a, _ := newTestNetwork(t, pathShape{bytesPerSecond: 1e9})
	a.connect()
	a.dialTimes = nil
	a.setAddress("unreachable")
	network.runFor(time.Minute)
	backoff := lanTimeouts.minBackoff
	for i := range a.dialTimes[1:] {
		if delay := a.dialTimes[i+1] - a.dialTimes[i]; delay < backoff/2 || delay > backoff {
			t.Fatalf("delay after dial %d = %v, expected %v to %v", i, delay, backoff/2, backoff)
		}
		backoff = min(2*backoff, lanTimeouts.maxBackoff)
	}
	if len(a.dialTimes) < 30 {
		t.Errorf("%d dials in a minute, expected at least 30", len(a.dialTimes))
	}
	a.assertState(StateBackoff)
	a.setAddress("b")
	a.assertState(StateDialing)
}

func TestAddressChangeDuringDialKeepsQueue(t *testing.T) {
	_, a, b := newTestNetwork(t, slowPath)
	a.setAddress("unreachable")
	a.send(newAckPacket(1))
	a.setAddress("b")
	assertPacketIDs(t, b.waitForPackets(1), 1)
	if len(a.downReasons) != 0 {
		t.Errorf("the link went down: %v", a.downReasons)
	}
}

func TestAddressChangeKeepsInboundConnection(t *testing.T) {
	_, a, b := newTestNetwork(t, fastPath)
	a.connect()
	b.setAddress("a")
	b.assertState(StateEstablished)
}

func TestDropStopsRedialingUntilNextSend(t *testing.T) {
	network, a, b := newTestNetwork(t, fastPath)
	a.connect()
	a.link.Send(a.now(), newAckPacket(1))
	a.link.Drop(a.now())
	a.poll()
	network.runFor(time.Minute)
	a.assertState(StateIdle)
	assertPacketIDs(t, a.dropped, 1)
	assertError(t, b.downReasons[0], transport.CodeClosed, "closed")
	a.send(newAckPacket(2))
	assertPacketIDs(t, b.waitForPackets(1), 2)
}

func TestCloseWaitsForAcknowledgement(t *testing.T) {
	network, a, b := newTestNetwork(t, slowPath)
	a.connect()
	a.link.Send(a.now(), newAckPacket(1))
	a.link.Close(a.now())
	a.poll()
	a.assertState(StateDraining)
	network.runFor(drainTimeout / 2)
	a.assertState(StateClosed)
	assertPacketIDs(t, b.received, 1)
	if len(a.downReasons) != 0 || a.link.Send(a.now(), newAckPacket(2)) {
		t.Errorf("a closed link accepted a packet, or went down for %v", a.downReasons)
	}
	if _, err := a.link.Accept(a.now(), &peerpb.Handshake{From: "b", Incarnation: 9}); err == nil {
		t.Error("a closed link accepted a connection")
	}
}

func TestCloseTimesOutWithoutAcknowledgement(t *testing.T) {
	network, a, _ := newTestNetwork(t, slowPath)
	a.connect()
	network.isPartitioned = true
	a.link.Close(a.now())
	a.poll()
	network.runFor(drainTimeout - 1)
	a.assertState(StateDraining)
	network.runFor(1)
	a.assertState(StateClosed)
}

func TestMalformedFrameClosesConnection(t *testing.T) {
	for text, frame := range map[string]*peerpb.Frame{
		"ack_count is 1":          {AckCount: 1},
		"truncated":               {Fragments: []byte{1, 2}},
		"envelope is truncated":   {Fragments: []byte{0x20, 0, 0, 0, 9, 9}},
		"has channel 7":           {Fragments: []byte{7, 0, 0, 0}},
		"not belong on channel 0": {Fragments: []byte{0x10, 0, 0, 0, 0}},
		"does not decompress":     {Fragments: []byte("not zstd"), UncompressedSize: 10, RestartCompression: true},
		"restart_compression":     {UncompressedSize: 10},
		"exceeds the limit":       {UncompressedSize: 1 << 30, RestartCompression: true},
	} {
		network, a, b := newTestNetwork(t, fastPath)
		a.connect()
		a.transmitFrame(a.sockets[a.link.connID], frame)
		network.runUntil("both ends are down", func() bool { return len(a.downReasons) > 0 })
		assertError(t, a.downReasons[0], transport.CodeMalformed, text)
		assertError(t, b.downReasons[0], transport.CodeMalformed, text)
	}
}

func TestSendJobOfReplacedConnectionLeavesPacketsQueued(t *testing.T) {
	_, a, b := newTestNetwork(t, fastPath, withRadio)
	a.connect()
	b.link.Send(b.now(), newTextPacket(1))
	job := b.link.BeginSend(b.now())
	a.start(3, withRadio)
	if _, err := b.link.Accept(b.now(), &peerpb.Handshake{From: "a", Incarnation: 3}); err != nil {
		t.Fatal(err)
	}
	job.Encode()
	if frame := b.link.EndSend(b.now(), job); frame != nil {
		t.Errorf("EndSend returned %v for a closed connection", frame)
	}
	job.Release()

	events := b.link.Poll(nil, b.now())
	packets, err := new(frameDecoder).decodeFrame(0, events[len(events)-1].Frame)
	if err != nil {
		t.Fatal(err)
	}
	assertPacketIDs(t, packets, 1)
}

// runRandomScenario sends random packets in both directions while connections fail, checks the
// package's invariant, and returns the hash of all frames.
func runRandomScenario(t *testing.T, seed uint64) uint64 {
	random := rand.New(rand.NewPCG(seed, 0))
	network, a, b := newTestNetwork(t, slowPath, func(config *Config) { config.Radio = seed%2 == 0 })
	b.setAddress("a")
	brokers := []*testBroker{a, b}
	var sent []Packet
	for _, id := range listIDs(100) {
		sent = append(sent, generateRandomPacket(random, id))
		broker := brokers[random.IntN(2)]
		broker.send(sent[id])
		network.runFor(time.Duration(random.Int64N(int64(200 * time.Millisecond))))
		if random.IntN(20) == 0 && broker.link.connID != 0 {
			broker.resetConnection()
		}
	}
	network.runFor(5 * time.Minute)

	isAccountedFor := map[uint64]bool{}
	for _, broker := range brokers {
		broker.assertState(StateEstablished)
		if broker.link.hasBacklog() || broker.link.conn.window.InFlight() != 0 {
			t.Fatalf("seed %d: %s still has data queued or in flight", seed, broker.name)
		}
		var nextID [channelCount]uint64
		for i, id := range getPacketIDs(broker.received) {
			channel := selectChannel(broker.received[i])
			if id < nextID[channel] || !arePacketsEqual(sent[id], broker.received[i]) {
				t.Fatalf("seed %d: packet %d arrived out of order or changed", seed, id)
			}
			nextID[channel] = id + 1
		}
		for _, id := range getPacketIDs(slices.Concat(broker.received, broker.dropped)) {
			if isAccountedFor[id] {
				t.Fatalf("seed %d: packet %d was received or dropped twice", seed, id)
			}
			isAccountedFor[id] = true
		}
	}
	return network.frameHash.Sum64()
}

// The second run reuses pooled zstd state, which must not affect its output.
func TestRandomScenariosKeepOrderAndAreDeterministic(t *testing.T) {
	for seed := range uint64(8) {
		if first, second := runRandomScenario(t, seed), runRandomScenario(t, seed); first != second {
			t.Errorf("seed %d: two runs sent different frames", seed)
		}
	}
}

func BenchmarkConnect(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		_, dialer, _ := newTestNetwork(b, fastPath)
		dialer.connect()
	}
}
