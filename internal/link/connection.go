package link

import (
	"fmt"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link/congestion"
)

// FrameOverhead is approximately the number of bytes that a transport adds to a frame's fragments.
const FrameOverhead = 20

// silenceRTTs is the number of smoothed RTTs that are added to the silence timeout.
const silenceRTTs = 4

// connection is the state of one established connection: flow control, failure detection and codecs.
type connection struct {
	id             ConnID
	establishedAt  monotonic.Time
	isRadio        bool // either end has the radio profile
	canCompress    bool
	silenceTimeout time.Duration

	window         congestion.Window
	unackedFrames  fifo[sentFrame]
	unackedPackets fifo[trackedEnvelope] // the packets whose last fragments are in unackedFrames
	// partiallySent is, for each channel, the packet that has left the queue but has fragments unsent.
	partiallySent [channelCount]queuedPacket
	// pendingAckCount is the number of received frames that are processed but not yet acknowledged.
	pendingAckCount uint32
	// lastProgressAt is when the last frame was processed, or when the wait for an acknowledgement began.
	lastProgressAt monotonic.Time
	// needsFinalAck is set by Close, until a frame is sent whose acknowledgement confirms all earlier ones.
	needsFinalAck bool

	isCompressing    bool // a zstd stream is open
	compressionRatio compressionRatio

	// While isSending or isReceiving is true, the caller owns the corresponding job and the codecs in it.
	isSending, isReceiving bool
	sendJob                SendJob
	receiveJob             ReceiveJob
}

// sentFrame is a frame that awaits acknowledgement.
type sentFrame struct {
	record      congestion.SendRecord
	packetCount int // its entries in unackedPackets
}

func newConnection(endpoint *Endpoint, id ConnID, now monotonic.Time, isPeerRadio bool) *connection {
	c := &connection{
		id:             id,
		establishedAt:  now,
		isRadio:        endpoint.config.Radio || isPeerRadio,
		canCompress:    !endpoint.config.DisableCompression,
		silenceTimeout: lanTimeouts.silence,
	}
	if c.isRadio {
		c.silenceTimeout = radioTimeouts.silence
	}
	c.sendJob.conn, c.receiveJob.conn = c, c
	c.sendJob.encoder.rows.endpoint = endpoint
	return c
}

// isSlow reports whether the path is configured or measured to be slow.
func (c *connection) isSlow() bool { return c.isRadio || c.window.IsSlow() }

// shouldCompress reports whether bandwidth is currently scarcer than CPU time.
func (c *connection) shouldCompress(now monotonic.Time) bool {
	return c.canCompress && (c.isSlow() || c.window.IsSaturated(now))
}

func (c *connection) hasPartiallySentPacket() bool {
	for channel := range c.partiallySent {
		if c.partiallySent[channel].Envelope != nil {
			return true
		}
	}
	return false
}

// computeSilenceDeadline returns when the connection fails unless a frame arrives, or 0 for never.
// While the caller processes a frame it reads no others, so silence then says nothing about the peer.
func (c *connection) computeSilenceDeadline() monotonic.Time {
	if c.window.InFlight() == 0 || c.isReceiving {
		return 0
	}
	return c.lastProgressAt + c.silenceTimeout + silenceRTTs*c.window.SmoothedRTT()
}

// recordSend adds a frame of size bytes, which completes the given packets, to the data in flight.
func (c *connection) recordSend(now monotonic.Time, size int, completed []trackedEnvelope) {
	if c.window.InFlight() == 0 {
		c.lastProgressAt = now
	}
	c.unackedFrames.push(sentFrame{record: c.window.RecordSend(now, size), packetCount: len(completed)})
	for _, envelope := range completed {
		c.unackedPackets.push(envelope)
	}
}

// recordAcks removes the oldest ackCount frames from the data in flight.
func (c *connection) recordAcks(now monotonic.Time, ackCount uint32) error {
	frames := c.unackedFrames.items()
	if int64(ackCount) > int64(len(frames)) {
		return fmt.Errorf("ack_count is %d, but only %d frames are unacknowledged", ackCount, len(frames))
	}
	for _, frame := range frames[:ackCount] {
		c.window.RecordAck(now, frame.record)
		c.unackedPackets.discard(frame.packetCount)
	}
	c.unackedFrames.discard(int(ackCount))
	return nil
}

// releaseIdleCodecs returns the zstd state of a closed connection to its pools.
// EndSend and EndReceive release the state that a job is still using.
func (c *connection) releaseIdleCodecs() {
	if !c.isSending {
		c.sendJob.encoder.stopCompression()
	}
	if !c.isReceiving {
		c.receiveJob.decoder.decompressor.release()
	}
}
