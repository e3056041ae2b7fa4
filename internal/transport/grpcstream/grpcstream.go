// Package grpcstream implements [transport.Transport] with gRPC. Each connection is one
// bidirectional stream of the Peer service, which shares a server with the broker's public API.
package grpcstream

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// Config configures a [Transport].
type Config struct {
	// Radio disables keepalive pings on outbound connections.
	Radio bool
	// PeerCredentials returns the credentials with which to dial and authenticate the broker named peer.
	PeerCredentials func(peer string) credentials.TransportCredentials
	// VerifyPeer returns an error unless the caller of the stream with context ctx is the broker
	// named peer. If it is nil, every caller is trusted.
	VerifyPeer func(ctx context.Context, peer string) error
}

// Transport dials the Peer service of other brokers, and serves it after [Transport.Register].
type Transport struct {
	config    Config
	inbound   chan *serverConn
	closed    chan struct{}
	closeOnce sync.Once
}

// New returns a Transport. It opens no socket until Dial is called.
func New(config Config) *Transport {
	return &Transport{config: config, inbound: make(chan *serverConn), closed: make(chan struct{})}
}

// Register adds the Peer service to server, which must have been created with [ServerOptions].
func (t *Transport) Register(server *grpc.Server) {
	peerpb.RegisterPeerServer(server, peerService{transport: t})
}

// Dial implements [transport.Transport].
func (t *Transport) Dial(ctx context.Context, peer, address string) (transport.Conn, error) {
	client, err := grpc.NewClient("passthrough:///"+address, t.buildDialOptions(peer)...)
	if err != nil {
		return nil, convertFromStatus(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	conn := &clientConn{client: client, cancel: cancel}
	conn.stream, err = peerpb.NewPeerClient(client).Link(ctx)
	if err != nil {
		conn.Close(err)
		return nil, convertFromStatus(err)
	}
	return conn, nil
}

// Accept implements [transport.Transport].
func (t *Transport) Accept() (transport.InboundConn, error) {
	select {
	case conn := <-t.inbound:
		return conn, nil
	case <-t.closed:
		return nil, errTransportClosed
	}
}

// Close implements [transport.Transport].
func (t *Transport) Close() { t.closeOnce.Do(func() { close(t.closed) }) }

type peerService struct {
	peerpb.UnimplementedPeerServer
	transport *Transport
}

// Link passes stream to Accept and waits until the connection is closed. Other goroutines do the
// sending and receiving, because only returning from the handler interrupts a server stream's calls.
func (s peerService) Link(stream peerpb.Peer_LinkServer) error {
	conn := &serverConn{
		frameStream: frameStream{stream},
		verifyPeer:  s.transport.config.VerifyPeer,
		closeReason: make(chan error, 1),
	}
	ctx := stream.Context()
	select {
	case s.transport.inbound <- conn:
	case <-s.transport.closed:
		return convertToStatus(errTransportClosed)
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case reason := <-conn.closeReason:
		return convertToStatus(reason)
	case <-ctx.Done():
		return ctx.Err()
	}
}
