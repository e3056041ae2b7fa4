package keystate

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
)

type removalFlag struct{ isRemoved bool }

func TestCursorReturnsEachSurvivingRecordOnce(t *testing.T) {
	for seed := range uint64(200) {
		random, visitCounts := rand.New(rand.NewPCG(seed, 0)), map[*record[removalFlag]]int{}
		records := newTable(30*new(keyed.Event).MemoryBytes(), time.Hour, func(_ monotonic.Time, r *record[removalFlag], _ bool) { r.metadata.isRemoved = true })
		var now monotonic.Time
		putRandomKeys := func(count int) {
			for range count {
				now++
				records.put(now, &keyed.Event{Type: "a", Key: strconv.Itoa(random.IntN(40)), Time: int64(now)})
			}
		}
		putRandomKeys(60)
		for _, r := range records.records {
			visitCounts[r] = 0
		}
		for position := records.newCursor(); !position.isDone(); putRandomKeys(random.IntN(5)) {
			for _, r := range position.appendNext(nil, 1+random.Int64N(1000)) {
				visitCounts[r]++
				if r.metadata.isRemoved {
					t.Fatalf("seed %d: the cursor returned %v after its removal", seed, r.ID)
				}
			}
		}
		for r, count := range visitCounts {
			if count > 1 || count == 0 && !r.metadata.isRemoved {
				t.Fatalf("seed %d: the cursor returned %v %d times, expected once", seed, r.ID, count)
			}
		}
	}
}

func TestSweepRemovesExactlyTheExpiredRecords(t *testing.T) {
	const keyCount = 100_000 // more than one call of sweep visits
	records := newTable(1<<30, time.Hour, func(now monotonic.Time, r *record[struct{}], _ bool) {
		if !r.IsExpired(now) {
			t.Fatalf("%v was removed at %v, but expires at %v", r.ID, now, r.ExpiresAt)
		}
	})
	for i := range keyCount {
		records.put(1, &keyed.Event{Type: "a", Key: strconv.Itoa(i), ExpiresAt: monotonic.Time(1+i%2*9) * time.Second})
	}
	for now := monotonic.Time(0); now <= 12*time.Second; now += 100 * time.Millisecond {
		records.sweep(now)
		if now == 2*time.Second && len(records.records) != keyCount/2 {
			t.Fatalf("%d of %d keys remain after half have expired", len(records.records), keyCount)
		}
	}
	if len(records.records) != 0 {
		t.Fatalf("%d keys remain after all have expired", len(records.records))
	}
}
