package broker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// dialGeneratedClient connects to b with the generated gRPC client and its default limits, without the SDK.
func dialGeneratedClient(t *testing.T, b *broker.Broker) (pb.FieldcastClient, *grpc.ClientConn) {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+b.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must.Succeed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewFieldcastClient(conn), conn
}

func newPlainEvent(eventType string, n float64) *pb.Event {
	return &pb.Event{Type: eventType, Attributes: map[string]*pb.Value{"n": {Kind: &pb.Value_Number{Number: n}}}}
}

func subscribePlain(t *testing.T, api pb.FieldcastClient, request *pb.SubscribeRequest) (pb.Fieldcast_SubscribeClient, *pb.Ready) {
	t.Helper()
	stream, err := api.Subscribe(brokertest.NewContext(t), request)
	must.Succeed(t, err)
	first, err := stream.Recv()
	must.Succeed(t, err)
	if first.Ready == nil {
		t.Fatalf("first response = %v, expected Ready", first)
	}
	return stream, first.Ready
}

// readPlainDeliveries reads at least n deliveries, and returns them with the cursor that follows them.
func readPlainDeliveries(t *testing.T, stream pb.Fieldcast_SubscribeClient, n int) (actual []*pb.Delivery, cursor *pb.Cursor) {
	t.Helper()
	for len(actual) < n {
		response, err := stream.Recv()
		must.Succeed(t, err)
		actual, cursor = append(actual, response.Deliveries...), response.Cursor
	}
	return actual, cursor
}

func TestPlainPublishRejectsByIndexAndDeliversTheRest(t *testing.T) {
	api, _ := dialGeneratedClient(t, brokertest.Start(t))
	stream, ready := subscribePlain(t, api, &pb.SubscribeRequest{Pattern: "a", Filter: "n <= 0 ~100", Threshold: 0.5})
	huge, unknown := newPlainEvent("a", 0), newPlainEvent("a", 0)
	huge.Payload, unknown.Priority = make([]byte, 5<<20), 7
	events := []*pb.Event{newPlainEvent("a", math.NaN()), {}, huge, unknown}
	for n := range 20 {
		events = append(events, newPlainEvent("a", float64(n)))
	}
	response, err := api.Publish(t.Context(), &pb.PublishRequest{Events: events})
	if err != nil || response.Accepted != 20 || len(response.Refused) != 4 || len(ready.Terms) != 1 {
		t.Fatalf("Publish = %v, %v with Ready = %v; expected 20 accepted events, 4 rejected events and 1 filter term", response, err, ready)
	}
	for i, r := range response.Refused {
		if int(r.Index) != i || codes.Code(r.Code) != codes.InvalidArgument || r.Message == "" {
			t.Errorf("rejection %d = %v, expected that index, InvalidArgument and a message", i, r)
		}
	}
	actual, _ := readPlainDeliveries(t, stream, 20)
	for n, d := range actual {
		if d.Event.Attributes["n"].GetNumber() != float64(n) || math.Abs(d.Score-(1-float64(n)/100)) > 1e-9 || d.Event.Time == nil {
			t.Errorf("delivery %d = %v, expected that n, a score of 1-n/100 and a time", n, d)
		}
	}
}

func TestResponsesStayInOrderWhenOnlySomeWaitForSync(t *testing.T) {
	const requests = 60
	api, _ := dialGeneratedClient(t, brokertest.Start(t))
	subscribePlain(t, api, &pb.SubscribeRequest{Pattern: "synced", Durable: "d"})
	stream, err := api.PublishStream(brokertest.NewContext(t))
	must.Succeed(t, err)
	for i := range requests {
		e := newPlainEvent([]string{"synced", "unmatched"}[i%2], 0)
		must.Succeed(t, stream.Send(&pb.PublishRequest{Events: slices.Repeat([]*pb.Event{e}, i)}))
	}
	must.Succeed(t, stream.CloseSend())
	for i := range requests {
		if response, err := stream.Recv(); err != nil || int(response.Accepted) != i || response.Credit == 0 {
			t.Fatalf("response %d = %v, %v; expected that many accepted events and nonzero credit", i, response, err)
		}
	}
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v, expected EOF", err)
	}
}

func TestPlainDurableSubscriptionRetainsUnacknowledgedEvents(t *testing.T) {
	api, _ := dialGeneratedClient(t, brokertest.Start(t))
	request := &pb.SubscribeRequest{Pattern: "a", Durable: "d"}
	stream, ready := subscribePlain(t, api, request)
	var cursors []*pb.Cursor
	for n := range 2 {
		_, err := api.Publish(t.Context(), &pb.PublishRequest{Events: []*pb.Event{newPlainEvent("a", float64(n))}})
		must.Succeed(t, err)
		_, cursor := readPlainDeliveries(t, stream, 1)
		cursors = append(cursors, cursor)
	}
	_, err := api.Acknowledge(t.Context(), &pb.AcknowledgeRequest{Id: ready.Id, Cursor: cursors[0]})
	must.Succeed(t, err)
	stream, _ = subscribePlain(t, api, request)
	if actual, _ := readPlainDeliveries(t, stream, 1); actual[0].Event.Attributes["n"].GetNumber() != 1 {
		t.Errorf("received %v, expected only the second event", actual)
	}

	_, err = api.Acknowledge(t.Context(), &pb.AcknowledgeRequest{Id: "unknown", Cursor: cursors[1]})
	expectCode(t, err, codes.NotFound)
	_, err = api.Acknowledge(t.Context(), &pb.AcknowledgeRequest{Id: ready.Id, Cursor: &pb.Cursor{Positions: make([]uint64, 9)}})
	expectCode(t, err, codes.InvalidArgument)
	_, err = api.Acknowledge(t.Context(), &pb.AcknowledgeRequest{Id: ready.Id})
	must.Succeed(t, err)
}

