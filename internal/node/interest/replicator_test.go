package interest_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/ibf"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/test/testutil/nodetest"
)

const eventType = nodetest.EventType

func advertise(f *nodetest.Fixture, pattern string) *interest.Spec {
	message := nodetest.NewInterest(f.Sequences.Allocate(1), "")
	message.Pattern = pattern
	spec := must.Get(interest.ParseSpec(message, nil))
	f.Interest.Advertise(spec)
	return spec
}

// takeOne returns the only control message of one kind that is due to peer.
func takeOne[T comparable](t *testing.T, f *nodetest.Fixture, peer *interest.Peer, getBody func(*peerpb.Control) T) T {
	t.Helper()
	bodies := nodetest.TakeControls(f, peer, getBody)
	if len(bodies) != 1 {
		t.Fatalf("messages of type %T = %v, expected one", *new(T), bodies)
	}
	return bodies[0]
}

func confirmChanges(t *testing.T, f *nodetest.Fixture, peer *interest.Peer) *peerpb.Changes {
	t.Helper()
	changes := takeOne(t, f, peer, (*peerpb.Control).GetChanges)
	peer.HandleConfirm(f.Now, &peerpb.Confirm{Version: changes.GetVersion()})
	return changes
}

func TestPeerGetsSummaryAndThenOnlyWatchedSubscriptions(t *testing.T) {
	f := nodetest.New()
	watched := advertise(f, "track.*")
	advertise(f, "chat.>")
	peer := f.ConnectPeer("b")
	first := confirmChanges(t, f, peer)
	summary := must.Get(ibf.Unmarshal(first.GetSummary()))
	if !summary.Has("track") || !summary.Has("chat") || len(first.GetAdded()) > 0 {
		t.Errorf("first Changes = %v, expected a summary with both routing keys and no subscription", first)
	}

	peer.HandleWatch(&peerpb.Watch{Types: []string{eventType}})
	second := confirmChanges(t, f, peer)
	if added := second.GetAdded(); len(added) != 1 || added[0].GetId() != watched.Id || !slices.Equal(second.GetOpened(), []string{eventType}) {
		t.Errorf("Changes after the Watch = %v, expected subscription %d and an open watch", second, watched.Id)
	}

	f.Interest.Withdraw(watched)
	if removed := confirmChanges(t, f, peer).GetRemoved(); !slices.Equal(removed, []uint64{watched.Id}) {
		t.Errorf("Removed = %v, expected %d", removed, watched.Id)
	}
}

func TestChangesAreMergedUntilThePreviousAreConfirmed(t *testing.T) {
	f := nodetest.New()
	peer := f.ConnectPeer("b")
	peer.HandleWatch(&peerpb.Watch{Types: []string{eventType}})
	first := takeOne(t, f, peer, (*peerpb.Control).GetChanges)
	f.Interest.Withdraw(advertise(f, eventType))
	remaining := advertise(f, eventType)
	nodetest.AssertEqual(t, "packets before the Confirm", len(f.TakePackets(peer)), 0)

	peer.HandleConfirm(f.Now, &peerpb.Confirm{Version: first.GetVersion()})
	nodetest.AssertEqual(t, "IsUnconfirmed after the earlier Confirm", peer.IsUnconfirmed(remaining.Id), true)
	if merged := confirmChanges(t, f, peer); len(merged.GetAdded()) != 1 || len(merged.GetRemoved()) != 0 {
		t.Errorf("Changes = %v, expected only subscription %d", merged, remaining.Id)
	}
	nodetest.AssertEqual(t, "HasUnconfirmed", peer.HasUnconfirmed(), false)
}

