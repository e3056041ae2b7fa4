package event_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/eventtest"
)

func areEqual(a, b *event.Event) bool {
	return a.Shape == b.Shape && slices.Equal(a.Values, b.Values) && reflect.DeepEqual(a.Header, b.Header)
}

func TestSubsetRoundTrip(t *testing.T) {
	var (
		encoder event.Encoder
		decoder event.Decoder
		actual  event.Event
	)
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		var (
			builder    event.Builder
			rowIndexes []uint32
		)
		events := make([]event.Event, r.IntN(10))
		for i := range events {
			events[i] = eventtest.GenerateEvent(r)
			builder.Add(&events[i])
			if r.IntN(3) > 0 {
				rowIndexes = append(rowIndexes, uint32(i))
			}
		}
		rows, err := decoder.Decode(encoder.AppendRows(encoder.Begin(nil), builder.Finish(), rowIndexes))
		if err != nil || rows.Len() != len(rowIndexes) {
			t.Fatalf("seed %d: decoded %v, %v; expected %d rows", seed, rows, err, len(rowIndexes))
		}
		for _, i := range rows.All() {
			shape, row := rows.At(i)
			err := event.DefaultLimits.Check(shape, row, &actual)
			if expected := &events[rowIndexes[i]]; err != nil || rows.Offset(i) != rowIndexes[i] || !areEqual(&actual, expected) {
				t.Fatalf("seed %d: row %d at offset %d is %v (%v), expected %v at %d", seed, i, rows.Offset(i), actual, err, expected, rowIndexes[i])
			}
		}
	}
}

func TestMessageWithPrefixDecodesIndependently(t *testing.T) {
	var (
		encoder     event.Encoder
		decoder     event.Decoder
		reusedCount int
	)
	r := rand.New(rand.NewPCG(1, 0))
	for step := range 300 {
		var builder event.Builder
		for range 1 + r.IntN(40) {
			// In some steps there are enough shapes to reset the table.
			shape := event.ShapeOf(fmt.Sprint("t", r.IntN(3+step/100%2*100_000)))
			builder.Add(&event.Event{Shape: shape, Header: event.Header{Payload: make([]byte, r.IntN(100))}})
		}
		if step == 200 {
			for i := range 5000 {
				builder.Add(&event.Event{Shape: event.ShapeOf(fmt.Sprint("u", i))})
			}
		}
		sent := builder.Finish()
		rows, _ := decoder.Decode(encoder.AppendRows(encoder.Begin(nil), sent, sent.All()))
		prefix, message := rows.Message(nil)
		if message == nil {
			continue
		}
		reusedCount++
		decoded, err := new(event.Decoder).Decode(append(prefix, message...))
		if err != nil || decoded.Len() != sent.Len() || len(prefix) > len(message) {
			t.Fatalf("step %d: decoding a prefix of %d bytes and a message of %d bytes: %v", step, len(prefix), len(message), err)
		}
		for _, i := range sent.All() {
			shape, row := decoded.At(i)
			if expectedShape, expected := sent.At(i); shape != expectedShape || !slices.Equal(row, expected) {
				t.Fatalf("step %d: row %d changed", step, i)
			}
		}
	}
	if reusedCount < 100 || reusedCount == 300 {
		t.Fatalf("%d of 300 messages were returned by Message, expected at least 100 but not all", reusedCount)
	}
}

func TestEncodingMatchesDocumentedLayout(t *testing.T) {
	e := event.New("t", map[string]event.Value{"a": event.Number(-1), "b": {}, "c": event.Text("hi")})
	e.Key, e.Priority = "k", event.Flash
	var encoder event.Encoder
	actual := encoder.AppendAt(encoder.Begin(nil), 2, e.Shape, event.AppendRow(nil, &e))
	if expected := "\x01\x08\x01t\x01a\x01b\x01c" + "\x02\x02" + "\x03\x0a\x07\x01k\x05\x01\x00\x06\x02hi"; string(actual) != expected {
		t.Fatalf("encoded %q, expected %q", actual, expected)
	}
}

func TestDecodedRowsStayValidAfterTableReset(t *testing.T) {
	var (
		encoder    event.Encoder
		decoder    event.Decoder
		retained   []*event.Rows
		resetCount int
	)
	for i := range 10000 {
		message := encoder.Begin(nil)
		resetCount += len(message)
		rows, err := decoder.Decode(encoder.Append(message, event.ShapeOf(fmt.Sprint("t", i)), event.Row{0}))
		if err != nil {
			t.Fatal(err)
		}
		retained = append(retained, rows)
	}
	for i, rows := range retained {
		if shape, _ := rows.At(0); shape.Type() != fmt.Sprint("t", i) {
			t.Fatalf("message %d has type %s", i, shape.Type())
		}
	}
	if resetCount != 2 {
		t.Fatalf("%d resets in 10,000 shapes, expected 2", resetCount)
	}
}

func TestMalformedMessagesReturnErrFraming(t *testing.T) {
	const declaration = "\x01\x02\x01t"
	for name, message := range map[string]string{
		"undeclared shape":  "\x03\x01\x00",
		"truncated row":     declaration + "\x03\x05\x00",
		"truncated shape":   "\x01\x02\x05t",
		"truncated tag":     "\x80",
		"reset after a row": declaration + "\x03\x01\x00\x00",
		"offset overflow":   "\x02\xff\xff\xff\xff\x7f",
	} {
		if _, err := new(event.Decoder).Decode([]byte(message)); !errors.Is(err, event.ErrFraming) {
			t.Errorf("%s: error = %v, expected ErrFraming", name, err)
		}
	}
}

// FuzzStream checks that every accepted event is unchanged by encoding and decoding it again.
func FuzzStream(f *testing.F) {
	for seed := range uint64(30) {
		e := eventtest.GenerateEvent(rand.New(rand.NewPCG(seed, 0)))
		if row := event.AppendRow(nil, &e); len(row) < 500 {
			f.Add(new(event.Encoder).Append(nil, e.Shape, row))
		}
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		rows, err := new(event.Decoder).Decode(message)
		if err != nil {
			return
		}
		for _, i := range rows.All() {
			var first, second event.Event
			shape, row := rows.At(i)
			if event.DefaultLimits.Check(shape, row, &first) != nil {
				continue
			}
			if len(first.Payload) == 0 {
				first.Payload = nil
			}
			if err := event.Row(event.AppendRow(nil, &first)).Decode(shape, &second); err != nil || !areEqual(&first, &second) {
				t.Fatalf("%v became %v (%v)", first, second, err)
			}
		}
	})
}
