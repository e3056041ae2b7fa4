// Package plain converts between the API's plain form, in which an event has a map of attributes,
// and the packed rows of package event.
//
// [ToEvent] and [FromEvent] convert single messages. The broker's streams use [DecodeRequest] and
// [DeliveryEncoder], which work on the messages of package orderedpb: those have the same wire format
// as the public ones, with a list in place of the map.
//
// The generated gRPC service passes only the public message types. They carry the encoded events as
// unknown fields, which protobuf stores and writes verbatim: see [Codec] and [NewDeliveryResponse].
package plain

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"

	"github.com/fieldcast/fieldcast/internal/apicodec"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Codec returns the broker's gRPC codec. It is [apicodec.Proto], except that it leaves the bytes of
// a PublishRequest in the request's unknown fields, for [DecodeRequest]. Package proto would fail the
// whole call for one string that is not UTF-8, whereas the API promises to reject only that event.
func Codec() encoding.CodecV2 { return serverCodec{} }

type serverCodec struct{ apicodec.Proto }

func (c serverCodec) Unmarshal(data mem.BufferSlice, v any) error {
	request, ok := v.(*pb.PublishRequest)
	if !ok {
		return c.Proto.Unmarshal(data, v)
	}
	request.Reset()
	request.ProtoReflect().SetUnknown(data.Materialize())
	return nil
}
