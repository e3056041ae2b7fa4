package broker

import (
	"slices"
	"sync"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link/congestion"
)

// pacer applies a congestion window to a packed subscription. The client acknowledges a response immediately only if
// the response requests that, and otherwise on a timer. The pacer groups small responses into about one fragment, records
// each group in the window as one send, and requests an acknowledgement on the group's last response.
type pacer struct {
	mu              sync.Mutex
	window          congestion.Window
	responseCount   uint64
	unrecordedBytes int // size of the current group, which is not yet recorded in the window
	unacknowledged  []pacedResponse
}

type pacedResponse struct {
	ordinal uint64 // 1 for the stream's first response
	record  congestion.SendRecord
}

// getAllowance returns how many bytes may be sent now. If that is 0 only because of pacing, it also returns how long to wait.
func (p *pacer) getAllowance(now monotonic.Time) (maxBytes int, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.window.CanSend() {
		return 0, 0
	}
	if delay = p.window.PacingDelay(now); delay > 0 {
		return 0, delay
	}
	return p.window.FragmentSize(), 0
}

// recordResponse counts a response of size bytes, and reports whether it must ask for an acknowledgement.
func (p *pacer) recordResponse(now monotonic.Time, size int) (needsAck bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.responseCount++
	p.unrecordedBytes += size
	if p.unrecordedBytes < p.window.FragmentSize()*3/4 {
		return false
	}
	p.unacknowledged = append(p.unacknowledged, pacedResponse{p.responseCount, p.window.RecordSend(now, p.unrecordedBytes)})
	p.unrecordedBytes = 0
	return true
}

// recordRead records that the client has read readCount responses in total, and reports whether that opened the window.
func (p *pacer) recordRead(now monotonic.Time, readCount uint64) (windowOpened bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasOpen, ackedCount := p.window.CanSend(), 0
	for ; ackedCount < len(p.unacknowledged) && p.unacknowledged[ackedCount].ordinal <= readCount; ackedCount++ {
		p.window.RecordAck(now, p.unacknowledged[ackedCount].record)
	}
	p.unacknowledged = slices.Delete(p.unacknowledged, 0, ackedCount)
	if readCount >= p.responseCount {
		p.unrecordedBytes = 0
	}
	return !wasOpen && p.window.CanSend()
}
