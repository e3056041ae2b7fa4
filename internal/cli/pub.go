package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
)

// Pub is the pub subcommand. It publishes one event, or one event for each record of a file.
type Pub struct {
	// Args are name=value pairs, and at most one file path or "-" for standard input.
	Args []string
	// Options control parsing. Run sets Pairs, OnNote and CatalogKinds.
	Options ingest.Options

	// Each of these fields, unless it is zero, overrides the header of every event.
	Priority    string
	TTL         time.Duration
	To          []string
	Payload     string
	PayloadPath string
	Delete      bool

	// ReplaySpeed sends the records at the intervals of their times, divided by this factor. 0 means no delay.
	ReplaySpeed float64
	// DryRun validates the events and prints a summary, instead of publishing them.
	DryRun bool
	// JSON makes a dry run print the events instead of a summary.
	JSON bool
}

// An eventSink is the destination of the events: a broker, or the output of a dry run.
type eventSink interface {
	// sendEvent returns only fatal errors. It reports a rejected event, by its position, to a rejectionLog.
	sendEvent(e *event.Event, position ingest.Position) error
	// close waits until every event is accepted or rejected.
	close() (acceptedCount uint64, err error)
}

var errInterrupted = errors.New("interrupted")

// Run publishes the events. It returns an error unless every event is accepted.
func (p *Pub) Run(ctx context.Context, env *Env) error {
	overrideHeader, err := p.buildHeaderOverride()
	if err != nil {
		return err
	}
	path, err := p.parseArgs()
	if err != nil {
		return err
	}
	input, inputName := env.Stdin, "standard input"
	if path != "" && path != "-" {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("file %q does not exist; correct the path, or write an attribute as name=value", path)
		} else if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		input, inputName = file, path
	}
	var c *client.Client
	if !p.DryRun || env.Servers != "" {
		if c, err = env.dialBroker(ctx); err != nil {
			return err
		}
		defer func() { _ = c.Close() }()
		if p.Options.CatalogKinds, err = fetchCatalogKinds(ctx, c, p.Options.Type); err != nil {
			return err
		}
	}
	p.Options.OnNote = func(message string) { env.logf("note: %s", message) }
	if path == "" {
		return p.publishPairs(ctx, env, c, overrideHeader)
	}
	reader, err := ingest.Open(ctx, input, path, p.Options)
	if err != nil {
		return fmt.Errorf("%s: %w", inputName, err)
	}
	defer reader.Close()
	rejections := &rejectionLog{env: env, inputName: inputName}
	var sink eventSink
	if p.DryRun {
		sink = newDryRunSink(env.Stdout, p.JSON, rejections)
	} else {
		brokerSink := newBrokerSink(ctx, c, rejections)
		if isTerminal(env.Stderr) {
			stopProgress := startProgressDisplay(env, reader, brokerSink.publisher)
			defer stopProgress()
		}
		sink = brokerSink
	}
	sendErr := p.sendRecords(ctx, env, reader, overrideHeader, sink, rejections)
	return p.closeAndReport(env, sendErr, sink, rejections)
}

// publishPairs publishes one event that consists of p.Options.Pairs. c may be nil in a dry run.
func (p *Pub) publishPairs(ctx context.Context, env *Env, c *client.Client, overrideHeader func(*event.Header)) error {
	e, err := ingest.ParsePairs(p.Options)
	if err != nil {
		return err
	}
	overrideHeader(&e.Header)
	if len(p.Args) == 0 && len(e.Payload) == 0 {
		env.logf("note: the event is empty; specify name=value pairs, a file, or - to read standard input")
	}
	if p.DryRun {
		rejections := &rejectionLog{env: env, inputName: "the arguments"}
		sink := newDryRunSink(env.Stdout, p.JSON, rejections)
		return p.closeAndReport(env, sink.sendEvent(e, ingest.Position{Record: 1}), sink, rejections)
	}
	err = c.Publish(ctx, *e)
	if refusedErr, ok := errors.AsType[*client.RefusedError](err); ok {
		return fmt.Errorf("the broker rejected the event: %s", refusedErr.Refusals[0].Message)
	}
	return err
}

