// Package session provides reliable, ordered delivery between this broker and each peer, over links and relays that may lose packets.
//
// Each start of a broker is an incarnation, identified by an increasing epoch. A [Session] joins one incarnation of this broker
// with one of a peer, and starts with an exchange of Hello messages. It carries one stream of events for each priority,
// and one stream of control messages. Events wait in the session's outbox, which outlives the session, until the peer acknowledges them.
//
// Each packet of events names the sequence number that was sent before it, and the receiver accepts packets only in that order.
// After a timeout the sender retransmits from the last acknowledged sequence number (go-back-N).
//
// Invariant: a receiver accepts each sequence number at most once and in ascending order, and skips only
// those that the sender's outbox does not contain.
package session

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Config describes this broker's incarnation, and the parts that sessions use.
type Config struct {
	StorageID            uint64 // identifies the data directory
	Epoch, PreviousEpoch uint64
	// Retention is how long events are retained for an unreachable peer.
	Retention time.Duration

	Router    *mesh.Router
	Journal   *journal.Journal
	Pool      *outbox.Pool
	Sequences *sequence.Allocator
	Random    *rand.Rand
}

// Manager holds the sessions with all peers.
type Manager struct {
	config Config
	epoch  uint64

	sessions []*Session // by Index; none is ever removed
	byName   map[string]*Session
	active   []*Session // those that may have something to send

	unsyncedAcks          journal.WaitQueue[unsyncedAck]
	retransmittedRowCount uint64
}

// Open returns a manager with the peers that are stored on disk. None of them is reachable yet.
func Open(now monotonic.Time, config Config, disk storage.Reader) (*Manager, error) {
	m := &Manager{config: config, epoch: config.Epoch, byName: map[string]*Session{}}
	err := storage.LoadMessages(disk, storage.PrefixPeer.Key(), func(key []byte, record *diskpb.Peer) error {
		record.UnreachableSince = cmp.Or(record.GetUnreachableSince(), int64(now))
		m.addSession(now, storage.ParseKeyName(key, 0), record)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return m, storage.LoadMessages(disk, storage.PrefixPeerReceived.Key(), func(key []byte, record *peerpb.Ack) error {
		if s := m.byName[storage.ParseKeyName(key, 0)]; s != nil {
			copy(s.receivedSequences[:], record.GetSequences())
			s.ackableSequences = s.receivedSequences
		}
		return nil
	})
}

// Epoch returns this broker's epoch, which the caller stores with every write.
func (m *Manager) Epoch() uint64 { return m.epoch }

// Sessions returns all sessions in the order of their Index. The caller must not modify the slice.
func (m *Manager) Sessions() []*Session { return m.sessions }

// Find returns the session with a peer, or nil if the peer is unknown.
func (m *Manager) Find(name string) *Session { return m.byName[name] }

// AddPeer creates and stores the session with a peer that is not known yet.
func (m *Manager) AddPeer(now monotonic.Time, name string) *Session {
	s := m.addSession(now, name, &diskpb.Peer{OutboxId: m.config.Sequences.Allocate(1), UnreachableSince: int64(now)})
	s.saveRecord()
	return s
}

func (m *Manager) addSession(now monotonic.Time, name string, record *diskpb.Peer) *Session {
	s := &Session{
		manager: m, index: len(m.sessions), path: m.config.Router.AddPath(name), record: record,
		outbox: m.config.Pool.ClaimOutbox(record.GetOutboxId()), downSince: now,
	}
	if record.GetForgotten() {
		s.state = StateForgotten
	}
	s.configurePath()
	m.sessions, m.byName[name] = append(m.sessions, s), s
	s.Activate()
	return s
}

// ListActive returns the sessions on which Activate was called since the last ClearActive, in the order of their Index.
func (m *Manager) ListActive() []*Session {
	slices.SortFunc(m.active, func(a, b *Session) int { return a.index - b.index })
	return m.active
}

// ClearActive marks all sessions as having nothing more to send.
func (m *Manager) ClearActive() {
	for _, s := range m.active {
		s.isActive = false
	}
	m.active = m.active[:0]
}

// ActivateBacklogged activates each session whose outbox is not empty. Call it after a disk operation that they may wait for.
func (m *Manager) ActivateBacklogged() {
	for _, s := range m.sessions {
		if !s.outbox.IsEmpty() {
			s.Activate()
		}
	}
}

// AnnounceShutdown sends a shutdown notice to each reachable peer.
func (m *Manager) AnnounceShutdown() {
	for _, s := range m.sessions {
		if s.IsReachable() {
			s.QueueControl(&peerpb.Control{Body: &peerpb.Control_ShutdownNotice{ShutdownNotice: true}})
		}
	}
}

// IsDrained reports whether every reachable peer has acknowledged all events and control messages.
func (m *Manager) IsDrained() bool {
	return !slices.ContainsFunc(m.sessions, func(s *Session) bool { return s.IsReachable() && s.hasUnacknowledged() })
}

// StoreAll adds to the journal what is only in memory, for a clean shutdown.
func (m *Manager) StoreAll() {
	for _, s := range m.sessions {
		s.saveReceived()
		s.outbox.StoreSlots()
	}
}

// ListPeers returns the stored description of each peer that is not forgotten.
func (m *Manager) ListPeers() []PeerInfo {
	var peers []PeerInfo
	for _, s := range m.sessions {
		if !s.IsForgotten() {
			peers = append(peers, s.getInfo())
		}
	}
	return peers
}

// DescribeMembers returns the state and backlog of each peer that is not forgotten, sorted by name.
func (m *Manager) DescribeMembers(now monotonic.Time) []*pb.Member {
	var members []*pb.Member
	for _, name := range slices.Sorted(maps.Keys(m.byName)) {
		s := m.byName[name]
		if s.IsForgotten() {
			continue
		}
		member := &pb.Member{
			Name: name, State: "away", Address: s.record.GetAddress(), Site: s.record.GetSite(),
			Backlog: s.outbox.MeasureBacklog(now), Via: s.path.Relay(),
		}
		if s.state == StateEstablished {
			member.State = "alive"
		}
		members = append(members, member)
	}
	return members
}

// AddStats sets the field of stats that counts retransmitted rows, and adds to its backlog.
func (m *Manager) AddStats(now monotonic.Time, stats *pb.StatsResponse) {
	stats.Retransmitted = m.retransmittedRowCount
	for _, s := range m.sessions {
		s.outbox.AddToBacklog(now, stats.Backlog)
	}
}
