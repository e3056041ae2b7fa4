package cotxml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

func formatEvent(uid, detail string) string {
	return `<event version="2.0" uid="` + uid + `" type="a-f-G-U-C" how="m-g" time="2026-01-01T00:00:00Z" start="2026-01-01T00:00:00Z" stale="2026-01-01T00:02:00Z">` +
		`<point lat="47.5" lon="8.25" hae="9999999.0" ce="4.5" le="999999"/><detail>` + detail + `</detail></event>`
}

// readAll returns the uid of each valid event, and "!" followed by the line number for each invalid one.
func readAll(t testing.TB, input io.Reader) (results []string) {
	r := NewReader(input)
	r.MaxBytes = 10000
	for {
		m, err := r.ReadMessage()
		if eventError, ok := errors.AsType[*Error](err); ok {
			results = append(results, fmt.Sprint("!", eventError.Line))
			continue
		}
		if err != nil {
			return results
		}
		if reparsed, err := Parse(m.XML); err != nil || reparsed.Digest != m.Digest || !bytes.HasSuffix(m.XML, []byte(endTag)) {
			t.Fatalf("XML %q does not parse to the same digest or lacks its end tag (error: %v)", m.XML, err)
		}
		results = append(results, m.UID)
	}
}

var streamCases = map[string]struct{ text, expected string }{
	"declarations":        {"\ufeff" + declaration + formatEvent("a", "") + declaration + formatEvent("b", "") + "\n", "a b"},
	"wrapped":             {"<events>\n" + formatEvent("a", "") + formatEvent("b", "") + "</events>", "a b"},
	"auth":                {`<auth><cot username="u" password="p"/></auth>` + formatEvent("a", ""), "a"},
	"commented out":       {"<!-- " + formatEvent("a", "") + " -->" + formatEvent("b", ""), "b"},
	"empty element":       {`<event uid="a" type="t-x-d-d" />` + formatEvent("b", ""), "a b"},
	"space in end tag":    {`<event uid="a" type="t"></event >`, "a"},
	"markup in text":      {formatEvent("a/>", `<remarks><![CDATA[<event > <!-- ]]> > </remarks><eventual/>`), "a/>"},
	"truncated":           {"\n" + formatEvent("a", "")[:170] + "\n" + declaration + formatEvent("b", ""), "!2 b"},
	"truncated at EOF":    {formatEvent("a", "") + "\n" + formatEvent("b", "")[:200], "a !2"},
	"start tag at EOF":    {formatEvent("a", "") + "\n" + formatEvent("b", "")[:20], "a !2"},
	"truncated start tag": {formatEvent("a", "")[:20] + "\n" + formatEvent("b", ""), "!1 b"},
	"unbalanced":          {formatEvent("a", "<x>") + "\n" + formatEvent("b", ""), "!1 b"},
	"unclosed comment":    {formatEvent("a", "<!--") + formatEvent("b", ""), "!1 b"},
	"end tag in CDATA":    {formatEvent("a", "<![CDATA[</event>]]>") + formatEvent("b", ""), "!1 !1 b"},
	"entity":              {`<!DOCTYPE event [<!ENTITY x "y">]>` + formatEvent("a", "&x;") + formatEvent("b", ""), "!1 b"},
	"not UTF-8":           {formatEvent("a\xff", "") + formatEvent("b", ""), "!1 b"},
	"no uid":              {formatEvent("", "") + formatEvent("b", ""), "!1 b"},
	"invalid time":        {`<event uid="a" type="t" stale="soon"/>` + formatEvent("b", ""), "!1 b"},
	"deep nesting":        {formatEvent("a", strings.Repeat("<x>", 99)+strings.Repeat("</x>", 99)) + formatEvent("b", ""), "!1 b"},
	"long text":           {formatEvent("a", strings.Repeat("x", 50000)) + formatEvent("b", ""), "!1 b"},
	"many elements":       {formatEvent("a", strings.Repeat("<x/>", 9000)) + formatEvent("b", ""), "!1 b"},
	"long non-XML prefix": {strings.Repeat("\x00", 50000) + formatEvent("b", ""), "b"},
}

