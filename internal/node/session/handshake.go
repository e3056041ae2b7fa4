package session

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// EpochChange is what a Hello revealed about the peer's incarnation.
type EpochChange int

// The results of [Session.UpdateEpoch].
const (
	EpochUnchanged EpochChange = iota // the session continues
	EpochOutdated                     // the Hello's epoch is below the known one, and nothing more is to be done
	SessionStarted                    // a new session has started, in which the peer knows none of the earlier control messages
	PeerWiped                         // as SessionStarted, but the peer has another data directory, and has lost all its state
)

// ID identifies the session in envelopes. It changes whenever either broker's epoch does.
func (s *Session) ID() uint32 { return uint32(s.manager.epoch + s.record.GetEpoch()) }

// IsCurrent reports whether sessionID is that of a session that has started and not ended.
func (s *Session) IsCurrent(sessionID uint32) bool { return s.hasStarted() && s.ID() == sessionID }

// hasStarted reports whether a Hello from the peer has arrived since this broker chose its epoch.
func (s *Session) hasStarted() bool { return s.localEpoch == s.manager.epoch }

// UpdateEpoch is the first step in handling a Hello. Unless it returns EpochOutdated, the caller resets
// its own state for the peer as the result requires, and then calls FinishHello.
func (s *Session) UpdateEpoch(now monotonic.Time, neighbor string, hello *peerpb.Hello) EpochChange {
	if known := hello.GetReceiverEpoch(); known > s.manager.epoch {
		// An incarnation of this broker on a lost disk had a higher epoch. It may also have had the next few.
		s.manager.raiseEpoch(now, known+1+s.manager.config.Random.Uint64()%(1<<24))
	}
	switch {
	case hello.GetEpoch() < s.record.GetEpoch():
		// Either the message is old, or the reply will make the peer raise its epoch.
		s.sendHello(neighbor, &peerpb.Hello{IsReply: true})
		s.path.ExpediteProbe(now)
		return EpochOutdated
	case hello.GetEpoch() > s.record.GetEpoch() || !s.hasStarted():
		return s.start(now, hello)
	}
	return EpochUnchanged
}

// FinishHello is the second step in handling a Hello. It reports whether the peer has just become reachable.
func (s *Session) FinishHello(now monotonic.Time, neighbor string, hello *peerpb.Hello) (becameReachable bool) {
	peerKnowsEpoch := hello.GetReceiverEpoch() == s.manager.epoch
	if hello.GetIsReply() && peerKnowsEpoch {
		becameReachable = s.connect(now, neighbor)
	}
	if hello.GetReplyRequested() || !peerKnowsEpoch {
		s.sendHello(neighbor, &peerpb.Hello{IsReply: true, ReplyRequested: !s.IsReachable()})
	}
	s.path.ExpediteProbe(now)
	return becameReachable
}

// raiseEpoch ends all sessions, and continues with a new epoch.
func (m *Manager) raiseEpoch(now monotonic.Time, epoch uint64) {
	m.epoch = epoch
	m.config.Journal.RequestSync()
	for _, s := range m.sessions {
		s.disconnect(now)
	}
}

// start begins a session with the incarnation that sent hello.
func (s *Session) start(now monotonic.Time, hello *peerpb.Hello) EpochChange {
	change := SessionStarted
	if s.StorageID() != 0 && s.StorageID() != hello.GetStorageId() {
		change = PeerWiped
	}
	s.previousShutdownAt = 0
	if hello.GetPreviousEpoch() == s.record.GetEpoch() {
		s.previousShutdownAt = s.shutdownNoticeAt
	}
	s.record.StorageId, s.record.Epoch = hello.GetStorageId(), hello.GetEpoch()
	s.localEpoch, s.shutdownNoticeAt = s.manager.epoch, 0
	s.disconnect(now)
	s.control = controlStream{}
	clear(s.reordered[:])
	if change == PeerWiped {
		// The subscriptions that the backlog was for are gone, and the peer's sequence numbers start again.
		s.dropBacklog(now, outbox.ReasonWiped)
		clear(s.receivedSequences[:])
		clear(s.ackableSequences[:])
		s.saveReceived()
	}
	s.saveRecord()
	return change
}

