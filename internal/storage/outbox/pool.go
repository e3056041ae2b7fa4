package outbox

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/intrusive"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// spillAge is the time after which an unacknowledged entry is moved to disk.
	spillAge = time.Second
	// One write spills at most this much, which bounds the time that PrepareWrite takes.
	maxSpillBytes   = 16 << 20
	maxSpillEntries = 4096
)

// Config describes a Pool.
type Config struct {
	// MemoryLimit and DiskLimit apply to all outboxes together, in bytes.
	MemoryLimit, DiskLimit int64
	// StoredBytes is the last value of [Pool.DiskBytes] that was written with the outboxes.
	StoredBytes int64
	// CopyableID is the id of the one outbox that supports [Outbox.CopyTo]. Its entries stay in memory, without their batches.
	CopyableID uint64
}

// Pool is the state that all outboxes of a broker share.
type Pool struct {
	config    Config
	journal   *journal.Journal
	sequences *sequence.Allocator
	unclaimed map[uint64]*Outbox // loaded by Open, and not yet returned by ClaimOutbox

	// Memory.
	resident   intrusive.List[entry] // the resident entries of all queues, oldest first
	entryBytes int64                 // of those entries and their batches
	slotBytes  int64

	// Writing.
	diskBytes         int64
	syncing           []*entry // appended with sync since the last PrepareWrite
	spilling          []*entry // part of the write in flight, and freed if that succeeds
	dirtyQueues       []*queue
	storedQueues      map[*queue]struct{} // those that have a record on disk
	trimState         trimState
	refCounts         map[uint64]*refCount // by batch id
	unpinnedRefCounts []*refCount

	// Reading.
	batchCache       batchCache
	loadingBatches   map[uint64]*Read // by batch id
	newReads         []*Read          // not yet returned by TakeReads
	activeReads      map[*Read]struct{}
	failedReads      []*Read // waiting for readRetryAt
	failingReadCount int     // failedReads, and the retries that are in progress
	readRetryAt      monotonic.Time
	readErr          error

	// Statistics.
	dropCounts      map[string]uint64 // events, by reason
	conflationCount uint64
}

