package pebblestore

import (
	"bytes"
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// Get returns a copy of key's value, or nil if there is none.
func (s *Store) Get(key []byte) ([]byte, error) {
	// The garbage collector may delete a blob file between the reads of the record and of the file.
	// It does so only after the record has changed, so the file is lost only if the record is still the same.
	var previousRecord []byte
	for {
		var record []byte
		if err := s.readWithRetry(func(db *pebble.DB) (err error) {
			record, err = getRecord(db, key)
			return err
		}); err != nil {
			return nil, err
		}
		value, err := s.resolveRecord(key, record)
		if !errors.Is(err, errBlobMissing) || bytes.Equal(record, previousRecord) {
			return value, err
		}
		previousRecord = record
	}
}

// getRecord returns a copy of key's record, or nil if there is none.
func getRecord(db *pebble.DB, key []byte) ([]byte, error) {
	record, closer, err := db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return append([]byte{}, record...), closer.Close() // an empty record is not nil
}

// Scan yields the keys in [from, to) in ascending order, until yield returns false. A nil
// bound is unbounded. yield may retain the key and the value, and may read and write the store.
//
// A scan is not a snapshot: for each key that is written or deleted
// during the scan, it may see either the old or the new state.
func (s *Store) Scan(from, to []byte, yield func(key, value []byte) bool) error {
	if bytes.Compare(from, minUserKey) < 0 {
		from = minUserKey
	}
	var resumeKey []byte // the successor of the last key visited, where a retry starts
	var valueErr error
	err := s.readWithRetry(func(db *pebble.DB) error {
		if resumeKey != nil {
			from = bytes.Clone(resumeKey)
		}
		return scanRecords(db, from, to, func(key, record []byte) bool {
			resumeKey = append(append(resumeKey[:0], key...), 0)
			var value []byte
			value, valueErr = s.resolveRecord(key, append([]byte{}, record...))
			if errors.Is(valueErr, errBlobMissing) { // the iterator's record may be out of date
				value, valueErr = s.Get(key)
			}
			return valueErr == nil && (value == nil || yield(bytes.Clone(key), value))
		})
	})
	return errors.Join(err, valueErr)
}

// scanRecords yields the keys in [from, to) with their records. Both are valid only until yield returns.
func scanRecords(db *pebble.DB, from, to []byte, yield func(key, record []byte) bool) error {
	if to != nil && bytes.Compare(from, to) >= 0 {
		return nil
	}
	iterator, err := db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return err
	}
	for iterator.First(); iterator.Valid(); iterator.Next() {
		if record, err := iterator.ValueAndErr(); err != nil || !yield(iterator.Key(), record) {
			break // Close returns the error, if any
		}
	}
	return iterator.Close()
}

// readWithRetry calls read on the current database. A failed or replaced database may refer to
// SSTables that are not on disk, so if read fails on one, it is called again on the replacement.
func (s *Store) readWithRetry(read func(*pebble.DB) error) error {
	for {
		d := s.acquireDatabase()
		if d == nil {
			return ErrClosed
		}
		err := read(d.db)
		d.references.Done()
		switch {
		case err == nil:
			return nil
		case s.tryReplaceDatabase(d):
			continue
		case pebble.IsCorruptionError(err) && d.fs.failure() == nil:
			// If d.fs has failed, this may only be an SSTable that it discarded, whose keys are still in the WAL.
			return s.newCorruptionError(err)
		default:
			return s.newReadError(err)
		}
	}
}
