package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

// textFormatter is the default, human-readable format. Each event is a line with its time, type, score, route and attributes.
type textFormatter struct{ labels labelCache }

func (*textFormatter) formatTrailer() string { return "" }

func (f *textFormatter) appendDelivery(dst []byte, d *client.Delivery) ([]byte, bool) {
	if d.Kind != client.KindEvent {
		return append(append(dst, escapeControls(describeMarker(d))...), '\n'), d.Kind == client.KindGap || d.Kind == client.KindLeft
	}
	e := d.Event()
	start := len(dst)
	dst = append(appendTime(dst, e.Time.Unix()*1e9), "  "...)
	dst[start+len(time.DateOnly)] = ' ' // replaces the T of RFC 3339
	dst = append(append(dst, e.Type()...), "  "...)
	dst = append(strconv.AppendFloat(dst, d.Score, 'f', 2, 64), "  ["...)
	if d.Publisher != "" {
		dst = append(append(dst, d.Publisher...), '@')
	}
	dst = append(dst, d.Origin...)
	for _, relay := range d.Via {
		dst = append(append(dst, '>'), relay...)
	}
	dst = appendTextHeader(dst, &e.Header)
	for flagName := range listFlagNames(d) {
		dst = append(append(dst, ' '), flagName...)
	}
	dst = append(append(dst[:start], escapeControls(string(dst[start:]))...), "] "...)
	for i, label := range f.labels.getLabels(e.Shape, formatTextLabel) {
		if v := e.Values[i]; v.Kind() != event.KindAbsent {
			dst = appendTextValue(append(dst, label...), v)
		}
	}
	return append(dst, '\n'), true
}

func formatTextLabel(name string) string { return " " + escapeControls(fuzzy.QuoteName(name)) + "=" }

// appendTextHeader appends the fields of header that are set, except the time, each after a space.
func appendTextHeader(dst []byte, header *event.Header) []byte {
	if header.Priority != event.Routine {
		dst = append(append(dst, ' '), header.Priority.String()...)
	}
	if header.Delete {
		dst = append(dst, " delete"...)
	}
	if header.Key != "" {
		dst = strconv.AppendQuote(append(dst, " key="...), header.Key)
	}
	if len(header.To) > 0 {
		dst = append(append(dst, " to="...), strings.Join(header.To, ",")...)
	}
	if header.TTL > 0 {
		dst = append(append(dst, " ttl="...), formatDuration(header.TTL)...)
	}
	if len(header.Payload) > 0 {
		dst = fmt.Appendf(dst, " payload=%dB", len(header.Payload))
	}
	return dst
}

// appendTextValue appends v in a syntax that identifies its kind, with control characters escaped.
func appendTextValue(dst []byte, v event.Value) []byte {
	switch text := v.Text(); {
	case v.Kind() == event.KindAbsent:
		return dst
	case v.Kind() == event.KindTime:
		return appendTime(dst, v.Int())
	case countSafePrefix(text) < len(text):
		return strconv.AppendQuoteToGraphic(dst, text)
	default:
		return appendJSONValue(dst, v)
	}
}

// describeMarker returns a one-line description of d, which must not be an event.
func describeMarker(d *client.Delivery) string {
	switch d.Kind {
	case client.KindGap:
		lostEvents := "an unknown number of events"
		if d.Gap.Lost > 0 {
			lostEvents = formatCount(d.Gap.Lost, "event")
		}
		return fmt.Sprintf("gap: %s lost (%s%s)", lostEvents, d.Gap.Reason, formatOptional(" at ", d.Gap.Broker))
	case client.KindNotice:
		return fmt.Sprintf("notice%s: %s", formatOptional(" from ", d.Notice.Broker), d.Notice.Message)
	case client.KindLeft:
		return fmt.Sprintf("left: %s %q (%s)", d.Left.Type, d.Left.Key, d.Left.Reason)
	default:
		return "end of snapshot" + formatOptional("; it lacks the state of ", strings.Join(d.SnapshotEnd.Unreached, ", "))
	}
}
