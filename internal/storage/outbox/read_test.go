package outbox

import (
	"errors"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/internal/storage"
)

// failingDisk is a storage.Reader whose every read fails.
type failingDisk struct{}

func (failingDisk) Get([]byte) ([]byte, error)                             { return nil, errInjected }
func (failingDisk) Scan(_, _ []byte, _ func(key, value []byte) bool) error { return errInjected }

// newSpilledOutbox returns an outbox with segmentCount entries that are only on disk.
func (f *fixture) newSpilledOutbox(id uint64, segmentCount int) *Outbox {
	o := f.ClaimOutbox(id)
	for range segmentCount {
		o.Append(f.now, 0, f.newSegment(), false)
	}
	f.now += spillAge
	f.completeIO()
	return o
}

// completeReads executes the new reads on disk, and returns the outboxes to notify.
func (f *fixture) completeReads(disk storage.Reader) (notified []*Outbox) {
	for _, read := range f.TakeReads() {
		read.Execute(disk)
		notified = append(notified, f.CompleteRead(f.now, read)...)
	}
	return notified
}

func TestFailedReadIsRetriedAfterTheInterval(t *testing.T) {
	f := newFixture(1<<20, 1<<30)
	o := f.newSpilledOutbox(1, 1)
	o.Peek(f.now, 0, 0)
	if notified := f.completeReads(failingDisk{}); !slices.Contains(notified, o) || !errors.Is(f.ReadError(), errInjected) {
		t.Fatalf("notified = %v and ReadError = %v, expected the outbox and the disk's error", notified, f.ReadError())
	}
	_, ok := o.Peek(f.now, 0, 0)
	f.RetryFailedReads(f.now + readRetryInterval - 1)
	if reads := f.TakeReads(); ok || o.IsLoading(0) || len(reads) != 0 {
		t.Fatalf("before the interval: Peek = %t, IsLoading = %t with %d reads, expected false, false and 0", ok, o.IsLoading(0), len(reads))
	}
	f.RetryFailedReads(f.now + readRetryInterval)
	if notified := f.completeReads(f.disk); !slices.Contains(notified, o) || f.ReadError() != nil {
		t.Fatalf("after the retry: notified = %v and ReadError = %v, expected the outbox and nil", notified, f.ReadError())
	}
	if delivered, _ := f.drain(o, 0); delivered != 10 {
		t.Errorf("delivered %d events, expected 10", delivered)
	}
}

func TestReadErrorRemainsWhileTheRetryIsInProgress(t *testing.T) {
	f := newFixture(1<<20, 1<<30)
	failing, healthy := f.newSpilledOutbox(1, 1), f.newSpilledOutbox(2, 1)
	failing.Peek(f.now, 0, 0)
	f.completeReads(failingDisk{})
	f.RetryFailedReads(f.now + readRetryInterval)
	f.TakeReads() // the retry, which does not complete
	healthy.Peek(f.now, 0, 0)
	f.completeReads(f.disk)
	if !errors.Is(f.ReadError(), errInjected) {
		t.Errorf("ReadError = %v after another read succeeded, expected %v", f.ReadError(), errInjected)
	}
}

func TestTrimResumesWhenAFailedReadSucceeds(t *testing.T) {
	const diskLimit = 25_000
	f := newFixture(1<<20, diskLimit)
	o := f.newSpilledOutbox(1, 2)
	o.Append(f.now, 0, f.newSegment(), false)
	f.now += spillAge
	f.write() // this exceeds the limit, and starts to read the first batch
	f.completeReads(failingDisk{})
	f.completeIO()
	if f.DiskBytes() <= diskLimit {
		t.Fatalf("DiskBytes = %d while the read fails, expected more than %d", f.DiskBytes(), diskLimit)
	}
	f.RetryFailedReads(f.now + readRetryInterval)
	f.completeReads(f.disk)
	f.completeIO()
	if f.DiskBytes() > diskLimit {
		t.Errorf("DiskBytes = %d after the retry, expected at most %d", f.DiskBytes(), diskLimit)
	}
}

func TestOutboxesShareOneReadOfABatch(t *testing.T) {
	f := newFixture(1, 1<<30)
	outboxes, segment := []*Outbox{f.ClaimOutbox(1), f.ClaimOutbox(2)}, f.newSegment()
	for _, o := range outboxes {
		o.Append(f.now, 0, segment, false)
	}
	f.completeIO()
	readCountBefore := f.disk.ReadCount()
	for _, o := range slices.Repeat(outboxes, 3) {
		o.Peek(f.now, 0, 0)
	}
	if notified := f.completeReads(f.disk); !slices.Equal(notified, outboxes) || f.disk.ReadCount() != readCountBefore+1 {
		t.Errorf("%d disk reads notified %v, expected 1 and each outbox once", f.disk.ReadCount()-readCountBefore, notified)
	}
}

func TestEntryAcknowledgedWhileSpillingIsDeletedOnlyOnce(t *testing.T) {
	f := newFixture(1<<20, 1<<30)
	o, other, shared := f.newSpilledOutbox(1, 2), f.ClaimOutbox(2), f.newSegment()
	o.Append(f.now, 0, shared, false)
	other.Append(f.now, 0, shared, false)
	o.Append(f.now, 0, f.newSegment(), false)
	f.now += spillAge
	f.PrepareWrite(f.now)
	f.disk.Write(f.journal.BeginWrite())
	o.Ack(0, shared.Batch.SequenceAt(9))
	f.journal.EndWrite(nil)
	f.FinishWrite()
	for len(f.newReads) > 0 { // these see the shared entry's record, since no deletion has been written
		f.completeReads(f.disk)
	}
	f.completeIO()
	if delivered, _ := f.drain(other, 0); delivered != 10 {
		t.Errorf("the other outbox delivered %d events of the shared batch, expected 10", delivered)
	}
}
