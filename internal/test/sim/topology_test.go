package sim

// These tests show the effect of each property of the medium on delivery through the real link layer.

import (
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const payloadBytes = 1000

// slowChannel carries one payload in 125 ms.
var slowChannel = channelConfig{bitsPerSecond: 64_000, delay: 50 * time.Millisecond}

// startSubscribedScript returns a script with channels of the given configuration, and a subscriber
// at the remote broker that the origin already knows. Both brokers have the radio profile if radio is true.
func startSubscribedScript(t *testing.T, config channelConfig, radio bool) (*script, *subscriber) {
	s := newScript(t, 1, brokerOptions{radio: radio}, brokerOptions{radio: radio, joining: true})
	s.medium.configureChannels(config)
	s.startBrokers()
	sub := s.subscribe(s.remote, new(pb.SubscribeRequest), 0, 100)
	s.sendFirstEvent(s.publisher, sub)
	return s, sub
}

// sendFirstEvent sends one event from p to sub, which must match the value 0, and waits until the cluster is idle.
func (s *script) sendFirstEvent(p *publisher, sub *subscriber) {
	s.t.Helper()
	s.runUntil(func() bool { return sub.ready })
	s.waitForDelivery(sub, p.publishPayloads(1, event.Routine))
	s.runUntilIdle(time.Minute)
}

// publishPayloads publishes count events of type "track.NAME", with the value 0 and incompressible payloads.
func (p *publisher) publishPayloads(count int, priority event.Priority) []*modelEvent {
	events := make([]*modelEvent, count)
	for i := range events {
		events[i] = p.newEvent("track."+p.name, 0, event.Header{Priority: priority, Payload: p.generatePayload(payloadBytes)})
	}
	p.publishEvents(events...)
	return events
}

// waitForDelivery runs until sub has received all of events, and returns the latency of the last one.
func (s *script) waitForDelivery(sub *subscriber, events []*modelEvent) time.Duration {
	s.t.Helper()
	for _, e := range events {
		s.runUntil(func() bool { return sub.hasReceived(e) })
	}
	last := events[len(events)-1]
	return sub.deliveries[last].receivedAt - last.sentAt
}

func expectBetween(t *testing.T, name string, actual, low, high time.Duration) {
	t.Helper()
	if actual < low || actual > high {
		t.Errorf("%s = %v, expected %v to %v", name, actual, low, high)
	}
}

func TestRateDeterminesTransferTime(t *testing.T) {
	const eventCount = 200
	for _, bitsPerSecond := range []int{32_000, 256_000} {
		s, sub := startSubscribedScript(t, channelConfig{bitsPerSecond: bitsPerSecond, delay: 10 * time.Millisecond}, true)
		airtime := 8 * eventCount * payloadBytes * time.Second / time.Duration(bitsPerSecond)
		expectBetween(t, "transfer time", s.waitForDelivery(sub, s.publishPayloads(eventCount, event.Routine)), airtime, airtime*3/2)
	}
}

func TestDelayDeterminesLatency(t *testing.T) {
	const maxClientDelay = 50 * time.Millisecond // for publishing and reading
	for _, delay := range []time.Duration{time.Millisecond, 600 * time.Millisecond} {
		s, sub := startSubscribedScript(t, channelConfig{delay: delay}, true)
		expectBetween(t, "latency", s.waitForDelivery(sub, s.publishPayloads(1, event.Routine)), delay, delay+maxClientDelay)
	}
}

func TestSmallMTUAddsHeaderOverhead(t *testing.T) {
	const eventCount = 100
	for _, mtu := range []int{2 * segmentHeaderBytes, defaultMTU} {
		s, sub := startSubscribedScript(t, channelConfig{mtu: mtu, delay: time.Millisecond}, true)
		outbound := s.medium.getPath(s.origin, s.remote).channel
		outbound.byteCount = 0
		s.waitForDelivery(sub, s.publishPayloads(eventCount, event.Routine))
		minimum := eventCount * payloadBytes * mtu / (mtu - segmentHeaderBytes)
		if actual := outbound.byteCount; actual < minimum || actual > minimum*5/4 {
			t.Errorf("MTU %d: the channel carried %d bytes, expected %d to %d", mtu, actual, minimum, minimum*5/4)
		}
	}
}

func TestStreamRepairsLossAfterATimeout(t *testing.T) {
	const eventCount = 100
	config := channelConfig{delay: 10 * time.Millisecond}
	s, sub := startSubscribedScript(t, config, true)
	config.lossRate = 0.1
	s.medium.configureChannels(config)
	delayedCount := 0
	for range eventCount {
		if s.waitForDelivery(sub, s.publishPayloads(1, event.Routine)) > minRTO {
			delayedCount++
		}
		s.runFor(time.Second)
	}
	if delayedCount < 3 || delayedCount > 25 {
		t.Errorf("%d of %d events waited for a retransmission timeout, expected about 10", delayedCount, eventCount)
	}
	if actual := s.origin.readStats().GetRetransmitted(); actual > 0 {
		t.Errorf("the origin retransmitted %d events, expected the stream to repair every loss", actual)
	}
}

func TestFlashEventOvertakesBacklogOnSlowLink(t *testing.T) {
	s, sub := startSubscribedScript(t, slowChannel, true)
	backlog := s.publishPayloads(400, event.Routine)
	s.runFor(10 * time.Second)
	expectBetween(t, "flash latency", s.waitForDelivery(sub, s.publishPayloads(1, event.Flash)), 0, 1500*time.Millisecond)
	expectBetween(t, "routine latency", s.waitForDelivery(sub, backlog), 50*time.Second, 75*time.Second)
}

// Two independent transfers each take 12.5 s of airtime.
func TestSendersShareAChannelsAirtime(t *testing.T) {
	for name, test := range map[string]struct {
		shared   bool
		expected time.Duration
	}{
		"separate channels": {false, 12500 * time.Millisecond},
		"one channel":       {true, 25 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			options := brokerOptions{radio: true}
			s := newScript(t, 1, options, options)
			publishers := []*publisher{s.publisher, s.addPublisher(s.addBroker(options))}
			destinations := []*broker{s.remote, s.addBroker(options)}
			s.medium.configureChannels(slowChannel)
			if test.shared {
				s.medium.shareChannel(slowChannel, s.brokers...)
			}
			s.startBrokers()
			for i, p := range publishers {
				s.sendFirstEvent(p, s.subscribe(destinations[i], &pb.SubscribeRequest{Pattern: "track." + p.name}, 0, 100))
			}
			transfers := [][]*modelEvent{publishers[0].publishPayloads(100, event.Routine), publishers[1].publishPayloads(100, event.Routine)}
			for i, events := range transfers {
				expectBetween(t, "transfer time of "+publishers[i].name, s.waitForDelivery(s.subscribers[i], events), test.expected, test.expected*3/2)
			}
		})
	}
}

