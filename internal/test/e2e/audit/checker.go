// Package audit publishes numbered events and checks what a subscriber receives against the
// delivery guarantee, for the end-to-end tests and the soak test.
//
// A [Feed] generates the events of one source, with sequence numbers from 0. A [Checker] checks one
// subscription. A gap notice is the broker's report that events were lost: a sized gap has their
// count, and an unsized gap does not.
//
// Invariant: a [Checker] reports a violation unless each source's events arrive once and in order,
// except for duplicates that are marked as such and missing events that a gap notice announced.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/fieldcast/fieldcast/client"
)

// Totals summarizes the deliveries of one subscription.
type Totals struct {
	Received int // events, excluding duplicates
	Repeated int // duplicates that the guarantee allows
	Missing  int // sequence numbers that were skipped
	Lost     int // the sum of the counts in sized gaps

	UnsizedGaps int
	Gaps        map[string]int // all gap notices, by reason

	MaxHops     int            // of the longest path between brokers
	Relays      map[string]int // events, by the name of each broker that relayed them
	MaxInterval time.Duration  // between two consecutive events
}

// CheckExactlyOnce returns an error if an event was missing or repeated, or if there was a gap notice.
func (t Totals) CheckExactlyOnce() error {
	if t.Missing+t.Repeated+len(t.Gaps) > 0 {
		return fmt.Errorf("received %d events, with %d missing, %d repeated and gaps %v; expected each exactly once", t.Received, t.Missing, t.Repeated, t.Gaps)
	}
	return nil
}

// sourceState is a subscription's progress through one feed.
type sourceState struct {
	firstSequence, nextSequence int
	unsizedGapsUsed             int  // each accounts for one range of missing events
	allowsUnmarkedDuplicates    bool // until the next new event
}

// Checker checks the deliveries of one subscription. The zero value expects every feed from
// sequence number 0. It is safe for concurrent use.
type Checker struct {
	// AllowsAnyStart lets each feed start at any sequence number.
	AllowsAnyStart bool

	mu            sync.Mutex
	totals        Totals
	sources       map[string]*sourceState
	lostUsed      int // the part of totals.Lost that already accounts for missing events
	lastEventTime time.Time
	firstErr      error
}

// RecordEvent records the event of source that has the given sequence number. via lists the brokers that relayed it.
func (c *Checker) RecordEvent(source string, sequence int, isMarkedDuplicate bool, via []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	totals, now := &c.totals, time.Now()
	if c.sources == nil {
		c.sources = map[string]*sourceState{}
		totals.Relays = map[string]int{}
		c.lastEventTime = now
	}
	state := c.sources[source]
	if state == nil {
		state = new(sourceState)
		if c.AllowsAnyStart {
			state.firstSequence, state.nextSequence = sequence, sequence
		}
		c.sources[source] = state
	}
	totals.MaxHops = max(totals.MaxHops, len(via)+1)
	totals.MaxInterval = max(totals.MaxInterval, now.Sub(c.lastEventTime))
	c.lastEventTime = now
	for _, relay := range via {
		totals.Relays[relay]++
	}

	skipped := sequence - state.nextSequence
	switch {
	case skipped < 0 && (isMarkedDuplicate || state.allowsUnmarkedDuplicates):
		totals.Repeated++
		return
	case skipped < 0:
		c.firstErr = cmp.Or(c.firstErr, fmt.Errorf("event %d of %s arrived after event %d, and is not marked as a possible duplicate", sequence, source, state.nextSequence-1))
		return
	case skipped <= totals.Lost-c.lostUsed:
		c.lostUsed += skipped
	case state.unsizedGapsUsed < totals.UnsizedGaps:
		state.unsizedGapsUsed++
	default:
		c.firstErr = cmp.Or(c.firstErr, fmt.Errorf("events %d to %d of %s are missing, and no gap notice accounts for them", state.nextSequence, sequence-1, source))
	}
	totals.Received++
	totals.Missing += skipped
	state.nextSequence = sequence + 1
	state.allowsUnmarkedDuplicates = false
}

// RecordGap records a gap notice. If lostCount is 0, the gap is unsized, and accounts for one range
// of missing events in each feed.
func (c *Checker) RecordGap(lostCount int, reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.totals.Gaps == nil {
		c.totals.Gaps = map[string]int{}
	}
	c.totals.Gaps[reason]++
	c.totals.Lost += lostCount
	if lostCount == 0 {
		c.totals.UnsizedGaps++
	}
}

// AllowUnmarkedDuplicates allows unmarked duplicates in each feed until its next new event. Call it when a
// reader resumes without having saved its cursor.
func (c *Checker) AllowUnmarkedDuplicates() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, state := range c.sources {
		state.allowsUnmarkedDuplicates = true
	}
}

// RecordError records err, which the caller detected, as a violation.
func (c *Checker) RecordError(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.firstErr = cmp.Or(c.firstErr, err)
}

// RecordDelivery records d if it is a gap notice or an event of a [Feed], and ignores it otherwise.
func (c *Checker) RecordDelivery(d *client.Delivery) {
	if d.Kind == client.KindGap {
		c.RecordGap(int(d.Gap.GetLost()), d.Gap.GetReason())
	} else if e := d.Event(); e != nil && e.Get("source").Text() != "" {
		c.RecordEvent(e.Get("source").Text(), int(e.Get("n").Int()), d.PossibleDuplicate, d.Via)
	}
}

// StartReading records the deliveries of subscription in a goroutine, which ends with the subscription. It returns c.
func (c *Checker) StartReading(subscription *client.Subscription) *Checker {
	go func() {
		for d, err := range subscription.All() {
			if err == nil {
				c.RecordDelivery(d)
			} else if !errors.Is(err, context.Canceled) {
				c.RecordError(err)
			}
		}
	}()
	return c
}

// SequenceRange returns the sequence number at which feed started, and the one that is expected next.
func (c *Checker) SequenceRange(feed *Feed) (first, next int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state := c.sources[feed.Source]; state != nil {
		return state.firstSequence, state.nextSequence
	}
	return 0, 0
}

// Totals returns the current totals and the first violation.
func (c *Checker) Totals() (Totals, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	totals := c.totals
	totals.Gaps, totals.Relays = maps.Clone(totals.Gaps), maps.Clone(totals.Relays)
	return totals, c.firstErr
}

// WaitForAccepted waits, for each of feeds in turn, until the last event that has been accepted by then is
// received. It returns early if there is a violation or ctx ends.
func (c *Checker) WaitForAccepted(ctx context.Context, feeds ...*Feed) (Totals, error) {
	for _, feed := range feeds {
		for acceptedCount := feed.AcceptedCount(); ; time.Sleep(2 * time.Millisecond) {
			_, next := c.SequenceRange(feed)
			totals, err := c.Totals()
			if err != nil {
				return totals, err
			}
			if next >= acceptedCount {
				break
			}
			if ctx.Err() != nil {
				return totals, fmt.Errorf("source %s reached only event %d of %d, with gaps %v: %w", feed.Source, next, acceptedCount, totals.Gaps, context.Cause(ctx))
			}
		}
	}
	return c.Totals()
}

// WaitForExactlyOnce is like [Checker.WaitForAccepted], but any gap or duplicate is also an error.
func (c *Checker) WaitForExactlyOnce(ctx context.Context, feeds ...*Feed) error {
	totals, err := c.WaitForAccepted(ctx, feeds...)
	return cmp.Or(err, totals.CheckExactlyOnce())
}
