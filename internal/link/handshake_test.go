package link

import (
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

func newHandshakeFrame(version uint32, from, to string) *peerpb.Frame {
	return &peerpb.Frame{Handshake: &peerpb.Handshake{Protocol: version, From: from, To: to, DialCount: 1}}
}

func assertError(t testing.TB, err error, code transport.Code, text string) {
	t.Helper()
	if transport.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v with code %d, expected %q with code %d", err, transport.CodeOf(err), text, code)
	}
}

func TestParseHandshakeRejectsInvalidFrames(t *testing.T) {
	endpoint := NewEndpoint(Config{Name: "b"})
	for _, test := range []struct {
		frame *peerpb.Frame
		code  transport.Code
		text  string
	}{
		{&peerpb.Frame{}, transport.CodeMalformed, "must contain a handshake"},
		{newHandshakeFrame(ProtocolVersion, strings.Repeat("a", maxNameBytes+1), "b"), transport.CodeMalformed, "1 to 256 bytes"},
		{newHandshakeFrame(ProtocolVersion+1, "a", "b"), transport.CodeMismatch, "upgrade the older one"},
		{newHandshakeFrame(ProtocolVersion, "a", "c"), transport.CodeMismatch, "check the address"},
		{newHandshakeFrame(ProtocolVersion, "b", "b"), transport.CodeMismatch, "rename one"},
	} {
		_, err := endpoint.ParseHandshake(test.frame)
		assertError(t, err, test.code, test.text)
	}
}

func TestDialerRejectsReplyFromAnotherBroker(t *testing.T) {
	network, a, _ := newTestNetwork(t, fastPath)
	a.send(newAckPacket(1))
	network.runUntil("a has sent its handshake", func() bool { return a.link.State() == StateHandshaking })
	a.link.HandleFrame(a.now(), a.link.connID, newHandshakeFrame(ProtocolVersion, "c", "a"))
	a.poll()
	assertError(t, a.downReasons[0], transport.CodeMismatch, `broker "c" responded at the address of "b"`)
	assertPacketIDs(t, a.dropped, 1)
}

func TestPeerWithoutTheServiceIsReportedAsOlder(t *testing.T) {
	_, a, _ := newTestNetwork(t, fastPath)
	a.send(newAckPacket(1))
	a.link.HandleDisconnect(a.now(), a.link.connID, transport.Errorf(transport.CodeUnsupported, "unknown service"))
	a.poll()
	assertError(t, a.downReasons[0], transport.CodeMismatch, `broker "b" speaks link protocol 2 or older and "a" speaks 3; upgrade`)
}

func TestSimultaneousDialsLoseNoPackets(t *testing.T) {
	// The offsets cover every order of the two dials, handshakes and replies.
	for offset := -50 * time.Millisecond; offset <= 50*time.Millisecond; offset += 2500 * time.Microsecond {
		network, a, b := newTestNetwork(t, slowPath)
		b.setAddress("a")
		for broker, start := range map[*testBroker]time.Duration{a: time.Second, b: time.Second + offset + 1} {
			network.schedule(start, func() {
				for _, id := range listIDs(50) {
					broker.send(newPayloadPacket(0, id, nil))
				}
			})
		}
		network.runFor(time.Minute)
		for _, broker := range []*testBroker{a, b} {
			assertPacketIDs(t, broker.received, listIDs(50)...)
			if broker.upCount != 1 || len(broker.downReasons) != 0 {
				t.Fatalf("offset %v: %s was up %d times and down for %v, expected up once", offset, broker.name, broker.upCount, broker.downReasons)
			}
		}
	}
}

func TestAbandonedDialDoesNotReplaceConnection(t *testing.T) {
	_, a, b := newTestNetwork(t, fastPath)
	a.connect()
	_, err := b.link.Accept(b.now(), b.link.peerHandshake)
	assertError(t, err, transport.CodeSuperseded, "supersedes")
	b.poll()
	if len(b.downReasons) != 0 {
		t.Errorf("the link went down: %v", b.downReasons)
	}
}

func TestRestartedPeerReplacesConnectionAndReceivesQueuedPackets(t *testing.T) {
	network, a, b := newTestNetwork(t, slowPath)
	a.connect()
	b.send(newPayloadPacket(0, 1, generateRandomBytes(1<<20)), newPayloadPacket(0, 2, nil))
	network.runFor(time.Second)
	a.start(3)
	a.setAddress("b")
	a.send(newAckPacket(9))
	assertPacketIDs(t, a.waitForPackets(1), 2)
	assertPacketIDs(t, b.dropped, 1) // it was partially sent
	if b.upCount != 2 || len(b.downReasons) != 1 {
		t.Errorf("b was up %d times and down %d times, expected 2 and 1", b.upCount, len(b.downReasons))
	}
}

func TestHandshakeTimeoutDependsOnProfile(t *testing.T) {
	for isRadio, timeout := range map[bool]time.Duration{false: 10 * time.Second, true: 40 * time.Second} {
		network, a, _ := newTestNetwork(t, fastPath, func(config *Config) { config.Radio = isRadio })
		network.isPartitioned = true
		a.send(newAckPacket(1))
		network.runUntil("the dial fails", func() bool { return len(a.downReasons) > 0 })
		if network.now != timeout {
			t.Errorf("radio %v: the dial failed after %v, expected %v", isRadio, network.now, timeout)
		}
		assertError(t, a.downReasons[0], transport.CodeUnavailable, "no handshake response")
		assertPacketIDs(t, a.dropped, 1)
		a.assertState(StateIdle)
	}
}
