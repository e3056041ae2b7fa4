package sim

// These tests check that a subscriber ends with the newest version of a key. They use these terms:
//
//   - An event is unfiltered if its origin queued it for a peer before it knew the peer's subscriptions
//     for that type, as happens to the first events of each type. It is filtered when its turn comes.
//   - An event is conflated if it waits outside the priority queue, where a newer version can replace it.
//     It gets a new sequence when it enters the queue.
//   - A plain subscription has no latest, snapshot or transitions option. Its events cannot be conflated.
//   - A correction is the newest version of a key, sent because a peer may have only an older one.

import (
	"fmt"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Event values, relative to a key-tracking subscription for 0 to 50 and a plain subscription for 90 to 100.
const (
	insideFilter  = 10
	outsideFilter = 60
	plainOnly     = 95
	unmatched     = 200 // also outside a subscription for 0 to 100
)

var keyTrackingRequests = map[string]*pb.SubscribeRequest{
	"snapshot":           {Snapshot: true, Transitions: true},
	"transitions":        {Transitions: true},
	"latest transitions": {Transitions: true, Latest: true},
}

// subscribePlain connects a plain subscriber to the remote broker, which matches plainOnly.
func (s *script) subscribePlain() *subscriber {
	return s.subscribe(s.remote, new(pb.SubscribeRequest), 90, 100)
}

// newVersion returns a version of the key "k", whose observation time is the given second.
func (s *script) newVersion(value int, second int64, priority event.Priority) *modelEvent {
	return s.newTrack(value, event.Header{Key: "k", Time: time.Unix(1.7e9+second, 0), Priority: priority})
}

const backlogEventCount = 1000

// newBacklog slows the link down, and returns routine events for the plain subscriber
// that take longer to cross it than a snapshot can delay Ready.
func (s *script) newBacklog() (events []*modelEvent) {
	s.medium.configureChannels(channelConfig{bitsPerSecond: 64_000, delay: 100 * time.Millisecond})
	for range backlogEventCount {
		events = append(events, s.newTrack(plainOnly, event.Header{Payload: s.generatePayload(3000)}))
	}
	return events
}

// expectNewestVisible fails the test if sub has a gap or has a version other than newest visible.
// A subscription with a snapshot must have newest visible if that matches.
func (s *script) expectNewestVisible(sub *subscriber, newest *modelEvent) {
	s.t.Helper()
	actual := sub.visibleKeys[newest.key()]
	required := sub.request.GetSnapshot() && sub.matchesAnyFilter(newest)
	if actual != newest && (actual != nil || required) {
		s.t.Errorf("the visible version is %v, but the newest is %v", actual, newest)
	}
	if len(sub.gaps) > 0 {
		s.t.Errorf("gaps = %v, expected none", sub.gaps)
	}
}

// Both versions are unfiltered. The newer has a higher priority, and is filtered before the subscription begins. The older is filtered after.
func TestOlderUnfilteredVersionDoesNotStayVisible(t *testing.T) {
	for name, request := range keyTrackingRequests {
		for _, secondsLater := range []int64{0, 1} {
			for _, value := range []int{insideFilter, outsideFilter, plainOnly} {
				t.Run(fmt.Sprintf("%s, %d s later, v=%d", name, secondsLater, value), func(t *testing.T) {
					s := startScript(t, brokerOptions{})
					plain := s.subscribePlain()
					s.runFor(time.Second)
					backlog := s.newBacklog()
					older, newer := s.newVersion(insideFilter, 0, event.Routine), s.newVersion(value, secondsLater, event.Flash)
					s.publishEvents(append(backlog, older, newer)...)
					s.runUntil(func() bool { return len(plain.deliveries) >= 2 })
					sub := s.subscribe(s.remote, request, 0, 50)
					s.runFor(10 * time.Minute)
					s.expectNewestVisible(sub, newer)
					if len(plain.deliveries) < len(backlog) {
						t.Errorf("the plain subscriber received %d events, expected at least %d", len(plain.deliveries), len(backlog))
					}
				})
			}
		}
	}
}

// The situation is that of the previous test. The snapshot must carry the newer version although
// that does not match, so that the older version is not delivered even temporarily.
func TestSnapshotSupersedesOlderUnfilteredVersion(t *testing.T) {
	for _, secondsLater := range []int64{0, 1} {
		t.Run(fmt.Sprintf("%d s later", secondsLater), func(t *testing.T) {
			s := startScript(t, brokerOptions{})
			plain := s.subscribePlain()
			s.runFor(time.Second)
			backlog := s.newBacklog()
			older, newer := s.newVersion(insideFilter, 0, event.Routine), s.newVersion(outsideFilter, secondsLater, event.Flash)
			s.publishEvents(append(backlog, older, newer)...)
			s.runUntil(func() bool { return len(plain.deliveries) >= 2 })
			sub := s.subscribe(s.remote, keyTrackingRequests["snapshot"], 0, 50)
			s.runFor(10 * time.Minute)
			s.expectNewestVisible(sub, newer)
			if sub.hasReceived(older) {
				t.Errorf("the subscriber received the superseded %v", older)
			}
		})
	}
}

// Two unfiltered versions have the same time, so only their sequences order them. The older is
// followed by another event in its queue, which makes it a candidate for conflation and so for a higher sequence.
func TestEqualTimeVersionsKeepTheirOrder(t *testing.T) {
	for name, publishVersions := range map[string]func(*script) (newer *modelEvent){
		"the older has a higher priority": func(s *script) *modelEvent {
			s.publishEvents(s.newVersion(insideFilter, 0, event.Flash))
			s.publishEvents(s.newTrack(insideFilter, event.Header{Key: "other", Priority: event.Flash}))
			newer := s.newVersion(outsideFilter, 0, event.Routine)
			s.publishEvents(newer)
			return newer
		},
		"an event with no key prevents conflation of the newer": func(s *script) *modelEvent {
			s.publishEvents(s.newVersion(insideFilter, 0, event.Routine))
			unkeyed, newer := s.newTrack(insideFilter, event.Header{}), s.newVersion(outsideFilter, 0, event.Routine)
			s.publishEvents(unkeyed, newer)
			return newer
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := startScript(t, brokerOptions{})
			sub := s.subscribe(s.remote, &pb.SubscribeRequest{Latest: true, Durable: "d"}, 0, 100)
			s.runFor(time.Second)
			sub.disconnect(false) // its broker now keeps only the version that it considers newest
			// Every request is committed before the origin learns the filter.
			s.medium.configureChannels(channelConfig{delay: 100 * time.Millisecond})
			newer := publishVersions(s)
			s.runFor(10 * time.Second)
			sub.connect()
			s.runFor(10 * time.Second)
			s.expectReceived(sub, newer)
		})
	}
}

