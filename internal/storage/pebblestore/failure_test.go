package pebblestore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// writeUntilError applies the writes of newBulkWrite from n on. It returns the index and the error of the first that fails.
func writeUntilError(t *testing.T, s *Store, n int) (int, error) {
	t.Helper()
	for limit := n + 1000; n < limit; n++ {
		if err := s.Write(newBulkWrite(n, 128<<10), n%4 == 0); err != nil {
			return n, err
		}
	}
	t.Fatal("no write failed")
	return 0, nil
}

// expectWriteCount checks that s contains n writes, or n+1 because a failed write may have been applied.
func expectWriteCount(t *testing.T, s *Store, n int) {
	t.Helper()
	if actual := verifyAndCountWrites(t, s); actual != n && actual != n+1 {
		t.Fatalf("found %d writes, expected %d or %d", actual, n, n+1)
	}
}

func TestFailingDisk(t *testing.T) {
	for _, testCase := range []struct {
		file string
		op   errorfs.OpKind
	}{
		{".log", errorfs.OpFileWrite}, {".log", errorfs.OpFileSyncData}, {".log", errorfs.OpCreate},
		{".log", errorfs.OpReuseForWrite}, {".sst", errorfs.OpCreate}, {".sst", errorfs.OpFileWrite},
		{".sst", errorfs.OpFileSyncData}, {"MANIFEST", errorfs.OpFileWrite}, {"MANIFEST", errorfs.OpFileSync},
		{"db", errorfs.OpFileSync},
	} {
		t.Run(fmt.Sprint(testCase.file, " ", testCase.op), func(t *testing.T) {
			t.Parallel()
			var failing atomic.Bool
			fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
				if failing.Load() && op.Kind == testCase.op && strings.Contains(op.Path, testCase.file) {
					return syscall.EIO
				}
				return nil
			}))
			s := mustOpen(t, fs, "data")
			must.Succeed(t, s.Write(newBulkWrite(0, 10), true))

			var stop atomic.Bool
			var reader sync.WaitGroup
			defer reader.Wait()
			defer stop.Store(true)
			reader.Go(func() {
				must.WaitUntil(t, "the test ends", func() bool {
					if value, err := s.Get(newBulkKey(0)); err != nil || len(value) != 10 {
						t.Errorf("during the disk failure, Get = %v, %v; expected 10 bytes", value, err)
					}
					return stop.Load()
				})
			})

			failing.Store(true)
			n, err := writeUntilError(t, s, 1)
			if !errors.Is(err, syscall.EIO) {
				t.Fatal(err)
			}
			expectWriteCount(t, s, n)
			failing.Store(false)
			must.WaitUntil(t, "Write succeeds", func() bool { return s.Write(newBulkWrite(n, 10), true) == nil })
			stop.Store(true)
			reader.Wait()
			must.Succeed(t, s.Close())
			if actual := verifyAndCountWrites(t, mustOpen(t, fs, "data")); actual != n+1 {
				t.Fatalf("%d writes after reopening, expected %d", actual, n+1)
			}
		})
	}
}

// Callers treat ErrDamaged as permanent data loss, but the keys of a discarded SSTable are still in the WAL.
func TestDiscardedSSTableIsNotReportedAsCorruption(t *testing.T) {
	var failing atomic.Bool
	s := mustOpen(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		// Fail both the creation of SSTables and the reopening of the database.
		if failing.Load() && (op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") || op.Kind == errorfs.OpList) {
			return syscall.EMFILE
		}
		return nil
	})), "data")
	must.Succeed(t, s.Write(newBulkWrite(0, 10), true))
	failing.Store(true)
	must.Succeed(t, s.current.db.Flush())
	if _, err := s.Get(newBulkKey(0)); err == nil || errors.Is(err, storage.ErrDamaged) {
		t.Errorf("Get returned %v, expected a transient error other than ErrDamaged", err)
	}
	failing.Store(false)
	must.WaitUntil(t, "the value is readable again", func() bool { value, _ := s.Get(newBulkKey(0)); return len(value) == 10 })
}