func TestKnownRoutingKeyNeedsNoConfirmationFromPeerWithoutWatch(t *testing.T) {
	f := nodetest.New()
	advertise(f, "chat.>")
	peer := f.ConnectPeer("b")
	confirmChanges(t, f, peer)
	nodetest.AssertEqual(t, "IsUnconfirmed for a known routing key", peer.IsUnconfirmed(advertise(f, "chat.*").Id), false)
	nodetest.AssertEqual(t, "IsUnconfirmed for a new routing key", peer.IsUnconfirmed(advertise(f, "alert.*").Id), true)
}

func TestConfirmWaitsForSync(t *testing.T) {
	for _, isDurable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable=", isDurable), func(t *testing.T) {
			f := nodetest.New()
			peer := f.ConnectPeer("b")
			countConfirms := func() int { return len(nodetest.TakeControls(f, peer, (*peerpb.Control).GetConfirm)) }
			subscription := nodetest.NewInterest(10, "")
			subscription.Durable = isDurable
			f.AddRemoteSubscriptions(peer, subscription)
			nodetest.AssertEqual(t, "Confirms before the write", countConfirms(), 0)
			f.CompleteWrite(errors.New("disk full"))
			nodetest.AssertEqual(t, "Confirm is withheld after a failed write", countConfirms() == 0, isDurable)
			f.CompleteWrite(nil)
			nodetest.AssertEqual(t, "Confirm is sent after the sync", countConfirms() == 1, isDurable)

			replica := f.Restart().Interest.Peers()[0].Replica()
			if replica.Find(10) == nil || replica.Version() != 10 || !replica.IsWatchOpen(eventType) {
				t.Error("the confirmed replica did not survive a crash")
			}
		})
	}
}

func TestConfirmIsNotSentInALaterSession(t *testing.T) {
	f := nodetest.New()
	peer := f.ConnectPeer("b")
	f.AddRemoteSubscriptions(peer, nodetest.NewInterest(10, ""))
	f.CompleteHandshake(peer, 2)
	f.CompleteWrite(nil)
	nodetest.AssertEqual(t, "Confirms", len(nodetest.TakeControls(f, peer, (*peerpb.Control).GetConfirm)), 0)
}

func TestIsUnknownInEachReplicaState(t *testing.T) {
	f := nodetest.New()
	peer := f.ConnectPeer("b")
	published := f.Interest.RegisterType(f.Now, eventType)
	assertUnknown := func(state string, expected bool) {
		t.Helper()
		nodetest.AssertEqual(t, "IsUnknown "+state, peer.Replica().IsUnknown(eventType), expected)
		nodetest.AssertEqual(t, "peer is unfiltered "+state, len(f.Interest.ListUnfilteredPeers(published)) == 1, expected)
	}
	assertUnknown("before the first Changes", true)
	peer.HandleChanges(f.Now, &peerpb.Changes{Version: 1, Summary: nodetest.MarshalSummary()})
	assertUnknown("for a type that is not in the summary", false)
	peer.HandleGossipedSummary(2, nil)
	assertUnknown("after gossip of a summary that is too large", true)

	peer.HandleChanges(f.Now, &peerpb.Changes{Version: 2, Keys: []string{"track"}})
	assertUnknown("while the watch is requested", true)
	nodetest.AssertEqual(t, "requested watches", fmt.Sprint(takeOne(t, f, peer, (*peerpb.Control).GetWatch).GetTypes()), "[track.air]")
	peer.HandleChanges(f.Now, &peerpb.Changes{Version: 2, Opened: []string{eventType}})
	assertUnknown("once the watch is open", false)

	f.CompleteWrite(nil)
	f = f.Restart()
	peer, published = f.Interest.Peers()[0], f.Interest.FindType(eventType)
	peer.CheckStaleTimeout(f.Now + interest.StaleTimeout - 1)
	assertUnknown("after a restart", true)
	peer.CheckStaleTimeout(f.Now + interest.StaleTimeout)
	assertUnknown("after StaleTimeout", false)
	f.CompleteHandshake(peer, 1)
	assertUnknown("in a new session", true)
}