func TestReaderSplitsStreams(t *testing.T) {
	for name, c := range streamCases {
		for _, input := range []io.Reader{strings.NewReader(c.text), iotest.OneByteReader(strings.NewReader(c.text))} {
			if actual := strings.Join(readAll(t, input), " "); actual != c.expected {
				t.Errorf("%s: read %q, expected %q", name, actual, c.expected)
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, c := range streamCases {
		if len(c.text) < 1000 {
			f.Add(c.text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		unsplit, split := readAll(t, strings.NewReader(text)), readAll(t, iotest.OneByteReader(strings.NewReader(text)))
		if !slices.Equal(unsplit, split) {
			t.Fatalf("read %q at once and %q byte by byte", unsplit, split)
		}
		if m, err := Parse([]byte(text)); err == nil {
			e := m.ToEvent()
			limits := event.Limits{Bytes: 1 << 30, Attributes: attributeCount, NameBytes: 1 << 30}
			if err := limits.Check(e.Shape, event.AppendRow(nil, &e), new(event.Event)); err != nil {
				t.Fatalf("ToEvent returned an invalid event: %v", err)
			}
		}
	})
}

func mustParse(t *testing.T, text string) *Message {
	t.Helper()
	m, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestToEvent(t *testing.T) {
	text := formatEvent("u1", `<contact callsign="Zoë"/><contact callsign="second"/><track speed="-1.0" course="90"/><remarks> a &amp; b </remarks>`)
	e := mustParse(t, text).ToEvent()
	if e.Type() != "cot.a.f.G.U.C" || e.Key != "u1" || e.TTL != 2*time.Minute || e.Time.Year() != 2026 || string(e.Payload) != text {
		t.Errorf("unexpected type %s or header %+v", e.Type(), e.Header)
	}
	for name, expected := range map[string]any{"uid": "u1", "lat": 47.5, "lon": 8.25, "ce": 4.5, "hae": nil, "le": nil,
		"speed": nil, "course": 90.0, "callsign": "Zoë", "remarks": "a & b"} {
		if actual := e.Get(name).Any(); actual != expected {
			t.Errorf("%s: actual %v, expected %v", name, actual, expected)
		}
	}
	if actual := ToEventType("a-.-A--*"); actual != "cot.a._.A._._" {
		t.Errorf("ToEventType = %s, expected cot.a._.A._._", actual)
	}
}

func TestPriorities(t *testing.T) {
	for typ, expected := range map[string]event.Priority{"b-a-o-tbl": event.Flash, "b-a-o-can": event.Flash, "b-r-f-h-c": event.Immediate,
		"b-t-f": event.Prioritized, "b-ab": event.Routine, "a-f-G": event.Routine} {
		if actual := (&Message{Type: typ}).Priority(); actual != expected {
			t.Errorf("%s: actual %v, expected %v", typ, actual, expected)
		}
	}
}

func TestAddressees(t *testing.T) {
	for dest, expected := range map[string]string{`uid="u" callsign="c"`: "tak:uid:u", `callsign="c"`: "tak:callsign:c",
		`mission="m"`: "tak:other", `callsign="All Streaming"`: ""} {
		e := mustParse(t, formatEvent("a", "<marti><dest "+dest+"/></marti>")).ToEvent()
		if strings.Join(e.To, " ") != expected || (e.Key == "") != (expected != "") {
			t.Errorf("%s: To = %q and Key = %q, expected To = %q and a key only if To is empty", dest, e.To, e.Key, expected)
		}
	}
}

func TestDigestIgnoresOnlyFormattingAndFlowTags(t *testing.T) {
	original := mustParse(t, formatEvent("a", `<x p="1" q="2"/><y/>`)).Digest
	for detail, expectEqual := range map[string]bool{
		"\n <x q='2' p='1'></x><y/><_flow-tags_ s=\"now\"/>": true,
		`<x p="1" q="3"/><y/>`:                               false,
		`<x p="1" q="2"><y/></x>`:                            false,
		`<x p="1" q="2"/><y>text</y>`:                        false,
	} {
		if actual := mustParse(t, formatEvent("a", detail)).Digest == original; actual != expectEqual {
			t.Errorf("%s: digests are equal = %v, expected %v", detail, actual, expectEqual)
		}
	}
}

func TestEncodeElementEscapesText(t *testing.T) {
	const text = `"/></event><event uid='x'> & ]]>`
	e := mustParse(t, string((&Fields{UID: text, Type: "a-u-S", Callsign: text, Remarks: text + "\x00"}).EncodeElement())).ToEvent()
	if e.Key != text || e.Get("callsign").Text() != text || e.Get("remarks").Text() != text+"\ufffd" {
		t.Fatalf("values %v do not contain the original text %q", e.Values, text)
	}
}

func TestRecordedMessages(t *testing.T) {
	files, _ := filepath.Glob("../../../../../shared/data/cot/*.xml")
	if len(files) == 0 {
		t.Skip("the directory of recorded CoT messages does not exist")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		e, err := NewReader(bytes.NewReader(data)).Next()
		if err != nil || e.TTL <= 0 || e.Get("lat").Kind() != event.KindNumber || !bytes.HasSuffix(bytes.TrimSpace(data), e.Payload) {
			t.Errorf("%s: unexpected event %v (error: %v)", file, e, err)
		}
	}
}
