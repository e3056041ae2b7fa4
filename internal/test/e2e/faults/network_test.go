//go:build unix

package faults_test

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
)

// longPartitionDuration is how long -long extends a partition after gossip has declared the other side dead.
const longPartitionDuration = 3 * time.Minute

func TestBrokerRestartsDuringPartition(t *testing.T) {
	t.Parallel()
	for _, signal := range []string{"SIGTERM", "SIGKILL"} {
		t.Run(signal, func(t *testing.T) {
			env := newEnvironment(t)
			brokers, feed, checker := env.startCluster("hq", "edge"), newFeed("edge"), new(audit.Checker)
			hq, edge := brokers[0], brokers[1]
			env.startSubscriber(checker, hq.Listen)
			env.network.Partition(edge.Host, hq.Host)
			if signal == "SIGTERM" {
				edge.publishWithCLI(feed, 500)
				edge.terminate()
			} else { // events are synced once the peer is known to be away
				edge.waitForMemberState(hq, "away")
				edge.publishWithCLI(feed, 500)
				edge.kill()
			}
			edge.start().publishWithCLI(feed, 100)
			if totals := env.waitForDelivery(checker); totals.Received > 0 {
				t.Fatalf("%d events crossed the partition", totals.Received)
			}
			env.network.EndPartitions()
			if totals := env.waitForDelivery(checker, feed); totals.Received != 600 || totals.Repeated > 0 || signal == "SIGTERM" && len(totals.Gaps) > 0 {
				t.Errorf("totals = %+v, expected 600 events once each", totals)
			}
		})
	}
}

func TestEventsAreRelayedAroundPartialPartition(t *testing.T) {
	env := newEnvironment(t)
	b, a, c := env.addBroker("b"), env.addBroker("a"), env.addBroker("c")
	env.network.Partition(a.Host, c.Host)
	env.waitForMembership(b.start(), a.start(), c.start())
	expectRelayed := func(from, to *testBroker, source string) {
		feed, checker := newFeed(source), new(audit.Checker)
		subscriber := env.startSubscriber(checker, to.Listen)
		from.publishWithCLI(feed, 500)
		env.expectExactlyOnce(checker, feed)
		if totals := env.waitForDelivery(checker); totals.Relays["b"] != 500 || subscriber.hasLogged("not confirmed") {
			t.Errorf("totals at %s = %+v, expected a confirmed subscription and 500 events relayed by b", to.name, totals)
		}
		subscriber.terminate()
	}
	expectRelayed(a, c, "forward")
	expectRelayed(c, a, "reverse")
	if via := a.getMember(c).GetVia(); via != "b" {
		t.Errorf("member c has via = %q, expected b", via)
	}

	// The direct link is restored and blocked again while events are being published.
	feed, checker := newFeed("a"), c.subscribeAndCheck()
	stop := a.startPublishing(feed)
	env.network.EndPartitions()
	env.waitUntil("the direct link is used", func() bool { return a.getMember(c).GetVia() == "" })
	env.waitForMoreDelivered(feed, checker)
	env.network.Partition(a.Host, c.Host)
	env.waitForMoreDelivered(feed, checker)
	stop()
	env.expectExactlyOnce(checker, feed)
}

func TestPartitionEndsWhileSeedIsDown(t *testing.T) {
	env := newEnvironment(t)
	all := env.startCluster("seed", "a", "b", "c", "d")
	brokers, west, east := all[1:], all[1:3], all[3:]
	var checkers []*audit.Checker
	var feeds []*audit.Feed
	for _, b := range brokers {
		checkers, feeds = append(checkers, b.subscribeAndCheck()), append(feeds, newFeed(b.name))
	}
	publishAtEachBroker := func() {
		for i, b := range brokers {
			env.requireNoError(feeds[i].Publish(env.ctx, b.client, 200))
		}
	}
	all[0].kill()
	for _, b := range west {
		env.network.Partition(b.Host, east[0].Host, east[1].Host)
	}
	publishAtEachBroker()
	for _, x := range west {
		for _, y := range east {
			env.waitUntil("gossip declares the other side dead", func() bool { return x.hasDeclaredDead(y) && y.hasDeclaredDead(x) })
		}
	}
	if *isLongRun {
		time.Sleep(longPartitionDuration)
	}
	publishAtEachBroker()
	for i, checker := range checkers {
		if totals := env.waitForDelivery(checker, feeds[i], feeds[i^1]); totals.Received != 800 {
			t.Fatalf("%s received %d events during the partition, expected the 800 from its own side", brokers[i].name, totals.Received)
		}
	}

	for _, b := range brokers {
		env.network.ResetConnections(b.Host) // TCP connections time out during a long partition
	}
	env.network.EndPartitions()
	env.waitForMembership(brokers...)
	publishAtEachBroker()
	for _, checker := range checkers {
		env.expectExactlyOnce(checker, feeds...)
	}
	// Gossip has recovered too if a broker that joins one side is listed on the other.
	newBroker := env.addBroker("newcomer", "--join", west[0].Join).start()
	env.waitForMembership(append(brokers, newBroker)...)
}

