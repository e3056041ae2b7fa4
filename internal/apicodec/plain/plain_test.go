package plain

import (
	"bytes"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/orderedpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/eventtest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func marshalRequest(t testing.TB, events ...*pb.Event) []byte {
	t.Helper()
	encoded, err := proto.Marshal(&pb.PublishRequest{Events: events})
	must.Succeed(t, err)
	return encoded
}

// receiveRequest passes an encoded request through the codec, as gRPC does.
func receiveRequest(t testing.TB, encoded []byte) *pb.PublishRequest {
	t.Helper()
	request := new(pb.PublishRequest)
	must.Succeed(t, Codec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, request))
	return request
}

func decodeBytes(t testing.TB, encoded []byte) (*event.Rows, []*pb.Refusal, error) {
	t.Helper()
	return DecodeRequest(receiveRequest(t, encoded), math.MaxInt, event.DefaultLimits.Attributes)
}

// sendResponse passes response through the codec, and decodes the result into received.
func sendResponse(t *testing.T, response *pb.SubscribeResponse, received proto.Message) {
	t.Helper()
	data, err := Codec().Marshal(response)
	must.Succeed(t, err)
	must.Succeed(t, proto.Unmarshal(data.Materialize(), received))
}

func generateRequest(t testing.TB, seed uint64) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	events := make([]*pb.Event, random.IntN(6))
	for i := range events {
		events[i] = FromEvent(new(eventtest.GenerateEvent(random)))
	}
	return marshalRequest(t, events...)
}

func TestOrderedMessagesMirrorThePublicOnes(t *testing.T) {
	for _, pair := range [][2]proto.Message{{new(pb.Event), new(orderedpb.Event)}, {new(pb.Delivery), new(orderedpb.Delivery)}} {
		public, ordered := pair[0].ProtoReflect().Descriptor().Fields(), pair[1].ProtoReflect().Descriptor().Fields()
		for i := range public.Len() {
			expected := public.Get(i)
			actual := ordered.ByNumber(expected.Number())
			if actual == nil || actual.Name() != expected.Name() || actual.Kind() != expected.Kind() || actual.Cardinality() != expected.Cardinality() {
				t.Errorf("ordered.proto has no field equivalent to %s", expected.FullName())
			}
		}
	}
}

// checkDecodeRequest compares DecodeRequest with proto.Unmarshal followed by ToEvent.
func checkDecodeRequest(t *testing.T, encoded []byte) {
	t.Helper()
	rows, refusals, err := decodeBytes(t, encoded)
	var reference pb.PublishRequest
	if proto.Unmarshal(encoded, &reference) != nil {
		return // DecodeRequest is more lenient, in particular with text that is not UTF-8
	}
	if err != nil && strings.Contains(err.Error(), "wrong wireType") {
		return // package proto treats a known field with another wire type as an unknown field
	}
	if err != nil || rows.Len() != len(reference.Events) {
		t.Fatalf("DecodeRequest = %v, %v; expected %d rows", rows, err, len(reference.Events))
	}
	for i, message := range reference.Events {
		expected, err := ToEvent(message)
		if err != nil {
			if len(refusals) == 0 || refusals[0].Index != uint32(i) || refusals[0].Message != err.Error() {
				t.Fatalf("event %d: refusals = %v, expected %v", i, refusals, err)
			}
			expected, refusals = placeholder, refusals[1:]
		}
		if shape, row := rows.At(uint32(i)); shape != expected.Shape || !bytes.Equal(row, event.AppendRow(nil, &expected)) {
			t.Fatalf("event %d: names = %q and row = %x, expected %v", i, shape.Names(), row, message)
		}
	}
	if len(refusals) > 0 {
		t.Fatalf("valid events were rejected: %v", refusals)
	}
}

func TestDecodeRequestAgreesWithPackageProto(t *testing.T) {
	for seed := range uint64(500) {
		t.Run("", func(t *testing.T) { checkDecodeRequest(t, generateRequest(t, seed)) }) // the subtest's number is the seed
	}
}

