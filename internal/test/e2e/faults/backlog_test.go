//go:build unix

package faults_test

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
)

// smallLimitFlags sets backlog limits that a test can exceed.
var smallLimitFlags = []string{"--memory", "1MiB", "--disk", "2MiB"}

// publishMegabytes publishes 4 kB events of feed. After each batch it waits until checkers have received it.
func (b *testBroker) publishMegabytes(feed *audit.Feed, megabytes int, checkers ...*audit.Checker) {
	b.env.Helper()
	feed.PayloadBytes = 4000
	for range 10 * megabytes {
		b.env.requireNoError(feed.Publish(b.env.ctx, b.client, 25))
		for _, checker := range checkers {
			b.env.waitForDelivery(checker, feed)
		}
	}
}

// expectOutput runs a client command against b, and checks that its output matches the regular expression pattern.
func (b *testBroker) expectOutput(command, pattern string) {
	b.env.Helper()
	if out := b.runClient(strings.Fields(command)...); !regexp.MustCompile(pattern).MatchString(out) {
		b.env.Errorf("output of %q at %s does not match %q:\n%s", command, b.name, pattern, out)
	}
}

func TestSuspendedSubscriberDoesNotBlockOthers(t *testing.T) {
	t.Parallel()
	for name, limitFlags := range map[string][]string{"default limits": nil, "small limits": smallLimitFlags} {
		t.Run(name, func(t *testing.T) {
			env := newEnvironment(t)
			hq, edge, feed, suspended := env.addBroker("hq", limitFlags...), env.addBroker("edge"), newFeed("edge"), new(audit.Checker)
			env.waitForMembership(hq.start(), edge.start())
			healthy, subscriber := hq.subscribeAndCheck(), env.startSubscriber(suspended, hq.Listen)
			subscriber.sendSignal(syscall.SIGSTOP)
			edge.publishMegabytes(feed, 10, healthy)
			env.expectExactlyOnce(healthy, feed)
			subscriber.sendSignal(syscall.SIGCONT)
			totals := env.waitForDelivery(suspended, feed)
			if totals.Received+totals.Lost != feed.AcceptedCount() || totals.UnsizedGaps+totals.Repeated > 0 || (totals.Lost > 0) != (limitFlags != nil) {
				t.Errorf("published %d events, and the suspended subscriber has totals %+v", feed.AcceptedCount(), totals)
			}
			if limitFlags != nil {
				hq.expectOutput("stats", fmt.Sprintf(`dropped +%d overflow`, totals.Lost))
			}
		})
	}
}

func TestOverflowedBacklogResumesOverFlappingLink(t *testing.T) {
	env := newEnvironment(t)
	hq, edge, feed := env.addBroker("hq"), env.addBroker("edge", smallLimitFlags...), newFeed("edge")
	env.waitForMembership(hq.start(), edge.start())
	checker := hq.subscribeAndCheck()
	edge.publishWithCLI(feed, 1)
	env.expectExactlyOnce(checker, feed)
	env.network.Partition(edge.Host, hq.Host)
	edge.waitForMemberState(hq, "away")
	edge.publishMegabytes(feed, 6)
	edge.expectOutput("members", `hq +away .* [1-9]\d*, oldest \S+ +[1-9]\d* overflow`)

	for flap := range 50 {
		before := edge.getMember(hq).GetLink().GetBytesReceived()
		env.network.EndPartitions()
		if flap%5 == 4 { // every fifth connection lasts until it carries data; the others are interrupted at once
			env.waitUntil("the link carries data", func() bool { return edge.getMember(hq).GetLink().GetBytesReceived() > before })
		}
		env.requireNoError(feed.Publish(env.ctx, edge.client, 25))
		env.network.Partition(edge.Host, hq.Host)
		if flap%2 == 0 {
			env.network.ResetConnections(edge.Host)
		}
		env.requireNoError(feed.Publish(env.ctx, edge.client, 25))
	}
	env.network.EndPartitions()
	totals := env.waitForDelivery(checker, feed)
	if totals.Gaps["overflow"] == 0 || totals.Repeated > 0 || totals.Lost > totals.Missing || totals.UnsizedGaps == 0 && totals.Lost != totals.Missing {
		t.Errorf("published %d events; totals = %+v, expected overflow gaps that account for the missing events, and no duplicates", feed.AcceptedCount(), totals)
	}
	env.waitUntil("the backlog is empty", func() bool { return edge.getStats().GetBacklog().GetEvents() == 0 })
}

func TestPeerBacklogIsListedAndCanBeForgotten(t *testing.T) {
	env := newEnvironment(t)
	brokers, feed, checker := env.startCluster("hq", "edge"), newFeed("hq"), new(audit.Checker)
	hq, edge := brokers[0], brokers[1]
	edge.createDurable()
	hq.publishWithCLI(feed, 10)
	edge.resumeDurable(checker, "--count", "10").expectSuccess()
	env.startClient(nil, nil, hq.Listen, "forget", "edge").expectFailure("is alive")
	env.startClient(nil, nil, hq.Listen, "forget", "unknown").expectFailure("unknown", "not found")

	edge.terminate()
	hq.waitForMemberState(edge, "away")
	hq.publishWithCLI(feed, 300)
	hq.terminate()
	hq.start()
	hq.expectOutput("members", `edge +away .* 300, oldest \d`)
	hq.expectOutput("members --json", `"name":"edge","state":"away".*"backlog":\{"events":300,"age":`)
	hq.expectOutput("stats", `backlog +300, oldest \d`)

	forget := env.startClient(nil, nil, hq.Listen, "forget", "edge")
	forget.expectSuccess()
	if !forget.hasLogged("300 events") {
		t.Errorf("output of forget = %q, expected it to report 300 events", &forget.log)
	}
	hq.expectOutput("stats", `dropped +300 forgotten\nbacklog +0\n`)
	hq.publishWithCLI(feed, 50)
	hq.terminate()
	hq.start()
	if hq.getMember(edge) != nil || hq.getStats().GetBacklog().GetEvents() > 0 {
		t.Errorf("after forget and restart: member = %v and backlog = %v, expected neither", hq.getMember(edge), hq.getStats().GetBacklog())
	}

	// A forgotten broker may rejoin, and its subscribers then receive a gap notice.
	env.waitForMembership(hq, edge.start())
	edge.resumeDurable(checker)
	hq.publishWithCLI(feed, 10)
	if totals := env.waitForDelivery(checker, feed); totals.Gaps["forgotten"] != 1 || totals.Received != 20 {
		t.Errorf("totals = %+v, expected 20 events and one gap", totals)
	}
}
