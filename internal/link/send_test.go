package link

import (
	"reflect"
	"testing"
	"time"
)

func TestUrgentPacketsOvertakeLargePacket(t *testing.T) {
	payload := generateRandomBytes(1 << 20)
	for name, large := range map[string]Packet{"event": newPayloadPacket(0, 1, payload), "control": newControlPacket(1, payload)} {
		t.Run(name, func(t *testing.T) {
			network, a, b := newTestNetwork(t, slowPath)
			large.Origin = "first"
			a.send(large)
			network.runFor(3 * time.Second)
			if flows := a.listDelayedFlows(); len(flows) != 1 || flows[0].Origin != "first" {
				t.Errorf("delayed flows = %v, expected one from \"first\"", flows)
			}
			start := network.now
			a.send(newAckPacket(2), newPayloadPacket(flashChannel, 3, nil))
			assertPacketIDs(t, b.waitForPackets(2), 2, 3)
			if latency := network.now - start; latency > 500*time.Millisecond {
				t.Errorf("the flash event took %v, expected at most 500ms", latency)
			}
			if !arePacketsEqual(large, b.waitForPackets(3)[2]) {
				t.Error("the large packet changed in transit")
			}
			network.runFor(time.Second)
			if flows := a.listDelayedFlows(); flows != nil {
				t.Errorf("delayed flows = %v after delivery, expected none", flows)
			}
		})
	}
}

func TestPacingFillsPathWithShortQueue(t *testing.T) {
	for _, delay := range []time.Duration{10 * time.Millisecond, 300 * time.Millisecond} {
		path := pathShape{bytesPerSecond: 32e3, delay: delay}
		network, a, _ := newTestNetwork(t, path)
		a.send(newPayloadPacket(0, 1, generateRandomBytes(2<<20)))
		network.runFor(10 * time.Second)
		const duration = 30 * time.Second
		initialBytes, maxQueueDelay := a.pathBytes, time.Duration(0)
		for end := network.now + duration; network.runNextAction(end); {
			maxQueueDelay = max(maxQueueDelay, a.pathFreeAt-network.now)
		}
		utilization := float64(a.pathBytes-initialBytes) / path.bytesPerSecond / duration.Seconds()
		if utilization < 0.9 || maxQueueDelay > 600*time.Millisecond {
			t.Errorf("delay %v: utilization %.2f with a queue of %v, expected at least 0.9 and at most 600ms", delay, utilization, maxQueueDelay)
		}
	}
}

func TestExpiredPacketIsDroppedAndAgeCrossesClocks(t *testing.T) {
	_, a, b := newTestNetwork(t, fastPath)
	expired, withTTL := newPayloadPacket(0, 1, nil), newPayloadPacket(0, 2, nil)
	expired.ExpiresAt = a.now()
	withTTL.HasTTL, withTTL.CreatedAt, withTTL.ExpiresAt = true, a.now()-time.Hour, a.now()+time.Hour
	a.send(expired, withTTL, newPayloadPacket(0, 3, nil))
	received := b.waitForPackets(2)
	assertPacketIDs(t, received, 2, 3)
	assertPacketIDs(t, a.dropped, 1)
	if !received[0].HasTTL || received[1].HasTTL {
		t.Errorf("HasTTL = %v and %v, expected true and false", received[0].HasTTL, received[1].HasTTL)
	}
	if age := b.now() - received[0].CreatedAt; age < time.Hour || age > time.Hour+time.Millisecond {
		t.Errorf("age at the receiver = %v, expected 1h", age)
	}
}

func TestUnencodablePacketIsDroppedWithError(t *testing.T) {
	_, a, _ := newTestNetwork(t, fastPath)
	a.connect()
	packet := newAckPacket(1)
	packet.Origin = "invalid UTF-8: \xff"
	a.link.Send(a.now(), packet)
	if events := a.link.Poll(nil, a.now()); len(events) != 1 || events[0].Kind != EventDropped || events[0].Err == nil {
		t.Errorf("events = %v, expected one EventDropped with an error", events)
	}
}

func TestDelayedFlowsOmitTransitBrokers(t *testing.T) {
	network, a, _ := newTestNetwork(t, slowPath)
	a.send(newPayloadPacket(0, 1, generateRandomBytes(1<<20)))
	network.runFor(delayThreshold)
	if flows := a.listDelayedFlows(); flows != nil {
		t.Errorf("delayed flows = %v before the threshold, expected none", flows)
	}
	network.runFor(time.Second)
	expected := []DelayedFlow{{"origin", 0, []string{"destination"}}}
	if actual := a.listDelayedFlows(); !reflect.DeepEqual(actual, expected) {
		t.Errorf("delayed flows = %v, expected %v", actual, expected)
	}
}

func TestSlowPathIsCompressedUntilItBecomesFast(t *testing.T) {
	network, a, b := newTestNetwork(t, slowPath)
	const packetCount = 3000
	for _, id := range listIDs(packetCount) {
		a.send(newTextPacket(id))
	}
	assertPacketIDs(t, b.waitForPackets(packetCount), listIDs(packetCount)...)
	if rowBytes := packetCount * newTextPacket(0).Size; !a.link.Stats().IsCompressing || a.pathBytes > rowBytes/3 {
		t.Errorf("%d bytes of rows took %d bytes, expected at most a third; stats: %+v", rowBytes, a.pathBytes, a.link.Stats())
	}
	a.path, b.path = fastPath, fastPath
	a.send(newPayloadPacket(0, 0, generateRandomBytes(4<<20)))
	network.runUntil("compression stops", func() bool { return !a.link.Stats().IsCompressing })
}

func TestRadioCompressesSingleEvents(t *testing.T) {
	_, a, b := newTestNetwork(t, fastPath, withRadio)
	var previousBytes uint64
	for i, id := range listIDs(10) {
		previousBytes = a.link.Stats().BytesSent
		a.send(newTextPacket(id))
		b.waitForPackets(i + 1)
	}
	if frameSize, rowSize := int(a.link.Stats().BytesSent-previousBytes), newTextPacket(9).Size; frameSize > rowSize*2/3 {
		t.Errorf("a row of %d bytes took a frame of %d bytes, expected at most two thirds", rowSize, frameSize)
	}
}

func TestDisableCompressionSendsPackedRows(t *testing.T) {
	_, a, b := newTestNetwork(t, slowPath, withRadio, func(config *Config) { config.DisableCompression = true })
	packet := newRepetitivePacket(1)
	a.send(packet)
	b.waitForPackets(1)
	if stats := a.link.Stats(); stats.IsCompressing || stats.BytesSent < uint64(packet.Size) {
		t.Errorf("stats = %+v after a packet of %d bytes, expected no compression", stats, packet.Size)
	}
}

func TestLinkCapacityIsSetOnlyWhileCompressing(t *testing.T) {
	// A window that fills over an RTT of more than 5 ms makes a fast path count as saturated.
	for rtt, isCompressing := range map[time.Duration]bool{time.Millisecond: false, 20 * time.Millisecond: true} {
		network, a, b := newTestNetwork(t, pathShape{bytesPerSecond: 1e9, delay: rtt / 2})
		a.connect()
		window := &a.link.conn.window
		a.send(newPayloadPacket(0, 1, generateRandomBytes(window.Size())))
		network.runFor(time.Second)
		b.send(newAckPacket(2))
		capacity := a.waitForPackets(1)[0].LinkCapacity
		if window.IsSlow() || (capacity > window.Size()) != isCompressing {
			t.Errorf("RTT %v: LinkCapacity = %d with a window of %d and IsSlow = %v", rtt, capacity, window.Size(), window.IsSlow())
		}
	}
}
