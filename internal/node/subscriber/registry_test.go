package subscriber_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/test/testutil/nodetest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var (
	plainOptions   = newOptions(&pb.SubscribeRequest{})
	durableOptions = newOptions(&pb.SubscribeRequest{Durable: "log"})
)

func TestReadyWaitsForConfirmationAndPrecedesEvents(t *testing.T) {
	f := newFixture(t)
	f.ConnectPeer("b")
	c := f.attach(plainOptions, "", nil)
	f.publish(nodetest.NewEvents(1)...)
	f.assertRead(c, "")
	f.confirmAll()
	f.assertRead(c, "ready 1")
}

func TestReadyWaitsForJoining(t *testing.T) {
	f := openFixture(t, nodetest.New(), true)
	c := f.attach(plainOptions, "", nil)
	f.assertRead(c, "")
	f.registry.FinishJoining(f.Now)
	f.assertRead(c, "ready")
}

func TestConfirmationAfterReadyTimeoutGivesGap(t *testing.T) {
	f := newFixture(t)
	peer := f.ConnectPeer("b")
	c := f.attach(plainOptions, "", nil)
	f.advanceTime(readyTimeout - 1)
	f.assertRead(c, "")
	f.advanceTime(1)
	f.assertRead(c, "ready unconfirmed(b)")
	f.registry.HandleConfirm(f.Now, peer, &peerpb.Confirm{Version: f.Sequences.Peek(), Accepted: []*peerpb.Accepted{{Type: nodetest.EventType}}})
	f.assertRead(c, "gap(unconfirmed 0)")
}

func TestDurableReadyAndEventsWaitForSync(t *testing.T) {
	f := newFixture(t)
	c := f.attach(durableOptions, "", nil)
	f.assertRead(c, "")
	f.completeWrite(nil)
	f.assertRead(c, "ready")
	f.publish(nodetest.NewEvents(1)...)
	f.completeWrite(errDiskFull)
	f.assertRead(c, "")
	f.completeWrite(nil)
	f.assertRead(c, "1")
}

func TestFailingDiskRefusesOnlyNewDurableSubscriptions(t *testing.T) {
	f := newFixture(t)
	f.subscribe(durableOptions)
	unstored := f.attach(newOptions(&pb.SubscribeRequest{Durable: "unstored"}), "", nil)
	f.completeWrite(errDiskFull)
	f.assertClosed(unstored, brokererr.ErrDisk)
	_, err := f.registry.Subscribe(f.Now, newOptions(&pb.SubscribeRequest{Durable: "new"}), "", nil)
	f.assertError(err, brokererr.ErrDisk)
	f.assertRead(f.attach(durableOptions, "", nil), "resumed")
	f.assertRead(f.attach(plainOptions, "", nil), "ready")
}

func TestResumeWithCursorContinuesExactly(t *testing.T) {
	f := newFixture(t)
	c := f.subscribe(plainOptions)
	f.publish(nodetest.NewEvents(1)...)
	f.assertRead(c, "1")
	cursor := c.Cursor()
	f.publish(nodetest.NewEvents(2)...)
	f.assertRead(c, "2")
	must.Succeed(t, f.registry.Detach(f.Now, subscriber.NoReply, c.Reader, false))
	f.publish(nodetest.NewEvents(3)...)
	f.assertRead(f.attach(plainOptions, c.token, cursor), "resumed 2 3")
	f.advanceTime(time.Hour)
	nodetest.AssertEqual(t, "subscriptions", f.countSubscriptions(), 1)
}

func TestLingeringSubscriptionExpires(t *testing.T) {
	f := newFixture(t)
	c := f.subscribe(plainOptions)
	must.Succeed(t, f.registry.Detach(f.Now, subscriber.NoReply, c.Reader, false))
	f.advanceTime(9 * time.Second)
	nodetest.AssertEqual(t, "subscriptions after 9s", f.countSubscriptions(), 1)
	f.advanceTime(time.Second)
	nodetest.AssertEqual(t, "filters after 10s", f.registry.Index().Len(), 0)
	f.assertRead(f.attach(plainOptions, c.token, c.Cursor()), "ready gap(reconnect 0)")
}

func TestTakeoverMarksUnacknowledgedEventsAsPossibleDuplicates(t *testing.T) {
	f := newFixture(t)
	first := f.subscribe(durableOptions)
	for _, value := range []int64{1, 2} {
		first.Ack(first.Cursor())
		f.publish(nodetest.NewEvents(value)...)
		f.completeWrite(nil)
		f.assertRead(first, fmt.Sprint(value))
	}
	f.publish(nodetest.NewEvents(3)...)
	second := f.attach(durableOptions, "", nil)
	f.assertClosed(first, brokererr.ErrTakenOver)
	first.Ack([]uint64{f.Sequences.Peek()}) // has no effect, because the reader is closed
	f.completeWrite(nil)
	f.assertRead(second, "resumed 2? 3")
}

