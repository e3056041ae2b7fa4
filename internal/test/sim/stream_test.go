package sim

// This file is a reliable, ordered stream of frames on top of the medium. It stands in for gRPC over
// TLS and TCP. It has selective acknowledgements and slow start, and repairs loss only after a
// timeout. It has no fast retransmit, congestion avoidance or keepalive.

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

const (
	segmentHeaderBytes = 52 // IPv4, and TCP with timestamps
	frameHeaderBytes   = 36 // gRPC, HTTP/2 and TLS

	// The limits of a socket's congestion window, in segments.
	initialWindow = 10
	maxWindow     = 128

	// The retransmission timeout (RTO) follows RFC 6298, with Linux's limits.
	initialRTO = time.Second
	minRTO     = 200 * time.Millisecond
	maxRTO     = 120 * time.Second
	// maxTimeouts is the number of consecutive timeouts after which a connection fails.
	maxTimeouts = 15
)

// setupMessageSizes lists the messages that open a connection, alternately from the dialer and
// the listener: SYN, SYN-ACK, and the three flights of a mutual TLS 1.3 handshake.
var setupMessageSizes = [...]int{1, 1, 1500, 2200, 900}

var (
	errConnectionReset    = transport.Errorf(transport.CodeUnavailable, "connection reset by peer")
	errConnectionTimedOut = transport.Errorf(transport.CodeUnavailable, "connection timed out")
	errClosedByPeer       = transport.Errorf(transport.CodeClosed, "the peer closed the connection")
)

type socketState int

const (
	socketListening socketState = iota // the listener's end, before the first segment arrives
	socketOpen
	socketClosing // closed by its owner, but still sending what was written before
	socketClosed
)

// socket is one end of a connection.
type socket struct {
	path  *path // from the local broker to the remote one
	peer  *socket
	state socketState
	socketHandler

	// The sending half.
	segments      []*segment // from the oldest unacknowledged one
	nextSequence  int
	inFlightCount int
	window        int

	smoothedRTT, rttVariation time.Duration
	timeoutCount              int           // since the last acknowledgement of a new segment
	retransmitAt              time.Duration // 0 if nothing is unacknowledged
	retransmitTimer           timer

	// The receiving half.
	pendingAck   acknowledgement
	ackDue       bool
	earlyArrived map[int]*segment // by sequence, waiting for an earlier segment
}

// socketHandler is how a socket calls its owner. No call follows onDisconnect or [socket.close].
type socketHandler struct {
	onConnect    func() // only at the dialer
	onFrame      func(frame *peerpb.Frame, writtenAt time.Duration)
	onDisconnect func(err error)
}

// message is one write: a frame, the reason for closing, or else a step of the connection setup.
type message struct {
	frame       *peerpb.Frame
	closeReason error
	setupIndex  int // in setupMessageSizes
	writtenAt   time.Duration
}

// segment is the part of a stream that one datagram carries.
type segment struct {
	sequence int
	size     int       // without the header
	messages []message // those whose last byte is in this segment
	state    segmentState
}

type segmentState int

const (
	segmentUnsent segmentState = iota
	segmentInFlight
	segmentLost // presumed so after a timeout
	segmentAcknowledged
)

// acknowledgement is in the header of every segment.
type acknowledgement struct {
	nextSequence int           // every earlier segment has arrived
	lastSequence int           // the segment that arrived most recently, or -1
	lastSentAt   time.Duration // when that copy of it was sent
}

func newSocket(from, to *broker) *socket {
	s := &socket{path: from.medium.getPath(from, to), window: initialWindow, pendingAck: acknowledgement{lastSequence: -1}}
	s.retransmitTimer = timer{scheduler: from.scheduler, callback: s.checkTimeout}
	return s
}

// dialSocket starts to open a connection from b to listener.
func (b *broker) dialSocket(listener *broker, handler socketHandler) *socket {
	s := newSocket(b, listener)
	s.peer = newSocket(listener, b)
	s.peer.peer = s
	s.open(handler)
	s.writeMessage(message{}, setupMessageSizes[0])
	s.flush()
	return s
}

