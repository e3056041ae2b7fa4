// Package journal implements group commit. It buffers the core's disk writes and hands them out as ordered,
// atomic groups. It does no I/O: its owner writes each group and reports the result.
//
// Invariant: after a crash the disk holds all groups up to some point and none after it. That point is
// at or after every group for which a sync was requested and whose write has succeeded.
package journal

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/storage"
)

// CommitSequence identifies a group of writes. Later groups have higher values, and 0 is always committed.
type CommitSequence uint64

// Journal holds the writes that have not reached the disk.
type Journal struct {
	brokerName string

	open     group // collects new writes
	inFlight group // is being written; its ops are nil if no write is in flight

	openSequence      CommitSequence
	committedSequence CommitSequence
	writeErr          error // of the last write
}

type group struct {
	ops       map[string]storage.Op // by key, so that only a key's last write is kept
	byteCount int64
	sync      bool
}

// New returns an empty journal. brokerName appears in its errors.
func New(brokerName string) *Journal {
	return &Journal{brokerName: brokerName, open: group{ops: map[string]storage.Op{}}, openSequence: 1}
}

// Apply adds op to the open group. The bytes in op must not be modified afterwards.
func (j *Journal) Apply(op storage.Op) {
	j.open.byteCount += int64(op.Size())
	j.open.ops[string(op.Key)] = op
}

// Put stores value, which must not be nil or be modified afterwards.
func (j *Journal) Put(key, value []byte) { j.Apply(storage.Op{Key: key, Value: value}) }

// PutMessage stores an encoded copy of message.
func (j *Journal) PutMessage(key []byte, message proto.Message) {
	j.Put(key, storage.MarshalMessage(message))
}

// Delete removes a key.
func (j *Journal) Delete(key []byte) { j.Apply(storage.Op{Key: key}) }

// RequestSync asks that all writes so far be synced, so that they survive a power failure.
// It returns the group that will do so.
func (j *Journal) RequestSync() CommitSequence {
	j.open.sync = true
	return j.openSequence
}

// OpenSequence returns the group to which new writes are added.
func (j *Journal) OpenSequence() CommitSequence { return j.openSequence }

// CommittedSequence returns the last group that was written.
func (j *Journal) CommittedSequence() CommitSequence { return j.committedSequence }

// IsCommitted reports whether a group has been written.
func (j *Journal) IsCommitted(commit CommitSequence) bool { return commit <= j.committedSequence }

// IsCommittedOrFailing reports whether a group has been written, or else the last write failed.
func (j *Journal) IsCommittedOrFailing(commit CommitSequence) bool {
	return j.IsCommitted(commit) || j.IsFailing()
}

// IsDirty reports whether the open group has a write or a sync request.
func (j *Journal) IsDirty() bool { return len(j.open.ops) > 0 || j.open.sync }

// IsSyncRequested reports whether the open group will be synced.
func (j *Journal) IsSyncRequested() bool { return j.open.sync }

// IsWriting reports whether a group is between BeginWrite and EndWrite.
func (j *Journal) IsWriting() bool { return j.inFlight.ops != nil }

// IsFailing reports whether the last write failed.
func (j *Journal) IsFailing() bool { return j.writeErr != nil }

// WriteError returns the disk's error for the last write, or nil.
func (j *Journal) WriteError() error { return j.writeErr }

// NewClientError returns the error for a request that needs the disk while IsFailing is true.
func (j *Journal) NewClientError() error {
	return fmt.Errorf("%w at broker %s (%w); free some space there and try again", brokererr.ErrDisk, j.brokerName, j.writeErr)
}

// MemoryBytes returns the size of the writes that are not committed.
func (j *Journal) MemoryBytes() int64 { return j.open.byteCount + j.inFlight.byteCount }

// BeginWrite closes the open group and returns its operations in key order. The result is never nil.
// EndWrite must be called before the next BeginWrite.
func (j *Journal) BeginWrite() (ops []storage.Op, sync bool) {
	j.inFlight, j.open = j.open, group{ops: map[string]storage.Op{}}
	j.openSequence++
	ops = slices.AppendSeq(make([]storage.Op, 0, len(j.inFlight.ops)), maps.Values(j.inFlight.ops))
	slices.SortFunc(ops, func(a, b storage.Op) int { return bytes.Compare(a.Key, b.Key) })
	return ops, j.inFlight.sync
}

// EndWrite records the result of writing the group from BeginWrite. A group that failed is merged into the open one.
func (j *Journal) EndWrite(err error) {
	written := j.inFlight
	j.inFlight, j.writeErr = group{}, err
	if err == nil {
		j.committedSequence = j.openSequence - 1
		return
	}
	maps.Copy(written.ops, j.open.ops)
	j.open = group{ops: written.ops, sync: j.open.sync || written.sync}
	for _, op := range j.open.ops {
		j.open.byteCount += int64(op.Size())
	}
}
