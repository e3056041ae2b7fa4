package cotxml

import (
	"bytes"
	"encoding/xml"
	"slices"
	"strconv"
	"time"
)

const declaration = `<?xml version="1.0" encoding="UTF-8" standalone="yes"?>` + "\n"

// MaxElementBytes is the size of the largest event element whose document, from
// [EncodeDocument], is below the 64 KiB limit of TAK clients.
const MaxElementBytes = 64<<10 - 1 - len(declaration)

// EncodeDocument frames element as TAK clients expect it on a stream: preceded by
// an XML declaration and a newline, and followed by nothing, not even a newline.
func EncodeDocument(element []byte) []byte { return slices.Concat([]byte(declaration), element) }

// Fields describes a CoT event that is generated instead of parsed.
type Fields struct {
	UID, Type, How string
	Time, Stale    time.Time
	Lat, Lon       float64
	// HAE (height above the ellipsoid), Speed and Course are written as unknown if nil.
	HAE, Speed, Course *float64
	Callsign, Remarks  string
	// DeleteTarget, if its UID is set, is the object that a delete message (t-x-d-d) removes from the map.
	DeleteTarget Link
}

// EncodeElement returns the event element, with every attribute that TAK clients require.
func (f *Fields) EncodeElement() []byte {
	var w xmlWriter
	w.writeTag("event", ">", "version", "2.0", "uid", f.UID, "type", f.Type, "how", f.How,
		"time", formatTime(f.Time), "start", formatTime(f.Time), "stale", formatTime(f.Stale))
	w.writeTag("point", "/>", "lat", formatNumber(&f.Lat), "lon", formatNumber(&f.Lon), "hae", formatNumber(f.HAE), "ce", formatNumber(nil), "le", formatNumber(nil))
	w.WriteString("<detail>")
	if f.Callsign != "" {
		w.writeTag("contact", "/>", "callsign", f.Callsign)
	}
	if f.Speed != nil || f.Course != nil {
		w.writeTag("track", "/>", "speed", formatNumber(f.Speed), "course", formatNumber(f.Course))
	}
	if f.DeleteTarget.UID != "" {
		w.writeTag("link", "/>", "uid", f.DeleteTarget.UID, "type", f.DeleteTarget.Type, "relation", "none")
		w.WriteString("<__forcedelete/>")
	}
	if f.Remarks != "" {
		w.WriteString("<remarks>")
		w.writeText(f.Remarks)
		w.WriteString("</remarks>")
	}
	w.WriteString("</detail>" + endTag)
	return w.Bytes()
}

type xmlWriter struct{ bytes.Buffer }

// writeTag writes a start tag that ends with terminator. attributes alternates names and values.
func (w *xmlWriter) writeTag(name, terminator string, attributes ...string) {
	w.WriteString("<" + name)
	for pair := range slices.Chunk(attributes, 2) {
		w.WriteString(" " + pair[0] + `="`)
		w.writeText(pair[1])
		w.WriteString(`"`)
	}
	w.WriteString(terminator)
}

// writeText escapes s, and replaces the characters that are invalid in XML.
func (w *xmlWriter) writeText(s string) { _ = xml.EscapeText(w, []byte(s)) }

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func formatNumber(value *float64) string {
	if value == nil {
		return strconv.Itoa(unknownValue)
	}
	return strconv.FormatFloat(*value, 'f', -1, 64)
}
