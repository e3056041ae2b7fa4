package outbox

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	copyableID         = 1
	modelPriorityCount = 2
)

func TestRandomOperationsMatchTheModel(t *testing.T) {
	for seed := range uint64(250) {
		isPassed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := newScenario(t, seed)
			s.runRandomSteps(800)
			s.completeIO()
			s.checkLimits()
			s.drainConsumers()
			s.checkNothingRemains()
		})
		if !isPassed {
			break
		}
	}
}

// consumer is an outbox, its model, and a reader that does not call Peek again until it is notified.
type consumer struct {
	id        uint64
	outbox    *Outbox
	queues    [modelPriorityCount]modelQueue
	waitState [modelPriorityCount]waitState
}

type waitState int

const (
	waitNone waitState = iota
	waitForAppendOrRead
	waitForWrite
)

// checkpoint is what a restart finds if one write is the last that reached the disk.
type checkpoint struct {
	consumers []consumer
	diskBytes int64
}

// scenario applies random operations to a pool and to the model.
type scenario struct {
	t      *testing.T
	random *rand.Rand
	now    time.Duration

	config    Config
	sequences *sequence.Allocator
	pool      *Pool
	consumers []*consumer // the first has the copyable outbox, and never reads

	disk        *faultyDisk
	executions  []*execution
	finishWrite func(err error) // of the write in flight, or nil
	checkpoints []checkpoint    // of the last synced write, and of each since
}

func newScenario(t *testing.T, seed uint64) *scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &scenario{
		t: t, random: random, sequences: sequence.NewAllocator(10),
		config: Config{MemoryLimit: pickRandom[int64](random, 1, 4000, 30_000), DiskLimit: pickRandom[int64](random, 1500, 6000, 1<<30), CopyableID: copyableID},
		disk: &faultyDisk{
			committed: memdisk.New(), random: random, errorRate: pickRandom(random, 0, 0, 0.02, 0.2), isBatchDamaged: map[uint64]bool{},
		},
		checkpoints: []checkpoint{{consumers: []consumer{{id: copyableID}, {id: 2}, {id: 3}, {id: 4}}}},
	}
	s.crashAndReopen()
	t.Cleanup(s.stopExecutions)
	return s
}

