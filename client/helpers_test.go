package client_test

import (
	"testing"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var counterShape = event.ShapeOf("test.count", "n")

func newCounterEvent(n int) event.Event {
	return event.Event{Shape: counterShape, Values: []event.Value{event.Integer(int64(n))}}
}

// publishRange publishes counter events with n in [start, end).
func publishRange(t testing.TB, c *client.Client, start, end int) {
	t.Helper()
	var events []event.Event
	for n := start; n < end; n++ {
		events = append(events, newCounterEvent(n))
	}
	must.Succeed(t, c.Publish(brokertest.NewContext(t), events...))
}

// expectRange checks that the next deliveries are the counter events with n in [start, end).
func expectRange(t testing.TB, s *client.Subscription, start, end int) {
	t.Helper()
	for i, d := range brokertest.ReadDeliveries(t, s, end-start) {
		if d.Kind != client.KindEvent {
			t.Fatalf("delivery has kind %d (gap %v), expected event %d", d.Kind, d.Gap, start+i)
		}
		if n := int(d.Event().Get("n").Int()); n != start+i || d.PossibleDuplicate {
			t.Fatalf("received event %d (possible duplicate: %v), expected %d", n, d.PossibleDuplicate, start+i)
		}
	}
}

func getStats(t testing.TB, c *client.Client) *pb.StatsResponse {
	t.Helper()
	response, err := c.API().Stats(t.Context(), &pb.StatsRequest{})
	must.Succeed(t, err)
	return response
}

// faultProxy is a proxy to a broker. A test can throttle or cut each direction.
type faultProxy struct {
	*netsim.Proxy
	upstream, downstream *netsim.Line
}

func startProxy(t testing.TB, b *broker.Broker) faultProxy {
	t.Helper()
	p := faultProxy{upstream: netsim.NewLine(netsim.Shape{}), downstream: netsim.NewLine(netsim.Shape{})}
	var err error
	p.Proxy, err = netsim.Listen(b.Addr(), p.upstream, p.downstream)
	must.Succeed(t, err)
	t.Cleanup(p.Close)
	return p
}

// dialWithFallback returns a client that is connected to primary and can fail over to fallback.
// The fallback is unreachable until Dial returns, so it cannot win Dial's race.
func dialWithFallback(t testing.TB, primary string, fallback *broker.Broker) *client.Client {
	t.Helper()
	fallbackProxy := startProxy(t, fallback)
	fallbackProxy.SetTarget("")
	c := dialClient(t, primary+","+fallbackProxy.Addr())
	fallbackProxy.SetTarget(fallback.Addr())
	return c
}

func dialClient(t testing.TB, servers string) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), servers)
	must.Succeed(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}
