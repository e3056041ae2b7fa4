package outbox

import (
	"slices"
	"sort"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
)

// Batch is the events of one publish request or one envelope, as encoded rows.
// Any number of outboxes share it, in memory and on disk.
type Batch struct {
	// BaseSequence is this broker's sequence number for the row at offset 0; a receiving broker allocates its own.
	// The sequence numbers of two batches never overlap, so it also serves as the batch's id.
	BaseSequence uint64
	Rows         *event.Rows

	Origin            string         // the broker at which the events were published
	Publisher         string         // the publisher's verified identity
	Via               []string       // the brokers that relayed the events
	AcceptedAt        int64          // the origin's Unix time in nanoseconds when it accepted them
	CreatedAt         monotonic.Time // the time of publication on this broker's clock; for a received batch without HasTTL, the time of receipt
	HasTTL            bool           // some row has a TTL, which is measured from CreatedAt
	PossibleDuplicate bool
	// SnapshotFor is 0 for live events. Otherwise it is the id of the subscription whose snapshot
	// the rows belong to, or CorrectionID.
	SnapshotFor uint64

	entries       []*entry  // every entry that has referred to the batch since it entered memory
	residentCount int       // how many of those are still resident
	refCount      *refCount // nil until an entry is stored, and again once residentCount is 0
}

// CorrectionID is the SnapshotFor of rows that update every subscription which has an older version
// of their keys. No subscription has this id.
const CorrectionID = 1

// SequenceAt returns this broker's sequence number for a row.
func (b *Batch) SequenceAt(rowIndex uint32) uint64 {
	return b.BaseSequence + uint64(b.Rows.Offset(rowIndex))
}

// CountRowsThrough returns how many of the ascending rowIndexes have a sequence number of at most sequence.
func (b *Batch) CountRowsThrough(rowIndexes []uint32, sequence uint64) int {
	return sort.Search(len(rowIndexes), func(i int) bool { return b.SequenceAt(rowIndexes[i]) > sequence })
}

// ComputeExpiry returns when a row expires, or 0 if it has no TTL.
func (b *Batch) ComputeExpiry(rowIndex uint32) monotonic.Time {
	if !b.HasTTL {
		return 0
	}
	var header event.Header
	_, row := b.Rows.At(rowIndex)
	_, _ = row.Header(&header) // validated when it was published
	return b.convertTTL(header.TTL)
}

// ComputeLastExpiry returns when the last of some rows expires, or 0 if one of them has no TTL.
func (b *Batch) ComputeLastExpiry(rowIndexes []uint32) monotonic.Time {
	var last monotonic.Time
	for _, rowIndex := range rowIndexes {
		expiresAt := b.ComputeExpiry(rowIndex)
		if expiresAt == 0 {
			return 0
		}
		last = max(last, expiresAt)
	}
	return last
}

// convertTTL returns the expiry time for a row's ttl, or 0 if ttl is 0.
func (b *Batch) convertTTL(ttl monotonic.Time) monotonic.Time {
	if ttl == 0 {
		return 0
	}
	const maxTTL = 100 * 365 * 24 * 3600e9 // so that the sum cannot overflow
	return max(b.CreatedAt+min(ttl, maxTTL), 1)
}

// ReadKeyed reports whether a row is a version of a key: it has a key and no addressees. If so it fills result,
// which then points into the batch. originSequence is the origin's sequence number for offset 0,
// and may be 0 if the caller does not use result.Sequence.
func (b *Batch) ReadKeyed(rowIndex uint32, originSequence uint64, result *keyed.Event) bool {
	shape, row := b.Rows.At(rowIndex)
	if row.Bare() {
		return false
	}
	var header event.Header
	if _, err := row.Header(&header); err != nil || header.Key == "" || len(header.To) > 0 {
		return false
	}
	*result = keyed.Event{
		ID:      keyed.ID{Type: shape.Type(), Key: header.Key},
		Version: keyed.Version{Time: b.AcceptedAt, Origin: b.Origin, Sequence: originSequence + uint64(b.Rows.Offset(rowIndex))},
		Shape:   shape, Row: row, Publisher: b.Publisher, Via: b.Via, ExpiresAt: b.convertTTL(header.TTL),
		Priority: header.Priority, IsTombstone: header.Delete, PossibleDuplicate: b.PossibleDuplicate,
	}
	if !header.Time.IsZero() {
		result.Time = header.Time.UnixNano()
	}
	return true
}

