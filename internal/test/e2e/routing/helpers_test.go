// Package routing_test checks on real brokers that an event is delivered to exactly the subscriptions
// that match it, starting at Ready, the response that confirms a subscription.
package routing_test

import (
	"flag"
	"os"
	"testing"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var isLongRun = flag.Bool("long", false, "run at full size, which takes minutes and much memory")

// selectSize returns fullSize with -long, and defaultSize otherwise.
func selectSize(defaultSize, fullSize int) int {
	if *isLongRun {
		return fullSize
	}
	return defaultSize
}

func TestMain(m *testing.M) {
	audit.SetDefaultParallelism(4)
	os.Exit(m.Run())
}

// startCluster starts n brokers, and returns a client of each.
func startCluster(t *testing.T, n int) (clients []*client.Client) {
	t.Helper()
	for _, b := range brokertest.StartCluster(t, n) {
		clients = append(clients, brokertest.DialClient(t, b))
	}
	return clients
}

func withNameAndSeed(name string, seed *broker.Broker) func(*broker.Config) {
	return func(c *broker.Config) { c.Name, c.Join = name, []string{seed.GossipAddr()} }
}

func subscribeAndCheck(t *testing.T, c *client.Client, pattern string) *audit.Checker {
	t.Helper()
	return new(audit.Checker).StartReading(brokertest.Subscribe(t, c, client.Query{Pattern: pattern}))
}

func getStats(t *testing.T, c *client.Client) *pb.StatsResponse {
	t.Helper()
	s, err := c.API().Stats(t.Context(), &pb.StatsRequest{})
	must.Succeed(t, err)
	return s
}

// expectEvent reads the next delivery, which must be the event with sequence number n.
func expectEvent(t *testing.T, s *client.Subscription, n int) {
	t.Helper()
	if d := brokertest.ReadDeliveries(t, s, 1)[0]; d.Kind != client.KindEvent || d.Event().Get("n").Int() != int64(n) {
		t.Fatalf("received event %v or gap %v, expected event %d; Ready was %v", d.Event(), d.Gap, n, s.Ready())
	}
}