// parseArgs adds the pairs in p.Args to p.Options.Pairs, and returns the input path, or "" if there is none.
func (p *Pub) parseArgs() (path string, err error) {
	if p.isTypeMissing() {
		return "", fmt.Errorf("%q is in the position of the event type; put the type first, as in: pub track.air %[1]q", p.Options.Type)
	}
	for i, arg := range p.Args {
		isPath := !strings.Contains(arg, "=")
		if i == 0 && !isPath {
			_, err := os.Stat(arg) // a path may contain "=", as in day=12/ships.csv
			isPath = err == nil
		}
		switch {
		case !isPath:
			p.Options.Pairs = append(p.Options.Pairs, arg)
		case path != "" || arg == "":
			return "", fmt.Errorf("argument %q is not name=value, and pub reads only one file; quote a value that contains spaces, or run pub once for each file", arg)
		default:
			path = arg
		}
	}
	return path, nil
}

// isTypeMissing reports whether the type argument is actually a pair or the input. Both are syntactically valid types.
func (p *Pub) isTypeMissing() bool {
	typeArg := p.Options.Type
	info, err := os.Stat(typeArg)
	return typeArg == "-" || strings.Contains(typeArg, "=") || len(p.Args) == 0 && err == nil && info.Mode().IsRegular()
}

// buildHeaderOverride validates the flags, and returns a function that applies them to an event's header.
func (p *Pub) buildHeaderOverride() (func(*event.Header), error) {
	priority, err := event.ParsePriority(cmp.Or(p.Priority, event.Routine.String()))
	payload := []byte(p.Payload)
	switch {
	case err != nil:
	case p.TTL < 0:
		err = fmt.Errorf("--ttl %v is negative; use a duration such as 90s or 2h", p.TTL)
	case p.ReplaySpeed < 0 || math.IsNaN(p.ReplaySpeed):
		err = fmt.Errorf("--replay %v is not a valid speed; use 1 for real time, or 60 for one minute per second", p.ReplaySpeed)
	case p.JSON && !p.DryRun:
		err = errors.New("--json requires --dry-run; to read JSON input, use --format json")
	case p.PayloadPath != "":
		payload, err = readPayload(p.PayloadPath)
	default:
		err = event.CheckType(p.Options.Type)
	}
	if err != nil {
		return nil, err
	}
	return func(header *event.Header) {
		if p.Priority != "" {
			header.Priority = priority
		}
		if len(payload) > 0 {
			header.Payload = payload
		}
		if len(p.To) > 0 {
			header.To = p.To
		}
		header.TTL = cmp.Or(p.TTL, header.TTL)
		header.Delete = header.Delete || p.Delete
	}, nil
}

func readPayload(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	payload, err := io.ReadAll(io.LimitReader(file, client.MaxEventBytes+1))
	if len(payload) > client.MaxEventBytes {
		return nil, fmt.Errorf("--payload-file %s exceeds the event size limit of every broker (%d bytes by default); split it", path, event.DefaultLimits.Bytes)
	}
	return payload, err
}

// sendRecords sends the events of reader to sink until the input ends. It reports invalid records to rejections.
func (p *Pub) sendRecords(ctx context.Context, env *Env, reader *ingest.Reader, overrideHeader func(*event.Header), sink eventSink, rejections *rejectionLog) error {
	pacer := replayPacer{speed: p.ReplaySpeed, env: env}
	for {
		e, position, err := reader.Next()
		if err == nil && p.ReplaySpeed > 0 && !p.DryRun {
			err = pacer.waitUntilDue(ctx, e.Time, position)
		}
		if err == nil {
			overrideHeader(&e.Header)
			err = sink.sendEvent(e, position)
		}
		if err == nil {
			continue
		}
		if recordErr, ok := errors.AsType[*ingest.RecordError](err); ok {
			rejections.reportRecord(recordErr.Position, recordErr.Err.Error())
			continue
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case ctx.Err() != nil:
			return errInterrupted
		default:
			return fmt.Errorf("%s: %w", rejections.inputName, err)
		}
	}
}

// closeAndReport closes sink and reports the number of accepted events: on standard error after
// a success, and otherwise in the returned error. sendErr is the error that stopped sending, or nil.
func (p *Pub) closeAndReport(env *Env, sendErr error, sink eventSink, rejections *rejectionLog) error {
	acceptedCount, closeErr := sink.close()
	summary := "published " + formatCount(acceptedCount, "event")
	if p.DryRun {
		summary = formatCount(acceptedCount, "event") + " would be published"
	}
	switch rejectedCount := rejections.count.Load(); {
	case sendErr != nil || closeErr != nil:
		return fmt.Errorf("%w (%s)", cmp.Or(sendErr, closeErr), summary)
	case rejectedCount > 0:
		return fmt.Errorf("%s, but not %s", summary, formatCount(rejectedCount, "bad record"))
	case acceptedCount == 0:
		env.logf("note: there are no records in %s", rejections.inputName)
	}
	env.logf("%s", summary)
	return nil
}