func TestPlainDurableSubscriptionMarksRedeliveriesAfterStreamBreaks(t *testing.T) {
	b := brokertest.Start(t)
	api, _ := dialGeneratedClient(t, b)
	request := &pb.SubscribeRequest{Pattern: "a", Durable: "d"}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := api.Subscribe(ctx, request)
	must.Succeed(t, err)
	must.Get(stream.Recv()) // Ready
	must.Get(api.Publish(t.Context(), &pb.PublishRequest{Events: []*pb.Event{newPlainEvent("a", 1)}}))
	readPlainDeliveries(t, stream, 1)
	cancel()
	must.WaitUntil(t, "the broker detaches the stream", func() bool {
		return !must.Get(api.Subscriptions(t.Context(), &pb.SubscriptionsRequest{})).Subscriptions[0].Connected
	})

	stream, _ = subscribePlain(t, api, request)
	if actual, _ := readPlainDeliveries(t, stream, 1); !actual[0].PossibleDuplicate {
		t.Errorf("received %v, expected a possible duplicate", actual)
	}
}

func TestResponsesFitDefaultMessageLimit(t *testing.T) {
	b := brokertest.Start(t)
	api, _ := dialGeneratedClient(t, b)
	stream, _ := subscribePlain(t, api, &pb.SubscribeRequest{Pattern: "a"})
	wide := map[string]event.Value{}
	for i := range 1024 {
		wide[fmt.Sprintf("%0256d", i)] = event.Bool(true)
	}
	must.Succeed(t, brokertest.DialClient(t, b).Publish(t.Context(), slices.Repeat([]event.Event{event.New("a", wide)}, 40)...))
	readPlainDeliveries(t, stream, 40)

	response, err := api.Publish(t.Context(), &pb.PublishRequest{Events: slices.Repeat([]*pb.Event{{}}, 70_000)})
	if err != nil || len(response.Refused) != 70_000 {
		t.Errorf("received %d rejections and error %v, expected 70000 and no error", len(response.GetRefused()), err)
	}
}

func TestMalformedPackedRequestsEndOnlyTheirStream(t *testing.T) {
	b := brokertest.Start(t)
	api, _ := dialGeneratedClient(t, b)
	s := brokertest.Subscribe(t, brokertest.DialClient(t, b), client.Query{Pattern: ">"})
	for _, request := range []*pb.PublishPackedRequest{
		{Rows: []byte{9, 1, 0}},
		{Rows: new(event.Encoder).AppendAt(nil, 1<<31, event.ShapeOf("a"), event.Row{0})},
		{PublisherId: strings.Repeat("x", 1000), First: 1},
		{PublisherId: "unnumbered"},
	} {
		stream, err := api.PublishPacked(t.Context())
		must.Succeed(t, err)
		must.Succeed(t, stream.Send(request))
		_, err = stream.Recv()
		expectCode(t, err, codes.InvalidArgument)
	}
	stream, err := api.SubscribePacked(t.Context())
	must.Succeed(t, err)
	must.Succeed(t, stream.Send(&pb.SubscribePackedRequest{Read: 1}))
	_, err = stream.Recv()
	expectCode(t, err, codes.InvalidArgument)

	must.Succeed(t, brokertest.DialClient(t, b).Publish(t.Context(), newNumberedEvent("a", 1)))
	expectEvents(t, s, 1)
}

func TestStreamsEndAsUnavailableWhenTheBrokerStops(t *testing.T) {
	b := brokertest.Start(t)
	api, _ := dialGeneratedClient(t, b)
	stream, _ := subscribePlain(t, api, &pb.SubscribeRequest{Pattern: "a"})
	_, err := api.Publish(t.Context(), &pb.PublishRequest{Events: []*pb.Event{newPlainEvent("a", 1)}})
	must.Succeed(t, err)
	must.Succeed(t, b.Close())
	readPlainDeliveries(t, stream, 1)
	_, err = stream.Recv()
	expectCode(t, err, codes.Unavailable)
}

func TestHealthAndReflectionAreEnabled(t *testing.T) {
	_, conn := dialGeneratedClient(t, brokertest.Start(t))
	if actual, err := health.NewHealthClient(conn).Check(t.Context(), &health.HealthCheckRequest{}); actual.GetStatus() != health.HealthCheckResponse_SERVING {
		t.Errorf("health Check = %v, %v; expected SERVING", actual, err)
	}
	stream, err := reflection.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	must.Succeed(t, err)
	must.Succeed(t, stream.Send(&reflection.ServerReflectionRequest{
		MessageRequest: &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "fieldcast.v1.Fieldcast"},
	}))
	if actual, err := stream.Recv(); actual.GetFileDescriptorResponse() == nil {
		t.Errorf("reflection response = %v, %v; expected a file descriptor", actual, err)
	}
}
