package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// largeKeyCount is enough keys for a scan to take about a second, at one key a step.
const largeKeyCount = 2000

// startScriptWithManyKeys returns a script whose origin has largeKeyCount keys, all visible
// to a local subscription, and scans one key a step.
func startScriptWithManyKeys(t *testing.T) *script {
	s := startScript(t, brokerOptions{scanStepBytes: 1})
	s.subscribeWithManualReads(s.origin, &pb.SubscribeRequest{Transitions: true})
	for i := range largeKeyCount {
		s.newTrack(0, event.Header{Key: fmt.Sprint(i)})
	}
	s.publishEvents(s.events...)
	s.runFor(5 * time.Second)
	return s
}

// Ending a subscription that tracks keys needs a scan of all keys. Such scans must not accumulate.
func TestEndedSubscriptionsDoNotDelayASnapshot(t *testing.T) {
	s := startScriptWithManyKeys(t)
	for range 100 {
		s.subscribeWithManualReads(s.origin, &pb.SubscribeRequest{Transitions: true}).disconnect(true)
	}
	sub := s.subscribeWithManualReads(s.origin, &pb.SubscribeRequest{Snapshot: true})
	s.runFor(20 * time.Second)
	if sub.readOnce(); !sub.ready {
		t.Fatal("the subscription is not ready after 20 s")
	}
	for range largeKeyCount {
		sub.readOnce()
		s.runFor(10 * time.Millisecond) // for disk reads
	}
	if actual := len(sub.deliveries); actual != largeKeyCount {
		t.Errorf("the snapshot has %d keys, expected %d", actual, largeKeyCount)
	}
}

func TestOneReadReturnsOnlyPartOfALargeSnapshot(t *testing.T) {
	s := startScriptWithManyKeys(t)
	sub := s.subscribeWithManualReads(s.origin, &pb.SubscribeRequest{Snapshot: true})
	s.runFor(20 * time.Second)
	s.runUntil(func() bool {
		sub.readOnce()
		return len(sub.deliveries) > 0
	})
	if actual := len(sub.deliveries); actual >= largeKeyCount {
		t.Errorf("one read returned %d of %d keys, expected only some", actual, largeKeyCount)
	}
}

func TestSnapshotStopsWhenItsSubscriptionEnds(t *testing.T) {
	s := startScriptWithManyKeys(t)
	sub := s.subscribeWithManualReads(s.remote, &pb.SubscribeRequest{Snapshot: true})
	s.runUntil(func() bool { return s.origin.readStats().GetCopiesSent() > 0 })
	sub.disconnect(true)
	s.runFor(20 * time.Second)
	if sent := s.origin.readStats().GetCopiesSent(); sent >= largeKeyCount {
		t.Errorf("the origin sent %d events, expected fewer than its %d keys", sent, largeKeyCount)
	}
}
