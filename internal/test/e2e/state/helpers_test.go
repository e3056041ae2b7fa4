// Package state_test checks keyed events on real brokers: snapshots of the current state, TTLs, and
// transitions, which report that a key has entered or left a subscription's filter.
package state_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func TestMain(m *testing.M) {
	audit.SetDefaultParallelism(8)
	os.Exit(m.Run())
}

// testBroker is a broker that can be restarted, with a client of its current incarnation.
type testBroker struct {
	*client.Client
	t      *testing.T
	broker *broker.Broker
	config broker.Config
}

func startCluster(t *testing.T, n int) []*testBroker {
	brokers := make([]*testBroker, n)
	for i, b := range brokertest.StartCluster(t, n, func(i int, c *broker.Config) { brokers[i] = &testBroker{t: t, config: *c} }) {
		brokers[i].broker, brokers[i].Client, brokers[i].config.Name = b, brokertest.NewLocalClient(t, b), b.Name()
	}
	return brokers
}

func (b *testBroker) stop() { must.Succeed(b.t, b.broker.Close()) }

func (b *testBroker) start() {
	b.broker = brokertest.Start(b.t, func(c *broker.Config) { *c = b.config })
	b.Client = brokertest.NewLocalClient(b.t, b.broker)
}

func (b *testBroker) publish(events ...event.Event) {
	b.t.Helper()
	must.Succeed(b.t, b.Publish(b.t.Context(), events...))
}

func (b *testBroker) getStats() *pb.StatsResponse {
	stats, err := b.API().Stats(b.t.Context(), &pb.StatsRequest{})
	must.Succeed(b.t, err)
	return stats
}

func newTrack(key string, x int) event.Event {
	e := event.New("track", map[string]event.Value{"x": event.Integer(int64(x))})
	e.Key = key
	return e
}

func newTrackWithTTL(key string, x int, ttl time.Duration) event.Event {
	e := newTrack(key, x)
	e.TTL = ttl
	return e
}

func newDeletion(key string) event.Event {
	return event.Event{Shape: event.ShapeOf("track"), Key: key, Delete: true}
}

// newMarker returns an event that has no key and matches every filter. Receiving it proves that no earlier event is pending.
func newMarker() event.Event {
	return event.New("track", map[string]event.Value{"marker": event.Bool(true)})
}

func includeMarkers(filter string) string { return filter + " or has marker" }

// trackSubscription is a subscription to events of type "track".
type trackSubscription struct {
	*client.Subscription
	t *testing.T
}

func (b *testBroker) subscribe(filter string, query client.Query) trackSubscription {
	b.t.Helper()
	query.Pattern, query.Filter = "track", includeMarkers(filter)
	return trackSubscription{brokertest.Subscribe(b.t, b.Client, query), b.t}
}

// formatDelivery returns the notation in which tests list their expected deliveries: "KEY=X" for an event, with
// "+" if its key entered the filter; "KEY REASON" if a key left it; "end[UNREACHED]" for the end of a snapshot.
func formatDelivery(d *client.Delivery) string {
	switch e := d.Event(); {
	case d.Kind == client.KindLeft:
		return d.Left.GetKey() + " " + d.Left.GetReason()
	case d.Kind == client.KindGap:
		return fmt.Sprint("gap ", d.Gap.GetLost(), " ", d.Gap.GetReason())
	case d.Kind == client.KindSnapshotEnd:
		return fmt.Sprint("end", d.SnapshotEnd.GetUnreached())
	case e.Get("marker").Bool():
		return "marker"
	case d.Entered:
		return fmt.Sprintf("+%s=%v", e.Key, e.Get("x"))
	default:
		return fmt.Sprintf("%s=%v", e.Key, e.Get("x"))
	}
}

func (s trackSubscription) readDeliveries(n int) (actual []string) {
	s.t.Helper()
	for range n {
		actual = append(actual, formatDelivery(brokertest.ReadDeliveries(s.t, s.Subscription, 1)[0]))
	}
	return actual
}

// expectSequence reads the expected deliveries, in order.
func (s trackSubscription) expectSequence(expected ...string) {
	s.t.Helper()
	for i := range expected {
		if actual := s.readDeliveries(1)[0]; actual != expected[i] {
			s.t.Fatalf("after %q: received %q, expected %q", expected[:i], actual, expected[i:])
		}
	}
}

// expectSet reads the expected deliveries, in any order.
func (s trackSubscription) expectSet(expected ...string) {
	s.t.Helper()
	if actual := s.readDeliveries(len(expected)); !slices.Equal(slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(expected))) {
		s.t.Fatalf("received %q, expected %q", actual, expected)
	}
}
