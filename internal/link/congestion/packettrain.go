package congestion

import "time"

// minTrainDuration is how long a packet train must last for its rate to be trusted.
const minTrainDuration = targetQueueDelay / 4

// packetTrain estimates a path's rate without filling the path. Sends that queued one behind another
// are acknowledged as far apart as the path takes to transmit them. Sends that did not queue are
// ignored, because a traffic shaper may have passed them as a burst.
type packetTrain struct {
	firstAckAt, lastAckAt time.Duration // lastAckAt is 0 if no train is in progress
	bytes                 int           // of the sends after the first
}

// recordAck adds a send that was acknowledged at now after queueing for queueDelay. It returns the train's
// rate in bytes per second if the train is long enough and began while send was in flight, and otherwise 0.
func (t *packetTrain) recordAck(now time.Duration, send SendRecord, queueDelay time.Duration) (rate float64) {
	switch {
	case queueDelay < emptyQueueDelay:
		*t = packetTrain{}
	case t.lastAckAt == 0 || now-t.lastAckAt > queueDelay: // it did not queue behind the previous send
		*t = packetTrain{firstAckAt: now, lastAckAt: now}
	default:
		t.lastAckAt = now
		t.bytes += send.bytes
		if duration := now - t.firstAckAt; duration >= minTrainDuration && t.firstAckAt > send.sentAt {
			return float64(t.bytes) / duration.Seconds()
		}
	}
	return 0
}
