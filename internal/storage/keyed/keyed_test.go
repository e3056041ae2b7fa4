package keyed

import (
	"reflect"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func newEvent(version Version, payload string) *Event {
	var rows event.Builder
	rows.Add(&event.Event{Shape: event.ShapeOf("t"), Key: "k", Priority: event.Flash, Payload: []byte(payload)})
	shape, row := rows.Finish().At(0)
	return &Event{ID: ID{"t", "k"}, Version: version, Shape: shape, Row: row, Priority: event.Flash}
}

func TestVersionsAreOrderedByTimeThenOriginThenSequence(t *testing.T) {
	ascending := []Version{{1, "b", 9}, {2, "a", 9}, {2, "b", 1}, {2, "b", 2}}
	for i, a := range ascending {
		for j, b := range ascending {
			if actual := a.IsAfter(b); actual != (i > j) {
				t.Errorf("%v.IsAfter(%v) = %t, expected %t", a, b, actual, i > j)
			}
		}
	}
}

func TestSupersedes(t *testing.T) {
	other := newEvent(Version{5, "a", 7}, "x")
	for name, test := range map[string]struct {
		cached   *Event
		expected bool
	}{
		"later time":                  {newEvent(Version{6, "a", 0}, "x"), true},
		"earlier time":                {newEvent(Version{4, "a", 8}, "y"), false},
		"same time, other content":    {newEvent(Version{5, "a", 8}, "y"), true},
		"same time, same content":     {newEvent(Version{5, "a", 8}, "x"), false},
		"same time, unknown sequence": {newEvent(Version{5, "a", 0}, "y"), false},
	} {
		if actual := test.cached.Supersedes(other); actual != test.expected {
			t.Errorf("%s: Supersedes = %t, expected %t", name, actual, test.expected)
		}
	}
}

func TestCopyFromDoesNotShareTheRowOrKeepALargeBuffer(t *testing.T) {
	e, source := newEvent(Version{}, string(make([]byte, 10_000))), newEvent(Version{1, "a", 1}, "x")
	e.CopyFrom(source)
	clear(source.Row)
	if !e.HasSameContent(newEvent(source.Version, "x")) || e.MemoryBytes() > 1000 {
		t.Errorf("Row = %q and MemoryBytes = %d, expected the source's original row and at most 1000", e.Row, e.MemoryBytes())
	}
}

func TestAppendToWritesTheTimeAndTheRemainingTTL(t *testing.T) {
	const createdAt = 100
	for expiresAt, expectedTTL := range map[time.Duration]time.Duration{0: 0, 130: 30, 100: 1, 50: 1} {
		e := newEvent(Version{Time: 12345}, "x")
		e.ExpiresAt = expiresAt
		var rows event.Builder
		e.AppendTo(&rows, createdAt)
		var header event.Header
		_, row := rows.Finish().At(0)
		must.Get(row.Header(&header))
		if header.TTL != expectedTTL || header.Time.UnixNano() != e.Time {
			t.Errorf("ExpiresAt %d: TTL = %d and Time = %d, expected %d and %d", expiresAt, header.TTL, header.Time.UnixNano(), expectedTTL, e.Time)
		}
	}
}

func TestRecordRoundTrip(t *testing.T) {
	expected := newEvent(Version{Time: 5, Origin: "a"}, "x")
	expected.Publisher, expected.ExpiresAt, expected.PossibleDuplicate = "radar", 99, true
	actual := must.Get(FromRecord(expected.ToRecord()))
	actual.Shape = expected.Shape // its type is also in the ID
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("FromRecord = %+v, expected %+v", actual, expected)
	}
	_, err := FromRecord(&diskpb.KeyedEvent{Rows: []byte{0xff}})
	must.FailWith(t, err, "exactly one packed row")
}
