package keystate_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/test/testutil/nodetest"
)

type keyItem struct {
	id        keyed.ID
	priority  int
	sequence  uint64
	isVisible bool
}

// findNewestItem is the model: the item for id with the highest sequence number, or the zero value.
func findNewestItem(items []keyItem, id keyed.ID) (newest keyItem) {
	for _, item := range items {
		if item.id == id && item.sequence > newest.sequence {
			newest = item
		}
	}
	return newest
}

func TestVisibleKeysAgreesWithReplayOfSentItems(t *testing.T) {
	for seed := range uint64(200) {
		random, f := rand.New(rand.NewPCG(seed, 0)), nodetest.New()
		source := f.Pool.ClaimOutbox(f.Sequences.Allocate(1))
		var visible keystate.VisibleKeys
		var unsent [2][]keyItem // by priority
		var sent []keyItem
		ackedCount := 0
		for range 200 {
			switch action, priority := random.IntN(10), random.IntN(len(unsent)); {
			case action < 4:
				source.Append(f.Now, priority, outbox.Segment{Loss: new(peerpb.Loss)}, false)
				id := keyed.ID{Key: fmt.Sprint(random.IntN(4))}
				unsent[priority] = append(unsent[priority], keyItem{id, priority, source.Position(priority).Last, random.IntN(3) > 0})
			case action < 8 && len(unsent[priority]) > 0:
				item := unsent[priority][0]
				newest := findNewestItem(sent, item.id)
				unsent[priority], sent = unsent[priority][1:], append(sent, item)
				expected := item.sequence > newest.sequence && (item.isVisible || newest.isVisible)
				wasVisible, shouldSend := visible.Apply(item.id, priority, item.sequence, item.isVisible)
				if wasVisible != newest.isVisible || shouldSend != expected {
					t.Fatalf("seed %d: Apply(%+v) = %t, %t, expected %t, %t", seed, item, wasVisible, shouldSend, newest.isVisible, expected)
				}
			case action == 8 && ackedCount < len(sent):
				source.Ack(sent[ackedCount].priority, sent[ackedCount].sequence)
				ackedCount++
				visible.CommitAcked(source)
			case action == 9:
				visible.Rollback()
				for ; len(sent) > ackedCount; sent = sent[:len(sent)-1] {
					last := sent[len(sent)-1]
					unsent[last.priority] = append([]keyItem{last}, unsent[last.priority]...)
				}
			}
		}
	}
}
