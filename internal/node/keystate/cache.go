package keystate

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// saveDelay is how long a key's changes are coalesced before it is saved. With the tick interval, it bounds what a
	// crash can lose to one second. Each key has its own delay, so that no single write has to save them all.
	saveDelay = 900 * time.Millisecond
	// maxSaveBytes limits the records that one write saves. A synced write saves four times as much, because those are less frequent.
	maxSaveBytes = 256 << 10
	// evictionDropReason is the name under which statistics count evicted keys.
	evictionDropReason = "state"
)

// Cache is the last-value cache: the newest version of each key that was published at this broker. It is stored on disk.
type Cache struct {
	config Config
	table  *table[cacheMetadata]

	unsaved      []*cacheRecord // in the order in which they became dirty; it may also list records that no longer are
	saveThrough  monotonic.Time // records that became dirty by then are due to be saved
	corrections  map[*interest.Peer]*correctionQueue
	evictedCount uint64
	scratch      event.Event
}

type cacheRecord = record[cacheMetadata]

type cacheMetadata struct {
	followers  []follower
	isStored   bool
	dirtySince monotonic.Time // 0 if the record has no unsaved change
}

// follower is a peer that was sent a key for a subscription that tracks keys.
type follower struct {
	peer *interest.Peer
	// learnedCount is the peer's Replica.LearnedCount when it was sent the newest version, or 0 if it may not have been.
	// The subscriptions with an Ordinal up to this one have seen that version.
	learnedCount uint64
}

// NewCache returns an empty cache.
func NewCache(config Config) *Cache {
	c := &Cache{config: config, corrections: map[*interest.Peer]*correctionQueue{}}
	c.table = newTable(config.MemoryLimit, config.Retention, c.handleRemoval)
	return c
}

// Load reads the stored records. All stored peers must have been added to Config.Interest.
func (c *Cache) Load(disk storage.Reader, wasCleanShutdown bool) error {
	var records []*diskpb.KeyedEvent
	err := storage.LoadMessages(disk, storage.PrefixLastValue.Key(), func(_ []byte, stored *diskpb.KeyedEvent) error {
		records = append(records, stored)
		return nil
	})
	if err != nil {
		return err
	}
	peersByName := map[string]*interest.Peer{}
	for _, peer := range c.config.Interest.Peers() {
		peersByName[peer.Name()] = peer
	}
	slices.SortStableFunc(records, func(a, b *diskpb.KeyedEvent) int { return cmp.Compare(a.GetUpdatedAt(), b.GetUpdatedAt()) })
	for _, stored := range records {
		version, err := keyed.FromRecord(stored)
		if err != nil {
			return err
		}
		if wasCleanShutdown {
			version.Sequence = c.config.Sequences.Peek() - 1 // it is not stored, but no earlier event of this key is newer
		}
		r, _ := c.table.put(monotonic.Time(stored.GetUpdatedAt()), version)
		r.metadata.isStored = true
		for _, name := range stored.GetFollowers() {
			if peer := peersByName[name]; peer != nil {
				r.metadata.followers = append(r.metadata.followers, follower{peer: peer})
			}
		}
	}
	return nil
}

// FindNewest returns the newest version of a key, or nil.
func (c *Cache) FindNewest(id keyed.ID) *keyed.Event {
	if r := c.table.records[id]; r != nil {
		return &r.Event
	}
	return nil
}

// Update records the keyed rows of a published batch, and selects each for the followers of its key.
// Call it between [dispatch.Dispatcher.SelectPeers] and [dispatch.Dispatcher.EnqueueForPeers].
func (c *Cache) Update(txn *dispatch.Transaction) {
	if !txn.HasKeys() {
		return
	}
	var version keyed.Event
	for _, rowIndex := range txn.RowIndexes() {
		if txn.ReadKeyed(rowIndex, &version) {
			c.updateKey(txn, rowIndex, &version)
		}
	}
	for _, peer := range txn.SelectedPeers() {
		c.SendCorrections(txn.Now(), peer) // these get lower sequence numbers than the batch
	}
}

func (c *Cache) updateKey(txn *dispatch.Transaction, rowIndex uint32, version *keyed.Event) {
	r, isNewer := c.table.put(txn.Now(), version)
	if version.IsTombstone {
		// The key may have been published at another origin, so any peer may have it.
		for _, peer := range c.config.Interest.Peers() {
			selectForFollower(txn, peer, rowIndex, version.Type)
		}
	}
	if isNewer {
		for _, f := range r.metadata.followers {
			if txn.GetReasons(f.peer, rowIndex)&dispatch.ForKeyTracking == 0 {
				selectForFollower(txn, f.peer, rowIndex, version.Type)
			}
		}
		r.metadata.followers = r.metadata.followers[:0]
		c.markDirty(txn.Now(), r)
	}
	for _, peer := range txn.SelectedPeers() {
		reasons := txn.GetReasons(peer, rowIndex)
		if reasons&dispatch.ForKeyTracking == 0 {
			continue
		}
		switch f := c.addFollower(txn.Now(), r, peer); {
		case reasons&dispatch.Unfiltered != 0: // RecordUnfilteredSend decides when the row is sent
		case isNewer:
			f.learnedCount = peer.Replica().LearnedCount()
		default:
			c.queueCorrection(peer, r)
		}
	}
}

