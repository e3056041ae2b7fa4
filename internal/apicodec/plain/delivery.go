package plain

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/orderedpb"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// NewDeliveryResponse returns a response that marshals with the deliveries that a [DeliveryEncoder]
// encoded. It refers to deliveries until it is marshaled. cursor may be nil.
func NewDeliveryResponse(deliveries []byte, cursor *pb.Cursor) *pb.SubscribeResponse {
	response := &pb.SubscribeResponse{Cursor: cursor}
	response.ProtoReflect().SetUnknown(deliveries)
	return response
}

// DeliveryEncoder encodes rows as deliveries, with the attributes in the order of the row's shape.
// It reuses one message for all of them, and so does not allocate for each event.
// The zero value is ready to use. It is not safe for concurrent use.
type DeliveryEncoder struct {
	decoded    event.Event
	delivery   orderedpb.Delivery
	message    orderedpb.Event
	time       timestamppb.Timestamp
	ttl        durationpb.Duration
	attributes []attributeStorage
}

// AppendDeliveries appends to dst the rows at rowIndexes, encoded as the deliveries field of a
// SubscribeResponse. run supplies the metadata, and has either one score per row index or none;
// run.Rows is ignored. A row that fails to decode cannot have matched, and is skipped.
//
// Each delivery repeats the attribute names, so it can be far larger than its row.
func (d *DeliveryEncoder) AppendDeliveries(dst []byte, run *pb.Run, rows *event.Rows, rowIndexes []uint32) ([]byte, error) {
	d.delivery = orderedpb.Delivery{
		Event: &d.message, Score: 1, Origin: run.Origin, Publisher: run.Publisher, Via: run.Via,
		PossibleDuplicate: run.PossibleDuplicate, Snapshot: run.Snapshot, Entered: run.Entered,
	}
	// Concatenating encoded messages concatenates their repeated fields.
	response := orderedpb.SubscribeResponse{Deliveries: []*orderedpb.Delivery{&d.delivery}}
	e := &d.decoded
	for i, rowIndex := range rowIndexes {
		shape, row := rows.At(rowIndex)
		if row.Decode(shape, e) != nil {
			continue
		}
		if e.Time.IsZero() {
			e.Time = time.Unix(0, run.Accepted)
		}
		if e.TTL > 0 {
			e.TTL = max(e.TTL-time.Duration(run.Age), 1) // 0 would mean that it never expires
		}
		if len(run.Scores) > 0 {
			d.delivery.Score = run.Scores[i]
		}
		d.setMessage(e)
		start, size := len(dst), response.SizeVT()
		dst = slices.Grow(dst, size)[:start+size]
		if _, err := response.MarshalToSizedBufferVT(dst[start:]); err != nil {
			return dst[:start], err
		}
	}
	return dst, nil
}

// setMessage sets d.message to e, without the absent attributes.
func (d *DeliveryEncoder) setMessage(e *event.Event) {
	setTimestamp(&d.time, e.Time)
	d.message = orderedpb.Event{
		Type: e.Type(), Attributes: d.message.Attributes[:0], Payload: e.Payload, Key: e.Key,
		Priority: pb.Priority(e.Priority), Time: &d.time, Delete: e.Delete, To: e.To, Traceparent: e.Trace,
	}
	if e.TTL > 0 {
		d.ttl.Seconds, d.ttl.Nanos = int64(e.TTL/time.Second), int32(e.TTL%time.Second)
		d.message.Ttl = &d.ttl
	}
	if len(d.attributes) < len(e.Values) {
		d.attributes = make([]attributeStorage, len(e.Values))
	}
	for i, name := range e.Shape.Names() {
		if value := e.Values[i]; value.Kind() != event.KindAbsent {
			d.message.Attributes = append(d.message.Attributes, d.attributes[i].setAttribute(name, value))
		}
	}
}

func setTimestamp(timestamp *timestamppb.Timestamp, t time.Time) {
	timestamp.Seconds, timestamp.Nanos = t.Unix(), int32(t.Nanosecond())
}

// attributeStorage holds an Attribute message and everything that it can point to.
type attributeStorage struct {
	attribute orderedpb.Attribute
	value     pb.Value
	number    pb.Value_Number
	integer   pb.Value_Integer
	text      pb.Value_Text
	boolean   pb.Value_Boolean
	time      pb.Value_Time
	timestamp timestamppb.Timestamp
}

// setAttribute overwrites the stored message with name and value, and returns it.
func (s *attributeStorage) setAttribute(name string, value event.Value) *orderedpb.Attribute {
	switch value.Kind() {
	case event.KindNumber:
		s.number.Number, s.value.Kind = value.Float(), &s.number
	case event.KindInteger:
		s.integer.Integer, s.value.Kind = value.Int(), &s.integer
	case event.KindBool:
		s.boolean.Boolean, s.value.Kind = value.Bool(), &s.boolean
	case event.KindTime:
		setTimestamp(&s.timestamp, value.Time())
		s.time.Time, s.value.Kind = &s.timestamp, &s.time
	default:
		s.text.Text, s.value.Kind = value.Text(), &s.text
	}
	s.attribute.Key, s.attribute.Value = name, &s.value
	return &s.attribute
}
