package broker

import (
	"context"
	"errors"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// maxRequestEvents and maxRefusalTextBytes keep a response that refuses every event
	// under gRPC's default receive limit of 4 MiB.
	maxRequestEvents    = 200_000
	maxRefusalTextBytes = 1 << 20

	maxPublisherIDBytes = 128
)

// pendingPublish receives the response to one publish request.
type pendingPublish struct {
	response  atomic.Pointer[pb.PublishResponse] // nil while the events wait for a sync
	completed signal                             // raised when a response is set after publish has returned
	size      int                                // what the request counts for in its stream's flow control
}

// publish validates and matches a publication on the caller's goroutine, and then gives it to the node.
// Unless it fails, it sets pending.response, either before it returns or after a sync.
func (b *Broker) publish(ctx context.Context, client caller, publication dispatch.Publication, pending *pendingPublish) error {
	eventCount := publication.Rows.Len()
	if eventCount > maxRequestEvents {
		return status.Errorf(codes.InvalidArgument, "the request has %d events, which exceeds the limit of %d; split it", eventCount, maxRequestEvents)
	}
	if err := client.WaitForRateLimit(ctx, eventCount); err != nil {
		return err
	}
	if client.Identity != nil {
		publication.Identity = client.Name()
		publication.Authorize = func(eventType string) error {
			if err := client.AuthorizePublish(eventType); err != nil {
				return errors.New(status.Convert(err).Message()) // a refusal has its own code
			}
			return nil
		}
	}
	publication.Rows = b.catalog.ApplyDefaults(publication.Rows)
	matcher := b.matchers.Get().(*node.Matcher)
	defer b.matchers.Put(matcher)
	matchStart := b.now()
	matches := matcher.MatchPublication(publication)
	b.config.Telemetry.RecordMatch(eventCount, matches.CandidateCount, b.now()-matchStart)
	b.recordSpans("publish", publication.Rows, matches.TracedRows)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.waitForCapacity(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	now, requestID := b.now(), b.lastRequestID.Add(1)
	response, err := b.node.Publish(now, requestID, matches)
	if err != nil {
		return err
	}
	if response != nil {
		pending.response.Store(response)
	} else {
		b.pendingPublishes[requestID] = pending
	}
	b.applyEffects(now)
	return nil
}

// Publish implements [pb.FieldcastServer].
func (s *service) Publish(ctx context.Context, request *pb.PublishRequest) (*pb.PublishResponse, error) {
	pending := &pendingPublish{completed: newSignal()}
	err := s.runAuthenticated(ctx, func(ctx context.Context, client caller) error {
		publication, err := decodePlainRequest(request, s.config.Limits.Event.Attributes)
		if err != nil {
			return err
		}
		if err := s.publish(ctx, client, publication, pending); err != nil || pending.response.Load() != nil {
			return err
		}
		_, err = waitForReply(ctx, s.Broker, pending.completed)
		return err
	})
	if err != nil {
		return nil, err
	}
	return truncateRefusals(pending.response.Load()), nil
}

// truncateRefusals replaces the messages of a response's refusals with one word once they exceed maxRefusalTextBytes in total.
func truncateRefusals(response *pb.PublishResponse) *pb.PublishResponse {
	textBytes := 0
	for _, refusal := range response.Refused {
		textBytes += len(refusal.Message)
		if textBytes > maxRefusalTextBytes {
			refusal.Message = "refused"
		}
	}
	return response
}