func (b *Batch) memoryBytes() int64 { return int64(b.Rows.Size()) + 320 }

// marshal encodes the batch with only the rows that some entry refers to. The stored form is value followed by tail.
func (b *Batch) marshal() (value, tail []byte) {
	value = protowire.AppendBytes(nil, storage.MarshalMessage(&diskpb.Batch{
		Origin: b.Origin, Publisher: b.Publisher, Via: b.Via, Accepted: b.AcceptedAt, CreatedAt: int64(b.CreatedAt),
		HasTtl: b.HasTTL, PossibleDuplicate: b.PossibleDuplicate, SnapshotFor: b.SnapshotFor,
	}))
	rowIndexes := b.listReferencedRows()
	if len(rowIndexes) == b.Rows.Len() {
		// If the rows still have the bytes in which they were received, those are stored without a copy.
		if value, tail = b.Rows.Message(value); tail != nil {
			return value, tail
		}
	}
	estimatedSize := 256
	for _, rowIndex := range rowIndexes {
		_, row := b.Rows.At(rowIndex)
		estimatedSize += len(row) + 4
	}
	return new(event.Encoder).AppendRows(slices.Grow(value, estimatedSize), b.Rows, rowIndexes), nil
}

func (b *Batch) listReferencedRows() []uint32 {
	if slices.ContainsFunc(b.entries, func(e *entry) bool { return len(e.RowIndexes) == b.Rows.Len() }) {
		return b.Rows.All()
	}
	isReferenced := make([]bool, b.Rows.Len())
	for _, e := range b.entries {
		for _, rowIndex := range e.RowIndexes {
			isReferenced[rowIndex] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(b.Rows.All()), func(rowIndex uint32) bool { return !isReferenced[rowIndex] })
}

// unmarshalBatch decodes a stored batch. It returns nil if value is empty or corrupt.
func unmarshalBatch(id uint64, value []byte) *Batch {
	encodedHeader, headerSize := protowire.ConsumeBytes(value)
	var header diskpb.Batch
	if headerSize < 0 || proto.Unmarshal(encodedHeader, &header) != nil {
		return nil
	}
	rows, err := new(event.Decoder).Decode(value[headerSize:])
	if err != nil {
		return nil
	}
	return &Batch{
		BaseSequence: id, Rows: rows, Origin: header.GetOrigin(), Publisher: header.GetPublisher(), Via: header.GetVia(),
		AcceptedAt: header.GetAccepted(), CreatedAt: monotonic.Time(header.GetCreatedAt()), HasTTL: header.GetHasTtl(),
		PossibleDuplicate: header.GetPossibleDuplicate(), SnapshotFor: header.GetSnapshotFor(),
	}
}

// maxBuiltBatchBytes is the size after which BuildBatches starts a new batch.
const maxBuiltBatchBytes = 64 << 10

// BuildBatches packs events, in order, into new batches with new sequence numbers. Consecutive events share a batch
// if they have the same batch metadata. It calls yield with each batch and the index in events of its first row.
func (p *Pool) BuildBatches(now monotonic.Time, events []*keyed.Event, yield func(batch *Batch, firstIndex int)) {
	var rows event.Builder
	for next := 0; next < len(events); {
		firstIndex, first := next, events[next]
		batch := &Batch{
			Origin: first.Origin, Publisher: first.Publisher, Via: first.Via, AcceptedAt: first.Time, PossibleDuplicate: first.PossibleDuplicate,
			CreatedAt: now - 1, // a TTL is at least 1 ns, and an event that has expired must remain so
		}
		for ; next < len(events) && rows.Size() <= maxBuiltBatchBytes && batch.hasMetadataOf(events[next]); next++ {
			events[next].AppendTo(&rows, batch.CreatedAt)
			batch.HasTTL = batch.HasTTL || events[next].ExpiresAt != 0
		}
		batch.Rows = rows.Finish()
		batch.BaseSequence = p.sequences.Allocate(batch.Rows.Len())
		yield(batch, firstIndex)
	}
}

func (b *Batch) hasMetadataOf(e *keyed.Event) bool {
	return e.Origin == b.Origin && e.Publisher == b.Publisher && e.PossibleDuplicate == b.PossibleDuplicate && slices.Equal(e.Via, b.Via)
}
