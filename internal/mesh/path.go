package mesh

import (
	"cmp"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
)

// Timers are the timeouts that depend on the kind of network.
type Timers struct {
	// MinAckTimeout is the shortest time to wait for an acknowledgement before retransmitting.
	MinAckTimeout time.Duration
	// MaxProbeInterval is the longest time between two probes of an unreachable peer.
	MaxProbeInterval time.Duration
	// ReadyTimeout is the longest time that a new subscription waits for a peer to confirm it.
	ReadyTimeout time.Duration
}

// The timers for wired networks, and for links with a low rate and a long delay.
var (
	WiredTimers = Timers{MinAckTimeout: time.Second, MaxProbeInterval: 4 * time.Second, ReadyTimeout: 10 * time.Second}
	RadioTimers = Timers{MinAckTimeout: 3 * time.Second, MaxProbeInterval: 30 * time.Second, ReadyTimeout: 20 * time.Second}
)

// treeExclusionTime is how long a peer is sent its own copies, outside trees, after a packet for it was lost.
const treeExclusionTime = 10 * time.Second

// PathState says how a peer is reached. It depends only on the peer's replies, not on gossip.
type PathState int

// The states of a path.
const (
	PathDown    PathState = iota // no probe has been answered since the path failed
	PathDirect                   // over the peer's own link
	PathRelayed                  // through one other broker, while the direct link is still probed
)

// Path is the route to one peer, together with what routing needs to know about that peer.
type Path struct {
	name          string
	site          string
	declinesRelay bool
	timers        *Timers

	state        PathState
	relay        string // set in PathRelayed
	timeoutCount int    // consecutive acknowledgement timeouts
	probeCount   int
	nextProbeAt  monotonic.Time

	excludedFromTreesUntil monotonic.Time
}

// Name returns the peer's broker name.
func (p *Path) Name() string { return p.name }

// Site returns the peer's site, or "".
func (p *Path) Site() string { return p.site }

// State returns the state of the path.
func (p *Path) State() PathState { return p.state }

// Relay returns the broker that forwards to the peer, or "" unless the state is PathRelayed.
func (p *Path) Relay() string { return p.relay }

// NextHop returns the neighbor to which the peer's packets are sent.
func (p *Path) NextHop() string { return cmp.Or(p.relay, p.name) }

// Configure sets the peer's site, and whether it must not be asked to forward.
func (p *Path) Configure(site string, declinesRelay bool) {
	p.site, p.declinesRelay = site, declinesRelay
}

// MarkUp records that the peer answered a probe that was sent through neighbor. A working path
// is replaced only by the direct one.
func (p *Path) MarkUp(neighbor string) {
	switch {
	case neighbor == p.name:
		p.state, p.relay = PathDirect, ""
	case p.state == PathDown:
		p.state, p.relay = PathRelayed, neighbor
	}
}

// MarkDown abandons the path, and makes a probe due at once.
func (p *Path) MarkDown() {
	p.state, p.relay = PathDown, ""
	p.timeoutCount, p.probeCount, p.nextProbeAt = 0, 0, 0
}

// ComputeAckTimeout returns how long to wait for an acknowledgement. It doubles with each consecutive timeout.
func (p *Path) ComputeAckTimeout(rtt time.Duration) time.Duration {
	return max(p.timers.MinAckTimeout, min(4*rtt, p.timers.MaxProbeInterval)) << p.timeoutCount
}

// RecordProgress records that the peer acknowledged something new.
func (p *Path) RecordProgress() { p.timeoutCount = 0 }

// RecordTimeout records an acknowledgement timeout, and reports whether the path should be abandoned,
// which is at the second in a row.
func (p *Path) RecordTimeout() bool {
	p.timeoutCount++
	return p.timeoutCount > 1
}

// RecordLoss records that events for the peer did not arrive. A relay may be the cause,
// so the peer is excluded from trees for treeExclusionTime.
func (p *Path) RecordLoss(now monotonic.Time) { p.excludedFromTreesUntil = now + treeExclusionTime }

// CanJoinTree reports whether the peer may be a member of a tree.
func (p *Path) CanJoinTree(now monotonic.Time) bool {
	return p.state == PathDirect && p.timeoutCount == 0 && now >= p.excludedFromTreesUntil
}

// ExpediteProbe schedules the next probe soon if the path is down. Call it on a sign that the peer is back.
func (p *Path) ExpediteProbe(now monotonic.Time) {
	if p.state == PathDown {
		p.nextProbeAt = min(p.nextProbeAt, now+p.timers.MinAckTimeout/10)
	}
}

// StartProbe reports whether a probe is due, and if so schedules the next with exponential backoff.
// attempt is the number of earlier probes since the path last failed.
func (p *Path) StartProbe(now monotonic.Time) (attempt int, isDue bool) {
	if p.state == PathDirect || now < p.nextProbeAt {
		return 0, false
	}
	attempt = p.probeCount
	p.probeCount++
	p.nextProbeAt = now + min(p.timers.MinAckTimeout/2<<min(attempt, 8), p.timers.MaxProbeInterval)
	return attempt, true
}
