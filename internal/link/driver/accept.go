package driver

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

func (d *Driver) runAcceptLoop() {
	for {
		conn, err := d.config.Transport.Accept()
		if err != nil { // the transport is closed
			return
		}
		d.goroutines.Go(func() { d.acceptConnection(conn) })
	}
}

// acceptConnection identifies the peer on conn, and passes conn to that peer's link or closes it.
func (d *Driver) acceptConnection(conn transport.InboundConn) {
	frame, ok := d.receiveFirstFrame(conn)
	if !ok {
		return
	}
	handshake, err := d.endpoint.ParseHandshake(frame)
	if err == nil {
		err = conn.VerifyPeer(handshake.From)
	}
	if err != nil {
		if handshake != nil {
			d.rejections.logOnce(d.config.Logger, handshake.From, err)
		}
		conn.Close(err)
		return
	}

	p := d.getOrCreatePeer(handshake.From)
	var accepted *connection
	p.update(func(now monotonic.Time) {
		var id link.ConnID
		id, err = p.link.Accept(now, handshake)
		if err == nil {
			accepted = p.addConnection(id)
			accepted.conn = conn
		}
	})
	if err != nil {
		conn.Close(err)
		return
	}
	p.runReader(accepted)
}

// receiveFirstFrame waits for a frame on conn. If none arrives within the handshake timeout or before the
// Driver is closed, it closes conn and returns false.
func (d *Driver) receiveFirstFrame(conn transport.Conn) (*peerpb.Frame, bool) {
	timeout := d.endpoint.HandshakeTimeout()
	ctx, cancel := context.WithTimeoutCause(d.acceptCtx, timeout, transport.Errorf(transport.CodeUnavailable, "no handshake within %v", timeout))
	defer cancel()
	closed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		conn.Close(context.Cause(ctx))
		close(closed)
	})
	frame, err := conn.Receive()
	if !stop() {
		<-closed
		return nil, false
	}
	if err != nil {
		conn.Close(err)
		return nil, false
	}
	return frame, true
}
