package mesh

import (
	"slices"
	"testing"
	"time"
)

func newPeer() *Path { return newRouter("a").AddPath("b") }

func TestWorkingPathIsReplacedOnlyByTheDirectOne(t *testing.T) {
	p := newPeer()
	for _, step := range []struct {
		neighbor, expectedNextHop string
		expectedState             PathState
	}{{"c", "c", PathRelayed}, {"d", "c", PathRelayed}, {"b", "b", PathDirect}, {"c", "b", PathDirect}} {
		p.MarkUp(step.neighbor)
		if p.State() != step.expectedState || p.NextHop() != step.expectedNextHop {
			t.Fatalf("State = %d and NextHop = %q, expected %+v", p.State(), p.NextHop(), step)
		}
	}
}

func TestAckTimeoutIsFourRTTsWithinTheTimers(t *testing.T) {
	for rtt, expected := range map[time.Duration]time.Duration{
		0: WiredTimers.MinAckTimeout, 500 * time.Millisecond: 2 * time.Second, time.Minute: WiredTimers.MaxProbeInterval,
	} {
		if actual := newPeer().ComputeAckTimeout(rtt); actual != expected {
			t.Errorf("ComputeAckTimeout(%v) = %v, expected %v", rtt, actual, expected)
		}
	}
}

func TestOnlyConsecutiveTimeoutsAbandonThePath(t *testing.T) {
	p := newPeer()
	p.RecordTimeout()
	if actual := p.ComputeAckTimeout(0); actual != 2*WiredTimers.MinAckTimeout {
		t.Errorf("ComputeAckTimeout = %v after a timeout, expected %v", actual, 2*WiredTimers.MinAckTimeout)
	}
	p.RecordProgress()
	if first, second := p.RecordTimeout(), p.RecordTimeout(); first || !second {
		t.Errorf("RecordTimeout = %t and then %t, expected false and true", first, second)
	}
}

func TestProbesBackOffUntilExpedited(t *testing.T) {
	p := newPeer()
	var actual []float64
	for now := time.Duration(0); now <= 12*time.Second; now += 100 * time.Millisecond {
		if now == 8*time.Second {
			p.ExpediteProbe(now)
		}
		if _, isDue := p.StartProbe(now); isDue {
			actual = append(actual, now.Seconds())
		}
	}
	if expected := []float64{0, 0.5, 1.5, 3.5, 7.5, 8.1}; !slices.Equal(actual, expected) {
		t.Errorf("probes at %v s, expected %v", actual, expected)
	}
	p.MarkUp("b")
	if _, isDue := p.StartProbe(time.Hour); isDue {
		t.Error("a probe is due on a direct path")
	}
}

func TestOnlyADirectPeerWithoutRecentLossCanJoinATree(t *testing.T) {
	p := newPeer()
	expect := func(condition string, now time.Duration, expected bool) {
		t.Helper()
		if actual := p.CanJoinTree(now); actual != expected {
			t.Errorf("%s: CanJoinTree = %t, expected %t", condition, actual, expected)
		}
	}
	p.MarkUp("c")
	expect("relayed", 0, false)
	p.MarkUp("b")
	expect("direct", 0, true)
	p.RecordLoss(0)
	expect("recent loss", treeExclusionTime-1, false)
	expect("old loss", treeExclusionTime, true)
	p.RecordTimeout()
	expect("timeout", treeExclusionTime, false)
}
