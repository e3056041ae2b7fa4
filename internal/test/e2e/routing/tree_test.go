package routing_test

import (
	"fmt"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestSixteenBrokersFormRelayTree(t *testing.T) {
	clients := startCluster(t, 16)
	var checkers []*audit.Checker
	for _, subscriber := range clients[1:] {
		checkers = append(checkers, subscribeAndCheck(t, subscriber, "matched.*"))
	}
	origin, ctx := clients[0], brokertest.NewContext(t)

	for n := range 20 {
		must.Succeed(t, (&audit.Feed{Type: fmt.Sprint("unmatched.t", n), Source: "unmatched"}).Publish(ctx, origin, 10))
	}
	must.WaitUntil(t, "the origin's backlog is empty", func() bool { return getStats(t, origin).GetBacklog().GetEvents() == 0 })
	if s := getStats(t, origin); s.GetRemoteSubscriptions() != 0 || s.GetCopiesSent() != 0 {
		t.Fatalf("after publishing only unmatched types: %d remote subscriptions and %d copies sent, expected 0 of each", s.GetRemoteSubscriptions(), s.GetCopiesSent())
	}

	// If a busy machine stalls a broker for a second, the origin correctly sends to it directly for a while.
	// So every round must be delivered exactly once, but only one round has to use exactly the tree.
	const eventsPerRound = 500
	feed := &audit.Feed{Type: "matched.report", Source: "b0"}
	must.WaitUntil(t, "the origin sends 3 copies of each event", func() bool {
		before := getStats(t, origin).GetCopiesSent()
		for range eventsPerRound / 50 {
			must.Succeed(t, feed.Publish(ctx, origin, 50))
		}
		for _, checker := range checkers {
			must.Succeed(t, checker.WaitForExactlyOnce(ctx, feed))
		}
		copies := getStats(t, origin).GetCopiesSent() - before
		t.Logf("%d copies of %d events", copies, eventsPerRound)
		return copies == 3*eventsPerRound
	})
	for i, checker := range checkers {
		if totals, _ := checker.Totals(); totals.MaxHops > 3 || totals.Received != feed.AcceptedCount() {
			t.Errorf("b%d received %d of %d events over up to %d hops, expected all within 3 hops", i+1, totals.Received, feed.AcceptedCount(), totals.MaxHops)
		}
	}
	if count := getStats(t, origin).GetRemoteSubscriptions(); count != 15 {
		t.Errorf("the origin has %d remote subscriptions, expected 15", count)
	}
}
