package pebblestore

import (
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// failStopFS wraps the file system that Pebble uses, and hides write errors from it. Pebble
// panics if a write to its WAL or manifest fails, and retries a failed flush forever.
//
// At the first error, failStopFS enters the failed state: it discards that mutation and
// all later ones, and reports them as successful. The directory is then in a state
// that a crash could have left, which Pebble recovers from when it is reopened.
type failStopFS struct {
	vfs.FS
	skipWALSync atomic.Bool // makes SyncData on a WAL do nothing
	firstError  atomic.Pointer[error]
	mutationMu  sync.RWMutex // read-locked during each mutation
}

// fail puts fs in the failed state, unless it is already there.
func (fs *failStopFS) fail(cause error) { fs.firstError.CompareAndSwap(nil, &cause) }

// failure returns the error that put fs in the failed state, or nil.
func (fs *failStopFS) failure() error {
	if cause := fs.firstError.Load(); cause != nil {
		return *cause
	}
	return nil
}

// waitForMutations waits for the mutations that began before fs failed.
func (fs *failStopFS) waitForMutations() {
	fs.mutationMu.Lock()
	defer fs.mutationMu.Unlock()
}

// applyMutation calls mutate unless fs has failed, and fails fs if mutate returns an error.
func (fs *failStopFS) applyMutation(mutate func() error) {
	fs.mutationMu.RLock()
	defer fs.mutationMu.RUnlock()
	if fs.failure() == nil {
		if err := mutate(); err != nil {
			fs.fail(err)
		}
	}
}

// openFile wraps the file that open returns. If fs has failed, it wraps an in-memory placeholder instead.
func (fs *failStopFS) openFile(path string, open func() (vfs.File, error)) (vfs.File, error) {
	f := &failStopFile{fs: fs, path: path, isWAL: strings.HasSuffix(path, ".log")}
	fs.applyMutation(func() (err error) {
		f.File, err = open()
		return err
	})
	if f.File == nil || fs.failure() != nil {
		if f.File != nil {
			_ = f.Close()
		}
		var err error
		f.File, err = vfs.NewMem().Create("placeholder", vfs.WriteCategoryUnspecified)
		f.path = ""
		return f, err
	}
	return f, nil
}

func (fs *failStopFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.openFile(path, func() (vfs.File, error) { return fs.FS.Create(path, category) })
}

func (fs *failStopFS) ReuseForWrite(oldPath, newPath string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.openFile(newPath, func() (vfs.File, error) { return fs.FS.ReuseForWrite(oldPath, newPath, category) })
}

func (fs *failStopFS) OpenDir(path string) (vfs.File, error) {
	return fs.openFile(path, func() (vfs.File, error) { return fs.FS.OpenDir(path) })
}

func (fs *failStopFS) Rename(oldPath, newPath string) error {
	fs.applyMutation(func() error { return fs.FS.Rename(oldPath, newPath) })
	return nil
}

func (fs *failStopFS) Remove(path string) error {
	fs.applyMutation(func() error {
		if err := fs.FS.Remove(path); !os.IsNotExist(err) {
			return err
		}
		return nil
	})
	return nil
}

// Lock does nothing, because the Store holds one directory lock for all its databases.
func (*failStopFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// failStopFile is a file or directory that a failStopFS has opened for mutation.
type failStopFile struct {
	vfs.File
	fs          *failStopFS
	path        string // "" for a placeholder
	isWAL       bool
	syncSkipped bool        // the last SyncData was skipped, so Close must sync
	synced      atomic.Bool // atomic because Pebble syncs a directory from several goroutines
}

func (f *failStopFile) Write(p []byte) (int, error) {
	f.fs.applyMutation(func() error {
		_, err := f.File.Write(p)
		return err
	})
	return len(p), nil
}

func (f *failStopFile) Sync() error {
	f.applySync(f.File.Sync)
	return nil
}

func (f *failStopFile) SyncData() error {
	if f.isWAL {
		f.syncSkipped = f.fs.skipWALSync.Load()
		if f.syncSkipped {
			return nil
		}
	}
	f.applySync(f.File.SyncData)
	return nil
}

func (f *failStopFile) applySync(sync func() error) {
	f.fs.applyMutation(func() error {
		err := sync()
		f.synced.Store(err == nil)
		return err
	})
}

// SyncTo and Preallocate are only hints, and are ignored. SyncTo costs CPU time, and
// Preallocate uses megabytes of disk for a store that may stay empty.
func (*failStopFile) SyncTo(int64) (bool, error)     { return false, nil }
func (*failStopFile) Preallocate(int64, int64) error { return nil }

// Stat hides an error as the mutations do, by returning placeholder information.
func (f *failStopFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	if err != nil {
		f.fs.fail(err)
		return vfs.NewMem().Stat("/")
	}
	return info, nil
}

func (f *failStopFile) Close() error {
	if f.syncSkipped {
		f.applySync(f.File.SyncData) // Pebble's recovery tolerates a torn write only in the newest WAL
	}
	if err := f.File.Close(); err != nil {
		f.fs.fail(err)
	}
	if !f.synced.Load() && f.fs.failure() != nil && strings.HasSuffix(f.path, ".sst") {
		// No manifest refers to an incomplete SSTable, and the next attempt needs its disk space.
		_ = f.fs.FS.Remove(f.path)
	}
	return nil
}
