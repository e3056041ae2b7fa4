package sim

// This file is the model of the delivery guarantee. The record functions check each item as a
// subscriber receives it, and checkCompleteness checks the totals once the cluster is idle.

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// modelEvent is the model's record of one event.
type modelEvent struct {
	id        int // the index in scenario.events, and the attribute "id"
	publisher *publisher
	eventType string
	value     int // the attribute "v", which filters test
	header    event.Header

	sentAt      time.Duration // when the publisher first sent it
	committedAt time.Duration // when the origin last committed it
	respondedAt time.Duration // when the publisher received the response, or 0
	accepted    bool
	resent      bool
	// transitTime bounds, for an event with a TTL, the time that it spent in streams on its way to each broker.
	// Brokers cannot measure that time, so it does not count toward the TTL.
	transitTime map[*broker]time.Duration
}

func (e *modelEvent) origin() *broker { return e.publisher.broker }
func (e *modelEvent) key() eventKey   { return eventKey{e.eventType, e.header.Key} }
func (e *modelEvent) hasKey() bool    { return e.header.Key != "" }

func (e *modelEvent) String() string {
	return fmt.Sprintf("event %d (%s v=%d key=%q priority=%d ttl=%v origin=%s sent=%v responded=%v)",
		e.id, e.eventType, e.value, e.header.Key, e.header.Priority, e.header.TTL, e.origin().name, e.sentAt, e.respondedAt)
}

// recordTransit updates the transitTime of the events in rows, which have crossed hop.
func (s *scenario) recordTransit(hop direction, rows *event.Rows, transits transitTimes) {
	for _, rowIndex := range rows.All() {
		e := s.findEvent(rows, rowIndex)
		if e.header.TTL == 0 {
			continue
		}
		if e.transitTime == nil {
			e.transitTime = map[*broker]time.Duration{}
		}
		e.transitTime[hop.to] = max(e.transitTime[hop.to], e.transitTime[hop.from]+transits.findMaxSince(e.sentAt))
	}
}

// findEvent returns the event that a row encodes. It panics if the row is corrupt.
func (s *scenario) findEvent(rows *event.Rows, rowIndex uint32) *modelEvent {
	var decoded event.Event
	shape, row := rows.At(rowIndex)
	if err := row.Decode(shape, &decoded); err != nil {
		panic(fmt.Sprintf("cannot decode row %d: %v", rowIndex, err))
	}
	e := s.events[decoded.Get("id").Int()]
	if shape.Type() != e.eventType || decoded.Get("v").Int() != int64(e.value) || !bytes.Equal(decoded.Payload, e.header.Payload) {
		panic(fmt.Sprintf("row %d has a different type, value or payload than %v", rowIndex, e))
	}
	return e
}

// eventKey identifies the entity of which keyed events are versions.
type eventKey struct{ eventType, key string }

// orderingScope is a set of events that must arrive in the order of publication.
type orderingScope struct {
	publisher *publisher
	priority  event.Priority
	key       eventKey // set if order is guaranteed only within each key
}

// eventSource is one event type at one origin.
type eventSource struct {
	origin    *broker
	eventType string
}

// deliveryLog is what one subscriber has received.
type deliveryLog struct {
	deliveries       map[*modelEvent]delivery
	lastID           map[orderingScope]int
	firstLiveEventAt map[eventSource]time.Duration
	gaps             []receivedGap

	// For a subscription that tracks keys.
	visibleKeys     map[eventKey]*modelEvent // the current version of each key that has not left
	newestVersionID map[eventKey]int         // also of keys that have left
}

type delivery struct {
	receivedAt        time.Duration // of the last copy
	possibleDuplicate bool          // any copy had that flag
}

type receivedGap struct {
	*pb.Gap
	receivedAt time.Duration
}

func newDeliveryLog() deliveryLog {
	return deliveryLog{
		deliveries: map[*modelEvent]delivery{}, lastID: map[orderingScope]int{}, firstLiveEventAt: map[eventSource]time.Duration{},
		visibleKeys: map[eventKey]*modelEvent{}, newestVersionID: map[eventKey]int{},
	}
}

func (l *deliveryLog) hasReceived(e *modelEvent) bool {
	_, received := l.deliveries[e]
	return received
}

func (s *subscriber) tracksKeys() bool { return s.request.GetSnapshot() || s.request.GetTransitions() }

// maySkipForNewer reports whether the subscription may receive a newer version of e's key instead of e.
func (s *subscriber) maySkipForNewer(e *modelEvent) bool {
	return e.hasKey() && (s.tracksKeys() || s.request.GetLatest())
}

