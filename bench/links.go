package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/netsim/simbroker"
)

// tcpHeaderBytes is the per-packet overhead of IPv4 and TCP with timestamps.
const tcpHeaderBytes = 52

func newLinkShape(bitsPerSecond float64, rtt time.Duration) netsim.Shape {
	return netsim.Shape{BitsPerSecond: bitsPerSecond, Delay: rtt / 2, HeaderBytes: tcpHeaderBytes}
}

// linkedPair is two servers joined by a rate-limited link, with a publisher at one and a subscriber at the other.
type linkedPair struct {
	line *netsim.Line // the direction from publisher to subscriber
	// publish returns once the publisher's server has accepted events.
	publish func(events ...event.Event) error
	// routineArrivals and flashArrivals receive the arrival time of each event of that priority.
	routineArrivals, flashArrivals chan time.Time
}

func newLinkedPair(line *netsim.Line) *linkedPair {
	return &linkedPair{line: line, routineArrivals: make(chan time.Time, 1<<16), flashArrivals: make(chan time.Time, 1<<8)}
}

func (p *linkedPair) recordArrival(isFlash bool) {
	if isFlash {
		p.flashArrivals <- time.Now()
	} else {
		p.routineArrivals <- time.Now()
	}
}

// sendWarmupEvent publishes e and waits for its arrival, after which the publisher's server knows the subscriptions to
// e's type.
func (p *linkedPair) sendWarmupEvent(ctx context.Context, e event.Event) error {
	if err := p.publish(e); err != nil {
		return err
	}
	_, err := waitForArrivals(ctx, p.routineArrivals, 1)
	return err
}

// waitForArrivals waits for count arrivals, and returns the time of the last.
func waitForArrivals(ctx context.Context, arrivals <-chan time.Time, count int) (last time.Time, err error) {
	for i := range count {
		select {
		case last = <-arrivals:
		case <-ctx.Done():
			return last, fmt.Errorf("%d of %d events arrived: %w", i, count, context.Cause(ctx))
		}
	}
	return last, nil
}

// newSimulatedNetwork returns a network for in-process brokers. They can share this process because the link, not the
// CPU, is the bottleneck.
func (e *runEnv) newSimulatedNetwork() (*simbroker.Network, error) {
	dir, err := os.MkdirTemp(e.tempDirectory, "net-")
	network := &simbroker.Network{Dir: dir}
	e.addCleanup(network.Close)
	return network, err
}

// subscribeToEvents subscribes to pattern at b, and calls handle in a goroutine for each event until the subscription
// ends.
func subscribeToEvents(ctx context.Context, b *simbroker.Broker, pattern string, handle func(*client.Delivery)) error {
	sub, err := b.Client.Subscribe(ctx, client.Query{Pattern: pattern})
	if err != nil {
		return err
	}
	go func() {
		for d, err := range sub.All() {
			if err == nil && d.Kind == client.KindEvent {
				handle(d)
			}
		}
	}()
	return nil
}

// startFieldcastPair links two brokers with default settings. Their gossip traffic shares the link.
func (e *runEnv) startFieldcastPair(shape netsim.Shape) (*linkedPair, error) {
	network, err := e.newSimulatedNetwork()
	if err != nil {
		return nil, err
	}
	pair, err := network.StartPair(e.ctx, shape)
	if err != nil {
		return nil, err
	}
	p := newLinkedPair(pair.Forward)
	p.publish = func(events ...event.Event) error { return pair.From.Client.Publish(e.ctx, events...) }
	if err := subscribeToEvents(e.ctx, pair.To, "track", func(d *client.Delivery) { p.recordArrival(d.Event().Priority == event.Flash) }); err != nil {
		return nil, err
	}
	return p, nil
}

// startNATSPair links a NATS leaf node to its hub, with the strongest compression. Events are encoded as JSON.
func (e *runEnv) startNATSPair(shape netsim.Shape) (*linkedPair, error) {
	addrs, err := findFreeAddresses(1)
	if err != nil {
		return nil, err
	}
	p := newLinkedPair(netsim.NewLine(shape))
	proxy, err := netsim.Listen(addrs[0], p.line, netsim.NewLine(shape))
	if err != nil {
		return nil, err
	}
	e.addCleanup(proxy.Close)
	connect := func(config string) (*nats.Conn, error) {
		// By default, a server closes a leaf connection on which a write blocks for 10 s.
		server, err := e.startNATS("write_deadline: \"5m\"\n" + config)
		if err != nil {
			return nil, err
		}
		conn, err := nats.Connect(server.addr)
		if err == nil {
			e.addCleanup(conn.Close)
		}
		return conn, err
	}
	hub, err := connect(fmt.Sprintf("leafnodes { listen: %q, no_advertise: true, compression: s2_best, authorization { timeout: 10 } }", addrs[0]))
	if err != nil {
		return nil, err
	}
	leaf, err := connect(fmt.Sprintf(`leafnodes { remotes: [{ url: "nats-leaf://%s", compression: s2_best, first_info_timeout: "10s" }] }`, proxy.Addr()))
	if err != nil {
		return nil, err
	}
	p.publish = func(events ...event.Event) error { return publishJSON(leaf, events) }
	_, routineErr := hub.Subscribe("track", func(*nats.Msg) { p.recordArrival(false) })
	_, flashErr := hub.Subscribe("flash", func(*nats.Msg) { p.recordArrival(true) })
	_, readyErr := hub.Subscribe("ready", func(m *nats.Msg) { _ = m.Respond(nil) })
	if err := errors.Join(routineErr, flashErr, readyErr); err != nil {
		return nil, err
	}
	return p, e.waitUntil(func() error {
		_, err := leaf.Request("ready", nil, 3*time.Second)
		return err
	})
}

// publishJSON publishes each event's attributes as a JSON object. It uses encoding/json v1, which sorts map keys: the
// unspecified key order of v2 would compress worse, and so reduce the baseline's throughput.
func publishJSON(conn *nats.Conn, events []event.Event) error {
	for i := range events {
		attributes, subject := map[string]any{}, "track"
		for name, value := range events[i].Attributes {
			attributes[name] = value.Any()
		}
		if events[i].Priority == event.Flash {
			subject = "flash"
		}
		data, err := json.Marshal(attributes)
		if err == nil {
			err = conn.Publish(subject, data)
		}
		if err != nil {
			return err
		}
	}
	return conn.Flush()
}
