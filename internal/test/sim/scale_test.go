package sim

import (
	"flag"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/test/testutil/heaptest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var largeClusterSize = flag.Int("brokers", 121, "number of brokers in TestLargeCluster")

// One origin publishes to brokers that each have a subscriber. Only the origin knows all the
// others, so its figures are those of any broker in a full cluster. With -v the test prints them.
func TestLargeCluster(t *testing.T) {
	const requestCount, fanout = 10, 3
	peerCount, expectedHops := *largeClusterSize-1, 0
	for treeSize := 0; treeSize < peerCount; treeSize = fanout*treeSize + fanout {
		expectedHops++
	}
	s := newScenario(1)
	s.gossipDisabled = true
	s.medium.configureChannels(channelConfig{delay: 10 * time.Millisecond})
	for range 1 + peerCount {
		s.addBroker(brokerOptions{disableCompression: true}).start()
	}
	origin, peers := s.brokers[0], s.brokers[1:]
	heapBefore := heaptest.MeasureHeap()
	for _, b := range peers {
		origin.reportMember(b, true)
	}
	s.runFor(time.Second)
	t.Logf("establishing a session: %d bytes sent by both brokers, %d bytes of memory at each",
		(origin.frameBytesSent+origin.frameBytesReceived)/peerCount, (heaptest.MeasureHeap()-heapBefore)/2/peerCount)

	for _, b := range peers {
		s.subscribe(b, new(pb.SubscribeRequest), 0, 100)
	}
	p := s.addPublisher(origin)
	publishRequests := func() {
		for range requestCount {
			p.publishEvents(p.generateEvents()...)
			s.runFor(200 * time.Millisecond)
		}
	}
	s.runFor(5 * time.Second)
	publishRequests() // so that the origin learns the subscriptions for each type
	copiesBefore, eventsBefore := origin.readStats().GetCopiesSent(), len(s.events)
	origin.frameBytesSent, origin.frameBytesReceived = 0, 0
	publishRequests()
	copyCount, eventCount := int(origin.readStats().GetCopiesSent()-copiesBefore), len(s.events)-eventsBefore
	t.Logf("each batch: the origin sends %d bytes and receives %d; the longest path has %d hops",
		origin.frameBytesSent/requestCount, origin.frameBytesReceived/requestCount, s.maxHops)
	if copyCount != fanout*eventCount || s.maxHops != expectedHops {
		t.Errorf("%d copies of %d events over %d hops, expected %d of each over %d hops", copyCount, eventCount, s.maxHops, fanout, expectedHops)
	}

	s.runFor(time.Second)
	for _, sub := range s.subscribers {
		sub.checkCompleteness()
		if len(sub.deliveries) != len(s.events) {
			s.reportViolation("%s received %d of %d events", sub.name, len(sub.deliveries), len(s.events))
		}
	}
	if len(s.violations) > 0 {
		t.Errorf("%d violations, the first: %s", len(s.violations), s.violations[0])
	}
}
