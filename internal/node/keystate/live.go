package keystate

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// rowMatch says that a keyed row matches a tracker's subscription.
type rowMatch struct {
	tracker *Tracker
	score   float64
}

// BeginBatch prepares for a batch of live events. The caller passes each match of a keyed row to AddMatch, and then calls ApplyBatch.
func (v *View) BeginBatch(txn *dispatch.Transaction) {
	rowCount := txn.Batch().Rows.Len()
	v.isInTransaction = true
	v.matches = slices.Grow(v.matches[:0], rowCount)[:rowCount]
	for _, rowIndex := range txn.RowIndexes() {
		v.matches[rowIndex] = v.matches[rowIndex][:0]
	}
}

// AddMatch records that a keyed row matches a tracker's subscription.
func (v *View) AddMatch(rowIndex uint32, t *Tracker, score float64) {
	v.matches[rowIndex] = append(v.matches[rowIndex], rowMatch{t, score})
}

// ApplyBatch puts the batch's keyed rows in the view, and enqueues for each tracker the versions that are new to it.
func (v *View) ApplyBatch(txn *dispatch.Transaction) {
	var version keyed.Event
	var previousType string
	isTracked := false
	for _, rowIndex := range txn.RowIndexes() {
		if !txn.ReadKeyed(rowIndex, &version) {
			continue
		}
		if version.Type != previousType {
			previousType, isTracked = version.Type, v.isTypeTracked(version.Type)
		}
		if !isTracked {
			continue
		}
		if version.Origin == v.config.BrokerName {
			// A newer version may have been published here before any subscription tracked the type.
			if newest := v.cache.FindNewest(version.ID); newest != nil && newest.Time > version.Time {
				v.table.put(txn.Now(), newest)
			}
		}
		if r, _ := v.table.put(txn.Now(), &version); version.IsAfter(r.metadata.liveVersion) {
			r.metadata.liveVersion = version.Version
			applyVersion(txn, r, liveRow{rowIndex, &version}, v.matches[rowIndex])
		}
	}
	txn.SortRows()
}

// liveRow is a keyed row of the current transaction.
type liveRow struct {
	index uint32
	*keyed.Event
}

// applyVersion gives a key's new version to the trackers that match it, and removes the key from the others that have it.
func applyVersion(txn *dispatch.Transaction, r *viewRecord, row liveRow, matches []rowMatch) {
	if row.IsTombstone {
		matches = nil
	}
	for i, match := range matches {
		match.tracker.matchIndex = i + 1
	}
	remaining := r.metadata.deliveries[:0]
	for _, d := range r.metadata.deliveries {
		t, matchIndex := d.tracker, d.tracker.matchIndex
		t.matchIndex = 0
		switch {
		case !row.IsAfter(d.version):
		case matchIndex != 0:
			enqueueRow(txn, d, row, matches[matchIndex-1].score, false)
			d.version = row.Version
		case row.IsTombstone || t.hasTransitions:
			t.subscription.Outbox().DiscardSlot(row.ID)
			enqueueRow(txn, d, row, 1, true)
			continue
		}
		remaining = append(remaining, d)
	}
	r.metadata.deliveries = remaining

	// The trackers that still have a matchIndex do not have the key yet.
	for _, match := range matches {
		t := match.tracker
		if t.matchIndex == 0 {
			continue
		}
		t.matchIndex = 0
		if r.isVersion(row.Version) { // otherwise a snapshot has already brought a newer version
			enqueueRow(txn, *recordDelivery(r, t, row.Version), row, match.score, false)
		}
	}
}

// enqueueRow adds a row to the transaction for one subscription, as an event or as the departure of its key, unless the key is withheld.
func enqueueRow(txn *dispatch.Transaction, d delivery, row liveRow, score float64, keyLeft bool) {
	if d.isWithheld() {
		return
	}
	subscription, priority := d.tracker.subscription, int(row.Priority)
	subscription.NotifyReader()
	spec, target := subscription.CurrentSpec(), subscription.Outbox()
	if spec.Latest && !keyLeft {
		hasBacklog := !subscription.HasReader() || target.IsConflating() || target.HasUnsent(priority)
		if txn.Conflate(target, row.Event, hasBacklog, outbox.Match{Score: score}, spec.Durable) {
			return
		}
	}
	txn.EnqueueRow(target, &d.tracker.lastAppends, dispatch.Row{Index: row.index, Priority: priority, Score: score, KeyLeft: keyLeft}, spec.Durable)
}
