package session

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
)

// Disposition says what the caller of [Session.Receive] must do with a packet.
type Disposition int

// The results of [Session.Receive].
const (
	Consumed       Disposition = iota // nothing: the session has handled, buffered or discarded the packet
	ProcessHello                      // call UpdateEpoch and FinishHello
	ProcessControl                    // apply the control message, which is the next in order
	ProcessData                       // apply the events or loss marker, and then call MarkReceived and PopReordered
)

// unsyncedAck is an acknowledgement that may be sent once the events that it covers are on disk.
type unsyncedAck struct {
	session   *Session
	storageID uint64 // the peer's, since its sequence numbers start again if it is wiped
	priority  int
	sequence  uint64
}

// ChooseReplyNeighbor returns the link on which to reply to a packet from the peer that arrived from neighbor.
// A packet that came directly or through a relay is answered on the link that it arrived on.
// A packet that came through a fan-out tree is answered on the peer's current path.
func (s *Session) ChooseReplyNeighbor(neighbor string, packet link.Packet) string {
	if neighbor == s.Name() || packet.GetRelayedPath() {
		return neighbor
	}
	return s.path.NextHop()
}

// Receive handles a valid packet that the peer sent to this broker, and that arrived on the link from neighbor.
func (s *Session) Receive(now monotonic.Time, neighbor string, packet link.Packet) Disposition {
	s.Activate()
	if packet.GetHello() != nil {
		return ProcessHello
	}
	s.path.ExpediteProbe(now)
	replyNeighbor := s.ChooseReplyNeighbor(neighbor, packet)
	switch {
	case packet.GetReport() != nil:
		s.manager.handleReport(now, packet.GetPriority(), packet.GetReport())
	case !s.IsCurrent(packet.GetRoute()[0].GetSession()):
		s.requestHello(now, replyNeighbor)
	case packet.GetAck() != nil:
		s.window.linkCapacity = 0
		if neighbor == s.Name() && s.path.State() != mesh.PathRelayed {
			s.window.linkCapacity = packet.LinkCapacity
		}
		s.handleAck(now, packet.GetAck())
	case packet.GetControl() != nil:
		s.isAckDue, s.ackNeighbor = true, replyNeighbor
		return s.receiveControl(now, packet.GetControl())
	case packet.HasEventsOrLoss() && packet.GetPriority() < event.Priorities:
		s.isAckDue, s.ackNeighbor = true, replyNeighbor
		if getPreviousSequence(packet) <= s.receivedSequences[packet.GetPriority()] {
			return ProcessData
		}
		s.reordered[packet.GetPriority()].add(packet)
	}
	return Consumed
}

func (s *Session) receiveControl(now monotonic.Time, message *peerpb.Control) Disposition {
	if !s.control.accept(message) {
		return Consumed
	}
	if _, isShutdownNotice := message.GetBody().(*peerpb.Control_ShutdownNotice); isShutdownNotice {
		s.shutdownNoticeAt = now
		s.updateState()
		return Consumed
	}
	return ProcessControl
}

// ReceivedSequence returns the last sequence number that was accepted at a priority.
// A retransmitted packet may contain rows up to this number, which the caller must skip.
func (s *Session) ReceivedSequence(priority int) uint64 { return s.receivedSequences[priority] }

// MarkReceived records that the peer's events up to sequence have been queued for their subscriptions.
// With sync, the position is stored in the same write as the events. They are acknowledged once every
// such write at this priority is on disk.
func (s *Session) MarkReceived(priority int, sequence uint64, sync bool) {
	writes := s.manager.config.Journal
	s.receivedSequences[priority] = sequence
	if sync {
		s.saveReceived()
		s.writeBarrier[priority] = writes.RequestSync()
	}
	if writes.IsCommitted(s.writeBarrier[priority]) {
		s.ackableSequences[priority] = sequence
	} else {
		s.manager.unsyncedAcks.Add(s.writeBarrier[priority], unsyncedAck{s, s.StorageID(), priority, sequence})
	}
}

// PopReordered returns a packet that arrived out of order and is now next at its priority, if there is one.
func (s *Session) PopReordered(priority int) (link.Packet, bool) {
	return s.reordered[priority].pop(s.receivedSequences[priority])
}

// ReleaseSyncedAcks makes due the acknowledgements whose events have reached the disk.
func (m *Manager) ReleaseSyncedAcks() {
	for ack := range m.unsyncedAcks.PopCommitted(m.config.Journal) {
		if s := ack.session; s.StorageID() == ack.storageID {
			s.ackableSequences[ack.priority] = max(s.ackableSequences[ack.priority], ack.sequence)
			s.isAckDue = true
			s.Activate()
		}
	}
}

func (s *Session) saveReceived() {
	s.manager.config.Journal.PutMessage(storage.PrefixPeerReceived.NamedKey(s.Name()), &peerpb.Ack{Sequences: s.receivedSequences[:]})
}
