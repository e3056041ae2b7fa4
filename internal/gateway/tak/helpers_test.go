package tak

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

const (
	testTimeout = 30 * time.Second
	declaration = `<?xml version="1.0" encoding="UTF-8" standalone="yes"?>` + "\n"
)

func listenOnLoopback(t *testing.T) *net.TCPListener {
	return must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
}

// startGateway starts a gateway and waits until its feed, if it has one yet, has subscribed.
func startGateway(t *testing.T, b *broker.Broker, c Config) *Gateway {
	t.Helper()
	g := must.Get(Start(b, listenOnLoopback(t), c))
	t.Cleanup(func() { _ = g.Close() })
	if b.Auth() == nil {
		<-g.getOrStartFeed(nil).ready
	}
	return g
}

// startTwoGateways returns a gateway on each of two brokers of one cluster.
func startTwoGateways(t *testing.T) (*Gateway, *Gateway) {
	brokers := brokertest.StartCluster(t, 2)
	return startGateway(t, brokers[0], Config{}), startGateway(t, brokers[1], Config{})
}

// testEvent is a CoT event to send. Its zero fields default to a current marker with a TTL of one hour.
type testEvent struct {
	uid, eventType, point, detail string
	age, ttl                      time.Duration
}

func (c testEvent) String() string {
	eventTime := time.Now().UTC().Add(-c.age)
	return fmt.Sprintf(`<event version="2.0" uid="%s" type="%s" how="m-g" time="%s" start="%[3]s" stale="%s"><point %s/><detail>%s</detail></event>`,
		c.uid, cmp.Or(c.eventType, "a-u-G"), eventTime.Format(time.RFC3339Nano), eventTime.Add(cmp.Or(c.ttl, time.Hour)).Format(time.RFC3339Nano),
		cmp.Or(c.point, `lat="47.5" lon="8.5" hae="400" ce="5" le="5"`), c.detail)
}

func newPositionReport(uid, callsign string) testEvent {
	return testEvent{uid: uid, eventType: "a-f-G-U-C", detail: `<contact endpoint="*:-1:stcp" callsign="` + callsign + `"/>`}
}

func newAddressedMessage(uid, dest string) testEvent {
	return testEvent{uid: uid, eventType: "b-t-f", detail: "<marti><dest " + dest + "/></marti>"}
}

func newDeleteMessage(uid, eventType string) testEvent {
	return testEvent{uid: "delete-" + uid, eventType: typeDelete, point: `lat="0" lon="0"`, detail: `<link uid="` + uid + `" type="` + eventType + `"/>`}
}

// testDevice simulates a TAK client.
type testDevice struct {
	t *testing.T
	net.Conn
	input    *bufio.Reader
	buffered []*cotxml.Message // read while waiting for a pong
}

// dial connects, and waits until the gateway replies to a ping.
func dial(t *testing.T, g *Gateway) *testDevice {
	return newTestDevice(t, must.Get(net.Dial("tcp", g.Addr())))
}

func dialTLS(t *testing.T, g *Gateway, bundle string) *testDevice {
	return newTestDevice(t, must.Get(tls.Dial("tcp", g.Addr(), must.Get(pki.LoadClientTLSConfig(bundle)))))
}

func newTestDevice(t *testing.T, conn net.Conn) *testDevice {
	t.Cleanup(func() { _ = conn.Close() })
	d := &testDevice{t: t, Conn: conn, input: bufio.NewReader(conn)}
	d.waitForPong()
	return d
}

// sendMessages sends events, each a testEvent or a string, in one write.
func (d *testDevice) sendMessages(events ...any) {
	d.t.Helper()
	var buffer bytes.Buffer
	for _, e := range events {
		fmt.Fprint(&buffer, e)
	}
	must.Get(d.Write(buffer.Bytes()))
}

// waitForPong sends a ping and waits for the reply, which shows that the gateway has handled all earlier messages.
func (d *testDevice) waitForPong() {
	d.t.Helper()
	d.sendMessages(testEvent{uid: "me-ping", eventType: typePing})
	for m := d.readDocument(); m.Type != typePong; m = d.readDocument() {
		d.buffered = append(d.buffered, m)
	}
}

// readDocument reads one document, and fails the test unless it is framed as ATAK requires.
func (d *testDevice) readDocument() *cotxml.Message {
	d.t.Helper()
	_ = d.SetReadDeadline(time.Now().Add(testTimeout))
	var document []byte
	for !bytes.HasSuffix(document, []byte("</event>")) {
		document = append(document, must.Get(d.input.ReadBytes('>'))...)
	}
	element, ok := bytes.CutPrefix(document, []byte(declaration))
	if !ok || len(document) >= 64<<10 {
		d.t.Fatalf("the document has %d bytes and starts with %.80q, expected less than 64 KiB and an XML declaration", len(document), document)
	}
	return must.Get(cotxml.Parse(element))
}

func (d *testDevice) nextMessage() (m *cotxml.Message) {
	d.t.Helper()
	if len(d.buffered) == 0 {
		return d.readDocument()
	}
	m, d.buffered = d.buffered[0], d.buffered[1:]
	return m
}

// expectUIDs reads one message for each of uids, in any order, and returns them by uid.
func (d *testDevice) expectUIDs(uids ...string) map[string]*cotxml.Message {
	d.t.Helper()
	actual := map[string]*cotxml.Message{}
	for range uids {
		m := d.nextMessage()
		if !slices.Contains(uids, m.UID) || actual[m.UID] != nil {
			d.t.Fatalf("received %.300s, expected one message for each of %.20q", m.XML, uids)
		}
		actual[m.UID] = m
	}
	return actual
}

var sentinelCount atomic.Int64

// expectNoOtherMessages sends a sentinel from d, and asserts that it is the next message at each of receivers.
// The sentinel has the lowest priority, so it overtakes nothing, and it does not enter the map state.
func (d *testDevice) expectNoOtherMessages(receivers ...*testDevice) {
	d.t.Helper()
	uid := fmt.Sprint("sentinel", sentinelCount.Add(1))
	d.sendMessages(testEvent{uid: uid, eventType: "t-k"})
	for _, receiver := range receivers {
		receiver.expectUIDs(uid)
	}
}

func (d *testDevice) expectDisconnect() {
	d.t.Helper()
	_ = d.SetReadDeadline(time.Now().Add(testTimeout))
	if _, err := io.Copy(io.Discard, d.input); err != nil && strings.Contains(err.Error(), "timeout") {
		d.t.Fatal("the gateway did not close the connection")
	}
}

// subscribe returns a function that waits for a gRPC subscriber's next event.
func subscribe(t *testing.T, b Broker, q client.Query) func() *event.Event {
	c := must.Get(connectToBroker(b, nil))
	t.Cleanup(c.close)
	sub := must.Get(c.Subscribe(t.Context(), q))
	return func() *event.Event {
		t.Helper()
		defer time.AfterFunc(testTimeout, func() { _ = sub.Close() }).Stop()
		for d, err := range sub.All() {
			if must.Get(d, err).Kind == client.KindEvent {
				return d.Clone().Event()
			}
		}
		t.Fatal("the subscription ended without an event")
		return nil
	}
}

func publish(t *testing.T, b Broker, events ...event.Event) {
	t.Helper()
	c := must.Get(connectToBroker(b, nil))
	defer c.close()
	must.Get(0, c.Publish(t.Context(), events...))
}

// logBuffer captures log output for assertions.
type logBuffer struct{ brokertest.LogBuffer }

func (l *logBuffer) contains(text string) bool { return strings.Contains(l.String(), text) }
