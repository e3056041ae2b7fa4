// Package transport defines how frames travel between two brokers.
//
// A transport owns the sockets, encryption and authentication. It does not interpret the frames;
// package link does. Subpackage grpcstream is the implementation over gRPC.
package transport

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// Transport opens and accepts connections. It is safe for concurrent use.
type Transport interface {
	// Dial makes one attempt to connect to the broker named peer at address, and authenticates
	// that broker. Canceling ctx aborts the attempt, and also ends the returned connection.
	Dial(ctx context.Context, peer, address string) (Conn, error)
	// Accept waits for an inbound connection. It fails only after Close.
	Accept() (InboundConn, error)
	// Close stops accepting connections. Open connections are not affected.
	Close()
}

// Conn carries frames in both directions, reliably and in order, until it fails.
// One goroutine may call Send while another calls Receive and a third calls Close.
type Conn interface {
	// Send transmits frame, and keeps no reference to it. It may block on flow control.
	// After Send fails, Receive fails too, and returns the reason.
	Send(frame *peerpb.Frame) error
	// Receive waits for the next frame, which the caller then owns. Its errors are of type [*Error].
	Receive() (*peerpb.Frame, error)
	// Close ends the connection and interrupts Send and Receive. It must be called exactly once.
	// If reason is an [*Error], the transport passes it to the other end where it can.
	// Otherwise the other end receives [CodeClosed].
	Close(reason error)
}

// InboundConn is a connection that another broker opened.
type InboundConn interface {
	Conn
	// VerifyPeer returns an [*Error] unless the other end has the credentials of the broker named peer.
	VerifyPeer(peer string) error
}
