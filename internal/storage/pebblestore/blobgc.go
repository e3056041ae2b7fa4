package pebblestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/fieldcast/fieldcast/internal/storage"
)

// gcLiveRatio is the fraction of live bytes at or below which a garbage collection cycle deletes a blob file.
const gcLiveRatio = 0.5

// collectBlobFiles deletes each blob file whose key range overlaps [minKey, maxKey] and
// whose fraction of live bytes is at most maxLiveRatio. It first relocates the live values into
// Pebble, so that a few values in one subscriber's backlog cannot pin the space that another has freed.
func (s *Store) collectBlobFiles(ctx context.Context, minKey, maxKey []byte, maxLiveRatio float64) error {
	fileNames, err := s.fs.List(s.blobDir())
	var obsoleteFileNames []string
	for _, fileName := range fileNames {
		var fileMinKey, fileMaxKey []byte
		if _, parseErr := fmt.Sscanf(fileName, blobNameFormat, &fileMinKey, &fileMaxKey, new(string)); parseErr != nil {
			continue // not a blob file
		}
		if ctx.Err() != nil || bytes.Compare(fileMaxKey, minKey) < 0 || bytes.Compare(fileMinKey, maxKey) > 0 {
			continue
		}
		isObsolete, relocateErr := s.relocateLiveValues(fileName, fileMinKey, fileMaxKey, maxLiveRatio)
		err = errors.Join(err, relocateErr)
		if isObsolete {
			obsoleteFileNames = append(obsoleteFileNames, fileName)
		}
	}
	if len(obsoleteFileNames) == 0 {
		return err
	}
	// Sync first, or a power loss could undo the deletes and relocations that made the files obsolete.
	if syncErr := s.Write(nil, true); syncErr != nil {
		return syncErr
	}
	for _, fileName := range obsoleteFileNames {
		err = errors.Join(err, s.fs.Remove(s.blobPath(fileName)))
	}
	return err
}

// relocateLiveValues copies the live values of a blob file, whose keys are in [minKey, maxKey], into
// Pebble if they are at most maxLiveRatio of its size. It reports whether no record refers to the file now.
func (s *Store) relocateLiveValues(fileName string, minKey, maxKey []byte, maxLiveRatio float64) (isObsolete bool, err error) {
	s.writeMu.Lock() // this also waits for a Write that is still creating the file
	defer s.writeMu.Unlock()
	if err := s.ensureWritable(); err != nil {
		return false, err
	}
	info, err := s.fs.Stat(s.blobPath(fileName))
	if err != nil {
		return false, err
	}
	var relocations []storage.Op
	liveBytes, maxLiveBytes := int64(0), int64(maxLiveRatio*float64(info.Size()))
	err = scanRecords(s.current.db, minKey, append(maxKey, 0), func(key, record []byte) bool {
		if handle, ok := decodeBlobHandle(record); ok && handle.fileName == fileName {
			relocations = append(relocations, storage.Op{Key: bytes.Clone(key), Value: bytes.Clone(record)})
			liveBytes += int64(handle.Size)
		}
		return liveBytes <= maxLiveBytes
	})
	if err != nil || liveBytes > maxLiveBytes {
		return false, err
	}
	if len(relocations) == 0 {
		return true, nil
	}
	for i, op := range relocations {
		if relocations[i].Value, err = s.resolveRecord(op.Key, op.Value); err != nil {
			return false, err
		}
	}
	err = s.writeLocked(relocations, true) // a synced write stores its values inline
	return err == nil, err
}
