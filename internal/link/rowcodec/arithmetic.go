package rowcodec

// Probabilities are fixed-point numbers, in which probabilityScale represents 1.
const (
	probabilityBits  = 12
	probabilityScale = 1 << probabilityBits
)

// arithmeticCoder is a binary arithmetic encoder or decoder.
//
// Both directions use the same calls. Every function in this package named codeX takes the
// value to encode, which a decoder ignores, and returns the value that was encoded or decoded.
// The model is therefore implemented once, and its updates are identical at both ends.
type arithmeticCoder struct {
	decoding     bool
	low, high    uint32 // the current interval, inclusive, without the leading bytes that have been shifted out
	codeValue    uint32 // the decoder's 4 bytes of input at that position; it is in the interval
	data         []byte // the encoder's output, or the decoder's remaining input
	overrunBytes int    // bytes that the decoder has read past the end of its input, as zeros
}

func newArithmeticEncoder() arithmeticCoder { return arithmeticCoder{high: ^uint32(0)} }

func newArithmeticDecoder(data []byte) arithmeticCoder {
	c := arithmeticCoder{decoding: true, high: ^uint32(0), data: data}
	for range 4 {
		c.shiftInByte()
	}
	return c
}

func (c *arithmeticCoder) shiftInByte() {
	c.codeValue <<= 8
	if len(c.data) == 0 {
		c.overrunBytes++
		return
	}
	c.codeValue |= uint32(c.data[0])
	c.data = c.data[1:]
}

// codeWithProbability codes bit, given the probability that it is 1. It requires 0 < probability < probabilityScale.
func (c *arithmeticCoder) codeWithProbability(bit uint32, probability int32) uint32 {
	split := c.low + uint32(uint64(c.high-c.low)*uint64(probability)>>probabilityBits)
	if c.decoding {
		bit = boolToBit(c.codeValue <= split)
	}
	if bit == 1 {
		c.high = split
	} else {
		c.low = split + 1
	}
	for c.low>>24 == c.high>>24 { // renormalize
		if c.decoding {
			c.shiftInByte()
		} else {
			c.data = append(c.data, byte(c.low>>24))
		}
		c.low, c.high = c.low<<8, c.high<<8|0xff
	}
	return bit
}

// finishEncoding returns the encoder's output. One final byte suffices: with the three
// zero bytes that the decoder supplies after it, it forms a value in the interval.
func (c *arithmeticCoder) finishEncoding() []byte { return append(c.data, byte(c.high>>24)) }

// hasOverrun reports whether the decoder has read further past the end of its input than a valid input requires.
func (c *arithmeticCoder) hasOverrun() bool { return c.overrunBytes > 3 }

func boolToBit(b bool) uint32 {
	if b {
		return 1
	}
	return 0
}
