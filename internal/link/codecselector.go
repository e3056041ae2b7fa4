package link

import "github.com/fieldcast/fieldcast/event"

const (
	// sampleBytes is the size, in the packed form, of the rows over which the codecs are compared.
	sampleBytes = 32 << 10
	// When rowcodec's output for a sample is larger than zstd's, rowcodec is disabled until the excess
	// is 1/backoffFactor of the bytes sent, but for at most maxBackoffBytes of packed rows.
	backoffFactor   = 32
	maxBackoffBytes = 4 << 20
)

// codecSelector disables rowcodec for a priority while zstd alone compresses its rows better. rowcodec
// models each attribute separately, so it does worse if hundreds of attributes share the same few values.
type codecSelector struct {
	// baseline compresses the packed form of each rowcodec message. Only the size of its output is used.
	baseline compressor
	samples  [event.Priorities]codecSample
}

// codecSample is the state of the comparison for one priority.
type codecSample struct {
	packedBytes, baselineBytes, rowcodecBytes int
	// backoffBytes is the size of the packed rows to send before the next sample.
	backoffBytes int
}

func (s *codecSelector) reset() {
	s.baseline.release()
	clear(s.samples[:])
}

func (s *codecSelector) allowsRowcodec(priority int) bool {
	return s.samples[priority].backoffBytes <= 0
}

// recordPacked records that size bytes of rows were sent in the packed form.
func (s *codecSelector) recordPacked(priority, size int) {
	sample := &s.samples[priority]
	sample.backoffBytes = max(sample.backoffBytes-size, 0)
}

// recordRowcodec records that rowcodec encoded the rows in packed as codedSize bytes. codedSize excludes
// the values that rowcodec passes through unchanged, so the comparison is biased toward rowcodec.
func (s *codecSelector) recordRowcodec(priority int, packed []byte, codedSize int) {
	compressed, err := s.baseline.compress(packed)
	if err != nil { // the frame's compressor fails in the same way, and reports it
		return
	}
	sample := &s.samples[priority]
	sample.packedBytes += len(packed)
	sample.baselineBytes += len(compressed)
	sample.rowcodecBytes += codedSize
	if sample.packedBytes >= sampleBytes {
		excess := max(float64(sample.rowcodecBytes)/float64(sample.baselineBytes)-1, 0)
		*sample = codecSample{backoffBytes: int(min(excess*backoffFactor*float64(sample.packedBytes), maxBackoffBytes))}
	}
}
