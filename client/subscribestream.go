package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// ackDelay is the longest delay of an acknowledgement that the broker did not request immediately.
	ackDelay = 100 * time.Millisecond
	// failoverDelay is how long a subscription retries only its own broker, where it can resume without a gap.
	failoverDelay = 3 * time.Second
)

// subscribeStream is one SubscribePacked call of a Subscription.
type subscribeStream struct {
	client    *Client
	server    *server
	isDurable bool
	rpc       pb.Fieldcast_SubscribePackedClient
	cancel    context.CancelFunc

	receiveMu  sync.Mutex
	receiveErr error // the error that ended the stream

	response pb.SubscribePackedResponse // the current response; used only by the iterating goroutine

	sendMu         sync.Mutex
	cursor         [cursorLength]uint64
	responseCount  uint64 // responses that are completely processed
	ackTimer       *time.Timer
	isAckScheduled bool // ackTimer is running
	isSendClosed   bool // CloseSend was called
}

// openStream subscribes or resumes at the first of servers that responds, and waits for Ready.
// ctx limits only this call.
func (s *Subscription) openStream(ctx context.Context, servers []*server) error {
	target, err := s.client.selectServer(ctx, servers)
	if err != nil {
		return err
	}
	s.queryLock <- struct{}{}
	defer func() { <-s.queryLock }()
	q := &s.query
	request := &pb.SubscribePackedRequest{Subscribe: &pb.SubscribeRequest{
		Pattern: q.Pattern, Filter: q.Filter, Threshold: q.Threshold, Durable: q.Durable, Snapshot: q.Snapshot,
		Latest: q.Latest, Transitions: q.Transitions, Addresses: q.Addresses, AddressedOnly: q.AddressedOnly,
	}}
	if err := validateUTF8(append([]string{q.Pattern, q.Filter, q.Durable}, q.Addresses...)); err != nil {
		return err
	}
	if ready := s.Ready(); ready != nil {
		request.Resume, request.Cursor = ready.Id, &pb.Cursor{Positions: s.reader.cursor[:]}
	}
	streamCtx, cancel := context.WithCancel(s.lifetime)
	defer context.AfterFunc(ctx, cancel)()
	stream := &subscribeStream{client: s.client, server: target, isDurable: q.Durable != "", cancel: cancel}
	if err := stream.start(streamCtx, request); err != nil {
		cancel()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}
	ready := stream.response.Items[0].GetReady()
	if ready.Id != request.Resume { // the broker started a new subscription, so the old cursor is invalid
		s.reader.cursor = [cursorLength]uint64{}
	}
	s.reader.decoder = event.Decoder{}
	stream.response.Items = stream.response.Items[1:]
	s.ready.Store(ready)
	s.stream.Store(stream)
	s.loadResponse(stream)
	return nil
}

// start sends the first request and receives the first response, which begins with Ready.
func (s *subscribeStream) start(ctx context.Context, request *pb.SubscribePackedRequest) (err error) {
	if s.rpc, err = s.server.newAPIClient().SubscribePacked(ctx, callOptions...); err != nil {
		return s.client.convertError(s.server, err)
	}
	_ = s.rpc.Send(request) // Recv reports why Send failed
	err = s.receiveInto(&s.response)
	if err == nil && (len(s.response.Items) == 0 || s.response.Items[0].GetReady() == nil) {
		err = status.Error(codes.Internal, "the broker did not start the subscription with Ready")
	}
	return err
}

// loadResponse passes the items of stream's current response to the reader.
func (s *Subscription) loadResponse(stream *subscribeStream) {
	s.reader.items = stream.response.Items
	if len(s.reader.items) == 0 {
		stream.markProcessed(&s.reader.cursor, true)
	}
}

// receiveResponse waits for the next response, and reconnects for as long as the errors are retryable.
func (s *Subscription) receiveResponse() error {
	stream := s.stream.Load()
	err := stream.receiveInto(&stream.response)
	if err == nil {
		s.loadResponse(stream)
		return nil
	}
	stream.cancel()
	if errors.Is(err, io.EOF) {
		err = &UnreachableError{stream.server.address, "it ended the stream"}
	}
	if !isRetryable(err) || s.isClosing.Load() {
		return err
	}
	s.client.logger.Warn("subscription is reconnecting", "error", err)
	for attempt, disconnectedAt := 0, time.Now(); isRetryable(err); attempt++ {
		if err = waitBackoff(s.lifetime, attempt); err != nil {
			return err
		}
		servers := s.client.listServersFrom(stream.server)
		if stream.isDurable || time.Since(disconnectedAt) < failoverDelay {
			servers = servers[:1]
		}
		err = s.openStream(s.lifetime, servers)
	}
	if err == nil {
		s.client.logger.Info("subscription reconnected", "broker", s.Ready().Broker, "resumed", s.Ready().Resumed)
	}
	return err
}

// receiveInto reads the next response into response. It returns io.EOF if the broker ended the stream without an error.
func (s *subscribeStream) receiveInto(response *pb.SubscribePackedResponse) error {
	s.receiveMu.Lock()
	defer s.receiveMu.Unlock()
	if s.receiveErr == nil {
		s.receiveErr = s.client.convertError(s.server, s.rpc.RecvMsg(response))
	}
	return s.receiveErr
}

// markProcessed records cursor, and sends an acknowledgement now or within ackDelay.
// isResponseDone is true if cursor covers all of the current response.
func (s *subscribeStream) markProcessed(cursor *[cursorLength]uint64, isResponseDone bool) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	s.cursor = *cursor
	if isResponseDone {
		s.responseCount++
	}
	switch {
	case isResponseDone && s.response.Acknowledge:
		s.sendAck()
	case s.isAckScheduled:
	case s.ackTimer == nil:
		s.isAckScheduled, s.ackTimer = true, time.AfterFunc(ackDelay, s.sendDelayedAck)
	default:
		s.isAckScheduled = true
		s.ackTimer.Reset(ackDelay)
	}
}

func (s *subscribeStream) sendDelayedAck() {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	s.isAckScheduled = false
	s.sendAck()
}

// sendAck sends the cursor and the response count to the broker. The caller holds s.sendMu.
func (s *subscribeStream) sendAck() {
	if !s.isSendClosed {
		_ = s.rpc.Send(&pb.SubscribePackedRequest{Cursor: &pb.Cursor{Positions: s.cursor[:]}, Read: s.responseCount}) // Recv reports why Send failed
	}
}

// closeStream sends a durable subscription's last cursor, and waits for the broker to end the stream.
func (s *subscribeStream) closeStream() error {
	s.sendMu.Lock()
	if s.isDurable { // any other subscription ends with its stream
		s.sendAck()
	}
	s.isSendClosed = true
	_ = s.rpc.CloseSend() // always returns nil
	s.sendMu.Unlock()
	for discarded := new(pb.SubscribePackedResponse); ; {
		if err := s.receiveInto(discarded); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
