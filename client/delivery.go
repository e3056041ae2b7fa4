package client

import (
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Kind identifies what a Delivery holds.
type Kind uint8

// The kinds of delivery.
const (
	// KindEvent is a matching event.
	KindEvent Kind = iota
	// KindGap reports that matching events were lost.
	KindGap
	// KindNotice warns that the filter is valid but probably mistaken.
	KindNotice
	// KindLeft reports that a key no longer matches the subscription, has expired or was deleted.
	KindLeft
	// KindSnapshotEnd separates the snapshot from live events.
	KindSnapshotEnd
)

// Delivery is one event or notification from a subscription. The next iteration overwrites it;
// call [Delivery.Clone] to retain it.
type Delivery struct {
	Kind Kind

	// Score is how well the event matches, from the threshold up to 1.
	Score float64
	// Origin is the broker at which the event was published.
	Origin string
	// Publisher is the identity in the publisher's certificate, if it had one.
	Publisher string
	// Via lists the brokers that relayed the event, in order. Do not modify it.
	Via []string
	// PossibleDuplicate is true if the event may have been delivered before, because a failure interrupted its publication or delivery.
	PossibleDuplicate bool
	// Snapshot is true if the event belongs to the snapshot that Query.Snapshot requested.
	Snapshot bool
	// Entered is true, with Query.Transitions, if the event's key did not match the filter before.
	Entered bool

	// Of these fields, only the one that corresponds to Kind is set.
	Gap         *pb.Gap
	Notice      *pb.Notice
	Left        *pb.Left
	SnapshotEnd *pb.SnapshotEnd

	rows       *event.Rows
	rowIndex   uint32
	acceptedAt int64         // when the origin accepted the event, in Unix nanoseconds
	age        time.Duration // to subtract from the event's TTL
	isDecoded  bool          // event holds the row at rowIndex
	event      event.Event
}

// Event returns the event, or nil for any other kind of delivery. Its Time is always set, and its
// TTL is the remaining time. The first call decodes it, and the next delivery overwrites it.
func (d *Delivery) Event() *event.Event {
	if d.Kind != KindEvent {
		return nil
	}
	e := &d.event
	if !d.isDecoded {
		shape, row := d.rows.At(d.rowIndex)
		e.Shape = shape
		_ = row.Decode(shape, e) // the origin accepted the row only after decoding it
		if e.Time.IsZero() {
			e.Time = time.Unix(0, d.acceptedAt).UTC()
		}
		if e.TTL > 0 {
			e.TTL = max(e.TTL-d.age, 1) // 0 would mean that it never expires
		}
		d.isDecoded = true
	}
	return e
}

// Clone returns a copy that stays valid, and that does not retain the rest of its batch in memory.
func (d *Delivery) Clone() *Delivery {
	clone := *d
	if d.Kind == KindEvent {
		var builder event.Builder
		builder.AddRow(d.rows.At(d.rowIndex))
		clone.rows, clone.rowIndex, clone.isDecoded, clone.event = builder.Finish(), 0, false, event.Event{}
		clone.Via = slices.Clone(d.Via)
		clone.Event()
	}
	return &clone
}

// deliveryReader extracts deliveries from a stream's responses. Only the iterating goroutine uses it.
type deliveryReader struct {
	decoder  event.Decoder
	items    []*pb.Item // the unread items of the current response
	item     *pb.Item   // the item whose rows are being read
	scores   []float64
	nextRow  uint32               // the index of item's next row
	rowCount uint32               // item's row count
	cursor   [cursorLength]uint64 // the position of the last delivery in each of the broker's queues, by pb.Item.Lane
	delivery Delivery
}

// cursorLength is the number of queues in a subscription: one per priority, and one for the snapshot.
const cursorLength = event.Priorities + 1

func (r *deliveryReader) hasBuffered() bool { return r.nextRow < r.rowCount || len(r.items) > 0 }

// readDelivery loads the current response's next delivery into r.delivery, and reports whether there was one.
// It skips deliveries that a resumed stream repeats.
func (r *deliveryReader) readDelivery() (bool, error) {
	d := &r.delivery
	for {
		for r.nextRow < r.rowCount {
			rowIndex := r.nextRow
			r.nextRow++
			if r.advanceCursor(r.item, d.rows.Offset(rowIndex)) {
				d.rowIndex, d.isDecoded, d.Score = rowIndex, false, 1
				if int(rowIndex) < len(r.scores) {
					d.Score = r.scores[rowIndex]
				}
				return true, nil
			}
		}
		if len(r.items) == 0 {
			return false, nil
		}
		item := r.items[0]
		r.items = r.items[1:]
		*d = Delivery{event: event.Event{Values: d.event.Values}}
		if item.Run != nil {
			if err := r.startRun(item, item.Run); err != nil {
				return false, err
			}
		}
		switch kind := item.Kind.(type) {
		case *pb.Item_Gap:
			d.Kind, d.Gap = KindGap, kind.Gap
		case *pb.Item_Notice:
			d.Kind, d.Notice = KindNotice, kind.Notice
		case *pb.Item_Left:
			d.Kind, d.Left = KindLeft, kind.Left
		case *pb.Item_SnapshotEnd:
			d.Kind, d.SnapshotEnd = KindSnapshotEnd, kind.SnapshotEnd
		}
		if d.Kind != KindEvent && r.advanceCursor(item, 0) {
			return true, nil
		}
	}
}

// startRun decodes the rows of run, which belongs to item, and copies its metadata into r.delivery.
func (r *deliveryReader) startRun(item *pb.Item, run *pb.Run) error {
	rows, err := r.decoder.Decode(run.Rows)
	if err != nil {
		return err
	}
	r.item, r.scores, r.nextRow, r.rowCount = item, run.Scores, 0, uint32(rows.Len())
	d := &r.delivery
	d.Origin, d.Publisher, d.Via = run.Origin, run.Publisher, run.Via
	d.PossibleDuplicate, d.Snapshot, d.Entered = run.PossibleDuplicate, run.Snapshot, run.Entered
	d.rows, d.acceptedAt, d.age = rows, run.Accepted, time.Duration(run.Age)
	return nil
}

// advanceCursor moves the cursor to item's row at offset. It returns false if the cursor already covers
// that row. An item with position 0 is not tracked, and is always new.
func (r *deliveryReader) advanceCursor(item *pb.Item, offset uint32) bool {
	if item.Position == 0 || item.Lane >= cursorLength {
		return true
	}
	position := item.Position + uint64(offset)
	if position <= r.cursor[item.Lane] {
		return false
	}
	r.cursor[item.Lane] = position
	return true
}