// Open loads the position and the first entry of every stored queue, and all stored conflation slots.
func Open(config Config, disk storage.Reader, writes *journal.Journal, sequences *sequence.Allocator) (*Pool, error) {
	p := &Pool{
		config: config, journal: writes, sequences: sequences, diskBytes: config.StoredBytes,
		unclaimed: map[uint64]*Outbox{}, storedQueues: map[*queue]struct{}{}, refCounts: map[uint64]*refCount{},
		batchCache: batchCache{byID: map[uint64]*cachedBatch{}}, loadingBatches: map[uint64]*Read{},
		activeReads: map[*Read]struct{}{}, dropCounts: map[string]uint64{},
	}
	getOutbox := func(key []byte) *Outbox {
		id := storage.ParseKeyNumber(key, 0)
		if p.unclaimed[id] == nil {
			p.unclaimed[id] = &Outbox{id: id, pool: p}
		}
		return p.unclaimed[id]
	}
	err := storage.LoadMessages(disk, storage.PrefixQueue.Key(), func(key []byte, record *diskpb.Queue) error {
		if len(key) != len(storage.PrefixQueue.Key(0, 0)) || storage.ParseKeyNumber(key, 1) >= QueueCount {
			return fmt.Errorf("the key does not consist of an outbox id and a priority below %d", QueueCount)
		}
		getOutbox(key).getOrCreateQueue(int(storage.ParseKeyNumber(key, 1))).restore(record)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, read := range p.TakeReads() {
		read.Execute(disk)
		if read.err != nil && read.job.(*entryRead).isUnlimited {
			return nil, read.err // CopyTo cannot wait for a retry
		}
		p.CompleteRead(0, read)
	}
	return p, storage.LoadMessages(disk, storage.PrefixConflationSlot.Key(), func(key []byte, record *diskpb.KeyedEvent) error {
		return getOutbox(key).restoreSlot(record)
	})
}

// ClaimOutbox returns the stored outbox with an id, or else a new one. Call it once for each id.
func (p *Pool) ClaimOutbox(id uint64) *Outbox {
	if o := p.unclaimed[id]; o != nil {
		delete(p.unclaimed, id)
		return o
	}
	return &Outbox{id: id, pool: p}
}

// ClearUnclaimed deletes the stored outboxes for which ClaimOutbox has not been called.
func (p *Pool) ClearUnclaimed() {
	for _, id := range slices.Sorted(maps.Keys(p.unclaimed)) {
		p.ClaimOutbox(id).Clear()
	}
}

// MemoryBytes returns the memory that counts against Config.MemoryLimit, which includes the journal's.
func (p *Pool) MemoryBytes() int64 { return p.entryBytes + p.slotBytes + p.journal.MemoryBytes() }

// DiskBytes returns the disk space that counts against Config.DiskLimit.
func (p *Pool) DiskBytes() int64 { return p.diskBytes }

func (p *Pool) isMemoryFull() bool { return p.MemoryBytes() > p.config.MemoryLimit }

// NeedsBackpressure reports whether new events should wait for the disk: memory is full,
// or entries are being stored much faster than the disk limit can be enforced.
func (p *Pool) NeedsBackpressure() bool {
	return p.isMemoryFull() || p.trimState != trimIdle && p.diskBytes > p.config.DiskLimit+maxSpillBytes
}

// RecordConflation counts an event that a newer version of its key has replaced.
func (p *Pool) RecordConflation() { p.conflationCount++ }

// AddStats sets the fields of stats that describe all outboxes together.
func (p *Pool) AddStats(stats *pb.StatsResponse) {
	stats.Replaced, stats.Dropped = p.conflationCount, maps.Clone(p.dropCounts)
	stats.MemoryBytes, stats.DiskBytes = uint64(p.MemoryBytes()), uint64(max(p.diskBytes, 0))
}

// ReadError returns the error of a Read that has failed and not succeeded since, or nil.
func (p *Pool) ReadError() error { return p.readErr }

// NeedsWrite reports whether PrepareWrite has work to do.
func (p *Pool) NeedsWrite(now monotonic.Time) bool {
	return len(p.dirtyQueues) > 0 || p.trimState == trimRunnable || p.shouldSpill(now, p.resident.Front(), p.entryBytes)
}

// PrepareWrite adds the pool's pending changes to the journal's open group, just before that is written.
func (p *Pool) PrepareWrite(now monotonic.Time) {
	for _, e := range p.syncing {
		if e.queue != nil {
			e.queue.store(e)
		}
	}
	p.syncing = nil
	if !p.journal.IsFailing() {
		p.spill(now)
	}
	p.saveDirtyQueues() // this updates storedQueues, which trim uses
	p.trim()
	p.saveDirtyQueues()
}

// FinishWrite frees the entries that the last write spilled, if it succeeded. Call it after [journal.Journal.EndWrite].
func (p *Pool) FinishWrite() {
	for _, e := range p.spilling {
		e.isSpilling = false
		if e.queue != nil && !p.journal.IsFailing() {
			e.queue.finishSpill()
		}
	}
	p.spilling = nil
	p.evictRefCounts()
}

// StoreResidentEntries adds every resident entry to the journal, for a clean shutdown.
func (p *Pool) StoreResidentEntries() {
	for e := range p.resident.All {
		e.queue.store(e)
	}
}

func (p *Pool) saveDirtyQueues() {
	for _, q := range p.dirtyQueues {
		q.save()
	}
	p.dirtyQueues = nil
}

// shouldSpill reports whether oldest, which may be nil, should move to disk if resident entries take entryBytes.
func (p *Pool) shouldSpill(now monotonic.Time, oldest *entry, entryBytes int64) bool {
	if oldest == nil {
		return false
	}
	threshold := p.config.MemoryLimit / 2
	if oldest.queue.Acked < oldest.queue.spilledThrough {
		threshold /= 2 // it waits behind spilled entries anyway, and is cheapest to write while it is in the CPU cache
	}
	return now-oldest.queuedAt >= spillAge || entryBytes > threshold
}

// spill stores the oldest resident entries.
func (p *Pool) spill(now monotonic.Time) {
	if !p.shouldSpill(now, p.resident.Front(), p.entryBytes) {
		return
	}
	// Overstating the usage spills more than necessary, so that writes are few and large.
	remainingBytes := p.entryBytes + min(maxSpillBytes, p.config.MemoryLimit/4)
	var previousBatch *Batch
	for e := range p.resident.All {
		writeIsFull := len(p.spilling) == maxSpillEntries || len(p.spilling) > 0 && p.journal.MemoryBytes() > maxSpillBytes
		if writeIsFull || !p.shouldSpill(now, e, remainingBytes) {
			break
		}
		remainingBytes -= e.memoryBytes()
		if e.Batch != nil && e.Batch != previousBatch {
			remainingBytes -= e.Batch.memoryBytes()
			previousBatch = e.Batch
		}
		e.queue.store(e)
		e.isSpilling = true
		p.spilling = append(p.spilling, e)
	}
}
