// Package congestion is a delay-based congestion controller. It decides how many bytes a sender may have
// in flight from the timing of acknowledgements alone. It has no clock and does no I/O.
//
// A path is the network between one sender and one receiver. A send is any unit of data that is
// acknowledged as a whole. Its queue delay is its round-trip time (RTT) minus the path's minimum RTT.
//
// Invariant: a sender that sends only while [Window.CanSend] is true and [Window.PacingDelay] is 0 keeps
// the path busy, with a queue delay of about 200 ms. All other data waits at the sender, where an
// event of higher priority can still be sent first.
package congestion

import "time"

// Queue delays.
const (
	targetQueueDelay = 200 * time.Millisecond
	// A send with less than emptyQueueDelay met no queue.
	emptyQueueDelay = targetQueueDelay / 8
	// A send with more than bottleneckQueueDelay was limited by the path, not by the sender.
	bottleneckQueueDelay = targetQueueDelay / 3
	// maxPacingLead is how far a sender may run ahead of an even pace.
	maxPacingLead = targetQueueDelay / 2
)

// Sizes of the window and of fragments.
const (
	minWindowSize     = 2 << 10
	initialWindowSize = 4 << 10
	maxWindowSize     = 4 << 20
	// maxTrainGrowth limits the factor by which the rate of a packet train enlarges the window.
	maxTrainGrowth = 8

	minFragmentSize = 1 << 10
	maxFragmentSize = 256 << 10
	// fragmentDuration is the time in which the path should transmit one fragment.
	fragmentDuration = 80 * time.Millisecond
)

// Classification of the path. Rates are in bytes per second.
const (
	// maxShaperBurst is how many bytes a traffic shaper may pass at full speed before it limits the rate.
	// Only the quick delivery of more than that proves that a path is fast.
	maxShaperBurst = 64 << 10
	// slowRate separates slow paths from fast ones.
	slowRate = 1 << 20
	// saturationRate is the rate below which compressing data is quicker than waiting for the path.
	saturationRate = 8 << 20
	// maxLocalRTT is the longest RTT at which the window grows too quickly to limit a sender.
	maxLocalRTT = 5 * time.Millisecond
	// highThroughputTTL is how long a measurement above slowRate stays valid.
	highThroughputTTL = 10 * time.Second
	// congestionTTL is how long a path counts as congested or saturated after it last queued.
	congestionTTL = 30 * time.Second
)

// Measurement of the minimum RTT.
const (
	// maxProbeSize is the size of a send whose transmission time is negligible.
	maxProbeSize = 256
	// While data is always in flight, a change in propagation delay cannot be distinguished from a
	// change in queue delay. So a busy window lets the path drain after drainInterval plus
	// drainIntervalRTTs minimum RTTs, which costs under 3% of the throughput.
	drainInterval     = 10 * time.Second
	drainIntervalRTTs = 80
	// maxMinRTTIncrease limits how far minRTT may rise above lowestRTT. Without it, senders that share
	// a queue would take each other's queue delay for propagation delay, and grow without bound.
	maxMinRTTIncrease = time.Second
)

// Window is the congestion window of one path. The zero value is ready to use. It is not
// safe for concurrent use.
type Window struct {
	size           int // 0 until the first acknowledgement
	inFlight       int
	deliveredBytes int64

	lowestRTT   time.Duration // of all sends
	minRTT      time.Duration // since the last probe
	smoothedRTT time.Duration

	rate                float64 // in bytes per second
	isSlow              bool
	lastQueuedAt        time.Duration // when a send last exceeded bottleneckQueueDelay
	highThroughputUntil time.Duration
	saturatedUntil      time.Duration

	isDraining  bool          // no sends are allowed until nothing is in flight
	lastEmptyAt time.Duration // when a send last found nothing in flight

	// pacedUntil is when everything sent so far would have left, at a pace of one window per minimum RTT.
	pacedUntil      time.Duration
	train           packetTrain
	hasGrownByTrain bool
}

