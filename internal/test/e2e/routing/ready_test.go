package routing_test

import (
	"fmt"
	"path/filepath"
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

func TestEventPublishedImmediatelyAfterReadyIsDelivered(t *testing.T) {
	t.Parallel()
	clients := startCluster(t, 3)
	for n := range 1000 {
		feed := &audit.Feed{Type: fmt.Sprint("fresh.t", n), Source: "c"}
		s := brokertest.Subscribe(t, clients[0], client.Query{Pattern: feed.Type})
		must.Succeed(t, feed.Publish(t.Context(), clients[2], 1))
		expectEvent(t, s, 0)
		if n%2 == 0 { // the others accumulate, until the subscription summary is too large for gossip
			must.Succeed(t, s.Close())
		}
	}
}

func TestResubscribeImmediatelyAfterClose(t *testing.T) {
	t.Parallel()
	clients, feed := startCluster(t, 2), &audit.Feed{Type: "report", Source: "b1"}
	for n := range 200 {
		must.Succeed(t, brokertest.Subscribe(t, clients[0], client.Query{Pattern: feed.Type}).Close())
		s := brokertest.Subscribe(t, clients[0], client.Query{Pattern: feed.Type})
		must.Succeed(t, feed.Publish(t.Context(), clients[1], 1))
		expectEvent(t, s, n)
		must.Succeed(t, s.Close())
	}
}

func TestPublishImmediatelyAfterBrokerStart(t *testing.T) {
	t.Parallel()
	seed, dataDirectory := brokertest.Start(t), filepath.Join(t.TempDir(), "edge")
	checker := subscribeAndCheck(t, brokertest.DialClient(t, seed), "report.>")
	knownTypeFeed := &audit.Feed{Type: "report.old", Source: "old"}
	for n := range 8 {
		edge := brokertest.Start(t, withNameAndSeed("edge", seed), func(c *broker.Config) { c.Data = dataDirectory })
		publisher, newTypeFeed := brokertest.NewLocalClient(t, edge), &audit.Feed{Type: fmt.Sprint("report.t", n), Source: fmt.Sprint("fresh", n)}
		must.Succeed(t, knownTypeFeed.Publish(t.Context(), publisher, 10))
		must.Succeed(t, newTypeFeed.Publish(t.Context(), publisher, 10))
		must.Succeed(t, checker.WaitForExactlyOnce(brokertest.NewContext(t), knownTypeFeed, newTypeFeed))
		must.Succeed(t, edge.Close())
	}
}

func TestConcurrentSubscriptionsAreBothCompleteFromReady(t *testing.T) {
	t.Parallel()
	clients, ctx := startCluster(t, 3), brokertest.NewContext(t)
	for n := range 40 {
		feed := &audit.Feed{Type: fmt.Sprint("fresh.t", n), Source: "b2"}
		stop := feed.StartPublishing(ctx, clients[2], 5, time.Millisecond)
		var group sync.WaitGroup
		var subscriptions [2]*client.Subscription
		var errs [2]error
		var generatedAtReady [2]int
		for i := range subscriptions {
			group.Go(func() { // at the same broker in even rounds, and at two brokers in odd ones
				subscriptions[i], errs[i] = clients[i*(n%2)].Subscribe(ctx, client.Query{Pattern: feed.Type})
				generatedAtReady[i] = feed.GeneratedCount()
			})
		}
		group.Wait()
		must.Succeed(t, stop())
		must.Succeed(t, feed.Publish(ctx, clients[2], 5))
		for i, s := range subscriptions {
			must.Succeed(t, errs[i])
			checker := (&audit.Checker{AllowsAnyStart: true}).StartReading(s)
			must.Succeed(t, checker.WaitForExactlyOnce(ctx, feed))
			if first, _ := checker.SequenceRange(feed); first > generatedAtReady[i] {
				t.Fatalf("round %d: the first event is %d, but event %d was already published after Ready", n, first, generatedAtReady[i])
			}
			must.Succeed(t, s.Close())
		}
	}
}

func TestFilterUpdateUnderLoad(t *testing.T) {
	t.Parallel()
	clients, ctx := startCluster(t, 2), brokertest.NewContext(t)
	formatFilter := func(n int) string { return fmt.Sprintf(`source = "always" or source = "filter%d"`, n) }
	s := brokertest.Subscribe(t, clients[0], client.Query{Pattern: "report", Filter: formatFilter(0)})
	checker := new(audit.Checker).StartReading(s)
	alwaysMatchingFeed := &audit.Feed{Type: "report", Source: "always"}
	stop := alwaysMatchingFeed.StartPublishing(ctx, clients[1], 20, time.Millisecond)

	// feeds[n] matches only filter n. Its source also publishes under filters n-1 and n+1, and those events must not be delivered.
	const filterCount = 100
	feeds := make([]*audit.Feed, filterCount+2)
	for n := range feeds {
		feeds[n] = &audit.Feed{Type: "report", Source: fmt.Sprint("filter", n)}
	}
	for n := 1; n <= filterCount; n++ {
		_, err := s.Update(ctx, formatFilter(n), 0)
		must.Succeed(t, err)
		generateUnmatched := func(filterIndex int) event.Event {
			return (&audit.Feed{Type: "report", Source: feeds[filterIndex].Source}).GenerateEvents(1)[0]
		}
		must.Succeed(t, clients[1].Publish(ctx, append(feeds[n].GenerateEvents(3), generateUnmatched(n-1), generateUnmatched(n+1))...))
		feeds[n].MarkAccepted()
	}
	must.Succeed(t, stop())
	must.Succeed(t, alwaysMatchingFeed.Publish(ctx, clients[1], 1))
	totals, err := checker.WaitForAccepted(ctx, append(feeds, alwaysMatchingFeed)...)
	must.Succeed(t, err)
	must.Succeed(t, totals.CheckExactlyOnce())
	if expected := alwaysMatchingFeed.AcceptedCount() + 3*filterCount; totals.Received != expected {
		t.Errorf("received %d events, expected %d", totals.Received, expected)
	}
}
