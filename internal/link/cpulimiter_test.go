package link

import (
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
)

// newSteppingClock returns a CPUClock by which every encoding takes step.
func newSteppingClock(step time.Duration) func() time.Duration {
	var now time.Duration
	return func() time.Duration {
		now += step
		return now
	}
}

func TestRowcodecOfOneLinkIsLimitedToShareOfOneCore(t *testing.T) {
	const encodingTime = 10 * time.Millisecond
	encoder := rowEncoder{endpoint: NewEndpoint(Config{CPUClock: newSteppingClock(encodingTime), CoreCount: 8})}
	packet := newPayloadPacket(0, 1, nil)
	var cpuTime time.Duration
	for now := monotonic.Time(0); now < time.Minute; now += time.Millisecond {
		if encoder.canUseRowcodec(now, 0) {
			encoder.appendRowcodec(nil, now, 0, &packet)
			cpuTime += encodingTime
			now += encodingTime
		}
		clear(encoder.selector.samples[:]) // only the CPU limit is under test
	}
	if expected := time.Minute / cpuShareDivisor; cpuTime < expected || cpuTime > expected+maxCPUDebt {
		t.Errorf("CPU time in one minute = %v, expected %v", cpuTime, expected)
	}
}

func TestRowcodecOfAllLinksIsLimitedToShareOfAllCores(t *testing.T) {
	const coreCount, encodingTime, duration = 2, 100 * time.Millisecond, 20 * time.Second
	endpoint := NewEndpoint(Config{CPUClock: newSteppingClock(encodingTime), CoreCount: coreCount})
	encoders, packet := make([]rowEncoder, 4*coreCount), newPayloadPacket(0, 1, nil)
	var cpuTime time.Duration
	for now := monotonic.Time(0); now < duration; now += encodingTime {
		for i := range encoders {
			encoders[i].endpoint = endpoint
			if encoders[i].canUseRowcodec(now, 0) {
				encoders[i].appendRowcodec(nil, now, 0, &packet)
				cpuTime += encodingTime
			}
		}
	}
	if actual, expected := cpuTime/coreCount, duration/cpuShareDivisor; actual < expected-encodingTime || actual > expected+maxCPUDebt {
		t.Errorf("CPU time per core in %v = %v, expected %v", duration, actual, expected)
	}
}
