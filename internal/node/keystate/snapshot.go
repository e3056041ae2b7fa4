package keystate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// ApplySnapshotBatch merges a batch of a peer's snapshot for one subscription.
func (v *View) ApplySnapshotBatch(txn *dispatch.Transaction, t *Tracker) {
	v.isInTransaction = true
	v.mergeVersions(txn.Now(), t, readKeyedRows(txn))
	if t.isDurable() {
		txn.RequireSync()
	}
}

// ApplyCorrections merges a batch of corrections for every subscription that has one of their keys.
func (v *View) ApplyCorrections(txn *dispatch.Transaction) {
	v.isInTransaction = true
	var trackers []*Tracker
	versionsByTracker := map[*Tracker][]*keyed.Event{}
	for _, version := range readKeyedRows(txn) {
		if !v.isTypeTracked(version.Type) {
			continue
		}
		r, _ := v.table.put(txn.Now(), version)
		for _, d := range r.metadata.deliveries {
			if versionsByTracker[d.tracker] == nil && d.tracker.state != TrackerEnded {
				trackers = append(trackers, d.tracker)
			}
			versionsByTracker[d.tracker] = append(versionsByTracker[d.tracker], version)
		}
	}
	for _, t := range trackers {
		v.mergeVersions(txn.Now(), t, versionsByTracker[t])
		if t.isDurable() {
			txn.RequireSync()
		}
	}
}

func readKeyedRows(txn *dispatch.Transaction) (versions []*keyed.Event) {
	storage := make([]keyed.Event, len(txn.RowIndexes()))
	for i, rowIndex := range txn.RowIndexes() {
		if txn.ReadKeyed(rowIndex, &storage[i]) {
			versions = append(versions, &storage[i])
		}
	}
	return versions
}

// mergeVersions puts versions that are not live events in the view, and brings one subscription up to date with their records.
func (v *View) mergeVersions(now monotonic.Time, t *Tracker, versions []*keyed.Event) {
	var changed []*viewRecord
	isCollecting := t.state == TrackerCollecting
	for _, version := range versions {
		r, _ := v.table.put(now, version)
		i, isVisible := findDelivery(r, t)
		switch {
		case isVisible && !isCollecting && r.isVersion(r.metadata.deliveries[i].version):
			// The subscription has this event. It takes the higher sequence number, so that no version in between can follow.
			r.metadata.deliveries[i].version = r.Version
		case !r.IsTombstone && v.isMatch(t.subscription.CurrentSpec(), r):
			if isCollecting || isVisible && r.metadata.deliveries[i].isWithheld() {
				recordDelivery(r, t, r.Version)
			} else {
				changed = append(changed, r)
			}
		case isVisible && (r.IsTombstone || t.hasTransitions):
			enqueueLeft(now, r.metadata.deliveries[i], r, GetLeftReason(&r.Event))
			removeDelivery(r, i)
		}
	}
	v.enqueueRecords(now, t, changed, func(r *viewRecord) int { return int(r.Priority) })
}

// GetLeftReason returns why a version that a subscription does not match removes its key.
func GetLeftReason(version *keyed.Event) string {
	if version.IsTombstone {
		return LeftDeleted
	}
	return LeftMoved
}

// EmitSnapshot ends the collection, and starts to queue the collected keys and then a SnapshotEnd item.
// That item names the peers that have not responded.
func (v *View) EmitSnapshot(now monotonic.Time, t *Tracker) {
	end := new(pb.SnapshotEnd)
	for _, peer := range v.config.Interest.Peers() {
		if t.fetches[peer] != nil && !peer.IsForgotten() {
			end.Unreached = append(end.Unreached, peer.Name())
		}
	}
	// The new snapshotSequence keeps each collected key withheld until the scan reaches it.
	t.state, t.snapshotSequence = TrackerEmitting, v.config.Sequences.Peek()
	emit := func(now monotonic.Time, records []*viewRecord) { v.emitWithheld(now, t, records) }
	finish := func(now monotonic.Time) {
		t.state = TrackerLive
		if t.lostKeys {
			t.lostKeys = false
			t.enqueueItem(now, outbox.SnapshotPriority, &pb.Item{Kind: &pb.Item_Gap{Gap: &pb.Gap{Reason: outbox.ReasonOverflow, Broker: v.config.BrokerName}}})
		}
		t.enqueueItem(now, outbox.SnapshotPriority, &pb.Item{Kind: &pb.Item_SnapshotEnd{SnapshotEnd: end}})
	}
	v.config.Scanner.start(now, scan{tracker: t, step: newStepFunc(v.config.Scanner, v.table, emit, finish)})
}

// emitWithheld queues those of the records that are withheld from the subscription and still match it.
func (v *View) emitWithheld(now monotonic.Time, t *Tracker, records []*viewRecord) {
	var matching []*viewRecord
	for _, r := range records {
		i, isVisible := findDelivery(r, t)
		if !isVisible || !r.metadata.deliveries[i].isWithheld() {
			continue
		}
		if !r.IsTombstone && !r.IsExpired(now) && v.isMatch(t.subscription.CurrentSpec(), r) {
			matching = append(matching, r)
		} else {
			removeDelivery(r, i)
		}
	}
	v.enqueueRecords(now, t, matching, func(*viewRecord) int { return outbox.SnapshotPriority })
}

// enqueueRecords appends records to a subscription's outbox as snapshot events, each at the priority that getPriority returns.
func (v *View) enqueueRecords(now monotonic.Time, t *Tracker, records []*viewRecord, getPriority func(*viewRecord) int) {
	spec, target := t.subscription.CurrentSpec(), t.subscription.Outbox()
	for _, r := range records {
		recordDelivery(r, t, r.Version).snapshotSequence = t.snapshotSequence
		target.DiscardSlot(r.ID)
	}
	slices.SortStableFunc(records, func(a, b *viewRecord) int { // records with the same origin and publisher can share a batch
		return cmp.Or(getPriority(a)-getPriority(b), strings.Compare(a.Origin, b.Origin), strings.Compare(a.Publisher, b.Publisher))
	})
	for len(records) > 0 {
		priority := getPriority(records[0])
		var events []*keyed.Event
		var scores []float64
		for ; len(records) > 0 && getPriority(records[0]) == priority; records = records[1:] {
			score, _ := spec.ScoreRow(records[0].Shape, records[0].Row, &v.scratch)
			events, scores = append(events, &records[0].Event), append(scores, score)
		}
		v.config.Pool.BuildBatches(now, events, func(batch *outbox.Batch, firstIndex int) {
			batch.SnapshotFor, batch.Rows = t.id, preEncodeRows(batch.Rows)
			segment := outbox.Segment{Batch: batch, RowIndexes: batch.Rows.All(), Scores: scores[firstIndex : firstIndex+batch.Rows.Len()]}
			target.Append(now, priority, segment, spec.Durable)
		})
		t.subscription.NotifyReader()
	}
}

// preEncodeRows returns the same rows, backed by their stored encoding so that spilling them needs no copy.
// One write spills many steps of a large snapshot, and encoding all of those then would block the broker.
func preEncodeRows(rows *event.Rows) *event.Rows {
	encoded := new(event.Encoder).AppendRows(make([]byte, 0, rows.Size()+4*rows.Len()), rows, rows.All())
	if decoded, err := new(event.Decoder).Decode(encoded); err == nil {
		return decoded
	}
	return rows
}
