package node

import (
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// writeRetryInterval is the time after which a failed write is repeated.
const writeRetryInterval = 500 * time.Millisecond

func (n *Node) needsWrite(now monotonic.Time) bool {
	switch {
	case n.journal.IsWriting():
		return false
	case n.state == stateClosed:
		return n.journal.IsDirty()
	case n.journal.IsFailing() && now < n.writeRetryAt:
		return false
	}
	return n.journal.IsDirty() || n.pool.NeedsWrite(now) || n.cache.NeedsWrite() || n.sequences.NeedsReservation()
}

// BeginWrite returns the next operations to write as one atomic group, or nil. Unless they are nil, EndWrite must follow.
// It first advances any snapshot by one step, so that a snapshot fills the outboxes no faster than the disk can take them.
func (n *Node) BeginWrite(now monotonic.Time) (ops []storage.Op, sync bool) {
	n.subscribers.HandleScanEnd(now, n.scanner.Step(now))
	if !n.needsWrite(now) {
		return nil, false
	}
	if !n.journal.IsFailing() || n.state != stateRunning {
		n.cache.PrepareWrite()
	}
	n.pool.PrepareWrite(now)
	if n.state == stateClosed {
		n.sequences.ReleaseReservation()
	} else if n.sequences.NeedsReservation() {
		n.sequences.ExtendReservation()
		n.journal.RequestSync()
	}
	meta := n.meta
	meta.Epoch, meta.SequenceLimit, meta.CleanShutdown = n.sessions.Epoch(), n.sequences.Limit(), n.state == stateClosed
	meta.MonotonicTime, meta.WallTime = int64(now), n.wallOffset+int64(now)
	meta.LastAccepted, meta.OutboxBytes = n.dispatcher.LastAcceptedAt(), n.pool.DiskBytes()
	n.journal.PutMessage(storage.PrefixMeta.Key(), meta)
	return n.journal.BeginWrite()
}

// EndWrite takes the result of writing the operations from BeginWrite.
func (n *Node) EndWrite(now monotonic.Time, err error) {
	n.journal.EndWrite(err)
	n.pool.FinishWrite()
	if err != nil {
		n.writeRetryAt = now + writeRetryInterval
	}
	n.subscribers.HandleWriteResult()
	n.sessions.ActivateBacklogged()
}

// CompleteRead takes a read from [Effects] after its Execute method has returned.
func (n *Node) CompleteRead(now monotonic.Time, read *outbox.Read) {
	if n.state == stateClosed {
		return
	}
	for _, waitingOutbox := range n.pool.CompleteRead(now, read) {
		n.subscribers.HandleReadResult(waitingOutbox)
	}
	n.sessions.ActivateBacklogged()
}

// NeedsBackpressure reports whether new events should wait until a disk operation has freed space.
func (n *Node) NeedsBackpressure() bool {
	return n.pool.NeedsBackpressure() && !n.journal.IsFailing() && n.state == stateRunning
}
