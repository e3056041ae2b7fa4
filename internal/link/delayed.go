package link

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

const (
	// delayThreshold, plus the minimum RTT, is how long a packet is on a link before it counts as delayed.
	// With a larger value, an origin would time out between one relay's reports and the next relay's.
	delayThreshold = 200 * time.Millisecond
	// slowProgressTimeout, plus two RTTs, is how recently a slow link must have received a frame
	// to count as making progress.
	slowProgressTimeout = time.Second
)

// DelayedFlow reports that packets from Origin to Brokers are queued or unacknowledged on a link that is
// still making progress. They are late but not lost, so Origin need not retransmit them.
type DelayedFlow struct {
	Origin string
	// Priority is the packets' priority, or event.Priorities for Control messages.
	Priority uint32
	// Destinations lists the brokers that the packets are for, sorted. It omits brokers that only forward the packets.
	Destinations []string
}

type flowKey struct {
	origin  string
	channel int
}

// DelayedFlowSet merges the delayed flows of several links. The zero value is an empty set.
type DelayedFlowSet struct {
	destinations map[flowKey]map[string]bool
}

// AddLink adds the flows that are delayed on l at now.
func (s *DelayedFlowSet) AddLink(now monotonic.Time, l *Link) {
	c := l.conn
	if c == nil || !c.isMakingProgress(now) {
		return
	}
	cutoff := now - c.window.MinRTT() - delayThreshold
	for _, unacked := range c.unackedPackets.items() {
		if unacked.queuedAt < cutoff {
			s.addEnvelope(unacked.envelope)
		}
	}
	for channel := range signalChannel {
		if partial := &c.partiallySent[channel]; partial.Envelope != nil && partial.queuedAt < cutoff {
			s.addEnvelope(partial.Envelope)
		}
		for _, queued := range l.queue.packets[channel].items() {
			if queued.queuedAt >= cutoff {
				break
			}
			s.addEnvelope(queued.Envelope)
		}
	}
}

func (s *DelayedFlowSet) addEnvelope(envelope *peerpb.Envelope) {
	if s.destinations == nil {
		s.destinations = map[flowKey]map[string]bool{}
	}
	key := flowKey{envelope.Origin, selectChannel(Packet{Envelope: envelope})}
	if s.destinations[key] == nil {
		s.destinations[key] = map[string]bool{}
	}
	for _, destination := range envelope.Route {
		if !destination.Transit {
			s.destinations[key][destination.Broker] = true
		}
	}
}

// List returns the flows, sorted by origin and priority.
func (s *DelayedFlowSet) List() []DelayedFlow {
	var flows []DelayedFlow
	for key, brokers := range s.destinations {
		flows = append(flows, DelayedFlow{Origin: key.origin, Priority: uint32(key.channel), Destinations: slices.Sorted(maps.Keys(brokers))})
	}
	slices.SortFunc(flows, func(a, b DelayedFlow) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Priority, b.Priority))
	})
	return flows
}

// isMakingProgress reports whether a frame arrived recently, or none is expected. On a fast path the
// timeout is so short that packets for an unresponsive relay stop qualifying before they count as delayed.
func (c *connection) isMakingProgress(now monotonic.Time) bool {
	timeout := delayThreshold + c.window.SmoothedRTT()
	if c.isSlow() {
		timeout = slowProgressTimeout + 2*c.window.SmoothedRTT()
	}
	return c.window.InFlight() == 0 || now-c.lastProgressAt <= timeout
}
