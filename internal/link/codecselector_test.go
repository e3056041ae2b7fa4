package link

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/fieldcast/fieldcast/event"
)

// generateSensorPackets returns packets of 1,000 values each (about 8 KB), in events of attributeCount attributes.
func generateSensorPackets(packetCount, attributeCount int, nextValue func() event.Value) (packets []Packet) {
	names := make([]string, attributeCount)
	for i := range names {
		names[i] = fmt.Sprint("a", i)
	}
	for _, id := range listIDs(packetCount) {
		events := make([]event.Event, 1000/attributeCount)
		for i := range events {
			events[i].Shape = event.ShapeOf("sensors", names...)
			for range names {
				events[i].Values = append(events[i].Values, nextValue())
			}
		}
		packets = append(packets, newEventsPacket(0, id, events...))
	}
	return packets
}

// measureEncodedSizes sends the groups in order on one connection, and returns the bytes that each took.
func measureEncodedSizes(t *testing.T, input frameInput, groups [][]Packet) []float64 {
	encoder, decoder := newTestEncoder(t), new(frameDecoder)
	sizes := make([]float64, len(groups))
	for i, packets := range groups {
		for _, packet := range packets {
			encoder.push(packet)
			frame := encoder.encodeFrame(input)
			sizes[i] += float64(len(frame.Fragments))
			if received := mustDecodeFrame(t, decoder, frame); len(received) != 1 || !arePacketsEqual(packet, received[0]) {
				t.Fatalf("one packet decoded as %d packets, or changed", len(received))
			}
		}
	}
	return sizes
}

// compareWithZstd returns the size of the last group with codec selection, divided by its size with zstd alone.
func compareWithZstd(t *testing.T, groups ...[]Packet) float64 {
	last := len(groups) - 1
	return measureEncodedSizes(t, rowcodecInput, groups)[last] / measureEncodedSizes(t, zstdInput, groups)[last]
}

func TestCodecSelectionIsNotMuchWorseThanZstd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, test := range []struct {
		name      string
		nextValue func() event.Value
	}{
		{"small integers", func() event.Value { return event.Integer(random.Int64N(64)) }},
		{"quantized numbers", func() event.Value { return event.Number(float64(random.IntN(100)) / 101) }},
	} {
		if ratio := compareWithZstd(t, generateSensorPackets(400, 500, test.nextValue)); ratio > 1.15 {
			t.Errorf("%s took %.2f times the bytes of zstd alone, expected at most 1.15", test.name, ratio)
		}
	}
}

func TestRowcodecIsEnabledAgainAfterBackoff(t *testing.T) {
	random, counter := rand.New(rand.NewPCG(1, 2)), 0.0
	noise := generateSensorPackets(20, 500, func() event.Value { return event.Number(float64(random.IntN(100)) / 101) })
	nextIncreasingValue := func() event.Value {
		counter++
		return event.Number((counter + 0.5) / 100)
	}
	duringBackoff := generateSensorPackets(maxBackoffBytes/8000, 5, nextIncreasingValue)
	afterBackoff := generateSensorPackets(10, 5, nextIncreasingValue)
	if ratio := compareWithZstd(t, noise, duringBackoff, afterBackoff); ratio > 0.5 {
		t.Errorf("increasing numbers took %.2f times the bytes of zstd alone, expected at most 0.5", ratio)
	}
}
