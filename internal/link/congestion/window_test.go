package congestion

import (
	"fmt"
	"testing"
	"time"
)

const ms = time.Millisecond

// simulatedPath is a sender that always has data, followed by a token bucket and a fixed delay.
type simulatedPath struct {
	Window
	bytesPerSecond float64
	burstBytes     float64
	rtt            time.Duration

	now          time.Duration
	bucketFreeAt time.Duration // when everything sent so far will have passed the bucket
	unacked      []unackedSend
}

type unackedSend struct {
	record SendRecord
	ackAt  time.Duration
}

func (p *simulatedPath) computeTransmissionTime(bytes float64) time.Duration {
	return time.Duration(bytes / p.bytesPerSecond * float64(time.Second))
}

// runFor sends for duration, and returns the fraction of the path's rate that was used and the longest queue delay.
func (p *simulatedPath) runFor(duration time.Duration) (utilization float64, maxQueueDelay time.Duration) {
	start, ackedBytes := p.now, 0
	for p.now < start+duration {
		for p.CanSend() && p.PacingDelay(p.now) == 0 {
			size := p.FragmentSize()
			p.bucketFreeAt = max(p.bucketFreeAt, p.now-p.computeTransmissionTime(p.burstBytes)) + p.computeTransmissionTime(float64(size))
			maxQueueDelay = max(maxQueueDelay, p.bucketFreeAt-p.now)
			p.unacked = append(p.unacked, unackedSend{p.RecordSend(p.now, size), max(p.bucketFreeAt, p.now) + p.rtt})
		}
		nextSendAt := p.now + p.PacingDelay(p.now)
		if p.CanSend() && (len(p.unacked) == 0 || nextSendAt < p.unacked[0].ackAt) {
			p.now = nextSendAt
			continue
		}
		send := p.unacked[0]
		p.unacked, p.now = p.unacked[1:], max(p.now, send.ackAt)
		p.RecordAck(p.now, send.record)
		ackedBytes += send.record.Bytes()
	}
	return float64(ackedBytes) / p.bytesPerSecond / (p.now - start).Seconds(), maxQueueDelay
}

// assertSteadyState checks that the path is well used, with a short queue, for the next 20 s.
func (p *simulatedPath) assertSteadyState(t *testing.T) {
	t.Helper()
	utilization, queueDelay := p.runFor(20 * time.Second)
	limit := targetQueueDelay + max(p.rtt/2, 120*ms) + 2*p.computeTransmissionTime(minFragmentSize)
	if utilization < 0.85 || queueDelay > limit {
		t.Errorf("utilization %.2f and queue delay %v, expected at least 0.85 and at most %v", utilization, queueDelay, limit)
	}
}

// newLongPath returns a path with an RTT of 600 ms, which one small send has already measured.
func newLongPath(bytesPerSecond, burstBytes float64) *simulatedPath {
	p := &simulatedPath{bytesPerSecond: bytesPerSecond, burstBytes: burstBytes, rtt: 600 * ms, now: time.Second}
	p.RecordAck(p.rtt, p.RecordSend(0, 50))
	return p
}

func TestWindowFillsPathWithShortQueue(t *testing.T) {
	for _, rate := range []float64{8e3, 32e3, 250e3, 5e6} {
		for _, rtt := range []time.Duration{ms, 100 * ms, 600 * ms} {
			for _, burst := range []float64{0, 16e3} {
				t.Run(fmt.Sprintf("rate=%v,rtt=%v,burst=%v", rate, rtt, burst), func(t *testing.T) {
					p := &simulatedPath{bytesPerSecond: rate, rtt: rtt, burstBytes: burst}
					if _, queueDelay := p.runFor(10 * time.Second); queueDelay > time.Second+3*p.computeTransmissionTime(burst) {
						t.Errorf("queue delay during startup = %v", queueDelay)
					}
					p.assertSteadyState(t)
					isSlow := rate < slowRate
					if p.IsSlow() != isSlow || p.IsLowThroughput(p.now) != isSlow || p.IsCongested(p.now) != isSlow {
						t.Errorf("IsSlow = %v, IsLowThroughput = %v, IsCongested = %v; expected all %v",
							p.IsSlow(), p.IsLowThroughput(p.now), p.IsCongested(p.now), isSlow)
					}
					if !p.IsSaturated(p.now) {
						t.Error("IsSaturated = false, expected true")
					}
					if ratio := p.Rate() / rate; ratio < 0.8 || ratio > 1.2 {
						t.Errorf("Rate = %.0f, expected %.0f within 20%%", p.Rate(), rate)
					}
				})
			}
		}
	}
}

func TestWindowReachesMaximumOnLoopback(t *testing.T) {
	p := &simulatedPath{bytesPerSecond: 2e9, rtt: 100 * time.Microsecond}
	p.runFor(3 * ms)
	if p.Size() != maxWindowSize || p.FragmentSize() != maxFragmentSize || p.IsSlow() || p.IsSaturated(p.now) {
		t.Errorf("Size = %d, FragmentSize = %d, IsSlow = %v, IsSaturated = %v; expected both maximums and false",
			p.Size(), p.FragmentSize(), p.IsSlow(), p.IsSaturated(p.now))
	}
}

