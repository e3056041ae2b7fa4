//go:build unix

package faults_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
)

// relayTree is a cluster in which the events from origin to leaf pass through relay.
type relayTree struct {
	origin, relay, leaf *testBroker
	checkers            map[*testBroker]*audit.Checker
	feed                *audit.Feed
	stop                func()
}

// startRelayTree starts five brokers, a `client sub` with flags at each but the origin, and a feed at the origin.
func (env *environment) startRelayTree(flags ...string) relayTree {
	brokers := env.startCluster("origin", "a", "b", "c", "d")
	tree := relayTree{origin: brokers[0], checkers: map[*testBroker]*audit.Checker{}, feed: newFeed("origin")}
	for _, b := range brokers[1:] {
		tree.checkers[b] = new(audit.Checker)
		env.startSubscriber(tree.checkers[b], b.Listen, flags...)
	}
	tree.stop = tree.origin.startPublishing(tree.feed)
	env.waitUntil("events are relayed", func() bool {
		for _, leaf := range brokers[1:] {
			totals := env.waitForDelivery(tree.checkers[leaf])
			if i := slices.IndexFunc(brokers, func(b *testBroker) bool { return totals.Relays[b.name] > 0 }); i >= 0 {
				tree.relay, tree.leaf = brokers[i], leaf
			}
		}
		return tree.relay != nil
	})
	return tree
}

func TestDurableSubscriptionsSurviveAnyBrokerCrash(t *testing.T) {
	env := newEnvironment(t)
	tree := env.startRelayTree("--durable", "desk")
	for _, target := range []*testBroker{tree.relay, tree.origin, tree.leaf, tree.origin} {
		target.kill()
		if target != tree.origin {
			env.waitForMoreAccepted(tree.feed)
		}
		if target == tree.relay {
			env.waitForDelivery(tree.checkers[tree.leaf], tree.feed)
		}
		target.start()
		env.waitForMoreDelivered(tree.feed, slices.Collect(maps.Values(tree.checkers))...)
	}
	tree.stop()
	for _, checker := range tree.checkers {
		env.expectExactlyOnce(checker, tree.feed)
	}
}

func TestSuspendedRelayDoesNotBlockOtherSubscribers(t *testing.T) {
	env := newEnvironment(t)
	tree := env.startRelayTree()
	tree.relay.sendSignal(syscall.SIGSTOP)
	for b, checker := range tree.checkers {
		if b != tree.relay {
			env.waitForMoreDelivered(tree.feed, checker)
		}
	}
	tree.origin.waitForMemberState(tree.relay, "away")
	delay := env.waitForDelivery(tree.checkers[tree.leaf], tree.feed).MaxInterval
	t.Logf("the subscriber behind the relay received nothing for %v", delay)
	if *isLongRun && delay > mesh.WiredTimers.MinAckTimeout+500*time.Millisecond {
		t.Errorf("delay %v exceeds one retransmission timeout", delay)
	}
	tree.relay.sendSignal(syscall.SIGCONT)
	tree.stop()
	for _, checker := range tree.checkers {
		env.expectExactlyOnce(checker, tree.feed)
	}
}

func TestDurableSubscriptionResumesExactlyAndCanBeDeleted(t *testing.T) {
	env := newEnvironment(t)
	brokers, feed, checker := env.startCluster("hq", "edge"), newFeed("edge"), new(audit.Checker)
	hq, edge := brokers[0], brokers[1]
	hq.createDurable()
	edge.publishWithCLI(feed, 1000)
	edge.kill() // immediately after the acknowledgement
	edge.start()
	for part := 1; part <= 4; part++ {
		hq.resumeDurable(checker, "--count", "250").expectSuccess()
		if totals := env.waitForDelivery(checker); totals.Received != 250*part {
			t.Fatalf("after part %d: received %d events, expected %d", part, totals.Received, 250*part)
		}
		hq.kill()
		hq.start()
	}
	env.expectExactlyOnce(checker, feed)

	if list := hq.runClient("subscriptions"); !strings.Contains(list, "desk") {
		t.Errorf("subscription desk is not listed:\n%s", list)
	}
	hq.runClient("subscriptions", "delete", "desk")
	hq.kill()
	if list := hq.start().runClient("subscriptions", "--json"); list != "" {
		t.Errorf("a subscription is listed after deletion and restart:\n%s", list)
	}
	env.waitUntil("edge has removed the remote subscription", func() bool { return edge.getStats().GetRemoteSubscriptions() == 0 })
}

func TestNonDurableSubscriberReceivesGapForEachCrash(t *testing.T) {
	env := newEnvironment(t)
	brokers, feed, checker := env.startCluster("hq", "edge"), newFeed("edge"), new(audit.Checker)
	env.startSubscriber(checker, brokers[0].Listen)
	stop := brokers[1].startPublishing(feed)
	env.waitForMoreDelivered(feed, checker)
	for _, target := range slices.Concat(brokers, brokers) {
		before := env.waitForDelivery(checker).UnsizedGaps
		target.kill()
		target.start()
		env.waitUntil("a gap notice reports the crash of "+target.name, func() bool { return env.waitForDelivery(checker).UnsizedGaps > before })
		env.waitForMoreDelivered(feed, checker)
	}
	stop()
	env.waitForDelivery(checker, feed)
}

func TestEventsFromWipedBrokerAreNotDiscardedAsDuplicates(t *testing.T) {
	env := newEnvironment(t)
	brokers, feed := env.startCluster("hq", "edge"), newFeed("edge")
	hq, edge := brokers[0], brokers[1]
	checker := hq.subscribeAndCheck()
	for wipes := range 3 {
		edge.publishWithCLI(feed, 300)
		if totals := env.waitForDelivery(checker, feed); totals.Missing+totals.Repeated > 0 || totals.Gaps["wiped"] != wipes {
			t.Fatalf("after %d wipes: totals = %+v, expected one gap for each wipe and no missing or repeated event", wipes, totals)
		}
		edge.kill()
		env.requireNoError(os.RemoveAll(edge.dataDirectory))
		edge.start()
	}
	// In the other direction, hq must neither send edge events for its wiped subscriptions nor wait for those.
	edgeChecker, hqFeed := edge.subscribeAndCheck(), newFeed("hq")
	hq.publishWithCLI(hqFeed, 300)
	env.expectExactlyOnce(edgeChecker, hqFeed)
}

func TestKilledDurableSubscriberMissesNoEvents(t *testing.T) {
	env := newEnvironment(t)
	hq, feed, checker := env.startCluster("hq")[0], newFeed("hq"), new(audit.Checker)
	subscriber, stop := hq.resumeDurable(checker), hq.startPublishing(feed)
	for round := range 6 {
		env.waitForMoreDelivered(feed, checker)
		subscriber.kill()
		if round%2 == 1 { // the broker crashes too, and loses its record of what it delivered
			hq.kill()
			hq.start()
		}
		subscriber = hq.resumeDurable(checker)
	}
	stop()
	if totals := env.waitForDelivery(checker, feed); totals.Missing > 0 || len(totals.Gaps) > 0 {
		t.Errorf("totals = %+v, expected no missing event and no gap", totals)
	}
}
