package pebblestore

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2"

	"github.com/fieldcast/fieldcast/internal/storage"
)

const (
	// reservedBytes is the disk space that is kept free, because Pebble needs space even to delete keys.
	reservedBytes = 32 << 20
	// maxSmallWriteBytes is the largest write that may use part of the reserved space without deleting a key.
	maxSmallWriteBytes = 16 << 10
	// opOverheadBytes is the most that a Pebble batch adds to an op: a kind and two lengths.
	opOverheadBytes = 11
)

// Write applies ops atomically and in order. It returns when they have been written to the
// operating system or, if sync is set, when they and all earlier writes are durable.
// After an error, either all of ops or none have been applied, and the caller may retry them.
func (s *Store) Write(ops []storage.Op, sync bool) error {
	for _, op := range ops {
		if bytes.Compare(op.Key, minUserKey) < 0 {
			return fmt.Errorf("pebblestore: key %q is reserved; a key must not be empty or a single zero byte", op.Key)
		}
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.current == nil {
		return ErrClosed
	}
	if err := s.writeLocked(ops, sync); err != nil {
		return s.newWriteError(err)
	}
	s.collector.recordDeletes(ops)
	return nil
}

// writeLocked writes ops, and their blob file if they need one. The caller must hold writeMu.
func (s *Store) writeLocked(ops []storage.Op, sync bool) error {
	if err := s.checkFreeSpace(ops); err != nil {
		return err
	}
	if err := s.ensureWritable(); err != nil {
		return err
	}
	records, err := s.prepareRecords(ops, sync)
	if err == nil {
		err = s.commitBatch(records, sync)
	}
	if err != nil {
		s.collector.scheduleOrphanScan()
	}
	return err
}

func estimateBatchBytes(ops []storage.Op) (size int) {
	for _, op := range ops {
		size += op.Size() + opOverheadBytes
	}
	return size
}

// checkFreeSpace returns ENOSPC if ops would use reserved space. A small write may use half of that
// space, and a write that deletes a key may use the other half, so a backlog that filled the disk can drain.
func (s *Store) checkFreeSpace(ops []storage.Op) error {
	usage, err := s.fs.GetDiskUsage(s.dir)
	if err != nil || usage.TotalBytes == 0 {
		return nil //nolint:nilerr // Some file systems do not report their usage. If the disk is full, the write itself fails.
	}
	size := estimateBatchBytes(ops)
	halfReserve, requiredBytes := min(reservedBytes, usage.TotalBytes/3)/2, uint64(size)
	if len(ops) > 0 && !slices.ContainsFunc(ops, isDelete) {
		requiredBytes += halfReserve
	}
	if size > maxSmallWriteBytes {
		requiredBytes += halfReserve
	}
	if usage.AvailBytes < requiredBytes {
		return syscall.ENOSPC
	}
	return nil
}

func isDelete(op storage.Op) bool { return op.Value == nil }

// commitBatch commits records to Pebble as one batch. If that fails, it reopens the database read-only.
func (s *Store) commitBatch(records []storage.Op, sync bool) error {
	d := s.current
	batch := d.db.NewBatchWithSize(estimateBatchBytes(records) + 64) // 64 covers the batch header and the merge into syncCountKey
	defer func() { _ = batch.Close() }()
	// Adding an op can fail only for an indexed batch, which this is not.
	for _, op := range records {
		if isDelete(op) {
			_ = batch.Delete(op.Key, nil)
		} else {
			set := batch.SetDeferred(len(op.Key), len(op.Value)+len(op.Tail))
			copy(set.Key, op.Key)
			copy(set.Value, op.Value)
			copy(set.Value[len(op.Value):], op.Tail)
			_ = set.Finish()
		}
	}
	if sync {
		_ = batch.Merge(syncCountKey, syncCountIncrement, nil)
	}
	// With pebble.NoSync, a batch can stay in Pebble's buffer indefinitely, and a crash of the process
	// would lose it. So every commit uses pebble.Sync, and d.fs skips the fsync unless sync is set.
	d.fs.skipWALSync.Store(!sync)
	if err := errors.Join(batch.Commit(pebble.Sync), d.fs.failure()); err != nil {
		d.fs.fail(err)
		s.reopenIfFailed()
		s.delayReopen(err)
		return err
	}
	if sync {
		d.syncCount++
		s.marker.updateSyncCount(d.syncCount)
	}
	return nil
}
