package link

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// The channels of a link. Those up to flashChannel carry the events and loss markers of that priority.
const (
	flashChannel   = event.Priorities - 1
	controlChannel = event.Priorities
	// signalChannel carries Ack, Hello and Report messages. In controlChannel they could wait
	// behind a very large message, which would stall the peer's flash events.
	signalChannel = controlChannel + 1
	channelCount  = signalChannel + 1
)

func selectChannel(packet Packet) int {
	switch {
	case packet.HasEventsOrLoss():
		return int(min(packet.Priority, flashChannel))
	case packet.GetControl() != nil:
		return controlChannel
	}
	return signalChannel
}

// The limits of a sendQueue, in bytes.
const (
	// The event channels share eventQueueLimit, less priorityReserve for each higher priority,
	// so that a flood of routine events leaves capacity for the others.
	eventQueueLimit   = 16 << 20
	priorityReserve   = 1 << 20
	controlQueueLimit = 128 << 20
	signalQueueLimit  = 4 << 20
	// packetOverhead is approximately the memory for a packet's envelope and queue entry.
	packetOverhead = 256
)

type queuedPacket struct {
	Packet
	queuedAt monotonic.Time
}

// trackedEnvelope is the part of a queuedPacket that delay reports need. It does not retain the rows.
type trackedEnvelope struct {
	envelope *peerpb.Envelope
	queuedAt monotonic.Time
}

func (p *queuedPacket) track() trackedEnvelope { return trackedEnvelope{p.Envelope, p.queuedAt} }

// sendQueue holds the unsent packets for one peer, by channel.
type sendQueue struct {
	packets [channelCount]fifo[queuedPacket]
	sizes   [channelCount]int // in bytes, including packetOverhead
}

// push appends packet unless that would exceed its channel's limit, which does not apply to an empty channel.
func (q *sendQueue) push(now monotonic.Time, packet Packet) bool {
	channel := selectChannel(packet)
	used, limit := q.sizes[channel], signalQueueLimit
	switch {
	case channel == controlChannel:
		limit = controlQueueLimit
	case channel <= flashChannel:
		used, limit = 0, eventQueueLimit-(flashChannel-channel)*priorityReserve
		for _, size := range q.sizes[:event.Priorities] {
			used += size
		}
	}
	if q.sizes[channel] > 0 && used+packet.Size > limit || packet.Size > maxMessageSize/2 {
		return false
	}
	q.packets[channel].push(queuedPacket{packet, now})
	q.sizes[channel] += packet.Size + packetOverhead
	return true
}

// discard removes the first count packets of channel.
func (q *sendQueue) discard(channel, count int) {
	packets := q.packets[channel].items()
	for i := range count {
		q.sizes[channel] -= packets[i].Size + packetOverhead
	}
	q.packets[channel].discard(count)
}

func (q *sendQueue) isEmpty() bool { return q.sizes == [channelCount]int{} }
