package dispatch_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/test/testutil/nodetest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const requestID = 42

var errDiskFull = errors.New("disk full")

// emptyCache is a last-value cache that has no keys.
type emptyCache struct{}

func (emptyCache) FindNewest(keyed.ID) *keyed.Event                                        { return nil }
func (emptyCache) RecordUnfilteredSend(monotonic.Time, *interest.Peer, *keyed.Event, bool) {}

// fixture is a dispatcher with no local subscriptions.
type fixture struct {
	*nodetest.Fixture
	t       *testing.T
	matcher *dispatch.Matcher[int]
}

func openFixture(t *testing.T, base *nodetest.Fixture, config dispatch.Config) *fixture {
	config.LastValues = emptyCache{}
	base.OpenDispatcher(config)
	return &fixture{base, t, dispatch.NewMatcher(base.Dispatcher, match.NewTable[int]())}
}

// newFixture returns a fixture with one reachable peer, whose subscriptions are on disk.
func newFixture(t *testing.T, subscriptions ...*peerpb.Interest) (*fixture, *interest.Peer) {
	f := openFixture(t, nodetest.New(), dispatch.Config{})
	peer := f.ConnectPeer("b")
	f.AddRemoteSubscriptions(peer, subscriptions...)
	f.CompleteWrite(nil)
	return f, peer
}

func newDurableInterest(id uint64, filter string) *peerpb.Interest {
	subscription := nodetest.NewInterest(id, filter)
	subscription.Durable = true
	return subscription
}

// commit takes a matched publication through the remaining steps, and returns the response unless that waits for the disk.
func (f *fixture) commit(matches *dispatch.Matches[int]) *pb.PublishResponse {
	d := f.Dispatcher
	admission := d.CheckAdmission(f.Now, &matches.MatchedBatch, nil)
	if admission.NeedsRematch {
		matches = f.matcher.Rematch(&admission)
	}
	if d.RecordOutcome(&admission, &matches.MatchedBatch) {
		txn := d.BeginPublish(f.Now, int64(f.Now), &admission, &matches.MatchedBatch)
		d.SelectPeers(txn)
		d.EnqueueForPeers(txn)
		d.CommitPublish(&admission, txn)
	}
	return d.GetOrDeferResponse(requestID, &admission)
}

func (f *fixture) publish(events ...event.Event) *pb.PublishResponse {
	return f.commit(f.matcher.MatchPublication(dispatch.Publication{Rows: nodetest.PackRows(events...)}))
}

// publishNumbered publishes events whose values are their publisher's sequence numbers, from first to last.
func (f *fixture) publishNumbered(first, last int64, isResent bool) *pb.PublishResponse {
	var values []int64
	for value := first; value <= last; value++ {
		values = append(values, value)
	}
	return f.commit(f.matcher.MatchPublication(dispatch.Publication{
		Rows: nodetest.PackRows(nodetest.NewEvents(values...)...), PublisherID: "p", FirstSequence: uint64(first), IsResent: isResent,
	}))
}

func (f *fixture) assertSent(peer *interest.Peer, expected string) {
	f.t.Helper()
	nodetest.AssertEqual(f.t, "sent to "+peer.Name(), nodetest.FormatPackets(f.TakePackets(peer)), expected)
}

func (f *fixture) assertResponse(response *pb.PublishResponse, expected string) {
	f.t.Helper()
	actual := "deferred"
	if response != nil {
		actual = fmt.Sprint(response.GetAccepted(), " accepted")
	}
	for _, refusal := range response.GetRefused() {
		actual += fmt.Sprintf(", %d %v", refusal.GetIndex(), codes.Code(refusal.GetCode()))
	}
	nodetest.AssertEqual(f.t, "response", actual, expected)
}

func (f *fixture) assertReply(expected string) {
	f.t.Helper()
	replies := f.Dispatcher.TakeReplies(nil)
	if len(replies) != 1 || replies[0].RequestID != requestID {
		f.t.Fatalf("replies = %v, expected one for request %d", replies, requestID)
	}
	f.assertResponse(replies[0].Response, expected)
}

// isPossibleDuplicate reports whether any packet that is due to peer is marked as a possible duplicate.
func (f *fixture) isPossibleDuplicate(peer *interest.Peer) (isMarked bool) {
	for _, packet := range f.TakePackets(peer) {
		isMarked = isMarked || packet.GetEvents().GetPossibleDuplicate()
	}
	return isMarked
}

