package sim

import (
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// script is a scenario that a test drives step by step. It has a publisher at origin, and one other broker.
// The test fails if the model reports a violation.
type script struct {
	*publisher
	t              *testing.T
	origin, remote *broker
}

// newScript returns a script whose brokers have not started.
func newScript(t *testing.T, seed uint64, originOptions, remoteOptions brokerOptions) *script {
	s := newScenario(seed)
	t.Cleanup(func() {
		s.releaseBrokers()
		for _, violation := range s.violations[:min(len(s.violations), 5)] {
			t.Error(violation)
		}
	})
	origin, remote := s.addBroker(originOptions), s.addBroker(remoteOptions)
	return &script{publisher: s.addPublisher(origin), t: t, origin: origin, remote: remote}
}

// startScript returns a script whose brokers have established a session.
func startScript(t *testing.T, originOptions brokerOptions) *script {
	s := newScript(t, 1, originOptions, brokerOptions{joining: true})
	s.startBrokers()
	return s
}

// startBrokers starts every broker, and runs until they have had time to establish sessions.
func (s *script) startBrokers() {
	for _, b := range s.brokers {
		b.start()
	}
	s.runFor(5 * time.Second)
}

// subscribe connects a subscriber to b, for the events of every type with low <= value < high.
func (s *scenario) subscribe(b *broker, request *pb.SubscribeRequest, low, high int) *subscriber {
	sub := s.addSubscriber(b, request, filter{low: low, high: high})
	sub.connect()
	return sub
}

// newTrack adds an event of type "track" to the model, and does not publish it.
func (s *script) newTrack(value int, header event.Header) *modelEvent {
	return s.newEvent("track", value, header)
}

// runUntil runs until condition is true, and fails the test if that takes too long.
func (s *script) runUntil(condition func() bool) {
	s.t.Helper()
	const timeout = 1000 * time.Second
	for deadline := s.now + timeout; !condition(); s.runFor(10 * time.Millisecond) {
		if s.now > deadline {
			s.t.Fatalf("the condition is still false after %v", timeout)
		}
	}
}

// expectReceived fails the test unless sub has received e.
func (s *script) expectReceived(sub *subscriber, e *modelEvent) {
	s.t.Helper()
	if !sub.hasReceived(e) {
		s.t.Errorf("%s did not receive %v", sub.name, e)
	}
}

// subscribeWithManualReads connects a subscriber to b that reads only in readOnce, and never acknowledges.
func (s *script) subscribeWithManualReads(b *broker, request *pb.SubscribeRequest) *subscriber {
	sub := s.addSubscriber(b, request, filter{high: 100})
	sub.manualReads = true
	sub.connect()
	return sub
}

// readOnce handles the items of one read with no size limit.
func (s *subscriber) readOnce() {
	items, err := s.readItems(1 << 30)
	if err != nil {
		s.reportViolation("%s cannot read: %v", s.name, err)
	}
	for _, item := range items {
		s.handleItem(item)
	}
}
