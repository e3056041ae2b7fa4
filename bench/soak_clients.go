package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
)

// A stalling or reconnecting reader alternates between reading for soakActiveDuration and pausing for
// soakPauseDuration.
const soakActiveDuration, soakPauseDuration = 30 * time.Second, 40 * time.Second

// readerBehavior is how a soakReader consumes its subscription.
type readerBehavior string

const (
	behaviorSteady       readerBehavior = "steady"       // reads continuously
	behaviorStalling     readerBehavior = "stalling"     // periodically stops reading, but stays subscribed
	behaviorDurable      readerBehavior = "durable"      // reads a durable subscription continuously
	behaviorReconnecting readerBehavior = "reconnecting" // periodically closes and resumes a durable subscription
)

// soakReader subscribes to every feed (the numbered events of one publisher), and audits what it receives.
type soakReader struct {
	audit.Checker
	behavior readerBehavior // also the subscription name of a durable reader
	broker   *soakBroker
}

func (r *soakReader) isDurable() bool {
	return r.behavior == behaviorDurable || r.behavior == behaviorReconnecting
}

func (r *soakReader) subscribe(ctx context.Context) (*client.Subscription, error) {
	q := client.Query{Pattern: "soak.report"}
	if r.isDurable() {
		q.Durable = string(r.behavior)
	}
	return r.broker.client.Subscribe(ctx, q)
}

// startReaders returns once every reader is subscribed. Durable readers are placed both on a stable broker and on
// brokers that are restarted.
func (t *soakTest) startReaders(ctx context.Context, workers *sync.WaitGroup) error {
	behaviorsByBroker := [soakBrokerCount][]readerBehavior{
		{behaviorSteady, behaviorReconnecting},
		{behaviorStalling},
		{behaviorSteady},
		{behaviorDurable},
		{behaviorSteady, behaviorReconnecting},
	}
	for i, behaviors := range behaviorsByBroker {
		for _, behavior := range behaviors {
			r := &soakReader{behavior: behavior, broker: t.brokers[i]}
			s, err := r.subscribe(ctx)
			if err != nil {
				return err
			}
			t.readers = append(t.readers, r)
			workers.Go(func() {
				if err := r.read(ctx, s); ctx.Err() == nil {
					r.RecordError(err)
				}
			})
		}
	}
	return nil
}

func (r *soakReader) read(ctx context.Context, s *client.Subscription) error {
	for {
		activeSince := time.Now()
		for d, err := range s.All() {
			if err != nil {
				return err
			}
			r.RecordDelivery(d)
			if (r.behavior == behaviorStalling || r.behavior == behaviorReconnecting) && time.Since(activeSince) > soakActiveDuration {
				break
			}
		}
		if r.behavior == behaviorStalling {
			sleepContext(ctx, soakPauseDuration)
			continue
		}
		if err := s.Close(); err != nil {
			// The broker is down or suspended, so the read position was not saved and the latest events may be
			// redelivered.
			r.AllowUnmarkedDuplicates()
		}
		for pause, err := soakPauseDuration, context.Canceled; err != nil; pause = time.Second {
			if !sleepContext(ctx, pause) {
				return ctx.Err()
			}
			s, err = r.subscribe(ctx)
		}
	}
}

// generateChurn opens and closes subscriptions with new filters, and publishes new keys with a short TTL. It ignores
// errors, because the chosen broker may be down.
func (t *soakTest) generateChurn(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for n := 0; sleepContext(ctx, 500*time.Millisecond); n++ {
		group.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
			defer cancel()
			track := event.New("soak.track", map[string]event.Value{"n": event.Integer(int64(n))})
			track.Key, track.TTL = fmt.Sprint("track-", n), 30*time.Second
			_ = t.brokers[n/2%soakBrokerCount].client.Publish(ctx, track)
			q := []client.Query{
				{Pattern: "soak.track", Filter: fmt.Sprintf("n between %d and %d", n-5, n+5), Snapshot: true, Transitions: true},
				{Pattern: "soak.report", Filter: fmt.Sprintf("n = %d", 25*n+100)},
				{Pattern: fmt.Sprint("soak.unused", n)},
			}[n%3]
			if s, err := t.brokers[n%soakBrokerCount].client.Subscribe(ctx, q); err == nil {
				t.churnSubscriptionCount.Add(1)
				for _, err := range s.All() {
					if err != nil {
						return
					}
				}
			}
		})
	}
}
