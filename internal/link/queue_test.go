package link

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSendQueueIsBoundedAndReservesCapacityForUrgentPackets(t *testing.T) {
	var queue sendQueue
	routine, routineCount := newPayloadPacket(0, 1, generateRandomBytes(64<<10)), 0
	for queue.push(0, routine) {
		routineCount++
		if routineCount*routine.Size > eventQueueLimit {
			t.Fatal("the queue exceeds eventQueueLimit")
		}
	}
	for _, packet := range []Packet{newPayloadPacket(flashChannel, 1, generateRandomBytes(64<<10)), newControlPacket(1, nil), newAckPacket(1)} {
		for range 2 { // the limit does not apply to the first packet of a channel
			if !queue.push(0, packet) {
				t.Errorf("channel %d rejects a packet while routine events fill the queue", selectChannel(packet))
			}
		}
	}
	queue.discard(0, 1)
	if !queue.push(0, newPayloadPacket(1, 1, nil)) {
		t.Error("priority 1 rejects a packet")
	}
	packetCount := 0
	for channel := range channelCount {
		count := len(queue.packets[channel].items())
		queue.discard(channel, count)
		packetCount += count
	}
	if packetCount != routineCount+6 || !queue.isEmpty() {
		t.Errorf("discarded %d packets, leaving sizes %v; expected %d and zeros", packetCount, queue.sizes, routineCount+6)
	}
}

func TestFIFOMatchesSliceAndPushPreservesItems(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var queue fifo[int]
	var expected []int
	for step := range 2000 {
		snapshot, expectedSnapshot := queue.items(), slices.Clone(expected)
		for range random.IntN(20) {
			item := random.Int()
			queue.push(item)
			expected = append(expected, item)
		}
		if !slices.Equal(snapshot, expectedSnapshot) {
			t.Fatalf("step %d: push modified the slice that items returned", step)
		}
		count := random.IntN(min(len(expected), 20) + 1)
		queue.discard(count)
		expected = expected[count:]
		if !slices.Equal(queue.items(), expected) {
			t.Fatalf("step %d: items = %v, expected %v", step, queue.items(), expected)
		}
	}
}