// SendRecord describes one send. Pass it exactly once to [Window.RecordAck] or [Window.DiscardSend].
type SendRecord struct {
	sentAt         time.Duration
	deliveredBytes int64 // the window's count at sentAt
	bytes          int
	isProbe        bool // its RTT replaces minRTT, even if it is longer
	filledWindow   bool
}

// Bytes returns the size of the send.
func (r SendRecord) Bytes() int { return r.bytes }

// RecordSend records a send of the given number of bytes at now.
func (w *Window) RecordSend(now time.Duration, bytes int) SendRecord {
	send := SendRecord{sentAt: now, deliveredBytes: w.deliveredBytes, bytes: bytes, filledWindow: w.inFlight+bytes >= w.Size()}
	if w.inFlight == 0 {
		send.isProbe = bytes <= maxProbeSize && !w.isDraining || bytes <= minWindowSize && w.size == minWindowSize
		w.isDraining = false
		w.lastEmptyAt = now
	}
	if w.isSlow {
		windowFraction := min(float64(bytes)/float64(w.Size()), 1)
		w.pacedUntil = max(w.pacedUntil, now) + time.Duration(windowFraction*float64(w.minRTT))
	}
	w.inFlight += bytes
	return send
}

// DiscardSend removes send from the bytes in flight without measuring it.
// Use it for a send that was lost or retransmitted.
func (w *Window) DiscardSend(send SendRecord) { w.inFlight -= send.bytes }

// RecordAck records that send was acknowledged at now. Sends may be acknowledged in any order.
func (w *Window) RecordAck(now time.Duration, send SendRecord) {
	w.inFlight -= send.bytes
	w.deliveredBytes += int64(send.bytes)
	rtt := max(now-send.sentAt, time.Microsecond)
	w.updateRTT(rtt, send.isProbe)
	if w.inFlight > 0 && now-w.lastEmptyAt > drainInterval+drainIntervalRTTs*w.minRTT {
		w.isDraining = true
	}

	delivered := float64(w.deliveredBytes - send.deliveredBytes)
	w.classifyPath(now, delivered, rtt, send.filledWindow)
	sizeLimit := w.Size()
	w.updateSize(now, delivered, rtt)

	// A burst on an idle path queues although few bytes were delivered, which would shrink the window.
	// Its packet train shows the real rate. Acknowledgements may arrive in bursts and overstate
	// that rate, so only the first train may enlarge the window; later ones only prevent shrinking.
	if rate := w.train.recordAck(now, send, rtt-w.minRTT); rate > 0 {
		if !w.hasGrownByTrain {
			sizeLimit = min(maxTrainGrowth*sizeLimit, maxWindowSize)
			w.hasGrownByTrain = true
		}
		w.size = max(w.size, int(min(rate*(w.minRTT+targetQueueDelay).Seconds(), float64(sizeLimit))))
	}
}

func (w *Window) updateRTT(rtt time.Duration, isProbe bool) {
	if w.lowestRTT == 0 {
		w.lowestRTT, w.minRTT, w.smoothedRTT = rtt, rtt, rtt
	}
	w.lowestRTT = min(w.lowestRTT, rtt)
	if rtt < w.minRTT || isProbe {
		w.minRTT = min(rtt, w.lowestRTT+maxMinRTTIncrease)
	}
	w.smoothedRTT += (rtt - w.smoothedRTT) / 8
}

// classifyPath updates the rate estimate and the Is predicates, given that the path delivered
// that many bytes during the rtt of one send.
func (w *Window) classifyPath(now time.Duration, delivered float64, rtt time.Duration, filledWindow bool) {
	rate, isPathLimited := delivered/rtt.Seconds(), rtt-w.minRTT > bottleneckQueueDelay
	if isPathLimited {
		w.rate = min((3*w.rate+rate)/4, 2*rate)
		w.isSlow = w.isSlow || rate < slowRate
		w.lastQueuedAt = now
	} else {
		w.rate = max(w.rate, rate)
	}
	exceedsBurst := delivered > maxShaperBurst
	if exceedsBurst && rate > 2*slowRate {
		w.isSlow = false
	}
	if exceedsBurst && rate > slowRate {
		w.highThroughputUntil = now + highThroughputTTL
	}
	switch {
	case rate < saturationRate && (isPathLimited || filledWindow && w.minRTT > maxLocalRTT):
		w.saturatedUntil = now + congestionTTL
	case exceedsBurst && rate > 2*saturationRate:
		w.saturatedUntil = 0
	}
}

