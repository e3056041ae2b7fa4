package nodetest

import (
	"fmt"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// EventType is the type of the events from NewEvent, and the pattern of the subscriptions from NewInterest.
const EventType = "track.air"

// NewEvent returns an event whose only attribute, n, has value.
func NewEvent(value int64, header event.Header) event.Event {
	return event.Event{Shape: event.ShapeOf(EventType, "n"), Values: []event.Value{event.Integer(value)}, Header: header}
}

// NewEvents returns an event with an empty header for each of values.
func NewEvents(values ...int64) (events []event.Event) {
	for _, value := range values {
		events = append(events, NewEvent(value, event.Header{}))
	}
	return events
}

// NewVersion returns a version of key that was observed at unixSeconds.
func NewVersion(key string, value, unixSeconds int64) event.Event {
	return NewEvent(value, event.Header{Key: key, Time: time.Unix(unixSeconds, 0)})
}

// PackRows returns events as one batch.
func PackRows(events ...event.Event) *event.Rows {
	var builder event.Builder
	for _, e := range events {
		builder.Add(&e)
	}
	return builder.Finish()
}

// CompileFilter returns a filter that accepts only exact matches.
func CompileFilter(text string) *fuzzy.Filter {
	return must.Get(fuzzy.Compile(text, fuzzy.Options{Threshold: 1}))
}

// NewInterest returns the first version of a subscription to EventType.
func NewInterest(id uint64, filter string) *peerpb.Interest {
	return &peerpb.Interest{Id: id, Version: id, Pattern: EventType, Filter: CompileFilter(filter).Marshal()}
}

// NewEventsPacket returns routine events that peer has matched against interestVersion, and numbered from baseSequence.
func NewEventsPacket(peer *interest.Peer, baseSequence, interestVersion uint64, events ...event.Event) link.Packet {
	rows := PackRows(events...)
	return link.Packet{Rows: rows, RowIndexes: rows.All(), Envelope: &peerpb.Envelope{
		Origin: peer.Name(), Route: []*peerpb.Destination{{Broker: BrokerName, Session: peer.ID(), InterestVersion: interestVersion}},
		Body: &peerpb.Envelope_Events{Events: &peerpb.Events{BaseSequence: baseSequence}},
	}}
}

// FormatRows describes each of the rows at rowIndexes by its value of n: "7", or "a=7" if it has the key a.
func FormatRows(rows *event.Rows, rowIndexes []uint32) (texts []string) {
	for _, rowIndex := range rowIndexes {
		var e event.Event
		shape, row := rows.At(rowIndex)
		if err := row.Decode(shape, &e); err != nil {
			panic(err)
		}
		texts = append(texts, strings.TrimPrefix(e.Key+"="+e.Get("n").String(), "="))
	}
	return texts
}

// FormatPackets describes the rows and loss markers in packets, separated by spaces.
func FormatPackets(packets []link.Packet) string {
	var texts []string
	for _, packet := range packets {
		switch marker := packet.GetLoss(); {
		case marker == nil:
			texts = append(texts, FormatRows(packet.Rows, packet.RowIndexes)...)
		case marker.GetSnapshotEnd() != 0:
			texts = append(texts, "end")
		default:
			texts = append(texts, fmt.Sprintf("loss(%s %v %v)", marker.GetReason(), marker.GetCounts(), marker.GetTypes()))
		}
	}
	return strings.Join(texts, " ")
}