func TestRestartMarksPossibleDuplicatesUnlessReaderDetached(t *testing.T) {
	for expected, isDetached := range map[string]bool{"resumed 1": true, "resumed 1?": false} {
		f := newFixture(t)
		c := f.subscribe(durableOptions)
		f.publish(nodetest.NewEvents(1)...)
		if isDetached {
			must.Succeed(t, f.registry.Detach(f.Now, subscriber.NoReply, c.Reader, true))
		}
		f.completeWrite(nil)

		f = openFixture(t, f.Restart(), false)
		c = f.attach(durableOptions, "", nil)
		f.completeWrite(nil)
		actual, _ := f.read(c)
		for reads := f.Pool.TakeReads(); len(reads) > 0; reads = f.Pool.TakeReads() {
			for _, read := range reads {
				read.Execute(f.Disk)
				for _, loaded := range f.Pool.CompleteRead(f.Now, read) {
					f.registry.HandleReadResult(loaded)
				}
			}
			if text, _ := f.read(c); text != "" {
				actual += " " + text
			}
		}
		nodetest.AssertEqual(t, "items", actual, expected)
	}
}

func TestReadLimitWakesReaderAgain(t *testing.T) {
	f := newFixture(t)
	c := f.subscribe(plainOptions)
	f.publish(nodetest.NewEvent(1, event.Header{}), nodetest.NewEvent(2, event.Header{Priority: event.Flash}))
	f.takeEffects()
	f.readable = nil
	nodetest.AssertEqual(t, "first items", fmt.Sprint(formatItem(must.Get(c.Read(f.Now, 1, nil))[0])), "[2]")
	f.assertRead(c, "1")
}

func TestReplacedFilterAppliesToPeerUntilLowWatermark(t *testing.T) {
	f := newFixture(t)
	peer := f.ConnectPeer("b")
	peer.HandleWatch(&peerpb.Watch{Types: []string{nodetest.EventType}})
	c := f.subscribe(newOptions(&pb.SubscribeRequest{Filter: "n < 5"}))
	oldVersion := f.Sequences.Peek() - 1
	must.Succeed(t, f.registry.Update(f.Now, requestID, c.token, newOptions(&pb.SubscribeRequest{Filter: "n > 5"})))
	newVersion := f.Sequences.Peek() - 1
	f.receive(peer, oldVersion, nodetest.NewEvents(1, 7)...)
	f.receive(peer, newVersion, nodetest.NewEvents(2, 8)...)
	f.publish(nodetest.NewEvents(3, 9)...)
	f.assertRead(c, "1 8 9")

	f.registry.HandleLowWatermark(peer, oldVersion)
	nodetest.AssertEqual(t, "filters after an earlier low watermark", f.registry.Index().Len(), 2)
	f.registry.HandleLowWatermark(peer, newVersion)
	nodetest.AssertEqual(t, "filters after the low watermark", f.registry.Index().Len(), 1)
}

func TestLossMarkerBecomesGap(t *testing.T) {
	f := newFixture(t)
	peer := f.ConnectPeer("b")
	plain, durable := f.subscribe(plainOptions), f.subscribe(durableOptions)
	ids, _ := f.registry.ListIDs(subscriber.OwnerScope{Owner: owner}, 0, 1)
	counted := &peerpb.Loss{Reason: "expired", Counts: map[uint64]uint64{ids[0]: 3}}
	f.registry.HandleLoss(f.Now, peer, 0, counted, true)
	f.registry.HandleLoss(f.Now, peer, 0, counted, false)
	f.registry.HandleLoss(f.Now, peer, 0, &peerpb.Loss{Reason: "overflow", Types: []string{"chat"}}, true)
	f.registry.HandleLoss(f.Now, peer, 0, &peerpb.Loss{Reason: "crash", Types: []string{nodetest.EventType}, ExcludeDurable: true}, true)
	f.assertRead(plain, "gap(expired 3) gap(expired 0) gap(crash 0)")

	f.registry.ResetPeer(f.Now, peer, true)
	f.completeWrite(nil)
	f.assertRead(durable, "gap(wiped 0)")
}

