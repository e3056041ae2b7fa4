package pebblestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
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

// versionedKeyCount is the number of keys that newVersionedWrite sets.
const versionedKeyCount = 16

// newVersionedValue returns the value of bulk key i at version.
func newVersionedValue(i int, version uint64) []byte {
	word := binary.BigEndian.AppendUint64([]byte{byte(i)}, version)
	return bytes.Repeat(word, minBlobFileBytes/versionedKeyCount/len(word)+1)
}

// newVersionedWrite returns ops that set every key to version. Unless they are synced, they create a blob file.
func newVersionedWrite(version uint64) []storage.Op {
	ops := make([]storage.Op, versionedKeyCount)
	for i := range ops {
		ops[i] = storage.Op{Key: newBulkKey(i), Value: newVersionedValue(i, version)}
	}
	return ops
}

// verifyVersionedValue checks that value is a complete value of bulk key i, at minVersion or later.
func verifyVersionedValue(i int, value []byte, minVersion uint64) error {
	if len(value) < 9 {
		return fmt.Errorf("key %d has only %d bytes", i, len(value))
	}
	version := binary.BigEndian.Uint64(value[1:])
	if version < minVersion {
		return fmt.Errorf("key %d has version %d, expected at least %d", i, version, minVersion)
	}
	if !bytes.Equal(value, newVersionedValue(i, version)) {
		return fmt.Errorf("key %d has a corrupt value at version %d", i, version)
	}
	return nil
}

func verifyWithGet(s *Store, minVersion uint64) error {
	for i := range versionedKeyCount {
		value, err := s.Get(newBulkKey(i))
		if err == nil {
			err = verifyVersionedValue(i, value, minVersion)
		}
		if err != nil {
			return fmt.Errorf("in Get: %w", err)
		}
	}
	return nil
}

func verifyWithScan(s *Store, minVersion uint64) error {
	var valueErr error
	keyCount := 0
	err := s.Scan(nil, nil, func(_, value []byte) bool {
		valueErr = verifyVersionedValue(keyCount, value, minVersion)
		keyCount++
		return valueErr == nil
	})
	if err != nil || valueErr != nil || keyCount != versionedKeyCount {
		return fmt.Errorf("in Scan: %d of %d keys, error %v, value error %v", keyCount, versionedKeyCount, err, valueErr)
	}
	return nil
}

// noReuseFS creates a new file in place of reusing one, because errorfs injects no errors into reused files.
type noReuseFS struct{ vfs.FS }

func (fs noReuseFS) ReuseForWrite(oldPath, newPath string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := fs.Remove(oldPath); err != nil {
		return nil, err
	}
	return fs.Create(newPath, category)
}

// Four goroutines read while another overwrites every key, deletes obsolete blob files,
// flushes memtables, and causes disk errors that replace the database. Every read must
// succeed, and must see the last Write that returned before it began, or a later one.
func TestReadsConcurrentWithWrites(t *testing.T) {
	var failWALWrites atomic.Bool
	s := mustOpen(t, noReuseFS{errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failWALWrites.Load() && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, ".log") {
			return syscall.EIO
		}
		return nil
	}))}, "data")
	must.Succeed(t, s.Write(newVersionedWrite(0), false))

	var committedVersion atomic.Uint64
	var stop atomic.Bool
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop.Store(true)
	for _, verify := range []func(*Store, uint64) error{verifyWithGet, verifyWithGet, verifyWithScan, verifyWithScan} {
		readers.Go(func() {
			for isLastPass := false; !isLastPass; {
				isLastPass = stop.Load()
				if err := verify(s, committedVersion.Load()); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}

	for version := uint64(1); version <= 20; version++ {
		ops := newVersionedWrite(version)
		if version%8 == 0 {
			failWALWrites.Store(true)
			if s.Write(ops, false) == nil {
				t.Fatalf("version %d: Write succeeded although the WAL cannot be written", version)
			}
			failWALWrites.Store(false)
		}
		must.WaitUntil(t, "Write succeeds", func() bool { return s.Write(ops, version%3 == 0) == nil })
		committedVersion.Store(version)
		collectBlobFilesNow(t, s)
		if version%5 == 0 {
			must.Succeed(t, s.current.db.Flush())
		}
	}
}

// Each time that a read is about to open a blob file, the test overwrites the
// keys and deletes that file, as a concurrent Write and garbage collection could.
func TestReadRetriesEachTimeItsBlobFileIsCollected(t *testing.T) {
	const finalVersion = 3
	for name, verify := range map[string]func(*Store, uint64) error{"Get": verifyWithGet, "Scan": verifyWithScan} {
		t.Run(name, func(t *testing.T) {
			var s *Store
			var version uint64
			s = mustOpen(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpOpen && strings.Contains(op.Path, blobDirName) && version < finalVersion {
					version++
					must.Succeed(t, s.Write(newVersionedWrite(version), false))
					collectBlobFilesNow(t, s)
				}
				return nil
			})), "data")
			s.collector.stop()
			must.Succeed(t, s.Write(newVersionedWrite(0), false))
			must.Succeed(t, verify(s, finalVersion))
		})
	}
}

func TestReadsDoNotWaitForBlockedWrite(t *testing.T) {
	var blockNextSync atomic.Bool
	syncStarted, resumeSync := make(chan struct{}), make(chan struct{})
	s := mustOpen(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".log") && blockNextSync.Swap(false) {
			close(syncStarted)
			<-resumeSync
		}
		return nil
	})), "data")
	s.collector.stop()
	must.Succeed(t, s.Write(newVersionedWrite(0), false))

	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer close(resumeSync)
	blockNextSync.Store(true)
	goroutines.Go(func() {
		if err := s.Write(nil, true); err != nil {
			t.Error(err)
		}
	})
	<-syncStarted
	var readsFinished atomic.Bool
	goroutines.Go(func() {
		defer readsFinished.Store(true)
		if err := errors.Join(verifyWithGet(s, 0), verifyWithScan(s, 0)); err != nil {
			t.Error(err)
		}
	})
	must.WaitUntil(t, "the reads finish", readsFinished.Load)
}
