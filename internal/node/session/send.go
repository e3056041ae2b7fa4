package session

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// EnvelopeOverhead estimates the bytes that an envelope adds to its rows.
const EnvelopeOverhead = 48

// CanSend reports whether the send window has space for a packet at a priority.
func (s *Session) CanSend(priority int) bool { return s.BytesInFlight(priority) < s.WindowSize() }

// BytesInFlight returns the unacknowledged bytes that count against the window at a priority: its own, and those of higher priorities.
func (s *Session) BytesInFlight(priority int) int { return s.window.countBytesInFlight(priority) }

// WindowSize returns how many bytes may be in flight.
func (s *Session) WindowSize() int { return s.window.size() }

// MaxPacketSize returns how many bytes of rows to put in one packet.
func (s *Session) MaxPacketSize() int { return s.window.maxPacketSize() }

// IsIdle reports whether no packet is in flight at a priority.
func (s *Session) IsIdle(priority int) bool { return len(s.window.streams[priority].inFlight) == 0 }

// WasSent reports whether a sequence number is at or below one that this incarnation has sent at a priority.
func (s *Session) WasSent(priority int, sequence uint64) bool {
	return sequence <= s.window.streams[priority].highestSent
}

// IsSlow reports whether the path has a low rate and is queueing. A short pause of a fast path does not count.
func (s *Session) IsSlow() bool {
	return s.window.congestion.IsSlow() && s.window.congestion.SmoothedRTT() > 200*time.Millisecond
}

// RecordSend marks the first unsent segment of the outbox as in flight. It returns the peer's entry
// for the route of the packet, which the caller must send.
func (s *Session) RecordSend(now monotonic.Time, priority int, segment outbox.Segment, byteCount int) *peerpb.Destination {
	if s.WasSent(priority, segment.LastSequence) {
		s.manager.retransmittedRowCount += uint64(len(segment.RowIndexes))
	}
	s.outbox.MarkSent(priority, segment.LastSequence)
	destination := s.newDestination()
	destination.InterestVersion = segment.InterestVersion
	destination.PreviousSequence = s.window.recordSend(now, priority, segment.LastSequence, byteCount)
	return destination
}

// SendLoss sends a loss marker, which must cover the next sequence numbers at its priority.
func (s *Session) SendLoss(now monotonic.Time, priority int, marker *peerpb.Loss) {
	size := EnvelopeOverhead + 8*len(marker.GetCounts()) + 16*len(marker.GetTypes())
	destination := s.newDestination()
	destination.PreviousSequence = s.window.recordSend(now, priority, marker.GetLastSequence(), size)
	s.manager.config.Router.SendTo(s.path.NextHop(), destination, link.Packet{
		Envelope: &peerpb.Envelope{Priority: uint32(priority), Body: &peerpb.Envelope_Loss{Loss: marker}}, Size: size,
	})
}

// ReleaseSkipped deletes the outbox entries that were marked as sent without a packet, for example because no row matched.
// No acknowledgement will cover them, so they are deleted once nothing earlier is in flight.
func (s *Session) ReleaseSkipped(priority int) {
	if position := s.outbox.Position(priority); position.Acked < position.Sent && s.IsIdle(priority) {
		s.outbox.Ack(priority, position.Sent)
	}
}

// HasUnackedBelow reports whether the outbox may have an unacknowledged entry with a sequence number below sequence.
func (s *Session) HasUnackedBelow(sequence uint64) bool {
	for priority := range event.Priorities {
		if position := s.outbox.Position(priority); position.Acked < position.Last && position.Acked < sequence {
			return !s.IsForgotten()
		}
	}
	return false
}

// QueueControl adds a message to the control stream. It is lost if either broker restarts before it arrives.
func (s *Session) QueueControl(message *peerpb.Control) {
	s.control.push(message)
	s.Activate()
}

// SendControl sends the queued control messages that are not in flight. The peer must be reachable.
func (s *Session) SendControl(now monotonic.Time) {
	for _, message := range s.control.takeUnsent(now) {
		s.sendThrough(s.path.NextHop(), link.Packet{
			Envelope: &peerpb.Envelope{Body: &peerpb.Envelope_Control{Control: message}}, Size: proto.Size(message),
		})
	}
}

// SendAck sends an acknowledgement if one is due.
func (s *Session) SendAck() {
	if !s.isAckDue {
		return
	}
	s.isAckDue = false
	sequences := slices.Clone(s.ackableSequences[:])
	for len(sequences) > 0 && sequences[len(sequences)-1] == 0 {
		sequences = sequences[:len(sequences)-1]
	}
	ack := &peerpb.Ack{Sequences: sequences, Control: s.control.received}
	s.sendThrough(s.ackNeighbor, link.Packet{Envelope: &peerpb.Envelope{Body: &peerpb.Envelope_Ack{Ack: ack}}})
}

// CheckTimeouts marks for retransmission whatever has waited too long for an acknowledgement.
// A second consecutive timeout disconnects the peer.
func (s *Session) CheckTimeouts(now monotonic.Time) {
	timeout := s.computeAckTimeout()
	hasTimedOut := s.control.isOverdue(now, timeout)
	if hasTimedOut {
		s.control.rewind()
	}
	for priority := range event.Priorities {
		if s.window.isOverdue(now, priority, timeout) {
			hasTimedOut = true
			s.path.RecordLoss(now)
			s.rewind(priority)
		}
	}
	if hasTimedOut && s.path.RecordTimeout() {
		s.disconnect(now)
	}
	if hasTimedOut || s.path.State() != mesh.PathDirect || !s.outbox.IsEmpty() {
		s.Activate()
	}
}

func (s *Session) computeAckTimeout() time.Duration {
	return s.path.ComputeAckTimeout(s.window.congestion.SmoothedRTT())
}

// rewind treats the packets in flight at a priority as lost, so that their events are sent again.
func (s *Session) rewind(priority int) {
	s.window.discardInFlight(priority)
	s.outbox.Rewind(priority)
}

func (s *Session) handleAck(now monotonic.Time, ack *peerpb.Ack) {
	hasProgress := s.control.ack(now, ack.GetControl())
	sequences := ack.GetSequences()
	for priority, sequence := range sequences[:min(len(sequences), event.Priorities)] {
		hasProgress = s.window.ack(now, priority, sequence) || hasProgress
		s.outbox.Ack(priority, sequence)
	}
	if hasProgress {
		s.path.RecordProgress()
	}
}

func (s *Session) hasUnacknowledged() bool { return len(s.control.unacked) > 0 || !s.outbox.IsEmpty() }

func (s *Session) newDestination() *peerpb.Destination {
	return &peerpb.Destination{Broker: s.Name(), Session: s.ID()}
}

// sendThrough sends a packet without a sequence number to the peer, over the link to neighbor.
func (s *Session) sendThrough(neighbor string, packet link.Packet) {
	s.manager.config.Router.SendTo(neighbor, s.newDestination(), packet)
}
