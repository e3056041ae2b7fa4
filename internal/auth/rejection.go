package auth

import (
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

const (
	// rejectedConnTimeout is how long a rejected connection stays open to return errors. It allows for a slow link.
	rejectedConnTimeout = 5 * time.Second

	maxLoggedReasonsPerMinute = 20
	// maxLoggedReasonBytes truncates a reason, which may quote names from an untrusted certificate.
	maxLoggedReasonBytes = 512
)

// rejectConnection fails every RPC on conn with reason, and closes conn after
// rejectedConnTimeout. A TLS alert cannot carry a message, and under TLS 1.3 the
// client often sees an alert only as a broken pipe.
func rejectConnection(conn net.Conn, reason error) {
	server := grpc.NewServer(
		grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return reason }),
		grpc.ConnectionTimeout(rejectedConnTimeout), grpc.MaxConcurrentStreams(8), grpc.MaxHeaderListSize(16<<10),
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(0),
	)
	_ = server.Serve(&singleConnListener{conn: conn}) // returns at the second Accept, while conn is still being served
	time.AfterFunc(rejectedConnTimeout, server.Stop)
}

// singleConnListener is a [net.Listener] that accepts conn and then reports that it is closed.
type singleConnListener struct {
	conn     net.Conn
	accepted bool
}

func (l *singleConnListener) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *singleConnListener) Close() error   { return nil }
func (l *singleConnListener) Addr() net.Addr { return l.conn.LocalAddr() }

// rejectionLog rate-limits log lines about rejected connections, so that a device
// that retries forever cannot fill the disk. In each one-minute window it logs a
// reason at most once, and at most maxLoggedReasonsPerMinute reasons.
type rejectionLog struct {
	mu            sync.Mutex
	windowStart   time.Time
	loggedReasons map[string]bool
}

func (l *rejectionLog) logRejection(logger *slog.Logger, remote net.Addr, err error) {
	reason := status.Convert(err).Message()
	reason = reason[:min(len(reason), maxLoggedReasonBytes)]
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.windowStart) > time.Minute {
		l.windowStart, l.loggedReasons = time.Now(), map[string]bool{}
	}
	if !l.loggedReasons[reason] && len(l.loggedReasons) < maxLoggedReasonsPerMinute {
		l.loggedReasons[reason] = true
		logger.Warn("rejected a connection", "remote", remote.String(), "reason", reason)
	}
}
