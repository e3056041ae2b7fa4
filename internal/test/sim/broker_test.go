package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
)

// brokerOptions is the part of a broker's configuration that scenarios vary. A zero field selects the default.
type brokerOptions struct {
	site    string
	noRelay bool
	// radio selects the timers of --profile radio, in the node and in its links.
	radio bool
	// disableCompression saves the megabytes of zstd state that each slow link needs.
	disableCompression bool
	// joining retains events for brokers that are not known yet, as --join does.
	joining bool
	// scanStepBytes is how much keyed state one step of a snapshot scans.
	scanStepBytes int64
	// memoryBytes and diskBytes limit all outboxes together.
	memoryBytes, diskBytes int64
}

// broker simulates a broker process: it does for one node what package broker does.
// Its calls on the node are in node_test.go.
type broker struct {
	*cluster
	name    string
	options brokerOptions
	nodeState
	linkState
	sockets []*socket // those that are open or closing

	incarnation int // incremented whenever the process ends
	startedAt   time.Duration
	clockOffset time.Duration // of the wall clock
	stopping    bool          // a graceful shutdown is in progress
	poweredOff  bool          // the broker is down, and its host does not reset the connections that reach it

	disk     *memdisk.Disk
	diskFull bool
	writing  bool // a write is scheduled or in progress
	// extraWriteDelay is added to the duration of each write.
	extraWriteDelay time.Duration
	// readDelay is how long each Get or Scan takes, in addition to a few milliseconds for the whole read.
	readDelay time.Duration

	frameBytesSent, frameBytesReceived int

	// Facts for the model.
	hasCrashed bool
	// wipedUnseenAt is when each other broker's disk was last wiped while this broker had no durable record of that broker.
	wipedUnseenAt map[*broker]time.Duration
}

func (b *broker) wallTime() time.Time { return time.Unix(1.8e9, 0).Add(b.now + b.clockOffset) }

// scheduleInProcess runs f after delay, unless the broker's current incarnation has ended by then.
func (b *broker) scheduleInProcess(delay time.Duration, f func()) {
	incarnation := b.incarnation
	b.schedule(delay, func() {
		if b.incarnation == incarnation {
			f()
		}
	})
}

// start begins a new incarnation on the broker's disk.
func (b *broker) start() {
	b.logf("%s starts", b.name)
	b.startedAt, b.diskFull, b.poweredOff = b.now, false, false
	b.openLinks()
	b.openNode()
	b.scheduleInProcess(tickInterval, b.runTickLoop)
	if !b.gossipDisabled {
		b.scheduleInProcess(b.randomDuration(500*time.Millisecond), b.runGossipLoop)
	}
}

// delayReportInterval is how often the node is told which flows are delayed on the links. It is a multiple of tickInterval.
const delayReportInterval = 3 * tickInterval

func (b *broker) runTickLoop() {
	if (b.now-b.startedAt)%delayReportInterval == 0 {
		for _, flow := range b.listDelayedFlows() {
			b.reportDelayedFlow(flow)
		}
	}
	b.tickNode()
	b.scheduleInProcess(tickInterval, b.runTickLoop)
}

// runGossipLoop stands in for memberlist: it reports the other brokers to the node at random intervals.
// It sends nothing on the medium.
func (b *broker) runGossipLoop() {
	joined := false
	for _, other := range b.brokers {
		alive := other != b && b.canProbe(other)
		joined = joined || alive
		b.reportMember(other, alive)
	}
	if joined {
		b.reportJoined()
	}
	b.scheduleInProcess(b.randomDuration(3*time.Second), b.runGossipLoop)
}

// canProbe reports whether a gossip probe of target would succeed, directly or through one other broker.
func (b *broker) canProbe(target *broker) bool {
	for _, relay := range b.brokers {
		if b.canExchange(relay) && relay.canExchange(target) {
			return true
		}
	}
	return false
}

// canExchange reports whether both brokers are running and packets pass in both directions.
func (b *broker) canExchange(other *broker) bool {
	m := b.medium
	return b.isRunning() && other.isRunning() && m.isOpen(m.getPath(b, other)) && m.isOpen(m.getPath(other, b))
}

var errDiskFull = errors.New("no space left on device")

// scheduleWrite starts a disk write soon, unless one is scheduled or in progress.
func (b *broker) scheduleWrite() {
	if !b.writing {
		b.writing = true
		b.scheduleInProcess(b.randomDuration(time.Millisecond), b.writeToDisk)
	}
}

// writeToDisk performs the node's pending writes. The data reaches the disk some time before
// the node is told, so that a crash can fall between the two.
func (b *broker) writeToDisk() {
	ops, sync := b.takeWrites()
	b.writing = ops != nil
	b.applyEffects()
	if ops == nil {
		return
	}
	b.scheduleInProcess(b.randomDuration(10*time.Millisecond)+b.extraWriteDelay, func() {
		err := errDiskFull
		if !b.diskFull {
			err = nil
			b.disk.Write(ops, sync && !b.sabotage.ignoreSync)
		}
		b.scheduleInProcess(b.randomDuration(10*time.Millisecond), func() {
			b.writing = false
			b.reportWritten(err)
		})
	})
}

// scheduleRead performs a read that the node has requested. The node gets the result some time
// after the disk was read, so that writes can fall between the two.
func (b *broker) scheduleRead(read *diskRead) {
	b.scheduleInProcess(b.randomDuration(5*time.Millisecond), func() {
		countBefore := b.disk.ReadCount()
		read.Execute(b.disk)
		duration := b.randomDuration(20*time.Millisecond) + time.Duration(b.disk.ReadCount()-countBefore)*b.readDelay
		b.scheduleInProcess(duration, func() { b.reportRead(read) })
	})
}

// crash ends the process at once, and loses a random suffix of the unsynced writes.
// In half of the crashes the connections are reset. In the others they go silent, as in a power failure.
func (b *broker) crash() {
	b.poweredOff = b.randomBool(0.5)
	b.logf("%s crashes, poweredOff=%t", b.name, b.poweredOff)
	b.disk.Crash(b.random.IntN(b.disk.UnsyncedCount() + 1))
	b.hasCrashed = true
	b.endProcess()
}

// stop begins a graceful shutdown, as SIGTERM does.
func (b *broker) stop() {
	b.logf("%s stops", b.name)
	b.stopping, b.diskFull = true, false
	b.stopNode()
	b.scheduleInProcess(b.randomDuration(300*time.Millisecond), func() {
		b.closeNode()
		b.exitAfterWrites()
	})
}

// exitAfterWrites ends the process once no write is pending and the links have drained. It discards unsynced writes,
// to check that a graceful shutdown syncs everything that it needs.
func (b *broker) exitAfterWrites() {
	b.diskFull = false
	if b.writing || !b.closeLinks() {
		b.scheduleInProcess(10*time.Millisecond, b.exitAfterWrites)
		return
	}
	b.disk.Crash(0)
	b.endProcess()
}

func (b *broker) endProcess() {
	for _, s := range slices.Clone(b.sockets) {
		if b.stopping && s.state == socketClosing {
			continue // the kernel goes on sending what was written
		}
		if !b.poweredOff {
			s.sendReset()
		}
		s.release()
	}
	b.discardLinks()
	b.nodeState = nodeState{}
	b.writing, b.stopping = false, false
	b.incarnation++
}