func TestDeliveryWaitsForTheNextContact(t *testing.T) {
	s, sub := startSubscribedScript(t, slowChannel, true)
	const contactPeriod, contactLength = 10 * time.Minute, 40 * time.Second
	first, second := s.now+contactPeriod, s.now+2*contactPeriod
	s.medium.setContacts(s.origin, s.remote, interval{first, first + contactLength}, interval{second, forever})
	events := s.publishPayloads(500, event.Routine) // more than the first contact can carry
	s.runFor(contactPeriod + contactPeriod/2)
	s.waitForDelivery(sub, events)
	expectBetween(t, "first delivery time", sub.deliveries[events[0]].receivedAt, first, first+contactLength)
	expectBetween(t, "last delivery time", sub.deliveries[events[len(events)-1]].receivedAt, second, second+2*time.Minute)
}

func TestRelayConnectsBrokersThatAreOutOfRange(t *testing.T) {
	options := brokerOptions{radio: true}
	s := newScript(t, 1, options, options)
	relay := s.addBroker(options)
	s.medium.shareChannel(slowChannel, s.brokers...)
	s.medium.setContacts(s.origin, s.remote)
	s.startBrokers()
	sub := s.subscribe(s.remote, new(pb.SubscribeRequest), 0, 100)
	s.sendFirstEvent(s.publisher, sub)
	const eventCount, airtime = 100, 2 * 12500 * time.Millisecond // each event crosses the channel twice
	expectBetween(t, "transfer time", s.waitForDelivery(sub, s.publishPayloads(eventCount, event.Routine)), airtime, airtime*3/2)
	if actual := relay.readStats().GetRelayed(); actual < eventCount {
		t.Errorf("the relay forwarded %d events, expected at least %d", actual, eventCount)
	}
}

// The outage is longer than the default silence timeout of 10 s, and shorter than the radio profile's 30 s.
func TestOnlyRadioLinkSurvivesShortOutage(t *testing.T) {
	for _, radio := range []bool{false, true} {
		s, sub := startSubscribedScript(t, slowChannel, radio)
		s.linkDownCount = 0
		s.medium.setContacts(s.origin, s.remote, interval{s.now + 12*time.Second, forever})
		s.waitForDelivery(sub, s.publishPayloads(1, event.Routine))
		if survived := s.linkDownCount == 0; survived != radio {
			t.Errorf("radio=%t: links went down %d times", radio, s.linkDownCount)
		}
	}
}

// The reset loses the event in flight. The origin sends it again once there is a new connection, which
// takes two round trips for TCP and TLS, one for the link's handshake and one for the session's Hello.
func TestOriginRetransmitsAfterConnectionReset(t *testing.T) {
	const delay = 300 * time.Millisecond
	s, sub := startSubscribedScript(t, channelConfig{delay: delay}, false)
	events := s.publishPayloads(1, event.Routine)
	s.runFor(delay / 2)
	for _, b := range s.brokers {
		b.sockets[0].fail(errConnectionReset)
	}
	expectBetween(t, "latency", s.waitForDelivery(sub, events), 8*delay, 16*delay)
	if actual := s.origin.readStats().GetRetransmitted(); actual != 1 {
		t.Errorf("the origin retransmitted %d events, expected 1", actual)
	}
}
