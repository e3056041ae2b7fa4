package state_test

import (
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

var (
	transitionsQuery = client.Query{Transitions: true}
	snapshotQuery    = client.Query{Snapshot: true}
)

// runLocalAndRemote runs test twice on three brokers: with subscriber equal to origin, and with another broker as subscriber.
func runLocalAndRemote(t *testing.T, test func(origin, subscriber, third *testBroker)) {
	t.Parallel()
	for name, subscriberIndex := range map[string]int{"at the origin": 0, "at another broker": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokers := startCluster(t, 3)
			test(brokers[0], brokers[subscriberIndex], brokers[2])
		})
	}
}

func TestDeletionIsReportedOnlyToSubscriptionsThatReceivedTheKey(t *testing.T) {
	runLocalAndRemote(t, func(origin, subscriber, third *testBroker) {
		live, other := subscriber.subscribe("x < 10", transitionsQuery), subscriber.subscribe("x > 10", transitionsQuery)
		origin.publish(newTrack("a", 1), newTrack("b", 20))
		live.expectSequence("+a=1")
		other.expectSequence("+b=20")
		lateWithSnapshot, lateWithoutSnapshot := subscriber.subscribe("x < 10", snapshotQuery), subscriber.subscribe("x < 10", transitionsQuery)
		lateWithSnapshot.expectSequence("a=1", "end[]")

		origin.publish(newDeletion("a"), newDeletion("a"), newDeletion("never published"), newMarker())
		live.expectSequence("a deleted", "marker")
		lateWithSnapshot.expectSequence("a deleted", "marker")
		other.expectSequence("marker")
		lateWithoutSnapshot.expectSequence("marker")

		third.publish(newDeletion("b"), newMarker()) // a different broker published the key
		other.expectSequence("b deleted", "marker")
		for _, subscription := range []trackSubscription{live, lateWithSnapshot, lateWithoutSnapshot} {
			subscription.expectSequence("marker")
		}
		subscriber.subscribe("x > 0", snapshotQuery).expectSequence("end[]")
	})
}

func TestKeyThatStopsMatchingLeavesOnce(t *testing.T) {
	runLocalAndRemote(t, func(origin, subscriber, _ *testBroker) {
		near, far, plain := subscriber.subscribe("x < 10", transitionsQuery), subscriber.subscribe("x > 100", transitionsQuery), subscriber.subscribe("x < 10", client.Query{})
		for _, x := range []int{1, 2, 50, 60, 3} { // 50 and 60 match no subscription
			origin.publish(newTrack("a", x))
		}
		origin.publish(newTrack("a", 70), newTrack("a", 80), newDeletion("a"), newMarker())
		near.expectSequence("+a=1", "a=2", "a moved", "+a=3", "a moved", "marker")
		far.expectSequence("marker")
		plain.expectSequence("a=1", "a=2", "a=3", "marker")
	})
}

func TestKeyThatExpiresLeavesOnce(t *testing.T) {
	runLocalAndRemote(t, func(origin, subscriber, _ *testBroker) {
		const ttl = 4 * time.Second
		near, far := subscriber.subscribe("x < 10", transitionsQuery), subscriber.subscribe("x > 100", transitionsQuery)
		origin.publish(newTrackWithTTL("renewed", 2, ttl), newTrack("renewed", 3), newTrackWithTTL("a", 1, ttl))
		near.expectSequence("+renewed=2", "renewed=3", "+a=1", "a expired")
		origin.publish(newMarker())
		near.expectSequence("marker")
		far.expectSequence("marker")
		subscriber.subscribe("x < 10", snapshotQuery).expectSequence("renewed=3", "end[]")
	})
}

func TestFilterUpdateReportsEachTransitionOnce(t *testing.T) {
	runLocalAndRemote(t, func(origin, subscriber, _ *testBroker) {
		both := client.Query{Snapshot: true, Transitions: true}
		updated, unchanged := subscriber.subscribe("x < 100", both), subscriber.subscribe("x < 100", both)
		origin.publish(newTrack("in", 1), newTrack("edge", 50), newTrack("out", 500))
		for _, subscription := range []trackSubscription{updated, unchanged} {
			subscription.expectSequence("end[]", "+in=1", "+edge=50")
		}
		_, err := updated.Update(subscriber.t.Context(), includeMarkers("x < 10"), 0)
		must.Succeed(subscriber.t, err)
		origin.publish(newTrack("edge", 60), newMarker())
		updated.expectSequence("edge filter", "marker")
		unchanged.expectSequence("edge=60", "marker")

		_, err = updated.Update(subscriber.t.Context(), includeMarkers("x < 1000"), 0)
		must.Succeed(subscriber.t, err)
		updated.expectSet("+edge=60", "+out=500")
		origin.publish(newMarker())
		updated.expectSequence("marker")
	})
}
