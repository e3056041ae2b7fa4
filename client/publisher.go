package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/link/congestion"
)

// MaxEventBytes is the highest event size limit that a broker can be configured with.
// The SDK refuses a larger event without sending it, because gRPC could end the stream.
const MaxEventBytes = 8 << 20

// Publisher sends a stream of events without waiting for each response. Events of one priority keep
// their order, and a higher priority is sent before queued lower ones. It is safe for concurrent use.
//
// While no broker is reachable, it retains its events and keeps reconnecting.
type Publisher struct {
	client      *Client
	id          string // random; with the sequence numbers, it lets a broker discard resent events
	onRefused   func(Refusal)
	stop        context.CancelCauseFunc
	done        chan struct{} // closed when run returns
	onRefusedMu sync.Mutex    // serializes calls of onRefused

	mu            sync.Mutex
	sendReady     sync.Cond // signals the sending goroutine that it may be able to send
	stateChanged  sync.Cond // a queue has free capacity, a batch was acknowledged, or err was set
	isSenderIdle  bool      // the sending goroutine is waiting for an event, not for flow control
	queues        [event.Priorities]queue
	checkedShape  *event.Shape // the last shape that passed the size check
	nextSendIndex uint64
	acceptedCount uint64
	refusals      refusalCollector // refusals since the last Flush, if onRefused is nil
	connectionErr error            // why the publisher is disconnected; nil while it is connected
	err           error            // why the publisher has stopped

	lastSequence uint64  // the sequence number of the last event sent
	inFlight     []batch // sent but unacknowledged, oldest first
	window       congestion.Window
	creditBytes  int // the broker's limit on unacknowledged bytes
}

// refusalCollector collects the refusals that one call of Publish or Flush returns.
type refusalCollector struct{ RefusedError }

func (c *refusalCollector) add(r Refusal) {
	c.Count++
	if len(c.Refusals) < maxRefusals {
		c.Refusals = append(c.Refusals, r)
	}
}

// takeError returns the refusals as a *RefusedError, or nil if there are none, and resets c.
func (c *refusalCollector) takeError() error {
	if c.Count == 0 {
		return nil
	}
	err := c.RefusedError
	*c = refusalCollector{}
	slices.SortFunc(err.Refusals, func(a, b Refusal) int { return cmp.Compare(a.Index, b.Index) })
	return &err
}

// PublisherOption configures a [Publisher].
type PublisherOption func(*Publisher)

// OnRefused reports each refused event to f instead of returning a [*RefusedError] from Flush. Calls
// of f are serialized, and finish before the next Flush returns. f must not call Send, Flush or Close.
func OnRefused(f func(Refusal)) PublisherOption { return func(p *Publisher) { p.onRefused = f } }

// Publisher starts a publisher, which stops when ctx is canceled or it is closed.
func (c *Client) Publisher(ctx context.Context, opts ...PublisherOption) *Publisher {
	p := &Publisher{client: c, id: rand.Text(), done: make(chan struct{})}
	p.sendReady.L, p.stateChanged.L = &p.mu, &p.mu
	for _, opt := range opts {
		opt(p)
	}
	ctx, p.stop = c.deriveContext(ctx)
	go p.run(ctx)
	return p
}

// Publish sends events and returns once the broker has accepted or refused all of them. A [*RefusedError]
// lists the refused ones. If ctx is canceled first, the events may still be published.
//
// Concurrent calls share batches. To send many events from one goroutine, use a [Publisher].
func (c *Client) Publish(ctx context.Context, events ...event.Event) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	p := c.getSharedPublisher()
	defer context.AfterFunc(ctx, p.wakeWaiters)()
	var collector refusalCollector
	var targetCounts [event.Priorities]uint64
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range events {
		e := &events[i]
		q := &p.queues[e.Priority%event.Priorities]
		if err := p.waitUntil(ctx, func() bool { return q.unsentBytes < maxQueuedBytes }); err != nil {
			return err
		}
		if reason := p.enqueue(q, e, &collector, uint64(i)); reason != "" {
			collector.add(Refusal{uint64(i), codes.InvalidArgument, reason})
		}
		targetCounts[e.Priority%event.Priorities] = q.addedCount
	}
	if err := p.waitForAcks(ctx, targetCounts); err != nil {
		return err
	}
	return collector.takeError()
}

// getSharedPublisher returns the publisher that Publish uses, and starts one if none is running.
func (c *Client) getSharedPublisher() *Publisher {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.publisher == nil || c.publisher.isStopped() {
		c.publisher = c.Publisher(c.lifetime)
	}
	return c.publisher
}

func (p *Publisher) isStopped() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err != nil
}

