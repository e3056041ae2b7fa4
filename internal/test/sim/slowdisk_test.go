package sim

import (
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// A backlog builds up on disk, at the origin during a partition or at the subscriber's broker while the client is away.
// While it drains, flash events for the same subscription take less time than a single disk read.
func TestBacklogOnSlowDiskDoesNotDelayFlashEvents(t *testing.T) {
	const readDelay = 200 * time.Millisecond
	for name, setOutage := range map[string]func(s *script, sub *subscriber, isOut bool){
		"at the origin": func(s *script, _ *subscriber, isOut bool) { s.medium.getPath(s.origin, s.remote).blocked = isOut },
		"at the destination": func(_ *script, sub *subscriber, isOut bool) {
			if isOut {
				sub.disconnect(false)
			} else {
				sub.connect()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := startScript(t, brokerOptions{})
			s.origin.readDelay, s.remote.readDelay = readDelay, readDelay
			sub := s.subscribe(s.remote, &pb.SubscribeRequest{Durable: "d"}, 0, 100)
			s.sendFirstEvent(s.publisher, sub)

			setOutage(s, sub, true)
			var backlog []*modelEvent
			for range 300 {
				backlog = append(backlog, s.publishPayloads(1, event.Routine)...)
				s.runFor(50 * time.Millisecond)
			}
			s.runFor(3 * time.Second) // until all are spilled
			setOutage(s, sub, false)
			s.waitForDelivery(sub, backlog[:1])

			for range 20 {
				expectBetween(t, "flash latency", s.waitForDelivery(sub, s.publishPayloads(1, event.Flash)), 0, readDelay-1)
				s.runFor(s.randomDuration(time.Second))
			}
			if sub.hasReceived(backlog[len(backlog)-1]) {
				t.Fatal("the backlog was drained before the last flash event, so the disk was not slow")
			}
			s.waitForDelivery(sub, backlog)
		})
	}
}