func FuzzDecodeRequest(f *testing.F) {
	for seed := range uint64(30) {
		if encoded := generateRequest(f, seed); len(encoded) < 1000 {
			f.Add(encoded)
		}
	}
	f.Add([]byte("\n\x12\x12\x07\n\x01a\x12\x02\x10\x01\x12\x07\n\x01a\x12\x02\x10\x02")) // a duplicate map key
	f.Add([]byte("\n\x0f\x12\x0d\n\x01a\x12\x08\x2a\x02\x08\x01\x2a\x02\x10\x02"))        // a time field that occurs twice
	f.Add([]byte("\n\x09\x12\x07\n\x01a\x12\x02\x10\x01\n\x05\x12\x03\n\x01a"))           // an entry without a value, decoded into a reused message
	f.Fuzz(checkDecodeRequest)
}

func TestInvalidEventDoesNotAffectOthers(t *testing.T) {
	newAttributes := func(value event.Value) map[string]*pb.Value { return map[string]*pb.Value{"x": fromValue(value)} }
	cases := []struct {
		event    *pb.Event
		expected string
	}{
		{&pb.Event{Type: "a", Priority: 4}, "priority 4"},
		{&pb.Event{Type: "a", Time: &timestamppb.Timestamp{Nanos: -1}}, "-1 nanos"},
		{&pb.Event{Type: "a", Time: &timestamppb.Timestamp{Seconds: 1 << 62}}, "outside the years"},
		{&pb.Event{Type: "a", Ttl: durationpb.New(-time.Second)}, "time to live"},
		{&pb.Event{Type: "a", Attributes: newAttributes(event.Number(math.NaN()))}, "NaN"},
		{&pb.Event{Type: "a", Attributes: newAttributes(event.Text("CORRUPT"))}, "not UTF-8"},
		{&pb.Event{Type: "a", Attributes: map[string]*pb.Value{"CORRUPT": {}}}, "not UTF-8"},
		{&pb.Event{Type: "a", Key: "CORRUPT"}, "not UTF-8"},
		{&pb.Event{Type: "CORRUPT"}, "not UTF-8"},
		{&pb.Event{}, "no type"},
	}
	for _, c := range cases {
		encoded := marshalRequest(t, c.event, &pb.Event{Type: "valid", Attributes: newAttributes(event.Text("intact"))})
		rows, refusals, err := decodeBytes(t, bytes.Replace(encoded, []byte("CORRUPT"), []byte("COR\xffUPT"), 1))
		must.Succeed(t, err)
		var e event.Event
		shape, row := rows.At(0)
		if err = event.DefaultLimits.Check(shape, row, &e); err == nil {
			t.Fatalf("Check accepted %v", c.event)
		}
		actual := err.Error()
		if len(refusals) > 0 {
			actual = refusals[0].Message
		}
		if !strings.Contains(actual, c.expected) {
			t.Errorf("reason = %q, expected it to contain %q", actual, c.expected)
		}
		shape, row = rows.At(1)
		if err := event.DefaultLimits.Check(shape, row, &e); err != nil || e.Get("x").Text() != "intact" {
			t.Errorf("the event after %v decoded as %v (error %v)", c.event, e, err)
		}
	}
}

func TestMalformedRequestFails(t *testing.T) {
	for _, encoded := range []string{
		"\n\x05ab", "\n\x02\x12\x05", "\n\x04\x12\x02\n\x05", "\n\x05\x12\x03\x12\x01\x09", "\n\x03\x32\x01\x08",
		"\n\x07\x12\x02\n\x03\n\x01a", // a map key that extends past its entry, but not past the event
	} {
		if _, _, err := decodeBytes(t, []byte(encoded)); err == nil {
			t.Errorf("DecodeRequest accepted %q", encoded)
		}
	}
}

