package sequence

import "testing"

func TestCrashNeverRepeatsANumberAndCleanRestartSkipsNone(t *testing.T) {
	a := NewAllocator(10)
	a.ExtendReservation()
	storedLimit := a.Limit()
	if first, second := a.Allocate(3), a.Allocate(1); first != 10 || second != 13 || a.Peek() != 14 {
		t.Fatalf("Allocate = %d and %d, then Peek = %d, expected 10, 13 and 14", first, second, a.Peek())
	}
	if actual := NewAllocator(storedLimit).Allocate(1); actual < 14 {
		t.Errorf("Allocate after a crash = %d, expected at least 14", actual)
	}
	a.ReleaseReservation()
	if actual := NewAllocator(a.Limit()).Allocate(1); actual != 14 {
		t.Errorf("Allocate after a clean restart = %d, expected 14", actual)
	}
}

func TestReservationIsNeededAtTheStartAndWhenHalfIsUsed(t *testing.T) {
	a := NewAllocator(10)
	if !a.NeedsReservation() {
		t.Error("NeedsReservation = false at the start, expected true")
	}
	a.ExtendReservation()
	a.next += reservationSize / 2 // too many for Allocate where int has 32 bits
	if a.NeedsReservation() {
		t.Error("NeedsReservation = true with half remaining, expected false")
	}
	a.Allocate(1)
	if !a.NeedsReservation() {
		t.Error("NeedsReservation = false with less than half remaining, expected true")
	}
}
