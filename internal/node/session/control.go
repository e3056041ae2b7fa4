package session

import (
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// controlStream numbers, retransmits and orders the control messages of one session, in both directions.
// The zero value is the start of a session.
type controlStream struct {
	unacked       []*peerpb.Control
	inFlightCount int            // the first that many of unacked have been sent
	lastSequence  uint64         // of the last message that was pushed
	timerStart    monotonic.Time // of the retransmission timer

	received uint64 // the sequence number of the last message that was accepted
}

func (c *controlStream) push(message *peerpb.Control) {
	c.lastSequence++
	message.Sequence = c.lastSequence
	c.unacked = append(c.unacked, message)
}

// takeUnsent returns the messages that are not in flight, and marks them as in flight.
func (c *controlStream) takeUnsent(now monotonic.Time) []*peerpb.Control {
	if c.inFlightCount == 0 {
		c.timerStart = now
	}
	unsent := c.unacked[c.inFlightCount:]
	c.inFlightCount = len(c.unacked)
	return unsent
}

// ack deletes the messages up to sequence, and reports whether there were any.
func (c *controlStream) ack(now monotonic.Time, sequence uint64) bool {
	count := 0
	for ; count < len(c.unacked) && c.unacked[count].GetSequence() <= sequence; count++ {
		c.unacked[count], c.timerStart = nil, now
	}
	c.unacked, c.inFlightCount = c.unacked[count:], max(c.inFlightCount-count, 0)
	return count > 0
}

// accept reports whether a received message is the next in order, and if so counts it.
func (c *controlStream) accept(message *peerpb.Control) bool {
	if message.GetSequence() != c.received+1 {
		return false
	}
	c.received++
	return true
}

// rewind marks all unacknowledged messages as unsent.
func (c *controlStream) rewind() { c.inFlightCount = 0 }

func (c *controlStream) isOverdue(now monotonic.Time, timeout time.Duration) bool {
	return c.inFlightCount > 0 && now-c.timerStart > timeout
}
