package plain

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/orderedpb"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// maxExtraFields is how many fields an encoded event may have beyond the limit on attributes, such as the entries of "to".
const maxExtraFields = 1 << 16

// placeholder is substituted for a rejected event, so that the other rows keep their indexes.
// It has no type, so it never passes [event.Limits.Check].
var placeholder = event.Event{Shape: event.ShapeOf("")}

// DecodeRequest converts a request that [Codec] received into one row per event, in order and with
// sorted attribute names. The rows do not refer to request.
//
// It rejects only the events that a row cannot represent or that far exceed maxAttributes, and substitutes an invalid row for each.
// Other invalid events, such as those with text that is not UTF-8, are left to [event.Limits.Check].
// An error means that the request is malformed or has more than maxEvents events.
func DecodeRequest(request *pb.PublishRequest, maxEvents, maxAttributes int) (rows *event.Rows, refusals []*pb.Refusal, err error) {
	encodedRequest := request.ProtoReflect().GetUnknown()
	if fieldCount := countFields(encodedRequest); fieldCount > maxEvents {
		return nil, nil, fmt.Errorf("the request has %d events, which exceeds the limit of %d; split it", fieldCount, maxEvents)
	}
	// UnmarshalVTUnsafe makes strings that point into its argument, which nothing modifies.
	var batch orderedpb.PublishRequest
	if err := batch.UnmarshalVTUnsafe(encodedRequest); err != nil {
		return nil, nil, newMalformedError(err)
	}
	var (
		builder   event.Builder
		message   orderedpb.Event
		converter eventConverter
	)
	for i, encoded := range batch.Events {
		if err := checkFieldCount(encoded, maxAttributes); err != nil {
			refusals = append(refusals, newRefusal(i, err))
			builder.Add(&placeholder)
			continue
		}
		resetEvent(&message)
		if err := message.UnmarshalVTUnsafe(encoded); err != nil {
			return nil, nil, newMalformedError(err)
		}
		e, err := converter.convertEvent(&message)
		if err != nil {
			refusals = append(refusals, newRefusal(i, err))
			e = &placeholder
		}
		builder.Add(e)
	}
	return builder.Finish(), refusals, nil
}

// checkFieldCount fails if an encoded event exceeds maxAttributes by more than maxExtraFields.
func checkFieldCount(encoded []byte, maxAttributes int) error {
	if len(encoded) <= maxExtraFields {
		return nil
	}
	if fieldCount := countFields(encoded); fieldCount-maxExtraFields > maxAttributes {
		return fmt.Errorf("the event has %d attributes and addressees, but the limit on attributes is %d; move some into the payload", fieldCount, maxAttributes)
	}
	return nil
}

// countFields returns the number of top-level fields in an encoded message, up to the first malformed one.
// Unmarshaling allocates about 100 bytes for a field of 2 bytes, so the count is checked first.
func countFields(encoded []byte) (fieldCount int) {
	for ; len(encoded) > 0; fieldCount++ {
		_, _, length := protowire.ConsumeField(encoded)
		if length < 0 {
			break
		}
		encoded = encoded[length:]
	}
	return fieldCount
}

func newRefusal(eventIndex int, err error) *pb.Refusal {
	return &pb.Refusal{Index: uint32(eventIndex), Code: uint32(codes.InvalidArgument), Message: err.Error()}
}

// resetEvent clears message, but keeps its Attribute and Value messages for UnmarshalVTUnsafe to reuse.
// The generated ResetVT discards each Value, and allocating them again would be most of the broker's garbage.
func resetEvent(message *orderedpb.Event) {
	for _, attribute := range message.Attributes {
		value := attribute.Value
		if value != nil {
			*value = pb.Value{} // like nil, it means absent
		}
		*attribute = orderedpb.Attribute{Value: value}
	}
	*message = orderedpb.Event{Attributes: message.Attributes[:0]}
}

func newMalformedError(cause error) error {
	return fmt.Errorf("the request is not a PublishRequest in protobuf's wire format (%w); encode it with code generated from plain.proto", cause)
}

// eventConverter reuses its memory from one event to the next.
type eventConverter struct {
	event event.Event
	names []string
}

// convertEvent returns an event that is valid until the next call. It sorts message.Attributes.
func (c *eventConverter) convertEvent(message *orderedpb.Event) (*event.Event, error) {
	header, err := toHeader(message)
	if err != nil {
		return nil, err
	}
	e, attributes := &c.event, message.Attributes
	slices.SortStableFunc(attributes, func(a, b *orderedpb.Attribute) int { return strings.Compare(a.Key, b.Key) })
	e.Header, e.Values, c.names = header, e.Values[:0], c.names[:0]
	for i, attribute := range attributes {
		if i+1 < len(attributes) && attributes[i+1].Key == attribute.Key {
			continue // as in any protobuf map, the last entry with a key wins
		}
		value, err := toValue(attribute.Value)
		if err != nil {
			return nil, wrapAttributeError(attribute.Key, err)
		}
		c.names, e.Values = append(c.names, attribute.Key), append(e.Values, value)
	}
	// Consecutive events usually have the same shape, and comparing is cheaper than interning.
	if e.Shape == nil || e.Shape.Type() != message.Type || !slices.Equal(e.Shape.Names(), c.names) {
		e.Shape = event.ShapeOf(message.Type, c.names...)
	}
	return e, nil
}