func TestRequestWithTooManyEventsFails(t *testing.T) {
	request := receiveRequest(t, marshalRequest(t, &pb.Event{}, &pb.Event{}, &pb.Event{}))
	if _, _, err := DecodeRequest(request, 3, event.DefaultLimits.Attributes); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, _, err := DecodeRequest(request, 2, event.DefaultLimits.Attributes); err == nil || !strings.Contains(err.Error(), "3 events") {
		t.Errorf("above the limit: error = %v, expected the event count", err)
	}
}

func TestEventWithExcessiveFieldsIsRefusedAlone(t *testing.T) {
	rows, refusals, err := decodeBytes(t, marshalRequest(t, &pb.Event{Type: "a"}, &pb.Event{Type: "b", To: make([]string, 1<<17)}, &pb.Event{Type: "c"}))
	must.Succeed(t, err)
	if rows.Len() != 3 || len(refusals) != 1 || refusals[0].Index != 1 || !strings.Contains(refusals[0].Message, "131073 attributes and addressees") {
		t.Errorf("decoded %d rows and the refusals %v, expected 3 rows and a refusal of the second", rows.Len(), refusals)
	}
}

func TestExcessiveFieldsAreRefusedBeforeAllocation(t *testing.T) {
	const maxBytesPerRequestByte = 1
	wrapEvent := func(encoded []byte) []byte { return protowire.AppendBytes([]byte("\n"), encoded) }
	for name, encoded := range map[string][]byte{
		"empty events":     bytes.Repeat([]byte("\n\x00"), 1<<17),
		"empty attributes": wrapEvent(bytes.Repeat([]byte("\x12\x00"), 1<<17)),
		"empty values":     wrapEvent(bytes.Repeat([]byte("\x12\x02\x12\x00"), 1<<17)),
		"empty addressees": wrapEvent(bytes.Repeat([]byte("\x4a\x00"), 1<<17)),
	} {
		request := receiveRequest(t, encoded)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, _ = DecodeRequest(request, 1000, event.DefaultLimits.Attributes)
		runtime.ReadMemStats(&after)
		if actual := (after.TotalAlloc - before.TotalAlloc) / uint64(len(encoded)); actual > maxBytesPerRequestByte {
			t.Errorf("%s: allocated %d bytes per request byte, expected at most %d", name, actual, maxBytesPerRequestByte)
		}
	}
}

func TestDeliveryEncoderAgreesWithPackageProto(t *testing.T) {
	var encoder DeliveryEncoder
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		run := &pb.Run{
			Origin: "b0", Accepted: random.Int64(), Age: random.Int64N(1e9),
			PossibleDuplicate: seed&1 != 0, Snapshot: seed&2 != 0, Entered: seed&4 != 0,
		}
		if seed&8 != 0 {
			run.Publisher, run.Via = "ship", []string{"b1", "b2"}
		}
		var (
			builder    event.Builder
			rowIndexes []uint32
		)
		expected := &pb.SubscribeResponse{Cursor: &pb.Cursor{Positions: []uint64{seed}}}
		for rowIndex := range uint32(6) {
			e := eventtest.GenerateEvent(random)
			builder.Add(&e)
			if random.IntN(3) == 0 {
				continue
			}
			delivery := &pb.Delivery{
				Event: FromEvent(&e), Score: 1, Origin: run.Origin, Publisher: run.Publisher, Via: run.Via,
				PossibleDuplicate: run.PossibleDuplicate, Snapshot: run.Snapshot, Entered: run.Entered,
			}
			if e.Time.IsZero() {
				delivery.Event.Time = timestamppb.New(time.Unix(0, run.Accepted))
			}
			if e.TTL > 0 {
				delivery.Event.Ttl = durationpb.New(max(e.TTL-time.Duration(run.Age), 1))
			}
			if seed&16 != 0 {
				delivery.Score = random.Float64()
				run.Scores = append(run.Scores, delivery.Score)
			}
			rowIndexes, expected.Deliveries = append(rowIndexes, rowIndex), append(expected.Deliveries, delivery)
		}
		deliveries, err := encoder.AppendDeliveries(nil, run, builder.Finish(), rowIndexes)
		must.Succeed(t, err)
		actual := new(pb.SubscribeResponse)
		sendResponse(t, NewDeliveryResponse(deliveries, expected.Cursor), actual)
		if !proto.Equal(actual, expected) {
			t.Fatalf("seed %d: response = %v, expected %v", seed, actual, expected)
		}
	}
}

