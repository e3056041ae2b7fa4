package apicodec_test

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fieldcast/fieldcast/internal/apicodec"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var codec encoding.CodecV2 = apicodec.Proto{}

func unmarshal(encoded []byte, message proto.Message) error {
	return codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, message)
}

// newVTMessages returns an empty instance of each message for which the codec uses vtprotobuf.
func newVTMessages() []proto.Message {
	return []proto.Message{new(pb.PublishPackedRequest), new(pb.SubscribePackedResponse)}
}

func TestRoundTripUsesBuffersThatFit(t *testing.T) {
	for _, size := range []int{1, 1020, 1030, 40 << 10, 1 << 20, 3 << 20} {
		payload := bytes.Repeat([]byte{byte(size)}, size)
		for _, expected := range []proto.Message{&pb.PublishPackedRequest{Rows: payload, First: 7}, &pb.Event{Payload: payload}} {
			data, err := codec.Marshal(expected)
			must.Succeed(t, err)
			encoded := data[0].ReadOnlyData()
			if cap(encoded) > 2*len(encoded) {
				t.Errorf("%T of %d bytes has a buffer of %d bytes", expected, len(encoded), cap(encoded))
			}
			actual := expected.ProtoReflect().New().Interface()
			frames := mem.BufferSlice{mem.SliceBuffer(encoded[:size/2]), mem.SliceBuffer(encoded[size/2:])}
			if err := codec.Unmarshal(frames, actual); err != nil || !proto.Equal(actual, expected) {
				t.Errorf("%T with %d payload bytes changed in the round trip (error %v)", expected, size, err)
			}
			data.Free()
		}
	}
}

// setRandomFields sets about half of message's fields, down to depth levels of nested messages.
// It follows the descriptor, so a field that is added to the schema is tested too.
func setRandomFields(random *rand.Rand, message protoreflect.Message, depth int) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch {
		case random.IntN(2) == 0, field.ContainingOneof() != nil && random.IntN(10) > 0, field.Message() != nil && depth == 0:
		case field.IsList():
			for list := message.Mutable(field).List(); random.IntN(3) > 0; {
				list.Append(generateValue(random, field, list.NewElement(), depth))
			}
		default:
			message.Set(field, generateValue(random, field, message.NewField(field), depth))
		}
	}
}

// generateValue returns a random value of the same type as zero.
func generateValue(random *rand.Rand, field protoreflect.FieldDescriptor, zero protoreflect.Value, depth int) protoreflect.Value {
	if field.Message() != nil {
		setRandomFields(random, zero.Message(), depth-1)
		return zero
	}
	bits, text := random.Uint64()>>random.IntN(65), strings.Repeat("é", random.IntN(1<<random.IntN(11)))
	var value any
	switch zero.Interface().(type) {
	case bool:
		value = true
	case uint32:
		value = uint32(bits)
	case uint64:
		value = bits
	case int64:
		value = int64(bits)
	case float64:
		value = random.Float64()
	case string:
		value = text
	case []byte:
		value = []byte(text)
	}
	return protoreflect.ValueOf(value)
}

func TestVTMessagesAgreeWithPackageProto(t *testing.T) {
	reused := newVTMessages()
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		for i, expected := range newVTMessages() {
			setRandomFields(random, expected.ProtoReflect(), 3)
			data, err := codec.Marshal(expected)
			must.Succeed(t, err)
			encoded, actual := data.Materialize(), expected.ProtoReflect().New().Interface()
			if err := proto.Unmarshal(encoded, actual); err != nil || !proto.Equal(actual, expected) {
				t.Fatalf("seed %d: Marshal encoded %v (error %v), expected %v", seed, actual, err, expected)
			}
			if err := unmarshal(encoded, reused[i]); err != nil || !proto.Equal(reused[i], expected) {
				t.Fatalf("seed %d: Unmarshal = %v (error %v), expected %v", seed, reused[i], err, expected)
			}
		}
	}
}

// The package doc explains why vtprotobuf must not decode a map.
func TestVTMessagesContainNoMap(t *testing.T) {
	var checkFields func(protoreflect.MessageDescriptor)
	checkFields = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			if field := message.Fields().Get(i); field.IsMap() {
				t.Errorf("%s is a map", field.FullName())
			} else if field.Message() != nil {
				checkFields(field.Message())
			}
		}
	}
	for _, message := range newVTMessages() {
		checkFields(message.ProtoReflect().Descriptor())
	}
}

func TestOtherMessagesRejectInvalidUTF8(t *testing.T) {
	if err := unmarshal([]byte("\n\x01\xff"), new(pb.SubscribeRequest)); err == nil {
		t.Error("Unmarshal accepted a pattern that is not UTF-8")
	}
	if _, err := codec.Marshal(&pb.SubscribeRequest{Pattern: "\xff"}); err == nil {
		t.Error("Marshal accepted a pattern that is not UTF-8")
	}
}

// The broker retains a request's rows after gRPC has reused the buffer and the stream has reused the message.
func TestUnmarshaledRowsShareNoMemory(t *testing.T) {
	var request pb.PublishPackedRequest
	encoded := []byte("\n\x03one")
	must.Succeed(t, unmarshal(encoded, &request))
	rows := request.Rows
	clear(encoded)
	must.Succeed(t, unmarshal([]byte("\n\x03two"), &request))
	if string(rows) != "one" {
		t.Errorf("rows = %q, expected %q", rows, "one")
	}
}
