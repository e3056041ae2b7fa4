package node

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/mesh/xortree"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
)

// The defaults for the zero fields of a Config.
const (
	DefaultMemoryBytes   = 64 << 20
	DefaultDiskBytes     = 1 << 30
	DefaultStateBytes    = 64 << 20
	DefaultScanStepBytes = 256 << 10
	DefaultRetention     = 24 * time.Hour
)

// initialMonotonicTime keeps the clock far above 0, which means "not set", even after the age of a peer's event is subtracted.
const initialMonotonicTime = 10 * 365 * 24 * time.Hour

// Config describes a node.
type Config struct {
	Name, Site string
	// Radio selects the timers for slow links with long delays.
	Radio bool
	// IsJoining retains events for brokers that are not known yet, until FinishJoining or for a minute.
	IsJoining bool
	// WallTime is the current time of day.
	WallTime time.Time
	// RandomSeed must be unpredictable, since the secrets in subscription tokens derive from it.
	RandomSeed [32]byte

	MemoryBytes, DiskBytes int64 // limits for all outboxes together
	StateBytes             int64 // limit for the newest version of each key
	ScanStepBytes          int64 // how much key state one call visits for a snapshot
	// Retention applies to the events for an unreachable peer, and to key state without a TTL.
	Retention      time.Duration
	Limits         event.Limits
	TreeDomainSize xortree.DomainSizeFunc
}

// Open loads a node from disk, which may be empty. The node never reads disk again; it returns each later read as an effect.
// The caller must complete one write, from BeginWrite to EndWrite, before any other call.
func Open(config Config, disk storage.Reader) (*Node, error) {
	config.MemoryBytes = cmp.Or(config.MemoryBytes, DefaultMemoryBytes)
	config.DiskBytes = cmp.Or(config.DiskBytes, DefaultDiskBytes)
	config.StateBytes = cmp.Or(config.StateBytes, DefaultStateBytes)
	config.ScanStepBytes = cmp.Or(config.ScanStepBytes, DefaultScanStepBytes)
	config.Retention = cmp.Or(config.Retention, DefaultRetention)
	config.Limits = cmp.Or(config.Limits, event.DefaultLimits)
	if config.TreeDomainSize == nil {
		config.TreeDomainSize = xortree.ScaleByFanout
	}
	n := &Node{journal: journal.New(config.Name), schemas: match.NewSchemaRegistry(), scanner: keystate.NewScanner(config.ScanStepBytes)}
	if err := n.load(config, disk); err != nil {
		return nil, fmt.Errorf("the data directory is damaged: %w; restore it from a backup, or move it away to start empty", err)
	}
	if name := n.meta.GetName(); name != config.Name {
		return nil, fmt.Errorf("the data directory belongs to broker %q, not %q; use that name, or another directory", name, config.Name)
	}
	n.journal.RequestSync() // of the new epoch
	return n, nil
}