func TestAttributesAreDeliveredInShapeOrder(t *testing.T) {
	expected := strings.Fields("q w e r t y u i o p")
	var builder event.Builder
	builder.Add(&event.Event{Shape: event.ShapeOf("a", expected...), Values: slices.Repeat([]event.Value{event.Integer(1)}, len(expected))})
	deliveries, err := new(DeliveryEncoder).AppendDeliveries(nil, &pb.Run{}, builder.Finish(), []uint32{0})
	must.Succeed(t, err)
	var response orderedpb.SubscribeResponse
	sendResponse(t, NewDeliveryResponse(deliveries, nil), &response)
	var actual []string
	for _, attribute := range response.Deliveries[0].Event.Attributes {
		actual = append(actual, attribute.Key)
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("names = %q, expected %q", actual, expected)
	}
}

func TestCodecDecodesOtherMessages(t *testing.T) {
	var actual pb.Event
	must.Succeed(t, Codec().Unmarshal(mem.BufferSlice{mem.SliceBuffer("\n\x01"), mem.SliceBuffer("a")}, &actual))
	if actual.Type != "a" || Codec().Name() != "proto" {
		t.Fatalf("codec %q decoded %v, expected codec proto and type a", Codec().Name(), &actual)
	}
}

const trackCount = 1000

// newTrackRequest returns a request with trackCount events of 8 attributes, and its rows.
func newTrackRequest(t testing.TB) (*pb.PublishRequest, *event.Rows) {
	events := make([]*pb.Event, trackCount)
	for i := range events {
		e := event.New("track.air", map[string]event.Value{
			"lat": event.Number(47.1), "lon": event.Number(8.5), "altitude": event.Integer(int64(i)), "speed": event.Number(120.5),
			"heading": event.Number(90), "kind": event.Text("heli"), "callsign": event.Text("REGA1"), "seen": event.UnixNano(1e18),
		})
		e.TTL = time.Minute
		events[i] = FromEvent(&e)
	}
	request := receiveRequest(t, marshalRequest(t, events...))
	rows, _, err := DecodeRequest(request, trackCount, event.DefaultLimits.Attributes)
	must.Succeed(t, err)
	return request, rows
}

func TestDeliveryEncoderDoesNotAllocatePerEvent(t *testing.T) {
	var (
		encoder DeliveryEncoder
		buffer  []byte
	)
	_, rows := newTrackRequest(t)
	allocations := testing.AllocsPerRun(3, func() { buffer, _ = encoder.AppendDeliveries(buffer[:0], &pb.Run{}, rows, rows.All()) })
	if allocations > trackCount/10 {
		t.Fatalf("%v allocations for %d events", allocations, trackCount)
	}
}

func BenchmarkDecodeRequest(b *testing.B) {
	request, _ := newTrackRequest(b)
	for b.Loop() {
		_, _, _ = DecodeRequest(request, trackCount, event.DefaultLimits.Attributes)
	}
}

func BenchmarkAppendDeliveries(b *testing.B) {
	var (
		encoder DeliveryEncoder
		buffer  []byte
	)
	_, rows := newTrackRequest(b)
	for b.Loop() {
		buffer, _ = encoder.AppendDeliveries(buffer[:0], &pb.Run{Origin: "b0"}, rows, rows.All())
	}
}
