package ingest

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// generateSpreadsheet returns a random CSV export, in which every line is padded to the same width. It has titles,
// a header of names such as h0, rowCount data rows with some empty and irregular cells, and a few side comments.
func generateSpreadsheet(random *rand.Rand) (text string, rowCount int) {
	columnCount, rowCount, padding := 3+random.IntN(6), 8+random.IntN(30), 1+random.IntN(3)
	addLine := func(cells ...string) {
		text += strings.Join(cells, ",") + strings.Repeat(",", columnCount+padding-len(cells)) + "\n"
	}
	for range random.IntN(4) {
		addLine([]string{"Title", "draft"}[:1+random.IntN(2)]...)
	}
	if random.IntN(2) == 0 {
		addLine("")
	}
	names, isNumericColumn := make([]string, columnCount), make([]bool, columnCount)
	for i := range names {
		names[i], isNumericColumn[i] = fmt.Sprint("h", i), random.IntN(4) == 0
	}
	addLine(names...)
	commentedRows := [2]int{random.IntN(rowCount), random.IntN(rowCount - 3)}
	for r := range rowCount {
		cells := make([]string, columnCount+padding)
		for i := range columnCount {
			switch choice := random.IntN(20); {
			case choice < 2 && i > 0:
			case isNumericColumn[i] && (choice > 2 || r == 0):
				cells[i] = fmt.Sprint(random.IntN(100))
			default:
				cells[i] = fmt.Sprint("w", random.IntN(1000))
			}
		}
		if r == commentedRows[0] || r == commentedRows[1] {
			cells[columnCount+random.IntN(padding)] = "note"
		}
		addLine(cells...)
	}
	return text, rowCount
}

func TestHeaderDetectionWithTitlesAndSideComments(t *testing.T) {
	for seed := range uint64(700) {
		text, rowCount := generateSpreadsheet(rand.New(rand.NewPCG(seed, 0)))
		result := readAll(t.Context(), strings.NewReader(text), "", Options{})
		if len(result.records) != rowCount || !strings.HasPrefix(result.records[0], "h0=") {
			t.Fatalf("seed %d: read %d records, expected %d starting with h0; messages = %q, input:\n%s", seed, len(result.records), rowCount, result.messages, text)
		}
	}
}

func TestHeaderDetectionInTextTables(t *testing.T) {
	const (
		header = "callsign,unit,status,place\n"
		data   = "ALPHA,Medics,ready,Kiel\nBRAVO,Engineers,moving,Laboe\nCHARLIE,Medics,ready,Kiel\n" +
			"DELTA,Signals,down,Heikendorf\nECHO,Engineers,ready,Strande\nFOXTROT,Signals,moving,Laboe\n"
	)
	baseline := readAll(t.Context(), strings.NewReader(header+data), "", Options{})
	if len(baseline.records) != 6 || baseline.messages != "" {
		t.Fatalf("baseline table: records = %q, messages = %q, expected 6 records and no messages", baseline.records, baseline.messages)
	}
	allRecords, names := strings.Join(baseline.records, " | "), []string{"callsign", "unit", "status", "place"}
	runTestCases(t, []testCase{
		{name: "padded title", input: "Units,,,\n" + header + data, expected: allRecords, expectedMessage: "above line 2"},
		{name: "merged title", input: "Units,Units,Units,Units\n" + header + data, expected: allRecords, expectedMessage: "above line 2"},
		{name: "merged title and subtitle", input: "U,U,U,U\nMay,May,May,May\nby us,,,\n,,,\n" + header + data, expected: allRecords, expectedMessage: "above line 5"},
		{name: "merged title above numbers", input: "U,U\na,b\n1,2\n3,4\n", expected: "a=1 b=2 | a=3 b=4", expectedMessage: "above line 2"},
		{name: "merged title above ambiguous text", input: "U,U\na,b\np,q\n", expected: "rejected", expectedMessage: "--header 2"},
		{name: "title with an empty cell", input: "Units,,Date:,today\n" + header + data, expected: "rejected", expectedMessage: "--header 2"},
		{name: "title above an empty row", input: "Units,Monday,Ann,draft\n,,,\nCALL,Unit,status,place\n" + data, expected: "rejected", expectedMessage: "--header 3"},
		{name: "title with commas", input: "Units, Kiel\nteam,role\n" + strings.Repeat("Red,Member\n", 4),
			expected: `Units="team" Kiel="role"` + strings.Repeat(` | Units="Red" Kiel="Member"`, 4), expectedMessage: "--header LINE"},
		{name: "title resolved by --header", input: "Units,,Date:,today\n" + header + data, options: withTableOptions(TableOptions{HeaderLine: 2}), expected: allRecords},
		{name: "no header", input: data, expected: "rejected", expectedMessage: "line 1 (\"ALPHA,Medics,ready,Kiel\") looks like data"},
		{name: "no header, and dates", input: "1.5.2026,Ann\n2.5.2026,Bob\n3.5.2026,Cy\n", expected: "rejected", expectedMessage: "--columns"},
		{name: "a title and no header", input: "Units,,,\n" + data, expected: "rejected", expectedMessage: "skip the title with --header 1"},
		{name: "title and no header resolved by flags", input: "Units,,,\n" + data, options: withTableOptions(TableOptions{Columns: names, HeaderLine: 1}), expected: allRecords},
		{name: "insufficient evidence", input: "Ann,Kiel\nBob,Laboe\n", expected: `Ann="Bob" Kiel="Laboe"`, expectedMessage: "line 1 (\"Ann,Kiel\") is assumed to be the header"},

		{name: "an empty row below the names", input: header + "\n" + data, expected: allRecords},
		{name: "concatenated files", input: header + data + header + data, expected: allRecords + " | " + allRecords},
		{name: "a name among its values", input: "name,use\nid,key\nname,label\n", expected: `name="id" use="key" | name="name" use="label"`},
		{name: "equal names above numbers", input: "v,v\n1,2\n3,4\n", expected: "v=1 v_2=2 | v=3 v_2=4"},
		{name: "equal names above text", input: "v,v\np,q\np,r\n", expected: `v="p" v_2="q" | v="p" v_2="r"`},
		{name: "a name that is also a value", input: "Name,Active\nAnn,Active\nBob,Away\nCy,Active\n",
			expected: `Name="Ann" Active="Active" | Name="Bob" Active="Away" | Name="Cy" Active="Active"`},
		{name: "checkbox columns", input: "Name,Medic,Driver\nAnn,Medic,\nBob,,Driver\nCy,Medic,Driver\n",
			expected: `Name="Ann" Medic="Medic" | Name="Bob" Driver="Driver" | Name="Cy" Medic="Medic" Driver="Driver"`},
		{name: "column names as values", input: "name,type\nname,text\nowner,type\n", expected: `name="name" type="text" | name="owner" type="type"`},
		{name: "outlier in the first data row", input: "Team,Role\nCommand,Leader\n" + strings.Repeat("Red,Member\n", 4),
			expected: `Team="Command" Role="Leader"` + strings.Repeat(` | Team="Red" Role="Member"`, 4)},
		{name: "outlier below an empty row", input: "Team,Role\n\nCommand,Leader\n" + strings.Repeat("Red,Member\n", 4),
			expected: `Team="Command" Role="Leader"` + strings.Repeat(` | Team="Red" Role="Member"`, 4)},
		{name: "first data row with different character classes", input: header + "HQ,staff,n/k,Bonn\n" + data, expected: `callsign="HQ" unit="staff" status="n/k" place="Bonn" | ` + allRecords},
	})
}
