package session

import (
	"cmp"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// State is the state of the session with one peer.
type State int

// The states of a session. A reply to a Hello leads from any unreachable state to a reachable one.
const (
	StateHandshaking  State = iota // no Hello has arrived from the peer since this broker chose its epoch
	StateEstablished               // reachable: events, control messages and acknowledgements flow
	StateShuttingDown              // reachable, but the peer has sent a shutdown notice
	StateUnreachable               // there is no working path; the outbox is retained for Config.Retention
	StateStopped                   // unreachable after a shutdown notice, so nothing waits for the peer
	StateForgotten                 // unreachable for too long, or forgotten by an operator; no events are queued for it
)

// Session is this broker's end of the connection with one peer.
type Session struct {
	manager  *Manager
	index    int
	path     *mesh.Path
	record   *diskpb.Peer
	state    State
	isActive bool // it is in manager.active

	// Handshake.
	localEpoch         uint64 // this broker's epoch when the session started
	nextHelloAt        monotonic.Time
	shutdownNoticeAt   monotonic.Time // when the peer's notice arrived in this session, or 0
	previousShutdownAt monotonic.Time // the same for the peer's previous incarnation

	// Evidence on whether an unreachable peer will reply soon.
	downSince        monotonic.Time
	isAliveInGossip  bool
	directLinkFailed bool // since downSince

	// Sending.
	outbox  *outbox.Outbox
	window  sendWindow
	control controlStream

	// Receiving. Each array has an element for each priority.
	receivedSequences [event.Priorities]uint64                 // the last sequence number that was accepted
	ackableSequences  [event.Priorities]uint64                 // the last that may be acknowledged, because no sync is outstanding for it
	writeBarrier      [event.Priorities]journal.CommitSequence // the last sync that accepted events need
	reordered         [event.Priorities]reorderBuffer
	isAckDue          bool
	ackNeighbor       string // the link on which to acknowledge
}

// PeerInfo is what a peer advertises about itself. Sessions store the addresses, but do not use them.
type PeerInfo struct {
	Name, Site             string
	Address, GossipAddress string
	NoRelay                bool
}

// Index returns a small number that identifies the peer: 0 for the first that was added, and so on.
func (s *Session) Index() int { return s.index }

// Name returns the peer's broker name.
func (s *Session) Name() string { return s.path.Name() }

// State returns the session's state.
func (s *Session) State() State { return s.state }

// Path returns the path to the peer.
func (s *Session) Path() *mesh.Path { return s.path }

// Outbox returns the queue of events for the peer. Call Activate after appending to it.
func (s *Session) Outbox() *outbox.Outbox { return s.outbox }

// StorageID returns the id of the peer's data directory, or 0 if it is not known.
func (s *Session) StorageID() uint64 { return s.record.GetStorageId() }

// IsReachable reports whether events and control messages can be sent now.
func (s *Session) IsReachable() bool {
	return s.state == StateEstablished || s.state == StateShuttingDown
}

// IsForgotten reports whether the state is StateForgotten.
func (s *Session) IsForgotten() bool { return s.state == StateForgotten }

// IsPresumedDown reports whether the peer is so unlikely to reply soon that nothing should wait for it.
func (s *Session) IsPresumedDown(now monotonic.Time) bool {
	switch s.state {
	case StateEstablished, StateShuttingDown:
		return false
	case StateStopped, StateForgotten:
		return true
	}
	timers, downtime := s.manager.config.Router.Timers(), now-s.downSince
	hasFailureEvidence := s.directLinkFailed || !s.isAliveInGossip
	return downtime >= timers.ReadyTimeout || hasFailureEvidence && downtime >= 3*timers.MinAckTimeout
}

// PreviousShutdownAt returns when the peer's previous incarnation sent its shutdown notice, or 0 if none arrived.
func (s *Session) PreviousShutdownAt() monotonic.Time { return s.previousShutdownAt }

// HasConfirmed reports whether MarkConfirmed was ever called, in this incarnation or an earlier one.
func (s *Session) HasConfirmed() bool { return s.record.GetHasConfirmed() }

// MarkConfirmed stores that the peer has confirmed this broker's subscriptions at least once.
func (s *Session) MarkConfirmed() {
	if !s.record.GetHasConfirmed() {
		s.record.HasConfirmed = true
		s.saveRecord()
	}
}

// Activate records that the session may have something to send. See [Manager.ListActive].
func (s *Session) Activate() {
	if !s.isActive {
		s.isActive = true
		s.manager.active = append(s.manager.active, s)
	}
}

// HandleGossip applies what gossip says about the peer. An info without an Address changes only isAlive.
func (s *Session) HandleGossip(now monotonic.Time, info PeerInfo, storageID uint64, isAlive bool) {
	if info.Address != "" && info != s.getInfo() {
		s.record.Site, s.record.Address, s.record.GossipAddress, s.record.NoRelay = info.Site, info.Address, info.GossipAddress, info.NoRelay
		s.record.StorageId = cmp.Or(s.record.GetStorageId(), storageID)
		s.configurePath()
		s.saveRecord()
	}
	switch {
	case isAlive && !s.isAliveInGossip && !s.IsReachable():
		s.restartProbing(now)
	case isAlive && s.StorageID() != storageID:
		s.requestHello(now, s.path.NextHop()) // it may have been wiped
	case !isAlive && s.isAliveInGossip && s.IsReachable():
		s.disconnect(now)
	}
	s.isAliveInGossip = isAlive
	s.Activate()
}

// IsRetentionExpired reports whether the peer has been unreachable for longer than Config.Retention, and should be forgotten.
func (s *Session) IsRetentionExpired(now monotonic.Time) bool {
	return !s.IsReachable() && !s.IsForgotten() && now-monotonic.Time(s.record.GetUnreachableSince()) > s.manager.config.Retention
}

// Forget deletes the events for an unreachable peer, and returns their number. If the peer returns, it is sent a loss marker.
func (s *Session) Forget(now monotonic.Time) (droppedCount uint64) {
	s.state = StateForgotten
	s.saveRecord()
	return s.dropBacklog(now, outbox.ReasonForgotten)
}

func (s *Session) dropBacklog(now monotonic.Time, reason string) (droppedCount uint64) {
	droppedCount = s.outbox.MeasureBacklog(now).GetEvents()
	s.outbox.RecordDrop(reason, int(droppedCount))
	s.outbox.Clear()
	return droppedCount
}

// disconnect abandons the path and everything in flight. Sending resumes when the peer replies to a probe.
func (s *Session) disconnect(now monotonic.Time) {
	if s.IsReachable() {
		s.record.UnreachableSince = int64(now)
		s.saveRecord()
	}
	s.restartProbing(now)
	s.updateState()
	s.control.rewind()
	s.window.linkCapacity = 0
	for priority := range event.Priorities {
		s.rewind(priority)
	}
	s.Activate()
}

func (s *Session) restartProbing(now monotonic.Time) {
	s.path.MarkDown()
	s.downSince, s.directLinkFailed = now, false
}

// updateState makes the transition that follows a change of the path, of either epoch, or of shutdownNoticeAt.
func (s *Session) updateState() {
	hasPath, hasShutdownNotice := s.path.State() != mesh.PathDown, s.shutdownNoticeAt != 0
	switch {
	case hasPath && hasShutdownNotice:
		s.state = StateShuttingDown
	case hasPath:
		s.state = StateEstablished
	case s.state == StateForgotten: // only a working path ends this state
	case hasShutdownNotice:
		s.state = StateStopped
	case s.hasStarted():
		s.state = StateUnreachable
	default:
		s.state = StateHandshaking
	}
	s.configurePath()
}

func (s *Session) configurePath() {
	s.path.Configure(s.record.GetSite(), s.record.GetNoRelay() || s.shutdownNoticeAt != 0)
}

func (s *Session) getInfo() PeerInfo {
	return PeerInfo{
		Name: s.Name(), Site: s.record.GetSite(), Address: s.record.GetAddress(),
		GossipAddress: s.record.GetGossipAddress(), NoRelay: s.record.GetNoRelay(),
	}
}

func (s *Session) saveRecord() {
	s.record.Forgotten = s.IsForgotten()
	s.manager.config.Journal.PutMessage(storage.PrefixPeer.NamedKey(s.Name()), s.record)
	s.manager.config.Journal.RequestSync()
}