func TestWindowAdaptsToChangingPath(t *testing.T) {
	p := &simulatedPath{}
	for _, step := range []struct {
		rate float64
		rtt  time.Duration
	}{{250e3, 100 * ms}, {8e3, 100 * ms}, {5e6, 100 * ms}, {250e3, 100 * ms}, {250e3, 900 * ms}, {32e3, 20 * ms}} {
		t.Run(fmt.Sprintf("rate=%v,rtt=%v", step.rate, step.rtt), func(t *testing.T) {
			p.bytesPerSecond, p.rtt = step.rate, step.rtt
			p.runFor(2 * time.Minute)
			p.assertSteadyState(t)
			if expected := step.rate < slowRate; p.IsSlow() != expected {
				t.Errorf("IsSlow = %v, expected %v", p.IsSlow(), expected)
			}
		})
	}
}

func TestSmallSendsWithShortRTTDoNotGrowWindow(t *testing.T) {
	var w Window
	for i := range time.Duration(1000) {
		w.RecordAck(i*ms+time.Microsecond, w.RecordSend(i*ms, 200))
	}
	if w.Size() != initialWindowSize {
		t.Errorf("Size = %d, expected %d, because a shaper may have passed these sends as a burst", w.Size(), initialWindowSize)
	}
}

func TestDiscardSendFreesWindowWithoutMeasuring(t *testing.T) {
	var w Window
	send := w.RecordSend(0, 1<<20)
	if w.CanSend() {
		t.Error("CanSend = true with 1 MiB in flight")
	}
	w.DiscardSend(send)
	if !w.CanSend() || w.InFlight() != 0 || w.SmoothedRTT() != 0 {
		t.Errorf("window after DiscardSend = %+v, expected nothing in flight and no RTT", w)
	}
}

func TestWindowFillsLongPathWithinSevenRTTs(t *testing.T) {
	for _, rate := range []float64{8e3, 32e3, 150e3} {
		p := newLongPath(rate, 0)
		if _, queueDelay := p.runFor(7 * p.rtt); queueDelay > time.Second {
			t.Errorf("rate %v: queue delay during startup = %v, expected at most 1s", rate, queueDelay)
		}
		if utilization, _ := p.runFor(3 * p.rtt); utilization < 0.9 {
			t.Errorf("rate %v: utilization = %.2f, expected at least 0.9", rate, utilization)
		}
	}
}

func TestFirstPacketTrainMeasuresSlowPath(t *testing.T) {
	for _, rate := range []float64{8e3, 16e3, 32e3} {
		p := newLongPath(rate, 0)
		_, startupDelay := p.runFor(2 * p.rtt)
		utilization, laterDelay := p.runFor(4 * p.rtt)
		if queueDelay := max(startupDelay, laterDelay); utilization < 0.9 || queueDelay > 550*ms {
			t.Errorf("rate %v: utilization %.2f from the third RTT and queue delay %v, expected at least 0.9 and at most 550ms",
				rate, utilization, queueDelay)
		}
	}
}

func TestShaperBurstIsNotMistakenForRate(t *testing.T) {
	for burst := 500.0; burst < initialWindowSize; burst += 250 {
		p := newLongPath(8e3, burst)
		if _, queueDelay := p.runFor(8 * p.rtt); queueDelay > 750*ms {
			t.Errorf("burst %v: queue delay = %v, expected at most 750ms", burst, queueDelay)
		}
	}
}

func TestCongestionExpiresAfterOneStall(t *testing.T) {
	var w Window
	now := time.Second
	sendWithRTT := func(rtt time.Duration) {
		w.RecordAck(now+rtt, w.RecordSend(now, 500))
		now += rtt + 10*ms
	}
	sendWithRTT(ms)
	sendWithRTT(300 * ms)
	if !w.IsCongested(now) {
		t.Error("IsCongested = false after a stall, which is indistinguishable from a queue")
	}
	for end := now + congestionTTL; now < end; {
		sendWithRTT(ms)
	}
	if w.IsCongested(now) || w.IsSaturated(now) {
		t.Errorf("IsCongested = %v and IsSaturated = %v after congestionTTL, expected false", w.IsCongested(now), w.IsSaturated(now))
	}
}

func TestWindowIsPacedAfterIdlePeriod(t *testing.T) {
	p := &simulatedPath{bytesPerSecond: 32e3, rtt: 600 * ms}
	p.runFor(10 * time.Second)
	for _, send := range p.unacked {
		p.RecordAck(send.ackAt, send.record)
	}
	p.unacked, p.now = nil, p.now+time.Minute
	if _, queueDelay := p.runFor(p.rtt); queueDelay > 2*targetQueueDelay+50*ms || p.InFlight() < p.Size()*3/4 {
		t.Errorf("queue delay %v with %d of %d bytes in flight, expected at most 450ms and at least 3/4", queueDelay, p.InFlight(), p.Size())
	}
}
