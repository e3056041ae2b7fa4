package tak

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestStreamIsIndependentOfWriteBoundaries(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{})
	sender, receiver := dial(t, g), dial(t, g)
	for _, prefix := range []string{"", declaration} {
		var (
			input string
			uids  []string
		)
		for i := range 100 {
			uids = append(uids, fmt.Sprint("u", i))
			input += prefix + testEvent{uid: uids[i], detail: `<contact callsign="Zoë 日本"/>`}.String()
		}
		for _, size := range []int{len(input), 1} {
			for i := 0; i < len(input); i += size {
				sender.sendMessages(input[i : i+size])
			}
			for _, m := range receiver.expectUIDs(uids...) {
				if m.Callsign != "Zoë 日本" {
					t.Fatalf("callsign = %q, expected \"Zoë 日本\"", m.Callsign)
				}
			}
		}
	}
	receiver.expectNoOtherMessages(sender) // the sender does not receive its own messages
}

func TestBurstForOneUIDIsDeliveredInOrder(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{})
	sender, receiver := dial(t, g), dial(t, g)
	var burst []any
	for i := range 100 {
		burst = append(burst, testEvent{uid: "moving", detail: fmt.Sprintf(`<contact callsign="%d"/>`, i)}.String())
	}
	sender.sendMessages(burst...)
	for i := range 100 {
		if actual := receiver.nextMessage().Callsign; actual != fmt.Sprint(i) {
			t.Fatalf("event %d has callsign %s, expected its index", i, actual)
		}
	}
}

func TestDocumentsAreLimitedTo64KiB(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{})
	sender, receiver := dial(t, g), dial(t, g)
	formatEventOfSize := func(uid string, size int) string {
		small := testEvent{uid: uid, detail: "PAD"}.String()
		return strings.Replace(small, "PAD", strings.Repeat("x", size-len(small)+3), 1)
	}
	tooLong := formatEventOfSize("long", cotxml.MaxElementBytes+1)
	publish(t, g.broker, must.Get(cotxml.Parse([]byte(tooLong))).ToEvent())
	sender.sendMessages(tooLong, "\n", formatEventOfSize("fits", cotxml.MaxElementBytes), "\n")
	receiver.expectUIDs("fits")
	sender.expectNoOtherMessages(receiver) // also checks that nothing follows </event> before the next declaration
}

func TestInvalidInputDoesNotCloseConnection(t *testing.T) {
	var log logBuffer
	g := startGateway(t, brokertest.Start(t), Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	sender, receiver := dial(t, g), dial(t, g)
	sender.sendMessages(testEvent{uid: "a", detail: "<open>"}, testEvent{uid: "b"}.String()[:150], strings.Repeat("\xbf", 1<<20), testEvent{uid: strings.Repeat("u", 300)}, testEvent{uid: "good"})
	receiver.expectUIDs("good")
	must.WaitUntil(t, "the causes are logged", func() bool { return log.contains("not well-formed") && log.contains("the key takes 300 bytes") })
}

func TestFractionalSecondsArePreserved(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{})
	nextEvent, sender := subscribe(t, g.broker, client.Query{Pattern: cotPattern}), dial(t, g)
	for digits := range 10 {
		timestamp := strings.TrimSuffix("2020-01-01T00:00:00."+"123456789"[:digits], ".") + "Z"
		sender.sendMessages(fmt.Sprintf(`<event uid="u%d" type="a-u-G" time="%s" start="%[2]s" stale="%[2]s"><point lat="1" lon="1"/></event>`, digits, timestamp))
		if actual := nextEvent().Time.Format(time.RFC3339Nano); actual != timestamp {
			t.Errorf("time %s was delivered as %s", timestamp, actual)
		}
	}
}

