package gossip

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// joinTarget is an address to join. memberlist never contacts a member that it has declared dead,
// so a partition would be permanent without these attempts.
type joinTarget struct {
	isSeed          bool // from Config.Join: retried indefinitely
	isKnown         bool // from Config.Known: retried until it responds
	isSelf          bool // resolves only to the local member
	isJoining       bool // an attempt is in progress
	nextAttemptTime time.Time
	backoff         time.Duration // 0 initially, and after a seed has responded
}

// addJoinTargets registers Config.Join and Config.Known. An address in both is a seed.
func (g *Gossip) addJoinTargets(seeds, known []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, address := range known {
		g.joinTargets[address] = &joinTarget{isKnown: true}
	}
	for _, address := range seeds {
		g.joinTargets[address] = &joinTarget{isSeed: true}
	}
}

// runJoinLoop starts a join attempt for each target when it is due, until g closes.
func (g *Gossip) runJoinLoop() {
	for pollInterval := minJoinBackoff; ; pollInterval = min(pollInterval+pollInterval/8, g.maxJoinBackoff/4) {
		for address, t := range g.claimDueTargets() {
			g.workers.Go(func() { g.attemptJoin(address, t) })
		}
		if !g.sleep(pollInterval) {
			return
		}
	}
}

// claimDueTargets adds a target for each dead member and removes obsolete targets. It returns the
// targets that are due, with isJoining set.
func (g *Gossip) claimDueTargets() map[string]*joinTarget {
	g.mu.Lock()
	defer g.mu.Unlock()
	deadAddresses, due := map[string]bool{}, map[string]*joinTarget{}
	for _, record := range g.brokers {
		if address := record.current.Gossip; address != "" && !record.current.Alive {
			deadAddresses[address] = true
			if g.joinTargets[address] == nil {
				g.joinTargets[address] = &joinTarget{}
			}
		}
	}
	for address, t := range g.joinTargets {
		switch {
		case t.isJoining:
		case !t.isSeed && !t.isKnown && !deadAddresses[address]:
			delete(g.joinTargets, address)
		case !time.Now().Before(t.nextAttemptTime):
			t.isJoining = true
			due[address] = t
		}
	}
	return due
}

// attemptJoin joins address once, and schedules the next attempt in t.
func (g *Gossip) attemptJoin(address string, t *joinTarget) {
	isSelf, err := g.joinAddress(address)
	isAlone := g.list.NumMembers() == 1 // if so, any response came from this member at another address

	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil && t.isSeed && t.backoff == 0 && g.ctx.Err() == nil {
		g.config.Logger.Info("cannot reach a seed; retrying", "seed", address, "error", err)
	}
	t.isJoining, t.isSelf = false, isSelf
	reached := err == nil && !isSelf && !isAlone
	if reached || g.areAllTargetsSelf() {
		t.isKnown = false
		g.hasJoined = true
		g.callbacksPending.notify()
	}
	if reached && t.isSeed && !g.hasOnlyDeadMemberAt(address) {
		t.backoff, t.nextAttemptTime = 0, time.Now().Add(g.listConfig.PushPullInterval)
		return
	}
	// Jitter keeps the two sides of a healed partition from all joining at once.
	t.backoff = min(max(2*t.backoff, minJoinBackoff), g.maxJoinBackoff)
	t.nextAttemptTime = time.Now().Add(t.backoff/2 + rand.N(t.backoff/2))
}

// joinAddress exchanges state with each host that address resolves to, unless that is redundant.
// It succeeds if any host is reached. isSelf is true if every host is the local member.
func (g *Gossip) joinAddress(address string) (isSelf bool, err error) {
	hosts, err := resolveAddress(g.ctx, address, DefaultPort)
	if err != nil {
		return false, err
	}
	hosts = slices.DeleteFunc(hosts, func(h netip.AddrPort) bool { return h.String() == g.self.Gossip })
	if len(hosts) == 0 {
		return true, nil
	}
	var wg sync.WaitGroup
	var reached atomic.Bool
	errs := make([]error, len(hosts))
	for i, host := range hosts {
		wg.Go(func() {
			if !g.isJoinRedundant(host.String()) {
				_, errs[i] = g.list.Join([]string{host.String()})
			}
			if errs[i] == nil {
				reached.Store(true)
			}
		})
	}
	wg.Wait()
	if reached.Load() {
		return false, nil
	}
	return false, unwrapFirstError(errs[0])
}

// unwrapFirstError returns the first error of the multierror in which memberlist wraps even a single error.
func unwrapFirstError(err error) error {
	if list, ok := err.(interface{ WrappedErrors() []error }); ok { // Join does not wrap it, so errors.AsType is unnecessary
		return list.WrappedErrors()[0]
	}
	return err
}

// isJoinRedundant reports whether address belongs to a live member and g has already joined. The first
// join is never redundant: gossip about a member does not include that member's full state.
func (g *Gossip) isJoinRedundant(address string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.hasJoined && g.hasMemberAt(address, true)
}

// hasOnlyDeadMemberAt reports whether address belongs to a dead member and to no live one. g.mu must be held.
func (g *Gossip) hasOnlyDeadMemberAt(address string) bool {
	return g.hasMemberAt(address, false) && !g.hasMemberAt(address, true)
}

// hasMemberAt reports whether a member with the given liveness has address. g.mu must be held.
func (g *Gossip) hasMemberAt(address string, alive bool) bool {
	for _, record := range g.brokers {
		if record.current.Gossip == address && record.current.Alive == alive {
			return true
		}
	}
	return false
}

// areAllTargetsSelf reports whether there is no other member to join. g.mu must be held.
func (g *Gossip) areAllTargetsSelf() bool {
	for _, t := range g.joinTargets {
		if !t.isSelf {
			return false
		}
	}
	return true
}

// retrySeedsNow makes the seeds whose last attempt succeeded due immediately, because a member
// that just died may be one of them at another address. g.mu must be held.
func (g *Gossip) retrySeedsNow() {
	for _, t := range g.joinTargets {
		if t.backoff == 0 {
			t.nextAttemptTime = time.Time{}
		}
	}
}

// Forget stops the attempts to rejoin the dead member called name, unless it is a seed. For a member
// that has not been seen since Start, pass its addresses from Config.Known as known. If the member
// rejoins on its own, it is reported normally.
func (g *Gossip) Forget(name string, known ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if record := g.brokers[name]; record != nil && len(record.live) == 0 {
		known = append(slices.Clip(known), record.current.Gossip)
		delete(g.brokers, name)
	}
	for _, address := range known {
		if t := g.joinTargets[address]; t != nil {
			t.isKnown = false
		}
	}
}
