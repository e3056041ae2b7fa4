package cotxml

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/fieldcast/fieldcast/event"
)

// Indexes into attributeNames and Message.values.
const (
	attrUID = iota
	attrType
	attrHow
	attrTime
	attrStart
	attrStale
	attrLat
	attrLon
	attrHAE
	attrCE
	attrLE
	attrCallsign
	attrSpeed
	attrCourse
	attrTeam
	attrRole
	attrBattery
	attrEmergency
	attrChatroom
	attrRemarks
	attributeCount
)

var attributeNames = [attributeCount]string{"uid", "cot_type", "how", "time", "start", "stale", "lat", "lon", "hae", "ce", "le",
	"callsign", "speed", "course", "team", "role", "battery", "emergency", "chatroom", "remarks"}

const (
	// EventTypePrefix starts the type of every event that is converted from CoT.
	EventTypePrefix = "cot."
	// unknownValue is CoT's sentinel for a missing height, position error, speed or course.
	unknownValue = 9999999
	// unknownValueInWebTAK is the sentinel that WebTAK sends, which is one digit shorter.
	unknownValueInWebTAK = 999999

	// staleEventTTL lets an event that is already stale reach the current subscribers.
	staleEventTTL = 10 * time.Second
	maxTTL        = 10 * 365 * 24 * time.Hour
)

// FormatUIDAddress returns the event address of the TAK device with the given uid.
func FormatUIDAddress(uid string) string { return "tak:uid:" + uid }

// FormatCallsignAddress returns the event address of the TAK devices with the given callsign.
func FormatCallsignAddress(callsign string) string { return "tak:callsign:" + callsign }

// ToEventType converts a cotType such as a-f-G to the event type cot.a.f.G.
// Empty tokens, and characters that are invalid in an event type, become "_".
func ToEventType(cotType string) string {
	tokens := strings.Split(strings.Map(func(r rune) rune {
		if r == '.' || r == '*' || r == '>' || unicode.IsSpace(r) || unicode.IsControl(r) {
			return '_'
		}
		return r
	}, cotType), "-")
	for i, token := range tokens {
		if token == "" {
			tokens[i] = "_"
		}
	}
	return EventTypePrefix + strings.Join(tokens, ".")
}

// HasType reports whether the message's type equals, or is a subtype of, one of cotTypes.
func (m *Message) HasType(cotTypes ...string) bool {
	return slices.ContainsFunc(cotTypes, func(cotType string) bool {
		rest, ok := strings.CutPrefix(m.Type, cotType)
		return ok && (rest == "" || rest[0] == '-')
	})
}

// Priority returns the event priority for the message's type: alerts are highest, then evacuation requests, then chat.
func (m *Message) Priority() event.Priority {
	switch {
	case m.HasType("b-a"):
		return event.Flash
	case m.HasType("b-r-f-h-c"):
		return event.Immediate
	case m.HasType("b-t-f"):
		return event.Prioritized
	default:
		return event.Routine
	}
}

// ComputeTTL returns the time from start to m.Stale, or 0 if either is zero.
// If the message is already stale at start, it returns staleEventTTL.
func (m *Message) ComputeTTL(start time.Time) time.Duration {
	switch {
	case m.Stale.IsZero() || start.IsZero():
		return 0
	case m.Stale.After(start):
		return min(m.Stale.Sub(start), maxTTL)
	default:
		return staleEventTTL
	}
}

// ToEvent converts the message to an event whose payload is the XML. The TTL is
// relative to the message's own time, so that a recording can be published later.
// An addressed message gets no key, because it must not replace the public state of its uid.
func (m *Message) ToEvent() event.Event {
	e := event.Event{
		Shape: event.ShapeOf(ToEventType(m.Type), attributeNames[:]...), Values: slices.Clone(m.values[:]),
		Time: m.values[attrTime].Time(), TTL: m.ComputeTTL(m.Time), Payload: m.XML, To: m.To, Priority: m.Priority(),
	}
	if remarks := strings.TrimSpace(string(m.remarks)); remarks != "" {
		e.Values[attrRemarks] = event.Text(remarks)
	}
	if len(m.To) == 0 {
		e.Key = m.UID
	}
	return e
}

// setValue sets the attribute at index unless it already has a value.
func (m *Message) setValue(index int, v event.Value) {
	if m.values[index].Kind() == event.KindAbsent {
		m.values[index] = v
	}
}

func (m *Message) setText(index int, text string) {
	if text != "" {
		m.setValue(index, event.Text(text))
	}
}

// setNumber ignores text that is not a finite number, or that means "unknown".
func (m *Message) setNumber(index int, text string) {
	f, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	isUnknown := f == unknownValue || f == unknownValueInWebTAK || f < 0 && (index == attrSpeed || index == attrCourse)
	if err == nil && !isUnknown && !math.IsNaN(f) && !math.IsInf(f, 0) {
		m.setValue(index, event.Number(f))
	}
}

// parseTime parses, stores and returns the time attribute at index. A time without a zone is in UTC.
func (m *Message) parseTime(index int, attributes xmlAttributes) (time.Time, error) {
	text := strings.TrimSpace(attributes.get(attributeNames[index]))
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, text); err == nil {
			m.setValue(index, event.Time(t))
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("the event's %s attribute %.40q is not a valid time; use the format 2026-03-15T14:22:10Z", attributeNames[index], text)
}
