package auth

import (
	"context"
	"sync"
	"time"
)

// maxRecheckInterval bounds the wait for a certificate's expiry, because timers
// use the monotonic clock and do not notice when the wall clock is set.
const maxRecheckInterval = time.Hour

// WatchIdentity returns a child of ctx that is canceled, with a status error as its cause,
// when the certificate of id is revoked or expires, or its permissions change.
func (a *Authenticator) WatchIdentity(ctx context.Context, id *Identity) (context.Context, context.CancelFunc) {
	if a == nil || id == nil {
		return context.WithCancel(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	watcher := &identityWatcher{onInvalid: cancel}
	watcher.watchIdentity(id)
	context.AfterFunc(ctx, watcher.stop)
	return ctx, func() { cancel(nil) }
}

// identityWatcher calls onInvalid when an identity is revoked or expires, or its
// permissions change. It uses no goroutine while it waits.
type identityWatcher struct {
	onInvalid func(cause error)

	mu            sync.Mutex
	stopped       bool
	cancelRecheck func() // nil until the first recheck is scheduled
}

// watchIdentity verifies id now, and schedules itself to run again when the
// snapshot is replaced, the certificate expires or maxRecheckInterval elapses.
func (w *identityWatcher) watchIdentity(id *Identity) {
	current, err := id.reverifySamePermissions()
	if err != nil {
		w.onInvalid(err)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	timeout := min(time.Until(current.subject.Expires)+time.Millisecond, maxRecheckInterval)
	recheckCtx, cancel := context.WithTimeout(current.snapshot.ctx, timeout)
	stopAfterFunc := context.AfterFunc(recheckCtx, func() { w.watchIdentity(id) })
	w.cancelRecheck = func() {
		stopAfterFunc()
		cancel()
	}
}

func (w *identityWatcher) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.cancelRecheck != nil {
		w.cancelRecheck()
	}
}
