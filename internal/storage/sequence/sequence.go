// Package sequence allocates a broker's sequence numbers.
//
// One counter numbers events, markers, outboxes, subscriptions and their versions, so any two of these can be ordered.
//
// Invariant: no number is allocated twice, even across a crash, provided that each new Limit is on disk
// before the counter reaches the previously stored Limit.
package sequence

// reservationSize is how many numbers one disk write reserves. A crash skips those that remain.
const reservationSize = 1 << 36

// Allocator hands out increasing sequence numbers.
type Allocator struct{ next, limit uint64 }

// NewAllocator returns an allocator that starts at storedLimit, the last Limit that reached the disk.
func NewAllocator(storedLimit uint64) *Allocator {
	return &Allocator{next: storedLimit, limit: storedLimit}
}

// Allocate returns the first of count consecutive new numbers.
func (a *Allocator) Allocate(count int) uint64 {
	first := a.next
	a.next += uint64(count)
	return first
}

// Peek returns the number that Allocate will return next.
func (a *Allocator) Peek() uint64 { return a.next }

// Limit returns the end of the reserved range, which the caller stores on disk.
func (a *Allocator) Limit() uint64 { return a.limit }

// NeedsReservation reports whether less than half of the reserved range remains.
func (a *Allocator) NeedsReservation() bool { return a.limit < a.next+reservationSize/2 }

// ExtendReservation raises Limit, which the caller must then sync to disk.
func (a *Allocator) ExtendReservation() { a.limit = a.next + reservationSize }

// ReleaseReservation lowers Limit to the next number, so that a clean restart skips none. Allocate must not follow.
func (a *Allocator) ReleaseReservation() { a.limit = a.next }
