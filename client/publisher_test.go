package client_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestInvalidEventsAreRejectedByIndex(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	s := brokertest.Subscribe(t, c, client.Query{Pattern: ">"})
	withValues := func(v ...event.Value) event.Event { return event.Event{Shape: counterShape, Values: v} }
	withHeader := func(h event.Header) event.Event { return event.Event{Shape: counterShape, Header: h} }
	invalid := []struct {
		event    event.Event
		expected string
	}{
		{withValues(event.Number(math.NaN())), "NaN"},
		{withValues(event.Text("\xff")), "UTF-8"},
		{withValues(event.Integer(1), event.Integer(2)), "more values"},
		{event.Event{}, "no shape"},
		{event.Event{Shape: event.ShapeOf("a.*")}, "wildcard"},
		{event.Event{Shape: event.ShapeOf("a", "x", "X")}, "duplicate"},
		{event.Event{Shape: event.ShapeOf("a", "\xff")}, "UTF-8"},
		{event.Event{Shape: event.ShapeOf("a", strings.Repeat("n", client.MaxEventBytes))}, "limit"},
		{withHeader(event.Header{Priority: 9}), "priority"},
		{withHeader(event.Header{Priority: event.Flash, TTL: -1}), "time to live"},
		{withHeader(event.Header{Payload: make([]byte, 5<<20)}), "limit of 1048576"},
		{withHeader(event.Header{Payload: make([]byte, 40<<20)}), "limit"},
	}
	var events []event.Event
	for i, b := range invalid {
		events = append(events, newCounterEvent(i), b.event)
	}
	p := c.Publisher(t.Context())
	for _, send := range []func() error{
		func() error { return c.Publish(t.Context(), events...) },
		func() error {
			for i := range events {
				must.Succeed(t, p.Send(&events[i]))
			}
			return p.Flush(t.Context())
		},
	} {
		err := send()
		refused, ok := errors.AsType[*client.RefusedError](err)
		if !ok || refused.Count != len(invalid) || !errors.Is(err, client.ErrInvalid) {
			t.Fatalf("error = %v, expected %d refusals", err, len(invalid))
		}
		for i, r := range refused.Refusals {
			if int(r.Index) != 2*i+1 || !strings.Contains(r.Message, invalid[i].expected) {
				t.Errorf("refusal = %+v, expected index %d and %q", r, 2*i+1, invalid[i].expected)
			}
		}
		expectRange(t, s, 0, len(invalid))
	}
	must.Succeed(t, p.Close())
	if int(p.Accepted()) != len(invalid) {
		t.Errorf("%d events accepted, expected %d", p.Accepted(), len(invalid))
	}
}

func TestConcurrentPublishCallsReturnOwnRefusals(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	var callers sync.WaitGroup
	for invalidIndex := range 16 {
		callers.Go(func() {
			events := slices.Repeat([]event.Event{newCounterEvent(0)}, 16)
			events[invalidIndex].Values = []event.Value{event.Number(math.Inf(1))}
			for range 20 {
				refused, _ := errors.AsType[*client.RefusedError](c.Publish(t.Context(), events...))
				if refused == nil || refused.Count != 1 || int(refused.Refusals[0].Index) != invalidIndex {
					t.Errorf("caller %d: error = %v, expected one refusal with that index", invalidIndex, refused)
				}
			}
		})
	}
	callers.Wait()
}

func TestShapeTableOverflow(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	s := brokertest.Subscribe(t, c, client.Query{Pattern: ">"})
	events := make([]event.Event, 10_000)
	for n := range events {
		events[n] = newCounterEvent(n)
		events[n].Shape = event.ShapeOf("test.count", "n", fmt.Sprint("extra", n))
	}
	must.Succeed(t, c.Publish(t.Context(), events...))
	for n, d := range brokertest.ReadDeliveries(t, s, len(events)) {
		if d.Event().Shape != events[n].Shape {
			t.Fatalf("event %d has names %v", n, d.Event().Shape.Names())
		}
	}
}

func TestResendToSameBrokerIsDeduplicated(t *testing.T) {
	b := brokertest.Start(t)
	direct, proxy := brokertest.DialClient(t, b), startProxy(t, b)
	s := brokertest.Subscribe(t, direct, client.Query{Pattern: ">"})
	p := dialClient(t, proxy.Addr()).Publisher(brokertest.NewContext(t))
	for n := 0; n < 30; n += 10 {
		proxy.downstream.Block() // the broker accepts the events, but its response is lost
		for i := n; i < n+10; i++ {
			e := newCounterEvent(i)
			must.Succeed(t, p.Send(&e))
		}
		expectRange(t, s, n, n+10)
		proxy.Reset()
		proxy.downstream.Unblock()
		must.Succeed(t, p.Flush(t.Context()))
	}
	publishRange(t, direct, 30, 31)
	expectRange(t, s, 30, 31)
	if p.Accepted() != 30 {
		t.Errorf("%d events accepted, expected 30", p.Accepted())
	}
}

