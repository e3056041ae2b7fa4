package link

import (
	"sync"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
)

const (
	// cpuShareDivisor limits rowcodec to 1/cpuShareDivisor of the elapsed time.
	cpuShareDivisor = 3
	// maxCPUDebt is how far repaidAt may be ahead of the clock, which allows a burst of work.
	maxCPUDebt = 400 * time.Millisecond
)

// cpuLimiter is a leaky bucket of CPU time. It is safe for concurrent use, because links share one.
type cpuLimiter struct {
	mu sync.Mutex
	// repaidAt is when the work charged so far will be within its share of the elapsed time.
	repaidAt monotonic.Time
}

// allows reports whether more work may start at now.
func (l *cpuLimiter) allows(now monotonic.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.repaidAt-now < maxCPUDebt
}

// charge records work that began at start and took elapsed.
func (l *cpuLimiter) charge(start monotonic.Time, elapsed time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.repaidAt = max(l.repaidAt, start) + cpuShareDivisor*elapsed
}
