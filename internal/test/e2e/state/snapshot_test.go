package state_test

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// checkSnapshotThenUpdates subscribes with a snapshot, which must contain keyCount keys at minVersion or later,
// and signals snapshotEnded. It then checks that versions are consecutive, until every key has been updated.
func checkSnapshotThenUpdates(ctx context.Context, subscriber *testBroker, keyCount, minVersion int, snapshotEnded chan<- struct{}) error {
	s, err := subscriber.Subscribe(ctx, client.Query{Pattern: "track", Snapshot: true})
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }() // it is not durable, so there is nothing to save
	versionByKey, updatedKeys, isLive := map[string]int{}, map[string]bool{}, false
	for d, err := range s.All() {
		switch {
		case err != nil:
			return err
		case d.Kind == client.KindSnapshotEnd && !isLive && len(versionByKey) == keyCount && len(d.SnapshotEnd.GetUnreached()) == 0:
			isLive = true
			snapshotEnded <- struct{}{}
			continue
		case d.Kind != client.KindEvent:
			return fmt.Errorf("received %q after %d keys", formatDelivery(d), len(versionByKey))
		}
		key, x := d.Event().Key, int(d.Event().Get("x").Int())
		switch before, seen := versionByKey[key]; {
		case d.Snapshot == isLive:
			return fmt.Errorf("%s has Snapshot = %v, expected the opposite", formatDelivery(d), d.Snapshot)
		case !isLive && (seen || x < minVersion):
			return fmt.Errorf("the snapshot has %s, expected each key once, at version %d or later (key is repeated: %v)", formatDelivery(d), minVersion, seen)
		case isLive && x != before+1:
			return fmt.Errorf("%s follows version %d", formatDelivery(d), before)
		case isLive:
			updatedKeys[key] = true
		}
		versionByKey[key] = x
		if len(updatedKeys) == keyCount {
			return nil
		}
	}
	return fmt.Errorf("the subscription ended after updates to %d of %d keys", len(updatedKeys), keyCount)
}

func TestSnapshotDuringUpdates(t *testing.T) {
	testSnapshotsDuringUpdates(t, 100, 200, math.MaxInt)
}

func TestMultiStepSnapshotDuringUpdates(t *testing.T) {
	testSnapshotsDuringUpdates(t, 20_000, 4, 3)
}

// testSnapshotsDuringUpdates creates subscriptionCount subscriptions while every key is being updated. After
// maxUnpromptedVersion, it publishes a version only when a snapshot ends, so that it does not overload a slow machine.
func testSnapshotsDuringUpdates(t *testing.T, keyCount, subscriptionCount, maxUnpromptedVersion int) {
	t.Parallel()
	brokers, ctx := startCluster(t, 3), brokertest.NewContext(t)
	var accepted atomic.Int64
	publishVersion := func(version int) {
		for origin := range 2 {
			var events []event.Event
			for key := origin; key < keyCount; key += 2 {
				events = append(events, newTrack(strconv.Itoa(key), version))
			}
			brokers[origin].publish(events...)
		}
		accepted.Store(int64(version))
	}
	publishVersion(0)
	var subscriberGroup sync.WaitGroup
	snapshotEnded, finished := make(chan struct{}, subscriptionCount+1), make(chan struct{})
	const workerCount = 4
	for first := range workerCount {
		subscriberGroup.Go(func() {
			for n := first; n < subscriptionCount && !t.Failed(); n += workerCount {
				if err := checkSnapshotThenUpdates(ctx, brokers[n%3], keyCount, int(accepted.Load()), snapshotEnded); err != nil {
					t.Errorf("subscription %d at b%d: %v", n, n%3, err)
				}
			}
		})
	}
	go func() { subscriberGroup.Wait(); close(finished) }()
	defer subscriberGroup.Wait()
	for version := 1; ; version++ {
		if version <= maxUnpromptedVersion && len(snapshotEnded) == 0 {
			snapshotEnded <- struct{}{}
		}
		select {
		case <-snapshotEnded:
			publishVersion(version)
		case <-finished:
			return
		}
	}
}

func TestNewestObservationWinsAcrossOrigins(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3)
	newObservation := func(x int) event.Event {
		e := newTrack("a", x)
		e.Time = time.Now().Add(time.Duration(x-10) * time.Minute)
		return e
	}
	subscription := brokers[2].subscribe("x > 0", snapshotQuery)
	brokers[0].publish(newObservation(5))
	subscription.expectSequence("end[]", "a=5")
	for _, origin := range brokers {
		origin.publish(newObservation(3), newMarker())
		subscription.expectSequence("marker")
	}
	for _, subscriber := range brokers {
		subscriber.subscribe("x > 0", snapshotQuery).expectSequence("a=5", "end[]")
	}
}

func TestStateSurvivesRestart(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 2)
	subscriber, origin := brokers[0], brokers[1]
	transitionSubscription := subscriber.subscribe("x < 10", transitionsQuery)
	origin.publish(newTrack("a", 1), newTrack("a", 2), newTrack("b", 3), newTrack("gone", 4), newDeletion("gone"))
	transitionSubscription.expectSequence("+a=1", "a=2", "+b=3", "+gone=4", "gone deleted")
	origin.stop()
	early := subscriber.subscribe("x < 10", snapshotQuery)
	early.expectSequence("end[b1]")

	origin.start()
	early.expectSet("a=2", "b=3")
	for _, subscriber := range brokers {
		subscription := subscriber.subscribe("x < 10", snapshotQuery)
		subscription.expectSet("a=2", "b=3")
		subscription.expectSequence("end[]")
		must.Succeed(t, subscription.Close())
	}
	must.Succeed(t, early.Close())
	origin.publish(newTrack("a", 50), newMarker()) // the origin has restored the list of peers that received the key
	transitionSubscription.expectSequence("a moved", "marker")
}

func TestDurableSnapshotIsResentAfterBrokerRestart(t *testing.T) {
	t.Parallel()
	brokers, query := startCluster(t, 2), client.Query{Durable: "desk", Snapshot: true}
	origin, subscriber := brokers[0], brokers[1]
	subscription := subscriber.subscribe("x < 10", query)
	origin.publish(newTrack("a", 1), newTrack("b", 2), newTrack("c", 3))
	subscription.expectSequence("end[]", "a=1", "b=2", "c=3")
	must.Succeed(t, subscription.Close())
	subscriber.stop()
	origin.publish(newTrack("a", 50), newDeletion("b"))
	subscriber.start()
	subscription = subscriber.subscribe("x < 10", query)
	subscription.expectSequence("gap 0 restart", "c=3", "end[]")
	origin.publish(newDeletion("c"), newMarker())
	subscription.expectSequence("c deleted", "marker")
}
