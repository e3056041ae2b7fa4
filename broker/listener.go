package broker

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"
)

// handshakeTimeout limits a new connection's TLS handshake and HTTP/2 preface.
const handshakeTimeout = time.Minute

// listener tracks the connections that it accepted within handshakeTimeout. A gRPC server cannot stop
// while a connection is in its handshake, so one idle connection, such as a port scanner's, would block
// Close. The connections are not wrapped, because gRPC sets socket options only on a *net.TCPConn.
type listener struct {
	net.Listener
	mu     sync.Mutex
	recent []acceptedConn // oldest first
}

type acceptedConn struct {
	conn       net.Conn
	acceptedAt time.Time
}

func openListener(address string) (*listener, error) {
	// TCP keepalives are disabled. gRPC's pings replace them, and the radio profile sends neither.
	l, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return &listener{Listener: l}, nil
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.recent) > 0 && time.Since(l.recent[0].acceptedAt) > handshakeTimeout {
		l.recent = l.recent[1:]
	}
	l.recent = append(l.recent, acceptedConn{conn, time.Now()})
	return conn, nil
}

// closeRecentConnections closes every connection that could still be in its handshake.
func (l *listener) closeRecentConnections() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, recent := range l.recent {
		_ = recent.conn.Close() // most are already closed
	}
}