func TestInvalidAndUnauthorizedRowsAreRefusedAlsoAfterRematch(t *testing.T) {
	for _, needsRematch := range []bool{false, true} {
		f, peer := newFixture(t, nodetest.NewInterest(10, ""))
		var checkedTypes []string
		secret := event.New("secret", nil)
		matches := f.matcher.MatchPublication(dispatch.Publication{
			Rows: nodetest.PackRows(nodetest.NewEvent(1, event.Header{}), secret, event.New("invalid..type", nil), nodetest.NewEvent(2, event.Header{}), secret),
			Authorize: func(eventType string) error {
				checkedTypes = append(checkedTypes, eventType)
				if eventType == "secret" {
					return errors.New("denied")
				}
				return nil
			},
		})
		if needsRematch {
			f.Interest.InvalidateMatches()
		}
		f.assertResponse(f.commit(matches), "2 accepted, 1 PermissionDenied, 2 InvalidArgument, 4 PermissionDenied")
		f.assertSent(peer, "1 2")
		nodetest.AssertEqual(t, "calls of Authorize", fmt.Sprint(checkedTypes), "[track.air secret]")
		nodetest.AssertEqual(t, "TypeCount", f.Interest.TypeCount(), 1)
		var stats pb.StatsResponse
		f.Dispatcher.AddStats(&stats)
		nodetest.AssertEqual(t, "published and refused", [2]uint64{stats.Published, stats.Refused}, [2]uint64{2, 3})
	}
}

func TestOutdatedMatchUsesTheNewFilter(t *testing.T) {
	f, peer := newFixture(t, nodetest.NewInterest(10, "n < 5"))
	matches := f.matcher.MatchPublication(dispatch.Publication{Rows: nodetest.PackRows(nodetest.NewEvents(1, 9)...)})
	updated := nodetest.NewInterest(10, "n > 5")
	updated.Version = 11
	f.AddRemoteSubscriptions(peer, updated)
	f.commit(matches)
	f.assertSent(peer, "9")
}

func TestRightsAndAddresseesLimitWhatIsSent(t *testing.T) {
	for expected, restrict := range map[string]func(*peerpb.Interest){
		"1 9":   func(*peerpb.Interest) {},
		"1 9 2": func(s *peerpb.Interest) { s.Addresses = []string{"alice"} },
		"2":     func(s *peerpb.Interest) { s.Addresses, s.AddressedOnly = []string{"alice"}, true },
		"9":     func(s *peerpb.Interest) { s.RightsFilter = nodetest.CompileFilter("n > 5").Marshal() },
		"":      func(s *peerpb.Interest) { s.AllowedPatterns = []string{"chat.>"} },
	} {
		subscription := nodetest.NewInterest(10, "")
		restrict(subscription)
		events := append(nodetest.NewEvents(1, 9), nodetest.NewEvent(2, event.Header{To: []string{"alice"}}))
		f, peer := newFixture(t, subscription)
		f.publish(events...)
		f.assertSent(peer, expected)

		unknownPeer := f.ConnectPeer("c")
		f.publish(events...)
		f.AddRemoteSubscriptions(unknownPeer, subscription)
		f.CompleteWrite(nil)
		f.assertSent(unknownPeer, expected)
	}
}

func TestRetriedRowsAreAcceptedButNotSentAgain(t *testing.T) {
	f, peer := newFixture(t, nodetest.NewInterest(10, ""))
	f.publishNumbered(1, 2, false)
	f.assertResponse(f.publishNumbered(1, 2, true), "2 accepted")
	f.assertResponse(f.publishNumbered(2, 3, true), "2 accepted")
	f.assertSent(peer, "1 2 3")
}

func TestRetryAfterPublisherExpiryIsPossibleDuplicate(t *testing.T) {
	f, peer := newFixture(t, nodetest.NewInterest(10, ""))
	f.publishNumbered(1, 1, false)
	f.Dispatcher.ExpirePublishers(f.Now + time.Minute)
	f.publishNumbered(1, 2, true)
	nodetest.AssertEqual(t, "PossibleDuplicate before the expiry", f.isPossibleDuplicate(peer), false)
	f.Dispatcher.ExpirePublishers(f.Now + 2*time.Hour)
	f.publishNumbered(1, 2, true)
	nodetest.AssertEqual(t, "PossibleDuplicate after the expiry", f.isPossibleDuplicate(peer), true)
}

