package audit

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// Feed generates one publisher's events. Each has the attributes "source", which is Source, and "n",
// a sequence number from 0. Only one goroutine at a time may publish a feed.
type Feed struct {
	Type, Source string
	// PayloadBytes is the size in bytes of each event's incompressible payload.
	PayloadBytes int

	generatedCount, acceptedCount atomic.Int64
}

// GenerateEvents returns the next count events. Call [Feed.MarkAccepted] once a broker has accepted them.
func (f *Feed) GenerateEvents(count int) []event.Event {
	shape := event.ShapeOf(f.Type, "source", "n")
	first := f.generatedCount.Add(int64(count)) - int64(count)
	events := make([]event.Event, count)
	for i := range events {
		events[i] = event.Event{Shape: shape, Values: []event.Value{event.Text(f.Source), event.Integer(first + int64(i))}}
		if f.PayloadBytes > 0 {
			events[i].Payload = make([]byte, f.PayloadBytes)
			_, _ = rand.Read(events[i].Payload) // never fails
		}
	}
	return events
}

// MarkAccepted records that a broker has accepted every event generated so far.
func (f *Feed) MarkAccepted() { f.acceptedCount.Store(f.generatedCount.Load()) }

// GeneratedCount returns the number of events generated so far. No later event has been sent.
func (f *Feed) GeneratedCount() int { return int(f.generatedCount.Load()) }

// AcceptedCount returns the number of events that a broker has acknowledged.
func (f *Feed) AcceptedCount() int { return int(f.acceptedCount.Load()) }

// Publish sends the next count events through c, and waits for the broker's response.
func (f *Feed) Publish(ctx context.Context, c *client.Client, count int) error {
	err := c.Publish(ctx, f.GenerateEvents(count)...)
	if err == nil {
		f.MarkAccepted()
	}
	return err
}

// StartPublishing starts a goroutine that publishes count events every interval. stop waits for the last
// response, and returns the error that ended the goroutine, if any.
func (f *Feed) StartPublishing(ctx context.Context, c *client.Client, count int, interval time.Duration) (stop func() error) {
	stopped, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			if err := f.Publish(ctx, c, count); err != nil {
				result <- err
				return
			}
			select {
			case <-time.After(interval):
			case <-stopped:
				result <- nil
				return
			}
		}
	}()
	return sync.OnceValue(func() error {
		close(stopped)
		return <-result
	})
}