func TestXMLIsPreservedAndUnknownValuesAreOmitted(t *testing.T) {
	local, remote := startTwoGateways(t)
	sender, receiver := dial(t, local), dial(t, remote)
	nextEvent := subscribe(t, remote.broker, client.Query{Pattern: "cot.a.f.G.U.C", Filter: "not has hae and not has ce and not has le and not has speed and course == 12"})
	sent := strings.Replace(testEvent{uid: "u", eventType: "a-f-G-U-C", point: `lat="47.50" lon="8.5" hae="9999999.0" ce="9999999" le="9999999"`,
		detail: "<track speed='-1.0' course='12'/>\n<link point='1,2'/><link point='3,4'/><x:odd a='1' a='2'><![CDATA[<&>]]></x:odd>"}.String(),
		"<event ", `<event access="Undefined" qos="1-r-c" `, 1)
	sender.sendMessages(sent)
	if actual := receiver.nextMessage().XML; string(actual) != sent {
		t.Errorf("actual %s\nexpected %s", actual, sent)
	}
	if e := nextEvent(); e.Key != "u" || string(e.Payload) != sent || e.TTL > time.Hour || e.TTL < time.Hour-2*testTimeout {
		t.Errorf("a gRPC subscriber received the unexpected header %+v", e.Header)
	}
}

func TestConnectionControlIsNotPublished(t *testing.T) {
	var log logBuffer
	g := startGateway(t, brokertest.Start(t), Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	nextEvent, other := subscribe(t, g.broker, client.Query{Pattern: ">"}), dial(t, g)
	conn := must.Get(net.Dial("tcp", g.Addr()))
	must.Get(fmt.Fprint(conn, declaration, `<auth><cot username="u" password="hunter2" uid="x"/></auth>`))
	sender := newTestDevice(t, conn) // waits for a pong
	sender.sendMessages(testEvent{uid: "takPing", eventType: typeDelete}, `<event version="2.0" uid="takPong" type="t-x-d-d"/>`, testEvent{uid: "q", eventType: "t-x-takp-q"}, testEvent{uid: "v", eventType: "t-x-takp-v"})
	sender.expectNoOtherMessages(other)
	other.expectNoOtherMessages(sender)
	if e := nextEvent(); e.Type() != "cot.t.k" || strings.Contains(string(e.Payload), "hunter2") || log.contains("hunter2") {
		t.Errorf("published %s, or logged the password", e.Payload)
	}
}

func TestDeviceReceivesEventsBeforeSending(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{})
	other, conn := dial(t, g), must.Get(net.Dial("tcp", g.Addr()))
	defer func() { _ = conn.Close() }()
	silent := &testDevice{t: t, Conn: conn, input: bufio.NewReader(conn)}
	for _, uid := range []string{"first", "second"} { // the first may be part of the map state; the second is live
		other.sendMessages(testEvent{uid: uid})
		silent.expectUIDs(uid)
	}
	silent.sendMessages(testEvent{uid: "at-last"})
	other.expectUIDs("at-last")
}

func TestNonCoTEventsAreConverted(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{ShowRules: []string{"track.sea=a-n-S", ">"}})
	d := dial(t, g)
	ship := event.New("track.sea", map[string]event.Value{"LAT": event.Number(40.5), "LON": event.Number(286), "COG": event.Integer(90), "VesselName": event.Text(`<A & "B">`)})
	ship.Key = "367"
	forged := event.New("cot.a.u.G", map[string]event.Value{"lat": event.Integer(1), "lon": event.Integer(2), "uid": event.Text("plain")})
	forged.Payload = []byte(testEvent{uid: "alert", eventType: "b-a-o-tbl"}.String())
	publish(t, g.broker, event.New("track.sea", nil), ship, forged)
	actual := d.expectUIDs("track.sea.367", "plain")
	const timestamp = `"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"`
	expected := regexp.MustCompile(`^<event version="2.0" uid="track.sea.367" type="a-n-S" how="m-r" time=` + timestamp + ` start=` + timestamp + ` stale=` + timestamp +
		`><point lat="40.5" lon="-74" hae="9999999" ce="9999999" le="9999999"/>.*course="90"`)
	if m := actual["track.sea.367"]; !expected.Match(m.XML) || m.Callsign != `<A & "B">` || !m.Stale.After(time.Now()) {
		t.Errorf("generated XML = %s, expected a match for %s, the original callsign and a future stale time", m.XML, expected)
	}
	dial(t, g).expectUIDs("track.sea.367", "plain")
	publish(t, g.broker, event.Event{Shape: ship.Shape, Key: "367", Delete: true})
	if m := d.nextMessage(); m.Type != typeDelete || m.Links[0] != (cotxml.Link{UID: "track.sea.367", Type: "a-n-S"}) {
		t.Errorf("received %s, expected a delete message", m.XML)
	}
}