func TestResendToAnotherBrokerSetsPossibleDuplicate(t *testing.T) {
	brokers := brokertest.StartCluster(t, 2)
	proxy := startProxy(t, brokers[0])
	s := brokertest.Subscribe(t, brokertest.DialClient(t, brokers[1]), client.Query{Pattern: ">"})
	c := dialWithFallback(t, proxy.Addr(), brokers[1])
	p := c.Publisher(brokertest.NewContext(t))
	proxy.downstream.Block()
	e := newCounterEvent(0)
	must.Succeed(t, p.Send(&e))
	expectRange(t, s, 0, 1)
	proxy.Close()
	must.Succeed(t, p.Flush(t.Context()))
	if d := brokertest.ReadDeliveries(t, s, 1)[0]; !d.PossibleDuplicate || d.Origin != "b1" {
		t.Errorf("the resent event has Origin %s and PossibleDuplicate %v, expected b1 and true", d.Origin, d.PossibleDuplicate)
	}
	e = newCounterEvent(1)
	must.Succeed(t, p.Send(&e))
	expectRange(t, s, 1, 2)
}

func TestPublishTimeoutIncludesConnectionError(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	c := brokertest.DialClient(t, b)
	must.Succeed(t, b.Close())
	must.WaitUntil(t, "Publish reports the unreachable broker", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		err := c.Publish(ctx, newCounterEvent(0))
		unreachable, ok := errors.AsType[*client.UnreachableError](err)
		return ok && unreachable.Address == b.Addr() && errors.Is(err, context.DeadlineExceeded)
	})
}

func TestFlashEventPreemptsBacklogOnEitherHop(t *testing.T) {
	t.Parallel()
	const backlog = 5000
	for _, slowSide := range []string{"publisher", "subscriber"} {
		b := brokertest.Start(t)
		proxy := startProxy(t, b)
		sender, receiver := dialClient(t, proxy.Addr()), brokertest.DialClient(t, b)
		if slowSide == "subscriber" {
			sender, receiver = receiver, sender
		}
		s := brokertest.Subscribe(t, receiver, client.Query{Pattern: ">"})
		proxy.upstream.SetShape(netsim.Shape{BitsPerSecond: 64_000})
		proxy.downstream.SetShape(netsim.Shape{BitsPerSecond: 64_000})
		p := sender.Publisher(t.Context())
		for n := range backlog {
			e := newCounterEvent(n)
			e.Payload = make([]byte, 64)
			must.Succeed(t, p.Send(&e))
		}
		if slowSide == "subscriber" {
			must.Succeed(t, p.Flush(t.Context()))
		}
		expectRange(t, s, 0, 20)
		flash := newCounterEvent(-1)
		flash.Priority = event.Flash
		must.Succeed(t, p.Send(&flash))
		routineCount := 0
		for brokertest.ReadDeliveries(t, s, 1)[0].Event().Priority != event.Flash {
			routineCount++
			if routineCount > backlog/5 {
				t.Fatalf("with a slow %s, the flash event waits behind the backlog", slowSide)
			}
		}
		proxy.Close()
	}
}

// transferEvents sends n events of eight attributes from p, and reads them from s.
func transferEvents(t testing.TB, p *client.Publisher, s *client.Subscription, n int) {
	go func() {
		e := event.New("track.air", map[string]event.Value{
			"lat": event.Number(47.45), "lon": event.Number(8.56), "altitude": event.Number(3050), "speed": event.Number(121.5),
			"heading": event.Number(270.5), "callsign": event.Text("REGA1"), "kind": event.Text("heli"), "squawk": event.Integer(7000),
		})
		for i := 0; i < n && p.Send(&e) == nil; i++ {
		}
	}()
	receivedCount := 0
	for d, err := range s.All() {
		if err != nil || d.Kind != client.KindEvent || len(d.Event().Values) != 8 {
			t.Fatalf("after %d events: %+v, %v", receivedCount, d, err)
		}
		receivedCount++
		if receivedCount == n {
			break
		}
	}
}

func TestNoAllocationPerEvent(t *testing.T) {
	const events = 200_000
	b := brokertest.Start(t)
	p := brokertest.DialClient(t, b).Publisher(t.Context())
	s := brokertest.Subscribe(t, brokertest.DialClient(t, b), client.Query{Pattern: "track.*", Filter: "altitude <= 3000 ~500"})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	transferEvents(t, p, s, events)
	runtime.ReadMemStats(&after)
	if perEvent := float64(after.Mallocs-before.Mallocs) / events; perEvent > 0.75 {
		t.Errorf("the publisher, broker and subscriber together made %.2f allocations per event", perEvent)
	}
}

func BenchmarkOneToOne(b *testing.B) {
	testBroker := brokertest.Start(b)
	p := brokertest.DialClient(b, testBroker).Publisher(b.Context())
	s := brokertest.Subscribe(b, brokertest.DialClient(b, testBroker), client.Query{Pattern: "track.*"})
	b.ReportAllocs()
	b.ResetTimer()
	transferEvents(b, p, s, b.N)
}
