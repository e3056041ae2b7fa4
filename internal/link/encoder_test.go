package link

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/heaptest"
)

// testEncoder is a send queue and a frameEncoder, without a congestion window.
type testEncoder struct {
	t       testing.TB
	queue   sendQueue
	encoder frameEncoder
	// directSize is the frameOutput.directSize of the last frame.
	directSize int
}

var (
	uncompressedInput = frameInput{allowed: allowance{all: true}, fragmentSize: 1 << 20}
	zstdInput         = frameInput{allowed: allowance{all: true}, fragmentSize: 1 << 20, compress: true}
	rowcodecInput     = frameInput{allowed: allowance{all: true}, fragmentSize: 1 << 20, compress: true, useRowcodec: true}
)

func newTestEncoder(t testing.TB) *testEncoder {
	e := &testEncoder{t: t}
	e.encoder.rows.endpoint = NewEndpoint(Config{})
	return e
}

func (e *testEncoder) push(packets ...Packet) {
	for _, packet := range packets {
		e.queue.push(0, packet)
	}
}

func (e *testEncoder) hasBacklog() bool {
	return !e.queue.isEmpty() || slices.ContainsFunc(e.encoder.partial[:], func(p partialMessage) bool { return p.unsent != nil })
}

func (e *testEncoder) encodeFrame(input frameInput) *peerpb.Frame {
	for channel := range channelCount {
		input.queued[channel] = e.queue.packets[channel].items()
	}
	frame := new(peerpb.Frame)
	output, err := e.encoder.encodeFrame(frame, new([]byte), &input)
	if err != nil {
		e.t.Fatal(err)
	}
	for channel, count := range output.dequeuedCounts {
		e.queue.discard(channel, count)
	}
	e.directSize = output.directSize
	e.encoder.resetOutput()
	return proto.CloneOf(frame)
}

func mustDecodeFrame(t testing.TB, decoder *frameDecoder, frame *peerpb.Frame) []Packet {
	t.Helper()
	defer decoder.resetOutput()
	packets, err := decoder.decodeFrame(0, frame)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Clone(packets)
}

func TestPacketsRoundTripWithAnyAllowanceAndCodec(t *testing.T) {
	const packetCount = 60
	for seed := range uint64(12) {
		t.Logf("seed %d", seed)
		random, encoder, decoder := rand.New(rand.NewPCG(seed, 0)), newTestEncoder(t), new(frameDecoder)
		var sent, received [channelCount][]Packet
		for id := uint64(0); id < packetCount || encoder.hasBacklog(); id++ {
			if id < packetCount {
				packet := generateRandomPacket(random, id)
				encoder.push(packet)
				sent[selectChannel(packet)] = append(sent[selectChannel(packet)], packet)
			}
			input := frameInput{
				allowed:      allowance{all: random.IntN(2) == 0, flash: random.IntN(2) == 0, smallControl: random.IntN(2) == 0},
				fragmentSize: 1 + random.IntN(1<<random.IntN(14)),
				compress:     seed%3 > 0 && random.IntN(10) > 0,
			}
			input.useRowcodec = input.compress && random.IntN(3) > 0
			for _, packet := range mustDecodeFrame(t, decoder, encoder.encodeFrame(input)) {
				received[selectChannel(packet)] = append(received[selectChannel(packet)], packet)
			}
		}
		for channel := range channelCount {
			assertPacketIDs(t, received[channel], getPacketIDs(sent[channel])...)
			if !slices.EqualFunc(sent[channel], received[channel], arePacketsEqual) {
				t.Fatalf("a packet of channel %d changed", channel)
			}
		}
	}
}

func TestOnlySignalsAndSmallControlBypassWindow(t *testing.T) {
	encoder, decoder := newTestEncoder(t), new(frameDecoder)
	encoder.push(
		newPayloadPacket(0, 1, nil), newPayloadPacket(flashChannel, 2, nil), newControlPacket(3, nil),
		newControlPacket(4, generateRandomBytes(2*maxSmallControlSize)), newControlPacket(5, nil), newAckPacket(6),
	)
	fullWindow := frameInput{allowed: allowance{smallControl: true}, fragmentSize: 1 << 20}
	assertPacketIDs(t, mustDecodeFrame(t, decoder, encoder.encodeFrame(fullWindow)), 6, 3)
	assertPacketIDs(t, mustDecodeFrame(t, decoder, encoder.encodeFrame(uncompressedInput)), 2, 4, 5, 1)
}

