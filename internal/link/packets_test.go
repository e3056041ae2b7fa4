package link

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/eventtest"
)

// generateRandomBytes returns size incompressible bytes.
func generateRandomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return data
}

// newEventsPacket returns a packet from "origin" through "relay" to "destination".
// In every test packet, id is stored in a field that getPacketIDs reads.
func newEventsPacket(priority event.Priority, id uint64, events ...event.Event) Packet {
	var builder event.Builder
	for i := range events {
		builder.Add(&events[i])
	}
	size, rows := builder.Size(), builder.Finish()
	return Packet{Rows: rows, RowIndexes: rows.All(), Size: size, Envelope: &peerpb.Envelope{
		Origin:   "origin",
		Priority: uint32(priority),
		Route:    []*peerpb.Destination{{Broker: "relay", Transit: true}, {Broker: "destination", Parent: 1}},
		Body:     &peerpb.Envelope_Events{Events: &peerpb.Events{BaseSequence: id}},
	}}
}

func newPayloadPacket(priority event.Priority, id uint64, payload []byte) Packet {
	return newEventsPacket(priority, id, event.Event{Shape: event.ShapeOf("blob"), Payload: payload})
}

// newTextPacket returns a packet with one event whose text differs little from that of other ids.
func newTextPacket(id uint64) Packet {
	return newEventsPacket(0, id, event.New("report", map[string]event.Value{
		"text": event.Text(fmt.Sprint("Bridge at the northern crossing is passable for light vehicles; checked by patrol ", id)),
	}))
}

// newRepetitivePacket returns a packet of about 100 KB that rowcodec encodes in a few bytes.
func newRepetitivePacket(id uint64) Packet {
	e := event.New("report", map[string]event.Value{"text": event.Text(strings.Repeat("x", 1000))})
	return newEventsPacket(0, id, slices.Repeat([]event.Event{e}, 100)...)
}

func newControlPacket(id uint64, body []byte) Packet {
	return Packet{Size: len(body), Envelope: &peerpb.Envelope{Body: &peerpb.Envelope_Control{Control: &peerpb.Control{
		Sequence: id, Body: &peerpb.Control_Message{Message: &peerpb.Message{Body: body}},
	}}}}
}

func newAckPacket(id uint64) Packet {
	return Packet{Envelope: &peerpb.Envelope{Body: &peerpb.Envelope_Ack{Ack: &peerpb.Ack{Control: id}}}}
}

// generateRandomPacket returns a packet for a random channel. An events packet selects a subset of its rows.
func generateRandomPacket(random *rand.Rand, id uint64) Packet {
	switch random.IntN(6) {
	case 0:
		packet := newAckPacket(id)
		packet.Priority = controlChannel // as in a Report about Control messages
		return packet
	case 1:
		return newControlPacket(id, generateRandomBytes(random.IntN(3*maxSmallControlSize)))
	}
	events := make([]event.Event, 1+random.IntN(20))
	for i := range events {
		events[i] = eventtest.GenerateEvent(random)
	}
	packet := newEventsPacket(event.Priority(random.IntN(event.Priorities)), id, events...)
	packet.RowIndexes = nil
	for _, rowIndex := range packet.Rows.All() {
		if random.IntN(3) > 0 {
			packet.RowIndexes = append(packet.RowIndexes, rowIndex)
		}
	}
	return packet
}

func arePacketsEqual(sent, received Packet) bool {
	if !proto.Equal(sent.Envelope, received.Envelope) || len(sent.RowIndexes) != len(received.RowIndexes) {
		return false
	}
	for i, sentIndex := range sent.RowIndexes {
		receivedIndex := received.RowIndexes[i]
		sentShape, sentRow := sent.Rows.At(sentIndex)
		receivedShape, receivedRow := received.Rows.At(receivedIndex)
		if sentShape != receivedShape || !bytes.Equal(sentRow, receivedRow) || sent.Rows.Offset(sentIndex) != received.Rows.Offset(receivedIndex) {
			return false
		}
	}
	return true
}

// listIDs returns 0 to count-1.
func listIDs(count int) []uint64 {
	ids := make([]uint64, count)
	for i := range ids {
		ids[i] = uint64(i)
	}
	return ids
}

func getPacketIDs(packets []Packet) (ids []uint64) {
	for _, p := range packets {
		ids = append(ids, p.GetEvents().GetBaseSequence()+p.GetControl().GetSequence()+p.GetAck().GetControl())
	}
	return ids
}

func assertPacketIDs(t testing.TB, packets []Packet, expected ...uint64) {
	t.Helper()
	if actual := getPacketIDs(packets); !slices.Equal(actual, expected) {
		t.Fatalf("packet ids = %v, expected %v", actual, expected)
	}
}