// Send queues a copy of e. It blocks only while 1 MiB is queued at e's priority, and fails only if
// the publisher has stopped. A refusal is reported later, by Flush or to [OnRefused].
func (p *Publisher) Send(e *event.Event) error {
	q := &p.queues[e.Priority%event.Priorities]
	p.mu.Lock()
	for q.unsentBytes >= maxQueuedBytes && p.err == nil {
		p.stateChanged.Wait()
	}
	if err := p.err; err != nil {
		p.mu.Unlock()
		return err
	}
	index := p.nextSendIndex
	p.nextSendIndex++
	reason := p.enqueue(q, e, nil, index)
	p.mu.Unlock()
	if reason != "" {
		p.reportRefusal(nil, Refusal{index, codes.InvalidArgument, reason})
	}
	return nil
}

// enqueue adds e to q and returns "", or returns the reason why e cannot be sent.
// collector and index are used to report a refusal by the broker. The caller holds p.mu.
func (p *Publisher) enqueue(q *queue, e *event.Event, collector *refusalCollector, index uint64) (reason string) {
	switch {
	case e.Shape == nil:
		return "the event has no shape; create it with event.New, or set Shape from event.ShapeOf"
	case e.Priority >= event.Priorities:
		return fmt.Sprintf("priority %d is unknown; use event.Routine up to event.Flash", e.Priority)
	case e.Shape != p.checkedShape:
		size := len(e.Shape.Type())
		for _, name := range e.Shape.Names() {
			size += len(name) + 1
		}
		if size > MaxEventBytes {
			return formatSizeError(size)
		}
		p.checkedShape = e.Shape
	}
	if size := q.add(e, collector, index, MaxEventBytes); size > MaxEventBytes {
		return formatSizeError(size)
	}
	if p.isSenderIdle {
		p.isSenderIdle = false
		p.sendReady.Signal()
	}
	return ""
}

func formatSizeError(size int) string {
	return fmt.Sprintf("the event takes %d bytes, which exceeds the limit of any broker (%d by default); split it or shrink its payload", size, event.DefaultLimits.Bytes)
}

// reportRefusal passes r to collector, or, if that is nil, to onRefused or the next Flush. The caller must not hold p.mu.
func (p *Publisher) reportRefusal(collector *refusalCollector, r Refusal) {
	if collector == nil && p.onRefused != nil {
		p.onRefusedMu.Lock()
		defer p.onRefusedMu.Unlock()
		p.onRefused(r)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	cmp.Or(collector, &p.refusals).add(r)
}

// Flush waits until the broker has accepted or refused every event that was sent before the call.
// Without [OnRefused], a [*RefusedError] lists the refusals since the last Flush.
func (p *Publisher) Flush(ctx context.Context) error {
	defer context.AfterFunc(ctx, p.wakeWaiters)()
	p.mu.Lock()
	defer p.mu.Unlock()
	var targetCounts [event.Priorities]uint64
	for i := range targetCounts {
		targetCounts[i] = p.queues[i].addedCount
	}
	if err := p.waitForAcks(ctx, targetCounts); err != nil {
		return err
	}
	return p.refusals.takeError()
}

// waitForAcks waits until each priority's ackedCount reaches its entry in targetCounts. See waitUntil.
func (p *Publisher) waitForAcks(ctx context.Context, targetCounts [event.Priorities]uint64) error {
	for i := range targetCounts {
		if err := p.waitUntil(ctx, func() bool { return p.queues[i].ackedCount >= targetCounts[i] }); err != nil {
			return err
		}
	}
	return nil
}

// waitUntil waits until condition is true, the publisher stops or ctx is canceled.
// The caller holds p.mu, and has registered wakeWaiters to run when ctx is canceled.
func (p *Publisher) waitUntil(ctx context.Context, condition func() bool) error {
	for !condition() {
		if p.err != nil {
			return p.err
		}
		if ctx.Err() != nil {
			return p.wrapConnectionError(context.Cause(ctx))
		}
		p.stateChanged.Wait()
	}
	return nil
}

// wrapConnectionError adds connectionErr to err while the publisher is disconnected.
func (p *Publisher) wrapConnectionError(err error) error {
	if p.connectionErr == nil {
		return err
	}
	return fmt.Errorf("%w (%w)", p.connectionErr, err)
}

func (p *Publisher) wakeWaiters() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stateChanged.Broadcast()
}

// Accepted returns how many events the broker has accepted so far.
func (p *Publisher) Accepted() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.acceptedCount
}

// Close flushes and then stops the publisher. Only the publisher's context limits how long it waits.
func (p *Publisher) Close() error {
	err := p.Flush(context.Background())
	p.stop(ErrClosed)
	<-p.done
	return err
}