func TestDecodedRowsDoNotRetainTheirFrame(t *testing.T) {
	encoder, decoder, largePayload := newTestEncoder(t), new(frameDecoder), generateRandomBytes(200<<10)
	var retained []*event.Rows
	initialHeap := heaptest.MeasureHeap()
	for range 100 {
		encoder.push(newPayloadPacket(0, 1, []byte("small")), newPayloadPacket(0, 2, largePayload))
		retained = append(retained, mustDecodeFrame(t, decoder, encoder.encodeFrame(uncompressedInput))[0].Rows)
	}
	if growth := heaptest.MeasureHeap() - initialHeap; growth > 5<<20 {
		t.Errorf("%d small batches retain %d bytes", len(retained), growth)
	}
	runtime.KeepAlive(retained)
}

func TestRowcodecOutputOfOneFrameIsLimited(t *testing.T) {
	encoder, decoder, decompressor := newTestEncoder(t), new(frameDecoder), new(decompressor)
	for _, id := range listIDs(40) {
		encoder.push(newRepetitivePacket(id))
	}
	var received []Packet
	concatenated := new(peerpb.Frame)
	for encoder.hasBacklog() {
		frame := encoder.encodeFrame(rowcodecInput)
		received = append(received, mustDecodeFrame(t, decoder, frame)...)
		fragments, err := decompressor.decompress(frame)
		if err != nil {
			t.Fatal(err)
		}
		concatenated.Fragments = append(concatenated.Fragments, fragments...)
	}
	assertPacketIDs(t, received, listIDs(40)...)
	if received[0].Size < 100_000 {
		t.Errorf("Size = %d, expected the decoded size of at least 100000", received[0].Size)
	}
	if _, err := new(frameDecoder).decodeFrame(0, concatenated); !errors.Is(err, errRowcodecLimit) {
		t.Errorf("decoding all messages as one frame returned %v, expected errRowcodecLimit", err)
	}
}

func TestDirectSizeExcludesRelayedPackets(t *testing.T) {
	direct, relayed := newTextPacket(1), newTextPacket(2)
	direct.Route, relayed.Via = direct.Route[:1], []string{"relay"}
	encoder := newTestEncoder(t)
	encoder.push(direct, relayed)
	encoder.encodeFrame(rowcodecInput)
	if encoder.hasBacklog() || encoder.directSize < direct.Size-1 || encoder.directSize > direct.Size {
		t.Errorf("directSize = %d, expected %d for a frame with both packets", encoder.directSize, direct.Size)
	}
}

func FuzzDecodeFrame(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 0))
	for i := range 21 {
		encoder := newTestEncoder(f)
		encoder.push(generateRandomPacket(random, 1), generateRandomPacket(random, 2))
		// Seeds with rowcodec but without zstd let mutations reach the rowcodec decoder.
		input := frameInput{allowed: allowance{all: true}, fragmentSize: 300, compress: i%2 == 0, useRowcodec: i%3 == 0}
		first, _ := proto.Marshal(encoder.encodeFrame(input))
		second, _ := proto.Marshal(encoder.encodeFrame(input))
		f.Add(first, second)
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var decoder frameDecoder
		defer decoder.decompressor.release()
		for _, data := range [][]byte{first, second} {
			frame := new(peerpb.Frame)
			if proto.Unmarshal(data, frame) != nil {
				return
			}
			packets, err := decoder.decodeFrame(0, frame)
			if err != nil {
				return
			}
			for _, packet := range packets {
				if packet.Priority > flashChannel && packet.HasEventsOrLoss() || (packet.GetEvents() != nil) != (packet.Rows != nil) {
					t.Fatalf("accepted envelope %v with rows %v", packet.Envelope, packet.Rows)
				}
				for _, rowIndex := range packet.RowIndexes {
					packet.Rows.At(rowIndex) // must not panic
				}
			}
			decoder.resetOutput()
		}
	})
}
