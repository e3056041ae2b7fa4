//go:build unix

package faults_test

import (
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/netsim/procnet"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// reportType is the event type of the feeds that newFeed returns.
const reportType = "report"

// environment owns one test's network, brokers and processes.
type environment struct {
	*testing.T
	ctx       context.Context
	directory string
	network   *procnet.Network
	brokers   []*testBroker
}

func newEnvironment(t *testing.T) *environment {
	if runtime.GOOS != "linux" {
		t.Skip("requires Linux, to identify the process behind each connection")
	}
	t.Parallel()
	timeout := 3 * time.Minute
	if *isLongRun {
		timeout += longPartitionDuration
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	env := &environment{T: t, ctx: ctx, directory: t.TempDir(), network: procnet.New()}
	t.Cleanup(func() {
		cancel()
		env.network.Close()
	})
	return env
}

func (env *environment) requireNoError(err error) {
	env.Helper()
	if err != nil {
		env.Fatal(err)
	}
}

func (env *environment) waitUntil(description string, condition func() bool) {
	env.Helper()
	for !condition() {
		if env.ctx.Err() != nil {
			env.Fatalf("timed out waiting until %s", description)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// testBroker is a broker's addresses and data directory, which outlive its restarts.
type testBroker struct {
	*procnet.Host
	*process            // the current incarnation
	name, dataDirectory string
	flags               []string
	client              *client.Client
}

// addBroker allocates addresses for a broker that joins the test's first broker. It does not start it.
func (env *environment) addBroker(name string, flags ...string) *testBroker {
	env.Helper()
	host, err := env.network.AddHost()
	env.requireNoError(err)
	b := &testBroker{Host: host, process: &process{env: env}, name: name, dataDirectory: filepath.Join(env.directory, host.Listen), flags: flags}
	if len(env.brokers) > 0 {
		b.flags = append(b.flags, "--join", env.brokers[0].Join)
	}
	env.brokers = append(env.brokers, b)
	return b
}

// startCluster starts a broker for each of names, and waits until each lists all of them as alive.
func (env *environment) startCluster(names ...string) (brokers []*testBroker) {
	env.Helper()
	for _, name := range names {
		brokers = append(brokers, env.addBroker(name).start())
	}
	env.waitForMembership(brokers...)
	return brokers
}

// startProcess runs `broker serve`, and does not wait until it is ready.
func (b *testBroker) startProcess() *testBroker {
	b.env.Helper()
	b.process = b.env.runProgram(nil, nil, getBinaryPath("broker"), slices.Concat([]string{"serve", "--name", b.name, "--data", b.dataDirectory}, b.Flags(), b.flags)...)
	b.PID.Store(int64(b.cmd.Process.Pid))
	return b
}

// start runs `broker serve`, and waits until it accepts a client.
func (b *testBroker) start() *testBroker {
	b.env.Helper()
	b.startProcess()
	b.env.waitUntil(b.name+" accepts a client", func() bool {
		if !b.isRunning() {
			b.env.Fatalf("%s did not start", b.name)
		}
		c, err := client.Dial(b.env.ctx, b.Listen)
		if err == nil {
			b.client = c
			b.env.Cleanup(func() { _ = c.Close() })
		}
		return err == nil
	})
	return b
}

// getMember returns b's member list entry for other, or nil.
func (b *testBroker) getMember(other *testBroker) *pb.Member {
	b.env.Helper()
	response, err := b.client.API().Members(b.env.ctx, &pb.MembersRequest{})
	b.env.requireNoError(err)
	for _, m := range response.GetMembers() {
		if m.GetName() == other.name {
			return m
		}
	}
	return nil
}

func (b *testBroker) getStats() *pb.StatsResponse {
	b.env.Helper()
	s, err := b.client.API().Stats(b.env.ctx, &pb.StatsRequest{})
	b.env.requireNoError(err)
	return s
}

// waitForMemberState waits until b lists other with the given state.
func (b *testBroker) waitForMemberState(other *testBroker, state string) {
	b.env.Helper()
	b.env.waitUntil(b.name+" lists "+other.name+" as "+state, func() bool { return b.getMember(other).GetState() == state })
}

// hasDeclaredDead reports whether gossip has declared other dead during b's current incarnation.
func (b *testBroker) hasDeclaredDead(other *testBroker) bool {
	return slices.ContainsFunc(strings.Split(b.log.String(), "\n"), func(line string) bool {
		return strings.Contains(line, "a broker is away") && strings.Contains(line, " peer="+other.name+" ")
	})
}

// waitForMembership waits until each of brokers lists all of them as alive.
func (env *environment) waitForMembership(brokers ...*testBroker) {
	env.Helper()
	for _, b := range brokers {
		for _, other := range brokers {
			b.waitForMemberState(other, "alive")
		}
	}
}

// subscribeAndCheck subscribes to reportType through the SDK, and returns the checker of its deliveries.
func (b *testBroker) subscribeAndCheck() *audit.Checker {
	b.env.Helper()
	s, err := b.client.Subscribe(b.env.ctx, client.Query{Pattern: reportType})
	b.env.requireNoError(err)
	return new(audit.Checker).StartReading(s)
}

// createDurable creates the durable subscription "desk" to reportType, and disconnects from it.
func (b *testBroker) createDurable() {
	b.env.Helper()
	b.env.startSubscriber(nil, b.Listen, "--durable", "desk").terminate()
}

// resumeDurable starts a `client sub` process that reads "desk" into checker.
func (b *testBroker) resumeDurable(checker *audit.Checker, flags ...string) *process {
	b.env.Helper()
	return b.env.startSubscriber(checker, b.Listen, append(flags, "--durable", "desk")...)
}

func newFeed(source string) *audit.Feed { return &audit.Feed{Type: reportType, Source: source} }

// startPublishing publishes feed at b continuously. stop returns once every event sent has been accepted.
func (b *testBroker) startPublishing(feed *audit.Feed) (stop func()) {
	stopFeed := feed.StartPublishing(b.env.ctx, b.client, 20, 20*time.Millisecond)
	return func() {
		b.env.Helper()
		b.env.requireNoError(stopFeed())
	}
}

// waitForMoreDelivered calls waitForMoreAccepted, and then waits until checkers have received those events.
func (env *environment) waitForMoreDelivered(feed *audit.Feed, checkers ...*audit.Checker) {
	env.Helper()
	env.waitForMoreAccepted(feed)
	for _, checker := range checkers {
		env.waitForDelivery(checker, feed)
	}
}

// waitForMoreAccepted waits until 100 new events of feed, which is being published continuously, have been accepted.
func (env *environment) waitForMoreAccepted(feed *audit.Feed) {
	env.Helper()
	expected := feed.GeneratedCount() + 100
	env.waitUntil("more events of "+feed.Source+" are accepted", func() bool { return feed.AcceptedCount() >= expected })
}

// waitForDelivery waits until checker has received the accepted events of feeds, and returns its totals.
// It allows gap notices and marked duplicates. With no feeds, it returns the current totals.
func (env *environment) waitForDelivery(checker *audit.Checker, feeds ...*audit.Feed) audit.Totals {
	env.Helper()
	totals, err := checker.WaitForAccepted(env.ctx, feeds...)
	env.requireNoError(err)
	return totals
}

// expectExactlyOnce is like waitForDelivery, but allows no gap or duplicate.
func (env *environment) expectExactlyOnce(checker *audit.Checker, feeds ...*audit.Feed) {
	env.Helper()
	env.requireNoError(checker.WaitForExactlyOnce(env.ctx, feeds...))
}
