package plain

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// ToEvent converts message to an event with sorted attribute names.
// It fails for the same events that [DecodeRequest] rejects.
func ToEvent(message *pb.Event) (event.Event, error) {
	header, err := toHeader(message)
	if err != nil {
		return event.Event{}, err
	}
	names := slices.Sorted(maps.Keys(message.GetAttributes()))
	values := make([]event.Value, len(names))
	for i, name := range names {
		if values[i], err = toValue(message.Attributes[name]); err != nil {
			return event.Event{}, wrapAttributeError(name, err)
		}
	}
	return event.Event{Shape: event.ShapeOf(message.GetType(), names...), Values: values, Header: header}, nil
}

// headerFields are the getters that pb.Event and orderedpb.Event share.
type headerFields interface {
	GetKey() string
	GetTime() *timestamppb.Timestamp
	GetTtl() *durationpb.Duration
	GetPayload() []byte
	GetTo() []string
	GetTraceparent() string
	GetPriority() pb.Priority
	GetDelete() bool
}

// toHeader converts message's header fields. The TTL saturates at about 292 years.
func toHeader(message headerFields) (header event.Header, err error) {
	priority := message.GetPriority()
	if priority < 0 || priority >= event.Priorities {
		return header, fmt.Errorf("priority %d is unknown; use 0 (routine) to 3 (flash)", int32(priority))
	}
	header = event.Header{
		Key: message.GetKey(), TTL: message.GetTtl().AsDuration(), Payload: message.GetPayload(), To: message.GetTo(),
		Trace: message.GetTraceparent(), Priority: event.Priority(priority), Delete: message.GetDelete(),
	}
	if timestamp := message.GetTime(); timestamp != nil {
		header.Time, err = toTime(timestamp)
	}
	return header, err
}

func toTime(timestamp *timestamppb.Timestamp) (time.Time, error) {
	if nanos := timestamp.GetNanos(); nanos < 0 || nanos >= 1e9 {
		return time.Time{}, fmt.Errorf("a timestamp has %d nanos; keep them from 0 to 999999999", nanos)
	}
	return timestamp.AsTime(), nil
}

func wrapAttributeError(name string, err error) error {
	return fmt.Errorf("attribute %.40q: %w", name, err)
}

func toValue(v *pb.Value) (event.Value, error) {
	switch kind := v.GetKind().(type) {
	case *pb.Value_Number:
		return event.Number(kind.Number), nil
	case *pb.Value_Integer:
		return event.Integer(kind.Integer), nil
	case *pb.Value_Text:
		return event.Text(kind.Text), nil
	case *pb.Value_Boolean:
		return event.Bool(kind.Boolean), nil
	case *pb.Value_Time:
		t, err := toTime(kind.Time)
		return event.Time(t), err
	default:
		return event.Value{}, nil
	}
}

// FromEvent converts e to a message. Absent attributes are omitted.
func FromEvent(e *event.Event) *pb.Event {
	message := &pb.Event{
		Type: e.Type(), Attributes: make(map[string]*pb.Value, len(e.Values)),
		Payload: e.Payload, Key: e.Key, Priority: pb.Priority(e.Priority),
		Delete: e.Delete, To: e.To, Traceparent: e.Trace,
	}
	if !e.Time.IsZero() {
		message.Time = timestamppb.New(e.Time)
	}
	if e.TTL != 0 {
		message.Ttl = durationpb.New(e.TTL)
	}
	for name, v := range e.Attributes {
		message.Attributes[name] = fromValue(v)
	}
	return message
}

func fromValue(v event.Value) *pb.Value {
	switch v.Kind() {
	case event.KindNumber:
		return &pb.Value{Kind: &pb.Value_Number{Number: v.Float()}}
	case event.KindInteger:
		return &pb.Value{Kind: &pb.Value_Integer{Integer: v.Int()}}
	case event.KindBool:
		return &pb.Value{Kind: &pb.Value_Boolean{Boolean: v.Bool()}}
	case event.KindTime:
		return &pb.Value{Kind: &pb.Value_Time{Time: timestamppb.New(v.Time())}}
	default:
		return &pb.Value{Kind: &pb.Value_Text{Text: v.Text()}}
	}
}
