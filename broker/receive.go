package broker

import (
	"context"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/node"
)

// linkHandler passes the output of the links to the node. It implements driver.Handler.
type linkHandler struct{ *Broker }

// HandlePackets matches each packet outside the lock, and then gives it to the node.
func (b linkHandler) HandlePackets(neighbor string, packets []link.Packet) {
	matcher := b.matchers.Get().(*node.Matcher)
	defer b.matchers.Put(matcher)
	for _, packet := range packets {
		matchStart := time.Now()
		matches := matcher.MatchPacket(packet, 0) // receivedSequence is 0 because reading it requires b.mu; Receive skips the duplicate rows
		if packet.Rows != nil {
			b.config.Telemetry.RecordMatch(len(packet.RowIndexes), matches.CandidateCount, time.Since(matchStart))
			if len(packet.Route) > 1 {
				b.recordSpans("relay", packet.Rows, packet.RowIndexes)
			}
		}
		b.mu.Lock()
		if packet.Rows != nil {
			b.waitForCapacity(context.Background())
		}
		now := b.now()
		b.node.Receive(now, neighbor, matches)
		b.applyEffects(now)
		b.mu.Unlock()
	}
}

func (b linkHandler) HandleLinkUp(neighbor string) {
	b.callNode(func(now monotonic.Time) { b.node.HandleLinkUp(now, neighbor) })
}

func (b linkHandler) HandleLinkDown(neighbor string) {
	b.callNode(func(now monotonic.Time) { b.node.HandleLinkDown(now, neighbor) })
}

func (b linkHandler) HandleDroppedPacket(packet link.Packet) {
	b.callNode(func(now monotonic.Time) { b.node.HandleDropped(now, packet) })
}