func TestExpiredEventsBecomeOneGap(t *testing.T) {
	f := newFixture(t)
	c := f.subscribe(plainOptions)
	f.publish(nodetest.NewEvent(1, event.Header{TTL: time.Second}))
	f.publish(nodetest.NewEvent(2, event.Header{TTL: time.Second}), nodetest.NewEvent(3, event.Header{}))
	f.advanceTime(2 * time.Second)
	f.assertRead(c, "gap(expired 2) 3")
	stats := pb.StatsResponse{Backlog: new(pb.Backlog)}
	f.registry.AddStats(f.Now, &stats)
	nodetest.AssertEqual(t, "Delivered", stats.GetDelivered(), 1)
}

func TestSnapshotPrecedesTransitions(t *testing.T) {
	f := newFixture(t)
	f.publish(nodetest.NewVersion("a", 9, 1), nodetest.NewVersion("b", 1, 1))
	c := f.attach(newOptions(&pb.SubscribeRequest{Filter: "n > 5", Snapshot: true, Transitions: true}), "", nil)
	for f.Scanner.HasWork() {
		f.assertRead(c, "")
		f.registry.HandleScanEnd(f.Now, f.Scanner.Step(f.Now))
	}
	f.publish(nodetest.NewVersion("a", 8, 2), nodetest.NewVersion("b", 7, 2), nodetest.NewVersion("a", 1, 3))
	f.assertRead(c, "ready a=9+ end a=8 b=7+ left(a moved)")
}

func TestRightsAndAddresseesLimitDelivery(t *testing.T) {
	f := newFixture(t)
	filtered, otherTypes := plainOptions, plainOptions
	filtered.RightsFilter, otherTypes.AllowedPatterns = nodetest.CompileFilter("n > 5"), []string{"chat.>"}
	clients := map[string]*client{
		"1 9": f.subscribe(plainOptions), "9": f.subscribe(filtered), "": f.subscribe(otherTypes),
		"1 9 7": f.subscribe(newOptions(&pb.SubscribeRequest{Addresses: []string{owner}})),
		"7":     f.subscribe(newOptions(&pb.SubscribeRequest{Addresses: []string{owner}, AddressedOnly: true})),
	}
	f.publish(append(nodetest.NewEvents(1, 9), nodetest.NewEvent(7, event.Header{To: []string{owner}}))...)
	for expected, c := range clients {
		f.assertRead(c, expected)
	}
}

func TestMissingAttributeGivesOneNotice(t *testing.T) {
	f := newFixture(t)
	peer := f.ConnectPeer("b")
	f.registry.HandleRemoteChanges(peer, f.AddRemoteSubscriptions(peer, nodetest.NewInterest(10, "altitude > 5")))
	wrong, correct := f.subscribe(newOptions(&pb.SubscribeRequest{Filter: "altitude > 5"})), f.subscribe(newOptions(&pb.SubscribeRequest{Filter: "n > 5"}))
	for _, attribute := range []string{"n", "speed"} { // each changes the schema, and so causes a check
		f.publish(event.New(nodetest.EventType, map[string]event.Value{"n": event.Integer(1), attribute: event.Integer(1)}))
		f.advanceTime(time.Second)
		f.assertRead(wrong, "") // the schema may still be changing
	}
	f.advanceTime(time.Second)
	f.assertRead(wrong, "notice(local)")
	f.assertRead(correct, "")
	notices := nodetest.TakeControls(f.Fixture, peer, (*peerpb.Control).GetNotice)
	if len(notices) != 1 || notices[0].GetId() != 10 {
		t.Fatalf("notices for the peer = %v, expected one for subscription 10", notices)
	}

	ids, _ := f.registry.ListIDs(subscriber.OwnerScope{Owner: owner}, 0, 1)
	f.registry.HandleNotice(&peerpb.SubscriptionNotice{Id: ids[0], Notice: &pb.Notice{Broker: "b", Message: notices[0].GetNotice().GetMessage()}})
	f.registry.HandleNotice(&peerpb.SubscriptionNotice{Id: ids[0], Notice: &pb.Notice{Broker: "c", Message: "another message"}})
	f.assertRead(wrong, "notice(c)")
}

func TestLimitTokenAndDurableNameArePerOwner(t *testing.T) {
	f := newFixture(t)
	limited := durableOptions
	limited.MaxSubscriptions = 1
	c := f.subscribe(limited)
	f.attach(limited, "", nil) // a takeover adds no subscription
	limited.Request = new(pb.SubscribeRequest)
	_, err := f.registry.Subscribe(f.Now, limited, "", nil)
	f.assertError(err, brokererr.ErrLimit)

	limited.Owner = "bob"
	f.subscribe(limited)
	f.assertError(f.registry.AckByToken(requestID, "bob", c.token, nil), brokererr.ErrNotFound)
	f.assertError(f.registry.DeleteDurable(requestID, "bob", "log"), brokererr.ErrNotFound)
	f.assertError(f.registry.Update(f.Now, requestID, c.token, newOptions(&pb.SubscribeRequest{Durable: "log", Latest: true})), brokererr.ErrConflict)
	f.completeWrite(nil)
	nodetest.AssertEqual(t, "replies to failed requests", len(f.replies), 0)
}