// Each iteration lets Open make one more mutation before the disk fails permanently.
func TestFailureWhileOpening(t *testing.T) {
	memFS := vfs.NewCrashableMem()
	must.Succeed(t, mustOpen(t, memFS, "data").Write(newBulkWrite(0, 10), true))
	for allowedMutations, done := int64(0), false; !done; allowedMutations++ {
		var mutationCount atomic.Int64
		clone := memFS.CrashClone(vfs.CrashCloneCfg{})
		s := mustOpen(t, errorfs.Wrap(clone, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.Contains(op.Path, "db") && mutationCount.Add(1) > allowedMutations {
				return syscall.ENOSPC
			}
			return nil
		})), "data")
		err := s.Write(newBulkWrite(1, 10), true)
		done = err == nil
		if !done && !errors.Is(err, ErrDiskFull) {
			t.Fatalf("with a failure after %d mutations, Write returned %v, expected ErrDiskFull", allowedMutations, err)
		}
		expectWriteCount(t, s, 1)
		_ = s.Close() // Close may be the first call to encounter the failure
		expectWriteCount(t, mustOpen(t, clone, "data"), 1)
	}
}

func TestCrashRecovery(t *testing.T) {
	t.Parallel()
	rng, memFS := rand.New(rand.NewPCG(3, 4)), vfs.NewCrashableMem()
	s, syncedCount := mustOpen(t, memFS, "var/data"), 0
	for i := range 40 {
		sync := rng.IntN(8) == 0
		must.Succeed(t, s.Write(newBulkWrite(i, 1+rng.IntN(1<<rng.IntN(19))), sync))
		if sync {
			syncedCount = i + 1
		}
		// A process crash (100%) loses no write, and a power loss loses only unsynced writes.
		for unsyncedPercent, minExpected := range map[int]int{100: i + 1, 50: syncedCount, 0: syncedCount} {
			recovered := mustOpen(t, memFS.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: rand.New(rand.NewPCG(uint64(i), 0))}), "var/data")
			if n := verifyAndCountWrites(t, recovered); n < minExpected {
				t.Fatalf("write %d, %d%% of unsynced data kept: %d writes survived, expected at least %d", i, unsyncedPercent, n, minExpected)
			}
			must.Succeed(t, recovered.Close())
		}
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	mount := t.TempDir()
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", mount).CombinedOutput(); err != nil {
		t.Skipf("requires permission to mount a tmpfs: %v: %s", err, out)
	}
	t.Cleanup(func() { must.Succeed(t, exec.Command("umount", mount).Run()) })
	dir, fillerPath := filepath.Join(mount, "data"), filepath.Join(mount, "other")
	s := mustOpen(t, osFS, dir)
	must.Succeed(t, s.Write(newBulkWrite(0, 10), true))

	// Another program fills the disk, and the broker restarts while it is full.
	if err := os.WriteFile(fillerPath, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	for range 2 {
		if err := s.Write(newBulkWrite(1, 10), true); !errors.Is(err, ErrDiskFull) {
			t.Fatal(err)
		}
		expectWriteCount(t, s, 1)
		must.Succeed(t, s.Close())
		s = mustOpen(t, osFS, dir)
	}
	must.Succeed(t, os.Remove(fillerPath))
	must.WaitUntil(t, "Write succeeds", func() bool { return s.Write(newBulkWrite(1, 10), true) == nil })

	// The store's own backlog fills the disk, and deleting the backlog frees space.
	n, err := writeUntilError(t, s, 2)
	if !errors.Is(err, ErrDiskFull) {
		t.Fatal(err)
	}
	expectWriteCount(t, s, n)
	for i := range n {
		must.WaitUntil(t, "a delete succeeds", func() bool { return s.Write([]storage.Op{{Key: newBulkKey(i)}}, false) == nil })
	}
	must.WaitUntil(t, "a large write succeeds", func() bool { return s.Write(newBulkWrite(n, 8<<20), true) == nil })
}
