package subscriber

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// Hits is the rows of one batch that matched each filter in the [Registry.Index].
type Hits = []match.Hits[*FilterVersion]

// Deliver adds a batch of live events to the transaction for each local subscription that matches it.
// interestVersion is the one against which a peer matched the batch, or LocalInterestVersion.
//
// Keyed rows for a subscription that tracks keys go through the view (see package keystate), which drops an event
// if a newer one with its key has been delivered. All other rows are enqueued directly.
func (r *Registry) Deliver(txn *dispatch.Transaction, hits Hits, interestVersion uint64) {
	usesView := txn.HasKeys() && r.config.View.HasTrackers()
	if usesView {
		r.config.View.BeginBatch(txn)
	}
	for _, groupHits := range hits {
		for _, filter := range groupHits.Group.Members() {
			// Rows are enqueued by the filter that the origin used, but the view must agree with a subscription's current filter.
			isUsedByOrigin, tracksKeys := filter.appliesTo(interestVersion), usesView && filter.spec.TracksKeys
			isUsedByView := tracksKeys && filter.isCurrent()
			if !isUsedByOrigin && !isUsedByView {
				continue
			}
			rows := outbox.Segment{Batch: txn.Batch(), RowIndexes: groupHits.RowIndexes, Scores: groupHits.Scores}
			rows = filter.spec.FilterAccessible(rows, txn.HasAddressees(), &r.scratch)
			if tracksKeys {
				rows = r.passKeyedRowsToView(txn, filter, interestVersion, rows)
			}
			if isUsedByOrigin {
				filter.subscription.enqueueRows(txn, rows)
			}
		}
	}
	if usesView {
		r.config.View.ApplyBatch(txn)
	}
}

// passKeyedRowsToView reports the keyed rows to the view as matches if filter is current, and returns the rows without a key.
// A row must also match the filter that its origin used, because only then does the origin send the key's next event.
func (r *Registry) passKeyedRowsToView(txn *dispatch.Transaction, filter *FilterVersion, interestVersion uint64, rows outbox.Segment) outbox.Segment {
	s := filter.subscription
	originFilterIndex := slices.IndexFunc(s.versions, func(v *FilterVersion) bool { return v.appliesTo(interestVersion) })
	var keyedRow keyed.Event
	return rows.Filter(func(i int, rowIndex uint32) bool {
		if !txn.ReadKeyed(rowIndex, &keyedRow) {
			return true
		}
		isMatch := filter.isCurrent() && originFilterIndex >= 0
		if isMatch && s.versions[originFilterIndex] != filter {
			_, isMatch = s.versions[originFilterIndex].spec.ScoreRow(keyedRow.Shape, keyedRow.Row, &r.scratch)
		}
		if isMatch {
			r.config.View.AddMatch(rowIndex, s.tracker, rows.ScoreAt(i))
		}
		return false
	})
}

// enqueueRows adds rows for the subscription to the transaction. If Request.Latest is set and there is a backlog,
// keyed rows are conflated instead.
func (s *subscription) enqueueRows(txn *dispatch.Transaction, rows outbox.Segment) {
	if len(rows.RowIndexes) == 0 {
		return
	}
	if txn.HasKeys() && s.options.Request.GetLatest() && s.hasBacklog(txn, rows) {
		var keyedRow keyed.Event
		all := rows
		rows = all.Filter(func(i int, rowIndex uint32) bool {
			return !txn.ReadKeyed(rowIndex, &keyedRow) || !txn.Conflate(s.outbox, &keyedRow, true, outbox.Match{Score: all.ScoreAt(i)}, s.isDurable())
		})
	}
	txn.Enqueue(s.outbox, rows, s.isDurable())
	s.NotifyReader()
}

// hasBacklog reports whether any of the rows would have to wait in the outbox.
func (s *subscription) hasBacklog(txn *dispatch.Transaction, rows outbox.Segment) bool {
	hasBacklog := !s.HasReader() || s.outbox.IsConflating()
	txn.SplitByPriority(rows, func(priority int, _ outbox.Segment) { hasBacklog = hasBacklog || s.outbox.HasUnsent(priority) })
	return hasBacklog
}

// DeliverSnapshot merges a batch of a peer's snapshot for the subscription with an id, if that still exists.
func (r *Registry) DeliverSnapshot(txn *dispatch.Transaction, subscriptionID uint64) {
	s := r.subscriptions[subscriptionID]
	if s == nil || s.tracker == nil {
		return
	}
	r.config.View.ApplySnapshotBatch(txn, s.tracker)
	if s.isCollectingSnapshot() { // Ready keeps waiting while the snapshot makes progress
		s.readyDeadline = min(max(s.readyDeadline, txn.Now()+r.config.ReadyTimeout), s.tracker.CollectingSince()+maxSnapshotWait)
	}
}

// ListUnstorableRows returns the rows that some subscription can only take by writing them to a disk that is failing.
// A row may be listed more than once.
func (r *Registry) ListUnstorableRows(now monotonic.Time, hits Hits) []uint32 {
	if !r.config.Journal.IsFailing() {
		return nil
	}
	var rowIndexes []uint32
	for _, groupHits := range hits {
		needsDisk := func(version *FilterVersion) bool {
			return version.spec.Durable || version.subscription.outbox.MustSpill(now)
		}
		if slices.ContainsFunc(groupHits.Group.Members(), needsDisk) {
			rowIndexes = append(rowIndexes, groupHits.RowIndexes...)
		}
	}
	return rowIndexes
}
