package keystate_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/test/testutil/nodetest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	largeMemoryLimit = 1 << 20
	oneRecordLimit   = 1 // a table never evicts its newest record
)

type fixture struct {
	*nodetest.KeyState
	t     *testing.T
	index *match.Table[*keystate.Tracker]
}

// subscription is a minimal [keystate.Subscription].
type subscription struct {
	*keystate.Tracker
	spec   *interest.Spec
	outbox *outbox.Outbox
}

func (s *subscription) CurrentSpec() *interest.Spec { return s.spec }
func (s *subscription) Outbox() *outbox.Outbox      { return s.outbox }
func (s *subscription) HasReader() bool             { return true }
func (s *subscription) NotifyReader()               {}

func newFixture(t *testing.T, memoryLimit int64) *fixture {
	return &fixture{nodetest.New().OpenKeyState(memoryLimit), t, match.NewTable[*keystate.Tracker]()}
}

func newTrackingInterest(id uint64, filter string) *peerpb.Interest {
	message := nodetest.NewInterest(id, filter)
	message.TracksKeys = true
	return message
}

func newTombstone(key string, unixSeconds int64) event.Event {
	return event.Event{Shape: event.ShapeOf(nodetest.EventType), Header: event.Header{Key: key, Time: time.Unix(unixSeconds, 0), Delete: true}}
}

func (f *fixture) subscribe(filter string, hasTransitions bool) *subscription {
	spec := must.Get(interest.ParseSpec(newTrackingInterest(f.Sequences.Allocate(1), filter), nil))
	s := &subscription{spec: spec, outbox: f.Pool.ClaimOutbox(spec.Id)}
	s.Tracker = f.View.AddTracker(s, hasTransitions)
	f.index.Add(spec.TypePattern, spec.CompiledFilter, s.Tracker)
	return s
}

// connectPeer returns a peer whose subscriptions are known.
func (f *fixture) connectPeer(subscriptions ...*peerpb.Interest) *interest.Peer {
	peer := f.ConnectPeer("b")
	f.AddRemoteSubscriptions(peer, subscriptions...)
	return peer
}

// publish publishes each of events in a batch of its own.
func (f *fixture) publish(events ...event.Event) {
	for _, e := range events {
		nodetest.Publish(f.KeyState, f.index, func(txn *dispatch.Transaction, hits []match.Hits[*keystate.Tracker]) {
			f.View.BeginBatch(txn)
			for _, group := range hits {
				for _, tracker := range group.Group.Members() {
					f.View.AddMatch(0, tracker, 1)
				}
			}
			f.View.ApplyBatch(txn)
		}, e)
	}
}

// receive passes a transaction with a peer's events to apply.
func (f *fixture) receive(peer *interest.Peer, apply func(*dispatch.Transaction), events ...event.Event) {
	packet := nodetest.NewEventsPacket(peer, 100, 1, events...)
	txn := f.Dispatcher.BeginReceive(f.Now, packet, &dispatch.NewMatcher(f.Dispatcher, f.index).MatchPacket(packet, 0).MatchedBatch)
	apply(txn)
	txn.Commit()
	f.View.FinishTransaction(f.Now)
}

func (f *fixture) finishScans() {
	for f.Scanner.HasWork() {
		f.Scanner.Step(f.Now)
	}
}

func (f *fixture) assertSent(peer *interest.Peer, expected string) {
	f.t.Helper()
	nodetest.AssertEqual(f.t, "sent", nodetest.FormatPackets(f.TakePackets(peer)), expected)
	f.AckAll(peer)
}

// assertQueued compares what was added to a subscription's outbox since the last call.
func (f *fixture) assertQueued(s *subscription, expected string) {
	f.t.Helper()
	var texts []string
	for priority := outbox.SnapshotPriority; priority >= 0; {
		segment, ok := s.outbox.Peek(f.Now, priority, 0)
		if !ok {
			priority--
			continue
		}
		s.outbox.MarkSent(priority, segment.LastSequence)
		switch item := segment.Item; {
		case segment.KeysLeft:
			texts = append(texts, "left")
		case segment.Batch != nil:
			texts = append(texts, nodetest.FormatRows(segment.Batch.Rows, segment.RowIndexes)...)
		case item.GetLeft() != nil:
			texts = append(texts, fmt.Sprintf("left(%s %s)", item.GetLeft().GetKey(), item.GetLeft().GetReason()))
		case item.GetGap() != nil:
			texts = append(texts, fmt.Sprintf("gap(%s)", item.GetGap().GetReason()))
		default:
			texts = append(texts, fmt.Sprint("end", item.GetSnapshotEnd().GetUnreached()))
		}
	}
	nodetest.AssertEqual(f.t, "queued", strings.Join(texts, " "), expected)
}