func TestLowWatermarkWaitsForEarlierEvents(t *testing.T) {
	f := nodetest.New()
	peer := f.ConnectPeer("b")
	enqueueMarker := func() uint64 {
		peer.Outbox().Append(f.Now, 0, outbox.Segment{Loss: new(peerpb.Loss)}, false)
		return peer.Outbox().Position(0).Last
	}
	earlier := enqueueMarker()
	peer.HandleChanges(f.Now, &peerpb.Changes{Version: 7, LowWatermarkRequested: true})
	nodetest.AssertEqual(t, "low watermarks before the acknowledgement", len(nodetest.TakeControls(f, peer, (*peerpb.Control).GetLowWatermark)), 0)
	enqueueMarker()
	peer.Outbox().Ack(0, earlier)
	nodetest.AssertEqual(t, "low watermark", takeOne(t, f, peer, (*peerpb.Control).GetLowWatermark), 7)
}

func TestConfirmReportsLastEventThatMissedTheSubscription(t *testing.T) {
	f := nodetest.New()
	peer := f.ConnectPeer("b")
	f.AddRemoteSubscriptions(peer)
	f.CompleteWrite(nil)
	f.TakePackets(peer)
	f.Interest.RecordAccepted(f.Now, f.Interest.FindType(eventType))
	f.Now += time.Second
	f.AddRemoteSubscriptions(peer, nodetest.NewInterest(10, ""))
	f.CompleteWrite(nil)
	accepted := takeOne(t, f, peer, (*peerpb.Control).GetConfirm).GetAccepted()
	if len(accepted) != 1 || accepted[0].GetType() != eventType || accepted[0].GetAge() != int64(time.Second) {
		t.Errorf("Accepted = %v, expected %s with an age of 1s", accepted, eventType)
	}
}

func TestLateConfirmationReportsMissedEvents(t *testing.T) {
	for name, test := range map[string]struct {
		accepted *peerpb.Accepted
		expected bool
	}{
		"after Ready":  {&peerpb.Accepted{Type: eventType, Age: int64(time.Second)}, true},
		"by pattern":   {&peerpb.Accepted{Type: "track.*", Age: int64(time.Second)}, true},
		"before Ready": {&peerpb.Accepted{Type: eventType, Age: int64(time.Hour)}, false},
		"another type": {&peerpb.Accepted{Type: "chat.text", Age: int64(time.Second)}, false},
	} {
		f := nodetest.New()
		peer := f.ConnectPeer("b")
		spec := advertise(f, "track.*")
		f.Interest.RecordReady(f.Now, spec.Id)
		actual := peer.HandleConfirm(f.Now+time.Minute, &peerpb.Confirm{Version: spec.Version, Accepted: []*peerpb.Accepted{test.accepted}})
		expected := []interest.Confirmation{{SubscriptionID: spec.Id, IsComplete: true, IsLate: true, MayHaveMissedEvents: test.expected}}
		if !slices.Equal(actual, expected) {
			t.Errorf("%s: HandleConfirm = %+v, expected %+v", name, actual, expected)
		}
	}
}

func TestIdleTypeExpiresWithItsWatch(t *testing.T) {
	f := nodetest.New()
	peer := f.ConnectPeer("b")
	f.AddRemoteSubscriptions(peer, nodetest.NewInterest(10, ""))
	f.TakePackets(peer)
	f.Now += nodetest.Retention
	f.Interest.RegisterType(f.Now, "chat.text")
	f.Interest.ExpireTypes(f.Now)
	nodetest.AssertEqual(t, "TypeCount within the retention time", f.Interest.TypeCount(), 2)

	f.Interest.ExpireTypes(f.Now + 2*time.Hour)
	nodetest.AssertEqual(t, "ended watches", fmt.Sprint(takeOne(t, f, peer, (*peerpb.Control).GetWatch).GetEnded()), "[track.air]")
	nodetest.AssertEqual(t, "remote subscriptions", f.Interest.RemoteIndex().Len(), 0)
	f.CompleteWrite(nil)
	nodetest.AssertEqual(t, "TypeCount after a restart", f.Restart().Interest.TypeCount(), 1)
}