// connect records that the peer has replied through neighbor, and reports whether it was unreachable.
func (s *Session) connect(now monotonic.Time, neighbor string) bool {
	wasReachable, wasForgotten := s.IsReachable(), s.IsForgotten()
	s.path.MarkUp(neighbor)
	s.updateState()
	if wasReachable {
		return false
	}
	if wasForgotten {
		marker := &peerpb.Loss{Reason: outbox.ReasonForgotten, Types: []string{outbox.AllTypes}}
		s.outbox.Append(now, int(event.Flash), outbox.Segment{Loss: marker}, true)
	}
	s.record.UnreachableSince = 0
	s.saveRecord()
	s.Activate()
	return true
}

// Probe sends a Hello if one is due. An unreachable peer is probed directly, and from the second attempt also through relays.
// A relayed peer is probed directly while there is traffic for it. isAwaited says that the caller is waiting for a message from the peer.
func (s *Session) Probe(now monotonic.Time, isAwaited bool) {
	isNeeded := isAwaited || s.hasUnacknowledged()
	if s.IsReachable() && !isNeeded {
		return
	}
	if !s.isAliveInGossip && (s.IsForgotten() || !isNeeded && s.IsPresumedDown(now)) {
		return
	}
	attempt, isDue := s.path.StartProbe(now)
	if !isDue {
		return
	}
	s.sendHello(s.Name(), &peerpb.Hello{ReplyRequested: true})
	if attempt > 0 && !s.IsReachable() {
		for _, relay := range s.manager.config.Router.ChooseRelays(s.path, attempt) {
			s.sendHello(relay.Name(), &peerpb.Hello{ReplyRequested: true})
		}
	}
}

// requestHello asks the peer for its epoch through neighbor, unless it was asked recently.
func (s *Session) requestHello(now monotonic.Time, neighbor string) {
	if now >= s.nextHelloAt {
		s.nextHelloAt = now + s.manager.config.Router.Timers().MinAckTimeout/2
		s.sendHello(neighbor, &peerpb.Hello{ReplyRequested: true})
	}
}

// sendHello fills in the epochs and the storage id of hello, and sends it through neighbor.
func (s *Session) sendHello(neighbor string, hello *peerpb.Hello) {
	m := s.manager
	hello.StorageId, hello.Epoch, hello.PreviousEpoch = m.config.StorageID, m.epoch, m.config.PreviousEpoch
	hello.ReceiverEpoch = s.record.GetEpoch()
	s.sendThrough(neighbor, link.Packet{Envelope: &peerpb.Envelope{Body: &peerpb.Envelope_Hello{Hello: hello}}})
}

// HandleLinkUp probes a peer whose direct link has been established, unless that is its path already.
func (m *Manager) HandleLinkUp(now monotonic.Time, neighbor string) {
	s := m.byName[neighbor]
	if s == nil || s.path.State() == mesh.PathDirect {
		return
	}
	if s.IsPresumedDown(now) && s.shutdownNoticeAt == 0 {
		s.downSince = now // it is worth waiting for again
	}
	s.directLinkFailed = false
	s.sendHello(neighbor, &peerpb.Hello{ReplyRequested: true})
}

// HandleLinkDown disconnects the peers whose path uses a link that broke, or could not be established.
func (m *Manager) HandleLinkDown(now monotonic.Time, neighbor string) {
	for _, s := range m.sessions {
		if s.IsReachable() && s.path.NextHop() == neighbor {
			s.disconnect(now)
		} else if s.Name() == neighbor {
			s.directLinkFailed = true
		}
	}
}
