package link

import "sync"

const (
	// maxRetainedElements is the largest capacity that an empty slice or fifo keeps for reuse.
	maxRetainedElements = 256
	// maxPooledBufferSize is the largest capacity of a buffer in bufferPool.
	maxPooledBufferSize = 4 << 20
)

// resetSlice empties s for reuse, and drops its references to other memory.
func resetSlice[T any](s []T) []T {
	if cap(s) > maxRetainedElements {
		return nil
	}
	clear(s)
	return s[:0]
}

// fifo is a queue that does not allocate in a steady state.
type fifo[T any] struct {
	elements []T
	head     int
}

// items returns the queued items, oldest first. push does not modify the returned slice, so another
// goroutine may read it until the next discard.
func (f *fifo[T]) items() []T { return f.elements[f.head:] }

func (f *fifo[T]) push(item T) { f.elements = append(f.elements, item) }

// discard removes the oldest count items.
func (f *fifo[T]) discard(count int) {
	clear(f.items()[:count])
	f.head += count
	switch {
	case f.head == len(f.elements):
		f.elements, f.head = resetSlice(f.elements[:0]), 0
	case f.head > len(f.elements)/2:
		remaining := copy(f.elements, f.items())
		clear(f.items())
		f.elements, f.head = f.elements[:remaining], 0
	}
}

// bufferPool is shared by all links, so that an idle link holds no buffer.
var bufferPool = sync.Pool{New: func() any { return new([]byte) }}

// getBuffer returns an empty buffer.
func getBuffer() *[]byte { return bufferPool.Get().(*[]byte) }

func putBuffer(buffer *[]byte) {
	if cap(*buffer) <= maxPooledBufferSize {
		*buffer = (*buffer)[:0]
		bufferPool.Put(buffer)
	}
}
