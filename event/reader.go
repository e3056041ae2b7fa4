package event

import (
	"encoding/binary"
	"unsafe"
)

// fieldReader reads fields from the start of packed bytes. If the input is truncated, it sets
// isTruncated and returns zero values from then on.
type fieldReader struct {
	remaining   []byte
	isTruncated bool
}

func (r *fieldReader) readUvarint() uint64 {
	if len(r.remaining) > 0 && r.remaining[0] < 0x80 {
		v := r.remaining[0]
		r.remaining = r.remaining[1:]
		return uint64(v)
	}
	v, n := binary.Uvarint(r.remaining)
	if n <= 0 {
		r.remaining, r.isTruncated = nil, true
		return 0
	}
	r.remaining = r.remaining[n:]
	return v
}

func (r *fieldReader) readVarint() int64 { return decodeZigzag(r.readUvarint()) }

// readBytes reads a length-prefixed field, without copying it.
func (r *fieldReader) readBytes() []byte {
	n := r.readUvarint()
	if n > uint64(len(r.remaining)) {
		r.remaining, r.isTruncated = nil, true
		return nil
	}
	field := r.remaining[:n:n]
	r.remaining = r.remaining[n:]
	return field
}

func (r *fieldReader) readString() string { return unsafeString(r.readBytes()) }

func decodeZigzag(u uint64) int64 { return int64(u>>1) ^ -int64(u&1) }

// unsafeString returns data as a string without copying it. data must never be modified.
func unsafeString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }
