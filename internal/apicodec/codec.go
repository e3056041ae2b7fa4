// Package apicodec is the gRPC codec of the broker and the SDK. Its wire format is ordinary protobuf.
// It differs from gRPC's default codec in two ways.
//
// First, its buffers fit their messages. The default codec takes and zeroes a 1 MiB buffer for any
// message over 32 KiB. Most batches are that large, and thousands of streams may each hold one.
//
// Second, it uses the methods that vtprotobuf generates for the two messages that carry the SDK's
// events, PublishPackedRequest and SubscribePackedResponse. Other messages use package proto, because
// those methods (v0.6.1) are less strict. They do not check that strings are UTF-8. They also let a
// map entry's key or value extend past the end of the entry, so that a malformed 44 kB Event allocates
// 140 MB. Never call UnmarshalVT with untrusted input on a message that contains a map.
package apicodec

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// vtMessage has the methods that vtprotobuf generates.
type vtMessage interface {
	Reset()
	SizeVT() int
	MarshalToSizedBufferVT(buffer []byte) (int, error)
	UnmarshalVT(data []byte) error
}

// asVTMessage returns v and true if v is one of the messages for which the codec uses vtprotobuf.
func asVTMessage(v any) (vtMessage, bool) {
	switch message := v.(type) {
	case *pb.PublishPackedRequest:
		return message, true
	case *pb.SubscribePackedResponse:
		return message, true
	}
	return nil, false
}

// Proto implements encoding.CodecV2. Pass it as a call or server option. It is not registered
// globally, because that would replace the codec of every program that imports the SDK.
type Proto struct{}

// Name returns the name of gRPC's default codec, so that the remote end can use that one.
func (Proto) Name() string { return "proto" }

// Marshal encodes v, which must be a proto.Message. The result does not refer to v.
func (Proto) Marshal(v any) (mem.BufferSlice, error) {
	if message, ok := asVTMessage(v); ok {
		return encodeToBuffer(message.SizeVT(), func(buffer []byte) error {
			_, err := message.MarshalToSizedBufferVT(buffer)
			return err
		})
	}
	message, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("cannot marshal a %T, which is not a protobuf message", v)
	}
	return encodeToBuffer(proto.Size(message), func(buffer []byte) error {
		_, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(buffer[:0], message)
		return err
	})
}

// encodeToBuffer returns a buffer of size bytes, all of which encode must write.
func encodeToBuffer(size int, encode func(buffer []byte) error) (mem.BufferSlice, error) {
	var data mem.BufferSlice
	if mem.IsBelowBufferPoolingThreshold(size) {
		data = mem.BufferSlice{make(mem.SliceBuffer, size)}
	} else {
		data = mem.BufferSlice{mem.NewBuffer(bufferPool.Get(size), bufferPool)}
	}
	if err := encode(data[0].ReadOnlyData()); err != nil { // nothing else refers to the buffer yet
		data.Free()
		return nil, err
	}
	return data, nil
}

// Unmarshal decodes data into v, which must be a proto.Message, and replaces v's contents.
// Afterwards v refers neither to data nor to the memory that it held before.
func (Proto) Unmarshal(data mem.BufferSlice, v any) error {
	buffer := data.MaterializeToBuffer(bufferPool)
	defer buffer.Free()
	if message, ok := asVTMessage(v); ok {
		message.Reset() // UnmarshalVT merges, and would overwrite rows that are still in use
		return message.UnmarshalVT(buffer.ReadOnlyData())
	}
	message, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("cannot unmarshal into a %T, which is not a protobuf message", v)
	}
	return proto.Unmarshal(buffer.ReadOnlyData(), message)
}
