package broker

import (
	"context"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/storage"
)

// ticksPerDelayReport is how many ticks pass between two reports to the node of the packets that links are still sending.
const ticksPerDelayReport = 3

// startLoops starts the background goroutines. disk serves the node's reads.
func (b *Broker) startLoops(disk storage.Reader) {
	var ctx context.Context
	ctx, b.stopLoops = context.WithCancel(context.Background())
	b.loops.Go(func() { b.runTickLoop(ctx) })
	b.loops.Go(func() { b.runWriteLoop(ctx) })
	b.loops.Go(func() { b.runMessageLoop(ctx) })
	for priority := range b.readSignals {
		b.loops.Go(func() { b.runReadLoop(ctx, disk, priority) })
	}
}

func (b *Broker) runTickLoop(ctx context.Context) {
	ticker := time.NewTicker(node.TickInterval)
	defer ticker.Stop()
	for tickCount := 1; ; tickCount++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if tickCount%ticksPerDelayReport == 0 {
			for _, flow := range b.links.ListDelayedFlows() {
				b.callNode(func(now monotonic.Time) { b.node.HandleInTransit(now, flow.Origin, flow.Priority, flow.Destinations) })
			}
		}
		b.callNode(func(now monotonic.Time) { b.node.Tick(now, time.Now()) })
		b.backpressureEnded.Broadcast() // also lets a waiting publisher notice that its context has ended
	}
}

// runReadLoop executes the node's disk reads of one priority, outside the lock.
// Each priority has its own loop, so that a read does not wait behind one of a lower priority.
func (b *Broker) runReadLoop(ctx context.Context, disk storage.Reader, priority int) {
	for b.readSignals[priority].wait(ctx) {
		b.mu.Lock()
		reads := b.diskReads[priority]
		b.diskReads[priority] = nil
		b.mu.Unlock()
		for _, read := range reads {
			if ctx.Err() != nil {
				return
			}
			read.Execute(disk)
			b.callNode(func(now monotonic.Time) { b.node.CompleteRead(now, read) })
		}
	}
}

// runWriteLoop executes the node's disk writes. The changes that accumulate during one write form the next, so they share its sync.
func (b *Broker) runWriteLoop(ctx context.Context) {
	isFailing := false
	for b.writeSignal.wait(ctx) {
		switch hasWritten, err := b.writePending(); {
		case err != nil && !isFailing:
			isFailing = true
			b.config.Logger.Error("the disk cannot be written; publishes that need it are refused", "data", b.config.Data, "error", err)
		case err == nil && hasWritten && isFailing:
			isFailing = false
			b.config.Logger.Info("the disk can be written again", "data", b.config.Data)
		}
	}
}

// writePending writes until the node has nothing more, or a write fails.
func (b *Broker) writePending() (hasWritten bool, err error) {
	for err == nil {
		var ops []storage.Op
		var sync bool
		b.callNode(func(now monotonic.Time) { ops, sync = b.node.BeginWrite(now) })
		if ops == nil {
			break
		}
		hasWritten, err = true, b.store.Write(ops, sync)
		b.callNode(func(now monotonic.Time) { b.node.EndWrite(now, err) })
		b.backpressureEnded.Broadcast()
	}
	return hasWritten, err
}
