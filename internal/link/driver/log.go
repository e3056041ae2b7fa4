package driver

import (
	"context"
	"log/slog"
	"sync"

	"github.com/fieldcast/fieldcast/internal/transport"
)

// outageLog logs the state changes of one link. During an outage it logs a failed dial only if
// the error code differs from the previous one.
type outageLog struct {
	isUp bool
	// wasClosedByPeer is true if the peer closed the last connection deliberately.
	wasClosedByPeer bool
	// hasLoggedFailure is true if a failed dial, with the code loggedCode, was logged in this outage.
	hasLoggedFailure bool
	loggedCode       transport.Code
}

func (o *outageLog) logUp(logger *slog.Logger, peer string) {
	logger.Debug("link is up", "peer", peer)
	if o.hasLoggedFailure {
		logger.Info("link is up again", "peer", peer)
	}
	*o = outageLog{isUp: true}
}

func (o *outageLog) logDown(logger *slog.Logger, peer, address string, reason error) {
	code, wasUp := transport.CodeOf(reason), o.isUp
	o.isUp = false
	switch {
	case wasUp && code == transport.CodeMalformed:
		logger.Warn("link ended by a malformed frame", "peer", peer, "reason", reason.Error())
	case wasUp:
		o.wasClosedByPeer = code == transport.CodeClosed
		logger.Info("link is down", "peer", peer, "reason", reason.Error())
	case !o.hasLoggedFailure || code != o.loggedCode:
		o.hasLoggedFailure, o.loggedCode = true, code
		level := slog.LevelWarn
		isUnreachable := code == transport.CodeUnavailable || code == transport.CodeNoAddress || code == transport.CodeClosed
		if o.wasClosedByPeer && isUnreachable {
			level = slog.LevelInfo // expected while the peer restarts
		}
		logger.Log(context.Background(), level, "cannot reach peer; will keep trying", "peer", peer, "address", address, "reason", reason.Error())
	}
}

// maxLoggedRejections limits the memory of a rejectionLog, whose keys come from unauthenticated callers.
const maxLoggedRejections = 1024

// rejectionLog logs rejected inbound connections, once for each peer name and error code.
// It is safe for concurrent use.
type rejectionLog struct {
	mu     sync.Mutex
	logged map[rejection]bool
}

type rejection struct {
	peer string
	code transport.Code
}

func (r *rejectionLog) logOnce(logger *slog.Logger, peer string, reason error) {
	key := rejection{peer, transport.CodeOf(reason)}
	r.mu.Lock()
	wasLogged := r.logged[key]
	if r.logged == nil || len(r.logged) >= maxLoggedRejections {
		r.logged = map[rejection]bool{}
	}
	r.logged[key] = true
	r.mu.Unlock()
	if !wasLogged {
		logger.Warn("rejected a link", "peer", peer, "reason", reason.Error())
	}
}
