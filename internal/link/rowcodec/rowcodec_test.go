package rowcodec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/eventtest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/heaptest"
)

// stream is a Writer with its Reader.
type stream struct {
	Writer
	Reader
	encoder event.Encoder
	decoder event.Decoder
}

// roundTrip encodes the rows at rowIndexes, checks that they decode unchanged, and returns the message.
func (s *stream) roundTrip(t testing.TB, rows *event.Rows, rowIndexes []uint32) []byte {
	t.Helper()
	message := s.AppendMessage(nil, &s.encoder, rows, rowIndexes)
	actual, err := s.ReadMessage(&s.decoder, message)
	if err != nil || actual.Len() != len(rowIndexes) {
		t.Fatalf("decoding %d rows returned %v, %v", len(rowIndexes), actual, err)
	}
	for i, rowIndex := range rowIndexes {
		shape, row := rows.At(rowIndex)
		if actualShape, actualRow := actual.At(uint32(i)); actualShape != shape || !bytes.Equal(actualRow, row) || actual.Offset(uint32(i)) != rows.Offset(rowIndex) {
			t.Fatalf("row %q at offset %d was decoded as %q at offset %d", row, rows.Offset(rowIndex), actualRow, actual.Offset(uint32(i)))
		}
	}
	return message
}

func (s *stream) roundTripEvents(t testing.TB, events ...event.Event) []byte {
	t.Helper()
	rows := buildRows(events...)
	return s.roundTrip(t, rows, rows.All())
}

func buildRows(events ...event.Event) *event.Rows {
	var builder event.Builder
	for i := range events {
		builder.Add(&events[i])
	}
	return builder.Finish()
}

func generateEdgeCaseValue(rng *rand.Rand) event.Value {
	integer := rng.Int64() >> rng.IntN(64) * int64(1-2*rng.IntN(2))
	values := []event.Value{
		event.Integer(integer), event.Integer(math.MinInt64), event.Integer(math.MaxInt64),
		event.Number(float64(integer) / decimalScales[rng.IntN(len(decimalScales))]), event.Number(math.Float64frombits(rng.Uint64())),
		event.Number(float64(float32(rng.NormFloat64()))), event.Number(math.Copysign(0, -1)), event.Number(math.Inf(-1)), event.Number(math.NaN()),
		event.UnixNano(integer), event.UnixNano(integer - integer%timeUnits[rng.IntN(len(timeUnits))]),
		event.Text(strings.Repeat("a", maxTextBytes-1+rng.IntN(3))), event.Text("\xff"), event.Text(fmt.Sprint("a longer name ", rng.IntN(9))),
	}
	return values[rng.IntN(len(values))]
}

func TestRandomRowsRoundTrip(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			var s stream
			for range 60 {
				var builder event.Builder
				for range rng.IntN(30) {
					e := eventtest.GenerateEvent(rng)
					if rng.IntN(2) == 0 {
						e.Shape, e.Values = event.ShapeOf("edge", "a", "b", "c"), []event.Value{generateEdgeCaseValue(rng), generateEdgeCaseValue(rng), generateEdgeCaseValue(rng), {}}[:rng.IntN(5)]
					}
					if rng.IntN(300) == 0 { // this fills the model, so no further shape fits
						e.Shape = newWideShape("a")
					}
					row := event.AppendRow(nil, &e)
					switch rng.IntN(10) {
					case 0:
						row = row[:rng.IntN(len(row))]
					case 1:
						row[rng.IntN(len(row))] = byte(rng.Uint32())
					}
					builder.AddRow(e.Shape, row)
				}
				rows := builder.Finish()
				s.roundTrip(t, rows, slices.DeleteFunc(slices.Clone(rows.All()), func(uint32) bool { return rng.IntN(4) == 0 }))
				if rng.IntN(30) == 0 {
					s.Writer = Writer{}
				}
			}
		})
	}
}

