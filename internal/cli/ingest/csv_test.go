package ingest

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

func TestLayouts(t *testing.T) {
	const twoRecords = "a=1 b=2 | a=3 b=4"
	runTestCases(t, []testCase{
		{name: "semicolons", input: "a;b\n1;2\n3;4", expected: twoRecords},
		{name: "tabs", input: "a\tb\n1\t2\n3\t4\n", expected: twoRecords},
		{name: "vertical bars", input: "#a | b\n1|2\n3|4\n", expected: twoRecords},
		{name: "spaces", input: "  a   b\n  1   2 \n  3   4\n", options: withTableOptions(TableOptions{Delimiter: ' '}), expected: twoRecords},
		{name: "spaces without --delimiter", input: "a b c\n1 2 3\n", expected: `a b c="1 2 3"`, expectedMessage: "--delimiter"},
		{name: "sep directive", input: "sep=;\na;b\n1;2\n3;4\n", expected: twoRecords},
		{name: "trimmed", input: "a , b\n 1, \" 2\" \n\n , \n3,4\u00a0\n", expected: twoRecords},
		{name: "titles", input: "Report\nmade today\n\na,b\n1,2\n3,4\n", expected: twoRecords, expectedMessage: "above line 4"},
		{name: "padded title", input: "Report,,\nBy,me,\n,,\na,b,c\n1,2,3\n", expected: "a=1 b=2 c=3"},
		{name: "long preamble", input: "k,1\nl,2\nm,3\nn,4\na,b,c\n1,2,3\n", expected: "a=1 b=2 c=3"},
		{name: "wide preamble", input: "lat,lon,zone\n52.5,13.4,GMT\n\na,b\n1,2\n3,4\n", expected: twoRecords},
		{name: "comments", input: "# one, two, three\n# four, five\na,b\n1,2\n3,4\n", expected: twoRecords},
		{name: "header as a comment", input: "# From us\n# a,b\n1,2\n3,4\n", expected: twoRecords},
		{name: "names and units as comments", input: "#a,b\n#m,s\n1,2\n3,4\n", expected: "rejected", expectedMessage: "--header-rows 2"},
		{name: "commented units skipped", input: "#a,b\n#m,s\n1,2\n3,4\n", options: withTableOptions(TableOptions{HeaderRows: 2}), expected: twoRecords},
		{name: "format given as an extension", input: `[[1],{"a":1}]`, options: Options{Format: "ndjson"}, expected: "!line 1 (record 1) | a=1", expectedMessage: `"[1]" is not`},
		{name: "side comment", input: "a,b,,,\n1,2,,,\n3,4,,,\n5,6,,,x\n7,8,,,\n", expected: twoRecords + ` | a=5 b=6 column_5="x" | a=7 b=8`},
		{name: "side comment and no header", input: "Title,,,\n1,2,,\n3,4,,x\n", expected: "rejected", expectedMessage: "line 2"},
		{name: "side comment beside text", input: "a,b,,\np,q,,\nr,s,,x\n", expected: `a="p" b="q" | a="r" b="s" column_4="x"`},
		{name: "adjacent side comment", input: "a,b,\n1,2,\n3,4,\n5,6,x\n", expected: twoRecords + ` | a=5 b=6 column_3="x"`},
		{name: "adjacent side comment beside text", input: "a,b,\np,q,\nr,s,x\nt,u,\n", expected: `a="p" b="q" | a="r" b="s" column_3="x" | a="t" b="u"`},
		{name: "side comment in the first row", input: "a,b,,\np,q,,x\nr,s,,\n", expected: `a="p" b="q" column_4="x" | a="r" b="s"`},
		{name: "a legend below a title", input: "Title,,,,\na,b,,,\np,q,,,\nr,s,,k,v\nt,u,,l,w\nv,w,,,\n",
			expected: `a="p" b="q" | a="r" b="s" column_4="k" column_5="v" | a="t" b="u" column_4="l" column_5="w" | a="v" b="w"`},
		{name: "side comment beside the title", input: "Title,,,,draft\na,b,c,,\np,q,r,,\n", expected: `a="p" b="q" c="r"`},
		{name: "title as wide as most rows", input: "By,me,\na,b,c\n1,2,\n3,4,\n", expected: twoRecords},
		{name: "wide title and an empty row above text", input: "By,me,\n,,\na,b,c\np,q,\nr,s,\n", expected: `a="p" b="q" | a="r" b="s"`},
		{name: "more title rows than text rows", input: "By,me,\nFor,you,\na,b,c\np,q,r\n", expected: `a="p" b="q" c="r"`},
		{name: "unpadded title as wide as most rows", input: "By,me\na,b,c\np,q,\nr,s,\n", expected: `a="p" b="q" | a="r" b="s"`},
		{name: "concatenated files with byte order marks", input: "\ufeffa,b\n1,2\n\ufeff\"a\",b\n3,4\n", expected: twoRecords, expectedMessage: "line 3 repeats"},
		{name: "column named #", input: "#,b\nx,y\n", expected: `#="x" b="y"`},
		{name: "trailing delimiters", input: "a,b\n1,2,\n3,4,\n", expected: twoRecords},
		{name: "trailing delimiter in the header", input: "a,b,\n1,2,\n3,4\n", expected: twoRecords},
		{name: "unnamed columns", input: ",a,b,c,\n0,1,2,3,4\n", expected: "column_1=0 a=1 b=2 c=3 column_5=4"},
		{name: "repeated names", input: "a,A,a_2,a\n1,2,3,4\n", expected: "a=1 A_3=2 a_2=3 a_4=4"},
		{name: "years", input: "land,1990,1991\nx,1,2\n", expected: `land="x" 1990=1 1991=2`},
		{name: "repeated header", input: "a,b\n1,2\na,b\n3,4\n", expected: twoRecords, expectedMessage: "line 3 repeats"},
		{name: "row of dashes", input: "a,b\n--,--\n1,2\n3,4\n", expected: twoRecords, expectedMessage: "dashes"},
		{name: "one column", input: "a\nx\ny, z\nw\n", expected: `a="x" | !line 3 | a="w"`},
		{name: "only a header", input: "a,b\n", expected: ""},
		{name: "no header", input: "1,2\n3,4\n", expected: "rejected", expectedMessage: "--columns"},
		{name: "columns", input: "# of flights\n1,2\n3,4\n", options: withTableOptions(TableOptions{Columns: []string{"a", "b"}}), expected: twoRecords},
		{name: "too few columns", input: "1,2\n", options: withTableOptions(TableOptions{Columns: []string{"a"}}), expected: "rejected", expectedMessage: "2 fields"},
		{name: "--columns with an undeclared header", input: "x,y\n1,2\n3,4\n", options: withTableOptions(TableOptions{Columns: []string{"a", "b"}}), expected: "rejected", expectedMessage: "--header-rows 1"},
		{name: "--columns replaces the header", input: "x,y\n1,2\n3,4\n", options: withTableOptions(TableOptions{Columns: []string{"a", "b"}, HeaderRows: 1}), expected: twoRecords},
		{name: "units", input: "a,b\nm,s\n1,2\n3,4\n", expected: "rejected", expectedMessage: "--header-rows 2"},
		{name: "one unit", input: "a,b,c\n,m,\n1,2,x\n3,4,y\n", expected: "rejected", expectedMessage: "--header-rows 2"},
		{name: "irregular values in the first row", input: "id,a,b,c\nx,VRB,M,10+\ny,1,2,3\n", expected: `id="x" a="VRB" b="M" c="10+" | id="y" a=1 b=2 c=3`},
		{name: "units skipped", input: "a,b\nm,s\n1,2\n3,4\n", options: withTableOptions(TableOptions{HeaderRows: 2}), expected: twoRecords},
		{name: "explicit header line", input: "m,s\na,b\n1,2\n3,4\n", options: withTableOptions(TableOptions{HeaderLine: 2}), expected: twoRecords},
		{name: "HTML", input: "<!DOCTYPE html>\n<p>", options: Options{Format: "csv"}, expected: "rejected", expectedMessage: "not CSV"},
	})
}

