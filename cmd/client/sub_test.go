package main

import (
	"encoding/csv"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
)

func TestDurableSubscriptionResumesExactlyAfterCount(t *testing.T) {
	b := brokertest.Start(t)
	if stdout := startSub(t, b, "a", "--durable", "d", "--idle", "10ms").expectExit(0); stdout != "" {
		t.Fatalf("output = %q before any event was published, expected none", stdout)
	}
	input := "n\n"
	for i := range 100 {
		input += fmt.Sprintln(i)
	}
	startPub(t, b, input, "a").expectExit(0)
	assertContains(t, startClient(t, b, "subscriptions", "--json").expectExit(0), `"durable":"d"`, `"backlog":{"events":100,`)
	expectedN := 0
	for _, count := range []string{"1", "36", "63"} {
		for _, line := range decodeJSONLines[struct{ Attributes struct{ N int } }](t, startSub(t, b, "a", "--durable", "d", "--count", count, "--json").expectExit(0, "resuming d")) {
			if line.Attributes.N != expectedN {
				t.Fatalf("event n = %d, expected %d", line.Attributes.N, expectedN)
			}
			expectedN++
		}
	}
	if expectedN != 100 {
		t.Errorf("received %d events, expected 100", expectedN)
	}
	assertContains(t, startClient(t, b, "subscriptions").expectExit(0), "away")
	startClient(t, b, "subscriptions", "delete", "d").expectExit(0)
	startClient(t, b, "subscriptions", "delete", "d").expectExit(1)
}

func TestExpiredEventsAreReportedAsGap(t *testing.T) {
	b := brokertest.Start(t)
	startSub(t, b, "a", "--durable", "d", "--idle", "10ms").expectExit(0)
	startPub(t, b, "n\n1\n2\n", "a", "--ttl", "1ns").expectExit(0)
	startSub(t, b, "a", "--durable", "d", "--json").waitForStdout(`{"gap":{"lost":2,"reason":"expired"`)
	assertContains(t, startClient(t, b, "stats").expectExit(0), "2 expired")
}

func TestSnapshotTransitionsAndNotices(t *testing.T) {
	b := brokertest.Start(t)
	startPub(t, b, "id,alt\nx,1\nx,2\n", "a", "--key", "id").expectExit(0)
	sub := startSub(t, b, "a", "--where", "alt < 5 or altt < 5", "--snapshot", "--transitions", "--latest", "--json").waitForStdout(`"alt":2`).waitForStderr("end of snapshot")
	startClient(t, b, "pub", "a", "id=x", "--key", "id", "--delete").expectExit(0)
	sub.waitForStdout(`{"left":{"type":"a","key":"x","reason":"deleted"}}`).waitForStderr("notice")
	sub.interrupt()
	if stdout := sub.expectExit(0); strings.Contains(stdout, `"alt":1`) || !strings.Contains(stdout, `"snapshot":true`) {
		t.Errorf("output = %s, expected only the latest event of the key, flagged as snapshot", stdout)
	}
}

func TestIncompleteSnapshotIsReported(t *testing.T) {
	b := brokertest.Start(t)
	var records strings.Builder
	for id := range 20000 {
		fmt.Fprintf(&records, `{"id":%d}`, id)
	}
	startPub(t, b, records.String(), "k", "--key", "id").expectExit(0)
	timedOutSub, completeSub := startClient(t, b, "sub", "k", "--snapshot", "--idle", "1ns"), startClient(t, b, "sub", "k", "--snapshot").waitForStderr("end of snapshot")
	completeSub.interrupt()
	for _, sub := range []*clientRun{timedOutSub, completeSub} {
		sub.expectExit(0)
		if stderr := sub.stderr.String(); strings.Contains(stderr, "end of snapshot") == strings.Contains(stderr, "snapshot is incomplete") {
			t.Errorf("standard error = %q, expected either the end of the snapshot or a note that it is incomplete", stderr)
		}
	}
}

func TestOutputEscapesControlsAndFormulas(t *testing.T) {
	b := brokertest.Start(t)
	textSub, csvSub, geoJSONSub := startSub(t, b, "a", "--count", "2"), startSub(t, b, "a", "--count", "2", "--csv"), startSub(t, b, "a", "--geojson")
	startPub(t, b, `{"=n\u001b":"=1+1","lat":-1.5,"lon":190,"s":"a;@b"}`+"\n"+`{"s":"\u001b[2J\u009b\u202e\n","late":1}`, "a").expectExit(0)
	if stdout := textSub.expectExit(0); strings.ContainsAny(stdout, "\x1b\u009b\u202e") || strings.Count(stdout, "\n") != 2 {
		t.Errorf("text output = %q, expected two lines without terminal controls", stdout)
	}
	rows, err := csv.NewReader(strings.NewReader(csvSub.expectExit(0))).ReadAll()
	if err != nil || rows[0][6] != "'=n\x1b" || !slices.Equal(rows[1][6:], []string{"'=1+1", "-1.5", "190", "a;'@b", ""}) || rows[2][10] != `{"late":1}` {
		t.Errorf("CSV rows = %q, %v, expected escaped formulas and the attribute late in event.other", rows, err)
	}
	geoJSONSub.waitForStdout("late").interrupt()
	var collection struct {
		Features []struct {
			Geometry   *struct{ Coordinates []float64 }
			Properties map[string]any
		}
	}
	if err := json.Unmarshal([]byte(geoJSONSub.expectExit(0)), &collection, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	if f := collection.Features; !slices.Equal(f[0].Geometry.Coordinates, []float64{-170, -1.5}) || f[1].Geometry != nil || f[1].Properties["event.score"] != 1.0 {
		t.Errorf("GeoJSON output = %s, expected a point at [-170, -1.5], then a null geometry with score 1", &geoJSONSub.stdout)
	}
}

func TestXMLSubscriptions(t *testing.T) {
	b := brokertest.Start(t)
	path := writeTempFile(t, "s.xml", `<subscription type="a" threshold="0.5"><constraint attribute="alt" predicate="le" value="3000" tolerance="1000"/></subscription>`)
	sub := startSub(t, b, "--xml", path, "--count", "1", "--json")
	startPub(t, b, "alt\n3600\n3500\n", "a").expectExit(0)
	assertContains(t, sub.expectExit(0), `"alt":3500`, `"score":0.5`)
}

func TestExplainNeedsNoBroker(t *testing.T) {
	const filter = "mag >= 6 ~1.5 and net == 'us'"
	assertContains(t, startClient(t, nil, "explain", "--where", filter).expectExit(0), "5.7", "hard")
	assertContains(t, startClient(t, nil, "explain", "--where", filter, "mag=5.4", "net=us").expectExit(0), "no match, score 0.6")
	assertContains(t, startClient(t, nil, "explain", "--where", filter, "mag=6", "net=us", "--json").expectExit(0), `"matched":true,"score":1.0`)
	startClient(t, nil, "explain", "--where", "mag >= >").expectExit(1, "column 8", "\n         ^")
}
