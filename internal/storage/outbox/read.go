package outbox

import (
	"errors"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
)

const (
	// A Read of entries to send or drop loads at most this many entries, or this much of their memory.
	readAheadEntries    = 64
	readAheadEntryBytes = 16 << 10
	// A Read of acknowledged entries to delete loads at most this much of their memory.
	maxAckedEntryBytes = 512 << 10
	// A Read of batches stops once it has loaded this many bytes.
	readAheadBatchBytes = 512 << 10
	// readRetryInterval is the time after which a failed Read is repeated.
	readRetryInterval = 500 * time.Millisecond
)

type readState int

const (
	readInProgress readState = iota // between its creation or retry and CompleteRead
	readFailed                      // it waits for readRetryInterval
	readCompleted
)

// Read is a disk read that an outbox needs. The pool's owner gets it from [Pool.TakeReads], calls Execute
// on any goroutine, and passes it to [Pool.CompleteRead]. Reads may run concurrently, and complete in any order.
type Read struct {
	job      readJob
	priority int
	err      error // set by Execute

	state            readState
	hasFailed        bool                   // an earlier attempt failed
	committedAtStart journal.CommitSequence // the read sees at least the groups up to this one
	waiters          []*Outbox
}

// readJob is one kind of Read. load runs concurrently with the pool's methods, so it uses only fields that nothing else modifies.
type readJob interface {
	load(disk storage.Reader) error
	// install gives the result of a successful load to the pool.
	install(p *Pool, read *Read)
}

// Priority returns the priority of the queue that needs the read. A read should not wait behind one of a lower priority.
func (r *Read) Priority() int { return r.priority }

// Execute reads the disk. It does not touch the pool, and may block.
func (r *Read) Execute(disk storage.Reader) { r.err = r.job.load(disk) }

func (r *Read) isInProgress() bool { return r != nil && r.state == readInProgress }

func (p *Pool) startRead(read *Read) *Read {
	read.state, read.committedAtStart = readInProgress, p.journal.CommittedSequence()
	p.activeReads[read] = struct{}{}
	p.newReads = append(p.newReads, read)
	return read
}

// TakeReads returns the reads that were started since the last call.
func (p *Pool) TakeReads() []*Read {
	reads := p.newReads
	p.newReads = nil
	return reads
}

// CompleteRead applies the result of an executed read, and returns the outboxes whose Peek was waiting for it.
func (p *Pool) CompleteRead(now monotonic.Time, read *Read) []*Outbox {
	delete(p.activeReads, read)
	// trim skips a queue whose read has failed, so it may have ended above the limit.
	isRecovery := read.hasFailed && read.err == nil
	if p.trimState == trimAwaitingRead || isRecovery && p.diskBytes > p.config.DiskLimit {
		p.trimState = trimRunnable
	}
	if read.err != nil {
		if len(p.failedReads) == 0 {
			p.readRetryAt = now + readRetryInterval
		}
		if !read.hasFailed {
			p.failingReadCount++
		}
		read.state, read.hasFailed, p.readErr = readFailed, true, read.err
		p.failedReads = append(p.failedReads, read)
		return read.waiters
	}
	if isRecovery {
		p.failingReadCount--
	}
	if p.failingReadCount == 0 {
		p.readErr = nil
	}
	waiters, job := read.waiters, read.job
	*read = Read{state: readCompleted} // a queue may still point to it, and must not keep its result alive
	job.install(p, read)
	return waiters
}

// RetryFailedReads restarts the failed reads once readRetryInterval has elapsed.
func (p *Pool) RetryFailedReads(now monotonic.Time) {
	if now < p.readRetryAt {
		return
	}
	for _, read := range p.failedReads {
		p.startRead(read)
	}
	p.failedReads = nil
}

// awaitRead makes CompleteRead return the queue's outbox.
func (q *queue) awaitRead(read *Read) {
	q.awaitedRead = read
	if q.lastRegisteredRead != read {
		q.lastRegisteredRead = read
		read.waiters = append(read.waiters, q.outbox)
	}
}

// entryRead loads the spilled entries that end in (after, through] into a window, as far as its limits allow.
type entryRead struct {
	queue          *queue
	window         *window
	after, through uint64
	// Entries up to acked are loaded to be deleted, and then at most maxUnacked others.
	acked      uint64
	maxUnacked int

	isUnlimited   bool // load the whole range, whatever acked and maxUnacked are
	withRefCounts bool // also load the reference count of each entry's batch

	// The result.
	entries       []*entry
	loadedThrough uint64
}

// startReadAhead starts to load the entries that are sent next, unless a Read for that window is unfinished.
func (q *queue) startReadAhead() *Read {
	if q.readAhead.read == nil {
		q.readAhead.read = q.pool.startRead(&Read{priority: q.priority, job: &entryRead{
			queue: q, window: &q.readAhead, after: max(q.Sent, q.deletedThrough), through: q.spilledThrough, maxUnacked: readAheadEntries,
		}})
	}
	return q.readAhead.read
}

