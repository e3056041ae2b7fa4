package pebblestore

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/fieldcast/fieldcast/internal/storage"
)

// A garbage collection cycle starts after a delay of gcDelayFactor times
// the duration of the previous cycle, and at least minGCDelay.
const (
	minGCDelay    = 2 * time.Second
	gcDelayFactor = 10
)

// garbageCollector reclaims the space of deleted bulk values, in blob files and in SSTables. By itself,
// Pebble compacts only in response to further writes, and there are none after a backlog has drained.
type garbageCollector struct {
	store           *Store
	garbageCreated  chan struct{} // signals that a cycle is needed
	blobFileCreated chan struct{}
	cancel          context.CancelFunc
	goroutine       sync.WaitGroup
	// mayHaveOrphans means that a failed write may have left a blob file that no record refers to.
	mayHaveOrphans atomic.Bool

	mu                           sync.Mutex
	minDeletedKey, maxDeletedKey []byte // of the bulk keys deleted since the last cycle; nil if there are none
	deleteFrontier               []byte // the successor of the latest maxDeletedKey; a cycle does not reset it
}

func newGarbageCollector(s *Store) *garbageCollector {
	return &garbageCollector{store: s, garbageCreated: make(chan struct{}, 1), blobFileCreated: make(chan struct{}, 1)}
}

func (gc *garbageCollector) start() {
	ctx, cancel := context.WithCancel(context.Background())
	gc.cancel = cancel
	gc.goroutine.Go(func() { gc.runCycles(ctx) })
}

// stop cancels the collector's goroutine and waits for it. It is idempotent.
func (gc *garbageCollector) stop() {
	gc.cancel()
	gc.goroutine.Wait()
}

func (gc *garbageCollector) runCycles(ctx context.Context) {
	gc.collectOrphans(ctx) // a crash may have left some
	for delay := minGCDelay; ; {
		select {
		case <-gc.garbageCreated:
		case <-ctx.Done():
			return
		}
		if !gc.waitForNextCycle(ctx, delay) {
			return
		}
		start := time.Now()
		if gc.mayHaveOrphans.Swap(false) {
			gc.collectOrphans(ctx)
		}
		gc.collectDeletedRange(ctx)
		delay = max(minGCDelay, gcDelayFactor*time.Since(start))
	}
}

// waitForNextCycle waits for delay, and returns false if ctx is canceled first. Meanwhile, whenever a
// blob file is created, it deletes those that have no live values. Otherwise a backlog at its
// size limit would exceed that limit on disk by everything that is written between two cycles.
func (gc *garbageCollector) waitForNextCycle(ctx context.Context, delay time.Duration) bool {
	for timeout := time.After(delay); ; {
		select {
		case <-timeout:
			return true
		case <-ctx.Done():
			return false
		case <-gc.blobFileCreated:
		}
		gc.mu.Lock()
		minKey, maxKey := bytes.Clone(gc.minDeletedKey), bytes.Clone(gc.maxDeletedKey)
		gc.mu.Unlock()
		if minKey != nil {
			_ = gc.store.collectBlobFiles(ctx, minKey, maxKey, 0) // after an error, the next cycle retries
		}
	}
}

// recordDeletes extends the deleted range to cover the bulk keys that ops delete, and schedules a cycle if it is not empty.
func (gc *garbageCollector) recordDeletes(ops []storage.Op) {
	gc.mu.Lock()
	defer gc.mu.Unlock()
	for _, op := range ops {
		if !isDelete(op) || !isBulkKey(op.Key) {
			continue
		}
		if gc.minDeletedKey == nil || bytes.Compare(op.Key, gc.minDeletedKey) < 0 {
			gc.minDeletedKey = append(gc.minDeletedKey[:0], op.Key...)
		}
		if bytes.Compare(op.Key, gc.maxDeletedKey) > 0 {
			gc.maxDeletedKey = append(gc.maxDeletedKey[:0], op.Key...)
		}
	}
	if gc.minDeletedKey != nil {
		gc.deleteFrontier = append(append(gc.deleteFrontier[:0], gc.maxDeletedKey...), 0)
		sendSignal(gc.garbageCreated)
	}
}

// scheduleOrphanScan schedules a cycle that includes collectOrphans.
func (gc *garbageCollector) scheduleOrphanScan() {
	gc.mayHaveOrphans.Store(true)
	sendSignal(gc.garbageCreated)
}

// sendSignal sends on a channel of capacity 1 without blocking, so pending signals coalesce.
func sendSignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// collectOrphans examines every blob file, not only those in the deleted range.
func (gc *garbageCollector) collectOrphans(ctx context.Context) {
	if gc.store.collectBlobFiles(ctx, []byte{BulkPrefix}, []byte{BulkPrefix + 1}, gcLiveRatio) != nil {
		gc.scheduleOrphanScan()
	}
}

// collectDeletedRange collects the blob files and compacts the SSTables in the
// deleted range, and resets that range. After an error it schedules the range again.
func (gc *garbageCollector) collectDeletedRange(ctx context.Context) {
	gc.mu.Lock()
	minKey, maxKey := gc.minDeletedKey, gc.maxDeletedKey
	gc.minDeletedKey, gc.maxDeletedKey = nil, nil
	gc.mu.Unlock()
	if minKey == nil {
		return
	}
	blobErr := gc.store.collectBlobFiles(ctx, minKey, maxKey, gcLiveRatio)
	d := gc.store.acquireDatabase() // not nil, because Close stops the collector first
	defer d.references.Done()
	if !d.writable || errors.Join(blobErr, d.db.Compact(ctx, minKey, append(maxKey, 0), false), d.fs.failure()) != nil {
		gc.recordDeletes([]storage.Op{{Key: minKey}, {Key: maxKey}})
	}
}

// findSSTableBoundary is Pebble's SpanPolicyFunc: it returns the key before which an SSTable that
// begins at start must end. It separates non-bulk keys, old bulk keys that are being deleted, and
// new bulk keys. An SSTable with both old and new bulk keys would overlap the whole backlog,
// so compacting it would rewrite the whole backlog.
func (gc *garbageCollector) findSSTableBoundary(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	gc.mu.Lock()
	defer gc.mu.Unlock()
	for _, boundary := range [][]byte{{BulkPrefix}, gc.deleteFrontier, {BulkPrefix + 1}} {
		if bytes.Compare(start, boundary) < 0 {
			return policy, bytes.Clone(boundary), nil
		}
	}
	return policy, nil, nil
}
