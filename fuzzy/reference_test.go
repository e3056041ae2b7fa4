package fuzzy_test

import (
	"encoding/json/v2"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
	"github.com/fieldcast/fieldcast/internal/match"
)

const referenceDirectory = "../../shared"

// referenceFeed is a data file and the expected results of filters on its events.
type referenceFeed struct {
	File, Type string
	Flags      []string
	Cases      []struct {
		Pattern, Where string
		Threshold      float64
		Expected       struct {
			Count  int
			Scores float64 // sum of the scores, each multiplied by 1 + (match index mod 7)
		} `json:"want"`
	}
}

// TestReferenceCases compares scores on real data files with those of an independent implementation of the language.
func TestReferenceCases(t *testing.T) {
	paths, _ := filepath.Glob(referenceDirectory + "/cases/*.json")
	if len(paths) == 0 {
		t.Skip("the reference cases are not beside the repository")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		var feeds []referenceFeed
		if err := errors.Join(err, json.Unmarshal(data, &feeds, json.MatchCaseInsensitiveNames(true))); err != nil {
			t.Fatal(err)
		}
		for _, f := range feeds {
			t.Run(filepath.Base(path)+"/"+f.File, f.runCases)
		}
	}
}

func (f referenceFeed) runCases(t *testing.T) {
	events := f.readEvents(t)
	for _, c := range f.Cases {
		if pattern, err := match.ParsePattern(c.Pattern); err == nil && !pattern.Matches(f.Type) {
			continue
		}
		filter, err := fuzzy.Compile(c.Where, fuzzy.Options{Threshold: c.Threshold})
		if err != nil {
			t.Fatalf("%s: %v", c.Where, err)
		}
		count, scores, boxes := 0, 0.0, filter.Boxes()
		for _, e := range events {
			if score, matched := filter.Score(e); matched {
				scores += score * float64(1+count%7)
				count++
				if !slices.ContainsFunc(boxes, func(b fuzzy.Box) bool { return b.Contains(e) }) {
					t.Fatalf("%s: no box contains the match %v", c.Where, e.Values)
				}
			}
		}
		if count != c.Expected.Count || math.Abs(scores-c.Expected.Scores) > 1e-5 {
			t.Errorf("%s: %d matches with weighted score sum %.7f, expected %+v", c.Where, count, scores, c.Expected)
		}
	}
}

func (f referenceFeed) readEvents(t *testing.T) (events []*event.Event) {
	file, err := os.Open(filepath.Join(referenceDirectory, "data", f.File))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	options := ingest.Options{Type: f.Type}
	if i := slices.Index(f.Flags, "--missing"); i >= 0 {
		options.Table.Missing = f.Flags[i+1 : i+2]
	}
	reader, err := ingest.Open(t.Context(), file, f.File, options)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	for {
		e, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return events
		}
		var decoded event.Event
		if err == nil {
			err = event.Row(event.AppendRow(nil, e)).Decode(e.Shape, &decoded)
		}
		if err != nil {
			t.Fatal(err)
		}
		events = append(events, &decoded)
	}
}
