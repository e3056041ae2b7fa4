package cli

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
)

const (
	// shutdownTimeout is how long an interrupted pub waits for the acknowledgements of the events that it has sent.
	shutdownTimeout = 3 * time.Second
	// maxPendingPositions limits brokerSink.positions.
	maxPendingPositions = 1 << 18
)

// brokerSink publishes events to a broker, and reports each rejected event by its position in the input.
type brokerSink struct {
	ctx        context.Context // the publisher's; canceled shutdownTimeout after the command's context
	cancel     context.CancelCauseFunc
	publisher  *client.Publisher
	rejections *rejectionLog

	mu        sync.Mutex        // guards the fields below, which only sendEvent writes
	baseIndex uint64            // the index, among all sent events, of positions[0]
	positions []ingest.Position // of the events that the broker may still reject
}

func newBrokerSink(ctx context.Context, c *client.Client, rejections *rejectionLog) *brokerSink {
	s := &brokerSink{rejections: rejections}
	s.ctx, s.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	unregister := context.AfterFunc(ctx, func() { time.AfterFunc(shutdownTimeout, func() { s.cancel(errInterrupted) }) })
	context.AfterFunc(s.ctx, func() { unregister() })
	s.publisher = c.Publisher(s.ctx, client.OnRefused(s.handleRefusal))
	return s
}

func (s *brokerSink) handleRefusal(refusal client.Refusal) {
	if refusal.Code == codes.PermissionDenied && s.publisher.Accepted() == 0 {
		s.cancel(errors.New(refusal.Message)) // fail once, instead of printing the same error for every record
		return
	}
	s.mu.Lock()
	position := s.positions[refusal.Index-s.baseIndex]
	s.mu.Unlock()
	s.rejections.reportRecord(position, refusal.Message)
}

func (s *brokerSink) sendEvent(e *event.Event, position ingest.Position) error {
	if len(s.positions) == maxPendingPositions {
		// Events of different priorities are acknowledged out of order, so only a flush guarantees that no rejection is pending.
		if err := s.publisher.Flush(s.ctx); err != nil {
			return err
		}
		s.mu.Lock()
		s.baseIndex += uint64(len(s.positions))
		s.positions = s.positions[:0]
		s.mu.Unlock()
	}
	s.mu.Lock()
	s.positions = append(s.positions, position)
	s.mu.Unlock()
	return s.publisher.Send(e)
}

func (s *brokerSink) close() (acceptedCount uint64, err error) {
	defer s.cancel(nil)
	err = s.publisher.Close()
	if err == nil {
		err = context.Cause(s.ctx)
	}
	return s.publisher.Accepted(), err
}
