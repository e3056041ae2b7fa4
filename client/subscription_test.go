package client_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// readUntilError discards the deliveries of s, and returns the error that ends them, or nil.
func readUntilError(s *client.Subscription) error {
	for _, err := range s.All() {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestDeliveryPreservesAllFields(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	s := brokertest.Subscribe(t, c, client.Query{Pattern: "test.*", Addresses: []string{"ann"}})
	observedAt := time.Date(2026, 3, 1, 12, 0, 0, 5, time.UTC)
	expected := event.New("test.full", map[string]event.Value{
		"Number": event.Number(0.1), "integer": event.Integer(1<<53 + 1), "text": event.Text("Zürich"), "bool": event.Bool(true), "time": event.Time(observedAt),
	})
	expected.Header = event.Header{Key: "k", Time: observedAt, TTL: time.Hour, Payload: []byte{0, 255}, To: []string{"ann"}}
	must.Succeed(t, c.Publish(t.Context(), expected, newCounterEvent(1)))

	deliveries := brokertest.ReadDeliveries(t, s, 2)
	e := deliveries[0].Event()
	if e.Shape != expected.Shape || !slices.Equal(e.Values, expected.Values) || e.Key != "k" || !e.Time.Equal(observedAt) ||
		e.TTL <= 0 || e.TTL > time.Hour || !slices.Equal(e.Payload, expected.Payload) || !slices.Equal(e.To, expected.To) {
		t.Errorf("event = %+v, expected %+v", e, expected)
	}
	if d := deliveries[1]; time.Since(d.Event().Time).Abs() > time.Hour || d.Event().TTL != 0 || d.Score != 1 || d.Origin != "b0" {
		t.Errorf("an event with no header was delivered as %+v", d)
	}
}

func TestInvalidQueriesAreRejected(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	for _, q := range []client.Query{
		{}, {Pattern: "a..b"}, {Pattern: ">.a"}, {Pattern: "\xff"}, {Pattern: ">", Filter: "a >"},
		{Pattern: ">", Threshold: 1.5}, {Pattern: ">", Durable: "a\nb"}, {Pattern: ">", Addresses: []string{""}},
	} {
		if _, err := c.Subscribe(t.Context(), q); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("%+v: error = %v, expected ErrInvalid", q, err)
		}
	}
}

func TestResumeHasNoLossOrDuplicates(t *testing.T) {
	b := brokertest.Start(t)
	direct, proxy := brokertest.DialClient(t, b), startProxy(t, b)
	s := brokertest.Subscribe(t, dialClient(t, proxy.Addr()), client.Query{Pattern: ">"})
	for n := 0; n < 10_000; n += 2000 {
		publishRange(t, direct, n, n+1000)
		expectRange(t, s, n, n+333) // stops inside a batch
		proxy.Reset()
		publishRange(t, direct, n+1000, n+2000)
		expectRange(t, s, n+333, n+2000)
	}
	if !s.Ready().Resumed {
		t.Error("the subscription was never resumed")
	}
}

func TestUpdatePersistsAcrossRestartAndDataLoss(t *testing.T) {
	dataDirectory := t.TempDir()
	b := brokertest.Start(t, func(c *broker.Config) { c.Data = dataDirectory })
	proxy := startProxy(t, b)
	c := dialClient(t, proxy.Addr())
	s := brokertest.Subscribe(t, c, client.Query{Pattern: ">", Filter: "n < 5"})
	publishRange(t, c, 0, 10)
	if _, err := s.Update(t.Context(), "n >", 0); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("Update with an invalid filter returned %v, expected ErrInvalid", err)
	}
	ready, err := s.Update(t.Context(), "n >= 5", 0)
	if err != nil || len(ready.Terms) != 1 {
		t.Fatalf("Update = %v, %v; expected one term", ready, err)
	}
	publishRange(t, c, 0, 10)
	expectRange(t, s, 0, 10)

	must.Succeed(t, b.Close())
	b = brokertest.Start(t, func(c *broker.Config) { c.Data = dataDirectory })
	proxy.SetTarget(b.Addr())
	publishRange(t, c, 0, 10)
	expectRange(t, s, 5, 10)

	must.Succeed(t, b.Close())
	proxy.SetTarget(brokertest.Start(t).Addr())
	if d := brokertest.ReadDeliveries(t, s, 1)[0]; d.Kind != client.KindGap || d.Event() != nil {
		t.Fatalf("delivery = %+v, expected a gap", d)
	}
	publishRange(t, c, 0, 10)
	expectRange(t, s, 5, 10)
}

