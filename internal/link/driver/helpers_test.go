package driver

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/transport"
	"github.com/fieldcast/fieldcast/internal/transport/grpcstream"
)

// testBroker is a Driver with a Handler and a log that record their input.
type testBroker struct {
	*Driver
	t       testing.TB
	address string
	// onReceive, if set before the link opens, is called in place of recording the packets.
	onReceive func([]link.Packet)

	mu      sync.Mutex
	history handlerHistory
	isUp    map[string]bool
	log     bytes.Buffer
}

type handlerHistory struct {
	received, dropped  []link.Packet
	upCount, downCount int
}

func (b *testBroker) HandlePackets(peer string, packets []link.Packet) {
	if b.onReceive != nil {
		b.onReceive(packets)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isUp[peer] {
		b.t.Errorf("Receive from %q while the link is down", peer)
	}
	b.history.received = append(b.history.received, packets...)
}

func (b *testBroker) HandleDroppedPacket(packet link.Packet) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.history.dropped = append(b.history.dropped, packet)
}

func (b *testBroker) HandleLinkUp(peer string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isUp[peer] = true
	b.history.upCount++
}

func (b *testBroker) HandleLinkDown(peer string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isUp[peer] = false
	b.history.downCount++
}

// Write receives the log.
func (b *testBroker) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Write(line)
}

func (b *testBroker) getHistory() handlerHistory {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.history
}

func (b *testBroker) countInLog(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.log.String(), text)
}

// waitForPackets waits until the broker has received count packets in total, and returns all of them.
func (b *testBroker) waitForPackets(count int) []link.Packet {
	b.t.Helper()
	must.WaitUntil(b.t, "the packets arrive", func() bool { return len(b.getHistory().received) >= count })
	return b.getHistory().received
}

func (b *testBroker) mustSend(peer string, packet link.Packet) {
	b.t.Helper()
	if !b.Send(peer, packet) {
		b.t.Fatal("Send returned false")
	}
}

func startBrokerWithTransport(t testing.TB, name string, peerTransport transport.Transport) *testBroker {
	b := &testBroker{t: t, isUp: map[string]bool{}}
	epoch := time.Now().Add(-rand.N(time.Hour)) // each broker has a different clock
	b.Driver = Start(Config{
		Name:      name,
		Now:       func() monotonic.Time { return time.Since(epoch) },
		Transport: peerTransport,
		Handler:   b,
		Logger:    slog.New(slog.NewTextHandler(b, nil)),
	})
	t.Cleanup(b.Close)
	return b
}

// newGRPCTransport returns a transport without TLS that authenticates every caller except "untrusted".
func newGRPCTransport() *grpcstream.Transport {
	return grpcstream.New(grpcstream.Config{
		PeerCredentials: func(string) credentials.TransportCredentials { return insecure.NewCredentials() },
		VerifyPeer: func(_ context.Context, peer string) error {
			if peer == "untrusted" {
				return transport.Errorf(transport.CodeDenied, "no certificate for %s", peer)
			}
			return nil
		},
	})
}

// serveOnLoopback runs server until the test ends, and returns its address.
func serveOnLoopback(t testing.TB, server *grpc.Server) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Stop()
		serving.Wait()
	})
	return listener.Addr().String()
}

// startBroker starts a broker with a gRPC server on loopback.
func startBroker(t testing.TB, name string) *testBroker {
	peerTransport, server := newGRPCTransport(), grpc.NewServer(grpcstream.ServerOptions(false)...)
	peerTransport.Register(server)
	address := serveOnLoopback(t, server)
	b := startBrokerWithTransport(t, name, peerTransport)
	b.address = address
	return b
}

// startPair starts brokers "a" and "b". Only a can dial, through the returned proxy.
func startPair(t testing.TB, shape netsim.Shape) (a, b *testBroker, proxy *netsim.Proxy) {
	a, b = startBroker(t, "a"), startBroker(t, "b")
	proxy = must.Get(netsim.Listen(b.address, netsim.NewLine(shape), netsim.NewLine(shape)))
	t.Cleanup(proxy.Close)
	a.SetAddress("b", proxy.Addr())
	return a, b, proxy
}

// newPacket returns a packet of eventCount events, each with an incompressible payload of payloadSize bytes.
func newPacket(priority event.Priority, id uint64, eventCount, payloadSize int) link.Packet {
	var builder event.Builder
	random := rand.NewChaCha8([32]byte{})
	for range eventCount {
		payload := make([]byte, payloadSize)
		_, _ = random.Read(payload)
		builder.Add(&event.Event{Shape: event.ShapeOf("blob"), Payload: payload})
	}
	size, rows := builder.Size(), builder.Finish()
	return link.Packet{Rows: rows, RowIndexes: rows.All(), Size: size, Envelope: &peerpb.Envelope{
		Origin:   "origin",
		Priority: uint32(priority),
		Route:    []*peerpb.Destination{{Broker: "destination"}},
		Body:     &peerpb.Envelope_Events{Events: &peerpb.Events{BaseSequence: id}},
	}}
}

func newSmallPacket(id uint64) link.Packet { return newPacket(0, id, 1, 0) }

func assertPacketIDs(t testing.TB, packets []link.Packet, expected ...uint64) {
	t.Helper()
	var actual []uint64
	for _, packet := range packets {
		actual = append(actual, packet.GetEvents().GetBaseSequence())
	}
	if !slices.Equal(actual, expected) {
		t.Fatalf("packet ids = %v, expected %v", actual, expected)
	}
}
