package interest

import (
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/ibf"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

const (
	minSummaryCapacity = 16
	// maxGossipedCapacity is the summary capacity above which its encoding cannot fit in a gossip message.
	maxGossipedCapacity = 512
)

// advertiser holds this broker's subscriptions, and computes the Changes that each peer needs.
type advertiser struct {
	initialVersion, version uint64
	routingKeys             map[string]*routingKey
	unusedKeyCount          int // keys that are still in the summary, but have no subscription
	watchers                []*watcher

	summary         *ibf.Filter
	summaryCapacity int
	summaryVersion  uint64 // the version at which the summary last changed
}

type routingKey struct {
	addedAt uint64           // the version from which the summary contains the key
	specs   map[uint64]*Spec // by subscription id
}

// watcher tracks what one peer knows of this broker's subscriptions in the current session.
type watcher struct {
	watched TypeSet // the types whose subscriptions the peer is sent

	// The content of the next Changes.
	requestedTypes    []string
	changed           map[uint64]*Spec // by subscription id; nil for one that has ended
	addedKeys         []string
	needsWholeSummary bool
	needsLowWatermark bool

	sentVersion, confirmedVersion uint64
	isAwaitingConfirm             bool
	// The highest version that the peer may have been sent: in any session, and before this one.
	highestSent, highestSentEarlier uint64
}

func newAdvertiser(version uint64) *advertiser {
	a := &advertiser{initialVersion: version, version: version, routingKeys: map[string]*routingKey{}}
	a.rebuildSummary()
	return a
}

func (a *advertiser) addWatcher() *watcher {
	w := &watcher{highestSent: a.initialVersion} // an earlier incarnation may have sent any lower version
	w.reset()
	a.watchers = append(a.watchers, w)
	return w
}

// put adds a subscription, or replaces it with a new version.
func (a *advertiser) put(spec *Spec) {
	a.version = max(a.version, spec.Version)
	name := spec.TypePattern.RoutingKey()
	key := a.routingKeys[name]
	switch {
	case key == nil:
		key = &routingKey{addedAt: a.version, specs: map[uint64]*Spec{spec.Id: spec}}
		a.routingKeys[name] = key
		a.addToSummary(name)
	case len(key.specs) == 0:
		a.unusedKeyCount--
	}
	key.specs[spec.Id] = spec
	for _, w := range a.watchers {
		if w.isWatching(spec) {
			w.changed[spec.Id] = spec
		}
	}
}

// remove ends a subscription at version.
func (a *advertiser) remove(spec *Spec, version uint64) {
	a.version = version
	for _, w := range a.watchers {
		delete(w.changed, spec.Id)
		if spec.Id <= w.sentVersion && w.isWatching(spec) {
			w.changed[spec.Id] = nil
		}
	}
	key := a.routingKeys[spec.TypePattern.RoutingKey()]
	delete(key.specs, spec.Id)
	if len(key.specs) > 0 {
		return
	}
	key.specs = map[uint64]*Spec{} // frees the old map, which would not shrink
	// An unused key causes at most a needless watch, and saves a round trip if it is used again.
	a.unusedKeyCount++
	if a.unusedKeyCount > max(minSummaryCapacity, len(a.routingKeys)/2) {
		a.rebuildSummary()
	}
}

func (a *advertiser) addToSummary(key string) {
	if len(a.routingKeys) > a.summaryCapacity {
		a.rebuildSummary()
		return
	}
	a.summary.Add(key)
	a.summaryVersion = a.version
	for _, w := range a.watchers {
		if !w.needsWholeSummary {
			w.addedKeys = append(w.addedKeys, key)
		}
	}
}

// rebuildSummary drops the unused keys, and resizes the summary for the others.
func (a *advertiser) rebuildSummary() {
	maps.DeleteFunc(a.routingKeys, func(_ string, key *routingKey) bool { return len(key.specs) == 0 })
	a.unusedKeyCount, a.summaryCapacity = 0, max(minSummaryCapacity, len(a.routingKeys)*3/2)
	a.summary, a.summaryVersion = ibf.New(a.summaryCapacity), a.version
	for key := range a.routingKeys {
		a.summary.Add(key)
	}
	for _, w := range a.watchers {
		w.needsWholeSummary, w.addedKeys = true, nil
	}
}

// getRequiredVersion returns the version that a peer must confirm before it routes to spec, which was just put.
// It returns 0 if the peer needs nothing: it has the routing key, and publishes no type that spec selects.
func (a *advertiser) getRequiredVersion(w *watcher, spec *Spec) uint64 {
	if w.confirmedVersion == 0 || w.changed[spec.Id] != nil {
		return spec.Version
	}
	if addedAt := a.routingKeys[spec.TypePattern.RoutingKey()].addedAt; addedAt > w.confirmedVersion {
		return addedAt
	}
	return 0
}

// takeChanges returns the next message for a peer, or nil. Only one is unconfirmed at a time, and later changes
// are merged meanwhile, so a slow or unreachable peer costs no more memory than the subscriptions do.
func (a *advertiser) takeChanges(w *watcher) *peerpb.Changes {
	hasChanges := w.needsWholeSummary || w.needsLowWatermark || len(w.addedKeys)+len(w.requestedTypes)+len(w.changed) > 0
	if w.isAwaitingConfirm || !hasChanges {
		return nil
	}
	message := &peerpb.Changes{Version: a.version, Keys: w.addedKeys, Opened: w.requestedTypes, LowWatermarkRequested: w.needsLowWatermark}
	if w.needsWholeSummary {
		message.Summary = a.summary.Marshal()
	}
	a.openWatches(w)
	for _, id := range slices.Sorted(maps.Keys(w.changed)) {
		if spec := w.changed[id]; spec != nil {
			message.Added = append(message.Added, spec.Interest)
		} else {
			message.Removed = append(message.Removed, id)
		}
	}
	w.addedKeys, w.requestedTypes, w.changed = nil, nil, map[uint64]*Spec{}
	w.needsWholeSummary, w.needsLowWatermark = false, false
	w.sentVersion, w.highestSent, w.isAwaitingConfirm = a.version, a.version, true
	return message
}

// openWatches adds the subscriptions to w.requestedTypes to w.changed. It visits each subscription at most once.
func (a *advertiser) openWatches(w *watcher) {
	requested := NewTypeSet(w.requestedTypes...)
	for bucket := range requested {
		key := a.routingKeys[bucket]
		if key == nil {
			continue
		}
		for id, spec := range key.specs {
			if requested.hasMatch(spec.TypePattern) && !w.isWatching(spec) {
				w.changed[id] = spec
			}
		}
	}
	for _, eventType := range w.requestedTypes {
		w.watched.add(eventType)
	}
}

// reset starts a session, in which the peer knows nothing.
func (w *watcher) reset() {
	*w = watcher{
		watched: TypeSet{}, changed: map[uint64]*Spec{}, needsWholeSummary: true,
		highestSent: w.highestSent, highestSentEarlier: w.highestSent,
	}
}

func (w *watcher) isWatching(spec *Spec) bool { return w.watched.hasMatch(spec.TypePattern) }
