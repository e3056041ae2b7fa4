package tak

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/fnv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
)

// Text in generated XML is truncated to these lengths, in characters.
const (
	maxCallsignLength = 64
	maxRemarksLength  = 2000
)

// mapEvent is an event that has been converted for devices. It references no memory of the delivery's batch.
type mapEvent struct {
	frame        *frame
	uid          string
	eventType    string
	cotType      string
	time         time.Time
	staleAt      time.Time
	digest       cotxml.Digest
	origin       string   // the broker at which it was published
	sender       deviceID // the device of this gateway that sent it, or noDevice
	isRedelivery bool     // it may have been delivered before
	isPersistent bool     // it stays on the map, unlike a chat message or a task
	removedLinks []cotxml.Link
}

// convertDelivery converts the event in d. It returns nil and no error if the event does not belong on a map.
func (l *layer) convertDelivery(d *client.Delivery, now time.Time) (*mapEvent, error) {
	e := d.Event()
	m, err := l.buildMessage(e, d.Snapshot, now)
	if m == nil || isConnectionControl(m) {
		return nil, err
	}
	if len(m.XML) > cotxml.MaxElementBytes {
		return nil, fmt.Errorf("the event's XML is %d bytes, which exceeds the limit of %d for TAK clients; shorten it", len(m.XML), cotxml.MaxElementBytes)
	}
	converted := &mapEvent{
		frame: &frame{document: cotxml.EncodeDocument(m.XML), priority: e.Priority},
		uid:   m.UID, eventType: e.Type(), cotType: m.Type, time: e.Time, staleAt: cmp.Or(m.Stale, e.Time.Add(defaultTTL)),
		digest: m.Digest, origin: d.Origin, isRedelivery: d.Snapshot || d.PossibleDuplicate,
		isPersistent: !m.HasType("b-t", "b-f", "t", "y", typeCancel), removedLinks: listRemovedLinks(m),
	}
	if e.TTL > 0 {
		converted.frame.deadline = now.Add(e.TTL)
		if converted.frame.deadline.Before(converted.staleAt) {
			converted.staleAt = converted.frame.deadline
		}
	}
	return converted, nil
}

// buildMessage returns the CoT message in the payload of e, or else generates one from its attributes.
// The payload is used only if its type equals the type of e, because the publisher was authorized for that type only.
func (l *layer) buildMessage(e *event.Event, isSnapshot bool, now time.Time) (*cotxml.Message, error) {
	cotType, isCoT := strings.CutPrefix(e.Type(), cotxml.EventTypePrefix)
	if isCoT && len(e.Payload) > 0 {
		if m, err := cotxml.NewReader(bytes.NewReader(e.Payload)).ReadMessage(); err == nil && cotxml.ToEventType(m.Type) == e.Type() {
			return m, nil
		}
	}
	lat, lon, hasPosition := fuzzy.Position(e)
	if !hasPosition || e.Delete {
		return nil, nil
	}
	if lon > 180 {
		lon -= 360
	}
	fields := cotxml.Fields{
		UID: formatUID(e.Type(), deriveKey(e)), Type: l.cotType, How: "m-r", Time: e.Time, Stale: now.Add(cmp.Or(e.TTL, defaultTTL)),
		Lat: lat, Lon: lon, HAE: findNumber(e, "hae"), Course: findNumber(e, "course", "cog", "heading"),
		Callsign: fmt.Sprintf("%.*s", maxCallsignLength, cmp.Or(findText(e, "callsign", "name", "vesselname"), e.Key)), Remarks: formatRemarks(e),
	}
	if isSnapshot && e.TTL == 0 {
		fields.Stale = e.Time.Add(defaultTTL)
	}
	if isCoT { // for other types the unit of speed is unknown; CoT requires meters per second
		fields.Type, fields.Speed = strings.ReplaceAll(cotType, ".", "-"), findNumber(e, "speed")
	}
	return cotxml.Parse(fields.EncodeElement())
}

// formatUID returns the CoT uid for key. It prefixes a non-CoT key with eventType, so that keys of different types do not collide.
func formatUID(eventType, key string) string {
	if strings.HasPrefix(eventType, cotxml.EventTypePrefix) {
		return key
	}
	return eventType + "." + key
}

// deriveKey identifies the object that e describes: by its key, an identifying attribute, or else a hash of its values.
func deriveKey(e *event.Event) string {
	if name := cmp.Or(e.Key, findText(e, "uid", "id", "mmsi", "icao24", "icao", "callsign")); name != "" {
		return name
	}
	h := fnv.New64a()
	_, _ = h.Write(event.AppendValues(nil, e.Values))
	return fmt.Sprintf("%016x", h.Sum64())
}

// findText returns the first non-blank attribute of e among names, as text.
func findText(e *event.Event, names ...string) string {
	for _, name := range names {
		if s := strings.TrimSpace(e.Get(name).String()); s != "" {
			return s
		}
	}
	return ""
}

// findNumber returns the first numeric attribute of e among names, or nil.
func findNumber(e *event.Event, names ...string) *float64 {
	for _, name := range names {
		if v := e.Get(name); v.Kind() == event.KindNumber || v.Kind() == event.KindInteger {
			return new(v.Float())
		}
	}
	return nil
}

// formatRemarks lists the attributes of e, for the device's detail view.
func formatRemarks(e *event.Event) string {
	var b strings.Builder
	b.WriteString(e.Type())
	for name, v := range e.Attributes {
		if b.Len() < utf8.UTFMax*maxRemarksLength {
			fmt.Fprintf(&b, "\n%s: %.*s", name, maxRemarksLength, v)
		}
	}
	return fmt.Sprintf("%.*s", maxRemarksLength, b.String())
}
