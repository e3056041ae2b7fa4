package ingest

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

func compressGzip(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

func TestDecompressionAndDecoding(t *testing.T) {
	compressed := compressGzip("a,b\n1,2\n3,45\n")
	runTestCases(t, []testCase{
		{name: "gzip", input: compressed, expected: "a=1 b=2 | a=3 b=45"},
		{name: "gzip of JSON", input: compressGzip(`{"a":1}`), expected: "a=1"},
		{name: "truncated gzip", input: compressGzip("a,b\n1,2\n3,45")[:len(compressed)-5], expected: "a=1 b=2rejected", expectedMessage: "truncated"},
		{name: "UTF-8 byte order mark", input: "\ufeffa,b\n1,é", expected: `a=1 b="é"`},
		{name: "UTF-16 byte order mark", input: "\xff\xfea\x00\n\x00\xe9\x00", expected: `a="é"`},
		{name: "UTF-16 without byte order mark", input: "a\x00\n\x001\x00", expected: "rejected", expectedMessage: "--encoding utf-16le"},
		{name: "Latin-1 row", input: "a,b\n1,\xe9\n2,x\n", expected: `!line 2 | a=2 b="x"`, expectedMessage: "--encoding"},
		{name: "Latin-1 header", input: "\xe9,b\n1,2\n", expected: "rejected", expectedMessage: "--encoding"},
		{name: "Latin-1 JSON", input: "{\"a\":\"\xe9\"}", expected: "!line 1", expectedMessage: "--encoding"},
		{name: "Latin-1 XML", input: "<event uid=\"\xe9\" type=\"a\"/>", expected: "!line 1", expectedMessage: "--encoding"},
		{name: "explicit encoding", input: "\xe9,b\n1,\x80\n", options: Options{Encoding: "windows-1252"}, expected: `é=1 b="€"`},
		{name: "explicit UTF-8 rejects invalid bytes", input: "a,b\n1,\xe9\n", options: Options{Encoding: "utf-8"}, expected: "!line 2"},
		{name: "unknown encoding", input: "a", options: Options{Encoding: "klingon"}, expected: "rejected", expectedMessage: "--encoding"},
		{name: "line endings", input: "a,b\r\n1,2\r3,4\n5\r\n", expected: "a=1 b=2 | a=3 b=4 | !line 4"},
		{name: "empty", input: "", expected: ""},
		{name: "explicit format", input: "[m],b\n1,2", options: Options{Format: "csv"}, expected: "[m]=1 b=2"},
	})
}

func TestKeyTimeAndPairs(t *testing.T) {
	withTime := func(format string, names ...string) Options {
		return Options{TimeAttributes: names, TimeFormat: format}
	}
	const noon = "t=@2020-06-30T12:00:00Z time:2020-06-30T12:00:00Z"
	runTestCases(t, []testCase{
		{name: "key", input: "ID,a\n7,1\n,2\n", options: Options{KeyAttribute: "id"}, expected: "ID=7 a=1 key:7 | a=2", expectedMessage: `line 3 has no "id"`},
		{name: "unknown key", input: "id,a\n7,1\n", options: Options{KeyAttribute: "uid"}, expected: "rejected", expectedMessage: "use one of: id, a"},
		{name: "pairs", input: "a,b\n1,2\n", options: Options{Pairs: []string{"B=0035", `c="5"`, "d=1.5", "e="}}, expected: `a=1 b="0035" c="5" d=1.5f`, expectedMessage: "replaces"},
		{name: "no zone", input: "t\n2020-06-30T12:00:00\n2020-06-30 12:00\n2020-06-30T13:00:00+0100\n", options: withTime("", "t"), expected: noon + " | " + noon + " | " + noon},
		{name: "zone", input: "t\n2020-06-30 14:00\n", options: Options{TimeAttributes: []string{"t"}, Zone: time.FixedZone("", 7200)}, expected: noon},
		{name: "Unix timestamps", input: `{"t":1593518400}{"t":1593518400000}{"t":"1593518400.0"}`, options: withTime("", "t"), expected: noon + " | " + noon + " | " + noon},
		{name: "digits that may be a date", input: "t\n2020063012\n", options: withTime("", "t"), expected: "!line 2", expectedMessage: "--time-format"},
		{name: "compact", input: "t\n2020063012\n", options: withTime("%Y%m%d%H", "t"), expected: noon},
		{name: "ambiguous day and month", input: "t\n06/07/2020\n", options: withTime("", "t"), expected: "!line 2", expectedMessage: "--time-format"},
		{name: "date and time attributes", input: "d,h\n2020-06-30,0035\n", options: withTime("", "d", "h"), expected: `d="2020-06-30" h="0035" time:2020-06-30T00:35:00Z`},
		{name: "pattern", input: "t\n30.6.20 12:00\n", options: withTime("%d.%m.%y %H:%M", "t"), expected: noon},
		{name: "offsets in a pattern", input: "t\n30.6.20 13:00 +01:00\n30.6.20 13:00 +0100\n", options: withTime("%d.%m.%y %H:%M %z", "t"), expected: noon + " | " + noon},
		{name: "missing leading zeros", input: "d,h\n2020-06-30,35\n", options: withTime("%Y-%m-%d %H%M", "d", "h"), expected: `d="2020-06-30" h="35" time:2020-06-30T00:35:00Z`},
		{name: "missing leading zeros without --time-format", input: "d,h\n2020-06-30,35\n", options: withTime("", "d", "h"), expected: "!line 2", expectedMessage: "--time-format"},
		{name: "kind for unknown attribute", input: "a\n1\n", options: Options{Kinds: map[string]event.Kind{"b": event.KindText}}, expected: "a=1", expectedMessage: `--kind "b" names no attribute`},
		{name: "invalid pattern", input: "t\n1\n", options: withTime("dd.MM.yy", "t"), expected: "rejected", expectedMessage: "%Y"},
		{name: "times out of range", input: "t\n1356-10-18 22:00\n9999-12-31\n2020-06-30T12:00:00Z\n", options: withTime("", "t"), expected: `t="1356-10-18T22:00:00Z" | t="9999-12-31T00:00:00Z" | ` + noon, expectedMessage: "1678"},
		{name: "Unix timestamp out of range", input: `{"t":-19349229600000}`, options: withTime("unix-ms", "t"), expected: `t="1356-11-05T14:00:00Z"`},
		{name: "catalog time", input: `{"t":1593518400}{"t":"soon"}`, options: Options{CatalogKinds: map[string]event.Kind{"t": event.KindTime}}, expected: `t=@2020-06-30T12:00:00Z | t="soon"`, expectedMessage: "sent unchanged"},
	})
}

func TestCursorOnTarget(t *testing.T) {
	const eventXML = `<event version="2.0" uid="u1" type="a-f-G" how="m-g" time="2026-01-01T00:00:00Z" start="2026-01-01T00:00:00Z" stale="2026-01-01T00:01:00Z"><point lat="1" lon="2" hae="3" ce="4" le="5"/></event>`
	for eventType, expectedType := range map[string]string{"cot": "cot.a.f.G", "track.tak": "track.tak"} {
		reader, err := Open(t.Context(), strings.NewReader("\n<event uid=\n"+eventXML), "", Options{Type: eventType})
		if err != nil {
			t.Fatal(err)
		}
		if _, position, err := reader.Next(); err == nil || position.Line != 2 {
			t.Errorf("malformed event: error = %v at %v, expected an error at line 2", err, position)
		}
		if e, _, err := reader.Next(); err != nil || e.Type() != expectedType || e.Key != "u1" || string(e.Payload) != eventXML || e.Get("lon").Float() != 2 {
			t.Errorf("Next = %+v, %v, expected event u1 of type %s", e, err, expectedType)
		}
		reader.Close()
	}
	runTestCases(t, []testCase{{name: "other XML", input: "<kml></kml>", expected: "rejected", expectedMessage: "Cursor-on-Target"}})
}

func TestStreamYieldsRecordsAsTheyArrive(t *testing.T) {
	for _, parts := range [][]string{{"a,b\r\n1,2\r\n", "3,4\r\n"}, {`{"a":1,"b":2}`, "\n{\"a\":3,\"b\":4}"}, {`[{"a":1,"b":2}`, `,{"a":3,"b":4}`}} {
		ctx, cancel := context.WithCancel(t.Context())
		input, writer := io.Pipe()
		go func() { _, _ = io.WriteString(writer, parts[0]) }()
		reader, err := Open(ctx, input, "-", Options{Type: "t"})
		if err != nil {
			t.Fatal(err)
		}
		for i, expected := range []string{"a=1 b=2", "a=3 b=4"} {
			if i > 0 {
				go func() { _, _ = io.WriteString(writer, parts[1]) }()
			}
			if e, _, err := reader.Next(); err != nil || formatEvent(e) != expected {
				t.Fatalf("%q: Next = %v, %v, expected %s", parts, e, err, expected)
			}
		}
		cancel()
		if _, _, err := reader.Next(); !errors.Is(err, context.Canceled) {
			t.Errorf("%q: Next after cancellation = %v, expected context.Canceled", parts, err)
		}
		_ = writer.Close()
	}
}

func TestRecordsMaySpanReads(t *testing.T) {
	text := "{\"type\":\"FeatureCollection\",\r\n\"features\":[\r\n{\"type\":\"Feature\",\"properties\":{\"s\":\"é\\\"}\"}},\r\n{oops}]}"
	result := readAll(t.Context(), iotest.OneByteReader(strings.NewReader(text)), "", Options{})
	if actual, expected := strings.Join(result.records, " | "), `s="é\"}" | !line 4 (record 2)`; actual != expected || result.err != nil {
		t.Errorf("records = %s, error = %v, expected %s", actual, result.err, expected)
	}
}

// newRepeatingReader returns a reader that repeats text indefinitely.
func newRepeatingReader(text string) io.Reader {
	block, offset := strings.Repeat(text, 1+4096/len(text)), 0
	return readerFunc(func(p []byte) (int, error) {
		n := copy(p, block[offset:])
		offset = (offset + n) % len(block)
		return n, nil
	})
}

func TestMemoryDoesNotGrowWithInput(t *testing.T) {
	for prefix, record := range map[string]string{
		"t,lat,place\n": "2015-05-12T10:15:06.810Z,27.8018,\"Kodari, Nepal\"\n",
		"":              `{"a":1.5,"b":{"c":"x\n"}}` + "\n",
		`{"type":"FeatureCollection","features":[`: `{"type":"Feature","properties":{"a":1},"geometry":{"type":"Point","coordinates":[1,2]}},`,
	} {
		reader, err := Open(t.Context(), io.MultiReader(strings.NewReader(prefix), newRepeatingReader(record)), "", Options{Type: "t"})
		if err != nil {
			t.Fatal(err)
		}
		var memStats [2]runtime.MemStats
		for i := range memStats {
			for range 30000 {
				if _, _, err := reader.Next(); err != nil {
					t.Fatal(err)
				}
			}
			runtime.ReadMemStats(&memStats[i])
		}
		if allocationCount, byteCount := memStats[1].Mallocs-memStats[0].Mallocs, memStats[1].TotalAlloc-memStats[0].TotalAlloc; allocationCount > 1000 || byteCount > 1<<20 {
			t.Errorf("reading 30,000 more of %.20q took %d allocations and %d bytes, expected at most 1,000 and 1 MiB", record, allocationCount, byteCount)
		}
		reader.Close()
	}
}

func TestReadingContinuesAfterOversizedRecord(t *testing.T) {
	for before, after := range map[string]string{"a,b\n1,2\n1,": "\n3,4\n", `[{"a":1,"b":2},{"a":"`: `"},{"a":3,"b":4}]`} {
		input := io.MultiReader(strings.NewReader(before), io.LimitReader(newRepeatingReader("x"), maxRecordBytes+2*chunkSize), strings.NewReader(after))
		if result := readAll(t.Context(), input, "", Options{}); len(result.records) != 3 || result.records[2] != "a=3 b=4" || !strings.Contains(result.messages, "16 MiB") {
			t.Errorf("after %q: records = %.200q, messages = %q, expected only the second of 3 records to exceed the size limit", before, result.records, result.messages)
		}
	}
}

func TestPublicDataFiles(t *testing.T) {
	const dataDirectory = "../../../../shared/data/"
	if _, err := os.Stat(dataDirectory); err != nil {
		t.Skip("the public data files are not available")
	}
	if result := readAll(t.Context(), openFile(t, dataDirectory+"dwd.csv"), "dwd.csv", Options{}); !strings.Contains(result.messages, "--header-rows 3") || !strings.Contains(result.messages, "--decimal-comma") || result.err == nil {
		t.Errorf("dwd.csv: messages = %q, expected a fatal error that names --header-rows 3 and --decimal-comma", result.messages)
	}
	result := readAll(t.Context(), openFile(t, dataDirectory+"dwd.csv"), "dwd.csv", Options{Table: TableOptions{HeaderRows: 3, DecimalSeparator: ','}})
	if len(result.records) != 25 || !strings.Contains(result.records[0], "above_ground=-3.1f") || strings.Contains(result.records[0], "---") {
		t.Errorf("dwd.csv: records = %q, messages = %q, expected 25 records with parsed decimal commas", result.records, result.messages)
	}
	if result := readAll(t.Context(), openFile(t, dataDirectory+"flights-no-header.csv"), "", Options{}); !strings.Contains(result.messages, "--columns") || result.err == nil {
		t.Errorf("flights-no-header.csv: messages = %q, expected a fatal error that names --columns", result.messages)
	}
	result = readAll(t.Context(), openFile(t, dataDirectory+"flights-no-header.csv"), "", Options{Table: TableOptions{Columns: strings.Fields("id time lon lat altitude speed heading climb")}})
	if invalidCount := strings.Count(result.messages, "9 fields, not 8"); len(result.records) != 6949 || invalidCount != 22 {
		t.Errorf("flights-no-header.csv: %d records, %d invalid, expected 6949 and 22", len(result.records), invalidCount)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		"title\na;b;b\n1,5;\"x\"\"\n\";NA\n", "#a,b\n[m],[s]\n1,2\n", "sep=|\na|b\n0035|true", `[{"a":{"b":[1]}},5,{"a":"\u00e9"}]`,
		`{"type":"FeatureCollection","features":[{"type":"Feature","id":1,"properties":{"lat":2},"geometry":{"type":"Point","coordinates":[1,3]}}]}`,
		`{"type":"t","attributes":{"a":1.0},"score":1,"origin":"b","text":["a"],"payload":"AA==","ttl":"1s"}` + "\n" + `{"gap":{"reason":"x"}}`,
	} {
		f.Add(seed, uint8(0))
	}
	f.Fuzz(func(t *testing.T, text string, flags uint8) {
		options := Options{Table: TableOptions{HeaderLine: int(flags & 1), HeaderRows: int(flags & 2), AllowShortRows: flags&4 != 0}}
		if flags&8 != 0 {
			options.Table.Columns = []string{"a", "b"}
		}
		if flags&16 != 0 {
			options.Table.DecimalSeparator, options.Table.Delimiter = ',', ' '
		}
		if flags&32 != 0 {
			options.KeyAttribute, options.TimeAttributes = "a", []string{"b"}
		}
		if result := readAll(t.Context(), strings.NewReader(text), "", options); len(result.records) > len(text)+1 && text[0] != gzipFirstByte {
			t.Errorf("read %d records from %d bytes, expected at most one record per byte", len(result.records), len(text))
		}
	})
}
