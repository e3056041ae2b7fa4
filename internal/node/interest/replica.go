package interest

import (
	"errors"
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/ibf"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
)

// MinVersion is below the interest version of every subscription. It labels the rows for a peer whose [Replica.Version]
// is still 0, because only its gossiped summary has arrived. A label of 0 would mean that the rows are unfiltered.
const MinVersion = 1

// maxAffectedTypes limits the types that a Confirm lists for one pattern, so that subscribing takes no longer with more types.
const maxAffectedTypes = 256

// RemoteSubscription is a peer's subscription, as this broker matches it.
type RemoteSubscription struct {
	*Spec
	Peer *Peer
	// Ordinal is the peer's [Replica.LearnedCount] just after this subscription was added.
	Ordinal uint64
	handle  match.Handle[*RemoteSubscription]
}

// replicaState says how far a Replica can be trusted.
type replicaState int

const (
	replicaAwaitingChanges replicaState = iota // it may be out of date, so all events are queued unfiltered
	replicaTimedOut                            // no Changes came within StaleTimeout, so it is used as it is
	replicaCurrent                             // Changes have arrived in this session
)

// Replica is this broker's copy of one peer's subscriptions, to the types that this broker publishes. It is stored on disk.
type Replica struct {
	replicator *Replicator
	peer       *Peer
	diskID     uint64 // part of the key of each record

	state        replicaState
	version      uint64 // of the last Changes
	learnedCount uint64

	summary         *ibf.Filter
	gossipedSummary *ibf.Filter // nil if the summary at gossipedVersion was too large for gossip
	gossipedVersion uint64

	isWatchOpen    map[string]bool // by type; false from the request until the peer's subscriptions arrive
	watched        TypeSet         // the keys of isWatchOpen
	pendingWatches map[string]struct{}
	nextRequest    *peerpb.Watch

	subscriptions map[uint64]*RemoteSubscription
	tracking      map[uint64]*RemoteSubscription   // those with TracksKeys
	updated       map[uint64]*RemoteSubscription   // those that have changed since they were created
	latestCount   int                              // those with Latest
	patternCounts map[string]map[match.Pattern]int // by routing key
}

func newReplica(replicator *Replicator, peer *Peer, diskID uint64) *Replica {
	return &Replica{
		replicator: replicator, peer: peer, diskID: diskID,
		isWatchOpen: map[string]bool{}, watched: TypeSet{}, pendingWatches: map[string]struct{}{},
		subscriptions: map[uint64]*RemoteSubscription{}, tracking: map[uint64]*RemoteSubscription{},
		updated: map[uint64]*RemoteSubscription{}, patternCounts: map[string]map[match.Pattern]int{},
	}
}

func (r *Replica) load(disk storage.Reader) error {
	return errors.Join(
		storage.LoadMessages(disk, storage.PrefixPeerSummary.Key(r.diskID), func(_ []byte, record *peerpb.Changes) error {
			r.version = record.GetVersion()
			return r.replaceSummary(record.GetSummary())
		}),
		storage.LoadRecords(disk, storage.PrefixPeerWatch.Key(r.diskID), func(key, value []byte) error {
			r.setWatch(storage.ParseKeyName(key, 1), slices.Equal(value, []byte{1}))
			return nil
		}),
		storage.LoadMessages(disk, storage.PrefixPeerInterest.Key(r.diskID), func(_ []byte, record *peerpb.Interest) error {
			r.addSubscription(record)
			return nil
		}))
}

// Version returns the peer's interest version that the replica reflects, or 0.
func (r *Replica) Version() uint64 { return r.version }

// LearnedCount returns how many subscriptions have been added. One counts again when it changes, and in each session.
func (r *Replica) LearnedCount() uint64 { return r.learnedCount }

// Find returns the subscription with an id, or nil.
func (r *Replica) Find(id uint64) *RemoteSubscription { return r.subscriptions[id] }

// ListSubscriptions returns the subscriptions by ascending id.
func (r *Replica) ListSubscriptions() []*RemoteSubscription {
	all := make([]*RemoteSubscription, 0, len(r.subscriptions))
	for _, id := range slices.Sorted(maps.Keys(r.subscriptions)) {
		all = append(all, r.subscriptions[id])
	}
	return all
}

// Tracking returns the subscriptions that track keys, by id. The caller must not modify the map.
func (r *Replica) Tracking() map[uint64]*RemoteSubscription { return r.tracking }

// Updated returns the subscriptions that have changed since they were created, by id. The caller must not modify the map.
func (r *Replica) Updated() map[uint64]*RemoteSubscription { return r.updated }