func TestStopRefusesOnlyNewSubscriptions(t *testing.T) {
	f := newFixture(t)
	c := f.subscribe(plainOptions)
	f.publish(nodetest.NewEvents(1)...)
	f.registry.Stop()
	_, err := f.registry.Subscribe(f.Now, plainOptions, "", nil)
	f.assertError(err, brokererr.ErrStopping)
	f.assertRead(c, "1")
	nodetest.AssertEqual(t, "IsDrained before the acknowledgement", f.registry.IsDrained(), false)
	c.Ack(c.Cursor())
	nodetest.AssertEqual(t, "IsDrained", f.registry.IsDrained(), true)
	f.registry.Close()
	f.assertClosed(c, brokererr.ErrStopping)
	f.assertError(f.registry.AckByToken(requestID, owner, c.token, nil), brokererr.ErrStopping)
}

func TestEachStoredRequestGetsOneReplyAfterItsWrite(t *testing.T) {
	for name, request := range map[string]func(*fixture, *client) error{
		"AckByToken":    func(f *fixture, c *client) error { return f.registry.AckByToken(requestID, owner, c.token, c.Cursor()) },
		"Detach":        func(f *fixture, c *client) error { return f.registry.Detach(f.Now, requestID, c.Reader, true) },
		"DeleteDurable": func(f *fixture, _ *client) error { return f.registry.DeleteDurable(requestID, owner, "log") },
		"Update": func(f *fixture, c *client) error {
			return f.registry.Update(f.Now, requestID, c.token, newOptions(&pb.SubscribeRequest{Durable: "log", Filter: "n > 5"}))
		},
	} {
		for _, writeErr := range []error{nil, errDiskFull} {
			for _, isClosed := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/error=%v/closed=%t", name, writeErr, isClosed), func(t *testing.T) {
					f := newFixture(t)
					must.Succeed(t, request(f, f.subscribe(durableOptions)))
					if isClosed {
						f.registry.Close()
					}
					f.takeEffects()
					nodetest.AssertEqual(t, "replies before the write", len(f.replies), 0)
					f.completeWrite(writeErr)
					f.assertOneReply(writeErr)
				})
			}
		}
	}
}

func TestPendingUpdateGetsOneReply(t *testing.T) {
	for name, test := range map[string]struct {
		end      func(*fixture)
		expected error
	}{
		"confirmation": {(*fixture).confirmAll, nil},
		"timeout":      {func(f *fixture) { f.advanceTime(readyTimeout) }, nil},
		"close":        {func(f *fixture) { f.registry.Close() }, brokererr.ErrStopping},
		"deletion":     {func(f *fixture) { must.Succeed(f.t, f.registry.DeleteDurable(subscriber.NoReply, owner, "log")) }, brokererr.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.ConnectPeer("b").HandleWatch(&peerpb.Watch{Types: []string{nodetest.EventType}})
			c := f.subscribe(durableOptions)
			must.Succeed(t, f.registry.Update(f.Now, requestID, c.token, newOptions(&pb.SubscribeRequest{Durable: "log", Filter: "n > 5"})))
			f.completeWrite(nil)
			nodetest.AssertEqual(t, "replies while pending", len(f.replies), 0)
			test.end(f)
			f.completeWrite(nil)
			f.assertOneReply(test.expected)
		})
	}
}

func TestUpdateDuringEarlierWriteFailsIfItsOwnWriteFails(t *testing.T) {
	f := newFixture(t)
	c := f.subscribe(durableOptions)
	must.Succeed(t, f.registry.Update(f.Now, subscriber.NoReply, c.token, newOptions(&pb.SubscribeRequest{Durable: "log", Filter: "n > 1"})))
	f.Disk.Write(f.Journal.BeginWrite())
	must.Succeed(t, f.registry.Update(f.Now, requestID, c.token, newOptions(&pb.SubscribeRequest{Durable: "log", Filter: "n > 2"})))
	f.Journal.EndWrite(nil)
	f.completeWrite(errDiskFull)
	f.assertOneReply(brokererr.ErrDisk)
}
