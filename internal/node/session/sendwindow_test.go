package session

import "testing"

func TestLinkCapacityIsCapped(t *testing.T) {
	w := sendWindow{linkCapacity: 100 << 20}
	if w.size() > maxLinkCapacity || w.maxPacketSize() > maxCapacityPacketSize {
		t.Errorf("size = %d and maxPacketSize = %d, expected at most %d and %d", w.size(), w.maxPacketSize(), maxLinkCapacity, maxCapacityPacketSize)
	}
}

func TestLinkCapacityWidensTheWindowOnlyWhileItIsSet(t *testing.T) {
	var s Session
	initialSize, initialPacketSize := s.WindowSize(), s.MaxPacketSize()
	capacity := 20 * initialSize
	s.window.linkCapacity = capacity
	for sequence := uint64(1); s.CanSend(0); sequence++ {
		s.window.recordSend(0, 0, sequence, s.MaxPacketSize())
	}
	if sent := s.BytesInFlight(0); sent < capacity || sent >= capacity+s.MaxPacketSize() || s.MaxPacketSize() <= initialPacketSize {
		t.Errorf("sent %d bytes in packets of %d, expected about %d in packets above %d", sent, s.MaxPacketSize(), capacity, initialPacketSize)
	}
	s.window.linkCapacity = 0
	if s.WindowSize() != initialSize || s.MaxPacketSize() != initialPacketSize || !s.CanSend(1) {
		t.Errorf("WindowSize = %d, MaxPacketSize = %d and CanSend at a higher priority = %t, expected %d, %d and true",
			s.WindowSize(), s.MaxPacketSize(), s.CanSend(1), initialSize, initialPacketSize)
	}
}
