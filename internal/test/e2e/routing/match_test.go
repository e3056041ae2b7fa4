package routing_test

import (
	"math"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func TestNumbersCompareByValueAtEveryBroker(t *testing.T) {
	t.Parallel()
	clients := startCluster(t, 2)
	values := []event.Value{
		event.Integer(30), event.Number(30), event.Number(math.Copysign(0, -1)), event.Number(0), event.Integer(0),
		event.Integer(1 << 53), event.Number(1 << 53), event.Integer(1<<53 + 1),
	}
	// The expected events are indexes into values. Event -1 matches every filter, and marks the end.
	thirty, zero := []int{0, 1}, []int{2, 3, 4}
	expectedBySubscription := map[*client.Subscription][]int{}
	for literal, expected := range map[string][]int{
		"30": thirty, "30.0": thirty, "3e1": thirty, "0": zero, "-0": zero, "-0.0": zero,
		"9007199254740992": {5, 6}, "9007199254740993": {7},
	} {
		for _, template := range []string{"v = X", "v in (X, 77)", "v between X and X"} {
			for _, subscriber := range clients {
				filter := strings.ReplaceAll(template, "X", literal) + " or has last"
				expectedBySubscription[brokertest.Subscribe(t, subscriber, client.Query{Pattern: "reading", Filter: filter})] = expected
			}
		}
	}
	for n, v := range values {
		must.Succeed(t, clients[0].Publish(t.Context(), event.New("reading", map[string]event.Value{"n": event.Integer(int64(n)), "v": v})))
	}
	must.Succeed(t, clients[0].Publish(t.Context(), event.New("reading", map[string]event.Value{"n": event.Integer(-1), "last": event.Bool(true)})))
	for s, expected := range expectedBySubscription {
		for _, n := range expected {
			expectEvent(t, s, n)
		}
		expectEvent(t, s, -1)
	}
}

func TestNoticesComeFromThePublishingBroker(t *testing.T) {
	t.Parallel()
	clients := startCluster(t, 2)
	notices := map[string][]string{"altitud < 3000": {"altitud", "altitude"}, "callsign > 5": {"callsign", "text"}}
	subscriptions := map[*client.Subscription][]string{}
	subscribe := func() {
		for filter, substrings := range notices {
			subscriptions[brokertest.Subscribe(t, clients[0], client.Query{Pattern: "track.*", Filter: filter})] = substrings
		}
	}
	subscribe()
	must.Succeed(t, clients[1].Publish(t.Context(), event.New("track.air", map[string]event.Value{"altitude": event.Integer(900), "callsign": event.Text("REGA")})))
	subscribe() // these subscriptions start after the only event
	for s, substrings := range subscriptions {
		var notice *pb.Notice
		for d, err := range s.All() {
			must.Succeed(t, err)
			notice = d.Clone().Notice
			break
		}
		for _, substring := range substrings {
			if notice.GetBroker() != "b1" || !strings.Contains(notice.GetMessage(), substring) {
				t.Errorf("first delivery has notice %v, expected one from b1 that contains %q", notice, substring)
			}
		}
	}
	if copies := getStats(t, clients[1]).GetCopiesSent(); copies != 0 {
		t.Errorf("CopiesSent = %d, expected 0 for an event that matches no subscription", copies)
	}
}
