package cli

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// Bench is the bench subcommand. It measures a cluster in two phases: throughput, then latency at a constant rate.
type Bench struct {
	// Type is the type of the published events.
	Type string
	// SubscriberServers are assigned to the subscribers round-robin. The default is the publisher's broker.
	SubscriberServers []string
	// SubscriberCount defaults to one subscriber for each of SubscriberServers.
	SubscriberCount int
	// PhaseDuration is the duration of each phase.
	PhaseDuration time.Duration
	// LatencyRate is the number of events per second in the latency phase.
	LatencyRate  int
	PayloadBytes int
	JSON         bool
}

// benchResult is the output of bench --json. Latencies are in seconds.
type benchResult struct {
	EventCount          uint64  `json:"events"`
	DeliveryCount       uint64  `json:"deliveries"`
	EventsPerSecond     float64 `json:"events_per_second"`
	DeliveriesPerSecond float64 `json:"deliveries_per_second"`
	LatencyRate         int     `json:"latency_rate"`
	LatencyP50          float64 `json:"latency_p50"`
	LatencyP99          float64 `json:"latency_p99"`
	LatencyMax          float64 `json:"latency_max"`
}

// benchStallTimeout fails the benchmark if the slowest subscriber receives nothing for this long.
const benchStallTimeout = 30 * time.Second

// sentAttributeIndex is the index of the attribute "sent": the send time of an event in nanoseconds
// since benchRun.startTime, or 0 in the throughput phase.
const sentAttributeIndex = 1

// benchRun is the state of one execution of a Bench.
type benchRun struct {
	*Bench
	ctx           context.Context
	id            int64 // the attribute "run", on which subscribers filter, so that runs can be concurrent
	startTime     time.Time
	event         event.Event // reused for every send
	payloadSource *rand.ChaCha8
	publisher     *client.Publisher
	sentCount     uint64
	subscribers   []*benchSubscriber
}

type benchSubscriber struct {
	receivedCount atomic.Uint64
	latencies     []time.Duration // may be read once receivedCount equals benchRun.sentCount
}

