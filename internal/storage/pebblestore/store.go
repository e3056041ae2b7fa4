// Package pebblestore implements a broker's ordered key-value store on Pebble, an LSM-tree storage engine.
//
// Invariant: a Write that returned nil survives a crash of the process. If it or a later
// Write was synced, it also survives a power loss, and Open returns an error if it is missing.
// When the disk is full or failing, Write returns an error and reads continue to work.
//
// A data directory contains:
//
//	LOCK    the lock file, which excludes other processes
//	FORMAT  the format marker: the format version, and the number of synced writes
//	db/     Pebble's write-ahead logs (WALs), SSTables and manifest
//	blobs/  blob files, which store large values outside Pebble
//
// A bulk key is one that starts with [BulkPrefix]. Only bulk keys have values in blob files,
// and a background garbage collector reclaims their space after they are deleted.
// A record is the byte string that Pebble stores for a key. For a bulk key it
// encodes either the value or a blob handle, which locates the value in a blob file.
// For any other key it is the value itself.
package pebblestore

import (
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Sentinel errors, for use with [errors.Is].
var (
	ErrLocked      = errors.New("in use by another broker")
	ErrNewerFormat = errors.New("written by a newer version")
	ErrDiskFull    = errors.New("the disk is full")
	ErrClosed      = errors.New("the store is closed")
)

// Store is an open data directory. Its methods may be called concurrently. Writes are
// serialized. A read does not wait for a Write, unless the read fails and has to be retried.
//
// A read that overlaps a Write may see that Write's ops before it returns, even if it then fails.
type Store struct {
	dir           string
	fs            vfs.FS
	logger        *slog.Logger
	directoryLock io.Closer

	writeMu    sync.Mutex // acquired before currentMu
	marker     *formatMarker
	lastError  error     // why current is not writable
	nextReopen time.Time // the earliest time for the next attempt to reopen the database

	currentMu sync.Mutex
	current   *database // nil after Close; set with both mutexes held, and read with either

	collector        *garbageCollector
	closingDatabases sync.WaitGroup // goroutines that are closing replaced databases
}

// Open opens the store in dir, creating it if necessary. An existing store
// can be opened and read even if the disk is full. logger may be nil.
func Open(dir string, logger *slog.Logger) (*Store, error) {
	return openWithFS(ownerOnlyFS{vfs.Default}, dir, logger)
}

func openWithFS(fs vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	s := &Store{dir: dir, fs: fs, logger: logger}
	s.collector = newGarbageCollector(s)
	if err := s.lockDirectory(); err != nil {
		return nil, err
	}
	if err := s.loadDirectory(); err != nil {
		_ = s.directoryLock.Close()
		return nil, err
	}
	s.collector.start()
	return s, nil
}

// Close syncs all writes and unlocks the directory. It waits for reads of Pebble
// that are in progress, so it must not be called from Scan's yield function.
func (s *Store) Close() error {
	s.collector.stop()
	s.writeMu.Lock()
	d := s.swapDatabase(nil)
	s.writeMu.Unlock()
	if d == nil {
		return nil
	}
	err := d.close()
	s.closingDatabases.Wait()
	return errors.Join(err, s.marker.close(), s.directoryLock.Close())
}

// acquireDatabase returns the current database, or nil after Close.
// The database stays open until the caller calls references.Done on it.
func (s *Store) acquireDatabase() *database {
	s.currentMu.Lock()
	defer s.currentMu.Unlock()
	if s.current != nil {
		s.current.references.Add(1)
	}
	return s.current
}

// swapDatabase makes d the current database. The caller must hold writeMu.
func (s *Store) swapDatabase(d *database) (previous *database) {
	s.currentMu.Lock()
	defer s.currentMu.Unlock()
	previous, s.current = s.current, d
	return previous
}
