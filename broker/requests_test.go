package broker_test

import (
	"bytes"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// The requests in this test cannot be built with the generated types, so they are sent as unknown fields.
func TestInvalidEncodingInPublishRequests(t *testing.T) {
	conn, err := grpc.NewClient("passthrough:///"+brokertest.Start(t).Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must.Succeed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	api := pb.NewFieldcastClient(conn)
	publishBytes := func(encoded []byte) (*pb.PublishResponse, error) {
		request := new(pb.PublishRequest)
		request.ProtoReflect().SetUnknown(encoded)
		return api.Publish(t.Context(), request)
	}

	response, err := publishBytes([]byte("\n\x03\n\x01a" + "\n\x03\n\x01\xff")) // events of type "a" and "\xff"
	if err != nil || response.Accepted != 1 || len(response.Refused) != 1 || response.Refused[0].Index != 1 {
		t.Errorf("type that is not UTF-8: Publish = %v, %v; expected only event 1 to be rejected", response, err)
	}

	for name, encoded := range map[string][]byte{"truncated request": []byte("\n\x05ab"), "too many events": bytes.Repeat([]byte("\n\x00"), 200_001)} {
		if _, err := publishBytes(encoded); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%s: error = %v, expected InvalidArgument", name, err)
		}
	}

	stream, err := api.PublishPacked(t.Context())
	must.Succeed(t, err)
	request := &pb.PublishPackedRequest{First: 1}
	request.ProtoReflect().SetUnknown([]byte("\x12\x01\xff"))
	must.Succeed(t, stream.Send(request))
	if _, err := stream.Recv(); status.Code(err) != codes.InvalidArgument {
		t.Errorf("publisher_id that is not UTF-8: error = %v, expected InvalidArgument", err)
	}
}
