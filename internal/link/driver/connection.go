package driver

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// connection is the I/O state of one link.ConnID.
type connection struct {
	id   link.ConnID
	conn transport.Conn // nil until the dial succeeds
	// ctx is canceled, with the reason as its cause, when the link emits EventClose.
	ctx    context.Context
	cancel context.CancelCauseFunc

	upReported chan struct{} // closed after Handler.HandleLinkUp returns
	readerDone chan struct{} // closed after the last call to Handler.HandlePackets
}

// addConnection registers connection id. The caller must start its reader. p.mu must be held.
func (p *peer) addConnection(id link.ConnID) *connection {
	c := &connection{id: id, upReported: make(chan struct{}), readerDone: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	p.connections[id] = c
	return c
}

// sendFrame completes job, and transmits its frame on c.
func (p *peer) sendFrame(c *connection, job *link.SendJob) {
	defer job.Release()
	job.Encode()
	var frame *peerpb.Frame
	p.update(func(now monotonic.Time) { frame = p.link.EndSend(now, job) })
	if frame == nil {
		return
	}
	if err := c.conn.Send(frame); err != nil {
		// The reader reports the reason to the link. Until then, further packets would only be lost.
		<-c.ctx.Done()
	}
}

// runDialer connects c to address, and then acts as its reader.
func (p *peer) runDialer(c *connection, address string) {
	conn, err := p.driver.config.Transport.Dial(c.ctx, p.name, address)
	if err != nil {
		p.update(func(now monotonic.Time) { p.link.HandleDisconnect(now, c.id, err) })
		close(c.readerDone)
		return
	}
	c.conn = conn
	p.update(func(monotonic.Time) { p.link.HandleConnect(c.id) })
	p.runReader(c)
}

// runReader passes the frames of c to the link until the link closes c, and then closes the transport connection.
func (p *peer) runReader(c *connection) {
	closed := make(chan struct{})
	context.AfterFunc(c.ctx, func() {
		c.conn.Close(context.Cause(c.ctx)) // interrupts Receive and Send
		close(closed)
	})
	for c.ctx.Err() == nil {
		frame, err := c.conn.Receive()
		if err != nil {
			p.update(func(now monotonic.Time) { p.link.HandleDisconnect(now, c.id, err) })
			break
		}
		p.receiveFrame(c, frame)
	}
	close(c.readerDone)
	<-closed
}

func (p *peer) receiveFrame(c *connection, frame *peerpb.Frame) {
	var job *link.ReceiveJob
	p.update(func(now monotonic.Time) { job = p.link.BeginReceive(now, c.id, frame) })
	if job == nil {
		return
	}
	if packets := job.Decode(); len(packets) > 0 && c.waitUntilUpReported() {
		p.driver.config.Handler.HandlePackets(p.name, packets)
	}
	p.update(func(now monotonic.Time) { p.link.EndReceive(now, job) })
}

// waitUntilUpReported waits for Handler.HandleLinkUp to return. It returns false if the link closes c first.
func (c *connection) waitUntilUpReported() bool {
	select {
	case <-c.upReported:
		return true
	default:
	}
	select {
	case <-c.upReported:
		return true
	case <-c.ctx.Done():
		return false
	}
}
