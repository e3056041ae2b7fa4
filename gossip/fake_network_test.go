package gossip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
)

// Sizes for traffic accounting, in bytes. The headers are IPv4 with UDP, and IPv4 with TCP and its timestamp option.
const (
	udpHeaderBytes  = 28
	tcpHeaderBytes  = 52
	tcpSegmentBytes = 1448
	// tcpSetupBytes is an upper bound on what one side sends to open and close a connection, or on its SYNs to an unreachable host.
	tcpSetupBytes = 6 * 60
)

// fakeNetwork carries the traffic of real members in memory, so that tests can use a fake clock.
type fakeNetwork struct {
	t          *testing.T
	mu         sync.Mutex
	hosts      map[string]*fakeHost
	shouldDrop func(from, to string) bool
	delay      time.Duration
}

func newFakeNetwork(t *testing.T) *fakeNetwork {
	t.Cleanup(func() { time.Sleep(5 * time.Minute) }) // memberlist's Shutdown does not wait for its probes
	return &fakeNetwork{t: t, hosts: map[string]*fakeHost{}}
}

// setConditions sets the one-way delay and the packet filter. shouldDrop may be nil.
func (n *fakeNetwork) setConditions(delay time.Duration, shouldDrop func(from, to string) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delay, n.shouldDrop = delay, shouldDrop
}

func formatHostAddress(hostIndex int) string {
	return fmt.Sprintf("127.0.0.%d:%d", hostIndex, DefaultPort)
}

// startHost starts a member on a new host with the address for hostIndex.
func (n *fakeNetwork) startHost(hostIndex int, c Config) (*testMember, *fakeHost) {
	h := &fakeHost{
		fakeNetwork: n, address: formatHostAddress(hostIndex), closed: make(chan struct{}),
		packets: make(chan *memberlist.Packet), streams: make(chan net.Conn),
	}
	n.mu.Lock()
	n.hosts[h.address] = h
	n.mu.Unlock()
	return startMember(n.t, c, func(c Config) (*Gossip, error) {
		return startWithListener(c, func(context.Context, Config, *log.Logger) (memberlist.Transport, netip.AddrPort, error) {
			return h, netip.MustParseAddrPort(h.address), nil
		})
	}), h
}

// fakeHost is the memberlist.Transport of one member.
type fakeHost struct {
	*fakeNetwork
	address   string
	packets   chan *memberlist.Packet
	streams   chan net.Conn
	closed    chan struct{}
	sentBytes int // guarded by fakeNetwork.mu
}

// disconnect removes h from the network without a leave message.
func (h *fakeHost) disconnect() {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.hosts, h.address)
}

// addSentBytes adds bytes to h's counter and returns the total.
func (h *fakeHost) addSentBytes(bytes int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sentBytes += bytes
	return h.sentBytes
}

// findRoute returns the destination host and the delay to it, or nil if it is unreachable.
func (h *fakeHost) findRoute(to string) (*fakeHost, time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hosts[h.address] != h || h.shouldDrop != nil && h.shouldDrop(h.address, to) {
		return nil, 0
	}
	return h.hosts[to], h.delay
}

func (h *fakeHost) WriteTo(b []byte, to string) (time.Time, error) {
	h.addSentBytes(udpHeaderBytes + len(b))
	if peer, delay := h.findRoute(to); peer != nil {
		p := &memberlist.Packet{Buf: bytes.Clone(b), From: net.UDPAddrFromAddrPort(netip.MustParseAddrPort(h.address))}
		time.AfterFunc(delay, func() {
			p.Timestamp = time.Now()
			select {
			case peer.packets <- p:
			case <-peer.closed:
			}
		})
	}
	return time.Now(), nil
}

func (h *fakeHost) DialTimeout(to string, timeout time.Duration) (net.Conn, error) {
	h.addSentBytes(tcpSetupBytes)
	peer, delay := h.findRoute(to)
	if peer == nil || 4*delay > timeout {
		time.Sleep(timeout)
		return nil, errors.New("timed out")
	}
	time.Sleep(4 * delay) // the handshake and the exchange
	peer.addSentBytes(tcpSetupBytes)
	clientConn, serverConn := net.Pipe()
	select {
	case peer.streams <- countingConn{serverConn, peer, h}:
		return countingConn{clientConn, h, peer}, nil
	case <-peer.closed:
		return nil, errors.New("refused")
	}
}

type countingConn struct {
	net.Conn
	from, to *fakeHost
}

func (c countingConn) Write(b []byte) (int, error) {
	headers := (1 + len(b)/tcpSegmentBytes) * tcpHeaderBytes
	c.from.addSentBytes(len(b) + headers)
	c.to.addSentBytes(headers) // an ack for each segment
	return c.Conn.Write(b)
}

func (h *fakeHost) FinalAdvertiseAddr(ip string, port int) (net.IP, int, error) {
	return net.ParseIP(ip).To4(), port, nil
}
func (h *fakeHost) PacketCh() <-chan *memberlist.Packet { return h.packets }
func (h *fakeHost) StreamCh() <-chan net.Conn           { return h.streams }
func (h *fakeHost) Shutdown() error                     { close(h.closed); return nil }

// testMember records the callbacks and log output of a Gossip.
type testMember struct {
	*Gossip
	mu             sync.Mutex
	reported       map[string]Member
	deathCount     int
	reportedAtJoin int // len(reported) when OnJoined was called; -1 before that
	fatalErr       error
	logOutput      bytes.Buffer
}

func startMember(t *testing.T, c Config, start func(Config) (*Gossip, error)) *testMember {
	t.Helper()
	m := &testMember{reported: map[string]Member{}, reportedAtJoin: -1}
	c.Logger = slog.New(slog.NewTextHandler(m, nil))
	c.OnJoined = func() { m.runLocked(func() { m.reportedAtJoin = len(m.reported) }) }
	c.OnFatal = func(err error) { m.runLocked(func() { m.fatalErr = err }) }
	c.OnMember = func(other Member) {
		m.runLocked(func() {
			m.reported[other.Name] = other
			if !other.Alive {
				m.deathCount++
			}
		})
	}
	var err error
	if m.Gossip, err = start(c); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}

func (m *testMember) runLocked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *testMember) Write(p []byte) (n int, err error) {
	m.runLocked(func() { n, err = m.logOutput.Write(p) })
	return n, err
}

// waitUntil polls until condition is true for each of members, and fails the test after timeout.
func waitUntil(t *testing.T, timeout time.Duration, description string, condition func(*testMember) bool, members ...*testMember) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for _, m := range members {
		for ; ; time.Sleep(10 * time.Millisecond) {
			var done bool
			m.runLocked(func() { done = condition(m) })
			if done {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s: timed out after %v waiting until %s", m.self.Name, timeout, description)
			}
		}
	}
}

// hasAliveCount returns a condition that is true when a member reports exactly expected live members.
func hasAliveCount(expected int) func(*testMember) bool {
	return func(m *testMember) bool {
		count := 0
		for _, other := range m.reported {
			if other.Alive {
				count++
			}
		}
		return count == expected
	}
}