func pickRandom[T int | int64 | float64](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

func (s *scenario) runRandomSteps(stepCount int) {
	// Each seed has its own mix, so that some have slow readers, some slow reads, and so on.
	var steps []func()
	add := func(step func(), weights ...int) {
		steps = append(steps, slices.Repeat([]func(){step}, pickRandom(s.random, weights...))...)
	}
	add(s.appendBatch, 20, 60)
	add(s.appendMarker, 5)
	add(func() { s.peek(s.pickReader()) }, 20, 200)
	add(s.ackPrefix, 10, 60)
	add(s.readToNewestEntries, 0, 60)
	add(s.rewind, 2, 10)
	add(s.advanceWrite, 10, 30, 120)
	add(s.advanceRead, 30, 100, 300)
	add(func() { s.advanceTime(300 * time.Millisecond) }, 10)
	add(func() { s.clear(s.consumers[s.random.IntN(len(s.consumers))]) }, 0, 1, 8)
	add(s.replaceWithCopy, 0, 2)
	add(s.damageBatch, 0, 0, 2)
	add(s.crashAndReopen, 0, 2)
	for range stepCount {
		steps[s.random.IntN(len(steps))]()
		s.checkNoReaderIsStalled()
	}
}

func (s *scenario) pickReader() (c *consumer, priority int) {
	return s.consumers[1+s.random.IntN(len(s.consumers)-1)], s.random.IntN(modelPriorityCount)
}

// appendBatch appends random subsets of a new batch to some outboxes. The payload of each row is its sequence number.
func (s *scenario) appendBatch() {
	rowCount, priority := 1+s.random.IntN(4), s.random.IntN(modelPriorityCount)
	batch := &Batch{BaseSequence: s.sequences.Allocate(rowCount)}
	var rows event.Builder
	for i := range uint64(rowCount) {
		rows.Add(&event.Event{Shape: event.ShapeOf("t"), Payload: binary.BigEndian.AppendUint64(nil, batch.BaseSequence+i)})
	}
	batch.Rows = rows.Finish()
	for _, c := range s.consumers {
		rowIndexes := slices.DeleteFunc(slices.Clone(batch.Rows.All()), func(uint32) bool { return s.random.IntN(2) == 0 })
		if len(rowIndexes) == 0 {
			continue
		}
		sync := s.random.IntN(3) == 0
		c.outbox.Append(s.now, priority, Segment{Batch: batch, RowIndexes: rowIndexes}, sync)
		for _, rowIndex := range rowIndexes {
			s.appendToModel(c, priority, modelItem{sequence: batch.SequenceAt(rowIndex), batchID: batch.BaseSequence, isSynced: sync})
		}
	}
}

func readPayloadSequence(batch *Batch, rowIndex uint32) uint64 {
	var header event.Header
	_, row := batch.Rows.At(rowIndex)
	must.Get(row.Header(&header))
	return binary.BigEndian.Uint64(header.Payload)
}

func (s *scenario) appendMarker() {
	c, priority := s.pickReader()
	item := modelItem{sequence: s.sequences.Peek(), isSynced: s.random.IntN(2) == 0}
	c.outbox.Append(s.now, priority, Segment{Item: new(pb.Item)}, item.isSynced)
	s.appendToModel(c, priority, item)
}

func (s *scenario) appendToModel(c *consumer, priority int, item modelItem) {
	if item.isSynced {
		item.writeBarrier = s.pool.journal.OpenSequence()
	}
	c.queues[priority].items = append(c.queues[priority].items, item)
	if !c.outbox.IsLoading(priority) {
		c.waitState[priority] = waitNone
	}
}

// countLossBySequence is a LossCounter that uses sequence numbers as subscription ids, so a marker lists what it replaces.
func countLossBySequence(marker *peerpb.Loss, dropped Segment) {
	if dropped.Batch == nil {
		AddLossCount(marker, dropped.LastSequence, 1)
	}
	for _, rowIndex := range dropped.RowIndexes {
		AddLossCount(marker, dropped.Batch.SequenceAt(rowIndex), 1)
	}
}

// peek sends a prefix of the next segment, unless the reader is waiting.
func (s *scenario) peek(c *consumer, priority int) {
	if c.waitState[priority] != waitNone {
		return
	}
	model := &c.queues[priority]
	isUnwritten := func(item modelItem) bool { return !s.pool.journal.IsCommitted(item.writeBarrier) }
	segment, ok := c.outbox.Peek(s.now, priority, 0)
	if !ok {
		c.waitState[priority] = waitForAppendOrRead
		if !c.outbox.IsLoading(priority) && slices.ContainsFunc(model.getUnsent(), isUnwritten) {
			c.waitState[priority] = waitForWrite
		}
		return
	}
	if segment.Batch != nil {
		segment = segment.Slice(0, 1+s.random.IntN(len(segment.RowIndexes)))
	}
	model.markSent(s.t, segment, s.disk.isBatchDamaged)
	if segment.Loss == nil && isUnwritten(model.items[model.sentCount-1]) && (c.outbox.Durable || !s.pool.journal.IsFailing()) {
		s.t.Fatalf("Peek returned %d before its sync", segment.LastSequence)
	}
	c.outbox.MarkSent(priority, segment.LastSequence)
}

func (s *scenario) ackPrefix() {
	c, priority := s.pickReader()
	if sentCount := c.queues[priority].sentCount; sentCount > 0 {
		s.ack(c, priority, 1+s.random.IntN(sentCount))
	}
}

// readToNewestEntries sends all that it can without waiting, and acknowledges all but the last few items.
func (s *scenario) readToNewestEntries() {
	c, priority := s.pickReader()
	for c.waitState[priority] == waitNone {
		s.peek(c, priority)
	}
	if itemCount := c.queues[priority].sentCount - s.random.IntN(4); itemCount > 0 {
		s.ack(c, priority, itemCount)
	}
}

func (s *scenario) ack(c *consumer, priority, itemCount int) {
	c.outbox.Ack(priority, c.queues[priority].items[itemCount-1].sequence)
	c.queues[priority].ack(itemCount)
}

func (s *scenario) rewind() {
	c, priority := s.pickReader()
	c.outbox.Rewind(priority)
	c.queues[priority].sentCount, c.waitState[priority] = 0, waitNone
}

func (s *scenario) clear(c *consumer) {
	c.outbox.Clear()
	*c = consumer{id: c.id, outbox: c.outbox}
}

// replaceWithCopy deletes one outbox, and adds a copy of the copyable one.
func (s *scenario) replaceWithCopy() {
	c, _ := s.pickReader()
	s.clear(c)
	c.id = s.sequences.Allocate(1)
	s.claimOutbox(c)
	s.consumers[0].outbox.CopyTo(c.outbox)
	for priority, source := range s.consumers[0].queues {
		for _, item := range source.items {
			item.isSynced = true
			c.queues[priority].items = append(c.queues[priority].items, item)
		}
	}
}

func (s *scenario) claimOutbox(c *consumer) {
	c.outbox = s.pool.ClaimOutbox(c.id)
	c.outbox.CountLoss, c.outbox.Durable = countLossBySequence, c.id%2 == 0
}

func (s *scenario) damageBatch() {
	c, priority := s.pickReader()
	if items := c.queues[priority].items; len(items) > 0 {
		item := items[s.random.IntN(len(items))]
		s.disk.isBatchDamaged[item.batchID] = item.batchID != 0
	}
}

func (s *scenario) advanceTime(duration time.Duration) {
	s.now += duration
	s.pool.RetryFailedReads(s.now)
}

// advanceRead lets one read get a few more keys, or completes it.
func (s *scenario) advanceRead() {
	for _, read := range s.pool.TakeReads() {
		s.executions = append(s.executions, s.disk.startExecution(read))
	}
	if len(s.executions) == 0 {
		return
	}
	index := s.random.IntN(len(s.executions))
	e := s.executions[index]
	if _, isSuspended := e.resume(); isSuspended {
		for range s.random.IntN(20) {
			e.resume()
		}
		return
	}
	s.executions = slices.Delete(s.executions, index, index+1)
	notified := s.pool.CompleteRead(s.now, e.read)
	for _, c := range s.consumers {
		if slices.Contains(notified, c.outbox) {
			clear(c.waitState[:])
		}
	}
}

func (s *scenario) stopExecutions() {
	for _, e := range s.executions {
		e.stop()
	}
	s.executions = nil
}

func (s *scenario) needsWrite() bool { return s.pool.journal.IsDirty() || s.pool.NeedsWrite(s.now) }

// advanceWrite ends the write in flight, or else begins one if that is needed.
func (s *scenario) advanceWrite() {
	switch {
	case s.finishWrite != nil && s.random.Float64() < s.disk.errorRate:
		s.finishWrite(errInjected)
	case s.finishWrite != nil:
		s.finishWrite(nil)
	case s.needsWrite():
		s.beginWrite()
	}
}

func (s *scenario) beginWrite() {
	s.pool.PrepareWrite(s.now)
	ops, sync := s.pool.journal.BeginWrite()
	s.disk.uncommitted.Write(ops, true)
	state := checkpoint{diskBytes: s.pool.DiskBytes()}
	for _, c := range s.consumers {
		recovered := consumer{id: c.id}
		for priority := range c.queues {
			recovered.queues[priority] = c.queues[priority].copyAfterCrash()
		}
		state.consumers = append(state.consumers, recovered)
	}
	s.finishWrite = func(err error) {
		s.finishWrite = nil
		if err == nil {
			s.disk.committed.Write(ops, sync)
			if sync {
				s.checkpoints = nil
			}
			s.checkpoints = append(s.checkpoints, state)
			s.checkDisk(state.diskBytes)
		}
		s.pool.journal.EndWrite(err)
		s.pool.FinishWrite()
		for _, c := range s.consumers {
			for priority, state := range c.waitState {
				if state == waitForWrite {
					c.waitState[priority] = waitNone
				}
			}
		}
	}
}

func (s *scenario) crashAndReopen() {
	s.stopExecutions()
	preservedCount := s.random.IntN(len(s.checkpoints))
	s.disk.crash(preservedCount)
	state := s.checkpoints[preservedCount]
	s.checkpoints, s.finishWrite, s.consumers = []checkpoint{state}, nil, nil
	s.config.StoredBytes = state.diskBytes
	s.pool = must.Get(Open(s.config, s.disk.committed, journal.New("a"), s.sequences))
	s.pool.journal.RequestSync() // as a broker does at each start
	for _, c := range state.consumers {
		for priority := range c.queues {
			c.queues[priority].items = slices.Clone(c.queues[priority].items)
		}
		s.claimOutbox(&c)
		s.consumers = append(s.consumers, &c)
	}
	s.pool.ClearUnclaimed()
}

// completeIO stops injecting errors, and performs reads and writes until the pool needs no more.
func (s *scenario) completeIO() {
	s.disk.errorRate = 0
	for range 10_000 {
		s.advanceTime(spillAge)
		if s.finishWrite == nil && !s.needsWrite() && len(s.pool.activeReads) == 0 {
			return
		}
		s.advanceWrite()
		s.advanceRead()
	}
	s.t.Fatal("the pool does not stop reading or writing")
}

// drainConsumers reads and acknowledges everything.
func (s *scenario) drainConsumers() {
	s.clear(s.consumers[0])
	for range 10_000 {
		isIdle := true
		for _, c := range s.consumers {
			for priority := range c.queues {
				for c.waitState[priority] == waitNone {
					s.peek(c, priority)
					isIdle = false
				}
				if sentCount := c.queues[priority].sentCount; sentCount > 0 {
					s.ack(c, priority, sentCount)
					isIdle = false
				}
			}
		}
		s.completeIO()
		if isIdle {
			return
		}
	}
	s.t.Fatal("the readers are notified endlessly")
}

// checkNoReaderIsStalled checks that a reader that waits in spite of unsent items waits for an unfinished read.
func (s *scenario) checkNoReaderIsStalled() {
	for _, c := range s.consumers {
		for priority, state := range c.waitState {
			if state != waitForAppendOrRead || !c.queues[priority].hasRequiredUnsent() {
				continue
			}
			if read := c.outbox.queues[priority].awaitedRead; read == nil || read.state == readCompleted {
				s.t.Fatalf("outbox %d has unsent items at priority %d, and its reader will not be notified", c.id, priority)
			}
		}
	}
}

// checkDisk recomputes the reference counts and the disk usage from the committed records.
func (s *scenario) checkDisk(expectedBytes int64) {
	var actualBytes int64
	entryCounts, storedCounts, batchCounts := map[uint64]int64{}, map[uint64]int64{}, map[uint64]int64{}
	_ = s.disk.committed.Scan(nil, nil, func(key, value []byte) bool {
		switch id := storage.ParseKeyNumber(key, 0); storage.Prefix(key[0]) {
		case storage.PrefixBatch:
			actualBytes += int64(len(value)) + recordOverhead
			batchCounts[id] = 0
		case storage.PrefixBatchRefCount:
			storedCounts[id] = unmarshalRefCount(id, value).entryCount
		case storage.PrefixEntry:
			actualBytes += int64(len(value)) + recordOverhead
			entryCounts[unmarshalEntry(0, value).batchID]++
		}
		return true
	})
	delete(entryCounts, 0) // markers
	for id := range batchCounts {
		batchCounts[id] = entryCounts[id]
	}
	if !maps.Equal(storedCounts, entryCounts) || !maps.Equal(batchCounts, entryCounts) {
		s.t.Fatalf("stored reference counts = %v and references to stored batches = %v, expected %v", storedCounts, batchCounts, entryCounts)
	}
	if actualBytes != expectedBytes {
		s.t.Fatalf("the records take %d bytes, but DiskBytes was %d", actualBytes, expectedBytes)
	}
}

func (s *scenario) checkLimits() {
	if p := s.pool; p.DiskBytes() > s.config.DiskLimit || p.MemoryBytes() != 0 || p.NeedsBackpressure() || p.ReadError() != nil {
		s.t.Fatalf("DiskBytes = %d, MemoryBytes = %d, NeedsBackpressure = %t and ReadError = %v, expected at most %d, 0, false and nil",
			p.DiskBytes(), p.MemoryBytes(), p.NeedsBackpressure(), p.ReadError(), s.config.DiskLimit)
	}
}

func (s *scenario) checkNothingRemains() {
	for _, c := range s.consumers {
		for priority := range c.queues {
			if c.queues[priority].hasRequiredUnsent() || !c.outbox.IsEmpty() {
				s.t.Fatalf("outbox %d has IsEmpty = %t, and did not deliver %+v", c.id, c.outbox.IsEmpty(), c.queues[priority].items)
			}
		}
	}
	p := s.pool
	for name, size := range map[string]int{
		"records": len(s.disk.committed.Keys()), "DiskBytes": int(p.DiskBytes()), "MemoryBytes": int(p.MemoryBytes()),
		"storedQueues": len(p.storedQueues), "refCounts": cmp.Or(len(p.refCounts), len(p.unpinnedRefCounts)),
		"loadingBatches": len(p.loadingBatches), "failedReads": len(p.failedReads),
	} {
		if size != 0 {
			s.t.Errorf("%s: size = %d after everything was acknowledged, expected 0", name, size)
		}
	}
}
