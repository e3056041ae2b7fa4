package outbox

import (
	"fmt"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// newKeyedEvent returns the version of key at a time. Its payload is "key@time".
func newKeyedEvent(key string, time int64, priority event.Priority) *keyed.Event {
	var rows event.Builder
	rows.Add(&event.Event{Shape: event.ShapeOf("t"), Key: key, Priority: priority, Payload: fmt.Appendf(nil, "%s@%d", key, time)})
	result := new(keyed.Event)
	(&Batch{Rows: rows.Finish(), AcceptedAt: time}).ReadKeyed(0, 0, result)
	return result
}

func (f *fixture) conflate(o *Outbox, key string, time int64) bool {
	return o.Conflate(f.now, newKeyedEvent(key, time, event.Routine), Match{Score: 1}, false)
}

// expectPayloads acknowledges a whole queue, and compares the payloads of its events with expected.
func (f *fixture) expectPayloads(t *testing.T, o *Outbox, priority event.Priority, expected ...string) {
	t.Helper()
	var actual []string
	for segment, ok := f.peek(o, int(priority)); ok; segment, ok = f.peek(o, int(priority)) {
		for _, rowIndex := range segment.RowIndexes {
			var header event.Header
			_, row := segment.Batch.Rows.At(rowIndex)
			must.Get(row.Header(&header))
			actual = append(actual, string(header.Payload))
		}
		o.Ack(int(priority), segment.LastSequence)
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("payloads at priority %v = %q, expected %q", priority, actual, expected)
	}
}

func TestSlotKeepsItsPositionAndTheNewestVersion(t *testing.T) {
	f := newFixture(1<<20, 1<<30)
	o := f.ClaimOutbox(1)
	f.conflate(o, "a", 1)
	f.conflate(o, "b", 2)
	f.conflate(o, "a", 4)
	f.conflate(o, "a", 3)
	f.expectPayloads(t, o, event.Routine, "a@4", "b@2")
	if !o.IsEmpty() || f.MemoryBytes() != 0 {
		t.Errorf("IsEmpty = %t and MemoryBytes = %d, expected true and 0", o.IsEmpty(), f.MemoryBytes())
	}
}

func TestSlotKeepsTheHighestPriorityOfItsVersions(t *testing.T) {
	f := newFixture(1<<20, 1<<30)
	o := f.ClaimOutbox(1)
	f.conflate(o, "a", 1)
	o.Conflate(f.now, newKeyedEvent("a", 2, event.Flash), Match{}, false)
	f.conflate(o, "a", 3)
	f.expectPayloads(t, o, event.Routine)
	f.expectPayloads(t, o, event.Flash, "a@3")
}

func TestConflateRejectsNewKeysAtTheMemoryLimit(t *testing.T) {
	f := newFixture(100, 1<<30)
	o := f.ClaimOutbox(1)
	actual := []bool{f.conflate(o, "a", 1), f.conflate(o, "b", 2), f.conflate(o, "a", 3)}
	if expected := []bool{true, false, true}; !slices.Equal(actual, expected) {
		t.Errorf("Conflate = %v, expected %v", actual, expected)
	}
	f.expectPayloads(t, o, event.Routine, "a@3")
}

func TestFlushSlotsDiscardsStaleEventsAndEndsConflationOfOthers(t *testing.T) {
	f := newFixture(1<<20, 1<<30)
	o := f.ClaimOutbox(1)
	f.conflate(o, "stale", 1)
	f.conflate(o, "a", 2)
	o.FlushSlots(f.now, func(waiting *keyed.Event, _ Match) bool { return waiting.Key == "stale" })
	f.conflate(o, "a", 3)
	f.expectPayloads(t, o, event.Routine, "a@2", "a@3")
}

func TestSyncedSlotSurvivesACrashAndIsDeletedAfterDelivery(t *testing.T) {
	f := newFixture(1<<20, 1<<30)
	o := f.ClaimOutbox(1)
	o.Conflate(f.now, newKeyedEvent("synced", 1, event.Routine), Match{}, true)
	f.conflate(o, "synced", 2)
	f.conflate(o, "unsynced", 3)
	f.completeIO()
	f.disk.Crash(0)

	f.Pool = must.Get(Open(f.config, f.disk, journal.New("a"), f.sequences))
	o = f.ClaimOutbox(1)
	if _, ok := o.Peek(f.now, int(event.Routine), 1); ok {
		t.Error("Peek returned the event before its move from the slot to the queue was synced")
	}
	f.completeIO()
	f.expectPayloads(t, o, event.Routine, "synced@2")
	f.completeIO()
	if keys := f.disk.Keys(); len(keys) != 0 {
		t.Errorf("keys on disk = %q, expected none", keys)
	}
}
