package broker

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/explain"
	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Explain implements [pb.FieldcastServer].
func (s *service) Explain(ctx context.Context, request *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	var sample *event.Event
	if request.Event != nil {
		if sample, err = s.prepareSampleEvent(request); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
	}
	pattern, err := s.parsePattern(cmp.Or(request.Pattern, request.Event.GetType(), ">"))
	if err != nil {
		return nil, err
	}
	if err := client.AuthorizeSubscribe(pattern); err != nil {
		return nil, err
	}
	filter, err := s.compileFilter(pattern, request.Filter, request.Threshold)
	if err != nil {
		return nil, err
	}
	return explain.NewResponse(filter, sample), nil
}

// prepareSampleEvent returns the request's event as it would be matched if it were published. The event need not have a type.
func (s *service) prepareSampleEvent(request *pb.ExplainRequest) (*event.Event, error) {
	message := proto.CloneOf(request.Event)
	if message.Type == "" {
		message.Type = "event"
		if event.CheckType(request.Pattern) == nil {
			message.Type = request.Pattern
		}
	}
	sample, err := plain.ToEvent(message)
	if err != nil {
		return nil, err
	}
	var batch event.Builder
	batch.Add(&sample)
	shape, row := s.catalog.ApplyDefaults(batch.Finish()).At(0)
	return &sample, s.config.Limits.Event.Check(shape, row, &sample)
}
