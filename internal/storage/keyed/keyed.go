// Package keyed represents a single event that has a key, outside its batch.
//
// Events with the same type and key describe the same thing, such as one aircraft. They are the versions
// of that key. An event that deletes its key is a tombstone.
package keyed

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
)

// ID identifies a key across all types.
type ID struct{ Type, Key string }

// Clone returns a copy that does not keep a batch's memory alive.
func (id ID) Clone() ID { return ID{id.Type, strings.Clone(id.Key)} }

// StorageName returns the form of the ID that is used in disk keys.
func (id ID) StorageName() string { return id.Type + "\x00" + id.Key }

// Version orders the events of one key: by observation time, then by origin, then by the origin's sequence number.
type Version struct {
	Time     int64  // Unix time in nanoseconds
	Origin   string // the broker at which the event was published
	Sequence uint64 // 0 if unknown, since it is not stored on disk
}

// IsAfter reports whether v is newer than other.
func (v Version) IsAfter(other Version) bool {
	if v.Time != other.Time {
		return v.Time > other.Time
	}
	return cmp.Or(strings.Compare(v.Origin, other.Origin), cmp.Compare(v.Sequence, other.Sequence)) > 0
}

// IsTiedWith reports whether v and other have the same time and origin, so that only Sequence orders them.
func (v Version) IsTiedWith(other Version) bool {
	return v.Time == other.Time && v.Origin == other.Origin
}

// Event is one version of a key, with the metadata of the batch that it came in.
type Event struct {
	ID
	Version
	Shape             *event.Shape
	Row               event.Row
	Publisher         string
	Via               []string       // the brokers that relayed it
	ExpiresAt         monotonic.Time // 0 if it has no TTL
	Priority          event.Priority
	IsTombstone       bool
	PossibleDuplicate bool
}

// CopyFrom makes e a deep copy of source, which must have the same ID. It reuses e's row buffer.
func (e *Event) CopyFrom(source *Event) {
	id, buffer := e.ID, e.Row[:0]
	if cap(buffer) > 4*len(source.Row) {
		buffer = nil
	}
	*e = *source
	e.ID, e.Row = id, append(buffer, source.Row...)
}

// HasSameContent reports whether two versions of a key have the same time, origin, attributes and payload.
// Sequence numbers cannot show that two copies are one event, because a snapshot or conflation gives an event a new one.
func (e *Event) HasSameContent(other *Event) bool {
	if !e.IsTiedWith(other.Version) || e.IsTombstone != other.IsTombstone || !slices.Equal(e.Shape.Names(), other.Shape.Names()) {
		return false
	}
	var header, otherHeader event.Header
	values, _ := e.Row.Header(&header) // both rows were validated when they were published
	otherValues, _ := other.Row.Header(&otherHeader)
	return bytes.Equal(values, otherValues) && bytes.Equal(header.Payload, otherHeader.Payload)
}

// Supersedes reports whether e, the newest version in its origin's cache, is known to be
// newer than other, which has the same key and origin.
func (e *Event) Supersedes(other *Event) bool {
	// Sequence is 0 if e was loaded after a crash, which may have lost a later version with the same time.
	return e.Time > other.Time || e.Time == other.Time && e.Sequence != 0 && !e.HasSameContent(other)
}

// IsExpired reports whether the event's TTL has elapsed.
func (e *Event) IsExpired(now monotonic.Time) bool { return e.ExpiresAt != 0 && now >= e.ExpiresAt }

// MemoryBytes estimates the memory that the event takes, including the overhead of a table that holds it.
func (e *Event) MemoryBytes() int64 { return int64(cap(e.Row) + len(e.Key) + 320) }

// AppendTo adds the event to a new batch that is created at createdAt. The row gets an explicit
// observation time and its remaining TTL, since it can no longer inherit these from its original batch.
func (e *Event) AppendTo(batch *event.Builder, createdAt monotonic.Time) {
	var header event.Header
	values, _ := e.Row.Header(&header) // validated when it was published
	header.Time = time.Unix(0, e.Time)
	if e.ExpiresAt != 0 {
		header.TTL = max(e.ExpiresAt-createdAt, 1)
	}
	batch.AddParts(e.Shape, &header, values)
}

// ToRecord returns the event's stored form.
func (e *Event) ToRecord() *diskpb.KeyedEvent {
	var encoder event.Encoder
	return &diskpb.KeyedEvent{
		Rows: encoder.Append(make([]byte, 0, len(e.Row)+128), e.Shape, e.Row), Origin: e.Origin, Publisher: e.Publisher,
		Time: e.Time, ExpiresAt: int64(e.ExpiresAt), PossibleDuplicate: e.PossibleDuplicate,
	}
}

// FromRecord is the inverse of ToRecord.
func FromRecord(record *diskpb.KeyedEvent) (*Event, error) {
	rows, err := new(event.Decoder).Decode(record.GetRows())
	if err != nil || rows.Len() != 1 {
		return nil, errors.New("the stored keyed event does not consist of exactly one packed row")
	}
	shape, row := rows.At(0)
	var header event.Header
	if _, err := row.Header(&header); err != nil {
		return nil, err
	}
	return &Event{
		ID: ID{shape.Type(), header.Key}, Version: Version{Time: record.GetTime(), Origin: record.GetOrigin()},
		Shape: shape, Row: row, Publisher: record.GetPublisher(), ExpiresAt: monotonic.Time(record.GetExpiresAt()),
		Priority: header.Priority, IsTombstone: header.Delete, PossibleDuplicate: record.GetPossibleDuplicate(),
	}, nil
}
