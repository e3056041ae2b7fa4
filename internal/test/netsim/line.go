// Package netsim emulates limited bandwidth, latency and outages between programs on the
// loopback interface, in real time, for tests, benchmarks and the demo. It needs no privileges.
//
// A [Line] is one direction of a network link. A [Proxy] forwards the TCP and UDP
// traffic for one address over two lines, one for each direction. As on a real network,
// TCP bytes arrive complete and in order or the connection ends; only datagrams are lost.
package netsim

import (
	"context"
	"sync"
	"time"
)

const (
	// segmentBytes is the TCP payload of one packet.
	segmentBytes = 1448
	// queueBytes is the queue length at which a line blocks TCP senders.
	// It drops datagrams at twice that length.
	queueBytes = 64 << 10
)

// Shape is the traffic shaping of a line. The zero value adds no limit or delay.
type Shape struct {
	// BitsPerSecond is the rate in bits per second, or 0 for no limit.
	BitsPerSecond float64
	// Delay is the one-way delay.
	Delay time.Duration
	// HeaderBytes is the overhead of each packet in bytes. It counts toward the rate and [Line.Bytes].
	HeaderBytes int
}

// Line carries packets in one direction, in FIFO order. Proxies that share a
// line share its rate and its queue.
type Line struct {
	mu             sync.Mutex
	shape          Shape
	idleAt         time.Time     // when the last queued packet will have been transmitted
	unblocked      chan struct{} // nil unless the line is blocked; closed when it is unblocked
	deliveredBytes int64
}

// NewLine returns an unblocked line with the given shape.
func NewLine(shape Shape) *Line { return &Line{shape: shape} }

// SetShape sets the shape for later packets. Queued packets keep their arrival times.
func (l *Line) SetShape(shape Shape) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shape = shape
}

// Block blocks the line: it drops new datagrams, and stalls TCP connections without resetting them.
func (l *Line) Block() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unblocked == nil {
		l.unblocked = make(chan struct{})
	}
}

// Unblock unblocks the line. TCP connections that are still open resume with no data lost.
func (l *Line) Unblock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unblocked != nil {
		close(l.unblocked)
		l.unblocked = nil
	}
}

// Bytes returns the number of bytes that the line has delivered, including headers.
func (l *Line) Bytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.deliveredBytes
}

// packet is a datagram, or a chunk of a TCP stream, in transit on a line.
type packet struct {
	data        []byte
	size        int // in bytes, including headers
	arrivalTime time.Time
}

// computeChunkSize returns how many bytes of a TCP stream to enqueue at once: what the line
// transmits in 2 ms, but at least one segment and at most maxBytes.
func (l *Line) computeChunkSize(maxBytes int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shape.BitsPerSecond == 0 {
		return maxBytes
	}
	return min(max(int(l.shape.BitsPerSecond/8/500), segmentBytes), maxBytes)
}

// enqueue schedules data for transmission. resumeAt is when the queue will have shrunk to queueBytes,
// so that the sender may continue. ok is false for a datagram that the line drops.
func (l *Line) enqueue(data []byte, isDatagram bool) (p packet, resumeAt time.Time, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.idleAt.Before(now) {
		l.idleAt = now
	}
	if isDatagram && (l.unblocked != nil || l.idleAt.Sub(now) > l.computeSerializationTime(2*queueBytes)) {
		return p, now, false
	}
	size := len(data) + (len(data)+segmentBytes-1)/segmentBytes*l.shape.HeaderBytes
	l.idleAt = l.idleAt.Add(l.computeSerializationTime(size))
	return packet{data, size, l.idleAt.Add(l.shape.Delay)}, l.idleAt.Add(-l.computeSerializationTime(queueBytes)), true
}

func (l *Line) computeSerializationTime(byteCount int) time.Duration {
	if l.shape.BitsPerSecond == 0 {
		return 0
	}
	return time.Duration(float64(8*byteCount) / l.shape.BitsPerSecond * float64(time.Second))
}

// waitForArrival waits until p's arrival time has passed and the line is unblocked, and counts p
// as delivered. It returns false if ctx ends first.
func (l *Line) waitForArrival(ctx context.Context, p packet) bool {
	if !sleepUntil(ctx, p.arrivalTime) {
		return false
	}
	l.mu.Lock()
	unblocked := l.unblocked
	l.mu.Unlock()
	if unblocked != nil {
		select {
		case <-unblocked:
		case <-ctx.Done():
			return false
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deliveredBytes += int64(p.size)
	return true
}

// sleepUntil waits until deadline or the end of ctx. It returns false if ctx has ended.
func sleepUntil(ctx context.Context, deadline time.Time) bool {
	if delay := time.Until(deadline); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
