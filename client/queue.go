package client

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/link/congestion"
)

const (
	maxQueuedBytes   = 1 << 20   // unsent bytes at one priority, at which Send blocks
	chunkBytes       = 256 << 10 // the size at which a chunk is full
	rowOverheadBytes = 2         // the approximate size of a row's framing
)

// queue holds the events of one priority, from Send until the broker's response.
type queue struct {
	chunks      []*chunk // the chunks with unsent rows, oldest first; the last may be empty
	freeChunks  []*chunk // empty, for reuse
	unsentBytes int
	addedCount  uint64 // events ever added
	ackedCount  uint64 // events for which the broker has responded
}

// chunk is a buffer of packed rows. It is append-only while any of its rows is unacknowledged,
// so the sender can read a batch without the publisher's lock.
type chunk struct {
	data         []byte
	rows         []queuedRow
	sentRowCount int // rows[:sentRowCount] have been sent
}

// queuedRow is one event, packed at data[start:end] of its chunk.
type queuedRow struct {
	shape      *event.Shape
	collector  *refusalCollector // of the Publish call that queued it; nil for Send
	index      uint64            // for Refusal.Index
	start, end uint32
}

// batch is one publish request. Its rows and sequence numbers do not change when it is resent.
type batch struct {
	priority      event.Priority
	data          []byte
	rows          []queuedRow
	finishedChunk *chunk // the chunk that can be reused once this batch is acknowledged, if any
	firstSequence uint64
	sendRecord    congestion.SendRecord
	firstServer   *server // the server of the first attempt
	changedServer bool    // a later attempt went to another server
}

func (c *chunk) isFull() bool { return len(c.data)+rowOverheadBytes*len(c.rows) >= chunkBytes }

func (c *chunk) reset() {
	*c = chunk{data: c.data[:0], rows: c.rows[:0]}
}

// add packs and queues e, unless its packed size exceeds maxSize. It returns that size in either case.
func (q *queue) add(e *event.Event, collector *refusalCollector, index uint64, maxSize int) int {
	if n := len(q.chunks); n == 0 || q.chunks[n-1].isFull() {
		q.appendChunk()
	}
	c := q.chunks[len(q.chunks)-1]
	data := event.AppendRow(c.data, e)
	size := len(data) - len(c.data)
	if size <= maxSize {
		c.rows = append(c.rows, queuedRow{e.Shape, collector, index, uint32(len(c.data)), uint32(len(data))})
		c.data = data
		q.unsentBytes += size + rowOverheadBytes
		q.addedCount++
	}
	return size
}

func (q *queue) appendChunk() {
	if last := len(q.freeChunks) - 1; last >= 0 {
		q.chunks, q.freeChunks = append(q.chunks, q.freeChunks[last]), q.freeChunks[:last]
	} else {
		q.chunks = append(q.chunks, &chunk{})
	}
}

// peekUnsent returns the unsent rows of the oldest chunk, and that chunk's data. There must be an unsent row.
func (q *queue) peekUnsent() (data []byte, rows []queuedRow) {
	c := q.chunks[0]
	return c.data, c.rows[c.sentRowCount:]
}

// markSent records that b's rows, which are a prefix of peekUnsent's result, have been sent.
func (q *queue) markSent(b *batch) {
	c := q.chunks[0]
	c.sentRowCount += len(b.rows)
	q.unsentBytes -= int(b.rows[len(b.rows)-1].end-b.rows[0].start) + rowOverheadBytes*len(b.rows)
	if c.sentRowCount == len(c.rows) && c.isFull() {
		b.finishedChunk, q.chunks = c, append(q.chunks[:0], q.chunks[1:]...)
	}
}

// releaseBatch records that b, the oldest sent batch, is acknowledged, and recycles its memory.
func (q *queue) releaseBatch(b *batch) {
	q.ackedCount += uint64(len(b.rows))
	if c := b.finishedChunk; c != nil && len(q.freeChunks) < 2*maxQueuedBytes/chunkBytes && cap(c.data) <= 2*chunkBytes {
		c.reset()
		q.freeChunks = append(q.freeChunks, c)
	}
	if q.ackedCount == q.addedCount && len(q.chunks) > 0 {
		q.chunks[0].reset() // a publisher with a low rate then keeps reusing the same few bytes
	}
}