// IsUnknown reports whether the replica may lack subscriptions to eventType, so that its events must be queued unfiltered.
func (r *Replica) IsUnknown(eventType string) bool {
	if isOpen, isWatched := r.isWatchOpen[eventType]; isWatched && !isOpen || r.state == replicaAwaitingChanges {
		return true
	}
	if r.gossipedVersion > r.version {
		return r.gossipedSummary == nil
	}
	return r.summary == nil
}

// IsWatchOpen reports whether the peer has sent its subscriptions to eventType in this session, or before this broker restarted.
func (r *Replica) IsWatchOpen(eventType string) bool { return r.isWatchOpen[eventType] }

// ListWatchedTypes returns the sorted types whose watch is open or requested.
func (r *Replica) ListWatchedTypes() []string { return slices.Sorted(maps.Keys(r.isWatchOpen)) }

// watchIfInSummary requests a watch for a published type if the peer's summary has one of its routing keys, and reports whether it did.
func (r *Replica) watchIfInSummary(eventType string) bool {
	if _, isWatched := r.isWatchOpen[eventType]; isWatched {
		return false
	}
	for key := range match.EnumerateRoutingKeys(eventType) {
		isInGossip := r.gossipedVersion > r.version && r.gossipedSummary != nil && r.gossipedSummary.Has(key)
		if isInGossip || r.summary != nil && r.summary.Has(key) {
			r.replicator.summaryHitCount++
			r.requestWatch(eventType)
			return true
		}
	}
	return false
}

func (r *Replica) requestWatch(eventType string) {
	r.saveWatch(eventType, false)
	request := r.getNextRequest()
	request.Types = append(request.Types, eventType)
}

func (r *Replica) getNextRequest() *peerpb.Watch {
	if r.nextRequest == nil {
		r.nextRequest = new(peerpb.Watch)
	}
	return r.nextRequest
}

func (r *Replica) setWatch(eventType string, isOpen bool) {
	r.isWatchOpen[eventType] = isOpen
	r.watched.add(eventType)
	if isOpen {
		delete(r.pendingWatches, eventType)
	} else {
		r.pendingWatches[eventType] = struct{}{}
	}
}

func (r *Replica) saveWatch(eventType string, isOpen bool) {
	r.setWatch(eventType, isOpen)
	value := []byte{0}
	if isOpen {
		value[0] = 1
	}
	r.replicator.config.Journal.Put(storage.PrefixPeerWatch.NamedKey(eventType, r.diskID), value)
}

// endWatches stops watching types that this broker has stopped publishing, and drops the subscriptions that only they needed.
func (r *Replica) endWatches(types []string) {
	previousCount := len(r.isWatchOpen)
	for _, eventType := range types {
		if _, isWatched := r.isWatchOpen[eventType]; !isWatched {
			continue
		}
		delete(r.isWatchOpen, eventType)
		delete(r.pendingWatches, eventType)
		r.watched.remove(eventType)
		r.replicator.config.Journal.Delete(storage.PrefixPeerWatch.NamedKey(eventType, r.diskID))
		request := r.getNextRequest()
		request.Ended = append(request.Ended, eventType)
	}
	if len(r.isWatchOpen) == previousCount {
		return
	}
	for _, subscription := range r.ListSubscriptions() {
		if !r.watched.hasMatch(subscription.TypePattern) {
			r.removeSubscription(subscription.Id)
		}
	}
}

// reset starts a session, in which the peer sends all its subscriptions again. If it was wiped, its versions start again too.
func (r *Replica) reset(wasWiped bool) {
	r.state, r.nextRequest = replicaAwaitingChanges, nil
	for _, subscription := range r.ListSubscriptions() {
		r.removeSubscription(subscription.Id)
	}
	for _, eventType := range r.ListWatchedTypes() {
		r.requestWatch(eventType)
	}
	if wasWiped {
		r.version, r.gossipedVersion, r.summary = 0, 0, nil
		r.replicator.config.Journal.Delete(storage.PrefixPeerSummary.Key(r.diskID))
	}
}

