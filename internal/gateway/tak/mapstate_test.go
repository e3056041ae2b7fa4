package tak

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestNewDeviceReceivesMapState(t *testing.T) {
	brokers := brokertest.StartCluster(t, 2)
	local := startGateway(t, brokers[0], Config{})
	sender, observer := dial(t, local), dial(t, local)
	for _, c := range []testEvent{
		newPositionReport("me", "old name"), newPositionReport("me", "new name"), {uid: "marker", eventType: "b-m-p-s-m"}, {uid: "open", eventType: "b-a-o-tbl"},
		{uid: "stale", age: time.Minute, ttl: 59 * time.Second}, {uid: "chat", eventType: "b-t-f"},
		{uid: "retyped"}, {uid: "retyped", eventType: "a-h-G"},
		{uid: "closed", eventType: "b-a-o-pan"}, {uid: "closed", eventType: typeCancel},
		{uid: "linked", eventType: "b-a-o-tbl"}, {uid: "cancel", eventType: typeCancel, detail: `<link uid="me" type="a-f-G-U-C"/><link uid="linked" type="b-a-o-tbl"/>`},
	} {
		sender.sendMessages(c)
		observer.expectUIDs(c.uid)
	}
	// The first gateway received the events live; the second receives them in a snapshot.
	for i, b := range brokers {
		g := local
		if i > 0 {
			g = startGateway(t, b, Config{})
		}
		lateDevice := dial(t, g)
		actual := lateDevice.expectUIDs("me", "marker", "open", "retyped")
		if actual["me"].Callsign != "new name" || actual["retyped"].Type != "a-h-G" {
			t.Errorf("received outdated versions: %s %s", actual["me"].XML, actual["retyped"].XML)
		}
		sender.expectNoOtherMessages(lateDevice)
	}
}

func TestDeleteRemovesTheLinkedUID(t *testing.T) {
	local, remote := startTwoGateways(t)
	author, other := dial(t, local), dial(t, remote)
	author.sendMessages(testEvent{uid: "kept"}, testEvent{uid: "gone"})
	other.expectUIDs("kept", "gone")
	author.sendMessages(testEvent{uid: "gone", eventType: "a-h-G"})
	other.expectUIDs("gone")
	skewedDelete := newDeleteMessage("gone", "none")
	skewedDelete.age = time.Minute // this device's clock is slow
	other.sendMessages(skewedDelete)
	author.expectUIDs("delete-gone")
	other.expectNoOtherMessages(author) // the gateway does not generate a second delete

	s := must.Get(connectToBroker(local.broker, nil))
	defer s.close()
	var keys []string
	for d, err := range must.Get(s.Subscribe(t.Context(), client.Query{Pattern: "cot.a.>", Snapshot: true})).All() {
		if must.Get(d, err).Kind == client.KindSnapshotEnd {
			break
		}
		keys = append(keys, strings.Clone(d.Event().Key))
	}
	if fmt.Sprint(keys) != "[kept]" {
		t.Errorf("the snapshot has keys %v, expected [kept]", keys)
	}
	lateDevice := dial(t, local)
	lateDevice.expectUIDs("kept")
	author.sendMessages(testEvent{uid: "gone", age: 2 * time.Minute}) // recreates the deleted uid
	lateDevice.expectUIDs("gone")
}

func TestAreaFilter(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{Filter: "within(47.5, 8.5, 10km) ~5km"})
	sender, receiver := dial(t, g), dial(t, g)
	const far = `lat="10" lon="10"`
	sender.sendMessages(testEvent{uid: "far", point: far}, testEvent{uid: "near"}, testEvent{uid: "leaves"}, testEvent{uid: "chat", eventType: "b-t-f", point: far},
		testEvent{uid: "alert", eventType: "b-a-o-tbl", point: far}, testEvent{uid: "no fix", point: `lat="0.0" lon="0.0"`})
	receiver.expectUIDs("near", "leaves", "chat", "alert", "no fix")
	sender.sendMessages(testEvent{uid: "leaves", point: far})
	sender.expectNoOtherMessages(receiver)
	lateDevice := dial(t, g)
	lateDevice.expectUIDs("near", "alert", "no fix")
	sender.expectNoOtherMessages(lateDevice)
}

// startBridge connects to both gateways as a device, and copies the output of sender to receiver.
func startBridge(t *testing.T, sender, receiver *Gateway) {
	input, output := dial(t, sender), dial(t, receiver)
	var wg sync.WaitGroup
	for _, pipe := range []struct {
		w io.Writer
		r *testDevice
	}{{output.Conn, input}, {io.Discard, output}} {
		_ = pipe.r.SetReadDeadline(time.Time{})
		wg.Go(func() { _, _ = io.Copy(pipe.w, pipe.r.input) })
	}
	t.Cleanup(func() { _, _ = input.Close(), output.Close(); wg.Wait() })
}

func TestBridgeLoopDropsEchoes(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (*Gateway, *Gateway){
		"one cluster": startTwoGateways,
		"two clusters": func(t *testing.T) (*Gateway, *Gateway) {
			return startGateway(t, brokertest.Start(t), Config{}), startGateway(t, brokertest.Start(t), Config{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := start(t)
			startBridge(t, a, b)
			startBridge(t, b, a)
			author, atA, atB := dial(t, a), dial(t, a), dial(t, b)
			original := testEvent{uid: "marker", detail: `<contact callsign="first"/>`}.String()
			author.sendMessages(original)
			atA.expectUIDs("marker")
			atB.expectUIDs("marker")
			atB.sendMessages(strings.Replace(original, "first", "edited", 1)) // with the same times
			if actual := atA.expectUIDs("marker")["marker"].Callsign; actual != "edited" {
				t.Fatalf("callsign = %q, expected \"edited\"", actual)
			}
			author.expectUIDs("marker")
			for range 2 { // enough time for an echo to traverse the loop twice
				atB.expectNoOtherMessages(atA, author)
				author.expectNoOtherMessages(atA, atB)
			}
		})
	}
}

func TestEvictionKeepsAlertsAndNewestEvents(t *testing.T) {
	f, now := &feed{gateway: &Gateway{logger: slog.New(slog.DiscardHandler)}, mapState: mapState{entries: map[string]*mapEntry{}}}, time.Now()
	document := make([]byte, 50000)
	count := 3 * maxMapStateBytes / len(document)
	for i := range count {
		converted := &mapEvent{uid: fmt.Sprint(i), digest: cotxml.Digest{1}, time: now.Add(time.Duration(i)), staleAt: now.Add(time.Hour), isPersistent: true, frame: &frame{document: document}}
		if i == 0 {
			converted.frame.priority = event.Flash
		}
		f.applyEvent(converted, true, now)
	}
	state := &f.mapState
	if state.sizeBytes > maxMapStateBytes || state.entries["0"] == nil || state.entries["1"] != nil || state.entries[fmt.Sprint(count-1)] == nil {
		t.Fatalf("%d entries in %d bytes remain, expected the alert and the newest events within the size limit", len(state.entries), state.sizeBytes)
	}
	state.removeExpired(now.Add(2 * time.Hour))
	if state.sizeBytes != 0 || len(state.entries) != 0 {
		t.Fatalf("sizeBytes = %d after all events expired, expected 0", state.sizeBytes)
	}
}