// The newer version matches no subscription, so it is only in the origin's keyed state when the older is published.
func TestVersionPublishedLateIsNotDelivered(t *testing.T) {
	for name, request := range keyTrackingRequests {
		for _, location := range []string{"origin", "remote"} {
			t.Run(name+" at "+location, func(t *testing.T) {
				s := startScript(t, brokerOptions{})
				newest := s.newVersion(outsideFilter, 1, event.Routine)
				s.publishEvents(newest)
				s.runFor(time.Second)
				sub := s.subscribe(map[string]*broker{"origin": s.origin, "remote": s.remote}[location], request, 0, 50)
				s.runFor(time.Second)
				const lateCount = 5
				for range lateCount {
					s.publishEvents(s.newVersion(insideFilter, 0, event.Routine))
					s.runFor(time.Second)
				}
				s.expectNewestVisible(sub, newest)
				if len(sub.deliveries) > 0 {
					t.Errorf("the subscriber received %d older versions, expected none", len(sub.deliveries))
				}
				if sent := s.origin.readStats().GetCopiesSent(); sent > lateCount+1 {
					t.Errorf("the origin sent %d events, expected at most the %d late versions and one correction", sent, lateCount)
				}
			})
		}
	}
}

// Both versions are unfiltered. The older is conflated. The newer cannot be, because it matches a plain subscription.
func TestLatestSubscriptionReceivesUnfilteredVersionsInOrder(t *testing.T) {
	for name, interfere := range map[string]func(*script){
		"two versions":                     func(*script) {},
		"a third that matches nothing":     func(s *script) { s.publishEvents(s.newVersion(unmatched, 2, event.Routine)) },
		"a third that cannot be conflated": func(s *script) { s.publishEvents(s.newVersion(plainOnly, 2, event.Routine)) },
		"another subscriber's snapshot": func(s *script) {
			s.subscribe(s.remote, keyTrackingRequests["snapshot"], outsideFilter, outsideFilter+1)
		},
	} {
		for _, secondsLater := range []int64{0, 1} {
			t.Run(fmt.Sprintf("%s, %d s later", name, secondsLater), func(t *testing.T) {
				s := startScript(t, brokerOptions{})
				sub := s.subscribe(s.remote, &pb.SubscribeRequest{Latest: true}, 0, 100)
				plain := s.subscribePlain()
				s.runFor(time.Second)
				s.publishEvents(s.newVersion(insideFilter, 0, event.Routine))
				backlog, newer := s.newBacklog(), s.newVersion(plainOnly, secondsLater, event.Routine)
				s.publishEvents(append(backlog, newer)...)
				s.runUntil(func() bool { return len(plain.deliveries) > 0 })
				interfere(s)
				s.runUntil(func() bool { return sub.hasReceived(newer) })
				s.runFor(10 * time.Minute) // the model reports an older version that arrives now
			})
		}
	}
}

