package tak

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

const (
	// coalesceInterval is the minimum time between writes while the queue is short. It saves most system calls under load.
	coalesceInterval = 20 * time.Millisecond
	// writeBatchBytes and socketBufferBytes are small so that little data is buffered ahead of a high-priority event.
	writeBatchBytes   = 16 << 10
	socketBufferBytes = 64 << 10
	// writeTimeout limits one write; a device that exceeds it is disconnected.
	writeTimeout = 2 * time.Minute
	// maxSupersededAge is how long a frame may be queued before a newer frame with its uid makes it obsolete.
	maxSupersededAge = 2 * time.Second
	// minCompactionBytes is the minimum growth of the backlog between two compactions.
	minCompactionBytes = 1 << 20
	// maxBacklogBytes exceeds the size of a full map state, which a new device receives at once.
	maxBacklogBytes = maxMapStateBytes + 16<<20
)

var errBacklogExceeded = errors.New("the device's backlog exceeds the limit; it receives the current map state when it reconnects")

// frame is an encoded event, shared by all devices that receive it.
type frame struct {
	document     []byte
	priority     event.Priority
	deadline     time.Time   // when the event expires; zero if it has no TTL
	isSuperseded atomic.Bool // a newer event has replaced or removed its uid
}

type queuedFrame struct {
	*frame
	enqueuedAt time.Time
}

// isObsolete reports whether q should be dropped instead of written.
func (q queuedFrame) isObsolete(now time.Time) bool {
	isExpired := !q.deadline.IsZero() && now.After(q.deadline)
	return isExpired || q.isSuperseded.Load() && now.Sub(q.enqueuedAt) > maxSupersededAge
}

// deviceWriter queues the frames for one device and writes them in priority order.
type deviceWriter struct {
	conn       net.Conn
	tcpConn    *net.TCPConn      // the socket underlying conn, which may be a TLS connection
	disconnect func(cause error) // cancels the device's context
	nonEmpty   chan struct{}     // signaled when a frame is added to empty queues
	writeMu    sync.Mutex        // serializes writes to conn

	mu                  sync.Mutex
	queues              [event.Priorities][]queuedFrame
	backlogBytes        int
	compactionThreshold int // the value of backlogBytes above which enqueue compacts the queues
}

func newDeviceWriter(conn net.Conn, tcpConn *net.TCPConn, disconnect func(error)) *deviceWriter {
	_ = tcpConn.SetWriteBuffer(socketBufferBytes) // if the socket is broken, the first write reports it
	return &deviceWriter{conn: conn, tcpConn: tcpConn, disconnect: disconnect, nonEmpty: make(chan struct{}, 1), compactionThreshold: minCompactionBytes}
}

// enqueue adds f to the queue for its priority. It never blocks on the connection.
func (w *deviceWriter) enqueue(f *frame, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backlogBytes == 0 {
		select {
		case w.nonEmpty <- struct{}{}:
		default:
		}
	}
	w.queues[f.priority] = append(w.queues[f.priority], queuedFrame{f, now})
	w.backlogBytes += len(f.document)
	if w.backlogBytes > w.compactionThreshold {
		w.compactQueues(now)
	}
}

// compactQueues drops obsolete frames, and disconnects the device if the backlog still exceeds maxBacklogBytes.
func (w *deviceWriter) compactQueues(now time.Time) {
	w.backlogBytes = 0
	for priority := range w.queues {
		w.queues[priority] = slices.DeleteFunc(w.queues[priority], func(q queuedFrame) bool { return q.isObsolete(now) })
		for _, q := range w.queues[priority] {
			w.backlogBytes += len(q.document)
		}
	}
	if w.backlogBytes > maxBacklogBytes {
		w.queues, w.backlogBytes = [event.Priorities][]queuedFrame{}, 0
		w.disconnect(errBacklogExceeded)
	}
	w.compactionThreshold = w.backlogBytes + max(minCompactionBytes, w.backlogBytes/4)
}

// dequeueBatch moves about writeBatchBytes from the queues to dst, highest priority first.
func (w *deviceWriter) dequeueBatch(dst []byte, now time.Time) (_ []byte, hasMore bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for priority, queue := range slices.Backward(w.queues[:]) {
		n := 0
		for ; n < len(queue) && len(dst) < writeBatchBytes; n++ {
			w.backlogBytes -= len(queue[n].document)
			if !queue[n].isObsolete(now) {
				dst = append(dst, queue[n].document...)
			}
		}
		clear(queue[:n])
		if n == len(queue) && cap(queue) <= 256 { // reuse a small array, and let a large one be collected
			w.queues[priority] = queue[:0]
		} else {
			w.queues[priority] = queue[n:]
		}
	}
	return dst, w.backlogBytes > 0
}

// run writes queued frames until ctx is done.
func (w *deviceWriter) run(ctx context.Context) {
	context.AfterFunc(ctx, func() { _ = w.tcpConn.SetWriteDeadline(time.Now()) })
	var buffer []byte
	for hasMore := false; ctx.Err() == nil; {
		if !hasMore {
			select {
			case <-w.nonEmpty:
			case <-ctx.Done():
				return
			}
		}
		buffer, hasMore = w.dequeueBatch(buffer[:0], time.Now())
		w.writeMu.Lock()
		_ = w.write(ctx, buffer) // a failure cancels ctx through w.disconnect
		w.writeMu.Unlock()
		if !hasMore {
			time.Sleep(coalesceInterval)
		}
	}
}

// writeConfirmed writes document ahead of the queued frames, and waits for its TCP acknowledgement.
func (w *deviceWriter) writeConfirmed(ctx context.Context, document []byte) error {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if err := w.write(ctx, document); err != nil {
		return err
	}
	// A write to the socket buffer succeeds even if the device is unreachable, so success does not prove delivery.
	for pollInterval, isActive := time.Millisecond, true; ; pollInterval = min(2*pollInterval, 100*time.Millisecond) {
		if byteCount, err := countUnacknowledgedBytes(w.tcpConn); err != nil || byteCount == 0 {
			return err
		}
		if !isActive {
			return context.Cause(ctx)
		}
		isActive = sleep(ctx, pollInterval)
	}
}

func (w *deviceWriter) write(ctx context.Context, data []byte) error {
	err := w.tcpConn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if ctx.Err() != nil { // checked afterwards, because the call above may have overwritten the deadline that run sets on cancellation
		return context.Cause(ctx)
	}
	if err == nil {
		_, err = w.conn.Write(data)
	}
	if err != nil {
		w.disconnect(err)
	}
	return err
}
