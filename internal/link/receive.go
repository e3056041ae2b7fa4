package link

import (
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// ReceiveJob processes one frame in steps, so that the expensive step needs no lock:
// [Link.BeginReceive], [ReceiveJob.Decode], delivery of the packets, and [Link.EndReceive].
//
// A connection has one ReceiveJob at a time. The frame is acknowledged only after EndReceive,
// so slow delivery applies backpressure to the peer.
type ReceiveJob struct {
	conn         *connection
	decoder      frameDecoder
	frame        *peerpb.Frame
	receivedAt   monotonic.Time
	linkCapacity int
	err          error
}

// Decode returns the packets that the frame completes, or none if it is malformed. The slice is
// valid until EndReceive. Decode may run concurrently with calls on the Link.
func (j *ReceiveJob) Decode() []Packet {
	packets, err := j.decoder.decodeFrame(j.receivedAt, j.frame)
	j.err = err
	for i := range packets {
		packets[i].LinkCapacity = j.linkCapacity
	}
	return packets
}

// HandleFrame processes a frame that arrived on connection id, and emits an EventReceive for each
// packet that it completes. The link takes ownership of frame.
func (l *Link) HandleFrame(now monotonic.Time, id ConnID, frame *peerpb.Frame) {
	job := l.BeginReceive(now, id, frame)
	if job == nil {
		return
	}
	for _, packet := range job.Decode() {
		l.emit(Event{Kind: EventReceive, Packet: packet})
	}
	l.EndReceive(now, job)
}

// BeginReceive processes the handshake or the acknowledgements in a frame that arrived on
// connection id. It returns nil if the frame needs no further steps. The link takes ownership of frame.
func (l *Link) BeginReceive(now monotonic.Time, id ConnID, frame *peerpb.Frame) *ReceiveJob {
	if id != l.connID {
		return nil
	}
	c := l.conn
	if c == nil {
		l.handleHandshakeReply(now, frame)
		return nil
	}
	l.bytesReceived += uint64(len(frame.Fragments) + FrameOverhead)
	if err := c.recordAcks(now, frame.AckCount); err != nil {
		l.disconnect(now, newMalformedFrameError(err))
		return nil
	}
	c.isReceiving = true
	job := &c.receiveJob
	job.frame, job.receivedAt, job.linkCapacity = frame, now, 0
	if c.shouldCompress(now) {
		job.linkCapacity = c.compressionRatio.estimatePacketBytes(c.window.Size())
	}
	return job
}

// EndReceive schedules the acknowledgement of job's frame, or closes the connection if the frame was malformed.
func (l *Link) EndReceive(now monotonic.Time, job *ReceiveJob) {
	c, isAckRequired := job.conn, job.frame.AckRequired
	c.isReceiving = false
	job.frame = nil
	job.decoder.resetOutput()
	switch {
	case c != l.conn:
		job.decoder.decompressor.release()
	case job.err != nil:
		l.disconnect(now, newMalformedFrameError(job.err))
	case l.state == StateDraining && !c.needsFinalAck && c.window.InFlight() == 0:
		l.finishClose()
	default:
		c.lastProgressAt = now
		if isAckRequired {
			c.pendingAckCount++
		}
	}
}

func newMalformedFrameError(cause error) error {
	return transport.Errorf(transport.CodeMalformed, "malformed frame: %v; see link.proto", cause)
}
