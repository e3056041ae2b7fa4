package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/fuzzy"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Sub is the sub subcommand. It prints the events that match a subscription.
type Sub struct {
	Query client.Query
	// XMLPath, if set, is a subscription file that provides Query.Filter, and the defaults for Query.Pattern and Query.Threshold.
	XMLPath string
	// MaxEvents ends the subscription after this many events. 0 means no limit.
	MaxEvents int
	// IdleTimeout ends the subscription after this long without an event. 0 means no timeout.
	IdleTimeout time.Duration
	// Format is "json", "csv" or "geojson", or empty for human-readable text.
	Format string
	// Columns are the attributes that have a CSV column. The default is the attributes of the first event.
	Columns []string
}

// Run prints deliveries until ctx is done, or MaxEvents or IdleTimeout is reached. None of those is an error.
func (s *Sub) Run(ctx context.Context, env *Env) error {
	if s.XMLPath != "" {
		spec, err := readXMLSubscription(s.XMLPath)
		if err != nil {
			return err
		}
		s.Query.Filter = spec.Filter
		s.Query.Pattern = cmp.Or(s.Query.Pattern, spec.Pattern)
		s.Query.Threshold = cmp.Or(s.Query.Threshold, spec.Threshold)
	}
	if err := s.validateFlags(); err != nil {
		return err
	}
	c, err := env.dialBroker(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	subscription, err := c.Subscribe(ctx, s.Query)
	if err != nil {
		return addFilterExcerpt(err, s.Query.Filter)
	}
	s.logReady(env, subscription.Ready())
	out, format := bufio.NewWriterSize(env.Stdout, 256<<10), s.newFormatter(env)
	err = s.printDeliveries(ctx, cancel, env, subscription, out, format)
	_, _ = out.WriteString(format.formatTrailer()) // Flush returns any write error
	return cmp.Or(err, out.Flush(), subscription.Close())
}

func (s *Sub) validateFlags() error {
	switch {
	case s.Query.Pattern == "":
		return errors.New("no event type to subscribe to; specify a pattern, such as track.air, 'track.*' or '>'")
	case s.MaxEvents < 0 || s.IdleTimeout < 0:
		return fmt.Errorf("--count (%d) and --idle (%v) must not be negative; omit them to run indefinitely", s.MaxEvents, s.IdleTimeout)
	case len(s.Columns) > 0 && s.Format != "csv":
		return errors.New("--columns applies only to CSV output; add --csv")
	}
	return nil
}

func readXMLSubscription(path string) (fuzzy.XMLSubscription, error) {
	file, err := os.Open(path)
	if err != nil {
		return fuzzy.XMLSubscription{}, err
	}
	defer func() { _ = file.Close() }()
	spec, err := fuzzy.FromXML(file)
	if err != nil {
		return spec, fmt.Errorf("%s: %w", path, err)
	}
	return spec, nil
}

func (s *Sub) newFormatter(env *Env) formatter {
	switch s.Format {
	case "json":
		return &jsonFormatter{}
	case "csv":
		return &csvFormatter{columns: s.Columns, isTerminal: isTerminal(env.Stdout)}
	case "geojson":
		return &geoJSONFormatter{}
	default:
		return &textFormatter{}
	}
}

// logReady writes the "ready" line that scripts wait for, then the range of values that each filter term accepts.
func (s *Sub) logReady(env *Env, ready *pb.Ready) {
	line := fmt.Sprintf("ready: %s at %s", s.Query.Pattern, ready.Broker)
	if ready.Resumed {
		line += ", resuming " + s.Query.Durable
	}
	if len(ready.Unconfirmed) > 0 {
		line += "; not confirmed by " + strings.Join(ready.Unconfirmed, ", ")
	}
	env.logf("%s", line)
	for i, term := range ready.Terms {
		if i > 0 && term.Group != ready.Terms[i-1].Group {
			env.logf("  or")
		}
		env.logf("  %s: %s", truncateText(term.Text, maxTermWidth), term.Reach)
	}
}

// printDeliveries writes the deliveries of subscription to out, and flushes out before it acknowledges them.
// cancel must cancel ctx, the subscription's context; it is called when s.IdleTimeout expires.
func (s *Sub) printDeliveries(ctx context.Context, cancel func(), env *Env, subscription *client.Subscription, out *bufio.Writer, format formatter) error {
	// The idle timer is paused from the arrival of an event until it is flushed, so that
	// a slow consumer of standard output does not cause a timeout.
	idleTimeout := cmp.Or(s.IdleTimeout, math.MaxInt64)
	idleTimer, isTimerPaused := time.AfterFunc(idleTimeout, cancel), false
	defer idleTimer.Stop()
	subscription.BeforeAck(func() error {
		err := out.Flush()
		if isTimerPaused {
			idleTimer.Reset(idleTimeout)
			isTimerPaused = false
		}
		return err
	})
	var line []byte
	eventCount := 0
	inSnapshot := s.Query.Snapshot && !subscription.Ready().Resumed
	for d, err := range subscription.All() {
		if err != nil {
			if ctx.Err() == nil {
				return err
			}
			break
		}
		inSnapshot = inSnapshot && d.Kind != client.KindSnapshotEnd
		if d.Kind == client.KindEvent && !isTimerPaused {
			idleTimer.Stop()
			isTimerPaused = true
		}
		var isForStdout bool
		line, isForStdout = format.appendDelivery(line[:0], d)
		if !isForStdout {
			env.logf("%s", describeMarker(d))
		} else if _, err := out.Write(line); err != nil {
			return err
		}
		if d.Kind == client.KindEvent {
			eventCount++
			if eventCount == s.MaxEvents {
				break
			}
		}
	}
	if inSnapshot && (s.MaxEvents == 0 || eventCount < s.MaxEvents) {
		env.logf("note: the snapshot is incomplete, so keys may be missing; on a slow link, increase --idle")
	}
	return nil
}
