package fuzzy

import (
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/event"
)

func readManual(t *testing.T) string {
	page, err := os.ReadFile("../docs/filters.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

// TestManualExamples runs each row of each table in docs/filters.md whose first column is "Filter".
func TestManualExamples(t *testing.T) {
	tables := regexp.MustCompile(`(?m)^\| Filter .*\n.*\n(\|.*\n)+`).FindAllString(readManual(t), -1)
	if len(tables) == 0 {
		t.Fatal("docs/filters.md has no example tables")
	}
	splitCells := func(line string) []string { return strings.Split(strings.Trim(line, "| "), " | ") }
	for _, table := range tables {
		lines := strings.Split(strings.TrimSpace(table), "\n")
		for _, line := range lines[2:] {
			row := map[string]string{}
			for i, column := range splitCells(lines[0]) {
				row[column] = strings.Trim(splitCells(line)[i], "`")
			}
			if actual, ok := runExample(row); !ok {
				t.Errorf("%s\nactual result: %v", line, actual)
			}
		}
	}
}

func runExample(row map[string]string) (actual any, ok bool) {
	threshold, _ := strconv.ParseFloat(row["Threshold"], 64)
	f, err := Compile(row["Filter"], Options{Threshold: threshold})
	if expectedError := row["Error"]; expectedError != "" || err != nil {
		return err, expectedError != "" && err != nil && strings.HasPrefix(err.Error(), expectedError)
	}
	if expected := row["Reach of the first term"]; expected != "" {
		return explainFirstTerm(f).Reach, explainFirstTerm(f).Reach == expected
	}
	var pairs []any
	for p := (parser{text: row["Event"]}); p.skipSpace() < len(p.text); {
		pair := p.parseComparison(p.scanName(), 0)
		if p.err != nil {
			return p.err, false
		}
		if t, isTime := event.ParseTime(pair.values[0].Text()); isTime {
			pair.values[0] = event.Time(t)
		}
		pairs = append(pairs, pair.name, pair.values[0])
	}
	score, matched := f.Score(newEvent(pairs...))
	expected, _ := strconv.ParseFloat(row["Score"], 64)
	return score, matched == (row["Score"] != "no") && math.Abs(score-expected) < 5e-4
}

func TestManualXML(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```xml\n(.*?)```.*?```\n(.*?)```").FindStringSubmatch(readManual(t))
	s, err := FromXML(strings.NewReader(blocks[1]))
	if err != nil || s.Pattern != "track.air" || mustCompile(t, s.Filter, s.Threshold).Key() != mustCompile(t, blocks[2], 0.7).Key() {
		t.Errorf("FromXML = %+v, %v; expected the equivalent filter in docs/filters.md", s, err)
	}
}