func TestBrokerThatRejectsInboundConnectionsExchangesEvents(t *testing.T) {
	env := newEnvironment(t)
	hq, edge := env.addBroker("hq"), env.addBroker("edge")
	edge.RejectsInbound.Store(true)
	env.waitForMembership(hq.start(), edge.start())
	edgeFeed, hqFeed := newFeed("edge"), newFeed("hq")
	hqChecker, edgeChecker := hq.subscribeAndCheck(), edge.subscribeAndCheck()
	stopEdgeFeed, stopHQFeed := edge.startPublishing(edgeFeed), hq.startPublishing(hqFeed)
	env.waitForMoreDelivered(edgeFeed, hqChecker)
	env.waitForMoreDelivered(hqFeed, edgeChecker)
	// hq cannot probe edge, so gossip may declare it dead at any time, and that must lose no event.
	// A partition makes it happen on every run. Afterwards only edge can restore the link.
	env.network.Partition(edge.Host, hq.Host)
	env.waitUntil("gossip declares edge dead", func() bool { return hq.hasDeclaredDead(edge) })
	env.network.ResetConnections(edge.Host)
	env.network.EndPartitions()
	env.waitForMoreDelivered(edgeFeed, hqChecker)
	env.waitForMoreDelivered(hqFeed, edgeChecker)
	stopEdgeFeed()
	stopHQFeed()
	env.expectExactlyOnce(hqChecker, edgeFeed, hqFeed)
	env.expectExactlyOnce(edgeChecker, edgeFeed, hqFeed)

	for _, pair := range [][2]*testBroker{{hq, edge}, {edge, hq}} {
		feed := newFeed("later from " + pair[0].name)
		checker := pair[1].subscribeAndCheck()
		pair[0].publishWithCLI(feed, 10)
		env.expectExactlyOnce(checker, feed)
	}
}

func TestUnspecifiedAdvertiseAddressIsRejected(t *testing.T) {
	env := newEnvironment(t)
	for _, flag := range []string{"--advertise", "--advertise-gossip"} {
		for _, address := range []string{"0.0.0.0", "[::]:7000"} {
			env.addBroker("unreachable", flag, address).startProcess().expectFailure("cannot advertise", address, "can dial")
		}
	}
}

func TestBrokerStartsOnHostWithOnlyLoopback(t *testing.T) {
	env := newEnvironment(t)
	// In a new network namespace, the default ports and the wildcard address are private to the test.
	unshareArgs := []string{"--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	if out, err := exec.Command("unshare", append(unshareArgs, "nsenter", "--version")...).CombinedOutput(); err != nil {
		t.Skipf("requires unshare, nsenter, ip and permission to create a network namespace: %v: %s", err, out)
	}
	for _, flags := range []string{"", "--listen :7420 --gossip :7946 --insecure"} {
		b := env.runProgram(nil, nil, "unshare", append(append(unshareArgs, getBinaryPath("broker"), "serve"), strings.Fields(flags)...)...)
		env.waitUntil("the broker has started", func() bool { return !b.isRunning() || b.hasLogged("7480") })
		var out brokertest.LogBuffer
		env.runProgram(nil, &out, "nsenter", "--target", strconv.Itoa(b.cmd.Process.Pid), "--user", "--net", "--preserve-credentials", getBinaryPath("client"), "members").expectSuccess()
		if !strings.Contains(out.String(), "alive") {
			t.Errorf("with flags %q, no member is alive:\n%s", flags, &out)
		}
		b.terminate()
	}
}
