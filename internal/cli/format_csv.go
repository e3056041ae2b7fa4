package cli

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// csvFormatter formats events as CSV that is safe to open in a spreadsheet. The header is written with the
// first event, so any attribute that has no column goes into a JSON object in the last column, event.other.
type csvFormatter struct {
	columns     []string // attribute names; if empty, those of the first event are used
	isTerminal  bool
	wroteHeader bool

	lastShape       *event.Shape
	columnIndexes   []int       // the index in lastShape of each of columns, or -1
	otherAttributes event.Event // scratch space for event.other
	jsonFormatter   jsonFormatter
}

// formatTrailer returns the header if there were no events.
func (f *csvFormatter) formatTrailer() string {
	if f.wroteHeader {
		return ""
	}
	return string(f.appendHeader(nil))
}

func (f *csvFormatter) appendHeader(dst []byte) []byte {
	for _, name := range slices.Concat(metadataNames[:], f.columns) {
		dst = append(f.appendEscapedText(dst, name), ',')
	}
	return append(dst, "event.other\n"...)
}

func (f *csvFormatter) appendDelivery(dst []byte, d *client.Delivery) ([]byte, bool) {
	e := d.Event()
	if e == nil {
		return dst, false
	}
	if !f.wroteHeader {
		f.wroteHeader = true
		if len(f.columns) == 0 {
			f.columns = e.Shape.Names()
		}
		dst = f.appendHeader(dst)
	}
	if e.Shape != f.lastShape {
		f.lastShape, f.columnIndexes = e.Shape, f.columnIndexes[:0]
		for _, name := range f.columns {
			f.columnIndexes = append(f.columnIndexes, e.Shape.Index(name))
		}
	}
	for _, v := range getMetadata(d) {
		dst = f.appendCell(dst, v)
	}
	other := &f.otherAttributes
	other.Shape, other.Values = e.Shape, append(other.Values[:0], e.Values...)
	for _, index := range f.columnIndexes {
		var v event.Value
		if index >= 0 {
			v = e.Values[index]
			other.Values[index] = event.Value{}
		}
		dst = f.appendCell(dst, v)
	}
	start := len(dst)
	dst = f.jsonFormatter.appendAttributes(dst, other)
	if len(dst)-start == len("{}") {
		return append(dst[:start], '\n'), true
	}
	return append(f.appendEscapedText(dst[:start], string(dst[start:])), '\n'), true
}

// appendCell appends v and a comma.
func (f *csvFormatter) appendCell(dst []byte, v event.Value) []byte {
	if v.Kind() == event.KindText {
		return append(f.appendEscapedText(dst, v.Text()), ',')
	}
	return append(appendTextValue(dst, v), ',')
}

// appendEscapedText appends text as a cell, quoted if necessary. To prevent formula injection, it inserts an
// apostrophe before each character that could start a formula. That includes one after a semicolon,
// a tab or a line break, because some spreadsheets split even a quoted cell there.
func (f *csvFormatter) appendEscapedText(dst []byte, text string) []byte {
	if f.isTerminal {
		text = escapeControls(text)
	}
	if isSimpleCell(text) {
		if strings.IndexByte(text, ',') < 0 {
			return append(dst, text...)
		}
		return append(append(append(dst, '"'), text...), '"')
	}
	needsQuotes := strings.ContainsAny(text, "\",;\t\r\n") || strings.TrimSpace(text) != text
	if needsQuotes {
		dst = append(dst, '"')
	}
	mayStartCell := true
	for i, r := range text {
		if mayStartCell && strings.ContainsRune("=+-@＝＋－＠", r) || i == 0 && (r == '\t' || r == '\r') {
			dst = append(dst, '\'')
		}
		dst = utf8.AppendRune(dst, r)
		if r == '"' {
			dst = append(dst, '"')
		}
		mayStartCell = r == ';' || r < ' ' || mayStartCell && (r == ' ' || r == '"')
	}
	if needsQuotes {
		dst = append(dst, '"')
	}
	return dst
}

// isSimpleCell is a fast, conservative check that text needs no apostrophe, and no quotes unless it contains a comma.
func isSimpleCell(text string) bool {
	return text == "" || text[0] >= '0' && text[0] != '=' && text[0] != '@' && text[len(text)-1] != ' ' &&
		countSafePrefix(text) == len(text) && strings.IndexByte(text, ';') < 0
}
