package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/fieldcast/fieldcast/event"
)

// The broker comparisons publish the same reports repeatedly, each time with a new sequence number.
const (
	maxRoundSize = 4096
	// Reports are uniformly distributed over the map: a square of this side whose southwest corner is 0,0.
	mapSideDegrees = 20
)

// reportAttributeNames lists a report's attributes. "number" holds the sequence number.
var reportAttributeNames = []string{"number", "callsign", "kind", "lat", "lon", "altitude", "speed", "heading"}

// report is one event without its sequence number, encoded for each kind of system.
type report struct {
	lat, lon float64
	values   []event.Value // indexed like reportAttributeNames
	payload  []byte        // 140 bytes, for brokers that treat messages as opaque
}

// getReports returns maxRoundSize deterministic reports, generated on the first call.
var getReports = sync.OnceValue(func() []report {
	random := rand.New(rand.NewPCG(1, 1))
	kinds := []string{"airliner", "heli", "uav", "glider", "cargo", "tanker", "ferry", "tug"}
	generated := make([]report, maxRoundSize)
	for i := range generated {
		r := &generated[i]
		r.lat, r.lon = mapSideDegrees*random.Float64(), mapSideDegrees*random.Float64()
		r.values = []event.Value{
			{}, event.Text(fmt.Sprintf("FC%05d", i)), event.Text(kinds[random.IntN(len(kinds))]),
			event.Number(r.lat), event.Number(r.lon), event.Integer(random.Int64N(12000)),
			event.Number(300 * random.Float64()), event.Number(360 * random.Float64()),
		}
		r.payload = make([]byte, 8, 140)
		r.payload = binary.LittleEndian.AppendUint64(r.payload, math.Float64bits(r.lat))
		r.payload = binary.LittleEndian.AppendUint64(r.payload, math.Float64bits(r.lon))
		r.payload = fmt.Appendf(r.payload, "%-116.116s", fmt.Sprint(r.values[1:]))
	}
	return generated
})

// appendPayload appends r's payload, with sequence, to dst. The sequence and position are at fixed offsets, so that
// reading them costs a baseline's subscriber almost nothing.
func (r *report) appendPayload(dst []byte, sequence int64) []byte {
	return append(binary.LittleEndian.AppendUint64(dst, uint64(sequence)), r.payload[8:]...)
}

func parsePayloadSequence(payload []byte) int64 { return int64(binary.LittleEndian.Uint64(payload)) }

func parsePayloadPosition(payload []byte) (lat, lon float64) {
	return math.Float64frombits(binary.LittleEndian.Uint64(payload[8:])), math.Float64frombits(binary.LittleEndian.Uint64(payload[16:]))
}

// boundingBox is the region that a subscriber filters on. A nil *boundingBox matches every position.
type boundingBox struct{ south, west, north, east float64 }

func (b *boundingBox) contains(lat, lon float64) bool {
	return b == nil || lat >= b.south && lat <= b.north && lon >= b.west && lon <= b.east
}

func (b *boundingBox) formatFilter() string {
	if b == nil {
		return ""
	}
	return fmt.Sprintf("box(%v, %v, %v, %v)", b.south, b.west, b.north, b.east)
}

// generateOnePercentBoxes returns count random boxes that each cover 1% of the map.
func generateOnePercentBoxes(count int) []*boundingBox {
	const side = mapSideDegrees / 10
	random := rand.New(rand.NewPCG(2, 2))
	boxes := make([]*boundingBox, count)
	for i := range boxes {
		south, west := (mapSideDegrees-side)*random.Float64(), (mapSideDegrees-side)*random.Float64()
		boxes[i] = &boundingBox{south, west, south + side, west + side}
	}
	return boxes
}

// makeUnfilteredBoxes returns count nil boxes, for subscribers without a filter.
func makeUnfilteredBoxes(count int) []*boundingBox { return make([]*boundingBox, count) }

// system is a broker or cluster with its client library. Each call to newSender or subscribe opens a new connection,
// which stays open until the run ends. An asynchronous error fails the run.
type system interface {
	newSender(topic string) (sender, error)
	// subscribe returns once the subscription is active. It calls deliver from a single goroutine.
	subscribe(topic string, region *boundingBox, deliver func(message)) error
	servers() []*process
}

// sender publishes reports.
type sender interface {
	send(r *report, sequence int64) error
	// endRound flushes the client library's buffer. For durable publishing, it also waits for every acknowledgement.
	endRound() error
}

// message is a delivered event. It is valid only during the callback that receives it.
type message interface{ sequence() int64 }
