package outbox

import (
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/internal/storage/journal"
)

// modelItem is one row or marker that was appended and is not acknowledged.
type modelItem struct {
	sequence     uint64
	batchID      uint64
	isSynced     bool
	writeBarrier journal.CommitSequence // set if it was appended with sync in this incarnation
	isOptional   bool                   // a crash may have lost it
}

// modelQueue is the brute-force equivalent of a queue.
type modelQueue struct {
	items     []modelItem
	sentCount int // the first that many items have been sent
}

func (m *modelQueue) getUnsent() []modelItem { return m.items[m.sentCount:] }

func (m *modelQueue) hasRequiredUnsent() bool {
	return slices.ContainsFunc(m.getUnsent(), func(item modelItem) bool { return !item.isOptional })
}

// markSent checks that segment consists of, or counts, exactly the next unsent items.
func (m *modelQueue) markSent(t *testing.T, segment Segment, isBatchDamaged map[uint64]bool) {
	sentBefore, rowIndexes := m.sentCount, segment.RowIndexes
	for _, item := range m.getUnsent() {
		if item.sequence > segment.LastSequence {
			break
		}
		m.sentCount++
		switch {
		case len(rowIndexes) > 0 && segment.Batch.SequenceAt(rowIndexes[0]) == item.sequence:
			if actual := readPayloadSequence(segment.Batch, rowIndexes[0]); actual != item.sequence {
				t.Fatalf("row %d has the payload of row %d", item.sequence, actual)
			}
			rowIndexes = rowIndexes[1:]
		case segment.Item != nil && item.sequence == segment.LastSequence:
		case segment.Loss.GetCounts()[item.sequence] == 1: // see countLossBySequence
		case segment.Loss != nil && isBatchDamaged[item.batchID]:
		case !item.isOptional:
			t.Fatalf("item %d is neither delivered nor counted once by %+v", item.sequence, segment)
		}
	}
	if len(rowIndexes) > 0 || m.sentCount == sentBefore || m.items[m.sentCount-1].sequence != segment.LastSequence {
		t.Fatalf("Peek = %+v, expected a prefix of %+v", segment, m.items[sentBefore:])
	}
}

// ack removes the first count items, which have been sent.
func (m *modelQueue) ack(count int) { m.items, m.sentCount = m.items[count:], m.sentCount-count }

// copyAfterCrash returns what a restart must recover if the journal's open group is the last to reach the disk.
func (m *modelQueue) copyAfterCrash() modelQueue {
	items := slices.Clone(m.items)
	for i := range items {
		items[i].isOptional, items[i].writeBarrier = items[i].isOptional || !items[i].isSynced, 0
	}
	return modelQueue{items: items}
}
