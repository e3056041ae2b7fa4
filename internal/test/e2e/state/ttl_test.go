package state_test

import (
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// expiryLocation is the queue in which events wait until their TTL ends.
type expiryLocation string

const (
	inSubscriptionBacklog expiryLocation = "subscription backlog"
	inOriginOutbox        expiryLocation = "outbox at the origin"
	onStoppedBrokerDisk   expiryLocation = "disk of a stopped broker"
)

func TestExpiredEventsAreCountedInEveryQueue(t *testing.T) {
	t.Parallel()
	for _, location := range []expiryLocation{inSubscriptionBacklog, inOriginOutbox, onStoppedBrokerDisk} {
		t.Run(string(location), func(t *testing.T) {
			t.Parallel()
			for ttl := time.Second; !checkExpiry(t, location, ttl); ttl *= 2 {
				if ttl > brokertest.Timeout {
					t.Fatalf("the events did not reach the %s within a TTL of %v", location, ttl)
				}
			}
		})
	}
}

// checkExpiry lets events with the given ttl expire at location, and checks that a gap notice counts them. It
// reports whether they reached location before they expired. If not, the caller must retry with a longer ttl.
func checkExpiry(t *testing.T, location expiryLocation, ttl time.Duration) (reachedLocation bool) {
	brokers, query := startCluster(t, 2), client.Query{Durable: "desk"}
	subscriber, origin := brokers[0], brokers[1]
	subscription := subscriber.subscribe("x < 10", query)
	origin.publish(newMarker())
	subscription.expectSequence("marker")
	must.Succeed(t, subscription.Close())
	if location == inOriginOutbox {
		subscriber.stop()
	}

	events := []event.Event{newTrack("first", 1)}
	for x := range 30 { // 10 of them match
		events = append(events, newTrackWithTTL("", x, ttl))
	}
	publishTime := time.Now()
	origin.publish(append(events, newTrackWithTTL("last", 2, time.Hour))...)
	if location != inOriginOutbox {
		must.WaitUntil(t, "the origin's backlog is empty", func() bool { return origin.getStats().GetBacklog().GetEvents() == 0 })
	}
	if location == onStoppedBrokerDisk {
		subscriber.stop()
	}
	reachedLocation = time.Since(publishTime) < ttl
	time.Sleep(ttl + 100*time.Millisecond) // real brokers use the real clock
	if location != inSubscriptionBacklog {
		subscriber.config.Join = []string{origin.broker.GossipAddr()}
		subscriber.start()
	}

	subscription = subscriber.subscribe("x < 10", query)
	subscription.expectSequence("first=1", "gap 10 expired")
	if e := brokertest.ReadDeliveries(t, subscription.Subscription, 1)[0].Event(); e == nil || e.Key != "last" || e.TTL > time.Hour-ttl || e.TTL < time.Hour/2 {
		t.Errorf("received %+v, expected key \"last\" with the remainder of its one-hour TTL", e)
	}
	if copies := origin.getStats().GetCopiesSent(); location == inOriginOutbox && copies >= 10 {
		t.Errorf("CopiesSent = %d, expected fewer than 10, because expired events must not be sent", copies)
	}
	return reachedLocation
}
