package gossip

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// startCluster starts members 1 to size in reverse order, with member 1 as their only seed.
func (n *fakeNetwork) startCluster(size int, c Config) ([]*testMember, []*fakeHost) {
	members, hosts := make([]*testMember, size), make([]*fakeHost, size)
	for i := size; i > 0; i-- {
		c.Name, c.Join, c.Meta.StorageID = fmt.Sprint("broker-", i), []string{formatHostAddress(1)}, uint64(i)
		members[i-1], hosts[i-1] = n.startHost(i, c)
		time.Sleep(time.Second)
	}
	waitUntil(n.t, 2*time.Minute, "every member reports all others", hasAliveCount(size-1), members...)
	waitUntil(n.t, time.Minute, "every member has called OnJoined", func(m *testMember) bool { return m.reportedAtJoin >= 0 }, members...)
	return members, hosts
}

// runWithFakeNetwork runs f in a synctest bubble, and therefore with a fake clock.
func runWithFakeNetwork(t *testing.T, f func(*testing.T, *fakeNetwork)) {
	synctest.Test(t, func(t *testing.T) { f(t, newFakeNetwork(t)) })
}

func TestPartitionHealsWithTheSeedDown(t *testing.T) {
	for radio, timeout := range map[bool]time.Duration{false: 20 * time.Second, true: 2 * time.Minute} {
		for _, outage := range []time.Duration{0, 10 * time.Minute} {
			runWithFakeNetwork(t, func(t *testing.T, n *fakeNetwork) {
				members, hosts := n.startCluster(5, Config{Radio: radio})
				hosts[0].disconnect()
				members = members[1:]
				n.setConditions(0, func(from, to string) bool { return from <= formatHostAddress(3) != (to <= formatHostAddress(3)) })
				waitUntil(t, 10*time.Minute, "each member reports only its own partition", hasAliveCount(1), members...)
				time.Sleep(outage)
				n.setConditions(0, nil)
				waitUntil(t, timeout, "the partitions have merged", hasAliveCount(3), members...)
			})
		}
	}
}

func TestRestartedBrokerKeepsName(t *testing.T) {
	for _, c := range []struct {
		hostIndex int
		storageID uint64
		timeout   time.Duration
	}{
		{9, 3, time.Second},  // new address
		{3, 77, time.Second}, // new data directory
		{9, 77, time.Minute}, // both, so the previous incarnation must first be declared dead
	} {
		runWithFakeNetwork(t, func(t *testing.T, n *fakeNetwork) {
			members, hosts := n.startCluster(3, Config{})
			hosts[2].disconnect()
			restarted, _ := n.startHost(c.hostIndex, Config{Name: "broker-3", Known: []string{formatHostAddress(2)}, Meta: Meta{StorageID: c.storageID, Version: 5}})
			seesRestart := func(m *testMember) bool {
				s := m.reported["broker-3"]
				return s.Alive && s.Gossip == formatHostAddress(c.hostIndex) && s.Version == 5
			}
			waitUntil(t, c.timeout, "the new incarnation of broker-3 is reported", seesRestart, members[:2]...)
			time.Sleep(2 * time.Minute)
			waitUntil(t, 0, "broker-3 was never reported dead", func(m *testMember) bool { return seesRestart(m) && m.deathCount == 0 }, members[:2]...)
			waitUntil(t, 0, "broker-3 has joined", func(m *testMember) bool { return m.fatalErr == nil && m.reportedAtJoin == 2 }, restarted)
		})
	}
}

func TestDuplicateNameStopsNewerBroker(t *testing.T) {
	for _, age := range []time.Duration{0, time.Minute} {
		for _, storageID := range []uint64{77, 2} { // 2 is a copied data directory
			runWithFakeNetwork(t, func(t *testing.T, n *fakeNetwork) {
				members, _ := n.startCluster(3, Config{})
				time.Sleep(age)
				n.setConditions(20*time.Millisecond, nil)
				duplicate, _ := n.startHost(9, Config{Name: "broker-2", Join: []string{formatHostAddress(1)}, Meta: Meta{StorageID: storageID}})
				waitUntil(t, 2*time.Second, "the duplicate fails with ErrNameTaken", func(m *testMember) bool { return errors.Is(m.fatalErr, ErrNameTaken) }, duplicate)
				waitUntil(t, 0, "the duplicate reported no members", func(m *testMember) bool { return storageID == 2 || len(m.reported) == 0 }, duplicate)
				_ = duplicate.Close()
				time.Sleep(time.Minute)
				waitUntil(t, 0, "no other member fails or is reported dead", func(m *testMember) bool { return m.fatalErr == nil && m.deathCount == 0 }, members...)
				waitUntil(t, 0, "the older broker keeps the name", func(m *testMember) bool { return m.reported["broker-2"].Gossip == formatHostAddress(2) }, members[0])
			})
		}
	}
}

