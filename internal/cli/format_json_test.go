package cli

import (
	"bytes"
	"encoding/json/v2"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/eventtest"
)

func TestJSONOutputRoundTripsThroughIngest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var format jsonFormatter
	var recording []byte
	events := make([]event.Event, 2000)
	for i := range events {
		events[i] = eventtest.GenerateEvent(random)
		recording = append(format.appendOpenEvent(recording, &events[i]), `,"score":1,"origin":"b"}`+"\n"...)
	}
	reader, err := ingest.Open(t.Context(), bytes.NewReader(recording), "", ingest.Options{Type: "other", KeepType: true})
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	for i, expected := range events {
		actual, _, err := reader.Next()
		if err != nil {
			t.Fatalf("event %d: %v", i, err)
		}
		expected.Trace = "" // a replayed event is not part of the original trace
		if actual.Type() != expected.Type() || !reflect.DeepEqual(maps.Collect(actual.Attributes), maps.Collect(expected.Attributes)) ||
			!bytes.Equal(event.AppendHeader(nil, &actual.Header), event.AppendHeader(nil, &expected.Header)) {
			t.Fatalf("event %d:\nactual   %+v\nexpected %+v", i, *actual, expected)
		}
	}
}

func FuzzStringEscaping(f *testing.F) {
	f.Add("a\"\\\n\t\r\x00\x7f\u009b\u2028\u202e é 🛰 \xff")
	f.Fuzz(func(t *testing.T, text string) {
		quoted := appendJSONString(nil, text)
		expected := string([]rune(text)) // invalid UTF-8 becomes U+FFFD
		var actual string
		if err := json.Unmarshal(quoted, &actual); err != nil || actual != expected {
			t.Errorf("Unmarshal(%s) = %q, %v, expected %q", quoted, actual, err, expected)
		}
		if escaped := string(quoted) + escapeControls(text); strings.ContainsFunc(escaped, isTerminalControl) {
			t.Errorf("escaping %q left a terminal control in %q", text, escaped)
		}
	})
}
