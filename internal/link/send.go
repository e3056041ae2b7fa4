package link

import (
	"bytes"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// SendJob produces one frame in steps, so that the expensive step needs no lock:
// [Link.BeginSend], [SendJob.Encode], [Link.EndSend], transmission, and [SendJob.Release].
//
// A link has one SendJob at a time. Encode reads packets that are still queued, so the caller must
// not hand the packet of an EventDropped to other code between BeginSend and EndSend.
type SendJob struct {
	conn    *connection
	encoder frameEncoder
	input   frameInput
	output  frameOutput
	frame   peerpb.Frame
	buffer  *[]byte // backs frame.Fragments
	err     error
}

// Conn returns the connection on which the frame must be transmitted.
func (j *SendJob) Conn() ConnID { return j.conn.id }

// Encode fragments and compresses the packets. It may run concurrently with calls on the Link.
func (j *SendJob) Encode() {
	j.buffer = getBuffer()
	j.output, j.err = j.encoder.encodeFrame(&j.frame, j.buffer, &j.input)
}

// Release frees the frame that EndSend returned. It may run concurrently with calls on the Link.
func (j *SendJob) Release() {
	putBuffer(j.buffer)
	j.buffer = nil
	j.frame.Reset()
}

// CanSend reports whether BeginSend would return a job.
func (l *Link) CanSend(now monotonic.Time) bool {
	c := l.conn
	switch {
	case c == nil || c.isSending:
		return false
	case c.pendingAckCount > 0 || l.hasData(signalChannel):
		return true
	case !l.hasBacklog():
		return c.needsFinalAck
	}
	allowed := c.computeAllowance(now)
	return allowed.all ||
		allowed.flash && l.hasData(flashChannel) ||
		allowed.smallControl && l.queue.sizes[controlChannel] > 0 && c.partiallySent[controlChannel].Envelope == nil
}

// hasData reports whether channel has anything left to send. The link must have a connection.
func (l *Link) hasData(channel int) bool {
	return l.queue.sizes[channel] > 0 || l.conn.partiallySent[channel].Envelope != nil
}

// hasBacklog reports whether any channel has anything left to send. The link must have a connection.
func (l *Link) hasBacklog() bool { return !l.queue.isEmpty() || l.conn.hasPartiallySentPacket() }

// computeAllowance returns which channels the congestion window allows to send at now.
func (c *connection) computeAllowance(now monotonic.Time) allowance {
	window := &c.window
	return allowance{
		all:   window.CanSend() && window.PacingDelay(now) == 0,
		flash: window.InFlight() < window.Size()+2*window.FragmentSize(),
		// This limit is reached only by a flood of Control messages.
		smallControl: window.InFlight() < 2*window.Size()+16*maxSmallControlSize,
	}
}

// BeginSend starts the next frame. It returns nil if nothing can be sent at now.
func (l *Link) BeginSend(now monotonic.Time) *SendJob {
	if !l.CanSend(now) {
		return nil
	}
	c := l.conn
	c.isSending = true
	input := &c.sendJob.input
	*input = frameInput{
		now:          now,
		allowed:      c.computeAllowance(now),
		fragmentSize: c.window.FragmentSize(),
		compress:     c.shouldCompress(now),
	}
	input.useRowcodec = c.canCompress && c.window.IsLowThroughput(now) && (c.isRadio || c.window.IsCongested(now))
	for channel := range channelCount {
		input.queued[channel] = l.queue.packets[channel].items()
	}
	return &c.sendJob
}

// EndSend records the frame that job encoded as sent, and returns it. The frame is valid until
// job.Release. EndSend returns nil if the frame is empty or the connection has closed.
func (l *Link) EndSend(now monotonic.Time, job *SendJob) *peerpb.Frame {
	c, frame, output := job.conn, &job.frame, job.output
	c.isSending = false
	job.input, job.output = frameInput{}, frameOutput{} // an idle link must not retain packets
	defer job.encoder.resetOutput()
	if c != l.conn {
		job.encoder.stopCompression()
		return nil
	}
	if job.err != nil {
		l.disconnect(now, job.err)
		return nil
	}

	for channel, count := range output.dequeuedCounts {
		l.queue.discard(channel, count)
		c.partiallySent[channel] = job.encoder.partial[channel].packet
	}
	l.events = append(l.events, output.dropEvents...)
	c.isCompressing = job.encoder.compressor.isStarted()

	frame.AckCount = c.pendingAckCount
	c.pendingAckCount = 0
	if c.needsFinalAck && !l.hasBacklog() {
		frame.AckRequired = true
		c.needsFinalAck = false
	}
	if !frame.AckRequired && frame.AckCount == 0 && len(frame.Fragments) == 0 {
		return nil
	}

	size := len(frame.Fragments) + FrameOverhead
	l.bytesSent += uint64(size)
	if frame.AckRequired {
		c.recordSend(now, size, output.completed)
	}
	if output.hasWindowedData && frame.UncompressedSize > 0 {
		c.compressionRatio.record(output.directSize, size)
	}
	return frame
}

// cloneFrame copies a data frame out of the memory of its SendJob.
func cloneFrame(frame *peerpb.Frame) *peerpb.Frame {
	return &peerpb.Frame{
		AckCount:           frame.AckCount,
		AckRequired:        frame.AckRequired,
		Fragments:          bytes.Clone(frame.Fragments),
		UncompressedSize:   frame.UncompressedSize,
		RestartCompression: frame.RestartCompression,
	}
}
