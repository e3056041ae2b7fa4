package keystate

import (
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Subscription is what the view needs of a local subscription. Package subscriber implements it.
type Subscription interface {
	// CurrentSpec returns the subscription's current version.
	CurrentSpec() *interest.Spec
	Outbox() *outbox.Outbox
	// HasReader reports whether a client is connected.
	HasReader() bool
	// NotifyReader must follow each addition to the outbox.
	NotifyReader()
}

// TrackerState is the progress of a subscription's initial snapshot.
type TrackerState int

// The states of a Tracker. One with --snapshot starts again at TrackerCollecting when a client attaches without a cursor.
const (
	TrackerLive       TrackerState = iota // new versions are queued as they arrive
	TrackerCollecting                     // the origins' snapshots are being merged in the view, and no keyed event is queued
	TrackerEmitting                       // the merged snapshot is being queued; a key is live once the scan has passed it
	TrackerEnded                          // the subscription has ended, but records may still list it
)

// Tracker is the view's state for one local subscription that tracks keys.
type Tracker struct {
	subscription   Subscription
	id             uint64
	hasTransitions bool

	state           TrackerState
	collectingSince monotonic.Time
	// snapshotSequence is the first sequence number of the last snapshot, and also identifies that snapshot.
	snapshotSequence uint64
	lostKeys         bool // the view evicted a key before it was emitted in the snapshot
	fetches          map[*interest.Peer]*fetch
	scanCount        int // unfinished scans

	// Scratch for one batch.
	matchIndex  int // 1 + the tracker's index among the matches of the current row, or 0
	lastAppends dispatch.LastAppendIndexes
}

// State returns the tracker's state.
func (t *Tracker) State() TrackerState { return t.state }

// CollectingSince returns when the tracker entered TrackerCollecting.
func (t *Tracker) CollectingSince() monotonic.Time { return t.collectingSince }

// IsScanning reports whether a scan for the subscription is unfinished. [Scanner.Step] reports the end of each.
func (t *Tracker) IsScanning() bool { return t.scanCount > 0 }

// HasSnapshotInProgress reports whether a snapshot is being collected or emitted, or none of it has been acknowledged.
func (t *Tracker) HasSnapshotInProgress() bool {
	return t.state != TrackerLive || t.subscription.Outbox().Position(outbox.SnapshotPriority).Acked < t.snapshotSequence
}

func (t *Tracker) isDurable() bool { return t.subscription.CurrentSpec().Durable }

// enqueueItem queues an item that is not an event.
func (t *Tracker) enqueueItem(now monotonic.Time, priority int, item *pb.Item) {
	t.subscription.Outbox().Append(now, priority, outbox.Segment{Item: item}, t.isDurable())
	t.subscription.NotifyReader()
}
