// Package brokertest starts real brokers on loopback for the duration of a test.
package brokertest

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Timeout is the timeout for a condition that a test expects to become true. It allows for a busy machine.
const Timeout = 60 * time.Second

// Start runs a broker on free ports with an empty data directory, and writes its warnings to the test log.
// Its name is "b0" unless one of modifiers sets Name or Certs. To restart a broker, close it and
// start another with the same Name and Data, and the same Listen if its clients must reconnect.
func Start(t testing.TB, modifiers ...func(*broker.Config)) *broker.Broker {
	t.Helper()
	return startNamedBroker(t, "b0", modifiers...)
}

func startNamedBroker(t testing.TB, name string, modifiers ...func(*broker.Config)) *broker.Broker {
	t.Helper()
	config := broker.Config{
		Listen: "127.0.0.1:0", Gossip: "127.0.0.1:0", Data: t.TempDir(),
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})).With("broker", name),
	}
	for _, modify := range modifiers {
		modify(&config)
	}
	if config.Name == "" && config.Certs == "" {
		config.Name = name
	}
	b, err := broker.Start(config)
	if err != nil {
		t.Fatalf("starting a broker: %v", err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Errorf("closing %s: %v", b.Name(), err)
		}
	})
	return b
}

// StartCluster runs n brokers named "b0", "b1" and so on, and waits until each lists all of them as alive.
// Each has the earlier ones as seeds. modifiers are called with each broker's index and configuration.
func StartCluster(t testing.TB, n int, modifiers ...func(i int, c *broker.Config)) []*broker.Broker {
	t.Helper()
	brokers := make([]*broker.Broker, n)
	for i := range brokers {
		brokers[i] = startNamedBroker(t, fmt.Sprint("b", i), func(c *broker.Config) {
			for _, earlier := range brokers[:i] {
				c.Join = append(c.Join, earlier.GossipAddr())
			}
			for _, modify := range modifiers {
				modify(i, c)
			}
		})
	}
	for _, b := range brokers {
		api := NewLocalClient(t, b).API()
		must.WaitUntil(t, fmt.Sprintf("%s lists %d brokers as alive", b.Name(), n), func() bool { return CountAliveMembers(t, api) == n })
	}
	return brokers
}

// CountAliveMembers returns the number of members that the broker behind api lists as alive, including itself.
func CountAliveMembers(t testing.TB, api pb.FieldcastClient) (aliveCount int) {
	t.Helper()
	response, err := api.Members(t.Context(), &pb.MembersRequest{})
	if err != nil {
		t.Fatalf("listing members: %v", err)
	}
	for _, m := range response.Members {
		if m.State == "alive" {
			aliveCount++
		}
	}
	return aliveCount
}

// DialClient connects to b over TCP.
func DialClient(t testing.TB, b *broker.Broker, options ...client.Option) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), b.Addr(), options...)
	if err != nil {
		t.Fatalf("connecting to %s: %v", b.Name(), err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// NewLocalClient connects to b in process, with all rights and no certificate.
func NewLocalClient(t testing.TB, b *broker.Broker) *client.Client {
	t.Helper()
	conn, err := b.Connect(nil)
	if err != nil {
		t.Fatalf("connecting to %s: %v", b.Name(), err)
	}
	c := client.New(conn)
	t.Cleanup(func() { _, _ = c.Close(), conn.Close() })
	return c
}

// NewContext returns a context that is canceled when the test ends, or after [Timeout].
func NewContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Subscribe creates a subscription that ends with the test, or after [Timeout].
func Subscribe(t testing.TB, c *client.Client, query client.Query) *client.Subscription {
	t.Helper()
	s, err := c.Subscribe(NewContext(t), query)
	if err != nil {
		t.Fatalf("subscribing to %s: %v", query.Pattern, err)
	}
	return s
}

// ReadDeliveries returns copies of the next n deliveries, skipping notices.
func ReadDeliveries(t testing.TB, s *client.Subscription, n int) []*client.Delivery {
	t.Helper()
	var deliveries []*client.Delivery
	for d, err := range s.All() {
		if err != nil {
			t.Fatalf("after %d of %d deliveries: %v", len(deliveries), n, err)
		}
		if d.Kind != client.KindNotice {
			deliveries = append(deliveries, d.Clone())
			if len(deliveries) == n {
				return deliveries
			}
		}
	}
	t.Fatalf("the subscription was closed after %d of %d deliveries", len(deliveries), n)
	return nil
}
