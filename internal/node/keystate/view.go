package keystate

import (
	"cmp"
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// The reasons for which a key leaves a subscription, as subscribers see them.
const (
	LeftMoved   = "moved"   // its new version does not match
	LeftExpired = "expired" // its version expired or was evicted
	LeftDeleted = "deleted"
	LeftFilter  = "filter" // the subscription's filter changed
)

// View holds the newest version of each key that has arrived while a local subscription tracks its type. It is not stored on disk.
type View struct {
	config   Config
	cache    *Cache
	table    *table[viewMetadata]
	trackers map[*Tracker]struct{}

	// While a transaction is open, evictions are deferred, because their Left items must follow the batch's rows.
	isInTransaction bool
	evicted         []*viewRecord

	matches [][]rowMatch // scratch: the trackers that match each row of the current batch
	scratch event.Event
}

type viewRecord = record[viewMetadata]

type viewMetadata struct {
	// liveVersion is the newest version that arrived as a live event. The record is newer if a snapshot brought a later one.
	liveVersion keyed.Version
	deliveries  []delivery // by ascending tracker id
}

// delivery records that a key is visible to a subscription, and at which version.
type delivery struct {
	tracker          *Tracker
	version          keyed.Version
	snapshotSequence uint64 // the tracker's when the key was last emitted
}

// isWithheld reports whether nothing about the key may be queued now, because the subscription
// has ended or has yet to get the key in its snapshot.
func (d delivery) isWithheld() bool {
	t := d.tracker
	return t.state == TrackerCollecting || t.state == TrackerEnded || d.snapshotSequence != t.snapshotSequence
}

// NewView returns an empty view. cache supplies the keys that were published at this broker.
func NewView(config Config, cache *Cache) *View {
	v := &View{config: config, cache: cache, trackers: map[*Tracker]struct{}{}}
	v.resetTable()
	return v
}

func (v *View) resetTable() {
	v.table = newTable(v.config.MemoryLimit, v.config.Retention, v.handleRemoval)
}

// AddTracker starts to track keys for a subscription. With hasTransitions, it gets a Left item for each key
// that stops matching; otherwise only for deleted keys.
func (v *View) AddTracker(subscription Subscription, hasTransitions bool) *Tracker {
	t := &Tracker{subscription: subscription, id: subscription.CurrentSpec().Id, hasTransitions: hasTransitions}
	v.trackers[t] = struct{}{}
	return t
}

// RemoveTracker ends a tracker. The records that list it are cleaned up by a later scan.
func (v *View) RemoveTracker(t *Tracker) {
	t.state = TrackerEnded
	delete(v.trackers, t)
	scanner := v.config.Scanner
	if len(v.trackers) == 0 {
		scanner.cancel(func(s scan) bool { return s.peer == nil })
		v.resetTable()
		return
	}
	scanner.cancel(func(s scan) bool { return s.tracker == t })
	// A cleanup scan that has not begun serves all ended trackers, so these scans cannot accumulate ahead of snapshots.
	for i, s := range scanner.scans {
		if i > 0 && s.tracker == nil && s.peer == nil {
			return
		}
	}
	var step stepFunc
	scanner.start(0, scan{step: func(now monotonic.Time) bool {
		if step == nil { // the cursor is created only now, so that it covers the records added while the scan was queued
			step = newStepFunc(scanner, v.table, removeEndedDeliveries, nil)
		}
		return step(now)
	}})
}

func removeEndedDeliveries(_ monotonic.Time, records []*viewRecord) {
	for _, r := range records {
		r.metadata.deliveries = slices.DeleteFunc(r.metadata.deliveries, func(d delivery) bool { return d.tracker.state == TrackerEnded })
	}
}

// HasTrackers reports whether any subscription tracks keys.
func (v *View) HasTrackers() bool { return len(v.trackers) > 0 }

func (v *View) isTypeTracked(eventType string) bool {
	for t := range v.trackers {
		if t.subscription.CurrentSpec().SelectsType(eventType) {
			return true
		}
	}
	return false
}

// Tick removes the expired records.
func (v *View) Tick(now monotonic.Time) { v.table.sweep(now) }

// FinishTransaction must follow the commit of each transaction that was passed to the view.
func (v *View) FinishTransaction(now monotonic.Time) {
	v.isInTransaction = false
	for _, r := range v.evicted {
		v.handleRemoval(now, r, true)
	}
	v.evicted = nil
}

func (v *View) handleRemoval(now monotonic.Time, r *viewRecord, wasEvicted bool) {
	if v.isInTransaction {
		v.evicted = append(v.evicted, r)
		return
	}
	for _, d := range r.metadata.deliveries {
		if wasEvicted && d.isWithheld() {
			d.tracker.lostKeys = true
		}
		enqueueLeft(now, d, r, LeftExpired)
	}
}

// HandleFilterChange removes the keys that a subscription's new filter does not match, if it has transitions.
func (v *View) HandleFilterChange(now monotonic.Time, t *Tracker) {
	if !t.hasTransitions {
		return
	}
	removeUnmatched := func(now monotonic.Time, records []*viewRecord) {
		for _, r := range records {
			if i, isVisible := findDelivery(r, t); isVisible && !v.isMatch(t.subscription.CurrentSpec(), r) {
				enqueueLeft(now, r.metadata.deliveries[i], r, LeftFilter)
				removeDelivery(r, i)
			}
		}
	}
	v.config.Scanner.start(now, scan{tracker: t, step: newStepFunc(v.config.Scanner, v.table, removeUnmatched, nil)})
}

func (v *View) isMatch(spec *interest.Spec, r *viewRecord) bool {
	_, isMatch := spec.ScoreRow(r.Shape, r.Row, &v.scratch)
	return isMatch
}

// enqueueLeft queues the item that says that a key has left a subscription, unless the key is withheld.
func enqueueLeft(now monotonic.Time, d delivery, r *viewRecord, reason string) {
	if d.isWithheld() {
		return
	}
	d.tracker.subscription.Outbox().DiscardSlot(r.ID)
	d.tracker.enqueueItem(now, int(r.Priority), &pb.Item{Kind: &pb.Item_Left{Left: &pb.Left{Type: r.Type, Key: r.Key, Reason: reason}}})
}

// findDelivery returns the index of a tracker in a record's deliveries, or where to insert it.
func findDelivery(r *viewRecord, t *Tracker) (index int, exists bool) {
	return slices.BinarySearchFunc(r.metadata.deliveries, t.id, func(d delivery, id uint64) int { return cmp.Compare(d.tracker.id, id) })
}

// recordDelivery records that a subscription has a version of a record's key.
func recordDelivery(r *viewRecord, t *Tracker, version keyed.Version) *delivery {
	i, exists := findDelivery(r, t)
	if !exists {
		r.metadata.deliveries = slices.Insert(r.metadata.deliveries, i, delivery{tracker: t, snapshotSequence: t.snapshotSequence})
	}
	r.metadata.deliveries[i].version = version
	return &r.metadata.deliveries[i]
}

func removeDelivery(r *viewRecord, index int) {
	r.metadata.deliveries = slices.Delete(r.metadata.deliveries, index, index+1)
}
