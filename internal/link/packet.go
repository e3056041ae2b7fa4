package link

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// Packet is the in-memory form of an envelope, as the layers above a link send and receive it.
// The recipient of a Packet owns the Envelope and its Events message. Everything that
// those point to is shared and must not be modified.
type Packet struct {
	*peerpb.Envelope
	// Rows and RowIndexes replace Events.Rows, which is empty. A link encodes the rows at
	// those indexes with their batch offsets, and decodes them at the other end.
	Rows       *event.Rows
	RowIndexes []uint32
	// HasTTL is true if any row has a time to live, which is measured from CreatedAt. The sending
	// link derives Events.Age from CreatedAt, and the receiving link derives both fields from Events.Age.
	HasTTL    bool
	CreatedAt monotonic.Time
	// ExpiresAt, unless 0, is when the last row expires. A link drops a packet that it dequeues after that time.
	ExpiresAt monotonic.Time
	// Size is the approximate encoded size in bytes, before compression.
	Size int
	// LinkCapacity is set on a packet received from a link that compresses. It is the total Size
	// of outgoing packets that would fill that link's congestion window.
	LinkCapacity int
}

// HasEventsOrLoss reports whether the packet carries events or a loss marker, and so has sequence numbers and a priority.
// Links send all other packets ahead of these, except that a large Control message follows flash events.
func (p Packet) HasEventsOrLoss() bool { return p.GetEvents() != nil || p.GetLoss() != nil }
