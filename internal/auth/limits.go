package auth

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// DefaultLimits apply where neither the certificate nor the rights file sets a
// limit. They are far above normal use, and only stop a malfunctioning client.
var DefaultLimits = pki.Limits{Connections: 4096, Subscriptions: 1_000_000, Rate: 50_000_000}

// usage tracks the resources used at this broker by all certificates with one common name.
type usage struct {
	publishLimiter *rate.Limiter // one token per event

	mu              sync.Mutex
	connectionCount int
}

func (id *Identity) getOrCreateUsage() *usage {
	usageByName := &id.authenticator.usageByName
	entry, ok := usageByName.Load(id.subject.Name)
	if !ok {
		eventsPerSecond := id.resolveLimits().Rate
		entry, _ = usageByName.LoadOrStore(id.subject.Name, &usage{publishLimiter: rate.NewLimiter(rate.Limit(eventsPerSecond), eventsPerSecond)})
	}
	return entry.(*usage)
}

// resolveLimits returns the identity's effective limits. It reads the current
// rights file, not id.snapshot, so that a change applies to open streams.
func (id *Identity) resolveLimits() pki.Limits {
	policy := &id.authenticator.snapshot.Load().TrustStore.Policy
	limits := id.subject.Rights.Limits
	if override, ok := policy.Identities[id.subject.Name]; ok {
		limits = override.Limits
	}
	return pki.Limits{
		Connections:   cmp.Or(limits.Connections, policy.Limits.Connections, DefaultLimits.Connections),
		Subscriptions: cmp.Or(limits.Subscriptions, policy.Limits.Subscriptions, DefaultLimits.Subscriptions),
		Rate:          cmp.Or(limits.Rate, policy.Limits.Rate, DefaultLimits.Rate),
	}
}

// AcquireConnection counts one connection against the identity's limit until release,
// which is idempotent, is called. Brokers are exempt. [Authenticator.NewServerCredentials]
// does this for gRPC connections.
func (id *Identity) AcquireConnection() (release func(), err error) {
	if id.IsBroker() {
		return func() {}, nil
	}
	u := id.getOrCreateUsage()
	u.mu.Lock()
	defer u.mu.Unlock()
	if limit := id.resolveLimits().Connections; u.connectionCount >= limit {
		return nil, status.Errorf(codes.ResourceExhausted, "%q has reached its limit of %d connections at this broker; close some, or raise the limit in %s",
			id.Name(), limit, pki.RightsFile)
	}
	u.connectionCount++
	return sync.OnceFunc(func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.connectionCount--
	}), nil
}

// MaxSubscriptions returns how many subscriptions the identity may have at this broker, or 0 for no limit.
func (id *Identity) MaxSubscriptions() int {
	if id == nil {
		return 0
	}
	return id.resolveLimits().Subscriptions
}

// WaitForRateLimit blocks until the identity's rate limit allows eventCount more events.
// The burst size is one second of events. If the wait would exceed the deadline
// of ctx, it returns a status error immediately.
func (id *Identity) WaitForRateLimit(ctx context.Context, eventCount int) error {
	if id == nil {
		return nil
	}
	// An identityWatcher cancels ctx asynchronously, so without this check a batch could be accepted just after a revocation.
	if _, err := id.reverifySamePermissions(); err != nil {
		return err
	}
	limiter, eventsPerSecond := id.getOrCreateUsage().publishLimiter, id.resolveLimits().Rate
	if limiter.Burst() != eventsPerSecond {
		limiter.SetLimit(rate.Limit(eventsPerSecond))
		limiter.SetBurst(eventsPerSecond)
	}
	deadline, hasDeadline := ctx.Deadline()
	exceedsDeadline := hasDeadline && float64(eventCount)-limiter.Tokens() > time.Until(deadline).Seconds()*float64(eventsPerSecond)
	for remaining := eventCount; remaining > 0 && !exceedsDeadline; remaining -= eventsPerSecond {
		exceedsDeadline = limiter.WaitN(ctx, min(remaining, eventsPerSecond)) != nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if exceedsDeadline {
		return status.Errorf(codes.ResourceExhausted, "%q exceeds its limit of %d events a second; publish more slowly, or increase the call's timeout",
			id.Name(), eventsPerSecond)
	}
	return nil
}