// apply updates the replica. It returns the sorted types for which the peer may now have more subscriptions.
// A pattern that selects more than maxAffectedTypes is listed instead of its types.
func (r *Replica) apply(changes *peerpb.Changes) (affected []string) {
	isFirstInSession := r.state != replicaCurrent
	r.version, r.state = changes.GetVersion(), replicaCurrent
	r.applySummary(changes)
	for _, id := range changes.GetRemoved() {
		r.removeSubscription(id)
	}
	// The key is the peer's text, which the peer looks for in the Confirm. The value differs for a spec that cannot be parsed.
	addedPatterns := map[string]match.Pattern{}
	for _, added := range changes.GetAdded() {
		r.removeSubscription(added.GetId())
		addedPatterns[added.GetPattern()] = r.addSubscription(added).TypePattern
		r.replicator.config.Journal.PutMessage(storage.PrefixPeerInterest.Key(r.diskID, added.GetId()), added)
	}
	// Gossip may have caused a watch request before these changes arrived, so every pending watch counts as affected.
	affected = slices.Collect(maps.Keys(r.pendingWatches))
	r.openWatches(changes.GetOpened())
	if isFirstInSession {
		return r.ListWatchedTypes()
	}
	for text, pattern := range addedPatterns {
		previousLength := len(affected)
		for eventType := range r.watched.findMatches(pattern) {
			affected = append(affected, eventType)
			if len(affected) > previousLength+maxAffectedTypes {
				affected = append(affected[:previousLength], text)
				break
			}
		}
	}
	slices.Sort(affected)
	return slices.Compact(affected)
}

// applySummary updates and stores the summary, and requests watches for the published types that it newly contains.
func (r *Replica) applySummary(changes *peerpb.Changes) {
	if r.replaceSummary(changes.GetSummary()) == nil && r.summary != nil {
		for _, key := range changes.GetKeys() {
			r.summary.Add(key)
		}
	}
	record := &peerpb.Changes{Version: r.version}
	if r.summary != nil {
		record.Summary = r.summary.Marshal()
	}
	r.replicator.config.Journal.PutMessage(storage.PrefixPeerSummary.Key(r.diskID), record)

	newKeys := changes.GetKeys()
	if len(changes.GetSummary()) > 0 {
		newKeys = []string{""}
	}
	for _, key := range newKeys {
		r.watchPublishedTypes(key)
	}
}

// watchPublishedTypes calls watchIfInSummary for each published type that has routingKey.
func (r *Replica) watchPublishedTypes(routingKey string) {
	for _, eventType := range r.replicator.typeSet.listByRoutingKey(routingKey) {
		r.watchIfInSummary(eventType)
	}
}

func (r *Replica) replaceSummary(encoded []byte) (err error) {
	if len(encoded) > 0 {
		r.summary, err = ibf.Unmarshal(encoded)
	}
	return err
}

func (r *Replica) openWatches(types []string) {
	for _, eventType := range types {
		if _, isWatched := r.isWatchOpen[eventType]; isWatched {
			r.saveWatch(eventType, true)
			if !r.hasSubscriptionTo(eventType) {
				r.replicator.summaryFalseHitCount++
			}
		}
	}
	if len(r.pendingWatches) == 0 {
		r.pendingWatches = map[string]struct{}{} // an emptied map keeps its size, and is slow to iterate
	}
}

func (r *Replica) hasSubscriptionTo(eventType string) bool {
	for key := range match.EnumerateRoutingKeys(eventType) {
		for pattern := range r.patternCounts[key] {
			if pattern.Matches(eventType) {
				return true
			}
		}
	}
	return false
}

func (r *Replica) addSubscription(message *peerpb.Interest) *RemoteSubscription {
	spec, err := ParseSpec(message, nil)
	if err != nil {
		spec = newMatchAllSpec(message)
	}
	r.learnedCount++
	subscription := &RemoteSubscription{Spec: spec, Peer: r.peer, Ordinal: r.learnedCount}
	subscription.handle = r.replicator.remoteIndex.Add(spec.TypePattern, spec.CompiledFilter, subscription)
	r.subscriptions[spec.Id] = subscription
	r.adjustPatternCount(spec.TypePattern, +1)
	if spec.Latest {
		r.latestCount++
	}
	if spec.TracksKeys {
		r.tracking[spec.Id] = subscription
	}
	if spec.Version != spec.Id {
		r.updated[spec.Id] = subscription
	}
	return subscription
}

func (r *Replica) removeSubscription(id uint64) {
	subscription := r.subscriptions[id]
	if subscription == nil {
		return
	}
	r.replicator.remoteIndex.Remove(subscription.handle)
	r.adjustPatternCount(subscription.TypePattern, -1)
	if subscription.Latest {
		r.latestCount--
	}
	delete(r.subscriptions, id)
	delete(r.tracking, id)
	delete(r.updated, id)
	r.replicator.config.Journal.Delete(storage.PrefixPeerInterest.Key(r.diskID, id))
}

func (r *Replica) adjustPatternCount(pattern match.Pattern, delta int) {
	counts := r.patternCounts[pattern.RoutingKey()]
	if counts == nil {
		counts = map[match.Pattern]int{}
		r.patternCounts[pattern.RoutingKey()] = counts
	}
	counts[pattern] += delta
	if counts[pattern] == 0 {
		delete(counts, pattern)
	}
	if len(counts) == 0 {
		delete(r.patternCounts, pattern.RoutingKey())
	}
}
