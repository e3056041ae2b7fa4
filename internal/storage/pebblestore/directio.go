package pebblestore

import (
	"errors"
	"sync"
	"syscall"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// blockBytes is the alignment that direct I/O requires of a write's address, length
	// and file offset. It is a multiple of a disk's block size.
	blockBytes         = 4 << 10
	stagingBufferBytes = 512 << 10
	// minZeroCopyBytes is the size from which a tail is written without copying, at the cost of padding the file.
	minZeroCopyBytes = 16 * blockBytes
)

// stagingBufferPool supplies block-aligned buffers.
var stagingBufferPool = sync.Pool{New: func() any {
	b := make([]byte, stagingBufferBytes+blockBytes)
	return (*[stagingBufferBytes]byte)(b[findAlignedOffset(b):])
}}

var zeroPadding [blockBytes]byte

// findAlignedOffset returns the lowest offset from the start of b whose address is a multiple of blockBytes.
func findAlignedOffset(b []byte) int {
	return int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % blockBytes)
}

// directWriter writes a blob file in whole blocks, with direct I/O where the system supports it.
// Copying to the page cache would use more CPU time than all the rest of writing a backlog to disk.
type directWriter struct {
	file vfs.File
	// writev writes a prefix of the concatenated buffers, and returns its length. If writev is nil,
	// all data is copied to the staging buffer, because vfs.File.Write may modify its argument.
	writev func(buffers [][]byte) (int, error)

	size             int64    // bytes appended so far, including padding
	pendingBuffers   [][]byte // aligned, and not yet written
	directIODisabled bool
	err              error // the first write error

	// Unaligned data is copied to staging. staging[:queuedBytes] is in pendingBuffers,
	// and staging[queuedBytes:stagedBytes] is not yet.
	staging                  *[stagingBufferBytes]byte
	queuedBytes, stagedBytes int
}

func newDirectWriter(f vfs.File) *directWriter {
	setDirectIO(f.Fd(), true)
	return &directWriter{file: f, writev: newWritevFunc(f.Fd()), staging: stagingBufferPool.Get().(*[stagingBufferBytes]byte)}
}

// appendValue appends value followed by tail, and returns value's offset in the file.
// The caller must not modify either until finish returns.
func (w *directWriter) appendValue(value, tail []byte) (offset int64) {
	start, end := len(tail), len(tail) // tail[start:end] is aligned, and is written without copying
	if len(tail) >= minZeroCopyBytes && w.writev != nil {
		start = findAlignedOffset(tail)
		end -= (end - start) % blockBytes
		w.appendPadding(len(value) + start)
	}
	offset = w.size
	w.copyToStaging(value)
	w.copyToStaging(tail[:start])
	if start < end {
		w.queueStagedBytes()
		w.pendingBuffers = append(w.pendingBuffers, tail[start:end])
		w.size += int64(end - start)
	}
	w.copyToStaging(tail[end:])
	return offset
}

// finish pads the last block, writes the remaining data, and returns the first write error. w must not be used afterwards.
func (w *directWriter) finish() error {
	w.appendPadding(0)
	w.flush()
	stagingBufferPool.Put(w.staging)
	return w.err
}

// appendPadding appends zeros, so that a block boundary follows the next n bytes.
func (w *directWriter) appendPadding(n int) {
	w.copyToStaging(zeroPadding[:uint(-w.stagedBytes-n)%blockBytes])
}

// copyToStaging appends data to the staging buffer, and flushes whenever that is full.
func (w *directWriter) copyToStaging(data []byte) {
	w.size += int64(len(data))
	for len(data) > 0 {
		n := copy(w.staging[w.stagedBytes:], data)
		data = data[n:]
		w.stagedBytes += n
		if w.stagedBytes == stagingBufferBytes {
			w.flush()
		}
	}
}

func (w *directWriter) queueStagedBytes() {
	if w.queuedBytes < w.stagedBytes {
		w.pendingBuffers = append(w.pendingBuffers, w.staging[w.queuedBytes:w.stagedBytes])
		w.queuedBytes = w.stagedBytes
	}
}

// flush writes all pending data. It falls back to buffered I/O after EINVAL,
// because some file systems accept O_DIRECT and then reject the write.
func (w *directWriter) flush() {
	w.queueStagedBytes()
	for remaining := w.pendingBuffers; len(remaining) > 0 && w.err == nil; {
		var n int
		if w.writev != nil {
			n, w.err = w.writev(remaining)
		} else {
			n, w.err = w.file.Write(remaining[0])
		}
		if errors.Is(w.err, syscall.EINVAL) && !w.directIODisabled {
			setDirectIO(w.file.Fd(), false)
			w.directIODisabled, w.err = true, nil
		}
		for ; len(remaining) > 0 && n >= len(remaining[0]); remaining = remaining[1:] {
			n -= len(remaining[0])
		}
		if n > 0 {
			remaining[0] = remaining[0][n:]
		}
	}
	w.pendingBuffers, w.queuedBytes, w.stagedBytes = w.pendingBuffers[:0], 0, 0
}
