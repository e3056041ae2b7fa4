package session

import (
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link/congestion"
)

const (
	// maxLinkCapacity keeps the window well below the size of a link's queue, beyond which the link drops packets.
	maxLinkCapacity = 2 << 20
	// A link's capacity is divided into this many packets, of at most maxCapacityPacketSize bytes each.
	packetsPerLinkCapacity = 8
	maxCapacityPacketSize  = 64 << 10
)

// sendWindow tracks the packets of events that are in flight to one peer. The zero value has none.
type sendWindow struct {
	congestion congestion.Window
	// linkCapacity is a lower bound on the window size. A direct link that compresses knows how many
	// uncompressed bytes it can carry, which the congestion window would need many round trips to learn.
	linkCapacity int
	streams      [event.Priorities]sendStream
}

// sendStream is the packets of one priority.
type sendStream struct {
	inFlight    []sentPacket
	byteCount   int
	timerStart  monotonic.Time // of the retransmission timer
	highestSent uint64         // the highest sequence number ever sent
}

type sentPacket struct {
	lastSequence uint64
	record       congestion.SendRecord
	// The acknowledgement of a retransmission may be for an earlier copy, so it gives no RTT sample.
	isRetransmission bool
}

func (w *sendWindow) size() int {
	return max(w.congestion.Size(), min(w.linkCapacity, maxLinkCapacity))
}

func (w *sendWindow) maxPacketSize() int {
	return max(w.congestion.FragmentSize(), min(w.linkCapacity/packetsPerLinkCapacity, maxCapacityPacketSize))
}

// countBytesInFlight returns the bytes in flight at minPriority and above.
func (w *sendWindow) countBytesInFlight(minPriority int) int {
	byteCount := 0
	for priority := minPriority; priority < len(w.streams); priority++ {
		byteCount += w.streams[priority].byteCount
	}
	return byteCount
}

// recordSend adds a packet that ends at lastSequence. It returns the end of the previous packet in flight, or 0.
func (w *sendWindow) recordSend(now monotonic.Time, priority int, lastSequence uint64, byteCount int) (previousSequence uint64) {
	stream := &w.streams[priority]
	if len(stream.inFlight) == 0 {
		stream.timerStart = now
	} else {
		previousSequence = stream.inFlight[len(stream.inFlight)-1].lastSequence
	}
	stream.inFlight = append(stream.inFlight, sentPacket{lastSequence, w.congestion.RecordSend(now, byteCount), lastSequence <= stream.highestSent})
	stream.byteCount += byteCount
	stream.highestSent = max(stream.highestSent, lastSequence)
	return previousSequence
}

// ack removes the packets that end at or below sequence, and reports whether there were any.
func (w *sendWindow) ack(now monotonic.Time, priority int, sequence uint64) bool {
	stream, count := &w.streams[priority], 0
	for ; count < len(stream.inFlight) && stream.inFlight[count].lastSequence <= sequence; count++ {
		packet := stream.inFlight[count]
		if packet.isRetransmission {
			w.congestion.DiscardSend(packet.record)
		} else {
			w.congestion.RecordAck(now, packet.record)
		}
		stream.byteCount -= packet.record.Bytes()
		stream.timerStart = now
	}
	stream.inFlight = stream.inFlight[count:]
	return count > 0
}

func (w *sendWindow) discardInFlight(priority int) {
	stream := &w.streams[priority]
	for _, packet := range stream.inFlight {
		w.congestion.DiscardSend(packet.record)
	}
	stream.inFlight, stream.byteCount = nil, 0
}

func (w *sendWindow) isOverdue(now monotonic.Time, priority int, timeout time.Duration) bool {
	stream := &w.streams[priority]
	return len(stream.inFlight) > 0 && now-stream.timerStart > timeout
}
