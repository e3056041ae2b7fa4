package pebblestore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

const (
	databaseDirName = "db"
	memTableBytes   = 8 << 20  // the maximum; the first memtable is 256 KiB, and each is twice the size of the last
	cacheBytes      = 28 << 20 // Pebble charges the memtables to its block cache
)

var (
	// syncCountKey stores the number of synced writes. Each one merges an increment into
	// it, so the sum is too low if any WAL or SSTable is lost, and not only the newest.
	syncCountKey       = []byte{0}
	syncCountIncrement = binary.LittleEndian.AppendUint64(nil, 1)
	// minUserKey is the lowest key that callers may use.
	minUserKey = []byte{0, 0}
)

type openMode int

const (
	modeReadOnly  openMode = iota
	modeReadWrite          // the database must exist
	modeCreate             // read-write, and the database is created if necessary
)

// database is an open Pebble instance. The store replaces it after its first disk error.
type database struct {
	db         *pebble.DB
	fs         *failStopFS
	writable   bool
	syncCount  uint64         // the value of syncCountKey
	references sync.WaitGroup // see Store.acquireDatabase
}

func (s *Store) openDatabase(mode openMode) (*database, error) {
	d := &database{fs: &failStopFS{FS: s.fs}, writable: mode != modeReadOnly}
	options := newPebbleOptions(d.fs, s.logger)
	options.Experimental.SpanPolicyFunc = s.collector.findSSTableBoundary
	options.ReadOnly, options.ErrorIfNotExists = mode == modeReadOnly, mode != modeCreate
	var err error
	if d.db, err = pebble.Open(s.fs.PathJoin(s.dir, databaseDirName), options); err != nil {
		if cause := d.fs.failure(); cause != nil {
			return nil, cause
		}
		return nil, err
	}
	record, err := getRecord(d.db, syncCountKey)
	if err == nil && record != nil {
		d.syncCount, err = decodeSyncCount(record)
	}
	if cause := d.fs.failure(); cause != nil {
		err = cause
	}
	if err != nil {
		_ = d.close()
		return nil, err
	}
	return d, nil
}

// close waits until every reference to d is released, and closes it.
func (d *database) close() error {
	d.references.Wait()
	if d.fs.failure() != nil {
		_ = d.db.Close()
		return nil // either Write has returned the error, or it affected no write
	}
	return errors.Join(d.db.Close(), d.fs.failure())
}

// newPebbleOptions tunes Pebble for large values that are written once, in key order. Their
// SSTables overlap no others, so compaction moves them down the levels without rewriting them.
func newPebbleOptions(fs *failStopFS, logger *slog.Logger) *pebble.Options {
	log := &pebbleLogger{logger: logger, fs: fs}
	o := &pebble.Options{
		FS:     fs,
		Logger: log,
		EventListener: &pebble.EventListener{
			// The default handler exits the process. With this one, the read that found the corruption returns an error.
			DataCorruption: func(info pebble.DataCorruptionInfo) { log.Errorf("%s is damaged: %v", info.Path, info.Details) },
		},
		// Later formats record in the WAL the offset up to which it is synced. That offset is wrong when
		// failStopFS skips an fsync, so Pebble would report a torn write after a power loss as corruption.
		FormatMajorVersion:          pebble.FormatColumnarBlocks,
		Merger:                      &pebble.Merger{Name: "fieldcast.sum", Merge: newSumMerger},
		CacheSize:                   cacheBytes,
		MemTableSize:                memTableBytes,
		MemTableStopWritesThreshold: 3,
		L0StopWritesThreshold:       1 << 20, // a compaction that keeps failing must not block Write
		MaxManifestFileSize:         1 << 20,
		L0CompactionFileThreshold:   32,
	}
	// A compaction out of level 0 merges adjacent SSTables, up to 25 times the next level's target
	// file size. If that limit is less than one memtable, it moves them without a rewrite.
	o.TargetFileSizes[0], o.TargetFileSizes[1], o.TargetFileSizes[2] = 2*memTableBytes, memTableBytes/32, memTableBytes
	o.Experimental.MultiLevelCompactionHeuristic = pebble.NoMultiLevel{}
	o.Levels[0].BlockSize = 32 << 10
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // without it, Get reads a large value from each level
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	o.Experimental.ReadSamplingMultiplier = -1 // no read-triggered compactions: a value that is read is about to be deleted
	return o
}

func decodeSyncCount(record []byte) (uint64, error) {
	if len(record) != len(syncCountIncrement) {
		return 0, fmt.Errorf("the count of synced writes has %d bytes, expected %d", len(record), len(syncCountIncrement))
	}
	return binary.LittleEndian.Uint64(record), nil
}

// sumMerger is the [pebble.ValueMerger] for syncCountKey. It adds its operands.
type sumMerger struct{ sum uint64 }

func newSumMerger(_, operand []byte) (pebble.ValueMerger, error) {
	m := new(sumMerger)
	return m, m.MergeNewer(operand)
}

func (m *sumMerger) MergeNewer(operand []byte) error {
	count, err := decodeSyncCount(operand)
	m.sum += count
	return err
}

func (m *sumMerger) MergeOlder(operand []byte) error { return m.MergeNewer(operand) }

func (m *sumMerger) Finish(bool) ([]byte, io.Closer, error) {
	return binary.LittleEndian.AppendUint64(nil, m.sum), nil, nil
}

// pebbleLogger is a [pebble.Logger] that rate-limits errors and never exits the process.
type pebbleLogger struct {
	logger     *slog.Logger
	fs         *failStopFS
	errorCount atomic.Uint64
}

func (*pebbleLogger) Infof(string, ...any) {}

// Errorf logs only when the error count is a power of two, because Pebble retries failed work without a delay.
func (l *pebbleLogger) Errorf(format string, args ...any) {
	if count := l.errorCount.Add(1); count&(count-1) == 0 && l.fs.failure() == nil {
		l.logger.Error("storage error", "error", fmt.Sprintf(format, args...), "count", count)
	}
}

// Fatalf returns instead of exiting. That is safe because it fails l.fs, so no later write reaches the disk.
func (l *pebbleLogger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	l.fs.fail(fmt.Errorf(format, args...))
}
