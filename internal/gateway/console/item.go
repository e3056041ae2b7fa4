package console

import (
	"strconv"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/catalog"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// item is the JSON form of a delivery; web/api.d.ts declares the same types for the page. Exactly one field is set.
type item struct {
	Event       *eventJSON      `json:"event,omitzero"`
	Gap         *gapJSON        `json:"gap,omitzero"`
	Notice      *pb.Notice      `json:"notice,omitzero"`
	Left        *pb.Left        `json:"left,omitzero"`
	SnapshotEnd *pb.SnapshotEnd `json:"snapshotEnd,omitzero"`
}

// eventJSON is an event with its position resolved, and without its payload.
type eventJSON struct {
	Type        string    `json:"type"`
	Key         string    `json:"key,omitempty"`
	Time        int64     `json:"time"`         // Unix milliseconds
	TTL         float64   `json:"ttl,omitzero"` // remaining seconds
	Priority    string    `json:"priority,omitempty"`
	Score       float64   `json:"score"`
	Origin      string    `json:"origin"`
	Via         []string  `json:"via,omitempty"`
	Publisher   string    `json:"publisher,omitempty"`
	PayloadSize int       `json:"payload,omitzero"` // bytes
	Position    []float64 `json:"at,omitempty"`     // latitude, longitude
	Names       []string  `json:"names,omitempty"`
	Values      []any     `json:"values,omitempty"` // parallel to Names; nil for an absent attribute
}

// gapJSON is a [pb.Gap] that omits Lost when it is 0, which means unknown. The generated struct's tags would write the 0.
type gapJSON struct {
	Lost   uint64 `json:"lost,omitzero"`
	Reason string `json:"reason,omitempty"`
	Broker string `json:"broker,omitempty"`
}

func convertDelivery(d *client.Delivery, types *catalog.Catalog) item {
	if gap := d.Gap; gap != nil {
		return item{Gap: &gapJSON{Lost: gap.GetLost(), Reason: gap.GetReason(), Broker: gap.GetBroker()}}
	}
	e := d.Event()
	if e == nil {
		return item{Notice: d.Notice, Left: d.Left, SnapshotEnd: d.SnapshotEnd}
	}
	converted := &eventJSON{
		Type: e.Type(), Key: e.Key, Time: e.Time.UnixMilli(), TTL: e.TTL.Seconds(), PayloadSize: len(e.Payload),
		Score: d.Score, Origin: d.Origin, Via: d.Via, Publisher: d.Publisher,
		Names: e.Shape.Names(), Values: make([]any, len(e.Shape.Names())),
	}
	if e.Priority != event.Routine {
		converted.Priority = e.Priority.String()
	}
	if lat, lon, ok := findPosition(e, types); ok {
		converted.Position = []float64{lat, lon}
	}
	for i, v := range e.Values {
		converted.Values[i] = convertValue(v)
	}
	return item{Event: converted}
}

// estimateSize returns the approximate length of the item's JSON encoding, in bytes.
func (i item) estimateSize() int {
	size := 128
	if converted := i.Event; converted != nil {
		size += len(converted.Type) + len(converted.Key)
		for n, name := range converted.Names {
			text, _ := converted.Values[n].(string)
			size += 12 + len(name) + len(text)
		}
	}
	return size
}

// convertValue returns the JSON form of v. Times and large integers have no exact JavaScript
// representation, so they use the form of the API's Value, which the page can pass back to Explain.
func convertValue(v event.Value) any {
	const maxExactInteger = 1 << 53
	switch {
	case v.Kind() == event.KindTime:
		return map[string]string{"time": v.Time().Format(time.RFC3339Nano)}
	case v.Kind() == event.KindInteger && (v.Int() > maxExactInteger || v.Int() < -maxExactInteger):
		return map[string]string{"integer": strconv.FormatInt(v.Int(), 10)}
	default:
		return v.Any()
	}
}

var positionShape = event.ShapeOf("position", "lat", "lon")

// findPosition returns the position of e, from the attributes that types declares or else from the default ones.
func findPosition(e *event.Event, types *catalog.Catalog) (lat, lon float64, ok bool) {
	if t := types.LookupType(e.Type()); t != nil && t.Lat != "" {
		e = &event.Event{Shape: positionShape, Values: []event.Value{e.Get(t.Lat), e.Get(t.Lon)}}
	}
	return fuzzy.Position(e)
}