func TestKeyPublishedBeforeJoiningLeavesTheFilter(t *testing.T) {
	s := newScript(t, 1, brokerOptions{joining: true}, brokerOptions{})
	s.origin.start()
	s.publishEvents(s.newVersion(insideFilter, 0, event.Routine))
	s.runFor(time.Second)
	s.remote.start()
	sub := s.subscribe(s.remote, keyTrackingRequests["transitions"], 0, 50)
	s.runFor(10 * time.Second)
	if len(sub.visibleKeys) != 1 {
		t.Fatalf("visibleKeys = %v, expected one key", sub.visibleKeys)
	}
	newest := s.newVersion(outsideFilter, 1, event.Routine)
	s.publishEvents(newest)
	s.runFor(10 * time.Second)
	s.expectNewestVisible(sub, newest)
}

// The older version is still unfiltered in the queue. The newer has the same time, is conflated, and is loaded from disk.
func TestConflatedVersionSupersedesUnfilteredVersionAfterRestart(t *testing.T) {
	s := startScript(t, brokerOptions{})
	sub := s.subscribe(s.remote, &pb.SubscribeRequest{Latest: true, Durable: "d"}, 0, 100)
	s.runFor(time.Second)
	s.publishEvents(append(s.newBacklog(), s.newVersion(insideFilter, 0, event.Routine))...)
	s.runUntil(func() bool { return len(sub.deliveries) > 0 })
	newer := s.newVersion(insideFilter, 0, event.Routine)
	s.publishEvents(newer)
	s.runUntil(func() bool { return newer.accepted })
	s.origin.stop()
	s.runUntil(func() bool { return !s.origin.isRunning() })
	s.origin.start()
	s.runFor(10 * time.Minute)
	s.expectReceived(sub, newer)
}

// The version that moves the key out of the filter is conflated. It must still be sent,
// although the origin's keyed state has a newer version, which is not sent.
func TestSnapshotDoesNotDiscardVersionThatLeavesTheFilter(t *testing.T) {
	s := startScript(t, brokerOptions{})
	sub := s.subscribe(s.remote, keyTrackingRequests["latest transitions"], 0, 50)
	s.subscribePlain()
	s.runFor(time.Second)
	s.publishEvents(s.newVersion(insideFilter, 0, event.Routine))
	s.runFor(10 * time.Second)
	if len(sub.visibleKeys) != 1 {
		t.Fatalf("visibleKeys = %v, expected one key", sub.visibleKeys)
	}
	s.publishEvents(s.newBacklog()...)
	s.publishEvents(s.newTrack(insideFilter, event.Header{Key: "first"}))
	s.runFor(10 * time.Second) // that event enters the queue, and later ones stay conflated until it is sent
	s.publishEvents(s.newVersion(outsideFilter, 1, event.Routine))
	newest, unfiltered := s.newVersion(outsideFilter, 2, event.Routine), s.newEvent("other", insideFilter, event.Header{})
	s.publishEvents(newest)
	s.publishEvents(unfiltered)
	s.runUntil(func() bool { return unfiltered.accepted })
	s.subscribe(s.remote, keyTrackingRequests["snapshot"], unmatched, unmatched+1)
	s.runFor(10 * time.Minute)
	s.expectNewestVisible(sub, newest)
}

// The newer version is unfiltered for the remote broker. Queueing it for a second peer gives the
// older version, which is conflated there, a new sequence before the newer version gets its own.
func TestUnfilteredVersionsKeepTheirOrderWithASecondPeer(t *testing.T) {
	s := newScript(t, 1, brokerOptions{}, brokerOptions{joining: true})
	second := s.addBroker(brokerOptions{joining: true})
	s.startBrokers()
	sub := s.subscribe(s.remote, &pb.SubscribeRequest{Latest: true}, 0, 100)
	s.subscribePlain()
	s.subscribe(second, keyTrackingRequests["latest transitions"], 0, 50)
	s.subscribe(second, keyTrackingRequests["transitions"], unmatched, unmatched+1)
	s.runFor(time.Second)
	s.medium.getPath(s.origin, s.remote).blocked = true
	s.medium.getPath(second, s.remote).blocked = true
	s.publishEvents(s.newTrack(unmatched, event.Header{})) // only the second peer can send its subscriptions for this type
	s.runFor(time.Second)
	s.medium.getPath(s.origin, second).blocked = true
	s.runFor(time.Minute)
	s.publishEvents(s.newVersion(insideFilter, 0, event.Routine))
	newer := s.newVersion(plainOnly, 1, event.Routine)
	s.publishEvents(newer)
	s.runFor(time.Second)
	s.medium.unblockPaths()
	s.runFor(10 * time.Minute)
	s.expectReceived(sub, newer)
}

