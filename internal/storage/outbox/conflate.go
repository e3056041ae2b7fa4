package outbox

import (
	"github.com/fieldcast/fieldcast/internal/base/intrusive"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
)

// slot holds the newest waiting version of one key until the consumer is ready for it; this implements --latest.
// A newer version replaces the event but keeps the slot's position in the order, so no key starves.
// The event gets a new sequence number when it moves from its slot to the queue.
type slot struct {
	keyed.Event
	match    Match
	queue    *queue // that of the highest priority among the versions that the slot has held
	isStored bool
	queuedAt monotonic.Time
	link     intrusive.Link[slot]
}

// Match describes how a conflated event was selected for its outbox.
type Match struct {
	Score           float64
	InterestVersion uint64 // as in Segment
	// WasUnfiltered means that the event was queued unfiltered first. Newer unfiltered versions may still be in the queue.
	WasUnfiltered bool
}

// StalePredicate reports whether the event in a conflation slot should be discarded.
type StalePredicate func(waiting *keyed.Event, match Match) bool

// Conflate copies e to the slot for its key, unless the slot has a newer version. With sync, the slot is also
// stored and synced. It reports false if slots are at their memory limit, and the caller must append e instead.
func (o *Outbox) Conflate(now monotonic.Time, e *keyed.Event, match Match, sync bool) bool {
	pool, s := o.pool, o.slots[e.ID]
	needsMemory := s == nil || len(e.Row) > cap(s.Row) && !s.IsAfter(e.Version)
	if needsMemory && pool.slotBytes+int64(len(e.Row)) > pool.config.MemoryLimit/4 {
		o.DiscardSlot(e.ID)
		return false
	}
	if s == nil {
		s = o.addSlot(&slot{Event: keyed.Event{ID: e.ID, Priority: e.Priority}, queuedAt: now})
	} else {
		pool.RecordConflation()
		if s.IsAfter(e.Version) {
			return true
		}
	}
	if int(e.Priority) > s.queue.priority {
		s.queue.slots.Remove(&s.link)
		s.queue = o.getOrCreateQueue(int(e.Priority))
		s.queue.slots.PushBack(&s.link, s)
	}
	pool.slotBytes -= s.MemoryBytes()
	s.CopyFrom(e)
	s.match = match
	pool.slotBytes += s.MemoryBytes()
	if sync || s.isStored {
		o.storeSlot(s)
	}
	if sync {
		pool.journal.RequestSync()
	}
	return true
}

// IsConflating reports whether any event waits in a slot.
func (o *Outbox) IsConflating() bool { return len(o.slots) > 0 }

// HasSlotMatchedBefore reports whether an event in a slot was matched against an interest version below interestVersion.
func (o *Outbox) HasSlotMatchedBefore(interestVersion uint64) bool {
	for _, s := range o.slots {
		if s.match.InterestVersion < interestVersion {
			return true
		}
	}
	return false
}

// MarkSlotsAsPossibleDuplicates sets PossibleDuplicate on the event in every slot.
func (o *Outbox) MarkSlotsAsPossibleDuplicates() {
	for _, s := range o.slots {
		s.PossibleDuplicate = true
	}
}

// DiscardSlot removes a key's waiting event, if there is one.
func (o *Outbox) DiscardSlot(id keyed.ID) {
	if s := o.slots[id]; s != nil {
		o.removeSlot(s)
		o.pool.RecordConflation()
	}
}

// DiscardSlotIf removes a key's waiting event if isStale returns true for it.
func (o *Outbox) DiscardSlotIf(id keyed.ID, isStale StalePredicate) {
	if s := o.slots[id]; s != nil && isStale(&s.Event, s.match) {
		o.DiscardSlot(id)
	}
}

