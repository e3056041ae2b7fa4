package keystate

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
)

// Scanner runs incremental scans of the cache and the view, one at a time in the order in which they were started.
type Scanner struct {
	stepBytes int64
	scans     []scan
}

// scan is one pass over a table. At most one of tracker and peer is set; a scan with neither removes ended trackers from the view.
type scan struct {
	tracker        *Tracker       // the local subscription whose Ready waits for the scan
	peer           *interest.Peer // the peer that requested a snapshot
	subscriptionID uint64         // that peer's subscription
	step           stepFunc
}

// stepFunc processes the next records of a scan, and reports whether they were the last.
type stepFunc func(now monotonic.Time) (isDone bool)

// NewScanner returns a scanner that visits about stepBytes of records in each step.
func NewScanner(stepBytes int64) *Scanner { return &Scanner{stepBytes: stepBytes} }

// newStepFunc starts a pass over t. Each step passes some records to visit, and the last one then calls finish, unless that is nil.
func newStepFunc[M any](s *Scanner, t *table[M], visit func(monotonic.Time, []*record[M]), finish func(monotonic.Time)) stepFunc {
	position := t.newCursor()
	var records []*record[M]
	return func(now monotonic.Time) bool {
		records = position.appendNext(records[:0], s.stepBytes)
		visit(now, records)
		if position.isDone() && finish != nil {
			finish(now)
		}
		return position.isDone()
	}
}

// start queues a scan. If no other is ahead it runs the first step at once, which completes a small table.
func (s *Scanner) start(now monotonic.Time, next scan) {
	if len(s.scans) == 0 && next.step(now) {
		return
	}
	s.scans = append(s.scans, next)
	if next.tracker != nil {
		next.tracker.scanCount++
	}
}

// HasWork reports whether a scan is unfinished.
func (s *Scanner) HasWork() bool { return len(s.scans) > 0 }

// Step runs one step of the oldest scan. If that completes a scan for a local subscription, it returns the subscription's id, and otherwise 0.
func (s *Scanner) Step(now monotonic.Time) (subscriptionID uint64) {
	if len(s.scans) == 0 || !s.scans[0].step(now) {
		return 0
	}
	tracker := s.scans[0].tracker
	s.scans[0] = scan{}
	s.scans = s.scans[1:]
	if tracker == nil {
		return 0
	}
	tracker.scanCount--
	return tracker.id
}

// CancelAll abandons every scan.
func (s *Scanner) CancelAll() { s.scans = nil }

func (s *Scanner) cancel(shouldCancel func(scan) bool) {
	s.scans = slices.DeleteFunc(s.scans, shouldCancel)
}
