package pebblestore

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func listBlobFiles(t *testing.T, s *Store) []string {
	t.Helper()
	names, err := s.fs.List(s.blobDir())
	must.Succeed(t, err)
	return names
}

// collectBlobFilesNow stops the background garbage collector, and collects the blob files synchronously.
func collectBlobFilesNow(t *testing.T, s *Store) {
	t.Helper()
	s.collector.stop()
	must.Succeed(t, s.collectBlobFiles(t.Context(), newBulkKey(0), newBulkKey(-1), gcLiveRatio))
}

// The test writes, overwrites and deletes values of many sizes, some of which start with
// a record tag. It simulates a power loss after each garbage collection.
func TestBlobValuesMatchMap(t *testing.T) {
	t.Parallel()
	source, memFS := rand.NewChaCha8([32]byte{1}), vfs.NewCrashableMem()
	rng, s, model, maxFileCount := rand.New(source), mustOpen(t, memFS, "data"), map[int][]byte{}, 0
	const keyCount = 40
	verifyValues := func(step int, s *Store) {
		for i := range keyCount {
			if actual, err := s.Get(newBulkKey(i)); err != nil || !bytes.Equal(actual, model[i]) {
				t.Fatalf("step %d: key %d has %d bytes (error %v), expected %d", step, i, len(actual), err, len(model[i]))
			}
		}
	}
	for step := range 30 {
		var ops []storage.Op
		for _, i := range rng.Perm(keyCount)[:20] {
			op := storage.Op{Key: newBulkKey(i)}
			delete(model, i)
			if rng.IntN(4) > 0 {
				value := make([]byte, 2+rng.IntN([]int{100, 256 << 10, 256 << 10}[rng.IntN(3)]))
				_, _ = source.Read(value)
				value[0], value[1], model[i] = value[0]%2, value[1]%3, value
				tailStart := 1 + rng.IntN(len(value))
				op.Value, op.Tail = value[:tailStart], value[tailStart:]
			}
			ops = append(ops, op)
		}
		must.Succeed(t, s.Write(ops, false))
		maxFileCount = max(maxFileCount, len(listBlobFiles(t, s)))
		verifyValues(step, s)
		if step%3 == 0 {
			must.Succeed(t, s.Write(nil, true))
			collectBlobFilesNow(t, s)
			recovered := mustOpen(t, memFS.CrashClone(vfs.CrashCloneCfg{}), "data")
			verifyValues(step, recovered)
			must.Succeed(t, recovered.Close())
		}
	}
	if maxFileCount < 2 {
		t.Fatalf("at most %d blob files existed at once, expected at least 2", maxFileCount)
	}
}

// writeBlobBatch applies writes n to n+15 of newBulkWrite as one batch, which is large enough for a blob file.
func writeBlobBatch(s *Store, n int) error {
	var ops []storage.Op
	for i := range 16 {
		ops = append(ops, newBulkWrite(n+i, minBlobFileBytes/15)...)
	}
	return s.Write(ops, false)
}

func TestPowerLossLeavesNoDanglingHandleOrOrphanedBlobFile(t *testing.T) {
	memFS := vfs.NewCrashableMem()
	must.Succeed(t, writeBlobBatch(mustOpen(t, memFS, "data"), 0))
	for unsyncedPercent, expected := range map[int]int{0: 0, 100: 16} {
		s := mustOpen(t, memFS.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: rand.New(rand.NewPCG(1, 0))}), "data")
		must.WaitUntil(t, "only referenced blob files remain", func() bool { return len(listBlobFiles(t, s)) == expected/16 })
		if actual := verifyAndCountWrites(t, s); actual != expected {
			t.Errorf("with %d%% of unsynced data kept, %d values survived, expected %d", unsyncedPercent, actual, expected)
		}
	}
}

func TestDeletesAreSyncedBeforeBlobFileIsRemoved(t *testing.T) {
	memFS := vfs.NewCrashableMem()
	s := mustOpen(t, memFS, "data")
	must.Succeed(t, errors.Join(writeBlobBatch(s, 0), s.Write(nil, true)))
	deletes := []storage.Op{{Key: []byte("last")}}
	for i := range 16 {
		deletes = append(deletes, storage.Op{Key: newBulkKey(i)})
	}
	must.Succeed(t, s.Write(deletes, false))
	collectBlobFilesNow(t, s)
	if n := verifyAndCountWrites(t, mustOpen(t, memFS.CrashClone(vfs.CrashCloneCfg{}), "data")); n != 0 || len(listBlobFiles(t, s)) != 0 {
		t.Errorf("after a power loss, %d deleted values reappeared and the blob files are %v; expected none of either", n, listBlobFiles(t, s))
	}
}