// Run measures and prints the result. It fails unless every subscriber receives every event.
func (b *Bench) Run(ctx context.Context, env *Env) error {
	b.SubscriberCount = cmp.Or(b.SubscriberCount, len(b.SubscriberServers), 1)
	if err := b.validateFlags(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var receivers sync.WaitGroup
	defer receivers.Wait()
	defer cancel(nil)
	publisherClient, err := env.dialBroker(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = publisherClient.Close() }()
	r := &benchRun{Bench: b, ctx: ctx, id: rand.Int64N(1 << 20), startTime: time.Now(), payloadSource: rand.NewChaCha8([32]byte{})}
	r.event.Shape = event.ShapeOf(b.Type, "run", "sent", "id", "lat", "lon", "altitude", "speed", "kind")
	r.event.Payload = make([]byte, b.PayloadBytes)
	for i := range b.SubscriberCount {
		servers := cmp.Or(env.Servers, DefaultServer)
		if len(b.SubscriberServers) > 0 {
			servers = b.SubscriberServers[i%len(b.SubscriberServers)]
		}
		subscriberClient, err := env.dialServers(ctx, servers)
		if err != nil {
			return err
		}
		defer func() { _ = subscriberClient.Close() }()
		subscription, err := subscriberClient.Subscribe(ctx, client.Query{Pattern: b.Type, Filter: fmt.Sprintf("run == %d", r.id)})
		if err != nil {
			return err
		}
		subscriber := &benchSubscriber{}
		r.subscribers = append(r.subscribers, subscriber)
		receivers.Go(func() { cancel(subscriber.receiveEvents(subscription, r.startTime)) })
	}
	r.publisher = publisherClient.Publisher(ctx, client.OnRefused(func(refusal client.Refusal) { cancel(errors.New(refusal.Message)) }))
	var result benchResult
	if err := r.measureThroughput(&result); err != nil {
		return err
	}
	if err := r.measureLatency(&result); err != nil {
		return err
	}
	return b.printResult(env, &result)
}

func (b *Bench) validateFlags() error {
	switch {
	case b.SubscriberCount < 1 || b.LatencyRate < 1 || b.PhaseDuration <= 0:
		return fmt.Errorf("--subscribers (%d), --rate (%d) and --duration (%v) must be positive", b.SubscriberCount, b.LatencyRate, b.PhaseDuration)
	case b.SubscriberCount < len(b.SubscriberServers):
		return fmt.Errorf("--at has %d brokers but --subscribers is %d, so some would have no subscriber; increase or omit --subscribers", len(b.SubscriberServers), b.SubscriberCount)
	case b.PayloadBytes < 0 || b.PayloadBytes > client.MaxEventBytes:
		return fmt.Errorf("--payload %d is out of range; use 0 to %d bytes", b.PayloadBytes, client.MaxEventBytes)
	}
	return nil
}

// receiveEvents counts the events of subscription and records their latencies. A gap is an error.
func (s *benchSubscriber) receiveEvents(subscription *client.Subscription, startTime time.Time) error {
	for d, err := range subscription.All() {
		switch {
		case err != nil:
			return err
		case d.Kind == client.KindGap:
			return errors.New(describeMarker(d))
		case d.Kind == client.KindEvent:
			if sendTime := d.Event().Values[sentAttributeIndex].Int(); sendTime > 0 {
				s.latencies = append(s.latencies, time.Since(startTime)-time.Duration(sendTime))
			}
			s.receivedCount.Add(1)
		}
	}
	return nil
}

// measureThroughput publishes as fast as the slowest subscriber receives, and stores the counts and rates in result.
func (r *benchRun) measureThroughput(result *benchResult) error {
	start := time.Now()
	burstSize := uint64(max(1, 10000/(100+r.PayloadBytes))) // about 10 kB
	for time.Since(start) < r.PhaseDuration {
		// Subscribers apply no backpressure to a publisher, so limit the events in flight to about 250 ms of deliveries.
		maxInFlight := max(burstSize, uint64(float64(r.getMinReceivedCount())/time.Since(start).Seconds()/4))
		if err := r.waitUntilReceived(r.sentCount - min(r.sentCount, maxInFlight)); err != nil {
			return err
		}
		for range burstSize {
			if err := r.sendEvent(0); err != nil {
				return err
			}
		}
	}
	if err := r.waitUntilReceived(r.sentCount); err != nil {
		return err
	}
	result.EventCount = r.sentCount
	result.DeliveryCount = r.sentCount * uint64(len(r.subscribers))
	result.EventsPerSecond = float64(r.sentCount) / time.Since(start).Seconds()
	result.DeliveriesPerSecond = result.EventsPerSecond * float64(len(r.subscribers))
	return nil
}

// measureLatency publishes at a constant rate, and stores the rate and the latencies in result.
func (r *benchRun) measureLatency(result *benchResult) error {
	// Stay at or below half the measured throughput, so that queueing delay does not dominate the latency.
	result.LatencyRate = max(1, min(r.LatencyRate, int(result.EventsPerSecond/2)))
	start, interval := time.Now(), max(time.Second/time.Duration(result.LatencyRate), 1)
	for offset := time.Duration(0); offset < r.PhaseDuration; offset += interval {
		time.Sleep(time.Until(start.Add(offset)))
		if err := r.sendEvent(time.Since(r.startTime)); err != nil {
			return err
		}
	}
	if err := r.waitUntilReceived(r.sentCount); err != nil {
		return err
	}
	var latencies []time.Duration
	for _, subscriber := range r.subscribers {
		latencies = append(latencies, subscriber.latencies...)
	}
	slices.Sort(latencies)
	result.LatencyP50 = latencies[len(latencies)/2].Seconds()
	result.LatencyP99 = latencies[len(latencies)*99/100].Seconds()
	result.LatencyMax = latencies[len(latencies)-1].Seconds()
	return nil
}

// sendEvent publishes an event whose attribute "sent" is sendTime.
func (r *benchRun) sendEvent(sendTime time.Duration) error {
	r.sentCount++
	_, _ = r.payloadSource.Read(r.event.Payload) // never fails
	r.event.Values = append(r.event.Values[:0], event.Integer(r.id), event.Integer(int64(sendTime)), event.Integer(int64(r.sentCount)),
		event.Number(40+rand.Float64()), event.Number(10+rand.Float64()), event.Integer(rand.Int64N(10000)), event.Integer(rand.Int64N(500)), event.Text("test"))
	return r.publisher.Send(&r.event)
}

func (r *benchRun) getMinReceivedCount() uint64 {
	minCount := r.sentCount
	for _, subscriber := range r.subscribers {
		minCount = min(minCount, subscriber.receivedCount.Load())
	}
	return minCount
}

// waitUntilReceived polls until every subscriber has received targetCount events.
func (r *benchRun) waitUntilReceived(targetCount uint64) error {
	lastCount, lastProgressTime := r.getMinReceivedCount(), time.Now()
	for lastCount < targetCount {
		switch count := r.getMinReceivedCount(); {
		case r.ctx.Err() != nil:
			return context.Cause(r.ctx)
		case count > lastCount:
			lastCount, lastProgressTime = count, time.Now()
		case time.Since(lastProgressTime) > benchStallTimeout:
			return fmt.Errorf("a subscriber received %d of %d events, then nothing for %v; check the brokers with client members", lastCount, r.sentCount, benchStallTimeout)
		}
		time.Sleep(200 * time.Microsecond)
	}
	return nil
}

func (b *Bench) printResult(env *Env, result *benchResult) error {
	if b.JSON {
		return json.MarshalEncode(jsontext.NewEncoder(env.Stdout), result) // the encoder adds a newline
	}
	formatSeconds := func(seconds float64) string { return formatDuration(time.Duration(seconds * float64(time.Second))) }
	return writeTable(env.Stdout, [][]string{
		{"throughput", fmt.Sprintf("%.0f events/s, %.0f deliveries/s (%s to %s, none lost)",
			result.EventsPerSecond, result.DeliveriesPerSecond, formatCount(result.EventCount, "event"), formatCount(b.SubscriberCount, "subscriber"))},
		{"latency", fmt.Sprintf("p50 %s, p99 %s, max %s, at %d events/s",
			formatSeconds(result.LatencyP50), formatSeconds(result.LatencyP99), formatSeconds(result.LatencyMax), result.LatencyRate)},
	})
}
