package driver

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/transport"
)

var errFakeClosed = errors.New("closed")

// fakeTransport is an in-memory transport whose connections the test provides.
type fakeTransport struct {
	outbound, inbound chan *fakeConn
	closeOnce         sync.Once
}

func newFakeTransport() *fakeTransport {
	return &fakeTransport{outbound: make(chan *fakeConn), inbound: make(chan *fakeConn)}
}

func (f *fakeTransport) Dial(ctx context.Context, _, _ string) (transport.Conn, error) {
	select {
	case conn := <-f.outbound:
		return conn, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *fakeTransport) Accept() (transport.InboundConn, error) {
	if conn, ok := <-f.inbound; ok {
		return conn, nil
	}
	return nil, errFakeClosed
}

func (f *fakeTransport) Close() { f.closeOnce.Do(func() { close(f.inbound) }) }

// fakeConn has no buffers, so Send blocks until the test receives from sent.
type fakeConn struct {
	sent        chan struct{}
	incoming    chan *peerpb.Frame
	closed      chan struct{}
	closeReason error
}

func newFakeConn() *fakeConn {
	return &fakeConn{sent: make(chan struct{}), incoming: make(chan *peerpb.Frame), closed: make(chan struct{})}
}

func (c *fakeConn) Send(*peerpb.Frame) error {
	select {
	case c.sent <- struct{}{}:
		return nil
	case <-c.closed:
		return errFakeClosed
	}
}

func (c *fakeConn) Receive() (*peerpb.Frame, error) {
	select {
	case frame := <-c.incoming:
		return frame, nil
	case <-c.closed:
		return nil, errFakeClosed
	}
}

func (c *fakeConn) VerifyPeer(string) error { return nil }

func (c *fakeConn) Close(reason error) {
	c.closeReason = reason
	close(c.closed)
}

// startBlockedWriter returns a broker whose writer is blocked in Send, within packet 1.
func startBlockedWriter(t *testing.T) (*testBroker, *fakeConn) {
	fake, conn := newFakeTransport(), newFakeConn()
	a := startBrokerWithTransport(t, "a", fake)
	a.SetAddress("b", "address")
	a.mustSend("b", newPacket(0, 1, 1, 100_000))
	fake.outbound <- conn
	<-conn.sent
	conn.incoming <- newHandshakeFrame(link.ProtocolVersion, "b", "a")
	synctest.Wait()
	return a, conn
}

func TestSilenceTimeoutInterruptsBlockedWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, conn := startBlockedWriter(t)
		a.mustSend("b", newSmallPacket(2))
		<-conn.closed
		synctest.Wait()
		assertPacketIDs(t, a.getHistory().dropped, 1, 2)
		if downCount, logCount := a.getHistory().downCount, a.countInLog("nothing was acknowledged for 10s"); downCount != 1 || logCount != 1 {
			t.Errorf("down %d times and logged %d times, expected 1 and 1", downCount, logCount)
		}
	})
}

func TestCloseInterruptsBlockedWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := startBlockedWriter(t)
		start := time.Now()
		a.Close()
		if elapsed, downCount := time.Since(start), a.getHistory().downCount; elapsed != 250*time.Millisecond || downCount != 0 {
			t.Errorf("Close took %v and called Down %d times, expected 250ms and 0", elapsed, downCount)
		}
	})
}

func TestHandshakeTimeoutInterruptsDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startBrokerWithTransport(t, "a", newFakeTransport())
		a.SetAddress("b", "address")
		a.mustSend("b", newSmallPacket(1))
		time.Sleep(10 * time.Second)
		synctest.Wait()
		assertPacketIDs(t, a.getHistory().dropped, 1)
	})
}

func TestInboundConnectionWithoutHandshakeIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, timedOut, interrupted := newFakeTransport(), newFakeConn(), newFakeConn()
		a := startBrokerWithTransport(t, "a", fake)
		fake.inbound <- timedOut
		<-timedOut.closed
		must.FailWith(t, timedOut.closeReason, "no handshake within 10s")

		fake.inbound <- interrupted
		a.Close()
		if !errors.Is(interrupted.closeReason, context.Canceled) {
			t.Errorf("close reason = %v, expected context.Canceled", interrupted.closeReason)
		}
	})
}
