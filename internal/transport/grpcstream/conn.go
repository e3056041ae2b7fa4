package grpcstream

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// frameStream implements Send and Receive for either end of a Peer.Link stream.
type frameStream struct {
	stream interface {
		Send(*peerpb.Frame) error
		Recv() (*peerpb.Frame, error)
		Context() context.Context
	}
}

func (s frameStream) Send(frame *peerpb.Frame) error { return s.stream.Send(frame) }

func (s frameStream) Receive() (*peerpb.Frame, error) {
	frame, err := s.stream.Recv()
	if err != nil {
		return nil, convertFromStatus(err)
	}
	return frame, nil
}

// clientConn is the dialer's end of a connection. It has its own TCP connection.
type clientConn struct {
	frameStream
	client *grpc.ClientConn
	cancel context.CancelFunc
}

// Close cancels the stream. A gRPC client cannot send a status, so the server receives no reason.
func (c *clientConn) Close(error) {
	c.cancel()
	_ = c.client.Close() // fails only if it is already closed
}

// serverConn is the accepting end of a connection.
type serverConn struct {
	frameStream
	verifyPeer  func(ctx context.Context, peer string) error
	closeReason chan error // to the stream's handler, which returns it as the status
}

func (c *serverConn) VerifyPeer(peer string) error {
	if c.verifyPeer == nil {
		return nil
	}
	if err := c.verifyPeer(c.stream.Context(), peer); err != nil {
		return &transport.Error{Code: transport.CodeDenied, Message: status.Convert(err).Message()}
	}
	return nil
}

func (c *serverConn) Close(reason error) { c.closeReason <- reason }