// generateShipReports returns the position reports of 64 ships, randomly interleaved. Each has about
// 14 bits of entropy: 6 for the ship, and 4 each for its change of latitude and of longitude.
func generateShipReports(count int) []event.Event {
	rng := rand.New(rand.NewPCG(1, 0))
	var latitudes, longitudes, id [64]int64
	for i := range id {
		latitudes[i], longitudes[i], id[i] = rng.Int64N(90e5), rng.Int64N(180e5), rng.Int64N(1e9)
	}
	shape := event.ShapeOf("ship", "time", "lat", "lon", "id", "name")
	events := make([]event.Event, count)
	for n := range events {
		i := rng.IntN(len(id))
		latitudes[i], longitudes[i] = latitudes[i]+rng.Int64N(16), longitudes[i]-rng.Int64N(16)
		events[n] = event.Event{Shape: shape, Values: []event.Value{
			event.Time(time.Unix(1.7e9+int64(n), 0)), event.Number(float64(latitudes[i]) / 1e5), event.Number(float64(longitudes[i]) / 1e5),
			event.Integer(id[i]), event.Text(fmt.Sprintf("VESSEL %X", id[i]*id[i])),
		}}
	}
	return events
}

func TestInterleavedTracksCompressToNearEntropy(t *testing.T) {
	var s stream
	events, size := generateShipReports(4000), 0
	s.roundTripEvents(t, events[:2000]...)
	for batch := range slices.Chunk(events[2000:], 50) {
		size += len(s.roundTripEvents(t, batch...))
	}
	if bits := 8 * float64(size) / 2000; bits > 20 {
		t.Errorf("%.1f bits per report, expected at most 20", bits)
	}
}

