package outbox

import (
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// fixture is a pool with a disk.
type fixture struct {
	*Pool
	disk *memdisk.Disk
	now  time.Duration
}

func newFixture(memoryLimit, diskLimit int64) *fixture {
	disk := memdisk.New()
	return &fixture{Pool: must.Get(Open(Config{MemoryLimit: memoryLimit, DiskLimit: diskLimit}, disk, journal.New("a"), sequence.NewAllocator(1))), disk: disk}
}

// newSegment returns all rows of a new batch of ten events of 1,000 bytes.
func (f *fixture) newSegment() Segment {
	var rows event.Builder
	for range 10 {
		rows.Add(&event.Event{Shape: event.ShapeOf("t"), Payload: make([]byte, 1000)})
	}
	batch := &Batch{BaseSequence: f.sequences.Allocate(10), Rows: rows.Finish()}
	return Segment{Batch: batch, RowIndexes: batch.Rows.All()}
}

// completeIO performs reads and writes until the pool needs no more.
func (f *fixture) completeIO() {
	for len(f.newReads) > 0 || f.NeedsWrite(f.now) || f.journal.IsDirty() {
		f.completeReads(f.disk)
		f.write()
	}
}

func (f *fixture) write() {
	f.PrepareWrite(f.now)
	f.disk.Write(f.journal.BeginWrite())
	f.journal.EndWrite(nil)
	f.FinishWrite()
}

// peek is Outbox.Peek, repeated after each read that it needs.
func (f *fixture) peek(o *Outbox, priority int) (Segment, bool) {
	for {
		segment, ok := o.Peek(f.now, priority, 1)
		if ok || !o.IsLoading(priority) {
			return segment, ok
		}
		f.completeIO()
	}
}

// drain acknowledges a whole queue, and returns how many events it had and how many its loss markers count.
func (f *fixture) drain(o *Outbox, priority int) (deliveredCount, lostCount int) {
	for segment, ok := f.peek(o, priority); ok; segment, ok = f.peek(o, priority) {
		deliveredCount += len(segment.RowIndexes)
		lostCount += int(segment.Loss.GetCounts()[0])
		o.MarkSent(priority, segment.LastSequence)
		o.Ack(priority, segment.LastSequence)
	}
	return deliveredCount, lostCount
}

func TestStalledOutboxesShareOneCopyWithinTheMemoryLimit(t *testing.T) {
	const memoryLimit, batchCount = 200_000, 100
	f := newFixture(memoryLimit, 1<<30)
	var outboxes []*Outbox
	for id := range uint64(20) {
		outboxes = append(outboxes, f.ClaimOutbox(1+id))
	}
	for range batchCount {
		segment := f.newSegment()
		for _, o := range outboxes {
			o.Append(f.now, 0, segment, false)
		}
		f.completeIO()
		if f.MemoryBytes() > memoryLimit {
			t.Fatalf("MemoryBytes = %d, expected at most %d", f.MemoryBytes(), memoryLimit)
		}
	}
	f.now += spillAge
	f.completeIO()
	if f.MemoryBytes() != 0 || f.DiskBytes() < batchCount*10_000 || f.DiskBytes() > batchCount*12_000 {
		t.Errorf("MemoryBytes = %d and DiskBytes = %d, expected 0 and about %d", f.MemoryBytes(), f.DiskBytes(), batchCount*10_000)
	}
	for _, o := range outboxes {
		if actual, _ := f.drain(o, 0); actual != batchCount*10 {
			t.Fatalf("outbox %d delivered %d events, expected %d", o.ID(), actual, batchCount*10)
		}
	}
	f.completeIO()
	if f.DiskBytes() != 0 || len(f.disk.Keys()) != 0 {
		t.Errorf("DiskBytes = %d with %d records, expected none", f.DiskBytes(), len(f.disk.Keys()))
	}
}

func TestDiskLimitDropsTheLowestPriorityFirstAndCountsIt(t *testing.T) {
	f := newFixture(1, 300_000)
	o := f.ClaimOutbox(1)
	o.CountLoss = func(marker *peerpb.Loss, dropped Segment) { AddLossCount(marker, 0, uint64(len(dropped.RowIndexes))) }
	for i := range 60 {
		priority := event.Routine
		if i < 20 {
			priority = event.Flash
		}
		o.Append(f.now, int(priority), f.newSegment(), false)
		f.completeIO()
	}
	if delivered, lost := f.drain(o, int(event.Flash)); delivered != 200 || lost != 0 {
		t.Errorf("flash: %d delivered and %d lost, expected 200 and 0", delivered, lost)
	}
	if delivered, lost := f.drain(o, int(event.Routine)); delivered == 0 || delivered > 100 || delivered+lost != 400 {
		t.Errorf("routine: %d delivered and %d lost, expected 1 to 100 delivered and 400 in total", delivered, lost)
	}
}

func TestMissingBatchBecomesALossMarker(t *testing.T) {
	f := newFixture(1, 1<<30)
	o, segment := f.ClaimOutbox(1), f.newSegment()
	o.Append(f.now, 0, segment, false)
	f.completeIO()
	f.disk.Write([]storage.Op{{Key: storage.PrefixBatch.Key(segment.Batch.BaseSequence)}}, true)
	if actual, ok := f.peek(o, 0); !ok || actual.Loss.GetReason() != ReasonDamaged {
		t.Errorf("Peek = %+v, expected a marker with the reason %q", actual, ReasonDamaged)
	}
}

func TestDroppedRowsThatWereSentAreNotCountedOnceAcknowledged(t *testing.T) {
	f := newFixture(1<<20, 1)
	o, segment := f.ClaimOutbox(1), f.newSegment()
	o.CountLoss = func(marker *peerpb.Loss, dropped Segment) { AddLossCount(marker, 0, uint64(len(dropped.RowIndexes))) }
	o.Append(f.now, 0, segment, false)
	o.MarkSent(0, segment.Batch.SequenceAt(3))
	f.now += spillAge
	f.completeIO()
	o.Ack(0, segment.Batch.SequenceAt(3))
	if delivered, lost := f.drain(o, 0); delivered != 0 || lost != 6 {
		t.Errorf("%d delivered and %d lost, expected 0 and the 6 unsent rows", delivered, lost)
	}
}
