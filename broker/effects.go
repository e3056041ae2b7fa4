package broker

import (
	"context"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
)

// signal wakes one goroutine. Raising it never blocks, and several raises may cause one wakeup.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait blocks until s is raised, and reports false if ctx ends first.
func (s signal) wait(ctx context.Context) bool {
	select {
	case <-s:
		return true
	case <-ctx.Done():
		return false
	}
}

func (b *Broker) now() monotonic.Time { return b.clockOffset + time.Since(b.startedAt) }

// callNode runs call, which may use the node, under the lock, and then applies the node's effects.
func (b *Broker) callNode(call func(now monotonic.Time)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	call(now)
	b.applyEffects(now)
}

// applyEffects hands the node's effects to the links and the goroutines that carry them out.
// The caller holds the lock, which keeps the packets in order.
func (b *Broker) applyEffects(now monotonic.Time) {
	for {
		effects := b.node.Flush(now)
		var rejected []link.Packet
		for _, send := range effects.Sends {
			if !b.links.Send(send.Neighbor, send.Packet) {
				rejected = append(rejected, send.Packet)
			}
		}
		b.notifyClients(effects)
		b.notifyLoops(effects)
		if len(rejected) == 0 || b.isClosed {
			return
		}
		for _, packet := range rejected {
			b.node.HandleDropped(now, packet)
		}
	}
}

func (b *Broker) notifyClients(effects *node.Effects) {
	for _, reader := range effects.Readable {
		b.readerSignals[reader].raise() // a nil signal, after its stream has ended, ignores this
	}
	for _, reply := range effects.PublishReplies {
		pending := b.pendingPublishes[reply.RequestID]
		delete(b.pendingPublishes, reply.RequestID)
		pending.response.Store(reply.Response)
		pending.completed.raise()
	}
	for _, reply := range effects.SubscriberReplies {
		b.pendingRequests[reply.RequestID] <- reply // buffered
		delete(b.pendingRequests, reply.RequestID)
	}
}

func (b *Broker) notifyLoops(effects *node.Effects) {
	if effects.NeedsWrite {
		b.writeSignal.raise()
	}
	for _, read := range effects.Reads {
		b.diskReads[read.Priority()] = append(b.diskReads[read.Priority()], read)
		b.readSignals[read.Priority()].raise()
	}
	if effects.SummaryChanged && b.gossip != nil {
		b.gossip.SetMeta(b.buildGossipMeta())
	}
	if len(effects.Messages)+len(effects.ConnectedPeers) > 0 {
		b.peerMessages = append(b.peerMessages, effects.Messages...)
		b.connectedPeers = append(b.connectedPeers, effects.ConnectedPeers...)
		b.messageSignal.raise()
	}
}

// waitForCapacity blocks while the node needs backpressure, until the broker closes or ctx ends.
// The caller holds the lock, which is released during the wait.
func (b *Broker) waitForCapacity(ctx context.Context) {
	for !b.isClosed && ctx.Err() == nil && b.node.NeedsBackpressure() {
		b.backpressureEnded.Wait()
	}
}

// callAndWait runs call like callNode. Unless that fails, it waits for the node's reply to requestID. Its error is a gRPC status.
func (b *Broker) callAndWait(ctx context.Context, call func(now monotonic.Time, requestID uint64) error) (subscriber.Reply, error) {
	replies, requestID := make(chan subscriber.Reply, 1), b.lastRequestID.Add(1)
	var err error
	b.callNode(func(now monotonic.Time) {
		if err = call(now, requestID); err == nil {
			b.pendingRequests[requestID] = replies
		}
	})
	if err != nil {
		return subscriber.Reply{}, toStatusError(err)
	}
	reply, err := waitForReply(ctx, b, replies)
	if err == nil {
		err = reply.Err
	}
	return reply, toStatusError(err)
}

// waitForReply receives from replies, unless ctx ends or the broker stops without sending one.
func waitForReply[T any](ctx context.Context, b *Broker, replies <-chan T) (reply T, err error) {
	select {
	case reply = <-replies:
		return reply, nil
	case <-ctx.Done():
		return reply, context.Cause(ctx)
	case <-b.repliesEnded:
	}
	select {
	case reply = <-replies:
		return reply, nil
	default:
		return reply, brokererr.ErrStopping
	}
}