// Brokers with the same protocol version must make identical predictions, on every architecture.
func TestWireFormatIsUnchanged(t *testing.T) {
	events := generateShipReports(300)
	for i := range events {
		if e := &events[i]; i%3 == 0 {
			e.Key, e.TTL, e.Values[1] = fmt.Sprint("key ", i%7), time.Minute, event.Number(math.Sqrt(float64(i%60)))
		}
	}
	if checksum := crc32.ChecksumIEEE(new(stream).roundTripEvents(t, events...)); checksum != 0x3a8866e7 {
		t.Errorf("the message has checksum %#x; if the format change is intentional, increment the link protocol version and update the expected checksum", checksum)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	names := make([]string, maxValuesPerRow+1)
	for name, generateEvent := range map[string]func(n int) (e event.Event, copies int){
		"rows": func(n int) (event.Event, int) { return event.New(fmt.Sprint("t", n/10), nil), 300 },
		"literals": func(int) (event.Event, int) {
			return event.New("t", map[string]event.Value{"a": event.Text(strings.Repeat("x", 100<<10))}), 1
		},
		"columns": func(n int) (event.Event, int) {
			for i := range names {
				names[i] = fmt.Sprint("c", n, "_", i)
			}
			return event.Event{Shape: event.ShapeOf("t", names...), Values: make([]event.Value, len(names)-n%2)}, 1
		},
	} {
		s, heapBefore := new(stream), heaptest.MeasureHeap()
		for n := range 200 {
			e, copies := generateEvent(n)
			s.roundTripEvents(t, slices.Repeat([]event.Event{e}, copies)...)
		}
		s.encoder, s.decoder = event.Encoder{}, event.Decoder{} // their shape tables have separate limits
		if retainedBytes := heaptest.MeasureHeap() - heapBefore; retainedBytes > 12<<20 {
			t.Errorf("%s: the Writer and Reader retain %d bytes, expected at most 12 MiB", name, retainedBytes)
		}
		runtime.KeepAlive(s)
	}
}

func newWideShape(prefix string) *event.Shape {
	names := make([]string, maxValuesPerRow)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return event.ShapeOf("t", names...)
}

func TestShapesThatDoNotFitDoNotThrashTheModel(t *testing.T) {
	var s stream
	values := []event.Value{event.Integer(1)}
	rows := buildRows(slices.Repeat([]event.Event{{Shape: newWideShape("a"), Values: values}, {Shape: newWideShape("b"), Values: values}}, 50)...)
	if allocationsPerRow := testing.AllocsPerRun(1, func() { s.roundTrip(t, rows, rows.All()) }) / 100; allocationsPerRow > 20 {
		t.Errorf("%.0f allocations per row, expected at most 20", allocationsPerRow)
	}
}

func TestFullModelIsResetForNewShapes(t *testing.T) {
	var s stream
	s.roundTripEvents(t, event.Event{Shape: newWideShape("a")})
	rows := buildRows(slices.Repeat([]event.Event{event.New("t", map[string]event.Value{"a": event.Text(strings.Repeat("x", 1000))})}, 100)...)
	size := EstimatePackedSize(rows, rows.All())
	for unmodeledBytes := 0; unmodeledBytes <= maxUnmodeledBytes; unmodeledBytes += size {
		s.roundTrip(t, rows, rows.All())
	}
	if actual := len(s.roundTrip(t, rows, rows.All())); actual > size/100 {
		t.Errorf("%d bytes of rows were encoded in %d, expected at most 1%%", size, actual)
	}
}

func TestModelDivergenceIsDetected(t *testing.T) {
	var s stream
	events := generateShipReports(1)
	s.roundTripEvents(t, events[0])
	retainedRow := s.Reader.model.shapeStates[0].getRow(0)
	retainedRow[firstValueIndex].mantissa++ // the time, which predicts the next row's
	rows := buildRows(events[0])
	if actual, err := s.ReadMessage(&s.decoder, s.AppendMessage(nil, &s.encoder, rows, rows.All())); !errors.Is(err, ErrCorrupt) {
		t.Errorf("Read = %v, %v; expected ErrCorrupt", actual, err)
	}
}

func TestCorruptMessagesAreRejected(t *testing.T) {
	var s stream
	first, second := s.roundTripEvents(t, generateShipReports(50)...), s.roundTripEvents(t, generateShipReports(50)...)
	large := buildRows(slices.Repeat(generateShipReports(1), MaxPackedSize/40)...)
	for name, message := range map[string][]byte{
		"empty":           nil,
		"truncated":       first[:len(first)/2],
		"out of sequence": second,
		"huge row count":  append(binary.AppendUvarint(nil, math.MaxUint64), first[1:]...),
		"unused literal":  append(slices.Clone(first), 3, 0),
		"oversized":       new(Writer).AppendMessage(nil, new(event.Encoder), large, large.All()),
	} {
		if _, err := new(Reader).ReadMessage(new(event.Decoder), message); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: Read returned %v, expected ErrCorrupt", name, err)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 10 {
		first, second := eventtest.GenerateEvent(rng), eventtest.GenerateEvent(rng)
		f.Add(event.AppendRow(nil, &first), event.AppendRow(nil, &second))
	}
	shape := event.ShapeOf("t", "a", "b", "c", "d", "e", "f")
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var builder event.Builder
		for _, row := range [][]byte{first, second, first} {
			builder.AddRow(shape, row)
		}
		if rows := builder.Finish(); EstimatePackedSize(rows, rows.All()) <= MaxPackedSize {
			new(stream).roundTrip(t, rows, rows.All())
		}
	})
}

func FuzzRead(f *testing.F) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 10 {
		var s stream
		events := append(generateShipReports(5), eventtest.GenerateEvent(rng), eventtest.GenerateEvent(rng))
		f.Add(s.roundTripEvents(f, events...), s.roundTripEvents(f, events...))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var s stream
		for _, message := range [][]byte{first, second} {
			rows, err := s.ReadMessage(&s.decoder, message)
			if err != nil {
				return
			}
			if size := EstimatePackedSize(rows, rows.All()); size > MaxPackedSize {
				t.Fatalf("Read accepted %d bytes of rows, expected at most %d", size, MaxPackedSize)
			}
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	var s stream
	events, n := generateShipReports(10_000), 0
	for ; b.Loop(); n++ {
		s.roundTripEvents(b, events[n%100*100:][:100]...)
	}
	b.ReportMetric(float64(100*n)/b.Elapsed().Seconds(), "rows/s")
}
