package interest

import (
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// pendingConfirmation records that a peer has not confirmed some versions of a local subscription.
type pendingConfirmation struct {
	spec                      *Spec // the current version
	firstVersion, lastVersion uint64
	// readyAt is when the subscriber was sent Ready without this peer's confirmation, or 0.
	readyAt monotonic.Time
}

// Confirmation is the effect of a peer's Confirm on one local subscription.
type Confirmation struct {
	SubscriptionID uint64
	// IsComplete means that the peer now routes to the subscription's current version.
	IsComplete bool
	// IsLate means that the subscriber was sent Ready before this confirmation.
	IsLate bool
	// MayHaveMissedEvents means that between that Ready and now, the peer accepted an event of a selected type.
	MayHaveMissedEvents bool
}

// Advertise replicates a new local subscription, or a new version of one, and records which peers must confirm it.
func (r *Replicator) Advertise(spec *Spec) {
	r.advertiser.put(spec)
	for _, p := range r.peers {
		pending := p.unconfirmed[spec.Id]
		if version := r.advertiser.getRequiredVersion(p.watcher, spec); version != 0 {
			if pending == nil {
				pending = &pendingConfirmation{firstVersion: version}
				p.unconfirmed[spec.Id] = pending
			}
			pending.lastVersion = version
		}
		if pending != nil {
			pending.spec = spec
		}
		p.Activate()
	}
}

// Restore replicates a local subscription that was loaded from disk. It expects no confirmation; see [Peer.ExpectConfirmation].
func (r *Replicator) Restore(spec *Spec) { r.advertiser.put(spec) }

// Withdraw ends the replication of a local subscription.
func (r *Replicator) Withdraw(spec *Spec) {
	r.advertiser.remove(spec, r.config.Sequences.Allocate(1))
	for _, p := range r.peers {
		delete(p.unconfirmed, spec.Id)
		p.Activate()
	}
}

// ExpectConfirmation records that the peer has never confirmed a local subscription.
// readyAt is when its subscriber was first sent Ready, or 0.
func (p *Peer) ExpectConfirmation(spec *Spec, readyAt monotonic.Time) {
	p.unconfirmed[spec.Id] = &pendingConfirmation{spec: spec, firstVersion: spec.Id, lastVersion: spec.Version, readyAt: readyAt}
}

// IsUnconfirmed reports whether the peer has yet to confirm the current version of a local subscription.
func (p *Peer) IsUnconfirmed(subscriptionID uint64) bool { return p.unconfirmed[subscriptionID] != nil }

// HasUnconfirmed reports whether the peer has yet to confirm any local subscription.
func (p *Peer) HasUnconfirmed() bool { return len(p.unconfirmed) > 0 }

// HasConfirmedInSession reports whether the peer has sent a Confirm in the current session.
func (p *Peer) HasConfirmedInSession() bool { return p.watcher.confirmedVersion != 0 }

// RecordReady records that a subscriber is being sent Ready, although some peers may not have confirmed its subscription.
func (r *Replicator) RecordReady(now monotonic.Time, subscriptionID uint64) {
	for _, p := range r.peers {
		if pending := p.unconfirmed[subscriptionID]; pending != nil && pending.readyAt == 0 {
			pending.readyAt = now
		}
	}
}

// HandleConfirm applies the peer's Confirm, and returns its effect on each subscription that it covers, by ascending id.
func (p *Peer) HandleConfirm(now monotonic.Time, confirm *peerpb.Confirm) []Confirmation {
	p.watcher.confirmedVersion, p.watcher.isAwaitingConfirm = confirm.GetVersion(), false
	p.MarkConfirmed()
	var coveredIDs []uint64
	for id, pending := range p.unconfirmed {
		if pending.firstVersion <= confirm.GetVersion() {
			coveredIDs = append(coveredIDs, id)
		}
	}
	slices.Sort(coveredIDs)

	var accepted *acceptanceTimes // built only if a confirmation is late
	confirmations := make([]Confirmation, len(coveredIDs))
	for i, id := range coveredIDs {
		pending := p.unconfirmed[id]
		c := Confirmation{SubscriptionID: id, IsComplete: pending.lastVersion <= confirm.GetVersion(), IsLate: pending.readyAt != 0}
		if c.IsLate {
			if accepted == nil {
				accepted = p.convertAcceptanceTimes(now, confirm.GetAccepted())
			}
			c.MayHaveMissedEvents = accepted.hasAnySince(pending.readyAt, pending.spec)
		}
		if c.IsComplete {
			delete(p.unconfirmed, id)
		}
		confirmations[i] = c
	}
	return confirmations
}

// acceptanceTimes says when a peer last accepted an event that it routed without the subscriptions that it has just confirmed.
type acceptanceTimes struct {
	byName map[string]monotonic.Time // by type, or by a pattern that selects too many types to list
	types  TypeSet                   // the names that are types
}

// convertAcceptanceTimes maps the ages in a Confirm to this broker's clock. The message's time in transit
// makes them later than the truth, so an uncertain case gives a gap.
func (p *Peer) convertAcceptanceTimes(now monotonic.Time, accepted []*peerpb.Accepted) *acceptanceTimes {
	byName := map[string]monotonic.Time{}
	for _, a := range accepted {
		acceptedAt := now - monotonic.Time(a.GetAge())
		if a.GetEarlierIncarnation() && p.PreviousShutdownAt() != 0 {
			acceptedAt = p.PreviousShutdownAt() // it accepted nothing after its shutdown notice
		}
		byName[a.GetType()] = acceptedAt
	}
	types := slices.DeleteFunc(slices.Collect(maps.Keys(byName)), func(name string) bool { return event.CheckType(name) != nil })
	return &acceptanceTimes{byName, NewTypeSet(types...)}
}

// hasAnySince reports whether the peer accepted an event of a type that spec selects at or after since.
func (a *acceptanceTimes) hasAnySince(since monotonic.Time, spec *Spec) bool {
	if a.byName[spec.TypePattern.String()] >= since {
		return true
	}
	for eventType := range a.types.findMatches(spec.TypePattern) {
		if a.byName[eventType] >= since && spec.SelectsType(eventType) {
			return true
		}
	}
	return false
}
