package pebblestore

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/fieldcast/fieldcast/internal/storage"
)

// This file implements key-value separation. Pebble copies a value six times and writes it twice, so
// storing a stalled subscriber's backlog would cost nearly as much as delivering it. A large write therefore
// puts its bulk values in a new blob file, and syncs that file before it commits their handles to Pebble.

// BulkPrefix is the first byte of the keys that have large values. For efficient compaction,
// write them in ascending order, and delete them in roughly the same order.
const BulkPrefix = byte(storage.PrefixBatch)

const (
	blobDirName = "blobs"
	// blobNameFormat formats a blob file's name from its lowest key, its highest key and a random suffix.
	blobNameFormat = "%x-%x-%s"
	// A write creates a blob file if its bulk ops of at least minBlobOpBytes each total at least minBlobFileBytes.
	minBlobFileBytes = 1 << 20
	minBlobOpBytes   = 1 << 10
)

// A bulk key's record is the value itself, unless it starts with one of these tags.
var (
	escapedValueTag = []byte{0, 0} // followed by a value whose first byte is zero
	blobHandleTag   = []byte{0, 1} // followed by a blobHandle
)

// blobHandle locates a value in a blob file. It is encoded as blobExtent, big-endian, followed by fileName.
type blobHandle struct {
	blobExtent
	fileName string
}

// blobExtent has exported fields because encoding/binary requires them.
type blobExtent struct {
	Offset   int64
	Size     uint32
	Checksum uint32 // the CRC-32 of the value
}

func (h blobHandle) encodeRecord() []byte {
	record, _ := binary.Append(slices.Clone(blobHandleTag), binary.BigEndian, h.blobExtent) // cannot fail for a fixed-size type
	return append(record, h.fileName...)
}

// decodeBlobHandle returns the handle in a bulk key's record. ok is false if the record is not a handle.
func decodeBlobHandle(record []byte) (h blobHandle, ok bool) {
	if record, ok = bytes.CutPrefix(record, blobHandleTag); !ok {
		return h, false
	}
	n, err := binary.Decode(record, binary.BigEndian, &h.blobExtent)
	h.fileName = string(record[n:])
	return h, err == nil
}

func isBulkKey(key []byte) bool { return len(key) > 0 && key[0] == BulkPrefix }

// encodeInlineRecord returns the record that stores a bulk key's value in Pebble itself.
func encodeInlineRecord(value []byte) []byte {
	if len(value) > 0 && value[0] == 0 {
		return slices.Concat(escapedValueTag, value)
	}
	return value
}

func (s *Store) blobDir() string { return s.fs.PathJoin(s.dir, blobDirName) }

func (s *Store) blobPath(fileName string) string { return s.fs.PathJoin(s.dir, blobDirName, fileName) }

// prepareRecords returns a copy of ops with records in place of values, and writes their blob file if they
// need one. A synced write never has one: its caller is waiting, and a blob file costs two more fsyncs.
func (s *Store) prepareRecords(ops []storage.Op, sync bool) ([]storage.Op, error) {
	records := slices.Clone(ops)
	var largeOpIndexes []int
	largeOpBytes := 0
	for i, op := range ops {
		if !isBulkKey(op.Key) {
			continue
		}
		records[i].Value = encodeInlineRecord(op.Value)
		if op.Size() >= minBlobOpBytes {
			largeOpIndexes = append(largeOpIndexes, i)
			largeOpBytes += op.Size()
		}
	}
	if sync || largeOpBytes < minBlobFileBytes {
		return records, nil
	}
	compareKeys := func(i, j int) int { return bytes.Compare(ops[i].Key, ops[j].Key) }
	minKey, maxKey := ops[slices.MinFunc(largeOpIndexes, compareKeys)].Key, ops[slices.MaxFunc(largeOpIndexes, compareKeys)].Key
	fileName := fmt.Sprintf(blobNameFormat, minKey, maxKey, rand.Text()[:13])
	err := s.writeBlobFile(fileName, func(w *directWriter) {
		for _, i := range largeOpIndexes {
			op := ops[i]
			checksum := crc32.Update(crc32.ChecksumIEEE(op.Value), crc32.IEEETable, op.Tail)
			offset := w.appendValue(op.Value, op.Tail)
			handle := blobHandle{blobExtent{offset, uint32(len(op.Value) + len(op.Tail)), checksum}, fileName}
			records[i] = storage.Op{Key: op.Key, Value: handle.encodeRecord()}
		}
	})
	return records, err
}

// writeBlobFile creates a blob file with the values that appendValues supplies, and syncs it and its directory.
func (s *Store) writeBlobFile(fileName string, appendValues func(*directWriter)) error {
	f, err := s.fs.Create(s.blobPath(fileName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	w := newDirectWriter(f)
	appendValues(w)
	if err := errors.Join(w.finish(), f.SyncData(), f.Close(), syncDirectory(s.fs, s.blobDir())); err != nil {
		_ = s.fs.Remove(s.blobPath(fileName)) // if this fails, the garbage collector deletes the orphan
		return err
	}
	sendSignal(s.collector.blobFileCreated)
	return nil
}

// errBlobMissing means that a handle's blob file does not exist. Either the record is
// out of date and the garbage collector has deleted the file, or the directory is corrupt.
var errBlobMissing = errors.New("is missing")

// resolveRecord returns the value for key's record, reading it from a blob file if necessary. The result may alias record.
func (s *Store) resolveRecord(key, record []byte) ([]byte, error) {
	if !isBulkKey(key) {
		return record, nil
	}
	handle, ok := decodeBlobHandle(record)
	if !ok {
		return bytes.TrimPrefix(record, escapedValueTag), nil
	}
	path := s.blobPath(handle.fileName)
	f, err := s.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, s.newCorruptionError(fmt.Errorf("blob file %s %w", path, errBlobMissing))
	} else if err != nil {
		return nil, s.newReadError(err)
	}
	defer func() { _ = f.Close() }()
	value := make([]byte, handle.Size)
	if _, err := f.ReadAt(value, handle.Offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, s.newReadError(err)
	}
	if crc32.ChecksumIEEE(value) != handle.Checksum {
		return nil, s.newCorruptionError(fmt.Errorf("blob file %s has a checksum mismatch at offset %d", path, handle.Offset))
	}
	return value, nil
}
