package outbox

import (
	"errors"
	"iter"
	"math/rand/v2"

	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
)

var errInjected = errors.New("injected I/O error")

// faultyDisk has the weakest guarantees that a real store gives: each key may be read before or after
// a write that is in flight or has failed, a scan is not a snapshot, and reads fail.
type faultyDisk struct {
	committed      *memdisk.Disk
	uncommitted    *memdisk.Disk // committed, and the writes that have begun and not succeeded
	random         *rand.Rand
	errorRate      float64
	isBatchDamaged map[uint64]bool
}

// crash undoes all writes that are not synced, except the first preservedCount that succeeded.
func (d *faultyDisk) crash(preservedCount int) {
	d.committed.Crash(preservedCount)
	d.uncommitted = memdisk.New()
	_ = d.committed.Scan(nil, nil, func(key, value []byte) bool {
		d.uncommitted.Write([]storage.Op{{Key: key, Value: value}}, true)
		return true
	})
}

// execution is a Read that runs as a coroutine, and is suspended before each key.
type execution struct {
	read   *Read
	resume func() (_ struct{}, isSuspended bool)
	stop   func()
}

func (d *faultyDisk) startExecution(read *Read) *execution {
	resume, stop := iter.Pull(func(suspend func(struct{}) bool) { read.Execute(suspendingReader{d, suspend}) })
	return &execution{read, resume, stop}
}

type suspendingReader struct {
	*faultyDisk
	suspend func(struct{}) bool
}

// chooseVersion suspends the read, and then returns the version of the disk from which it gets its next key.
func (r suspendingReader) chooseVersion() (*memdisk.Disk, error) {
	if !r.suspend(struct{}{}) || r.random.Float64() < r.errorRate {
		return nil, errInjected
	}
	if r.random.IntN(2) == 0 {
		return r.uncommitted, nil
	}
	return r.committed, nil
}

func (r suspendingReader) Get(key []byte) ([]byte, error) {
	disk, err := r.chooseVersion()
	if err != nil {
		return nil, err
	}
	if storage.Prefix(key[0]) == storage.PrefixBatch && r.isBatchDamaged[storage.ParseKeyNumber(key, 0)] {
		return nil, storage.ErrDamaged
	}
	return disk.Get(key)
}

func (r suspendingReader) Scan(from, to []byte, yield func(key, value []byte) bool) error {
	for hasMore := true; hasMore; {
		disk, err := r.chooseVersion()
		if err != nil {
			return err
		}
		hasMore = false
		_ = disk.Scan(from, to, func(key, value []byte) bool {
			from = append(key[:len(key):len(key)], 0)
			hasMore = yield(key, value)
			return false
		})
	}
	return nil
}