func TestInvalidRows(t *testing.T) {
	runTestCases(t, []testCase{
		{name: "widths", input: "a,b\n1,2\n1,2,3\n1\n1,2,\n3,4\n", expected: "a=1 b=2 | !line 3 | !line 4 | !line 5 | a=3 b=4", expectedMessage: "3 fields, not 2"},
		{name: "ragged", input: "a,b\n1,2\n3\n", options: Options{Table: TableOptions{AllowShortRows: true}}, expected: "a=1 b=2 | a=3"},
		{name: "quotes", input: "a,b\n\"x,\n\"\"y\"\"\",5\"\n\"Big\" Joe,z\n1\n", expected: `a="x,\n\"y\"" b="5\"" | a="\"Big\" Joe" b="z" | !line 5`},
		{name: "TSV without quoting", input: "a\tb\n1\t\"Big\n2\tpipe 5\"\n3\t\"x\n", expected: `a=1 b="\"Big" | a=2 b="pipe 5\"" | a=3 b="\"x"`},
		{name: "TSV with quoting", input: "a\tb\n\"x\ny\"\t\"p\tq\"\n1\t\"r\ns\"\n", expected: `a="x\ny" b="p\tq" | a=1 b="r\ns"`},
		{name: "unclosed quote", input: "a,b\n1,\"x\n2,y\n3,\"z\"\n4,\"w\n", expected: `!line 2 | a=2 b="y" | a=3 b="z" | !line 5`, expectedMessage: "never closed"},
	})
}

