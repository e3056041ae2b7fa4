package broker

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// publisherCredit is how many bytes of requests a publisher may have without a response. It is less than a
	// subscriber may have in flight, so that delivery keeps up with publishing on a busy machine.
	publisherCredit = 1 << 20
	// maxPendingBytes is the point at which the broker stops reading from a publisher that ignores its credit.
	maxPendingBytes = 8 << 20
	// requestOverhead is added to the size of each request, so that the number of tiny ones is bounded too.
	requestOverhead = 64
)

// publishStream serves one stream of publish requests, and responds to them in order.
//
// The goroutine that reads the requests also sends each response that is ready at once.
// The handler's goroutine sends those that waited for a sync, and ends the stream.
type publishStream struct {
	*Broker
	sendResponse  func(*pb.PublishResponse) error
	syncCompleted signal // a response that waited for a sync is ready
	responsesSent signal

	sendMu       sync.Mutex
	pending      []*pendingPublish // in the order of the requests
	pendingBytes int
	isEnded      bool // the handler has returned, so the stream must not be used
}

// PublishStream implements [pb.FieldcastServer].
func (s *service) PublishStream(stream pb.Fieldcast_PublishStreamServer) error {
	return s.servePublishStream(stream, plainRequestReader{s.config.Limits.Event.Attributes}, func(response *pb.PublishResponse) error {
		return stream.Send(truncateRefusals(response))
	})
}

// PublishPacked implements [pb.FieldcastServer].
func (s *service) PublishPacked(stream pb.Fieldcast_PublishPackedServer) error {
	return s.servePublishStream(stream, new(packedRequestReader), stream.Send)
}

func (s *service) servePublishStream(stream grpc.ServerStream, requests requestReader, sendResponse func(*pb.PublishResponse) error) error {
	return s.runAuthenticated(stream.Context(), func(ctx context.Context, client caller) error {
		p := &publishStream{Broker: s.Broker, sendResponse: sendResponse, syncCompleted: newSignal(), responsesSent: newSignal()}
		defer p.markEnded()
		readResult := make(chan error, 1)
		s.serving.Go(func() { readResult <- p.readRequests(ctx, client, requests, stream.RecvMsg) })
		var readErr error // once it is set, the requests that were read still get their responses
		for {
			select {
			case <-p.syncCompleted:
			case readErr = <-readResult:
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-s.repliesEnded:
				_, _ = p.sendReadyResponses(nil) // the publisher resends each request that gets none
				return brokererr.ErrStopping
			}
			switch pendingBytes, err := p.sendReadyResponses(nil); {
			case err != nil:
				return err
			case pendingBytes > 0 || readErr == nil:
			case errors.Is(readErr, io.EOF):
				return nil
			default:
				return readErr
			}
		}
	})
}

func (p *publishStream) readRequests(ctx context.Context, client caller, requests requestReader, receive func(any) error) error {
	for {
		publication, size, err := requests.readRequest(receive)
		if err != nil {
			return err
		}
		pending := &pendingPublish{completed: p.syncCompleted, size: size + requestOverhead}
		if err := p.publish(ctx, client, publication, pending); err != nil {
			return err
		}
		runtime.Gosched() // lets the subscribers that were just woken send before the response does
		pendingBytes, err := p.sendReadyResponses(pending)
		for err == nil && pendingBytes > maxPendingBytes {
			if !p.responsesSent.wait(ctx) {
				return context.Cause(ctx)
			}
			pendingBytes, err = p.sendReadyResponses(nil)
		}
		if err != nil {
			return err
		}
	}
}

// sendReadyResponses appends newest, unless it is nil, to the pending requests. It then sends the responses that are ready, in order.
func (p *publishStream) sendReadyResponses(newest *pendingPublish) (pendingBytes int, err error) {
	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	if p.isEnded {
		return 0, context.Canceled
	}
	if newest != nil {
		p.pending = append(p.pending, newest)
		p.pendingBytes += newest.size
	}
	for len(p.pending) > 0 {
		response := p.pending[0].response.Load()
		if response == nil {
			break
		}
		p.pendingBytes -= p.pending[0].size
		p.pending[0] = nil
		p.pending = p.pending[1:]
		response.Credit = publisherCredit
		if err := p.sendResponse(response); err != nil {
			return 0, err
		}
		p.responsesSent.raise()
	}
	return p.pendingBytes, nil
}

func (p *publishStream) markEnded() {
	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	p.isEnded = true
}
