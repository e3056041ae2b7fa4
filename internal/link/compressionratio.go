package link

const (
	// initialCompressionRatio is the estimate before the first compressed frame.
	initialCompressionRatio = 4
	// maxCompressionRatio limits the backlog that builds up if events suddenly stop being compressible.
	maxCompressionRatio = 32
	// ratioDecay is the weight that a moving sum of frame sizes keeps at each new frame.
	ratioDecay = 0.75
)

// compressionRatio estimates the Size of the direct packets that one transmitted byte carries, for
// [Packet.LinkCapacity]. Other packets add only to frameBytes, so that they keep their share of the link.
type compressionRatio struct {
	directBytes, frameBytes float64 // moving sums
}

// isDirect reports whether packet goes from its origin to its only destination in one hop.
func isDirect(packet *Packet) bool { return len(packet.GetRoute()) == 1 && len(packet.GetVia()) == 0 }

// record adds a frame of frameSize bytes that carried directSize bytes of direct packets.
func (r *compressionRatio) record(directSize, frameSize int) {
	r.directBytes = ratioDecay*r.directBytes + float64(directSize)
	r.frameBytes = ratioDecay*r.frameBytes + float64(frameSize)
}

// estimatePacketBytes returns the total Size of the direct packets that frames of frameBytes bytes would carry.
func (r *compressionRatio) estimatePacketBytes(frameBytes int) int {
	if r.frameBytes == 0 {
		return initialCompressionRatio * frameBytes
	}
	return int(min(r.directBytes/r.frameBytes, maxCompressionRatio) * float64(frameBytes))
}
