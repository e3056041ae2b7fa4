package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// maxMessageSize limits one encoded envelope with its rows.
const maxMessageSize = 512 << 20

var (
	errTruncated       = errors.New("a fragment or an envelope is truncated")
	errMessageTooLarge = fmt.Errorf("a message exceeds the limit of %d bytes", maxMessageSize)
)

// frameDecoder turns the frames of one connection back into packets.
type frameDecoder struct {
	decompressor decompressor
	rows         rowDecoder
	// partial is, for each channel, the fragments of an incomplete message.
	partial [channelCount][]byte
	// firstFragmentAt is when the first fragment of each channel's current message arrived.
	firstFragmentAt [channelCount]monotonic.Time
	packets         []Packet
}

// decodeFrame returns the packets that frame completes. The slice is valid until resetOutput.
func (d *frameDecoder) decodeFrame(now monotonic.Time, frame *peerpb.Frame) ([]Packet, error) {
	fragments, err := d.decompressor.decompress(frame)
	if err != nil {
		return nil, err
	}
	d.rows.rowcodecSize = 0
	for remaining := fragments; len(remaining) > 0; {
		if len(remaining) < fragmentHeaderSize {
			return nil, errTruncated
		}
		header := binary.LittleEndian.Uint32(remaining)
		channel, end := int(header&channelMask), fragmentHeaderSize+int(header>>lengthShift)
		switch {
		case end > len(remaining):
			return nil, errTruncated
		case channel >= channelCount:
			return nil, fmt.Errorf("a fragment has channel %d, but the highest is %d", channel, channelCount-1)
		case len(d.partial[channel])+end > maxMessageSize:
			return nil, errMessageTooLarge
		}
		data, allocationSize := remaining[fragmentHeaderSize:end], cap(fragments)
		remaining = remaining[end:]
		if d.partial[channel] == nil {
			d.firstFragmentAt[channel] = now
		}
		if header&moreFragmentsFlag != 0 {
			d.partial[channel] = appendDoubling(d.partial[channel], data)
			continue
		}
		if d.partial[channel] != nil {
			data = append(d.partial[channel], data...)
			allocationSize = cap(data)
			d.partial[channel] = nil
		}
		packet, err := d.decodeMessage(channel, data, allocationSize)
		if err != nil {
			return nil, err
		}
		d.packets = append(d.packets, packet)
	}
	return d.packets, nil
}

// resetOutput prepares for the next frame, and drops the references to the packets of the last one.
func (d *frameDecoder) resetOutput() { d.packets = resetSlice(d.packets) }

// appendDoubling appends data to dst, and at least doubles the capacity when it must grow.
// The built-in append grows large slices by a quarter, which would copy a large message many times.
func appendDoubling(dst, data []byte) []byte {
	if cap(dst)-len(dst) < len(data) {
		dst = slices.Grow(dst, max(len(data), len(dst)))
	}
	return append(dst, data...)
}

// decodeMessage decodes message, which is part of an allocation of allocationSize bytes that is never reused.
func (d *frameDecoder) decodeMessage(channel int, message []byte, allocationSize int) (Packet, error) {
	prefix, prefixSize := binary.Uvarint(message)
	if prefixSize <= 0 || prefix>>1 > uint64(len(message)-prefixSize) {
		return Packet{}, errTruncated
	}
	envelopeSize := int(prefix >> 1)
	envelope, rows := message[prefixSize:prefixSize+envelopeSize], message[prefixSize+envelopeSize:]
	packet := Packet{Envelope: new(peerpb.Envelope), Size: len(message)}
	if err := proto.Unmarshal(envelope, packet.Envelope); err != nil {
		return Packet{}, err
	}
	if selectChannel(packet) != channel || packet.Priority > flashChannel && packet.HasEventsOrLoss() {
		return Packet{}, fmt.Errorf("an envelope with priority %d does not belong on channel %d", packet.Priority, channel)
	}
	events := packet.GetEvents()
	if events == nil {
		return packet, nil
	}

	var err error
	isRowcodec := prefix&rowcodecFlag != 0
	if isRowcodec {
		packet.Rows, err = d.rows.decodeRowcodec(channel, rows)
	} else {
		packet.Rows, err = d.rows.decodePacked(channel, rows, allocationSize)
	}
	if err != nil {
		return Packet{}, err
	}
	if isRowcodec {
		packet.Size = envelopeSize + packet.Rows.Size() // a relay queues the decoded rows
	}
	packet.RowIndexes = packet.Rows.All()
	events.Rows = nil
	if events.Age > 0 {
		packet.HasTTL = true
		packet.CreatedAt = d.firstFragmentAt[channel] - monotonic.Time(events.Age)
	}
	return packet, nil
}
