package tak

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestWriteConfirmedWaitsForTCPAcknowledgement(t *testing.T) {
	listener := listenOnLoopback(t)
	defer func() { _ = listener.Close() }()
	deviceConn := must.Get(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)))
	gatewayConn := must.Get(listener.AcceptTCP())
	defer func() { _, _ = deviceConn.Close(), gatewayConn.Close() }()
	must.Get(0, deviceConn.SetReadBuffer(4096))
	w := newDeviceWriter(gatewayConn, gatewayConn, func(err error) { t.Errorf("the write failed: %v", err) })

	document := make([]byte, 80000) // larger than the receive buffer, and smaller than the send buffer
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := w.writeConfirmed(ctx, document); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("writeConfirmed = %v while the device is not reading, expected context.DeadlineExceeded", err)
	}
	must.Get(0, deviceConn.SetReadBuffer(1<<20))
	go func() { _, _ = io.Copy(io.Discard, deviceConn) }()
	must.Get(0, w.writeConfirmed(t.Context(), document[:100]))
}