// startFrontRead starts to load the first spilled entries, unless a Read for that window is unfinished.
func (q *queue) startFrontRead() {
	if q.front.read != nil {
		return
	}
	job := &entryRead{
		queue: q, window: &q.front, after: q.deletedThrough, through: q.spilledThrough, acked: q.Acked, maxUnacked: 1,
		isUnlimited: q.outbox.id == q.pool.config.CopyableID, withRefCounts: true,
	}
	if q.pool.trimState != trimIdle {
		job.maxUnacked = readAheadEntries
	}
	// No consumer waits for a deletion, so it has the lowest priority.
	q.front.read = q.pool.startRead(&Read{priority: 0, job: job})
}

func (job *entryRead) load(disk storage.Reader) error {
	job.entries, job.loadedThrough = nil, job.through
	var ackedBytes, unackedBytes int64
	unackedCount := 0
	err := disk.Scan(job.queue.buildEntryKey(job.after+1), job.queue.buildEntryKey(job.through+1), func(key, value []byte) bool {
		e := unmarshalEntry(storage.ParseKeyNumber(key, 2), value)
		job.entries = append(job.entries, e)
		if e.LastSequence <= job.acked {
			ackedBytes += e.memoryBytes()
		} else {
			unackedBytes += e.memoryBytes()
			unackedCount++
		}
		if job.isUnlimited || ackedBytes < maxAckedEntryBytes && unackedCount < job.maxUnacked && unackedBytes < readAheadEntryBytes {
			return true
		}
		job.loadedThrough = e.LastSequence
		return false
	})
	if err != nil {
		if len(job.entries) == 0 || job.isUnlimited {
			return err
		}
		job.loadedThrough = job.entries[len(job.entries)-1].LastSequence // the entries before the error are usable
	}
	if job.withRefCounts {
		return job.loadRefCounts(disk)
	}
	return nil
}

func (job *entryRead) loadRefCounts(disk storage.Reader) error {
	for _, e := range job.entries {
		if e.batchID == 0 {
			continue
		}
		value, err := disk.Get(storage.PrefixBatchRefCount.Key(e.batchID))
		if err != nil && !errors.Is(err, storage.ErrDamaged) {
			return err
		}
		e.refCount = unmarshalRefCount(e.batchID, value)
	}
	return nil
}

func (job *entryRead) install(p *Pool, _ *Read) {
	*job.window = window{entries: job.entries, after: job.after, through: job.loadedThrough}
	if !job.withRefCounts {
		return
	}
	for _, e := range job.entries {
		if e.refCount != nil {
			e.refCount = p.pinRefCount(e.refCount)
		}
	}
	job.queue.deleteAcked()
}

// batchRead loads the batches of some consecutive entries into the batch cache, as far as readAheadBatchBytes allows.
type batchRead struct {
	entries  []*entry // load does not use these
	batchIDs []uint64 // one for each entry

	batches []*Batch // the result, for a prefix of batchIDs; nil for a batch that is missing or corrupt
}

// startBatchRead returns a Read that loads the batch of first. It shares another queue's Read if that has the same or a higher priority.
func (q *queue) startBatchRead(first *entry) *Read {
	pool := q.pool
	if read := pool.loadingBatches[first.batchID]; read != nil && read.priority >= q.priority {
		// A failed Read could not load its first batch. Share it only for that batch, so that the others stay readable.
		if read.isInProgress() || read.job.(*batchRead).batchIDs[0] == first.batchID {
			return read
		}
	}
	job := new(batchRead)
	read := &Read{priority: q.priority, job: job}
	e := first
	for range readAheadEntries {
		isNeeded := e.batchID != 0 && e.Batch == nil && pool.batchCache.get(e.batchID) == nil && pool.loadingBatches[e.batchID] == nil
		if e == first || isNeeded {
			job.entries, job.batchIDs = append(job.entries, e), append(job.batchIDs, e.batchID)
			pool.loadingBatches[e.batchID] = read
		}
		if e, _ = q.findInMemory(e.LastSequence); e == nil {
			break
		}
	}
	return pool.startRead(read)
}

func (job *batchRead) load(disk storage.Reader) error {
	job.batches = nil
	byteCount := 0
	for _, id := range job.batchIDs {
		value, err := disk.Get(storage.PrefixBatch.Key(id))
		if err != nil && !errors.Is(err, storage.ErrDamaged) {
			if len(job.batches) > 0 {
				return nil // only the first batch is needed now
			}
			return err
		}
		job.batches = append(job.batches, unmarshalBatch(id, value))
		byteCount += len(value)
		if byteCount >= readAheadBatchBytes {
			break
		}
	}
	return nil
}

func (job *batchRead) install(p *Pool, read *Read) {
	for _, id := range job.batchIDs {
		if p.loadingBatches[id] == read {
			delete(p.loadingBatches, id)
		}
	}
	// A batch is also missing if all its entries were deleted during the read. So only these entries are marked:
	// if one of them still exists, its batch should have been on disk throughout.
	for i, batch := range job.batches {
		job.entries[i].isBatchDamaged = batch == nil
	}
	p.batchCache.add(slices.DeleteFunc(job.batches, func(batch *Batch) bool { return batch == nil }))
}
