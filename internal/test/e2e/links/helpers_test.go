// Package links_test runs real brokers over simulated low-bandwidth links. It checks the
// order of events and the counts of events and bytes, never speeds.
package links_test

import (
	"context"
	"iter"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/netsim/simbroker"
)

var (
	lowBandwidth = netsim.Shape{BitsPerSecond: 64e3, Delay: 50 * time.Millisecond, HeaderBytes: 52}
	unlimited    = netsim.Shape{}
)

// environment owns one test's brokers and the network between them.
type environment struct {
	*testing.T
	simbroker.Network
	ctx context.Context
}

func newEnvironment(t *testing.T) *environment {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	env := &environment{T: t, ctx: ctx, Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	t.Cleanup(func() {
		cancel()
		env.Close()
	})
	return env
}

func (env *environment) requireNoError(err error) {
	env.Helper()
	if err != nil {
		env.Fatal(err)
	}
}

func (env *environment) startPair(shape netsim.Shape) simbroker.Pair {
	env.Helper()
	pair, err := env.StartPair(env.ctx, shape)
	env.requireNoError(err)
	return pair
}

// subscriptionReader reads a subscription's deliveries one at a time.
type subscriptionReader struct {
	*environment
	pull func() (*client.Delivery, error, bool)
}

func (env *environment) subscribe(b *simbroker.Broker, q client.Query) subscriptionReader {
	env.Helper()
	sub, err := b.Client.Subscribe(env.ctx, q)
	env.requireNoError(err)
	pull, stop := iter.Pull2(sub.All())
	env.Cleanup(stop)
	return subscriptionReader{env, pull}
}

func (r subscriptionReader) readDelivery() *client.Delivery {
	r.Helper()
	d, err, ok := r.pull()
	r.requireNoError(err)
	if !ok {
		r.Fatal("the subscription ended")
	}
	return d
}

func (r subscriptionReader) readEvent() *event.Event {
	r.Helper()
	d := r.readDelivery()
	if d.Kind != client.KindEvent {
		r.Fatalf("received %+v, expected an event", d)
	}
	return d.Event()
}

// expectRange reads the events with sequence numbers in [first, end), in order.
func (r subscriptionReader) expectRange(first, end int) {
	r.Helper()
	for n := first; n < end; n++ {
		if actual := getSequence(r.readEvent()); actual != n {
			r.Fatalf("received event %d, expected %d", actual, n)
		}
	}
}

func (env *environment) publish(b *simbroker.Broker, events ...event.Event) {
	env.Helper()
	env.requireNoError(b.Client.Publish(env.ctx, events...))
}

// trackBytes is the size of a track's incompressible payload, and so a lower bound on its size on a link.
const trackBytes = 64

func generateRandomBytes(seed uint64, n int) []byte {
	b := make([]byte, n)
	r := rand.New(rand.NewPCG(seed, 1))
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// newTrack returns an event with sequence number n.
func newTrack(n int) event.Event {
	e := event.New("track", map[string]event.Value{"n": event.Integer(int64(n)), "percent": event.Integer(int64(n % 100))})
	e.Payload = generateRandomBytes(uint64(n), trackBytes)
	return e
}

func newTracks(count int, modifiers ...func(n int, e *event.Event)) []event.Event {
	events := make([]event.Event, count)
	for n := range events {
		events[n] = newTrack(n)
		for _, modify := range modifiers {
			modify(n, &events[n])
		}
	}
	return events
}

func newFlashTrack(n int) event.Event {
	e := newTrack(n)
	e.Priority = event.Flash
	return e
}

func getSequence(e *event.Event) int { return int(e.Get("n").Int()) }

func (env *environment) waitUntil(description string, condition func() bool) {
	env.Helper()
	for !condition() {
		if env.ctx.Err() != nil {
			env.Fatalf("timed out waiting until %s", description)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
