package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fieldcast/fieldcast/client"
)

func init() {
	registerComparison(comparison{name: "durable", against: "JetStream's default, which does not sync", unit: "acks/s",
		run: func(e *runEnv) (ours, peer float64, err error) {
			if ours, err = e.measureDurableRate(startDurableFieldcast); err != nil {
				return 0, 0, err
			}
			peer, err = e.measureDurableRate(startDurableJetStream)
			return ours, peer, err
		}})
}

// durableSystem is a system with one durable subscription, whose subscriber is disconnected.
type durableSystem struct {
	system
	// resume reconnects the subscriber.
	resume func(deliver func(message)) error
}

// measureDurableRate returns the acknowledged events per second, with one round in flight at a time. It then verifies
// that the subscription retained every event.
func (e *runEnv) measureDurableRate(start func(e *runEnv, topic string) (durableSystem, error)) (float64, error) {
	l := newDefaultLoad(nil)
	durable, err := start(e, l.topic)
	if err != nil {
		return 0, err
	}
	f, err := e.connectFlow(durable.system, l)
	if err != nil {
		return 0, err
	}
	isExpired := stopAfterDuration(4 * time.Second)
	const maxEventCount = 8 * million // stays below the default disk limit
	perSecond, err := measureRate(func(eventCount int64) bool { return isExpired(eventCount) || eventCount >= maxEventCount }, f)
	if err != nil {
		return 0, err
	}
	return perSecond, durable.drain(f)
}

// drain resumes the durable subscription, and returns once it has delivered every event that f published.
func (s durableSystem) drain(f *flow) error {
	checker := f.e.newDeliveryChecker(f.loadSpec, nil)
	if err := s.resume(checker.recordDelivery); err != nil {
		return err
	}
	return checker.waitForRounds(f.publishedRounds)
}

func startDurableFieldcast(e *runEnv, topic string) (durableSystem, error) {
	s, err := e.startCluster(1)
	if err != nil {
		return durableSystem{}, err
	}
	return s.createDurableSubscription(topic)
}

// createDurableSubscription subscribes durably to topic and disconnects. The value receiver is a copy, so only the
// returned system waits for acknowledgements.
func (s fieldcastSystem) createDurableSubscription(topic string) (durableSystem, error) {
	s.waitsForAcks = true
	query := client.Query{Pattern: topic, Durable: "keeper"}
	sub, err := s.openSubscription(query)
	if err != nil {
		return durableSystem{}, err
	}
	return durableSystem{&s, func(deliver func(message)) error { return s.subscribeWithQuery(query, deliver) }}, sub.Close()
}

// jetStreamSystem is a file-backed stream with one replica. It publishes asynchronously, as `nats bench` does.
type jetStreamSystem struct {
	*natsSystem
	api     jetstream.JetStream
	topic   string
	pending []jetstream.PubAckFuture
}

type jetStreamMessage struct{ jetstream.Msg }

func (m *jetStreamMessage) sequence() int64 { return parsePayloadSequence(m.Data()) }

func startDurableJetStream(e *runEnv, topic string) (durableSystem, error) {
	core, err := e.startNATSSystem(fmt.Sprintf("jetstream { store_dir: %q }", e.tempDirectory))
	if err != nil {
		return durableSystem{}, err
	}
	conn, err := core.dial(core.processes[0])
	if err != nil {
		return durableSystem{}, err
	}
	s := &jetStreamSystem{natsSystem: core, topic: topic}
	if s.api, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(maxRoundSize)); err != nil {
		return durableSystem{}, err
	}
	stream, err := s.api.CreateStream(e.ctx, jetstream.StreamConfig{Name: "backlog", Subjects: []string{topic}, Storage: jetstream.FileStorage})
	if err != nil {
		return durableSystem{}, err
	}
	consumer, err := stream.CreateConsumer(e.ctx, jetstream.ConsumerConfig{Durable: "keeper", AckPolicy: jetstream.AckNonePolicy})
	return durableSystem{s, func(deliver func(message)) error {
		var current jetStreamMessage
		consumption, err := consumer.Consume(func(m jetstream.Msg) {
			current.Msg = m
			deliver(&current)
		}, jetstream.PullMaxMessages(maxRoundSize))
		if err == nil {
			e.addCleanup(consumption.Stop)
		}
		return err
	}}, err
}

func (s *jetStreamSystem) newSender(string) (sender, error) { return s, nil }

// send allocates a new payload, because nats.go retains it until it is acknowledged.
func (s *jetStreamSystem) send(r *report, sequence int64) error {
	ack, err := s.api.PublishAsync(s.topic, r.appendPayload(make([]byte, 0, len(r.payload)), sequence))
	s.pending = append(s.pending, ack)
	return err
}

func (s *jetStreamSystem) endRound() error {
	select {
	case <-s.api.PublishAsyncComplete():
	case <-s.e.ctx.Done():
		return context.Cause(s.e.ctx)
	}
	for _, ack := range s.pending {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		}
	}
	s.pending = s.pending[:0]
	return nil
}
