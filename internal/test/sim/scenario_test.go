package sim

import (
	"fmt"
	"slices"
	"time"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// scenario is a cluster with its clients, and the model's record of every event.
type scenario struct {
	*cluster
	features features
	faults   faults
	// injectingFaults is true in the first phase of a random scenario, while events are published and faults begin.
	injectingFaults bool
	// timeScale multiplies the durations of a random scenario's phases, workload and faults.
	timeScale time.Duration

	events      []*modelEvent
	publishers  []*publisher
	subscribers []*subscriber
}

// features lists what a scenario's clients and brokers use. The model reads it to decide which gaps are legitimate.
type features struct {
	radio         bool // some or all brokers share a slow channel
	keys          bool
	equalTimes    bool // versions of a key have the same observation time
	ttls          bool
	filterUpdates bool
	smallQuotas   bool // outboxes overflow
	manyTypes     bool // each publisher starts with more types than one Confirm message lists
}

// faults lists the kinds of fault that a scenario injects. The model reads it to decide which gaps are legitimate.
type faults struct {
	partitions    bool
	contacts      bool // some brokers are in range of each other only at times
	crashes       bool
	stops         bool // graceful restarts
	wipes         bool // restarts with an empty disk
	forgets       bool // an operator makes a broker forget a peer
	clockSteps    bool
	fullDisks     bool
	reconnects    bool // client connections break
	pausedReaders bool
}

// hasOutages reports whether a broker can become unreachable.
func (f faults) hasOutages() bool {
	return f.partitions || f.contacts || f.crashes || f.stops || f.wipes
}

// newScenario returns a scenario with no brokers, features or faults.
func newScenario(seed uint64) *scenario {
	s := &scenario{cluster: newCluster(seed), timeScale: 1}
	s.onExpiringRows = s.recordTransit
	return s
}

// runUntilIdle runs until three consecutive checks find the cluster idle.
// It reports a violation and returns false if that does not happen within timeout.
func (s *scenario) runUntilIdle(timeout time.Duration) bool {
	deadline := s.now + timeout
	for idleChecks := 0; idleChecks < 3; {
		s.runFor(4 * time.Second)
		work := s.describePendingWork()
		if s.now > deadline {
			s.reportViolation("the cluster is not idle after %v: %s", timeout, work)
			return false
		}
		idleChecks++
		if work != "" {
			idleChecks = 0
		}
	}
	return true
}

// describePendingWork returns one reason why the cluster is not idle, or "". In an idle
// cluster, every broker reaches all others and has no events queued in memory or on disk.
func (s *scenario) describePendingWork() string {
	for _, p := range s.publishers {
		if len(p.pending) > 0 {
			return p.name + " has a request with no response"
		}
	}
	for _, b := range s.brokers {
		if !b.isRunning() {
			return b.name + " is down"
		}
		members := b.listMembers()
		if stats := b.readStats(); stats.GetBacklog().GetEvents()+stats.GetMemoryBytes()+stats.GetDiskBytes() > 0 {
			return fmt.Sprintf("%s has a backlog: stats %v, members %v, subscriptions %s", b.name, stats, members, b.describeSubscriptions())
		}
		if len(members) != len(s.brokers)-1 || slices.ContainsFunc(members, func(m *pb.Member) bool { return m.GetState() != "alive" }) {
			return fmt.Sprintf("%s does not list all other brokers as alive: %v", b.name, members)
		}
		for _, key := range b.disk.Keys() {
			if isOutboxKey(key) {
				return fmt.Sprintf("%s has outbox records on disk", b.name)
			}
		}
	}
	return ""
}