// updateSize scales delivered, the bytes that the path delivered in rtt, to the bytes that
// it would deliver in minRTT + targetQueueDelay.
func (w *Window) updateSize(now time.Duration, delivered float64, rtt time.Duration) {
	gain := float64(w.minRTT+targetQueueDelay) / float64(rtt)
	if gain < 1 {
		w.size = min(max(int(delivered*gain), minWindowSize), maxWindowSize)
		return
	}
	// Without a queue the window at least doubles, since on a long path a gain near 1 would take too many RTTs.
	hasQueue := rtt-w.minRTT >= min(max(emptyQueueDelay, w.minRTT/8), bottleneckQueueDelay)
	// Doubling just after the queue emptied would add a whole RTT of queue delay.
	hadQueueRecently := w.isSlow && now < w.lastQueuedAt+2*w.minRTT
	switch {
	case hasQueue || hadQueueRecently:
		gain = min(gain, 2)
	case delivered > maxShaperBurst:
		gain = min(max(gain, 2), 8)
	default:
		gain = 2
	}
	w.size = max(w.Size(), int(min(delivered*gain, maxWindowSize)))
}

// Size returns how many bytes may be in flight.
func (w *Window) Size() int {
	if w.size == 0 {
		return initialWindowSize
	}
	return w.size
}

// InFlight returns the bytes that are sent but neither acknowledged nor discarded.
func (w *Window) InFlight() int { return w.inFlight }

// CanSend reports whether another fragment may be sent, even if it would exceed Size.
// It is always true while nothing is in flight.
func (w *Window) CanSend() bool {
	return w.inFlight == 0 || w.inFlight < w.Size() && !w.isDraining
}

// PacingDelay returns how long after now the next fragment should wait. On a slow path with a long RTT,
// most of a window should be propagating; sent as one burst, it would queue instead.
func (w *Window) PacingDelay(now time.Duration) time.Duration {
	return max(w.pacedUntil-now-maxPacingLead, 0)
}

// FragmentSize returns how many bytes to send at once, so that a high-priority send does not wait long behind them.
func (w *Window) FragmentSize() int {
	return max(int(min(w.rate*fragmentDuration.Seconds(), float64(w.Size()/2), maxFragmentSize)), minFragmentSize)
}

// SmoothedRTT returns the moving average of the RTT, including queue delay, or 0 if it is unknown.
func (w *Window) SmoothedRTT() time.Duration { return w.smoothedRTT }

// MinRTT returns the RTT without queue delay, or 0 if it is unknown.
func (w *Window) MinRTT() time.Duration { return w.minRTT }

// Rate returns the measured delivery rate in bytes per second. It underestimates the path's
// capacity until the sender has filled the path.
func (w *Window) Rate() float64 { return w.rate }

// IsSlow reports whether the path has queued at under 1 MB/s, and has not delivered 2 MB/s since.
func (w *Window) IsSlow() bool { return w.isSlow }

// IsLowThroughput reports whether the path has not delivered 1 MB/s in the last 10 s.
// Unlike IsSlow, it is not affected by a short stall at one end of a fast path.
func (w *Window) IsLowThroughput(now time.Duration) bool { return now >= w.highThroughputUntil }

// IsCongested reports whether the path is slow and has queued in the last 30 s. After one stall,
// IsSlow stays true for as long as a fast path is lightly used, but IsCongested does not.
func (w *Window) IsCongested(now time.Duration) bool {
	return w.isSlow && now < w.lastQueuedAt+congestionTTL
}

// IsSaturated reports whether the path has limited its sender to under 8 MB/s in the last 30 s,
// and has not delivered 16 MB/s since.
func (w *Window) IsSaturated(now time.Duration) bool { return now < w.saturatedUntil }