// FlushSlots empties all slots, so that whatever is appended later follows their events.
// It discards the events for which isStale returns true, and appends the others to their queues.
func (o *Outbox) FlushSlots(now monotonic.Time, isStale StalePredicate) {
	for _, q := range o.queues {
		if q == nil {
			continue
		}
		for s := range q.slots.All {
			o.DiscardSlotIf(s.ID, isStale)
		}
		for q.slots.Front() != nil {
			q.refillFromSlots(now, 1<<20)
		}
	}
}

// FlushSlot appends a key's waiting event, if there is one, to its queue.
func (o *Outbox) FlushSlot(now monotonic.Time, id keyed.ID) {
	if s := o.slots[id]; s != nil {
		s.queue.appendSlots(now, []*slot{s})
	}
}

// StoreSlots adds all slots to the journal, for a clean shutdown.
func (o *Outbox) StoreSlots() {
	for _, s := range o.slots {
		o.storeSlot(s)
	}
}

func (o *Outbox) addSlot(s *slot) *slot {
	if o.slots == nil {
		o.slots = map[keyed.ID]*slot{}
	}
	s.ID, s.queue = s.Clone(), o.getOrCreateQueue(int(s.Priority))
	o.slots[s.ID] = s
	s.queue.slots.PushBack(&s.link, s)
	o.pool.slotBytes += s.MemoryBytes()
	return s
}

func (o *Outbox) removeSlot(s *slot) {
	s.queue.slots.Remove(&s.link)
	delete(o.slots, s.ID)
	o.pool.slotBytes -= s.MemoryBytes()
	if s.isStored {
		o.pool.journal.Delete(o.buildSlotKey(s.ID))
	}
}

func (o *Outbox) buildSlotKey(id keyed.ID) []byte {
	return storage.PrefixConflationSlot.NamedKey(id.StorageName(), o.id)
}

func (o *Outbox) storeSlot(s *slot) {
	record := s.ToRecord()
	record.Score, record.InterestVersion, record.WasUnfiltered = s.match.Score, s.match.InterestVersion, s.match.WasUnfiltered
	record.UpdatedAt = int64(s.queuedAt)
	s.isStored = true
	o.pool.journal.PutMessage(o.buildSlotKey(s.ID), record)
}

func (o *Outbox) restoreSlot(record *diskpb.KeyedEvent) error {
	e, err := keyed.FromRecord(record)
	if err != nil {
		return err
	}
	o.addSlot(&slot{
		Event: *e, isStored: true, queuedAt: monotonic.Time(record.GetUpdatedAt()),
		match: Match{Score: record.GetScore(), InterestVersion: record.GetInterestVersion(), WasUnfiltered: record.GetWasUnfiltered()},
	})
	return nil
}

// refillFromSlots appends the events of the oldest slots to the queue, up to about maxBytes.
func (q *queue) refillFromSlots(now monotonic.Time, maxBytes int) {
	var slots []*slot
	for s := range q.slots.All {
		if maxBytes <= 0 || len(slots) > 0 && s.match.InterestVersion != slots[0].match.InterestVersion {
			break
		}
		slots = append(slots, s)
		maxBytes -= len(s.Row)
	}
	if len(slots) > 0 {
		q.appendSlots(now, slots)
	}
}

// appendSlots moves the events of slots, which have the same interest version, to the end of the queue.
func (q *queue) appendSlots(now monotonic.Time, slots []*slot) {
	events, scores, sync := make([]*keyed.Event, len(slots)), make([]float64, len(slots)), false
	for i, s := range slots {
		events[i], scores[i] = &s.Event, s.match.Score
		sync = sync || s.isStored
		q.outbox.removeSlot(s)
	}
	q.pool.BuildBatches(now, events, func(batch *Batch, firstIndex int) {
		q.outbox.Append(now, q.priority, Segment{
			Batch: batch, RowIndexes: batch.Rows.All(), Scores: scores[firstIndex : firstIndex+batch.Rows.Len()],
			InterestVersion: slots[0].match.InterestVersion,
		}, sync)
	})
	q.lastRefilled = q.Last
}
