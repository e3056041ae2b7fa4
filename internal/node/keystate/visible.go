package keystate

import (
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// VisibleKeys is the keys that a subscription's client has, according to the items that it has been sent. The zero value is empty.
//
// The view queues a key's versions in order, but the outbox sends a version of higher priority before earlier ones.
// So only when an item is sent is it known whether it is outdated, and whether its key enters the subscription.
type VisibleKeys struct {
	keys      map[keyed.ID]keyStatus
	undoLog   []undoRecord // for the items that are sent and not acknowledged, in the order of sending
	leftCount int          // an upper bound on the keys that have left
}

// keyStatus is the last item that was sent for a key.
type keyStatus struct {
	id        keyed.ID // a copy that does not point into a batch
	sequence  uint64
	isVisible bool
}

type undoRecord struct {
	priority int
	sequence uint64
	previous keyStatus
}

// Apply records that the item with a sequence number makes a key visible, or removes it. It reports whether the key was visible,
// and whether the item should be sent: it is not outdated, and does not remove a key that the client lacks.
func (v *VisibleKeys) Apply(id keyed.ID, priority int, sequence uint64, isVisible bool) (wasVisible, shouldSend bool) {
	previous, exists := v.keys[id]
	if sequence < previous.sequence {
		return previous.isVisible, false
	}
	if !exists {
		previous.id = id.Clone()
	}
	if v.keys == nil {
		v.keys = map[keyed.ID]keyStatus{}
	}
	if !isVisible {
		v.leftCount++
	}
	v.keys[previous.id] = keyStatus{previous.id, sequence, isVisible}
	v.undoLog = append(v.undoLog, undoRecord{priority, sequence, previous})
	return previous.isVisible, isVisible || previous.isVisible
}

// CommitAcked makes permanent every Apply up to the last whose item is acknowledged in source. A client processes items in the order of sending.
func (v *VisibleKeys) CommitAcked(source *outbox.Outbox) {
	for i, undo := range slices.Backward(v.undoLog) {
		if undo.sequence <= source.Position(undo.priority).Acked {
			v.undoLog = v.undoLog[i+1:]
			return
		}
	}
}

// CommitAll makes every Apply permanent.
func (v *VisibleKeys) CommitAll() { v.undoLog = nil }

// Rollback undoes every Apply that is not committed, since its item will be sent again.
func (v *VisibleKeys) Rollback() {
	for _, undo := range slices.Backward(v.undoLog) {
		v.keys[undo.previous.id] = undo.previous
	}
	v.undoLog = nil
}

// Compact frees the keys that have left, once they may be the majority. The subscription's outbox
// must be empty, because these entries are what keeps an older queued version from being sent.
func (v *VisibleKeys) Compact() {
	if v.leftCount > len(v.keys)/2 {
		maps.DeleteFunc(v.keys, func(_ keyed.ID, status keyStatus) bool { return !status.isVisible })
		v.leftCount = 0
	}
}
