package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/fieldcast/fieldcast/internal/cli/ingest"
)

// replayPacer delays events so that the intervals between them are those of their times, divided by speed.
type replayPacer struct {
	speed           float64
	env             *Env
	startTime       time.Time // when the first event was sent
	firstEventTime  time.Time
	notedOutOfOrder bool
}

// waitUntilDue blocks until the event with eventTime is due, or ctx is done. position is used in messages.
func (p *replayPacer) waitUntilDue(ctx context.Context, eventTime time.Time, position ingest.Position) error {
	switch {
	case eventTime.IsZero() && p.firstEventTime.IsZero():
		return fmt.Errorf("%v has no time, which --replay requires; name the time attribute with --time", position)
	case p.firstEventTime.IsZero():
		p.startTime, p.firstEventTime = time.Now(), eventTime
	case eventTime.Before(p.firstEventTime) && !eventTime.IsZero() && !p.notedOutOfOrder:
		p.env.logf("note: %v is older than the first record, and such records are sent immediately; sort the file by time", position)
		p.notedOutOfOrder = true
	}
	const maxOffset = float64(100 * 365 * 24 * time.Hour) // prevents overflow of time.Duration
	offset := min(max(float64(eventTime.Sub(p.firstEventTime))/p.speed, 0), maxOffset)
	if delay := time.Until(p.startTime.Add(time.Duration(offset))); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
