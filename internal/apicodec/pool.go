package apicodec

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
)

// The pool has a tier for each power of two from 1 KiB to 1 MiB. Larger buffers are left to the garbage collector.
const (
	minTierExponent = 10
	maxTierExponent = 20
)

// bufferPool holds the buffers of encoded messages. Unlike the pools that gRPC exports, it does not zero
// a buffer that it hands out, so each user must overwrite the whole buffer before reading it.
var bufferPool mem.BufferPool = new(tieredPool)

type tieredPool struct {
	tiers [maxTierExponent + 1]sync.Pool // of *[]byte, by the exponent of their capacity
}

// getTier returns the exponent of the smallest tier whose buffers can hold length bytes.
func getTier(length int) int { return max(bits.Len(uint(max(length, 1)-1)), minTierExponent) }

// Get implements [mem.BufferPool].
func (p *tieredPool) Get(length int) *[]byte {
	tier := getTier(length)
	if tier > maxTierExponent {
		return new(make([]byte, length))
	}
	buffer, ok := p.tiers[tier].Get().(*[]byte)
	if !ok {
		return new(make([]byte, length, 1<<tier))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

// Put implements [mem.BufferPool].
func (p *tieredPool) Put(buffer *[]byte) {
	if tier := getTier(cap(*buffer)); tier <= maxTierExponent && cap(*buffer) == 1<<tier {
		p.tiers[tier].Put(buffer)
	}
}