// owner returns the broker at this end.
func (s *socket) owner() *broker { return s.path.from }

func (s *socket) open(handler socketHandler) {
	b := s.owner()
	s.state, s.socketHandler = socketOpen, handler
	b.sockets = append(b.sockets, s)
}

// writeFrame appends frame to the stream, and returns its encoded size. Call flush to send it.
func (s *socket) writeFrame(frame *peerpb.Frame) (size int) {
	size = proto.Size(frame)
	s.writeMessage(message{frame: frame}, size+frameHeaderBytes)
	return size
}

// writeMessage cuts size bytes into segments. It fills the last segment first, unless that has been sent.
func (s *socket) writeMessage(m message, size int) {
	if s.state != socketOpen {
		return
	}
	maxSegmentSize := s.path.channel.mtu - segmentHeaderBytes
	var last *segment
	if len(s.segments) > 0 {
		last = s.segments[len(s.segments)-1]
	}
	for size > 0 {
		if last == nil || last.state != segmentUnsent || last.size == maxSegmentSize {
			last = &segment{sequence: s.nextSequence}
			s.nextSequence++
			s.segments = append(s.segments, last)
		}
		added := min(size, maxSegmentSize-last.size)
		last.size += added
		size -= added
	}
	m.writtenAt = s.owner().now
	last.messages = append(last.messages, m)
}

// close ends the connection after what has been written. The other end receives reason if that is a *transport.Error.
func (s *socket) close(reason error) {
	if s.state != socketOpen {
		return
	}
	if s.pendingAck.nextSequence == 0 {
		s.release() // the dial has had no response
		return
	}
	if transport.CodeOf(reason) == 0 {
		reason = errClosedByPeer
	}
	s.writeMessage(message{closeReason: reason}, frameHeaderBytes)
	s.state = socketClosing
	s.flush()
}

// release discards the socket's state, and notifies neither end.
func (s *socket) release() {
	b := s.owner()
	b.sockets = slices.DeleteFunc(b.sockets, func(other *socket) bool { return other == s })
	s.state, s.socketHandler = socketClosed, socketHandler{}
	s.segments, s.earlyArrived, s.retransmitAt = nil, nil, 0
}

// fail releases the socket, and reports err to its owner unless that has closed it.
func (s *socket) fail(err error) {
	wasOpen, onDisconnect := s.state == socketOpen, s.onDisconnect
	s.release()
	if wasOpen {
		onDisconnect(err)
	}
}

// sendReset makes the other end fail, if the datagram arrives.
func (s *socket) sendReset() {
	s.owner().medium.sendDatagram(s.path, segmentHeaderBytes, func() { s.peer.fail(errConnectionReset) })
}

// flush sends the segments that the congestion window allows, and any acknowledgement that is due.
func (s *socket) flush() {
	if s.state == socketClosed {
		return
	}
	for _, seg := range s.segments[:min(len(s.segments), maxWindow)] {
		if s.inFlightCount >= s.window {
			break
		}
		if seg.state == segmentUnsent || seg.state == segmentLost {
			seg.state = segmentInFlight
			s.inFlightCount++
			s.sendSegment(seg)
		}
	}
	if s.ackDue {
		s.sendSegment(nil)
	}
	if len(s.segments) > 0 && s.retransmitAt == 0 {
		s.retransmitAt = s.owner().now + s.computeRTO()
		s.retransmitTimer.fireBy(s.retransmitAt)
	}
}

// sendSegment sends the pending acknowledgement with seg, which may be nil.
func (s *socket) sendSegment(seg *segment) {
	size, ack, now := segmentHeaderBytes, s.pendingAck, s.owner().now
	if seg != nil {
		size += seg.size
	}
	s.ackDue = false
	s.owner().medium.sendDatagram(s.path, size, func() { s.peer.receiveSegment(seg, now, ack) })
}

func (s *socket) computeRTO() time.Duration {
	rto := initialRTO
	if s.smoothedRTT > 0 {
		rto = s.smoothedRTT + max(4*s.rttVariation, minRTO)
	}
	return min(rto<<s.timeoutCount, maxRTO)
}

