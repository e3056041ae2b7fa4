package broker

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/apicodec/explain"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Acknowledge implements [pb.FieldcastServer].
func (s *service) Acknowledge(ctx context.Context, request *pb.AcknowledgeRequest) (*pb.AcknowledgeResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	cursor, err := parseCursor(request.Cursor)
	if err != nil {
		return nil, err
	}
	_, err = s.callAndWait(ctx, func(_ monotonic.Time, requestID uint64) error {
		return s.node.Subscribers().AckByToken(requestID, client.Name(), request.Id, cursor)
	})
	return &pb.AcknowledgeResponse{}, err
}

// Update implements [pb.FieldcastServer].
func (s *service) Update(ctx context.Context, request *pb.UpdateRequest) (*pb.Ready, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	var current subscriber.Options
	s.callNode(func(monotonic.Time) { current, err = s.node.Subscribers().GetOptions(client.Name(), request.Id) })
	if err != nil {
		return nil, toStatusError(err)
	}
	changed := proto.CloneOf(current.Request)
	changed.Filter, changed.Threshold, changed.Addresses = request.Filter, request.Threshold, request.Addresses
	options, err := s.buildOptions(client, changed)
	if err != nil {
		return nil, err
	}
	options.IsResumable = current.IsResumable
	reply, err := s.callAndWait(ctx, func(now monotonic.Time, requestID uint64) error {
		return s.node.Subscribers().Update(now, requestID, request.Id, options)
	})
	if err != nil {
		return nil, err
	}
	reply.Ready.Terms = explain.DescribeTerms(options.Filter)
	return reply.Ready, nil
}

// DeleteDurable implements [pb.FieldcastServer]. An admin may name another identity's subscription, as OWNER/NAME if several have that name.
func (s *service) DeleteDurable(ctx context.Context, request *pb.DeleteDurableRequest) (*pb.DeleteDurableResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	_, err = s.callAndWait(ctx, func(now monotonic.Time, requestID uint64) error {
		registry := s.node.Subscribers()
		err := registry.DeleteDurable(requestID, client.Name(), request.Name)
		if !errors.Is(err, brokererr.ErrNotFound) || !client.IsAdmin() {
			return err
		}
		candidates := slices.DeleteFunc(registry.ListSummaries(now), func(summary subscriber.Summary) bool {
			name := summary.DurableName
			return name == "" || name != request.Name && summary.Owner+"/"+name != request.Name
		})
		switch len(candidates) {
		case 0:
			return err
		case 1:
			return registry.DeleteDurable(requestID, candidates[0].Owner, candidates[0].DurableName)
		}
		return status.Errorf(codes.FailedPrecondition, "%d identities have a durable subscription %q; name one as OWNER/NAME", len(candidates), request.Name)
	})
	return &pb.DeleteDurableResponse{}, err
}
