package link

import (
	"fmt"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link/rowcodec"
)

const (
	// rowcodecFrameTarget is the size of rowcodec input at which a frame accepts no further message,
	// because a flash event waits while both ends process the frame.
	rowcodecFrameTarget = 32 << 10
	// maxRowcodecFrameSize limits the rowcodec output of one received frame. Besides new messages,
	// a frame may complete one partial message of each priority.
	maxRowcodecFrameSize = rowcodecFrameTarget + (1+event.Priorities)*rowcodec.MaxPackedSize
)

var errRowcodecLimit = fmt.Errorf("the rowcodec messages of one frame decode to more than the limit of %d bytes", maxRowcodecFrameSize)

// rowEncoder encodes the rows of outgoing packets in one of two forms: the packed form of package event,
// which is cheap, or with package rowcodec, which is compact. Each priority has its own state.
type rowEncoder struct {
	endpoint        *Endpoint
	packedEncoders  [event.Priorities]event.Encoder
	rowcodecWriters [event.Priorities]rowcodec.Writer
	// baselineEncoder produces the packed form of rowcodec messages, for selector.
	baselineEncoder event.Encoder
	selector        codecSelector
	// cpuLimiter limits this connection alone. The rows beyond it are sent in the packed form, which
	// lets a path that has become fast show its rate.
	cpuLimiter cpuLimiter
}

// releaseModels frees the state of rowcodec and of the codec selector.
func (e *rowEncoder) releaseModels() {
	clear(e.rowcodecWriters[:])
	e.baselineEncoder = event.Encoder{}
	e.selector.reset()
}

// canUseRowcodec reports whether the codec selector and both CPU limits allow rowcodec at priority.
func (e *rowEncoder) canUseRowcodec(now monotonic.Time, priority int) bool {
	return e.selector.allowsRowcodec(priority) && e.cpuLimiter.allows(now) && e.endpoint.cpuLimiter.allows(now)
}

func (e *rowEncoder) appendPacked(dst []byte, priority int, packet *Packet) []byte {
	start, encoder := len(dst), &e.packedEncoders[priority]
	dst = encoder.AppendRows(encoder.Begin(dst), packet.Rows, packet.RowIndexes)
	e.selector.recordPacked(priority, len(dst)-start)
	return dst
}

func (e *rowEncoder) appendRowcodec(dst []byte, now monotonic.Time, priority int, packet *Packet) []byte {
	config, writer := &e.endpoint.config, &e.rowcodecWriters[priority]
	start := config.CPUClock()
	dst = writer.AppendMessage(dst, &e.packedEncoders[priority], packet.Rows, packet.RowIndexes)

	packed := getBuffer()
	defer putBuffer(packed)
	*packed = e.baselineEncoder.AppendRows(e.baselineEncoder.Begin(*packed), packet.Rows, packet.RowIndexes)
	e.selector.recordRowcodec(priority, *packed, writer.CodedBytes())

	elapsed := config.CPUClock() - start
	e.cpuLimiter.charge(now, elapsed)
	e.endpoint.cpuLimiter.charge(now, elapsed/time.Duration(config.CoreCount))
	return dst
}

// rowDecoder decodes the output of a rowEncoder.
type rowDecoder struct {
	packedDecoders  [event.Priorities]event.Decoder
	rowcodecReaders [event.Priorities]rowcodec.Reader
	rowcodecSize    int // the decoded size of the rowcodec messages of the current frame
}

// decodePacked decodes data, which is part of an allocation of allocationSize bytes that is never reused.
func (d *rowDecoder) decodePacked(priority int, data []byte, allocationSize int) (*event.Rows, error) {
	if allocationSize > len(data)+len(data)/4 { // long-lived rows must not retain a much larger frame
		data = slices.Clone(data)
	}
	return d.packedDecoders[priority].Decode(slices.Clip(data))
}

func (d *rowDecoder) decodeRowcodec(priority int, data []byte) (*event.Rows, error) {
	rows, err := d.rowcodecReaders[priority].ReadMessage(&d.packedDecoders[priority], data)
	if err != nil {
		return nil, err
	}
	d.rowcodecSize += rowcodec.EstimatePackedSize(rows, rows.All())
	if d.rowcodecSize > maxRowcodecFrameSize {
		return nil, errRowcodecLimit
	}
	return rows, nil
}
