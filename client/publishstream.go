package client

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/link/congestion"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// initialCreditBytes limits unacknowledged bytes until the broker's first response sets the credit.
const initialCreditBytes = 256 << 10

// run keeps a stream open until ctx is canceled or a non-retryable error occurs, and then stops the publisher.
func (p *Publisher) run(ctx context.Context) {
	err := p.runStreams(ctx)
	p.mu.Lock()
	if ctx.Err() != nil {
		err = p.wrapConnectionError(context.Cause(ctx))
	}
	p.err = err
	p.stateChanged.Broadcast()
	p.mu.Unlock()
	p.stop(err)
	close(p.done)
}

// runStreams runs one stream after another, with backoff, and returns the first non-retryable error.
func (p *Publisher) runStreams(ctx context.Context) error {
	c := p.client
	lastServer := c.current.Load()
	for attempt := 0; ; attempt++ {
		s, err := c.selectServer(ctx, c.listServersFrom(lastServer))
		if err == nil {
			lastServer = s
			err = c.convertError(s, (&publishStream{Publisher: p, server: s, startTime: time.Now()}).run(ctx))
		}
		if !isRetryable(err) || ctx.Err() != nil {
			return err
		}
		p.mu.Lock()
		wasConnected := p.connectionErr == nil
		p.connectionErr = err
		p.mu.Unlock()
		if wasConnected {
			attempt = 0
			c.logger.Warn("publisher is reconnecting", "error", err)
		}
		if err := waitBackoff(ctx, attempt); err != nil {
			return err
		}
	}
}

// publishStream is one PublishPacked call of a Publisher.
type publishStream struct {
	*Publisher
	server    *server
	startTime time.Time // the origin of the congestion window's clock
	stream    pb.Fieldcast_PublishPackedClient

	// Guarded by the publisher's mu.
	sentBatchCount int // inFlight[:sentBatchCount] were sent on this stream
	hasFailed      bool

	// Used only by the sending goroutine.
	encoder event.Encoder
	request pb.PublishPackedRequest
}

// run sends and receives until the stream fails, and returns the error.
func (s *publishStream) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.stream, err = s.server.newAPIClient().PublishPacked(ctx, callOptions...); err != nil {
		return err
	}
	s.mu.Lock()
	s.window, s.creditBytes = congestion.Window{}, initialCreditBytes
	if len(s.inFlight) == 0 {
		s.connectionErr = nil
	}
	s.mu.Unlock()
	s.request.PublisherId = s.id
	senderDone := make(chan struct{})
	go func() {
		defer close(senderDone)
		for s.prepareRequest() && s.stream.Send(&s.request) == nil { // Recv reports why Send failed
			s.request.PublisherId = ""
		}
	}()
	for response := new(pb.PublishResponse); err == nil; {
		if err = s.stream.RecvMsg(response); err == nil {
			err = s.handleResponse(response)
		}
	}
	cancel()
	s.mu.Lock()
	s.hasFailed = true
	s.sendReady.Signal()
	s.mu.Unlock()
	<-senderDone
	if errors.Is(err, io.EOF) {
		return status.Error(codes.Unavailable, "the broker ended the stream")
	}
	return err
}

// prepareRequest waits until a batch may be sent, and encodes it into s.request. It returns false if the stream has failed.
// Batches that an earlier stream left unacknowledged go first, because sequence numbers must increase.
func (s *publishStream) prepareRequest() bool {
	s.mu.Lock()
	b, isResend, ok := s.waitForBatch()
	targetBytes := min(s.window.FragmentSize(), s.creditBytes)
	s.mu.Unlock()
	if !ok {
		return false
	}

	encoded := s.encoder.Begin(s.request.Rows[:0])
	for i := range b.rows {
		row := &b.rows[i]
		encoded = s.encoder.Append(encoded, row.shape, b.data[row.start:row.end])
		if len(encoded) >= targetBytes && !isResend {
			b.rows = b.rows[:i+1]
			break
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	b.sendRecord = s.window.RecordSend(time.Since(s.startTime), len(encoded))
	if isResend {
		b.changedServer = b.changedServer || b.firstServer != s.server
		s.inFlight[s.sentBatchCount] = b
	} else {
		q := &s.queues[b.priority]
		if q.unsentBytes >= maxQueuedBytes {
			s.stateChanged.Broadcast()
		}
		q.markSent(&b)
		b.firstSequence, b.firstServer = s.lastSequence+1, s.server
		s.lastSequence += uint64(len(b.rows))
		s.inFlight = append(s.inFlight, b)
	}
	s.sentBatchCount++
	s.request.Rows, s.request.First, s.request.Resent, s.request.Moved = encoded, b.firstSequence, isResend, b.changedServer
	return true
}

// waitForBatch waits until flow control allows a batch to be sent. A new batch has all unsent rows of its
// chunk, and the caller may truncate it. ok is false if the stream has failed. The caller holds s.mu.
func (s *publishStream) waitForBatch() (b batch, isResend, ok bool) {
	for ; !s.hasFailed; s.sendReady.Wait() {
		if !s.window.CanSend() || s.window.InFlight() >= s.creditBytes {
			continue
		}
		if delay := s.window.PacingDelay(time.Since(s.startTime)); delay > 0 {
			time.AfterFunc(delay, s.wakeSender)
			continue
		}
		if s.sentBatchCount < len(s.inFlight) {
			return s.inFlight[s.sentBatchCount], true, true
		}
		for i := len(s.queues) - 1; i >= 0; i-- {
			if q := &s.queues[i]; q.unsentBytes > 0 {
				b.priority = event.Priority(i)
				b.data, b.rows = q.peekUnsent()
				return b, false, true
			}
		}
		s.isSenderIdle = true
	}
	return b, false, false
}

func (s *publishStream) wakeSender() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendReady.Signal()
}

// handleResponse reports response's refusals and releases the oldest batch in flight, to which it belongs.
func (s *publishStream) handleResponse(response *pb.PublishResponse) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sentBatchCount == 0 {
		return status.Error(codes.Internal, "the broker responded to a request that was never sent")
	}
	b := s.inFlight[0]
	if len(response.Refused) > 0 {
		s.mu.Unlock()
		for _, r := range response.Refused {
			if int(r.Index) < len(b.rows) {
				row := &b.rows[r.Index]
				s.reportRefusal(row.collector, Refusal{row.index, codes.Code(r.Code), r.Message})
			}
		}
		s.mu.Lock()
	}
	s.inFlight, s.sentBatchCount = slices.Delete(s.inFlight, 0, 1), s.sentBatchCount-1
	s.window.RecordAck(time.Since(s.startTime), b.sendRecord)
	s.queues[b.priority].releaseBatch(&b)
	s.acceptedCount += uint64(response.Accepted)
	s.creditBytes, s.connectionErr = max(int(response.Credit), 1), nil
	if !s.isSenderIdle {
		s.sendReady.Signal()
	}
	s.stateChanged.Broadcast()
	return nil
}
