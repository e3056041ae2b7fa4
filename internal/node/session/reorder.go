package session

import (
	"cmp"
	"slices"

	"github.com/fieldcast/fieldcast/internal/link"
)

// A reorder buffer discards packets beyond these limits, and the sender retransmits them.
const (
	maxReorderBytes   = 8 << 20
	maxReorderPackets = 4096
)

// reorderBuffer holds the packets of one priority that arrived before their predecessor. The zero value is empty.
type reorderBuffer struct {
	packets   []link.Packet // by ascending previous sequence number
	byteCount int
}

// getPreviousSequence returns the sequence number that this broker must have received before it accepts packet.
func getPreviousSequence(packet link.Packet) uint64 {
	return packet.GetRoute()[0].GetPreviousSequence()
}

func (b *reorderBuffer) add(packet link.Packet) {
	if len(b.packets) >= maxReorderPackets || b.byteCount >= maxReorderBytes {
		return
	}
	index, _ := slices.BinarySearchFunc(b.packets, getPreviousSequence(packet), func(other link.Packet, previous uint64) int {
		return cmp.Compare(getPreviousSequence(other), previous)
	})
	b.packets = slices.Insert(b.packets, index, packet)
	b.byteCount += packet.Size
}

// pop removes and returns the first packet if its predecessor is at or below receivedSequence.
func (b *reorderBuffer) pop(receivedSequence uint64) (link.Packet, bool) {
	if len(b.packets) == 0 || getPreviousSequence(b.packets[0]) > receivedSequence {
		return link.Packet{}, false
	}
	packet := b.packets[0]
	b.packets[0] = link.Packet{}
	b.packets = b.packets[1:]
	b.byteCount -= packet.Size
	return packet, true
}