func (f *fixture) findNewest(key string) *keyed.Event {
	return f.Cache.FindNewest(keyed.ID{Type: nodetest.EventType, Key: key})
}

func TestFollowerGetsOneVersionThatDoesNotMatch(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	peer := f.connectPeer(newTrackingInterest(10, "n > 5"))
	f.publish(nodetest.NewVersion("a", 1, 1), nodetest.NewVersion("a", 9, 2), nodetest.NewVersion("a", 2, 3), nodetest.NewVersion("a", 3, 4))
	f.assertSent(peer, "a=9 a=2")
	f.publish(newTombstone("from-another-origin", 5))
	f.assertSent(peer, "from-another-origin=")
}

func TestLateOlderVersionIsFollowedByCorrection(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	peer := f.connectPeer(newTrackingInterest(10, "n > 5"))
	f.publish(nodetest.NewVersion("a", 1, 2), nodetest.NewVersion("a", 9, 1))
	packets := f.TakePackets(peer)
	nodetest.AssertEqual(t, "sent", nodetest.FormatPackets(packets), "a=1 a=9")
	nodetest.AssertEqual(t, "SnapshotFor of the newest version", packets[0].GetEvents().GetSnapshotFor(), outbox.CorrectionID)
	f.AckAll(peer)
	f.publish(nodetest.NewVersion("a", 8, 1))
	f.assertSent(peer, "a=8") // the peer's view already has the newest version
}

func TestServedSnapshotHasMatchesTombstonesAndEndMarkers(t *testing.T) {
	for expected, except := range map[string]*peerpb.Interest{
		"end end end b=7 c=9 d= end": nil,
		"end end end b=7 end":        newTrackingInterest(10, "n > 8"),
	} {
		f := newFixture(t, largeMemoryLimit)
		f.publish(nodetest.NewVersion("a", 1, 1), nodetest.NewVersion("b", 7, 1), nodetest.NewVersion("c", 9, 1), newTombstone("d", 1))
		request := &peerpb.Snapshot{Interest: newTrackingInterest(10, "n > 5"), Except: except}
		peer := f.connectPeer(request.Interest)
		f.Cache.ServeSnapshot(f.Now, peer, request)
		f.finishScans()
		f.assertSent(peer, expected)

		f.Cache.ServeSnapshot(f.Now, peer, request)
		f.Cache.CancelSnapshots(peer, []uint64{10})
		nodetest.AssertEqual(t, "HasWork after CancelSnapshots", f.Scanner.HasWork(), false)
	}
}

func TestCacheSurvivesCrashOnceSaved(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	f.publish(nodetest.NewVersion("saved", 1, 1))
	f.Now += time.Second
	f.publish(nodetest.NewVersion("unsaved", 1, 1))
	f.Cache.Tick(f.Now)
	nodetest.AssertEqual(t, "NeedsWrite", f.Cache.NeedsWrite(), true)
	f.Cache.PrepareWrite()
	f.CompleteWrite(nil)
	f.KeyState = f.Restart().OpenKeyState(largeMemoryLimit)
	if f.findNewest("saved") == nil || f.findNewest("unsaved") != nil {
		t.Error("expected only the key that had been dirty for a second to be restored")
	}
}

func TestOlderVersionNeverFollowsNewerVersionOrTombstone(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	s := f.subscribe("", false)
	f.publish(nodetest.NewVersion("a", 2, 2), nodetest.NewVersion("a", 1, 1), newTombstone("a", 4), nodetest.NewVersion("a", 3, 3))
	f.assertQueued(s, "a=2 left")
	nodetest.AssertEqual(t, "IsTombstone in the cache", f.findNewest("a").IsTombstone, true)
	f.publish(nodetest.NewVersion("a", 5, 5))
	f.assertQueued(s, "a=5")
}

func TestKeyLeavesOnlyWithTransitions(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	with, without := f.subscribe("n > 5", true), f.subscribe("n > 5", false)
	f.publish(nodetest.NewVersion("a", 9, 1), nodetest.NewVersion("a", 1, 2), nodetest.NewVersion("a", 2, 3))
	f.assertQueued(with, "a=9 left")
	f.assertQueued(without, "a=9")
}

