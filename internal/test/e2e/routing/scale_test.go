package routing_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// convergenceTimeout is the documented limit for a cluster whose brokers start together, in one process on a busy machine.
const convergenceTimeout = 2 * time.Minute

func TestManyBrokersAndSubscriptionsStartTogether(t *testing.T) {
	const subscriptionsPerBroker, typeCount = 20, 100
	brokerCount := selectSize(12, 50)
	startTime := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), convergenceTimeout)
	defer cancel()
	seed := brokertest.Start(t)
	all, clients, checkers := make([]*broker.Broker, brokerCount), make([]*client.Client, brokerCount), make([]audit.Checker, brokerCount*subscriptionsPerBroker)
	var startGroup sync.WaitGroup
	for i := range clients {
		all[i] = seed
		if i > 0 {
			all[i] = brokertest.Start(t, withNameAndSeed(fmt.Sprint("b", i), seed))
		}
		clients[i] = brokertest.NewLocalClient(t, all[i])
		for n := i * subscriptionsPerBroker; n < (i+1)*subscriptionsPerBroker; n++ {
			startGroup.Go(func() {
				s, err := clients[i].Subscribe(t.Context(), client.Query{Pattern: fmt.Sprint("report.t", n%typeCount), Filter: fmt.Sprint("n < ", n+1)})
				if err != nil {
					checkers[n].RecordError(err)
					return
				}
				checkers[n].StartReading(s)
			})
		}
	}
	t.Cleanup(func() {
		var closeGroup sync.WaitGroup
		for _, b := range all {
			closeGroup.Go(func() { _ = b.Close() }) // brokertest reports a failure
		}
		closeGroup.Wait()
	})
	startGroup.Wait()
	for _, c := range clients {
		must.WaitUntil(t, "every broker lists all the others as alive", func() bool { return brokertest.CountAliveMembers(t, c.API()) == brokerCount })
	}
	feeds := make([]*audit.Feed, typeCount)
	for n := range feeds {
		feeds[n] = &audit.Feed{Type: fmt.Sprint("report.t", n), Source: "report"}
		must.Succeed(t, feeds[n].Publish(ctx, clients[n%brokerCount], 1))
	}
	for n := range checkers {
		totals, err := checkers[n].WaitForAccepted(ctx, feeds[n%typeCount])
		must.Succeed(t, err)
		if totals.Received != 1 || totals.Repeated != 0 {
			t.Fatalf("subscription %d has totals %+v, expected one event", n, totals)
		}
	}
	t.Logf("%d brokers and %d subscriptions converged in %v", brokerCount, len(checkers), time.Since(startTime).Round(10*time.Millisecond))
}

func measureLiveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool retains its contents for one cycle
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestRemovedSubscriptionsDoNotLeak(t *testing.T) {
	count := selectSize(4000, 100_000)
	clients := startCluster(t, 2)
	subscribe := func(n int) (*client.Subscription, error) {
		return clients[0].Subscribe(t.Context(), client.Query{Pattern: "track", Filter: fmt.Sprintf("x between %d and %d and y > 0", n, n+50)})
	}
	for n := range 10 { // these remain, so that the index is never discarded as a whole
		_, err := subscribe(-100 * (n + 1))
		must.Succeed(t, err)
	}
	// These events are within the filters' ranges of x but match none, at the subscribing broker and at its peer.
	unmatchedEvents := make([]event.Event, 2000)
	for n := range unmatchedEvents {
		unmatchedEvents[n] = event.New("track", map[string]event.Value{"x": event.Integer(int64(n * count / len(unmatchedEvents))), "y": event.Integer(0)})
	}
	measureMatchTime := func() time.Duration {
		best := time.Hour
		for range 5 {
			startTime := time.Now()
			must.Succeed(t, clients[0].Publish(t.Context(), unmatchedEvents...))
			must.Succeed(t, clients[1].Publish(t.Context(), unmatchedEvents...))
			best = min(best, time.Since(startTime))
		}
		return best
	}
	waitForSubscriptionCount := func(n int) {
		must.WaitUntil(t, fmt.Sprint("both brokers have a subscription count of ", n), func() bool {
			return getStats(t, clients[0]).GetSubscriptions() == uint64(n) && getStats(t, clients[1]).GetRemoteSubscriptions() == uint64(n)
		})
	}
	subscriptions := make([]*client.Subscription, count-10)
	forEachSubscription := func(action func(n int) error) {
		const workers = 200
		var all sync.WaitGroup
		for first := range workers {
			all.Go(func() {
				for n := first; n < len(subscriptions) && !t.Failed(); n += workers {
					if err := action(n); err != nil {
						t.Error(err)
					}
				}
			})
		}
		all.Wait()
		if t.Failed() {
			t.FailNow()
		}
	}
	// Go never frees goroutine descriptors or map buckets, so a round that reaches a new peak of those
	// grows the heap slightly. A leak grows it in every round, so one round without growth is enough.
	initialMatchTime, start := measureMatchTime(), measureLiveHeap()
	for round, before := 1, start; ; round++ {
		forEachSubscription(func(n int) (err error) { subscriptions[n], err = subscribe(n); return err })
		waitForSubscriptionCount(count)
		full := measureLiveHeap()
		forEachSubscription(func(n int) error { defer func() { subscriptions[n] = nil }(); return subscriptions[n].Close() })
		waitForSubscriptionCount(10)
		after := measureLiveHeap()
		t.Logf("heap: %d kB before, %d kB with %d subscriptions, %d kB after their removal", before>>10, full>>10, count, after>>10)
		if after-before < 50*count && after-start < (full-start)/4 {
			break
		}
		before = after
		if round == 8 {
			t.Fatalf("heap is %d kB after %d rounds, expected a return to about %d kB", after>>10, round, start>>10)
		}
	}
	matchTime := measureMatchTime()
	t.Logf("match time: %v before the subscriptions, %v after their removal", initialMatchTime, matchTime)
	if *isLongRun { // comparing durations needs an idle machine
		must.WaitUntil(t, "the match time is less than twice its initial value", func() bool { return measureMatchTime() < 2*initialMatchTime })
	}
}