func TestCongestionCausesNoFalseFailures(t *testing.T) {
	for radio, delay := range map[bool]time.Duration{false: 2 * time.Second, true: 6 * time.Second} {
		runWithFakeNetwork(t, func(t *testing.T, n *fakeNetwork) {
			members, _ := n.startCluster(3, Config{Radio: radio})
			r := rand.New(rand.NewPCG(1, 1))
			n.setConditions(delay, func(_, _ string) bool { return r.IntN(20) == 0 })
			time.Sleep(10 * time.Minute)
			waitUntil(t, 0, "no member is reported dead", func(m *testMember) bool { return m.deathCount == 0 }, members...)
		})
	}
}

func TestMissedBroadcastIsRepaired(t *testing.T) {
	runWithFakeNetwork(t, func(t *testing.T, n *fakeNetwork) {
		members, _ := n.startCluster(2, Config{Radio: true})
		time.Sleep(time.Minute)
		n.setConditions(0, func(_, _ string) bool { return true })
		members[0].SetMeta(Meta{Version: 9})
		time.Sleep(3 * time.Second) // exhausts the broadcast's retransmissions, but is too short for a suspicion
		n.setConditions(0, nil)
		waitUntil(t, 30*time.Second, "the new Meta.Version is reported", func(m *testMember) bool { return m.reported["broker-1"].Version == 9 }, members[1])
	})
}

func TestForgetStopsJoinAttempts(t *testing.T) {
	runWithFakeNetwork(t, func(t *testing.T, n *fakeNetwork) {
		first, h := n.startHost(1, Config{Name: "first", Known: []string{formatHostAddress(8)}})
		second, _ := n.startHost(2, Config{Name: "second", Join: []string{formatHostAddress(1)}})
		waitUntil(t, time.Second, "first reports second as alive", hasAliveCount(1), first)
		_ = second.Close()
		waitUntil(t, 0, "first reports second as dead", hasAliveCount(0), first)
		isAttemptingJoins := func() bool {
			time.Sleep(time.Minute)
			before := h.addSentBytes(0)
			time.Sleep(time.Minute)
			return h.addSentBytes(0) > before
		}
		first.Forget("never seen", formatHostAddress(8))
		if !isAttemptingJoins() {
			t.Error("no join attempts for a dead member that was not forgotten")
		}
		first.Forget("second")
		if isAttemptingJoins() {
			t.Error("join attempts continue after Forget")
		}
	})
}

func TestIdleRadioTraffic(t *testing.T) {
	runWithFakeNetwork(t, func(t *testing.T, n *fakeNetwork) {
		n.setConditions(300*time.Millisecond, nil)
		members, hosts := n.startCluster(30, Config{Radio: true, Key: make([]byte, 32)})
		r := rand.NewChaCha8([32]byte{})
		for i, m := range members { // the largest summaries, and incompressible
			summary := make([]byte, 450)
			_, _ = r.Read(summary)
			m.SetMeta(Meta{Address: formatHostAddress(i), Site: "harbour", StorageID: r.Uint64(), Summary: summary})
		}
		time.Sleep(time.Minute)
		sumSentBytes := func() (sum int) {
			for _, h := range hosts {
				sum += h.addSentBytes(0)
			}
			return sum
		}
		const period = 10 * time.Minute // includes one push/pull by each member
		before := sumSentBytes()
		time.Sleep(period)
		rate := float64(sumSentBytes()-before) / period.Seconds() / float64(len(hosts))
		t.Logf("an idle member sends %.0f B/s", rate)
		if rate >= 250 {
			t.Errorf("idle traffic = %.0f B/s, expected below 250 B/s", rate)
		}
	})
}