func TestKinds(t *testing.T) {
	// newColumnCase builds a test case from the space-separated cells of column a, and their expected
	// values, where _ means absent. A constant column n keeps the rows from being empty.
	newColumnCase := func(name, cells, expected, expectedMessage string, options Options) testCase {
		var rows []string
		for v := range strings.SplitSeq(expected, " ") {
			rows = append(rows, strings.TrimSuffix("n=1 a="+v, " a=_"))
		}
		return testCase{name, "n;a\n1;" + strings.ReplaceAll(cells, " ", "\n1;"), options, strings.Join(rows, " | "), expectedMessage}
	}
	withKind := func(k event.Kind) Options { return Options{CatalogKinds: map[string]event.Kind{"a": k}} }
	runTestCases(t, []testCase{
		newColumnCase("numbers", "1 -2 60.0 .5 1e-05 1.5E3 −3 0 9223372036854775807", "1 -2 60f 0.5f 0.00001f 1500f -3 0 9223372036854775807", "", Options{}),
		newColumnCase("not numbers", "1 398e49 0x10 inf 1_0 1e999 9223372036854775808", `1 "398e49" "0x10" "inf" "1_0" "1e999" "9223372036854775808"`, "sent as text", Options{}),
		newColumnCase("missing", "1 NA n/a NaN null - --- VRB M", `1 _ _ _ _ _ _ "VRB" _`, "--missing", Options{Table: TableOptions{Missing: []string{"M"}}}),
		newColumnCase("NA in a text column", "NA DE", `"NA" "DE"`, "", Options{}),
		newColumnCase("only dashes", "--- ---", "_ _", "", Options{}),
		newColumnCase("booleans", "TRUE false", "true false", "", Options{}),
		newColumnCase("leading zero", "1200 0035 NA", `"1200" "0035" _`, "", Options{}),
		newColumnCase("eight distinct texts", "1 a b c d e f g h", `1 "a" "b" "c" "d" "e" "f" "g" "h"`, "", Options{}),
		newColumnCase("nine distinct texts", "400123 a b c d e f g h 39de4b", `"400123" "a" "b" "c" "d" "e" "f" "g" "h" "39de4b"`, "text in every row", Options{}),
		newColumnCase("times", "2020-06-30T13:00:00.5+01:00 2020-06-30t12:00:00z 9999-01-01T00:00:00Z", `@2020-06-30T12:00:00.5Z @2020-06-30T12:00:00Z "9999-01-01T00:00:00Z"`, "", Options{}),
		newColumnCase("other times", "2020-06-30T12:00:00", `"2020-06-30T12:00:00"`, "--time", Options{}),
		newColumnCase("quantities with units", "€5", `"€5"`, "has a unit", Options{}),
		newColumnCase("decimal comma", "1,5 1.234,5 7 1.5", `1.5f 1234.5f 7 "1.5"`, "", Options{Table: TableOptions{DecimalSeparator: ','}}),
		newColumnCase("thousands", "1,234 1,234.5 1,5", `1234 1234.5f "1,5"`, "", Options{Table: TableOptions{DecimalSeparator: '.'}}),
		newColumnCase("lists", "1,2 1,2,3", `"1,2" "1,2,3"`, "", Options{}),
		newColumnCase("declared text", "60.0 NA", `"60.0" "NA"`, "", withKind(event.KindText)),
		newColumnCase("declared number", "0035 NA VRB", `35f _ "VRB"`, "sent as text", withKind(event.KindNumber)),
		newColumnCase("declared integer", "60.0 1.5", "60 1.5f", "", withKind(event.KindInteger)),
		{name: "ambiguous comma", input: "n;a\n1;7\n1;1,234\n", expected: "rejected", expectedMessage: "--decimal-comma"},
	})
}

func TestKindsAreInferredFromWholeFileOrStreamPrefix(t *testing.T) {
	text := "n,a\n" + strings.Repeat(strings.Repeat("x", 1000)+",1200\n", 2*prefixBytes/1000) + "x,0035\n"
	file, stream := readAll(t.Context(), createTempFile(t, text), "", Options{}), readAll(t.Context(), strings.NewReader(text), "", Options{})
	if !strings.HasSuffix(file.records[0], `a="1200"`) || !strings.HasSuffix(stream.records[0], "a=1200") || stream.records[len(stream.records)-1] != `n="x" a="0035"` {
		t.Errorf("first record = %q from the file and %q from the stream, expected a as text and as an integer", file.records[0][1000:], stream.records[0][1000:])
	}
}

