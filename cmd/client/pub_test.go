package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
)

func TestPublishedFileMatchesSubscriptionAtAnotherBroker(t *testing.T) {
	cluster := brokertest.StartCluster(t, 2)
	sub := startSub(t, cluster[1], "report.*", "--where", "mag >= 6 ~2", "--threshold", "0.5", "--count", "2", "--json")
	path := writeTempFile(t, "day=1.csv", "id,mag\n007,5.5\n008,1\n009,-9999\n010,6\n")
	startClient(t, cluster[0], "pub", "report.quake", path, "net=us", "--missing", "-9999", "--key", "id").expectExit(0, "published 4 events")
	assertContains(t, sub.expectExit(0, "mag >= 6 ~2: "),
		`{"type":"report.quake","attributes":{"id":"007","mag":5.5,"net":"us"},"key":"007",`, `"score":0.75,"origin":"b0"}`+"\n", `"id":"010","mag":6,`)
}

func TestInvalidAndRejectedRowsAreReportedByLine(t *testing.T) {
	b := brokertest.Start(t)
	sub := startSub(t, b, "a", "--count", "2")
	input := "k,n\nx,1\nx,2,2\n\n" + strings.Repeat("k", 300) + ",3\nx,4\n"
	startPub(t, b, input, "a", "--key", "k").expectExit(1, "line 3: ", "line 5: the key", "published 2 events, but not 2 bad records")
	assertContains(t, sub.expectExit(0), "n=1", "n=4")
	report := startPub(t, nil, input, "a", "--key", "k", "--dry-run").expectExit(1, "line 5: the key", "2 events would be published")
	assertContains(t, strings.Join(strings.Fields(report), " "), `k text 2 "x"`, "n integer 2 1")
}

func TestRecordingRoundTripsThroughPub(t *testing.T) {
	b := brokertest.Start(t)
	firstSub := startSub(t, b, "a", "--as", "me", "--count", "1", "--json")
	startClient(t, b, "pub", "a", "i=1", "f=1.0", "at=2020-01-01T00:00:00.5Z", `s="2020-01-01T00:00:00Z"`,
		"--key", "i", "--time", "at", "--priority", "flash", "--payload-file", writeTempFile(t, "payload", "\xff\x00"), "--to", "me").expectExit(0)
	recorded := firstSub.expectExit(0)
	assertContains(t, recorded, `"text":["s"],"key":"1","time":"2020-01-01T00:00:00.5Z","priority":"flash","to":["me"],"payload":"/wA="`)
	secondSub := startSub(t, b, "a", "--as", "me", "--count", "1", "--json")
	startPub(t, b, `{"gap":{"lost":2,"reason":"expired"}}`+"\n"+recorded, "other", "--keep-type").expectExit(0, "gap lines", "published 1 event")
	if replayed := secondSub.expectExit(0); replayed != recorded {
		t.Errorf("replayed event = %sexpected %s", replayed, recorded)
	}
}

func TestReplayPreservesIntervals(t *testing.T) {
	b := brokertest.Start(t)
	const input = "t\n2020-01-01T00:00:00Z\n2020-01-01T00:01:00Z\n"
	startTime := time.Now()
	startPub(t, b, input, "a", "--time", "t", "--replay", "200").expectExit(0)
	if elapsed := time.Since(startTime); elapsed < 300*time.Millisecond {
		t.Errorf("replaying one minute at speed 200 took %v, expected at least 300ms", elapsed)
	}
	startPub(t, b, input, "a", "--replay", "1").expectExit(1, "--time")
}

func TestPubStreamsOpenPipeUntilInterrupted(t *testing.T) {
	b := brokertest.Start(t)
	sub := startSub(t, b, "a")
	stdin, stdinWriter := io.Pipe()
	defer func() { _ = stdinWriter.Close() }()
	pub := startClientWithStdin(t, b, stdin, "pub", "a", "-")
	for _, step := range []struct{ input, expectedOutput string }{{"n,m\n1,x\n", "n=1"}, {"2,y\n", "n=2"}} {
		if _, err := io.WriteString(stdinWriter, step.input); err != nil {
			t.Fatal(err)
		}
		sub.waitForStdout(step.expectedOutput)
	}
	pub.interrupt()
	pub.expectExit(1, "interrupted (published 2 events)")
}

func TestCatalogDeclaresKindsAndTolerances(t *testing.T) {
	b := brokertest.Start(t, func(c *broker.Config) {
		c.Catalog = []byte("types:\n  a:\n    attributes:\n      code: {kind: text}\n      seen: {kind: time}\n      alt: {kind: number, tolerance: 1000}\n")
	})
	assertContains(t, startPub(t, b, "Code,seen,alt\n7700,2020-01-01 12:00,0100\n", "a", "--dry-run", "--json").expectExit(0), `{"Code":"7700","seen":"2020-01-01T12:00:00Z","alt":100.0}`)
	assertContains(t, startClient(t, b, "explain", "--type", "a", "--where", "alt <= 3000 ~", "alt=3100").expectExit(0), "\nmatch, score 0.9")
	assertContains(t, startClient(t, b, "types").expectExit(0), "a (in the catalog)", "seen", "time")
}