// checkTimeout presumes every segment in flight lost once retransmitAt has passed, and restarts from a window of one.
func (s *socket) checkTimeout() {
	switch {
	case s.retransmitAt == 0:
	case s.owner().now < s.retransmitAt:
		s.retransmitTimer.fireBy(s.retransmitAt)
	case s.timeoutCount == maxTimeouts:
		s.fail(errConnectionTimedOut)
	default:
		for _, seg := range s.segments {
			if seg.state == segmentInFlight {
				seg.state = segmentLost
			}
		}
		s.timeoutCount++
		s.inFlightCount, s.window, s.retransmitAt = 0, 1, 0
		s.flush()
	}
}

// receiveSegment handles a datagram that the other end sent at sentAt. seg is nil if it has only an acknowledgement.
func (s *socket) receiveSegment(seg *segment, sentAt time.Duration, ack acknowledgement) {
	b := s.owner()
	if s.state == socketListening && b.isRunning() {
		s.open(b.newInboundHandler(s))
	}
	if s.state == socketListening || s.state == socketClosed {
		if !b.poweredOff {
			s.sendReset()
		}
		return
	}
	s.handleAck(ack)
	if seg != nil {
		s.pendingAck.lastSequence, s.pendingAck.lastSentAt, s.ackDue = seg.sequence, sentAt, true
		s.reassemble(seg)
	}
	s.flush()
	if s.state == socketClosing && len(s.segments) == 0 {
		s.release()
	}
}

func (s *socket) handleAck(ack acknowledgement) {
	for _, seg := range s.segments {
		if seg.sequence >= ack.nextSequence && seg.sequence > ack.lastSequence {
			break
		}
		if seg.state == segmentAcknowledged || seg.sequence >= ack.nextSequence && seg.sequence != ack.lastSequence {
			continue
		}
		if seg.sequence == ack.lastSequence {
			s.recordRTT(s.owner().now - ack.lastSentAt)
		}
		if seg.state == segmentInFlight {
			s.inFlightCount--
		}
		seg.state = segmentAcknowledged
		s.window, s.timeoutCount = min(s.window+1, maxWindow), 0
	}
	for len(s.segments) > 0 && s.segments[0].state == segmentAcknowledged {
		s.segments, s.retransmitAt = s.segments[1:], 0
	}
}

func (s *socket) recordRTT(sample time.Duration) {
	if s.smoothedRTT == 0 {
		s.smoothedRTT, s.rttVariation = max(sample, 1), sample/2
		return
	}
	s.rttVariation += ((sample - s.smoothedRTT).Abs() - s.rttVariation) / 4
	s.smoothedRTT += (sample - s.smoothedRTT) / 8
}

// reassemble handles the messages of seg and of the segments that waited for it, or keeps seg if it is early.
func (s *socket) reassemble(seg *segment) {
	if seg.sequence > s.pendingAck.nextSequence {
		if s.earlyArrived == nil {
			s.earlyArrived = map[int]*segment{}
		}
		s.earlyArrived[seg.sequence] = seg
	}
	for seg != nil && seg.sequence == s.pendingAck.nextSequence {
		s.pendingAck.nextSequence++
		for _, m := range seg.messages {
			s.handleMessage(m)
		}
		delete(s.earlyArrived, seg.sequence)
		seg = s.earlyArrived[seg.sequence+1]
	}
}

func (s *socket) handleMessage(m message) {
	const lastSetupIndex = len(setupMessageSizes) - 1
	switch {
	case s.state != socketOpen:
	case m.frame != nil:
		s.onFrame(m.frame, m.writtenAt)
	case m.closeReason != nil:
		s.sendSegment(nil)
		s.fail(m.closeReason)
	case m.setupIndex < lastSetupIndex:
		next := m.setupIndex + 1
		s.writeMessage(message{setupIndex: next}, setupMessageSizes[next])
		if next == lastSetupIndex {
			s.onConnect()
		}
	}
}
