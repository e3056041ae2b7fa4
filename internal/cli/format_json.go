package cli

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// jsonFormatter formats deliveries as JSON Lines, which package ingest parses back with the same kinds.
// It does not use encoding/json/v2, which neither distinguishes 60.0 from 60 nor escapes every terminal control.
type jsonFormatter struct {
	labels labelCache
	// timeLikeTextNames is set by appendAttributes to the text attributes that would be parsed back as times.
	timeLikeTextNames []string
}

func (*jsonFormatter) formatTrailer() string { return "" }

func (f *jsonFormatter) appendDelivery(dst []byte, d *client.Delivery) ([]byte, bool) {
	switch d.Kind {
	case client.KindEvent:
		dst = f.appendOpenEvent(dst, d.Event())
		dst = appendFloat(append(dst, `,"score":`...), d.Score)
		dst = appendJSONString(append(dst, `,"origin":`...), d.Origin)
		dst = appendOptionalString(dst, `,"publisher":`, d.Publisher)
		dst = appendOptionalList(dst, `,"via":`, d.Via)
		for flagName := range listFlagNames(d) {
			dst = append(appendJSONString(append(dst, ','), flagName), ":true"...)
		}
	case client.KindGap:
		dst = append(dst, `{"gap":{`...)
		if d.Gap.Lost > 0 {
			dst = fmt.Appendf(dst, `"lost":%d,`, d.Gap.Lost)
		}
		dst = appendJSONString(append(dst, `"reason":`...), d.Gap.Reason)
		dst = appendOptionalString(dst, `,"broker":`, d.Gap.Broker)
		dst = append(dst, '}')
	case client.KindLeft:
		dst = appendJSONString(append(dst, `{"left":{"type":`...), d.Left.Type)
		dst = appendOptionalString(dst, `,"key":`, d.Left.Key)
		dst = appendOptionalString(dst, `,"reason":`, d.Left.Reason)
		dst = append(dst, '}')
	default:
		return dst, false
	}
	return append(dst, "}\n"...), true
}

// appendOpenEvent appends e as a JSON object without the closing brace, so that the caller can add members.
func (f *jsonFormatter) appendOpenEvent(dst []byte, e *event.Event) []byte {
	dst = appendJSONString(append(dst, `{"type":`...), e.Type())
	dst = f.appendAttributes(append(dst, `,"attributes":`...), e)
	dst = appendOptionalList(dst, `,"text":`, f.timeLikeTextNames)
	dst = appendOptionalString(dst, `,"key":`, e.Key)
	if !e.Time.IsZero() {
		dst = appendJSONValue(append(dst, `,"time":`...), event.Time(e.Time))
	}
	dst = appendOptionalString(dst, `,"priority":`, e.Priority.String())
	dst = appendOptionalList(dst, `,"to":`, e.To)
	if e.TTL > 0 {
		dst = appendOptionalString(dst, `,"ttl":`, e.TTL.String())
	}
	if e.Delete {
		dst = append(dst, `,"delete":true`...)
	}
	if len(e.Payload) > 0 {
		dst = append(base64.StdEncoding.AppendEncode(append(dst, `,"payload":"`...), e.Payload), '"')
	}
	return dst
}

// appendAttributes appends the attributes of e that have a value as a JSON object, and sets f.timeLikeTextNames.
func (f *jsonFormatter) appendAttributes(dst []byte, e *event.Event) []byte {
	labels := f.labels.getLabels(e.Shape, formatJSONLabel)
	f.timeLikeTextNames = f.timeLikeTextNames[:0]
	dst = append(dst, '{')
	start := len(dst)
	for i, v := range e.Values {
		if v.Kind() == event.KindAbsent {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = appendJSONValue(append(dst, labels[i]...), v)
		if v.Kind() != event.KindText {
			continue
		}
		if t, ok := event.ParseTime(v.Text()); ok && event.Time(t) != v {
			f.timeLikeTextNames = append(f.timeLikeTextNames, e.Shape.Names()[i])
		}
	}
	return append(dst, '}')
}

func formatJSONLabel(name string) string { return string(append(appendJSONString(nil, name), ':')) }

func appendJSONValue(dst []byte, v event.Value) []byte {
	switch v.Kind() {
	case event.KindNumber:
		return appendFloat(dst, v.Float())
	case event.KindInteger:
		return strconv.AppendInt(dst, v.Int(), 10)
	case event.KindBool:
		return strconv.AppendBool(dst, v.Bool())
	case event.KindTime:
		return append(appendTime(append(dst, '"'), v.Int()), '"')
	default:
		return appendJSONString(dst, v.Text())
	}
}

// appendJSONString appends text as a JSON string. Unlike jsontext.AppendQuote, it escapes every terminal control.
func appendJSONString(dst []byte, text string) []byte {
	// The characters that have a two-byte escape sequence, and the second byte of each sequence.
	const shortEscapeInputs, shortEscapeOutputs = "\"\\\n\t", `"\nt`
	dst = append(dst, '"')
	copied := 0 // text[:copied] has been appended
	for offset := countSafePrefix(text); offset < len(text); offset += countSafePrefix(text[offset:]) {
		r, size := utf8.DecodeRuneInString(text[offset:])
		if i := strings.IndexRune(shortEscapeInputs, r); i >= 0 {
			dst = append(append(dst, text[copied:offset]...), '\\', shortEscapeOutputs[i])
			copied = offset + size
		} else if isTerminalControl(r) || r == utf8.RuneError {
			dst = fmt.Appendf(append(dst, text[copied:offset]...), `\u%04x`, r)
			copied = offset + size
		}
		offset += size
	}
	return append(append(dst, text[copied:]...), '"')
}

// appendOptionalString appends label verbatim and value as a JSON string, unless value is empty.
func appendOptionalString(dst []byte, label, value string) []byte {
	if value == "" {
		return dst
	}
	return appendJSONString(append(dst, label...), value)
}

// appendOptionalList appends label verbatim and values as a JSON array, unless values is empty.
func appendOptionalList(dst []byte, label string, values []string) []byte {
	if len(values) == 0 {
		return dst
	}
	dst = append(append(dst, label...), '[')
	for _, value := range values {
		dst = append(appendJSONString(dst, value), ',')
	}
	return append(dst[:len(dst)-1], ']')
}
