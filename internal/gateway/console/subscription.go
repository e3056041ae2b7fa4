package console

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/client"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Flow control: a session sends at most maxUnackedFrames frames of about targetFrameBytes
// ahead of the page's acknowledgements. The backlog stays in the broker, where a newer event
// replaces an older one with the same key, instead of becoming stale in socket buffers.
const (
	maxUnackedFrames = 4
	targetFrameBytes = 48 << 10
)

// activeSubscription is a session's current subscription.
type activeSubscription struct {
	subscription *client.Subscription
	cancel       context.CancelFunc
}

// subscribe replaces the session's subscription; if the broker rejects the new one, the old one continues.
// On success it sends the response itself, so that the response precedes the first frame.
func (s *session) subscribe(ctx context.Context, r request) error {
	var query pb.SubscribeRequest
	if err := r.decodeBody(&query); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	subscriptionCtx, cancel := context.WithCancel(ctx)
	subscription, err := s.client.Subscribe(subscriptionCtx, client.Query{
		Pattern: query.GetPattern(), Filter: query.GetFilter(), Threshold: query.GetThreshold(),
		Snapshot: true, Latest: true, Transitions: true,
	})
	if err != nil {
		cancel()
		return err
	}
	s.replaceSubscription(&activeSubscription{subscription, cancel})
	s.sendResponse(ctx, r, subscription.Ready(), nil)
	s.tasks.Go(func() {
		if err := s.forwardDeliveries(ctx, subscriptionCtx, r.ID, subscription); subscriptionCtx.Err() == nil {
			s.sendMessage(ctx, message{SubscriptionID: r.ID, Error: convertError(err)})
		}
	})
	return nil
}

// replaceSubscription cancels the current subscription and stores next, which may be nil. The caller must hold s.mu.
func (s *session) replaceSubscription(next *activeSubscription) {
	if s.active != nil {
		s.active.cancel()
	}
	s.active = next
}

func (s *session) unsubscribe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replaceSubscription(nil)
}

// updateSubscription changes the session's own subscription; it ignores the subscription ID in r.
func (s *session) updateSubscription(ctx context.Context, r *pb.UpdateRequest, _ ...grpc.CallOption) (*pb.Ready, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active == nil {
		return nil, status.Error(codes.FailedPrecondition, "there is no subscription to update; subscribe first")
	}
	return s.active.subscription.Update(ctx, r.GetFilter(), r.GetThreshold())
}

// forwardDeliveries sends frames labeled with subscriptionID until the subscription ends, and returns the cause.
// It writes under ctx, the session's context, because canceling a write would close the WebSocket.
func (s *session) forwardDeliveries(ctx, subscriptionCtx context.Context, subscriptionID uint64, subscription *client.Subscription) error {
	var items []item
	frameSize := 0
	flushFrame := func() error {
		if len(items) == 0 {
			return nil
		}
		select {
		case s.frameSlots <- struct{}{}:
		case <-subscriptionCtx.Done():
			return subscriptionCtx.Err()
		}
		s.sendMessage(ctx, message{SubscriptionID: subscriptionID, Items: items})
		items, frameSize = items[:0], 0
		return nil
	}
	subscription.BeforeAck(flushFrame)
	for d, err := range subscription.All() {
		if err != nil {
			return err
		}
		next := convertDelivery(d, s.catalog)
		items = append(items, next)
		frameSize += next.estimateSize()
		if frameSize >= targetFrameBytes {
			if err := flushFrame(); err != nil {
				return err
			}
		}
	}
	return client.ErrClosed
}