func TestOnlyNonDurableSubscriptionFailsOver(t *testing.T) {
	t.Parallel()
	primary, fallback := brokertest.Start(t), brokertest.Start(t, func(c *broker.Config) { c.Name = "other" })
	proxy := startProxy(t, primary)
	c := dialWithFallback(t, proxy.Addr(), fallback)
	nonDurable := brokertest.Subscribe(t, c, client.Query{Pattern: ">"})
	durable := brokertest.Subscribe(t, c, client.Query{Pattern: ">", Durable: "d"})
	proxy.SetTarget(listenWithoutResponding(t).Addr().String())
	proxy.Reset()
	first := make(chan *client.Delivery, 1)
	go func() {
		defer close(first)
		for d, err := range durable.All() {
			if err == nil {
				first <- d.Clone()
			}
			break
		}
	}()

	if d := brokertest.ReadDeliveries(t, nonDurable, 1)[0]; d.Kind != client.KindGap || nonDurable.Ready().Broker != "other" {
		t.Fatalf("delivery = %+v at %s, expected a gap at the other broker", d, nonDurable.Ready().Broker)
	}
	publishRange(t, brokertest.DialClient(t, primary), 0, 1)
	proxy.SetTarget(primary.Addr())
	proxy.Reset()
	if d := <-first; d == nil || d.Kind != client.KindEvent || d.Origin != "b0" {
		t.Fatalf("durable delivery = %+v, expected an event from b0", d)
	}
}

func TestDurableSubscriptionResumesAtCursor(t *testing.T) {
	dataDirectory := t.TempDir()
	q := client.Query{Pattern: ">", Durable: "d"}
	b := brokertest.Start(t, func(c *broker.Config) { c.Data = dataDirectory })
	c := brokertest.DialClient(t, b)
	s := brokertest.Subscribe(t, c, q)
	publishRange(t, c, 0, 100)
	expectRange(t, s, 0, 10)
	must.Succeed(t, s.Close())

	// Deliveries are not acknowledged if the flush fails.
	s = brokertest.Subscribe(t, c, q)
	flushErr := errors.New("disk full")
	s.BeforeAck(func() error { return flushErr })
	expectRange(t, s, 10, 20)
	if err := readUntilError(s); !errors.Is(err, flushErr) {
		t.Fatalf("error = %v, expected the flush error", err)
	}

	// Canceling the context inside the loop leaves the cursor at the current delivery.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s, err := c.Subscribe(ctx, q)
	must.Succeed(t, err)
	next := 10
	for d, err := range s.All() {
		if errors.Is(err, context.Canceled) {
			break
		}
		must.Succeed(t, err)
		if int(d.Event().Get("n").Int()) != next {
			t.Fatalf("n = %v, expected %d", d.Event().Get("n"), next)
		}
		next++
		if next == 30 {
			cancel()
		}
	}

	must.Succeed(t, b.Close())
	c = brokertest.DialClient(t, brokertest.Start(t, func(c *broker.Config) { c.Data = dataDirectory }))
	publishRange(t, c, 100, 110)
	expectRange(t, brokertest.Subscribe(t, c, q), next, 110)
}

func TestIdleSubscriberSendsDelayedAck(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	s := brokertest.Subscribe(t, c, client.Query{Pattern: ">", Durable: "d"})
	publishRange(t, c, 0, 2)
	expectRange(t, s, 0, 1)
	must.WaitUntil(t, "one event of two is released", func() bool {
		list, err := c.API().Subscriptions(t.Context(), &pb.SubscriptionsRequest{})
		return err == nil && list.Subscriptions[0].Backlog.GetEvents() == 1
	})
}

func TestNonRetryableErrorEndsSubscription(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	q := client.Query{Pattern: ">", Durable: "d"}
	first, second := brokertest.Subscribe(t, c, q), brokertest.Subscribe(t, c, q)
	if err := readUntilError(first); !errors.Is(err, client.ErrTakenOver) {
		t.Errorf("first subscription: error = %v, expected ErrTakenOver", err)
	}
	_, err := c.API().DeleteDurable(t.Context(), &pb.DeleteDurableRequest{Name: "d"})
	must.Succeed(t, err)
	if err := readUntilError(second); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("second subscription: error = %v, expected ErrNotFound", err)
	}
}

func TestCloseUnblocksIteration(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	s := brokertest.Subscribe(t, c, client.Query{Pattern: ">"})
	result := make(chan error)
	go func() { result <- readUntilError(s) }()
	publishRange(t, c, 0, 1)
	must.Succeed(t, s.Close())
	must.Succeed(t, <-result)
	must.WaitUntil(t, "the broker has removed the subscription", func() bool { return getStats(t, c).Subscriptions == 0 })
}