// hasAmbiguousOrder reports whether brokers may misorder e among versions with the same time. A crash can
// roll back an origin's keyed state, and a wipe resets its sequence; then only observation times order versions.
func (s *subscriber) hasAmbiguousOrder(e *modelEvent) bool {
	return s.features.equalTimes && e.origin().hasCrashed && s.maySkipForNewer(e) && (s.tracksKeys() || s.faults.wipes)
}

// matchesAnyFilter reports whether e matches the pattern and any filter that the subscriber has had.
func (s *subscriber) matchesAnyFilter(e *modelEvent) bool {
	return s.pattern.Matches(e.eventType) && slices.ContainsFunc(s.filters, func(f *filter) bool { return f.matches(e) })
}

// recordNotice checks and records an item that is neither Ready nor a run of events.
func (s *subscriber) recordNotice(item *pb.Item) {
	if gap := item.GetGap(); gap != nil {
		s.gaps = append(s.gaps, receivedGap{gap, s.now})
		if !s.isGapPossible(gap.GetReason()) {
			s.reportViolation("%s received a gap that no fault of the scenario can cause: %v", s.name, gap)
		}
	}
	if left := item.GetLeft(); left != nil {
		key := eventKey{left.GetType(), left.GetKey()}
		if s.visibleKeys[key] == nil && len(s.gaps) == 0 {
			s.reportViolation("%s received Left for %v, which was not visible", s.name, key)
		}
		delete(s.visibleKeys, key)
	}
}

// isGapPossible reports whether the scenario has a feature or fault that can cause a gap with that reason.
func (s *subscriber) isGapPossible(reason string) bool {
	durable := s.request.GetDurable() != ""
	switch reason {
	case "unconfirmed":
		return true
	case "expired":
		return s.features.ttls
	case "overflow":
		return s.features.smallQuotas
	case "wiped":
		return s.faults.wipes
	case "forgotten":
		return s.faults.forgets
	case "crash":
		return s.faults.crashes && (!durable || s.features.smallQuotas)
	case "restart":
		return s.tracksKeys() && (s.faults.crashes || s.faults.stops)
	case "reconnect":
		return s.faults.wipes || !durable && (s.faults.crashes || s.faults.reconnects)
	}
	return false
}

// recordEvent checks and records the delivery of e as part of run.
func (s *subscriber) recordEvent(e *modelEvent, run *pb.Run) {
	previous, repeated := s.deliveries[e]
	possibleDuplicate := previous.possibleDuplicate || run.GetPossibleDuplicate()
	s.deliveries[e] = delivery{s.now, possibleDuplicate}
	if !s.matchesAnyFilter(e) || run.GetOrigin() != e.origin().name {
		s.reportViolation("%s received %v with origin %s, which matches none of its filters or has the wrong origin", s.name, e, run.GetOrigin())
	}
	if run.GetPossibleDuplicate() && !e.resent && !s.faults.crashes && !s.faults.wipes {
		s.reportViolation("%s received %v as a possible duplicate, with no resend, crash or wipe", s.name, e)
	}
	if age := s.now - e.committedAt; e.header.TTL != 0 && !s.faults.clockSteps && age > e.header.TTL+e.transitTime[s.broker] {
		s.reportViolation("%s received %v at age %v, after its TTL", s.name, e, age)
	}
	if source := (eventSource{e.origin(), e.eventType}); s.firstLiveEventAt[source] == 0 && !run.GetSnapshot() {
		s.firstLiveEventAt[source] = s.now
	}
	// A subscription that was created again, or that repeats its snapshot, may receive old events again.
	restarted := slices.ContainsFunc(s.gaps, func(g receivedGap) bool { return g.GetReason() == "reconnect" || s.tracksKeys() })
	if s.tracksKeys() && e.hasKey() {
		if !restarted && !possibleDuplicate && !s.hasAmbiguousOrder(e) {
			s.checkVersion(e, run)
		}
		s.newestVersionID[e.key()], s.visibleKeys[e.key()] = e.id, e
		return
	}
	if possibleDuplicate {
		return
	}
	if repeated && !restarted {
		s.reportViolation("%s received %v twice", s.name, e)
	}
	scope := orderingScope{publisher: e.publisher, priority: e.header.Priority}
	if s.maySkipForNewer(e) {
		scope.key = e.key()
	}
	if lastID := s.lastID[scope]; e.id < lastID && !restarted && !s.hasAmbiguousOrder(e) && !s.mayHaveBeenPromoted(scope, lastID) {
		s.reportViolation("%s received %v after event %d", s.name, e, lastID)
	}
	s.lastID[scope] = e.id
}

// mayHaveBeenPromoted reports whether the event with that id may have replaced an earlier version
// in a higher priority queue than scope's, and so have overtaken the events of scope.
func (s *subscriber) mayHaveBeenPromoted(scope orderingScope, id int) bool {
	return slices.ContainsFunc(s.events[:id], func(e *modelEvent) bool {
		return e.key() == scope.key && e.header.Priority > scope.priority
	})
}