// The version that would move the key out of the filter matches no subscription,
// and an overflow drops it among the plain subscriber's routine events.
func TestDroppedVersionThatLeavesTheFilterCausesAGap(t *testing.T) {
	for name, isCorrection := range map[string]bool{"the next version": false, "a correction": true} {
		t.Run(name, func(t *testing.T) {
			s := startScript(t, brokerOptions{memoryBytes: 1 << 20, diskBytes: 1 << 20})
			s.features.smallQuotas = true
			outbound := s.medium.getPath(s.origin, s.remote)
			older, newer := s.newVersion(insideFilter, 0, event.Flash), s.newVersion(outsideFilter, 1, event.Routine)
			if isCorrection {
				s.publishEvents(newer)
				s.runFor(time.Second)
			}
			sub := s.subscribe(s.remote, keyTrackingRequests["transitions"], 0, 50)
			plain := s.subscribePlain()
			s.runFor(10 * time.Second)
			outbound.blocked = isCorrection
			s.publishEvents(older)
			s.runFor(time.Second)
			outbound.blocked = true
			if !isCorrection {
				s.publishEvents(newer)
			}
			s.publishEvents(s.newBacklog()...)
			s.runFor(10 * time.Second)
			s.medium.unblockPaths()
			s.runFor(10 * time.Minute)
			if len(plain.gaps) == 0 || len(sub.gaps) == 0 {
				t.Errorf("gaps = %v and %v for the plain subscriber, expected a gap for each; visibleKeys = %v", sub.gaps, plain.gaps, sub.visibleKeys)
			}
		})
	}
}

// The older version is conflated when the peer's subscriptions arrive. It must not
// enter the queue behind the newer version, which is unfiltered and still being synced.
func TestConflatedVersionDoesNotFollowUnsyncedVersion(t *testing.T) {
	s := startScript(t, brokerOptions{})
	sub := s.subscribe(s.remote, &pb.SubscribeRequest{Latest: true}, 0, 100)
	s.runFor(time.Second)
	s.medium.configureChannels(channelConfig{delay: 200 * time.Millisecond})
	older, newer := s.newVersion(insideFilter, 0, event.Routine), s.newVersion(insideFilter, 1, event.Routine)
	s.publishEvents(older)
	s.runUntil(func() bool { return older.accepted })
	s.origin.extraWriteDelay = time.Second
	s.publishEvents(newer)
	s.runFor(10 * time.Second)
	s.expectReceived(sub, newer)
}

// The older version is unfiltered, and reaches the head of the queue when nothing is in flight.
// It must not be conflated, because the newer version is already filtered and in the queue.
func TestUnfilteredVersionIsNotConflatedAheadOfFilteredVersion(t *testing.T) {
	s := startScript(t, brokerOptions{})
	sub := s.subscribe(s.remote, &pb.SubscribeRequest{Latest: true}, 0, 100)
	s.subscribePlain()
	s.runFor(time.Second)
	s.medium.configureChannels(slowChannel)
	s.publishEvents(s.newTrack(plainOnly, event.Header{Payload: s.generatePayload(100_000)})) // fills the window
	s.publishEvents(s.newVersion(insideFilter, 0, event.Routine))
	s.runFor(2 * time.Second)
	newer := s.newVersion(plainOnly, 1, event.Routine)
	s.publishEvents(newer)
	s.runFor(time.Minute)
	s.expectReceived(sub, newer)
}

// A burst of versions arrives while the origin learns the peer's subscriptions. The seeds vary the timing of the syncs.
func TestOlderVersionNeverFollowsUnfilteredVersion(t *testing.T) {
	const keyCount, requestCount, requestSize = 3, 60, 6
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newScript(t, seed, brokerOptions{}, brokerOptions{joining: true})
			s.medium.configureChannels(channelConfig{jitter: time.Millisecond})
			s.startBrokers()
			sub := s.subscribeWithManualReads(s.remote, &pb.SubscribeRequest{Latest: true})
			s.scheduleRepeating(time.Millisecond, func() bool {
				sub.readOnce() // the model checks the order within each key
				return true
			})
			s.runFor(3 * time.Second)
			for range requestCount {
				var events []*modelEvent
				for range requestSize {
					events = append(events, s.newTrack(0, event.Header{Key: fmt.Sprint(len(s.events) % keyCount)}))
				}
				s.publishEvents(events...)
			}
			s.runFor(3 * time.Second)
			for _, newest := range s.events[len(s.events)-keyCount:] {
				s.expectReceived(sub, newest)
			}
		})
	}
}
