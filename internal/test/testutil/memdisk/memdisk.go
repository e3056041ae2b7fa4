// Package memdisk is an in-memory key-value store for tests of a broker's core.
// A simulated crash preserves only a prefix of its unsynced writes.
package memdisk

import (
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/internal/storage"
)

// Disk implements [storage.Reader]. Unlike a real store, it is not safe for concurrent use.
type Disk struct {
	current    map[string][]byte // what reads return
	durable    map[string][]byte // what every crash preserves
	unsynced   [][]storage.Op    // the writes since the last sync, each atomic
	sortedKeys []string          // the keys of current, or nil after a change
	readCount  int
}

// New returns an empty disk.
func New() *Disk { return &Disk{current: map[string][]byte{}, durable: map[string][]byte{}} }

// Write applies ops atomically. With sync, it makes them and all earlier writes durable.
func (d *Disk) Write(ops []storage.Op, sync bool) {
	applyOps(d.current, ops)
	d.unsynced, d.sortedKeys = append(d.unsynced, ops), nil
	if sync {
		d.persistWrites(len(d.unsynced))
	}
}

// UnsyncedCount returns the number of writes since the last sync.
func (d *Disk) UnsyncedCount() int { return len(d.unsynced) }

// Crash undoes all unsynced writes except the first preservedCount.
func (d *Disk) Crash(preservedCount int) {
	d.persistWrites(preservedCount)
	d.current, d.sortedKeys = maps.Clone(d.durable), nil
}

// IsDurable reports whether key would exist after any crash.
func (d *Disk) IsDurable(key []byte) bool { return d.durable[string(key)] != nil }

// ReadCount returns how often Get and Scan have been called.
func (d *Disk) ReadCount() int { return d.readCount }

// Keys returns the sorted keys. The caller must not modify the slice.
func (d *Disk) Keys() []string {
	if d.sortedKeys == nil {
		d.sortedKeys = slices.Sorted(maps.Keys(d.current))
	}
	return d.sortedKeys
}

// Get implements [storage.Reader].
func (d *Disk) Get(key []byte) ([]byte, error) {
	d.readCount++
	return slices.Clone(d.current[string(key)]), nil
}

// Scan implements [storage.Reader].
func (d *Disk) Scan(from, to []byte, yield func(key, value []byte) bool) error {
	d.readCount++
	keys := d.Keys()
	first, _ := slices.BinarySearch(keys, string(from))
	for _, key := range keys[first:] {
		if to != nil && key >= string(to) || !yield([]byte(key), slices.Clone(d.current[key])) {
			break
		}
	}
	return nil
}

// persistWrites makes the first writeCount unsynced writes durable, and forgets the others.
func (d *Disk) persistWrites(writeCount int) {
	for _, ops := range d.unsynced[:writeCount] {
		applyOps(d.durable, ops)
	}
	d.unsynced = nil
}

func applyOps(records map[string][]byte, ops []storage.Op) {
	for _, op := range ops {
		if op.Value == nil {
			delete(records, string(op.Key))
		} else {
			records[string(op.Key)] = op.JoinValue()
		}
	}
}