func TestStalledDeviceDoesNotBlockOthersAndReceivesAlertsFirst(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{})
	stalled, sender, healthy := dial(t, g), dial(t, g), dial(t, g)
	must.Get(0, stalled.Conn.(*net.TCPConn).SetReadBuffer(64<<10))
	const count = 100
	for i := range count / 10 {
		var uids []string
		for j := range 10 {
			uids = append(uids, fmt.Sprint(i, "-", j))
			sender.sendMessages(testEvent{uid: uids[j], detail: strings.Repeat("x", 30000)})
		}
		healthy.expectUIDs(uids...)
	}
	sender.sendMessages(testEvent{uid: "alert", eventType: "b-a-o-tbl"})
	healthy.expectUIDs("alert")
	for i := range count + 1 {
		if stalled.nextMessage().UID == "alert" && i > count/2 {
			t.Fatalf("the alert arrived after %d of %d routine events", i, count)
		}
	}
}

func TestBacklogIsBounded(t *testing.T) {
	var disconnectCause error
	w, now := &deviceWriter{disconnect: func(err error) { disconnectCause = err }, compactionThreshold: minCompactionBytes}, time.Now()
	document := make([]byte, 50000)
	for range 10 * maxBacklogBytes / len(document) { // positions that replace each other
		f := &frame{document: document}
		now = now.Add(time.Second)
		w.enqueue(f, now)
		f.isSuperseded.Store(true)
	}
	if disconnectCause != nil || w.backlogBytes > 2*minCompactionBytes {
		t.Fatalf("backlog = %d bytes and disconnect cause = %v, expected superseded frames to be dropped", w.backlogBytes, disconnectCause)
	}
	for range 2 * maxBacklogBytes / len(document) {
		w.enqueue(&frame{document: document}, now)
	}
	if !errors.Is(disconnectCause, errBacklogExceeded) {
		t.Fatalf("backlog = %d bytes and disconnect cause = %v, expected errBacklogExceeded", w.backlogBytes, disconnectCause)
	}
}

func TestInvalidConnectionsAndConfigsAreRejected(t *testing.T) {
	var log logBuffer
	b := brokertest.Start(t)
	g := startGateway(t, b, Config{MaxDevices: 2, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	first := dial(t, g)
	expectRejection := func(logMessage, input string) {
		conn := must.Get(net.Dial("tcp", g.Addr()))
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprint(conn, input)
		(&testDevice{t: t, Conn: conn, input: bufio.NewReader(conn)}).expectDisconnect()
		must.WaitUntil(t, logMessage, func() bool { return log.contains(logMessage) && (len(g.connectionSlots) == 1 || input == "") })
	}
	expectRejection("sent an HTTP request", "POST / HTTP/1.1\r\n\r\n"+testEvent{uid: "posted"}.String())
	expectRejection("sent a TLS handshake", "\x16\x03\x01\x02\x00")
	dial(t, g).expectNoOtherMessages(first)
	expectRejection("limit of 2 devices", "")

	for expected, c := range map[string]Config{
		"--cot-filter":      {Filter: "lat >"},
		"is not a CoT type": {ShowRules: []string{"track.sea=ship"}},
	} {
		if _, err := Start(b, listenOnLoopback(t), c); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Start returned %v, expected an error containing %q", err, expected)
		}
	}
}
