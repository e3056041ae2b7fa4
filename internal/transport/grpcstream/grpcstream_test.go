package grpcstream

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// newTestTransport returns a transport without TLS that identifies every caller as broker "a".
func newTestTransport() *Transport {
	return New(Config{
		PeerCredentials: func(string) credentials.TransportCredentials { return insecure.NewCredentials() },
		VerifyPeer: func(_ context.Context, peer string) error {
			if peer != "a" {
				return status.Errorf(codes.Unauthenticated, "no certificate for %s", peer)
			}
			return nil
		},
	})
}

// serveOnLoopback runs server until the test ends, and returns its address.
func serveOnLoopback(t *testing.T, server *grpc.Server) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Stop()
		serving.Wait()
	})
	return listener.Addr().String()
}

func startServer(t *testing.T) (server *Transport, address string) {
	server = newTestTransport()
	grpcServer := grpc.NewServer(ServerOptions(false)...)
	server.Register(grpcServer)
	return server, serveOnLoopback(t, grpcServer)
}

// connect returns both ends of a new connection.
func connect(t *testing.T, server *Transport, address string) (transport.Conn, transport.InboundConn) {
	outbound := must.Get(newTestTransport().Dial(t.Context(), "b", address))
	return outbound, must.Get(server.Accept())
}

func assertError(t *testing.T, err error, code transport.Code, message string) {
	t.Helper()
	if transport.CodeOf(err) != code || !strings.HasPrefix(err.Error(), message) {
		t.Errorf("error = %v with code %d, expected %q with code %d", err, transport.CodeOf(err), message, code)
	}
}

func assertReceiveFails(t *testing.T, conn transport.Conn, code transport.Code, message string) {
	t.Helper()
	_, err := conn.Receive()
	assertError(t, err, code, message)
}

func TestFramesArriveInOrderInBothDirections(t *testing.T) {
	server, address := startServer(t)
	outbound, inbound := connect(t, server, address)
	defer outbound.Close(nil)
	defer inbound.Close(nil)
	for sender, receiver := range map[transport.Conn]transport.Conn{outbound: inbound, inbound: outbound} {
		frame := &peerpb.Frame{Fragments: make([]byte, 2000)} // reused, since Send must not retain it
		for i := range byte(10) {
			frame.Fragments[0] = i
			must.Succeed(t, sender.Send(frame))
		}
		for expected := range byte(10) {
			if actual := must.Get(receiver.Receive()).Fragments[0]; actual != expected {
				t.Fatalf("received frame %d, expected %d", actual, expected)
			}
		}
	}
}

func TestCloseReasonReachesDialerAndInterruptsReceive(t *testing.T) {
	server, address := startServer(t)
	for code := range statusCodes {
		outbound, inbound := connect(t, server, address)
		inbound.Close(transport.Errorf(code, "the reason"))
		assertReceiveFails(t, outbound, code, "the reason")
		if _, err := inbound.Receive(); err == nil {
			t.Error("Receive succeeded after Close")
		}
		outbound.Close(nil)
	}
}

func TestDeliberateCloseIsReportedAtEitherEnd(t *testing.T) {
	server, address := startServer(t)
	outbound, inbound := connect(t, server, address)
	inbound.Close(errors.New("a local reason"))
	assertReceiveFails(t, outbound, transport.CodeClosed, "the peer closed the link")
	outbound.Close(nil)

	outbound, inbound = connect(t, server, address)
	outbound.Close(errors.New("a local reason"))
	assertReceiveFails(t, inbound, transport.CodeClosed, "the peer closed the link")
	inbound.Close(nil)
}

func TestVerifyPeerRejectsAnotherName(t *testing.T) {
	server, address := startServer(t)
	outbound, inbound := connect(t, server, address)
	defer outbound.Close(nil)
	defer inbound.Close(nil)
	must.Succeed(t, inbound.VerifyPeer("a"))
	assertError(t, inbound.VerifyPeer("c"), transport.CodeDenied, "no certificate for c")
}

func TestClosedTransportRejectsOnlyNewConnections(t *testing.T) {
	server, address := startServer(t)
	outbound, inbound := connect(t, server, address)
	defer outbound.Close(nil)
	defer inbound.Close(nil)
	server.Close()
	if _, err := server.Accept(); err == nil {
		t.Error("Accept succeeded after Close")
	}
	rejected := must.Get(newTestTransport().Dial(t.Context(), "b", address))
	defer rejected.Close(nil)
	assertReceiveFails(t, rejected, transport.CodeClosed, "the peer closed the link")

	must.Succeed(t, outbound.Send(&peerpb.Frame{}))
	_, err := inbound.Receive()
	must.Succeed(t, err)
}

func TestServerWithoutPeerServiceIsUnsupported(t *testing.T) {
	conn := must.Get(newTestTransport().Dial(t.Context(), "b", serveOnLoopback(t, grpc.NewServer())))
	defer conn.Close(nil)
	assertReceiveFails(t, conn, transport.CodeUnsupported, "unknown service")
}

func TestDialErrorIsTheSocketError(t *testing.T) {
	err := status.Error(codes.Unavailable, `connection error: desc = "transport: Error while dialing: dial tcp: connection refused"`)
	const expected = "dial tcp: connection refused"
	if actual := convertFromStatus(err); actual.Error() != expected || transport.CodeOf(actual) != transport.CodeUnavailable {
		t.Errorf("convertFromStatus = %q, expected %q with CodeUnavailable", actual, expected)
	}
}