// selectForFollower selects a row for a peer that may have an earlier version of its key, whether or not the row matches.
// It omits ForKeyTracking, so a peer for which the row matches nothing stops following the key.
func selectForFollower(txn *dispatch.Transaction, peer *interest.Peer, rowIndex uint32, eventType string) {
	if reasons := dispatch.ComputeTrackingReasons(peer, eventType) &^ dispatch.ForKeyTracking; reasons != 0 {
		txn.SelectPeer(peer)[rowIndex] |= reasons
	} else if peer.HasUnfilteredRows() {
		// A subscription that is not known yet may still be sent the earlier version, so the peer remains a follower.
		rowReasons := txn.SelectPeer(peer)
		rowReasons[rowIndex] = cmp.Or(rowReasons[rowIndex], dispatch.ForUnknownSubscriptions) | dispatch.ForKeyTracking
	}
}

// findFollower returns a peer's entry among a record's followers, or nil.
func findFollower(r *cacheRecord, peer *interest.Peer) *follower {
	if i := slices.IndexFunc(r.metadata.followers, func(f follower) bool { return f.peer == peer }); i >= 0 {
		return &r.metadata.followers[i]
	}
	return nil
}

func (c *Cache) addFollower(now monotonic.Time, r *cacheRecord, peer *interest.Peer) *follower {
	if f := findFollower(r, peer); f != nil {
		return f
	}
	r.metadata.followers = append(r.metadata.followers, follower{peer: peer})
	c.markDirty(now, r)
	return &r.metadata.followers[len(r.metadata.followers)-1]
}

func (c *Cache) markDirty(now monotonic.Time, r *cacheRecord) {
	if r.metadata.dirtySince == 0 {
		r.metadata.dirtySince = now
		c.unsaved = append(c.unsaved, r)
	}
}

func (c *Cache) handleRemoval(_ monotonic.Time, r *cacheRecord, wasEvicted bool) {
	if r.metadata.isStored {
		c.config.Journal.Delete(storage.PrefixLastValue.NamedKey(r.StorageName()))
	}
	r.metadata, r.Row = cacheMetadata{}, nil // unsaved or a correction queue may still point to the record
	if wasEvicted {
		c.evictedCount++
	}
	if len(c.unsaved) > 2*len(c.table.records)+1024 {
		c.unsaved = slices.DeleteFunc(c.unsaved, func(r *cacheRecord) bool { return r.metadata.dirtySince == 0 })
	}
}

// Tick removes expired records, and makes due those that have been dirty for saveDelay.
func (c *Cache) Tick(now monotonic.Time) {
	c.table.sweep(now)
	c.saveThrough = now - saveDelay
}

// NeedsWrite reports whether PrepareWrite has work to do.
func (c *Cache) NeedsWrite() bool {
	return len(c.unsaved) > 0 && c.unsaved[0].metadata.dirtySince <= c.saveThrough
}

// PrepareWrite adds the records that are due to the journal, up to a limit on their size.
func (c *Cache) PrepareWrite() {
	if c.config.Journal.IsSyncRequested() {
		c.save(c.saveThrough, 4*maxSaveBytes)
	} else {
		c.save(c.saveThrough, maxSaveBytes)
	}
}

// StoreAll queues all pending corrections and adds all dirty records to the journal, for a clean shutdown.
func (c *Cache) StoreAll(now monotonic.Time) {
	for _, peer := range c.config.Interest.Peers() {
		if queue := c.corrections[peer]; queue != nil {
			c.flushCorrections(now, peer, queue, math.MaxInt64)
		}
	}
	c.save(now, math.MaxInt64)
}

// save adds the records that have been dirty since dirtyBy or longer to the journal, up to about maxBytes.
func (c *Cache) save(dirtyBy monotonic.Time, maxBytes int64) {
	for len(c.unsaved) > 0 {
		r := c.unsaved[0]
		if r.metadata.dirtySince > dirtyBy || maxBytes <= 0 {
			return
		}
		c.unsaved[0] = nil
		c.unsaved = c.unsaved[1:]
		if r.metadata.dirtySince == 0 {
			continue // it has been removed
		}
		stored := r.ToRecord()
		stored.UpdatedAt = int64(r.updatedAt)
		for _, f := range r.metadata.followers {
			stored.Followers = append(stored.Followers, f.peer.Name())
		}
		c.config.Journal.PutMessage(storage.PrefixLastValue.NamedKey(r.StorageName()), stored)
		r.metadata.dirtySince, r.metadata.isStored = 0, true
		maxBytes -= r.MemoryBytes()
	}
	c.unsaved = nil
}

// AddStats sets the number of keys in stats, and adds the evicted keys to stats.Dropped, which must not be nil.
func (c *Cache) AddStats(stats *pb.StatsResponse) {
	stats.Keys = uint64(len(c.table.records))
	if c.evictedCount > 0 {
		stats.Dropped[evictionDropReason] = c.evictedCount
	}
}
