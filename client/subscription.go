package client

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// closeTimeout is how long Close waits for the broker to save the cursor.
const closeTimeout = 3 * time.Second

// Query specifies which events a subscription receives.
type Query struct {
	// Pattern matches event types. "*" matches one token, and a final ">" matches one or more.
	Pattern string
	// Filter is an expression in the filter language. An empty filter matches every event with score 1.
	Filter string
	// Threshold is the minimum score of a match, at most 1. 0 selects the default, 0.8.
	Threshold float64
	// Durable, if not empty, names a subscription whose broker stores its events while the client is disconnected.
	Durable string
	// Snapshot starts with the newest matching event of each key in the cluster.
	Snapshot bool
	// Latest lets a newer event replace a queued event with the same key.
	Latest bool
	// Transitions reports when a key starts or stops matching the filter.
	Transitions bool
	// AddressedOnly delivers only events that have addressees.
	AddressedOnly bool
	// Addresses lists the addressees whose events the subscription receives, in addition to the client's identity.
	Addresses []string
}

// Subscription is a stream of deliveries. Call All, Buffered and BeforeAck from one goroutine.
// Ready, Update and Close are safe for concurrent use.
type Subscription struct {
	client    *Client
	callerCtx context.Context // the context given to Subscribe
	lifetime  context.Context // outlives callerCtx, so that the last cursor can still be sent
	cancel    context.CancelCauseFunc
	isClosing atomic.Bool
	ready     atomic.Pointer[pb.Ready]
	stream    atomic.Pointer[subscribeStream]
	closeOnce sync.Once
	closeErr  error // the result of Close

	queryLock chan struct{} // a cancelable mutex, held to change query or to open a stream with it
	query     Query

	// deliverMu is held by the iterator while it has yielded deliveries that the stream's cursor does not cover yet.
	deliverMu sync.Mutex
	reader    deliveryReader
	beforeAck func() error
	err       error // ends the iteration
}

// Subscribe returns once every reachable broker routes events to the subscription. The subscription
// lasts until ctx is canceled or it is closed. An invalid filter returns a [*FilterError].
func (c *Client) Subscribe(ctx context.Context, q Query) (*Subscription, error) {
	q.Addresses = slices.Clone(q.Addresses)
	s := &Subscription{client: c, callerCtx: ctx, query: q, queryLock: make(chan struct{}, 1)}
	lifetime, cancel := c.deriveContext(context.WithoutCancel(ctx))
	s.lifetime, s.cancel = lifetime, cancel
	if err := s.openStream(ctx, c.listServersFrom(c.current.Load())); err != nil {
		cancel(err)
		return nil, err
	}
	if !c.addSubscription(s) {
		cancel(ErrClosed)
		return nil, ErrClosed
	}
	stop := context.AfterFunc(ctx, func() {
		s.isClosing.Store(true)
		s.deliverMu.Lock() // waits until the cursor covers the delivery that is being processed
		defer s.deliverMu.Unlock()
		_ = s.Close()
	})
	context.AfterFunc(lifetime, func() { stop() })
	return s, nil
}

// Ready returns the broker's response to the last Subscribe, reconnection or Update.
func (s *Subscription) Ready() *pb.Ready { return s.ready.Load() }

// All yields deliveries as they arrive. A delivery counts as processed once the loop body has run
// for it, and a later loop continues with the next one. Reconnection is transparent.
//
// The loop ends after Close, or after yielding an error: either the context's error, or a
// non-retryable one such as [ErrDenied] or [ErrTakenOver].
func (s *Subscription) All() iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		for s.err == nil && !s.isClosing.Load() {
			if !s.reader.hasBuffered() {
				s.err = s.receiveResponse()
			} else if !s.yieldDeliveries(yield) {
				return
			}
		}
		switch {
		case s.callerCtx.Err() != nil:
			_ = s.Close()
			yield(nil, context.Cause(s.callerCtx))
		case !s.isClosing.Load():
			_ = s.Close()
			yield(nil, s.err)
		}
	}
}

// yieldDeliveries yields the rest of the current response and acknowledges what was processed.
// It returns false if yield did.
func (s *Subscription) yieldDeliveries(yield func(*Delivery, error) bool) (shouldContinue bool) {
	s.deliverMu.Lock()
	defer s.deliverMu.Unlock()
	for shouldContinue = true; shouldContinue && !s.isClosing.Load(); {
		var found bool
		found, s.err = s.reader.readDelivery()
		if !found {
			break
		}
		shouldContinue = yield(&s.reader.delivery, nil)
	}
	if s.err == nil && s.beforeAck != nil {
		s.err = s.beforeAck()
	}
	if s.err == nil {
		s.stream.Load().markProcessed(&s.reader.cursor, !s.reader.hasBuffered())
	}
	return shouldContinue
}

// Buffered reports whether more deliveries have been received but not yet yielded.
// When it returns false, the next iteration may block, so flush any buffered output.
func (s *Subscription) Buffered() bool { return s.reader.hasBuffered() }

// BeforeAck registers flush, which the iterating goroutine calls before it acknowledges deliveries: after
// each response from the broker, and when the loop ends. If flush fails, they are not acknowledged and the subscription ends.
func (s *Subscription) BeforeAck(flush func() error) { s.beforeAck = flush }

// Update replaces the filter, threshold and addresses without losing or duplicating an event.
// It returns once every reachable broker uses the new values.
func (s *Subscription) Update(ctx context.Context, filter string, threshold float64, addresses ...string) (*pb.Ready, error) {
	if s.isClosing.Load() {
		return nil, ErrClosed
	}
	if err := validateUTF8(append([]string{filter}, addresses...)); err != nil {
		return nil, err
	}
	select {
	case s.queryLock <- struct{}{}:
		defer func() { <-s.queryLock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	target := s.stream.Load().server
	ready, err := target.newAPIClient().Update(ctx, &pb.UpdateRequest{Id: s.Ready().Id, Filter: filter, Threshold: threshold, Addresses: addresses}, callOptions...)
	if err != nil {
		return nil, s.client.convertError(target, err)
	}
	s.query.Filter, s.query.Threshold, s.query.Addresses = filter, threshold, slices.Clone(addresses)
	s.ready.Store(ready)
	return ready, nil
}

// Close ends the subscription; the broker keeps storing events for a durable one. For a durable
// subscription it waits up to 3 s for the broker to save the cursor, and fails without that confirmation.
// Exit the loop first, or the deliveries of the current response are delivered again next time.
func (s *Subscription) Close() error {
	s.closeOnce.Do(func() {
		s.isClosing.Store(true)
		defer time.AfterFunc(closeTimeout, func() { s.cancel(ErrClosed) }).Stop()
		stream := s.stream.Load()
		if err := stream.closeStream(); stream.isDurable && err != nil {
			if errors.Is(err, context.Canceled) || s.lifetime.Err() != nil {
				err = &UnreachableError{stream.server.address, "no response to the last acknowledgement, so some events may be delivered again"}
			}
			s.closeErr = err
		}
		s.cancel(ErrClosed)
		s.client.removeSubscription(s)
	})
	return s.closeErr
}