func TestDurableEventAndItsRetryWaitForSync(t *testing.T) {
	f, peer := newFixture(t, newDurableInterest(10, ""))
	f.assertResponse(f.publishNumbered(1, 1, false), "deferred")
	f.assertResponse(f.publishNumbered(1, 1, true), "deferred")
	f.assertSent(peer, "")
	nodetest.AssertEqual(t, "replies before the sync", len(f.Dispatcher.TakeReplies(nil)), 0)
	f.CompleteWrite(nil)
	nodetest.AssertEqual(t, "replies after the sync", len(f.Dispatcher.TakeReplies(nil)), 2)
	f.assertSent(peer, "1")
}

func TestCrashKeepsDurableEventsAndReportsLossOfOthers(t *testing.T) {
	f, _ := newFixture(t, newDurableInterest(10, ""))
	f.publishNumbered(1, 1, false)
	f.CompleteWrite(nil)
	f = openFixture(t, f.Restart(), dispatch.Config{})
	f.assertResponse(f.publishNumbered(1, 1, true), "1 accepted")
	peer := f.Interest.Peers()[0]
	nodetest.AssertEqual(t, "queued events", peer.Outbox().MeasureBacklog(f.Now).GetEvents(), 1)
	f.CompleteWrite(nil)
	marker, _ := peer.Outbox().Peek(f.Now, int(event.Flash), 0)
	if marker.Loss.GetReason() != "crash" || !marker.Loss.GetExcludeDurable() || !slices.Equal(marker.Loss.GetTypes(), []string{nodetest.EventType}) {
		t.Errorf("loss marker = %v, expected a crash for the watched type that excludes durable subscriptions", marker.Loss)
	}
}

func TestFailingDiskRefusesOnlyRowsThatNeedIt(t *testing.T) {
	f, _ := newFixture(t, nodetest.NewInterest(10, ""), newDurableInterest(11, "n > 2"))
	f.CompleteWrite(errDiskFull)
	f.assertResponse(f.publishNumbered(1, 3, false), "2 accepted, 2 ResourceExhausted")
	f.CompleteWrite(nil)
	f.assertResponse(f.publishNumbered(1, 3, true), "2 accepted, 2 ResourceExhausted") // the first response may have been lost
}

func TestFailedSyncRefusesTheWaitingRows(t *testing.T) {
	f, _ := newFixture(t, newDurableInterest(10, ""))
	f.publishNumbered(1, 2, false)
	f.CompleteWrite(errDiskFull)
	f.assertReply("0 accepted, 0 ResourceExhausted, 1 ResourceExhausted")
}

func TestNewTypeWaitsForSyncButIsAcceptedIfThatFails(t *testing.T) {
	f, _ := newFixture(t)
	f.assertResponse(f.publish(event.New("chat", nil)), "deferred")
	f.CompleteWrite(errDiskFull)
	f.assertReply("1 accepted")
}

func TestNewTypesAreRefusedAtTheTypeLimit(t *testing.T) {
	f := openFixture(t, nodetest.New(), dispatch.Config{})
	f.Interest.RegisterType(f.Now, nodetest.EventType)
	f.CompleteWrite(nil)
	for f.Interest.TypeCount() < 100_000 {
		f.Interest.RegisterType(f.Now, fmt.Sprint("t", f.Interest.TypeCount()))
	}
	f.assertResponse(f.publish(event.New("chat", nil), nodetest.NewEvent(1, event.Header{})), "1 accepted, 0 InvalidArgument")
	nodetest.AssertEqual(t, "TypeCount", f.Interest.TypeCount(), 100_000)
}

func TestUnfilteredRowsWaitForThePeersSubscriptions(t *testing.T) {
	f := openFixture(t, nodetest.New(), dispatch.Config{})
	peer := f.ConnectPeer("b")
	f.publish(nodetest.NewEvents(1, 9)...)
	f.publish(nodetest.NewEvents(2)...)
	f.CompleteWrite(nil)
	f.assertSent(peer, "")
	f.AddRemoteSubscriptions(peer, nodetest.NewInterest(10, "n > 5"))
	f.assertSent(peer, "9")
	f.AckAll(peer)
	f.assertSent(peer, "")
	nodetest.AssertEqual(t, "outbox is empty", peer.Outbox().IsEmpty(), true)
}

