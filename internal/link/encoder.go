package link

import (
	"bytes"
	"encoding/binary"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link/rowcodec"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// The fields of a fragment header and of a message prefix, which link.proto describes.
const (
	fragmentHeaderSize = 4
	channelMask        = 7
	moreFragmentsFlag  = 8
	lengthShift        = 4
	rowcodecFlag       = 1
)

const (
	// maxSmallControlSize is the largest encoded Control message that bypasses the congestion window.
	maxSmallControlSize = 1 << 10
	// maxBypassBytes limits the bytes in one frame that bypass the congestion window.
	maxBypassBytes = 32 << 10
	// fullFrameSize is the size at which a frame accepts no further packet. Batching saves little
	// beyond it, and the receiver does not have to copy a packet that fills its frame.
	fullFrameSize = 32 << 10
)

// allowance says which channels may send. signalChannel always may.
type allowance struct {
	all          bool
	flash        bool // flash events may exceed the window by two fragments
	smallControl bool // Control messages of up to maxSmallControlSize bytes
}

// frameInput is a snapshot of the link state from which one frame is encoded.
type frameInput struct {
	now          monotonic.Time
	queued       [channelCount][]queuedPacket // read-only
	allowed      allowance
	fragmentSize int // the target size of the frame, after compression
	compress     bool
	useRowcodec  bool
}

// frameOutput describes an encoded frame. Its slices are valid until frameEncoder.resetOutput.
type frameOutput struct {
	// dequeuedCounts is the number of packets consumed from each channel of frameInput.queued.
	dequeuedCounts [channelCount]int
	// completed lists the packets whose last fragment is in the frame, except those of signalChannel.
	completed []trackedEnvelope
	// dropEvents has an EventDropped for each packet that expired or could not be encoded.
	dropEvents []Event
	// isAckRequired is true if the frame has any message other than an Ack or a Report.
	isAckRequired bool
	// hasWindowedData is true if the frame has a fragment that did not bypass the congestion window.
	hasWindowedData bool
	// directSize is the frame's share of the Size of direct packets. See isDirect.
	directSize int
}

// partialMessage is an encoded packet whose fragments are being sent.
type partialMessage struct {
	packet queuedPacket
	unsent []byte
	// directSizePerByte is the packet's Size divided by its encoded length, or 0 if the packet is not direct.
	directSizePerByte float64
}

// frameEncoder turns queued packets into the frames of one connection.
type frameEncoder struct {
	rows       rowEncoder
	compressor compressor
	partial    [channelCount]partialMessage

	// The frame in progress.
	input        *frameInput
	output       frameOutput
	fragments    []byte
	rowcodecSize int // the size, before encoding, of the rows that rowcodec encoded
}

// encodeFrame fills frame with the highest-priority fragments that input allows. frame.Fragments uses buffer.
func (e *frameEncoder) encodeFrame(frame *peerpb.Frame, buffer *[]byte, input *frameInput) (frameOutput, error) {
	if !input.compress {
		e.stopCompression()
	}
	e.input, e.fragments, e.rowcodecSize = input, *buffer, 0
	e.scheduleChannels(e.compressor.estimateInputSize(input.fragmentSize))
	*buffer = e.fragments
	e.input, e.fragments = nil, nil

	frame.AckRequired = e.output.isAckRequired
	// Small Control messages do not justify the memory of a new zstd stream, but use an open one.
	if input.compress && (e.output.hasWindowedData || e.compressor.isStarted() && frame.AckRequired) {
		frame.RestartCompression = !e.compressor.isStarted()
		frame.UncompressedSize = uint32(len(*buffer))
		compressed, err := e.compressor.compress(*buffer)
		if err != nil {
			return e.output, err
		}
		*buffer = append((*buffer)[:0], compressed...) // a closing connection may release the compressor's buffer
	}
	frame.Fragments = *buffer
	return e.output, nil
}

// resetOutput prepares for the next frame, and drops the references to the packets of the last one.
func (e *frameEncoder) resetOutput() {
	e.output = frameOutput{completed: resetSlice(e.output.completed), dropEvents: resetSlice(e.output.dropEvents)}
}

// stopCompression frees the state of zstd and rowcodec. Both restart when they are next used.
func (e *frameEncoder) stopCompression() {
	e.compressor.release()
	e.rows.releaseModels()
}

// scheduleChannels appends fragments in strict priority order, up to about targetSize bytes.
func (e *frameEncoder) scheduleChannels(targetSize int) {
	allowed := e.input.allowed
	e.appendChannel(signalChannel, maxBypassBytes)
	if allowed.smallControl {
		// A message that turns out to be larger is encoded, but none of it is sent here.
		for len(e.fragments) < maxBypassBytes && e.partial[controlChannel].unsent == nil && e.hasQueuedPacket(controlChannel) {
			e.startMessage(controlChannel, maxSmallControlSize, 0)
		}
	}
	bypassSize := len(e.fragments)
	if allowed.all || allowed.flash {
		e.appendChannel(flashChannel, targetSize)
	}
	if allowed.all {
		e.appendChannel(controlChannel, targetSize)
		for channel := flashChannel - 1; channel >= 0; channel-- {
			e.appendChannel(channel, targetSize)
		}
	}
	if len(e.fragments) > bypassSize {
		e.output.hasWindowedData, e.output.isAckRequired = true, true
	}
}

func (e *frameEncoder) hasQueuedPacket(channel int) bool {
	return e.output.dequeuedCounts[channel] < len(e.input.queued[channel])
}

// appendChannel appends fragments of channel until the frame has about targetSize bytes. A message
// may exceed targetSize by a quarter, so that few messages are split for a small remainder.
func (e *frameEncoder) appendChannel(channel, targetSize int) {
	for len(e.fragments) < min(targetSize, fullFrameSize) && e.rowcodecSize < rowcodecFrameTarget {
		available := targetSize - len(e.fragments)
		switch {
		case e.partial[channel].unsent != nil:
			e.continueMessage(channel, available+targetSize/4, available)
		case e.hasQueuedPacket(channel):
			e.startMessage(channel, available+targetSize/4, available)
		default:
			return
		}
	}
}

// startMessage encodes the next packet of channel directly into the frame. If the message is longer
// than maxUnsplitSize, only its first splitSize bytes stay in the frame.
func (e *frameEncoder) startMessage(channel, maxUnsplitSize, splitSize int) {
	packet := &e.input.queued[channel][e.output.dequeuedCounts[channel]]
	e.output.dequeuedCounts[channel]++
	if packet.ExpiresAt != 0 && e.input.now >= packet.ExpiresAt {
		e.output.dropEvents = append(e.output.dropEvents, Event{Kind: EventDropped, Packet: packet.Packet})
		return
	}
	start := len(e.fragments) + fragmentHeaderSize
	fragments, err := e.appendMessage(appendEmptyHeader(e.fragments), channel, &packet.Packet)
	if err != nil {
		e.output.dropEvents = append(e.output.dropEvents, Event{Kind: EventDropped, Packet: packet.Packet, Err: err})
		return
	}
	messageSize := len(fragments) - start
	partial := &e.partial[channel]
	*partial = partialMessage{packet: *packet}
	if isDirect(&packet.Packet) {
		partial.directSizePerByte = float64(packet.Size) / float64(messageSize)
	}
	if messageSize > maxUnsplitSize {
		if packet.Size > 2*maxUnsplitSize {
			splitSize = min(splitSize, e.input.fragmentSize) // it may not compress as well as the previous frames
		}
		partial.unsent = bytes.Clone(fragments[start+splitSize:])
		if splitSize == 0 {
			return
		}
		fragments = fragments[:start+splitSize]
	}
	e.fragments = fragments
	e.finishFragment(channel, start)
}

// appendMessage appends the prefix, envelope and rows of packet to dst.
func (e *frameEncoder) appendMessage(dst []byte, channel int, packet *Packet) ([]byte, error) {
	now, events := e.input.now, packet.GetEvents()
	if events != nil && packet.HasTTL {
		events.Age = max(int64(now-packet.CreatedAt), 1)
	}
	prefix := uint64(proto.Size(packet.Envelope)) << 1
	if events != nil && e.input.useRowcodec && e.rows.canUseRowcodec(now, channel) {
		if size := rowcodec.EstimatePackedSize(packet.Rows, packet.RowIndexes); size <= rowcodec.MaxPackedSize {
			prefix |= rowcodecFlag
			e.rowcodecSize += size
		}
	}
	dst = binary.AppendUvarint(dst, prefix)
	// Deterministic sorts the map Loss.Counts, whose order would otherwise change the compressed size.
	dst, err := proto.MarshalOptions{UseCachedSize: true, Deterministic: true}.MarshalAppend(dst, packet.Envelope)
	switch {
	case err != nil || events == nil:
		return dst, err
	case prefix&rowcodecFlag != 0:
		return e.rows.appendRowcodec(dst, now, channel, packet), nil
	}
	return e.rows.appendPacked(dst, channel, packet), nil
}

// continueMessage appends the unsent bytes of channel's partial message,
// or only splitSize of them if there are more than maxUnsplitSize.
func (e *frameEncoder) continueMessage(channel, maxUnsplitSize, splitSize int) {
	partial := &e.partial[channel]
	fragment := partial.unsent
	partial.unsent = nil
	if len(fragment) > maxUnsplitSize {
		fragment, partial.unsent = fragment[:splitSize], fragment[splitSize:]
	}
	start := len(e.fragments) + fragmentHeaderSize
	e.fragments = append(appendEmptyHeader(e.fragments), fragment...)
	e.finishFragment(channel, start)
}

func appendEmptyHeader(dst []byte) []byte { return binary.LittleEndian.AppendUint32(dst, 0) }

// finishFragment writes the header of the fragment whose data is e.fragments[start:], and updates e.output.
func (e *frameEncoder) finishFragment(channel, start int) {
	partial, length := &e.partial[channel], len(e.fragments)-start
	header := uint32(length)<<lengthShift | uint32(channel)
	e.output.directSize += int(partial.directSizePerByte * float64(length))
	if partial.packet.GetAck() == nil && partial.packet.GetReport() == nil {
		e.output.isAckRequired = true
	}
	if partial.unsent != nil {
		header |= moreFragmentsFlag
	} else {
		if channel != signalChannel {
			e.output.completed = append(e.output.completed, partial.packet.track())
		}
		*partial = partialMessage{}
	}
	binary.LittleEndian.PutUint32(e.fragments[start-fragmentHeaderSize:], header)
}
