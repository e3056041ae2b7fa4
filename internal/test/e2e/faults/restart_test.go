//go:build unix

package faults_test

import (
	"io"
	"os"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
)

func TestRollingRestartLosesNoEvents(t *testing.T) {
	env := newEnvironment(t)
	brokers := env.startCluster("a", "b", "c")
	var checkers []*audit.Checker
	var feeds []*audit.Feed
	for _, b := range brokers {
		checkers, feeds = append(checkers, new(audit.Checker)), append(feeds, newFeed(b.name))
		env.startSubscriber(checkers[len(checkers)-1], b.Listen)
	}
	var stops []func()
	for i, b := range brokers {
		stops = append(stops, b.startPublishing(feeds[i]))
	}
	for i, b := range brokers {
		env.waitForMoreDelivered(feeds[i], checkers...)
		b.terminate()
		env.waitForMoreAccepted(feeds[(i+1)%len(feeds)])
		b.start()
		env.waitForMembership(brokers...)
	}
	for _, stop := range stops {
		stop()
	}
	for _, checker := range checkers {
		env.expectExactlyOnce(checker, feeds...)
	}
}

func TestPubAndSubFailOverToNextServer(t *testing.T) {
	env := newEnvironment(t)
	brokers, feed, failoverChecker := env.startCluster("first", "second", "third"), newFeed("pipe"), new(audit.Checker)
	servers, controlChecker := brokers[0].Listen+","+brokers[1].Listen, brokers[2].subscribeAndCheck()
	subscriber := env.startSubscriber(failoverChecker, servers)
	input, pipe, err := os.Pipe()
	env.requireNoError(err)
	publisher := env.startClient(input, nil, servers, "pub", reportType, "-")
	env.requireNoError(input.Close())
	sendEvents := func() {
		_, err := io.Copy(pipe, generateJSONLines(feed, 100))
		env.requireNoError(err)
		feed.MarkAccepted() // the publisher's exit status verifies this below
	}
	sendEvents()
	env.expectExactlyOnce(failoverChecker, feed)
	env.expectExactlyOnce(controlChecker, feed)

	brokers[0].kill()
	sendEvents()
	env.waitUntil("the subscriber reports a gap", func() bool { return env.waitForDelivery(failoverChecker).Gaps["reconnect"] == 1 })
	sendEvents()
	env.requireNoError(pipe.Close())
	publisher.expectSuccess()
	env.waitForDelivery(failoverChecker, feed)
	if totals := env.waitForDelivery(controlChecker, feed); totals.Missing > 0 {
		t.Errorf("subscriber at a broker that did not crash: totals = %+v, expected no missing event", totals)
	}
	subscriber.terminate()
}

func TestBrokerRestartsAtNewAddress(t *testing.T) {
	t.Parallel()
	for _, signal := range []string{"SIGTERM", "SIGKILL"} {
		t.Run(signal, func(t *testing.T) {
			env := newEnvironment(t)
			brokers, feed, checker := env.startCluster("hq", "rover"), newFeed("hq"), new(audit.Checker)
			hq, rover := brokers[0], brokers[1]
			rover.createDurable()
			if signal == "SIGTERM" {
				rover.terminate()
			} else {
				rover.kill()
			}
			hq.publishWithCLI(feed, 200)
			moved := env.addBroker("rover")
			moved.dataDirectory = rover.dataDirectory
			moved.start().resumeDurable(checker)
			hq.publishWithCLI(feed, 200)
			env.expectExactlyOnce(checker, feed)
			env.waitUntil("the new address is listed", func() bool { return hq.getMember(moved).GetAddress() == moved.Link })
			env.waitForMembership(hq, moved)
		})
	}
}

func TestDuplicateBrokerNameIsRejectedWithoutDisruption(t *testing.T) {
	env := newEnvironment(t)
	brokers, feed := env.startCluster("hq", "edge"), newFeed("hq")
	hq, edge := brokers[0], brokers[1]
	checker, stop := edge.subscribeAndCheck(), hq.startPublishing(feed)
	env.waitForMoreDelivered(feed, checker)
	env.addBroker("edge").startProcess().expectFailure(`"edge" is already running`, edge.Join, "another name")
	env.waitForMoreDelivered(feed, checker)
	stop()
	env.expectExactlyOnce(checker, feed)
	env.waitUntil("the original broker's address is listed", func() bool { return hq.getMember(edge).GetAddress() == edge.Link })
}