// load builds the parts from the lowest up, each with what it has stored.
func (n *Node) load(config Config, disk storage.Reader) (err error) {
	random := rand.New(rand.NewChaCha8(config.RandomSeed))
	if err := n.loadMeta(config, disk, random); err != nil {
		return err
	}
	now, meta, timers := n.startedAt, n.meta, mesh.WiredTimers
	if config.Radio {
		timers = mesh.RadioTimers
	}
	n.sequences = sequence.NewAllocator(meta.GetSequenceLimit())
	n.router = mesh.NewRouter(mesh.Config{Name: config.Name, Site: config.Site, Timers: timers, DomainSize: config.TreeDomainSize})
	if n.pool, err = outbox.Open(outbox.Config{
		MemoryLimit: config.MemoryBytes, DiskLimit: config.DiskBytes, StoredBytes: meta.GetOutboxBytes(), CopyableID: dispatch.JoiningOutboxID,
	}, disk, n.journal, n.sequences); err != nil {
		return err
	}
	if n.sessions, err = session.Open(now, session.Config{
		StorageID: meta.GetStorageId(), PreviousEpoch: meta.GetEpoch(),
		Epoch:     max(meta.GetEpoch()+1, uint64(max(config.WallTime.UnixMicro(), 0))), // so that it usually increases after a wipe too
		Retention: config.Retention, Router: n.router, Journal: n.journal, Pool: n.pool, Sequences: n.sequences, Random: random,
	}, disk); err != nil {
		return err
	}
	if n.interest, err = interest.Open(now, interest.Config{
		Retention: config.Retention, Journal: n.journal, Sequences: n.sequences, Schemas: n.schemas,
	}, disk); err != nil {
		return err
	}
	keyConfig := keystate.Config{
		BrokerName: config.Name, MemoryLimit: config.StateBytes, Retention: config.Retention,
		Journal: n.journal, Sequences: n.sequences, Pool: n.pool, Interest: n.interest, Scanner: n.scanner,
	}
	n.cache = keystate.NewCache(keyConfig)
	n.view = keystate.NewView(keyConfig, n.cache)
	if n.dispatcher, err = dispatch.Open(dispatch.Config{
		Limits: config.Limits, IsJoining: config.IsJoining, WasCleanShutdown: meta.GetCleanShutdown(), LastAcceptedAt: meta.GetLastAccepted(),
		Journal: n.journal, Sequences: n.sequences, Pool: n.pool, Router: n.router, Interest: n.interest, Schemas: n.schemas, LastValues: n.cache,
	}, disk); err != nil {
		return err
	}
	n.subscribers = subscriber.NewRegistry(now, subscriber.Config{
		BrokerName: config.Name, ReadyTimeout: timers.ReadyTimeout, IsJoining: config.IsJoining,
		Journal: n.journal, Sequences: n.sequences, Pool: n.pool, Interest: n.interest, View: n.view, Schemas: n.schemas, Random: random,
	})
	n.matcher = n.NewMatcher()

	for _, s := range n.sessions.Sessions() {
		peer, err := n.interest.LoadPeer(now, s, disk)
		if err != nil {
			return err
		}
		n.dispatcher.RestorePeer(now, peer)
	}
	if err := n.cache.Load(disk, meta.GetCleanShutdown()); err != nil {
		return err
	}
	if err := n.subscribers.Load(now, disk); err != nil {
		return err
	}
	n.pool.ClearUnclaimed()
	return nil
}

// loadMeta reads or creates the broker's own record, and resumes the monotonic clock.
func (n *Node) loadMeta(config Config, disk storage.Reader, random *rand.Rand) error {
	wallTime := config.WallTime.UnixNano()
	n.meta = &diskpb.Meta{
		Name: config.Name, StorageId: random.Uint64() | 1, SequenceLimit: dispatch.JoiningOutboxID + 1,
		CleanShutdown: true, MonotonicTime: int64(initialMonotonicTime), WallTime: wallTime,
	}
	err := storage.LoadMessages(disk, storage.PrefixMeta.Key(), func(_ []byte, stored *diskpb.Meta) error {
		n.meta = stored
		return nil
	})
	// Only the wall clock can measure the downtime.
	n.startedAt = monotonic.Time(n.meta.GetMonotonicTime() + max(wallTime-n.meta.GetWallTime(), 0))
	n.wallOffset = wallTime - int64(n.startedAt)
	return err
}

// FinishJoining stops retaining events for brokers that are not known yet.
func (n *Node) FinishJoining(now monotonic.Time) {
	if n.state != stateClosed && n.dispatcher.IsJoining() {
		n.dispatcher.FinishJoining()
		n.subscribers.FinishJoining(now)
	}
}

// Stop begins a shutdown: it refuses new events and subscriptions, and notifies the peers.
func (n *Node) Stop() {
	n.state = max(n.state, stateStopping)
	n.subscribers.Stop()
	n.sessions.AnnounceShutdown()
}

// IsDrained reports whether every reachable peer and attached reader has acknowledged everything.
func (n *Node) IsDrained() bool { return n.subscribers.IsDrained() && n.sessions.IsDrained() }

// Close ends all readers, and adds all state to the next write. Later input is ignored.
func (n *Node) Close(now monotonic.Time) {
	if n.state == stateClosed {
		return
	}
	n.state = stateClosed
	n.subscribers.Close()
	n.cache.StoreAll(now)
	n.scanner.CancelAll()
	n.sessions.StoreAll()
	n.dispatcher.StorePublishers()
	n.pool.StoreResidentEntries()
	n.pool.PrepareWrite(now)
	n.journal.RequestSync()
}