func TestUnfilteredTypeDoesNotExpire(t *testing.T) {
	f := nodetest.New()
	f.AddPeer("b")
	f.Interest.RegisterType(f.Now, eventType)
	f.Interest.ExpireTypes(f.Now + 2*nodetest.Retention)
	nodetest.AssertEqual(t, "TypeCount", f.Interest.TypeCount(), 1)
}

// deliverControls passes the control messages that are due from one broker to the other, and returns their number.
func deliverControls(from, to *nodetest.Fixture) int {
	from.CompleteWrite(nil)
	packets, sender := from.TakePackets(from.Interest.Peers()[0]), to.Interest.Peers()[0]
	for _, packet := range packets {
		switch body := packet.GetControl().GetBody().(type) {
		case *peerpb.Control_Watch:
			sender.HandleWatch(body.Watch)
		case *peerpb.Control_Changes:
			sender.HandleChanges(to.Now, body.Changes)
		case *peerpb.Control_Confirm:
			sender.HandleConfirm(to.Now, body.Confirm)
		}
	}
	return len(packets)
}

func TestReplicaConvergesUnderRandomChanges(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		home, origin := nodetest.New(), nodetest.New() // home has the subscriptions
		originPeer, homePeer := home.ConnectPeer("origin"), origin.ConnectPeer("home")
		specs, types := map[uint64]*interest.Spec{}, map[string]bool{}
		for step := range 200 {
			ids, prefix := slices.Sorted(maps.Keys(specs)), fmt.Sprint("p", random.IntN(20))
			switch action := random.IntN(20); {
			case action < 5 || len(ids) == 0:
				spec := advertise(home, []string{prefix + ".>", prefix + ".t0", prefix + ".*", "*.t1"}[random.IntN(4)])
				specs[spec.Id] = spec
			case action < 7:
				message := nodetest.NewInterest(ids[random.IntN(len(ids))], "n > 1")
				message.Pattern, message.Version = specs[message.Id].Pattern, home.Sequences.Allocate(1)
				specs[message.Id] = must.Get(interest.ParseSpec(message, nil))
				home.Interest.Advertise(specs[message.Id])
			case action < 10:
				id := ids[random.IntN(len(ids))]
				home.Interest.Withdraw(specs[id])
				delete(specs, id)
			case action < 13:
				name := fmt.Sprint(prefix, ".t", random.IntN(2))
				types[origin.Interest.RegisterType(origin.Now, name).Name()] = true
			case action < 16:
				deliverControls(home, origin)
			case action < 19:
				deliverControls(origin, home)
			default:
				home.CompleteHandshake(originPeer, uint64(step+2))
				origin.CompleteHandshake(homePeer, uint64(step+2))
			}
		}
		for isIdle := false; !isIdle; {
			isIdle = deliverControls(home, origin)+deliverControls(origin, home) == 0
		}

		expected, actual := map[uint64]uint64{}, map[uint64]uint64{} // versions by subscription id
		for name := range types {
			if homePeer.Replica().IsUnknown(name) {
				t.Fatalf("seed %d: type %s is still unknown", seed, name)
			}
			for id, spec := range specs {
				if spec.SelectsType(name) {
					expected[id] = spec.Version
				}
			}
		}
		for _, subscription := range homePeer.Replica().ListSubscriptions() {
			actual[subscription.Id] = subscription.Version
		}
		if !maps.Equal(actual, expected) || originPeer.HasUnconfirmed() {
			t.Fatalf("seed %d: replica = %v, expected %v; HasUnconfirmed = %t", seed, actual, expected, originPeer.HasUnconfirmed())
		}
	}
}