func TestOneLiveValueDoesNotPinBlobFile(t *testing.T) {
	t.Parallel()
	s := mustOpen(t, osFS, t.TempDir())
	must.Succeed(t, writeBlobBatch(s, 0))
	for i := 1; i < 16; i++ {
		must.Succeed(t, s.Write([]storage.Op{{Key: newBulkKey(i)}}, false))
	}
	must.WaitUntil(t, "the blob file is deleted", func() bool {
		if value, err := s.Get(newBulkKey(0)); err != nil || len(value) != minBlobFileBytes/15 {
			t.Fatalf("the remaining value has %d bytes (error %v), expected %d", len(value), err, minBlobFileBytes/15)
		}
		return len(listBlobFiles(t, s)) == 0
	})
	if value, err := s.Get(newBulkKey(0)); err != nil || !bytes.Equal(value, make([]byte, minBlobFileBytes/15)) {
		t.Errorf("the relocated value has %d bytes (error %v), expected %d", len(value), err, minBlobFileBytes/15)
	}
}

func TestNewBlobFileTriggersRemovalOfObsoleteOnes(t *testing.T) {
	s := mustOpen(t, vfs.NewMem(), "data")
	s.collector.stop()
	ctx, cancel := context.WithCancel(t.Context())
	defer s.collector.stop()
	s.collector.cancel = cancel
	s.collector.goroutine.Go(func() { s.collector.waitForNextCycle(ctx, time.Hour) })
	must.Succeed(t, writeBlobBatch(s, 0))
	for i := range 16 {
		must.Succeed(t, s.Write([]storage.Op{{Key: newBulkKey(i)}}, false))
	}
	must.Succeed(t, writeBlobBatch(s, 16))
	must.WaitUntil(t, "only the new blob file remains", func() bool { return len(listBlobFiles(t, s)) == 1 })
	if value, err := s.Get(newBulkKey(16)); err != nil || len(value) != minBlobFileBytes/15 {
		t.Errorf("a new value has %d bytes (error %v), expected %d", len(value), err, minBlobFileBytes/15)
	}
}

func TestCorruptBlobFileIsReported(t *testing.T) {
	for name, corrupt := range map[string]func(string) error{
		"missing":     os.Remove,
		"truncated":   func(path string) error { return os.Truncate(path, minBlobFileBytes/2) },
		"overwritten": func(path string) error { return os.WriteFile(path, make([]byte, 2*minBlobFileBytes), 0o600) },
	} {
		s := mustOpen(t, osFS, t.TempDir())
		must.Succeed(t, writeBlobBatch(s, 0))
		must.Succeed(t, corrupt(s.blobPath(listBlobFiles(t, s)[0])))
		if _, err := s.Get(newBulkKey(15)); !errors.Is(err, storage.ErrDamaged) {
			t.Errorf("%s blob file: Get returned %v, expected ErrDamaged", name, err)
		}
	}
}

func TestFailedBlobWriteLeavesNoData(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileSyncData, errorfs.OpFileSync} {
		var failing atomic.Bool
		s := mustOpen(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if failing.Load() && op.Kind == kind && strings.Contains(op.Path, blobDirName) {
				return syscall.ENOSPC
			}
			return nil
		})), "data")
		failing.Store(true)
		if err := writeBlobBatch(s, 0); !errors.Is(err, ErrDiskFull) || verifyAndCountWrites(t, s) != 0 || len(listBlobFiles(t, s)) != 0 {
			t.Errorf("with %v failing, Write returned %v and left blob files %v; expected ErrDiskFull, no values and no files", kind, err, listBlobFiles(t, s))
		}
		failing.Store(false)
		must.Succeed(t, writeBlobBatch(s, 0))
		if verifyAndCountWrites(t, s) != 16 {
			t.Errorf("after %v failed, the retried write is incomplete", kind)
		}
	}
}

func TestOrphanedBlobFileIsRemovedAfterFailedCommit(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	s := mustOpen(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing.Load() && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, ".log") {
			return syscall.EIO
		}
		return nil
	})), "data")
	for range 2 { // the collection at startup may delete the first orphan
		failing.Store(true)
		if err := writeBlobBatch(s, 0); !errors.Is(err, syscall.EIO) {
			t.Fatal(err)
		}
		failing.Store(false)
		must.WaitUntil(t, "the blob file is deleted", func() bool { return s.Write(nil, false) == nil && len(listBlobFiles(t, s)) == 0 })
	}
}

func TestBlobWriteFallsBackToBufferedIO(t *testing.T) {
	var rejected atomic.Bool
	s := mustOpen(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, blobDirName) && !rejected.Swap(true) {
			return syscall.EINVAL
		}
		return nil
	})), "data")
	must.Succeed(t, writeBlobBatch(s, 0))
	if verifyAndCountWrites(t, s) != 16 || !rejected.Load() {
		t.Errorf("found %d values and rejected = %t, expected 16 and true", verifyAndCountWrites(t, s), rejected.Load())
	}
}
