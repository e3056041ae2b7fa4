package main

import (
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// plainBatchSize is the number of events per publish request.
const plainBatchSize = 256

// plainSystem is a broker used through the generated gRPC client, with gRPC's defaults and an attribute map per event.
type plainSystem struct{ *fieldcastSystem }

func startPlainSystem(e *runEnv) (system, error) {
	s, err := e.startCluster(1)
	return plainSystem{s}, err
}

func (s plainSystem) dialAPI() (pb.FieldcastClient, error) {
	conn, err := grpc.NewClient(s.brokers[0].addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	s.e.addCleanup(func() { _ = conn.Close() })
	return pb.NewFieldcastClient(conn), nil
}

// receiveAll passes each response from receive to handle. The first error from either fails the run.
func receiveAll[T any](e *runEnv, receive func() (T, error), handle func(T) error) {
	for {
		response, err := receive()
		if err == nil {
			err = handle(response)
		}
		if err != nil {
			e.fail(err)
			return
		}
	}
}

type plainMessage pb.Event

func (m *plainMessage) sequence() int64 { return m.Attributes[reportAttributeNames[0]].GetInteger() }

func (s plainSystem) subscribe(topic string, region *boundingBox, deliver func(message)) error {
	api, err := s.dialAPI()
	if err != nil {
		return err
	}
	stream, err := api.Subscribe(s.e.ctx, &pb.SubscribeRequest{Pattern: topic, Filter: region.formatFilter()})
	if err != nil {
		return err
	}
	if _, err := stream.Recv(); err != nil { // the first response is the Ready message
		return err
	}
	go receiveAll(s.e, stream.Recv, func(response *pb.SubscribeResponse) error {
		for _, d := range response.Deliveries {
			deliver((*plainMessage)(d.Event))
		}
		if response.Gap != nil {
			return fmt.Errorf("subscriber received a gap notice: %v", response.Gap)
		}
		return nil
	})
	return nil
}

// plainSender builds each report's message in advance, like the baseline's payloads, and marshals it on every send.
type plainSender struct {
	stream  pb.Fieldcast_PublishStreamClient
	events  map[*report]*pb.Event
	request pb.PublishRequest
}

func (s plainSystem) newSender(topic string) (sender, error) {
	api, err := s.dialAPI()
	if err != nil {
		return nil, err
	}
	publisher := &plainSender{events: map[*report]*pb.Event{}}
	if publisher.stream, err = api.PublishStream(s.e.ctx); err != nil {
		return nil, err
	}
	for i := range getReports() {
		r := &getReports()[i]
		publisher.events[r] = plain.FromEvent(&event.Event{Shape: event.ShapeOf(topic, reportAttributeNames...), Values: r.values})
	}
	go receiveAll(s.e, publisher.stream.Recv, func(response *pb.PublishResponse) error {
		if len(response.Refused) > 0 {
			return fmt.Errorf("broker rejected an event: %s", response.Refused[0].Message)
		}
		return nil
	})
	return publisher, nil
}

func (s *plainSender) send(r *report, sequence int64) error {
	e := s.events[r]
	e.Attributes[reportAttributeNames[0]] = &pb.Value{Kind: &pb.Value_Integer{Integer: sequence}}
	s.request.Events = append(s.request.Events, e)
	if len(s.request.Events) < plainBatchSize {
		return nil
	}
	return s.endRound()
}

func (s *plainSender) endRound() error {
	if len(s.request.Events) == 0 {
		return nil
	}
	err := s.stream.Send(&s.request)
	s.request.Events = s.request.Events[:0]
	return err
}
