package tak

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
)

// The CoT types that the gateway acts on.
const (
	typePing   = "t-x-c-t"
	typePong   = "t-x-c-t-r"
	typeDelete = "t-x-d-d"
	typeCancel = "b-a-o-can"
	typeAlert  = "b-a"
)

// defaultTTL applies to events without a stale time.
const defaultTTL = 5 * time.Minute

// isConnectionControl reports whether m concerns only its own connection: a ping, a request
// to switch from XML to protobuf, or pytak's initial message, which is a delete without a target.
func isConnectionControl(m *cotxml.Message) bool {
	return m.HasType(typePing, "t-x-takp") || m.Type == typeDelete && len(m.Links) == 0
}

// listRemovedLinks returns the objects that m removes from the map.
func listRemovedLinks(m *cotxml.Message) []cotxml.Link {
	switch m.Type {
	case typeDelete:
		return m.Links
	case typeCancel: // ATAK reuses the alert's uid; other clients link to the alert, and also to its sender
		alerts := slices.DeleteFunc(slices.Clone(m.Links), func(l cotxml.Link) bool { return !strings.HasPrefix(l.Type, typeAlert+"-") })
		return append(alerts, cotxml.Link{UID: m.UID})
	default:
		return nil
	}
}

// handleMessage replies to a ping, or publishes m. An error closes the connection.
func (d *device) handleMessage(m *cotxml.Message, now time.Time) error {
	if m.Type == typePing {
		pong := cotxml.Fields{UID: "takPong", Type: typePong, How: "h-g-i-g-o", Time: now, Stale: now.Add(20 * time.Second)}
		d.writer.enqueue(&frame{document: cotxml.EncodeDocument(pong.EncodeElement()), priority: event.Flash}, now)
	}
	if isConnectionControl(m) {
		return nil
	}
	events := d.convertMessage(m, now)
	for i := range events {
		if err := d.identity.AuthorizePublish(events[i].Type()); err != nil {
			d.updateMailbox(m, false)
			d.logDroppedInput(err)
			return nil
		}
	}
	// A message that was first seen from another source is an echo. Only its first sender may repeat it.
	isEcho := d.gateway.firstSenders.getOrPut(m.Digest, d.id) != d.id
	d.updateMailbox(m, isEcho)
	if isEcho {
		return nil
	}
	for i := range events {
		e := &events[i]
		if e.Key != "" && len(e.Key) <= event.DefaultLimits.NameBytes {
			latest, _ := d.gateway.publishedVersions.get(e.Key)
			d.gateway.publishedVersions.put(e.Key, latest.merge(version{e.Time, []string{e.Type()}}))
		}
		if err := d.publisher.Send(e); err != nil {
			return err
		}
	}
	return nil
}

// convertMessage returns the event for m, followed by a delete for each key that m removes from the broker's state.
func (d *device) convertMessage(m *cotxml.Message, now time.Time) []event.Event {
	e := m.ToEvent()
	e.TTL = cmp.Or(m.ComputeTTL(now), defaultTTL)
	if e.Time.IsZero() || e.Time.After(now) {
		e.Time = now
	}
	if len(e.To) > 0 {
		return []event.Event{e}
	}
	// Device clocks are not synchronized, so order the event after every version that this device could have received.
	e.Time = d.getLatestVersion(m.UID).advanceTime(e.Time)
	var deletes []event.Event
	for _, target := range listRemovedLinks(m) {
		latest := d.getLatestVersion(target.UID)
		e.Time = latest.advanceTime(e.Time)
		if strings.Contains(target.Type, "-") { // a CoT type, not a placeholder such as "none"
			latest = latest.merge(version{types: []string{cotxml.ToEventType(target.Type)}})
		}
		for _, eventType := range latest.types {
			if strings.HasPrefix(eventType, cotxml.EventTypePrefix) && eventType != e.Type() {
				deletes = append(deletes, event.Event{Shape: event.ShapeOf(eventType), Key: target.UID, Delete: true, Time: e.Time, Priority: e.Priority})
			}
		}
	}
	return append([]event.Event{e}, deletes...)
}

// getLatestVersion merges the version of uid in the map state with the one that this gateway last published.
func (d *device) getLatestVersion(uid string) version {
	published, _ := d.gateway.publishedVersions.get(uid)
	return d.feed.getVersion(uid).merge(published)
}