// checkVersion checks that e is newer than the visible version of its key, and that run's Entered flag is correct.
func (s *subscriber) checkVersion(e *modelEvent, run *pb.Run) {
	visible := s.visibleKeys[e.key()] != nil
	if newestID, known := s.newestVersionID[e.key()]; known && (e.id < newestID || e.id == newestID && visible) {
		s.reportViolation("%s received %v, which is not newer than event %d of the same key", s.name, e, newestID)
	}
	if s.request.GetTransitions() && run.GetEntered() == visible {
		s.reportViolation("%s received %v with entered=%t, expected %t", s.name, e, run.GetEntered(), !visible)
	}
}

// isGuaranteed reports whether the subscriber must receive e or a gap for it.
func (s *subscriber) isGuaranteed(e *modelEvent) bool {
	// A broker cannot report the loss of a wiped disk if it never knew that disk's broker.
	if !e.accepted || !s.pattern.Matches(e.eventType) || e.sentAt < s.broker.wipedUnseenAt[e.origin()] {
		return false
	}
	inForce := -1 // the index of the last filter confirmed before e was sent
	for i, f := range s.filters {
		if f.confirmedAt != 0 && f.confirmedAt < e.sentAt {
			inForce = i
		}
	}
	if inForce < 0 {
		return false
	}
	// An origin that does not know the subscription yet retains e unfiltered, and may apply any later
	// filter. An origin that knows it matches e at once, so filters requested after the response do not count.
	since := s.firstLiveEventAt[eventSource{e.origin(), e.eventType}]
	matchedAtOnce := !s.faults.hasOutages() && since != 0 && since < e.sentAt && !s.maySkipForNewer(e)
	return !slices.ContainsFunc(s.filters[inForce:], func(f *filter) bool {
		return !f.matches(e) && (!matchedAtOnce || f.requestedAt <= e.respondedAt)
	})
}

// isCoveredByUncountedGap reports whether a gap of unknown size may account for e.
func (s *subscriber) isCoveredByUncountedGap(e *modelEvent) bool {
	return slices.ContainsFunc(s.gaps, func(g receivedGap) bool {
		return g.GetLost() == 0 && g.receivedAt > e.sentAt && (g.GetBroker() == e.origin().name || g.GetBroker() == s.broker.name)
	})
}

// checkCompleteness checks that every guaranteed event was delivered or counted in a gap,
// and that gaps count no more events than were undelivered. The cluster must be idle.
func (s *subscriber) checkCompleteness() {
	countedInGaps := 0
	for _, g := range s.gaps {
		countedInGaps += int(g.GetLost())
	}
	newest := map[eventKey]*modelEvent{}
	for _, e := range s.events {
		if e.hasKey() {
			newest[e.key()] = e
		}
	}
	var missing []*modelEvent
	undeliveredCount := 0
	for _, e := range s.events {
		received := s.hasReceived(e)
		if (!received || e.resent) && s.matchesAnyFilter(e) {
			undeliveredCount++
		}
		superseded := s.maySkipForNewer(e) && (newest[e.key()] != e || e.header.Delete && s.tracksKeys())
		if !received && !superseded && !s.hasAmbiguousOrder(e) && s.isGuaranteed(e) && !s.isCoveredByUncountedGap(e) {
			missing = append(missing, e)
		}
	}
	if len(missing) > countedInGaps {
		s.reportViolation("%s at %s is missing %d events, but its gaps count %d; the first is %v", s.name, s.broker.name, len(missing), countedInGaps, missing[0])
	}
	if countedInGaps > undeliveredCount && !s.tracksKeys() && !s.faults.crashes {
		s.reportViolation("%s has gaps that count %d events, but only %d are undelivered", s.name, countedInGaps, undeliveredCount)
	}
	if s.request.GetTransitions() && len(s.gaps) == 0 {
		s.checkVisibleKeys(newest)
	}
}

// checkVisibleKeys checks that each key is visible in its newest version if that matches, and otherwise
// not visible. Without a snapshot, a matching key need not be visible.
func (s *subscriber) checkVisibleKeys(newest map[eventKey]*modelEvent) {
	for _, e := range s.events {
		if newest[e.key()] != e || !e.accepted || e.origin().hasCrashed {
			continue
		}
		var expected *modelEvent
		if !e.header.Delete && s.pattern.Matches(e.eventType) && s.currentFilter().matches(e) {
			expected = e
		}
		if actual := s.visibleKeys[e.key()]; actual != expected && (actual != nil || s.request.GetSnapshot()) {
			s.reportViolation("%s at %s has %v visible, but the newest version is %v", s.name, s.broker.name, actual, e)
		}
	}
}