func TestOnlyPeersDiscoveredWhileJoiningGetEarlierEvents(t *testing.T) {
	f := openFixture(t, nodetest.New(), dispatch.Config{IsJoining: true})
	f.publish(nodetest.NewEvents(1)...)
	f.CompleteWrite(nil)
	early := f.ConnectPeer("b")
	f.Dispatcher.FinishJoining()
	late := f.ConnectPeer("c")
	nodetest.AssertEqual(t, "events for the early peer", early.Outbox().MeasureBacklog(f.Now).GetEvents(), 1)
	nodetest.AssertEqual(t, "events for the late peer", late.Outbox().MeasureBacklog(f.Now).GetEvents(), 0)
}

func TestBacklogIsConflatedOnlyIfEverySubscriptionIsLatest(t *testing.T) {
	latest := nodetest.NewInterest(10, "")
	latest.Latest = true
	for expected, subscriptions := range map[string][]*peerpb.Interest{"a=3": {latest}, "a=1 a=2 a=3": {latest, nodetest.NewInterest(11, "")}} {
		f, peer := newFixture(t, subscriptions...)
		f.Sessions.HandleLinkDown(f.Now, peer.Name())
		for value := range int64(3) {
			f.publish(nodetest.NewVersion("a", value+1, value+1))
		}
		f.CompleteHandshake(peer, 1)
		f.assertSent(peer, "") // the rows were queued for an unreachable peer, so they wait for a sync
		f.CompleteWrite(nil)
		f.assertSent(peer, expected)
	}
}

func TestExpiredRowsAreCountedForEachSubscription(t *testing.T) {
	f, peer := newFixture(t, nodetest.NewInterest(10, ""), nodetest.NewInterest(11, "n > 5"))
	withTTL := event.Header{TTL: time.Second}
	f.publish(nodetest.NewEvent(1, withTTL), nodetest.NewEvent(9, withTTL), nodetest.NewEvent(2, event.Header{}))
	f.Now += 2 * time.Second
	f.assertSent(peer, "loss(expired map[10:2 11:1] []) 2")
}

func TestHigherPriorityIsSentFirst(t *testing.T) {
	f, peer := newFixture(t, nodetest.NewInterest(10, ""))
	f.publish(nodetest.NewEvent(1, event.Header{}), nodetest.NewEvent(2, event.Header{Priority: event.Flash}), nodetest.NewEvent(3, event.Header{}))
	f.assertSent(peer, "2 1 3")
}

func TestTreeGivesEachPeerItsOwnRowsInFewerPackets(t *testing.T) {
	const peerCount = 40
	f := openFixture(t, nodetest.New(), dispatch.Config{})
	for i := range peerCount {
		f.AddRemoteSubscriptions(f.ConnectPeer(fmt.Sprint("b", i)), nodetest.NewInterest(10, []string{"n < 5", "n > 5"}[i%2]))
	}
	f.publish(nodetest.NewEvents(1, 9)...)
	f.Dispatcher.SendEvents(f.Now, f.Sessions.Sessions())
	sends, received := f.Router.TakeSends(nil), map[string]string{}
	for _, send := range sends {
		for _, destination := range send.Packet.GetRoute() {
			if !destination.GetTransit() {
				received[destination.GetBroker()] += strings.Join(nodetest.FormatRows(send.Packet.Rows, mesh.SelectRows(send.Packet.RowIndexes, destination)), " ")
			}
		}
	}
	if len(sends) >= peerCount {
		t.Errorf("%d packets were sent, expected fewer than the %d peers", len(sends), peerCount)
	}
	for i := range peerCount {
		nodetest.AssertEqual(t, fmt.Sprint("rows for b", i), received[fmt.Sprint("b", i)], []string{"1", "9"}[i%2])
	}
}

func TestMatchPacketSkipsRowsThatWereReceived(t *testing.T) {
	f, peer := newFixture(t)
	matches := f.matcher.MatchPacket(nodetest.NewEventsPacket(peer, 100, 1, nodetest.NewEvents(1, 2, 3)...), 100)
	nodetest.AssertEqual(t, "RowIndexes", fmt.Sprint(matches.RowIndexes), "[1 2]")
	nodetest.AssertEqual(t, "RowIndexes after RematchIfStale", fmt.Sprint(f.matcher.RematchIfStale(matches, 101).RowIndexes), "[2]")
}
