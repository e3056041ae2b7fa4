package keystate

import (
	"time"

	"github.com/fieldcast/fieldcast/internal/base/intrusive"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
)

const (
	// minSweepInterval limits how often a table is searched for expired records.
	minSweepInterval = 500 * time.Millisecond
	// One call of sweep visits 1/sweepSteps of the table, or minSweepBytes if that is more.
	sweepSteps    = 5
	minSweepBytes = 16 << 20
	// emptySlotBytes is what an empty slot counts for when a cursor passes it.
	emptySlotBytes = 8
)

// record is the newest version of a key, with the metadata M of the table's owner.
type record[M any] struct {
	keyed.Event
	metadata  M
	updatedAt monotonic.Time

	link      intrusive.Link[record[M]]
	slotIndex int
	// tiedSequence is the highest sequence number of a different event with the same time and origin, or 0.
	tiedSequence uint64
}

// isVersion reports whether a version that was put in the table is the record's event. One event
// can have several sequence numbers, because a snapshot or conflation renumbers it.
func (r *record[M]) isVersion(version keyed.Version) bool {
	return r.IsTiedWith(version) && (version.Sequence > r.tiedSequence || version.Sequence == r.Sequence)
}

// table holds one record for each key. Beyond its memory limit, it evicts the least recently updated.
type table[M any] struct {
	memoryLimit int64
	retention   time.Duration // of a record without a TTL
	onRemove    func(now monotonic.Time, r *record[M], wasEvicted bool)

	records    map[keyed.ID]*record[M]
	byUpdate   intrusive.List[record[M]]
	slots      []*record[M] // each record keeps its slot, so a cursor can resume; nil where one was removed
	emptySlots []int
	byteCount  int64

	nextSweepAt monotonic.Time // 0 while no record has a TTL
	sweepCursor cursor[M]
}

// newTable returns an empty table, which calls onRemove for each record that expires or is evicted.
func newTable[M any](memoryLimit int64, retention time.Duration, onRemove func(now monotonic.Time, r *record[M], wasEvicted bool)) *table[M] {
	return &table[M]{records: map[keyed.ID]*record[M]{}, memoryLimit: memoryLimit, retention: retention, onRemove: onRemove}
}

// put copies version to its key's record if it is newer, and returns the record.
func (t *table[M]) put(now monotonic.Time, version *keyed.Event) (r *record[M], isNewer bool) {
	r = t.records[version.ID]
	if r != nil && r.IsTiedWith(version.Version) && !r.HasSameContent(version) {
		r.tiedSequence = max(r.tiedSequence, min(r.Sequence, version.Sequence))
	}
	switch {
	case r == nil:
		r = t.insert(version.Clone())
	case version.IsAfter(r.Version):
		t.byteCount -= r.MemoryBytes()
		if !r.IsTiedWith(version.Version) {
			r.tiedSequence = 0
		}
	default:
		return r, false
	}
	r.CopyFrom(version)
	r.updatedAt = now
	t.byteCount += r.MemoryBytes()
	t.byUpdate.PushBack(&r.link, r)
	t.scheduleSweep(r.ExpiresAt)
	for t.byteCount > t.memoryLimit && t.byUpdate.Front() != r {
		t.remove(now, t.byUpdate.Front(), true)
	}
	return r, true
}

func (t *table[M]) insert(id keyed.ID) *record[M] {
	r := &record[M]{Event: keyed.Event{ID: id}, slotIndex: len(t.slots)}
	t.records[id] = r
	if last := len(t.emptySlots) - 1; last >= 0 {
		r.slotIndex, t.emptySlots = t.emptySlots[last], t.emptySlots[:last]
		t.slots[r.slotIndex] = r
	} else {
		t.slots = append(t.slots, r)
	}
	return r
}

func (t *table[M]) remove(now monotonic.Time, r *record[M], wasEvicted bool) {
	delete(t.records, r.ID)
	t.byUpdate.Remove(&r.link)
	t.slots[r.slotIndex], t.emptySlots = nil, append(t.emptySlots, r.slotIndex)
	t.byteCount -= r.MemoryBytes()
	t.onRemove(now, r, wasEvicted)
}

// scheduleSweep makes a sweep start no later than at, unless that is 0.
func (t *table[M]) scheduleSweep(at monotonic.Time) {
	if at != 0 && (t.nextSweepAt == 0 || at < t.nextSweepAt) {
		t.nextSweepAt = at
	}
}

// sweep removes the records whose TTL or retention has elapsed. A large table takes several calls.
func (t *table[M]) sweep(now monotonic.Time) {
	isPastRetention := func(r *record[M]) bool { return r.ExpiresAt == 0 && now-r.updatedAt > t.retention }
	for r := t.byUpdate.Front(); r != nil && isPastRetention(r); r = t.byUpdate.Front() {
		t.remove(now, r, false)
	}
	if t.sweepCursor.isDone() && t.nextSweepAt != 0 && now >= t.nextSweepAt {
		t.nextSweepAt, t.sweepCursor = 0, t.newCursor()
	}
	for _, r := range t.sweepCursor.appendNext(nil, max(t.byteCount/sweepSteps, minSweepBytes)) {
		if r.IsExpired(now) || isPastRetention(r) {
			t.remove(now, r, false)
		} else if r.ExpiresAt != 0 {
			t.scheduleSweep(max(min(r.ExpiresAt, now+time.Minute), now+minSweepInterval))
		}
	}
}

// cursor iterates over a table in steps, between which the table may change. It returns each record
// that exists throughout exactly once. The zero value is done.
type cursor[M any] struct {
	table     *table[M]
	next, end int // slot indexes
}

func (t *table[M]) newCursor() cursor[M] { return cursor[M]{table: t, end: len(t.slots)} }

func (c *cursor[M]) isDone() bool { return c.next == c.end }

// appendNext appends the next records to records, up to about maxBytes of their memory.
func (c *cursor[M]) appendNext(records []*record[M], maxBytes int64) []*record[M] {
	for ; maxBytes > 0 && !c.isDone(); c.next++ {
		if r := c.table.slots[c.next]; r != nil {
			records = append(records, r)
			maxBytes -= r.MemoryBytes()
		} else {
			maxBytes -= emptySlotBytes
		}
	}
	return records
}