func TestFilterChangeAndExpiryRemoveKeys(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	s := f.subscribe("", true)
	f.publish(nodetest.NewVersion("a", 1, 1), nodetest.NewEvent(9, event.Header{Key: "b", TTL: time.Second}))
	f.assertQueued(s, "a=1 b=9")
	s.spec = must.Get(interest.ParseSpec(newTrackingInterest(s.spec.Id, "n > 5"), nil))
	f.View.HandleFilterChange(f.Now, s.Tracker)
	f.finishScans()
	f.assertQueued(s, "left(a filter)")
	f.View.Tick(f.Now + 2*time.Second)
	f.assertQueued(s, "left(b expired)")
}

func TestCorrectionUpdatesOnlySubscriptionsThatHaveTheKey(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	peer, has, lacks := f.connectPeer(), f.subscribe("n > 5", true), f.subscribe("n < 5", true)
	f.publish(nodetest.NewVersion("a", 9, 1))
	f.receive(peer, f.View.ApplyCorrections, nodetest.NewVersion("a", 1, 2))
	f.assertQueued(has, "a=9 left(a moved)")
	f.assertQueued(lacks, "")
}

func TestSnapshotGoesThroughEachTrackerState(t *testing.T) {
	f := newFixture(t, largeMemoryLimit)
	f.publish(nodetest.NewVersion("a", 1, 1), nodetest.NewVersion("b", 1, 3))
	peer, s := f.connectPeer(), f.subscribe("", true)
	f.AddPeer("unreachable")
	f.View.CollectSnapshot(f.Now, s.Tracker)
	f.finishScans()
	nodetest.AssertEqual(t, "state", s.State(), keystate.TrackerCollecting)

	countRequests := func() int { return len(nodetest.TakeControls(f.Fixture, peer, (*peerpb.Control).GetSnapshot)) }
	nodetest.AssertEqual(t, "requests before the Confirm", countRequests(), 0)
	peer.HandleConfirm(f.Now, &peerpb.Confirm{Version: s.spec.Version})
	f.View.SendRequests(peer)
	nodetest.AssertEqual(t, "requests after the Confirm", countRequests(), 1)
	f.receive(peer, func(txn *dispatch.Transaction) { f.View.ApplySnapshotBatch(txn, s.Tracker) },
		nodetest.NewVersion("a", 2, 2), nodetest.NewVersion("b", 2, 2))
	for priority := range event.Priorities {
		nodetest.AssertEqual(t, "HandleEndMarker", s.HandleEndMarker(peer, priority), priority == event.Priorities-1)
	}
	f.publish(nodetest.NewVersion("c", 1, 1))
	f.assertQueued(s, "")

	f.View.EmitSnapshot(f.Now, s.Tracker)
	nodetest.AssertEqual(t, "state", s.State(), keystate.TrackerEmitting)
	f.publish(nodetest.NewVersion("a", 4, 4), nodetest.NewVersion("c", 4, 4)) // the scan has passed a, and not c
	f.finishScans()
	nodetest.AssertEqual(t, "state", s.State(), keystate.TrackerLive)
	f.assertQueued(s, "a=2 b=1 c=4 end[unreachable] a=4")

	f.subscribe("", false) // retains the view's records
	f.View.RemoveTracker(s.Tracker)
	nodetest.AssertEqual(t, "state", s.State(), keystate.TrackerEnded)
	f.publish(nodetest.NewVersion("c", 5, 5))
	f.assertQueued(s, "")
}

func TestEvictedKeyLeavesAfterTheRowThatEvictedIt(t *testing.T) {
	f := newFixture(t, oneRecordLimit)
	s := f.subscribe("", true)
	f.publish(nodetest.NewVersion("a", 1, 1), nodetest.NewVersion("b", 2, 1))
	f.assertQueued(s, "a=1 b=2 left(a expired)")
	stats := &pb.StatsResponse{Dropped: map[string]uint64{}}
	f.Cache.AddStats(stats)
	if stats.GetKeys() != 1 || stats.GetDropped()["state"] != 1 || f.findNewest("a") != nil {
		t.Errorf("stats = %v, expected key a to be evicted from the cache", stats)
	}
}

func TestEvictionDuringSnapshotGivesGap(t *testing.T) {
	f := newFixture(t, oneRecordLimit)
	s := f.subscribe("", false)
	f.View.CollectSnapshot(f.Now, s.Tracker)
	f.publish(nodetest.NewVersion("a", 1, 1), nodetest.NewVersion("b", 2, 1))
	f.View.EmitSnapshot(f.Now, s.Tracker)
	f.finishScans()
	f.assertQueued(s, "b=2 gap(overflow) end[]")
}