func TestStreamMayPauseAfterTitle(t *testing.T) {
	for _, test := range []struct {
		beforePause, afterPause, expected string
		expectedDelay                     time.Duration
	}{
		{"No errors\nNo warnings\n", "a,b\n1,2\n", "a=1 b=2", time.Second + prefixTimeout},
		{"# logger 2, starting\n# port open\n", "a,b\n1,2\n", "a=1 b=2", time.Second + prefixTimeout},
		{"a\n1\n", "", "a=1", prefixTimeout},
		{"a\nx\n", "y\n", `a="x"`, titleTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			input, writer := io.Pipe()
			go func() {
				_, _ = io.WriteString(writer, test.beforePause)
				time.Sleep(time.Second)
				_, _ = io.WriteString(writer, test.afterPause)
			}()
			startTime := time.Now()
			reader, err := Open(t.Context(), input, "-", Options{Type: "t", OnNote: func(string) {}})
			if err != nil {
				t.Fatal(err)
			}
			if e, _, err := reader.Next(); err != nil || formatEvent(e) != test.expected || time.Since(startTime) != test.expectedDelay {
				t.Errorf("%q: Next = %v, %v after %v, expected %s after %v", test.beforePause, e, err, time.Since(startTime), test.expected, test.expectedDelay)
			}
			reader.Close()
			_ = writer.Close()
			time.Sleep(time.Second) // let the writing goroutine exit
		})
	}
}

func TestSplitterReadsWhatEncodingCSVWrites(t *testing.T) {
	fragments := []string{"a", "é", ",", `"`, "\n", " ", ";"}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		expected := make([][]string, 1+random.IntN(4))
		for i := range expected {
			expected[i] = []string{"x"}
			for range random.IntN(4) {
				cell := ""
				for range random.IntN(5) {
					cell += fragments[random.IntN(len(fragments))]
				}
				expected[i] = slices.Insert(expected[i], random.IntN(len(expected[i])+1), strings.TrimSpace(cell))
			}
		}
		var text bytes.Buffer
		writer := csv.NewWriter(&text)
		writer.UseCRLF = seed%2 == 0
		if err := writer.WriteAll(expected); err != nil {
			t.Fatal(err)
		}
		splitter := rowSplitter{buffer: &textBuffer{reader: iotest.OneByteReader(&text)}, delimiter: ','}
		for _, row := range expected {
			if actual, _, err := splitter.readRow(); err != nil || !slices.Equal(actual, row) {
				t.Fatalf("seed %d: readRow = %q, %v, expected %q", seed, actual, err, row)
			}
		}
	}
}

// checkNumber fails the test if parseNumber accepts text with a different value than strconv.ParseFloat.
func checkNumber(t *testing.T, text string) (isNumber bool) {
	t.Helper()
	v, ok := parseNumber(text)
	if expected, err := strconv.ParseFloat(strings.Replace(text, "−", "-", 1), 64); ok && (err != nil || v.Float() != expected) {
		t.Fatalf("parseNumber(%q) = %v, but strconv.ParseFloat returns %v, %v", text, v, expected, err)
	}
	return ok
}

func TestParseNumberMatchesStrconv(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 50000 {
		digits := fmt.Sprintf("%019d", random.Int64())[:1+random.IntN(19)]
		point := random.IntN(len(digits) + 1)
		if text := "-" + digits[:point] + "." + digits[point:]; !checkNumber(t, text) {
			t.Fatalf("parseNumber rejected %q", text)
		}
	}
}

func FuzzNumber(f *testing.F) {
	f.Add("-1.5e+3")
	f.Fuzz(func(t *testing.T, text string) { checkNumber(t, text) })
}

func TestOutOfRangeTimesDoNotMakeColumnText(t *testing.T) {
	text := "t\n"
	for year := 1600; year < 1700; year += 5 {
		text += fmt.Sprintf("%d-01-01T01:00:00+01:00\n", year)
	}
	result := readAll(t.Context(), createTempFile(t, text), "", Options{})
	if len(result.records) != 20 || result.records[0] != `t="1600-01-01T00:00:00Z"` || result.records[19] != "t=@1695-01-01T00:00:00Z" || result.messages != "" {
		t.Errorf("records = %q, messages = %q, expected 20 records, with times from 1678 on, and no messages", result.records, result.messages)
	}
}
