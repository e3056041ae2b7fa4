package tak

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
)

// feedIdleTimeout is how long a feed keeps running without devices, so that
// a device that reconnects during a link outage still receives the map state.
const feedIdleTimeout = 15 * time.Minute

// feed delivers events to the devices that have the same rights.
type feed struct {
	gateway    *Gateway
	cancel     context.CancelFunc
	ready      chan struct{} // closed when the first attempt to subscribe has succeeded or failed
	logLimiter rate.Sometimes

	mu             sync.Mutex
	devices        []*device
	lastDisconnect time.Time
	mapState       mapState
}

// getOrStartFeed returns the feed for the rights of identity, and starts one under identity if none exists.
// The caller must hold g.mu.
func (g *Gateway) getOrStartFeed(identity *auth.Identity) *feed {
	allowed := identity.AllowedPatterns()
	rightsKey := fmt.Sprintf("%t %q %q", allowed == nil, slices.Sorted(slices.Values(allowed)), identity.Filter())
	if f := g.feeds[rightsKey]; f != nil {
		return f
	}
	ctx, cancel := context.WithCancel(g.ctx)
	f := &feed{gateway: g, cancel: cancel, ready: make(chan struct{}), logLimiter: rate.Sometimes{First: 10, Interval: time.Minute},
		mapState: mapState{entries: map[string]*mapEntry{}}}
	g.feeds[rightsKey] = f
	g.wg.Go(func() { f.run(ctx, identity) })
	return f
}

// addDevice adds d to the feed for its rights, queues the current map state for it, and returns the feed.
func (g *Gateway) addDevice(d *device) *feed {
	g.mu.Lock()
	f := g.getOrStartFeed(d.identity)
	f.mu.Lock()
	g.mu.Unlock()
	defer f.mu.Unlock()
	f.devices = append(f.devices, d)
	now := time.Now()
	for _, e := range f.mapState.entries {
		if e.isVisible(now) && !e.isPending {
			d.writer.enqueue(e.frame, now)
		}
	}
	return f
}

func (f *feed) removeDevice(d *device) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.devices = slices.DeleteFunc(f.devices, func(other *device) bool { return other == d })
	f.lastDisconnect = time.Now()
}

// cleanUpFeeds removes expired map entries and stops idle feeds. The single feed of a broker without certificates never stops.
func (g *Gateway) cleanUpFeeds(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for rightsKey, f := range g.feeds {
		f.mu.Lock()
		f.mapState.removeExpired(now)
		if len(f.devices) == 0 && now.Sub(f.lastDisconnect) > feedIdleTimeout && g.broker.Auth() != nil {
			f.cancel()
			delete(g.feeds, rightsKey)
		}
		f.mu.Unlock()
	}
}

func (f *feed) getVersion(uid string) version {
	f.mu.Lock()
	defer f.mu.Unlock()
	if e := f.mapState.entries[uid]; e != nil {
		return e.version
	}
	return version{}
}

// run keeps the feed subscribed until ctx is done. It subscribes under identity, and after a failure,
// such as the revocation of that identity, retries with backoff under the identity of a connected device.
func (f *feed) run(ctx context.Context, identity *auth.Identity) {
	const minBackoff, maxBackoff = 10 * time.Millisecond, time.Second
	markReady := sync.OnceFunc(func() { close(f.ready) })
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		startTime := time.Now()
		err := f.subscribeToLayers(ctx, identity, markReady)
		markReady()
		if time.Since(startTime) > maxBackoff {
			backoff = minBackoff
		}
		for found := false; !found; backoff = max(backoff, 10*minBackoff) {
			if !sleep(ctx, backoff) {
				return
			}
			identity, found = f.findIdentity()
		}
		f.logWarning("a subscription for TAK devices ended; resubscribing", "error", err)
	}
}

// findIdentity returns the identity of the most recently connected device.
// A broker without certificates needs no device: the nil identity is always valid.
func (f *feed) findIdentity() (identity *auth.Identity, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range slices.Backward(f.devices) {
		if d.ctx.Err() == nil {
			return d.identity, true
		}
	}
	return nil, f.gateway.broker.Auth() == nil
}

// subscribeToLayers reads every layer that identity may subscribe to, until one fails or ctx is done.
// It calls markReady when every Subscribe call has returned.
func (f *feed) subscribeToLayers(ctx context.Context, identity *auth.Identity, markReady func()) error {
	c, err := f.gateway.openClient(identity)
	if err != nil {
		return err
	}
	defer c.close()
	group, ctx := errgroup.WithContext(ctx)
	var pendingSubscribes sync.WaitGroup
	for i := range f.gateway.layers {
		l := &f.gateway.layers[i]
		if identity.AuthorizeSubscribe(l.pattern) != nil {
			continue
		}
		pendingSubscribes.Add(1)
		group.Go(func() error {
			sub, err := c.Subscribe(ctx, client.Query{Pattern: l.pattern.String(), Filter: l.filter,
				Snapshot: true, Latest: f.gateway.latestOnly, Transitions: l.filter != "" || identity.Filter() != ""})
			pendingSubscribes.Done()
			if err != nil {
				return err
			}
			return f.readSubscription(sub, l)
		})
	}
	pendingSubscribes.Wait()
	markReady()
	<-ctx.Done()
	return group.Wait()
}

// readSubscription applies the deliveries of layer l to the map state and sends them to the devices.
func (f *feed) readSubscription(sub *client.Subscription, l *layer) error {
	// Snapshot events are not sent until the snapshot is complete, because an alert can precede its cancellation.
	var pending []*mapEvent
	// Send them even if the subscription fails, because the next snapshot would discard them as duplicates.
	defer func() { f.sendSnapshot(pending, time.Now()) }()
	isSnapshotComplete := false
	for d, err := range sub.All() {
		if err != nil {
			return err
		}
		switch now := time.Now(); d.Kind {
		case client.KindEvent:
			converted := f.convertDelivery(l, d, now)
			if converted == nil {
				break
			}
			if isNew := f.applyEvent(converted, !d.Snapshot, now); isNew && d.Snapshot {
				pending = append(pending, converted)
			}
		case client.KindSnapshotEnd:
			isSnapshotComplete = true
		case client.KindLeft:
			f.handleKeyLeft(l, d.Left.Type, d.Left.Key, d.Left.Reason, now)
		case client.KindGap:
			if d.Gap.Reason != "expired" {
				f.logWarning("TAK devices missed events", "lost", d.Gap.Lost, "reason", d.Gap.Reason, "broker", d.Gap.Broker)
			}
		case client.KindNotice:
			f.gateway.logger.Debug("notice about the TAK filter", "notice", d.Notice.Message)
		}
		if isSnapshotComplete && len(pending) > 0 {
			f.sendSnapshot(pending, time.Now())
			pending = nil
		}
	}
	return client.ErrClosed
}

// convertDelivery converts d, or returns nil if the feed must not send it to its devices.
func (f *feed) convertDelivery(l *layer, d *client.Delivery, now time.Time) *mapEvent {
	e := d.Event()
	if len(e.To) > 0 || !l.ownsType(e.Type()) { // the subscription also receives the events addressed to its identity
		return nil
	}
	converted, err := l.convertDelivery(d, now)
	if err != nil {
		f.logWarning("an event cannot be displayed on TAK devices", "type", e.Type(), "error", err)
	}
	return converted
}

// applyEvent adds converted to the map state and, if isLive (not from a snapshot), sends it to the devices.
// It returns false for a duplicate.
func (f *feed) applyEvent(converted *mapEvent, isLive bool, now time.Time) bool {
	converted.sender = f.gateway.firstSenders.getOrPut(converted.digest, noDevice)
	f.mu.Lock()
	defer f.mu.Unlock()
	isNew := f.mapState.applyEvent(converted, !isLive, now)
	if f.mapState.sizeBytes > maxMapStateBytes {
		f.mapState.evictEntries(now)
		f.logWarning("the map state for newly connected TAK devices is full, so its oldest events are evicted; narrow --cot-filter")
	}
	if isNew && isLive {
		f.broadcast(converted.frame, converted.sender, now)
	}
	return isNew
}

// sendSnapshot sends those of events that are still visible in the map state.
func (f *feed) sendSnapshot(events []*mapEvent, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, converted := range events {
		if e := f.mapState.entries[converted.uid]; e != nil && e.frame == converted.frame && e.isVisible(now) {
			e.isPending = false
			f.broadcast(converted.frame, converted.sender, now)
		}
	}
}

// handleKeyLeft removes from the map state a key that has left the subscription. It sends devices a delete
// message only if the key was deleted and no delete message has removed it already. It sends none for
// a marker that merely stopped matching the filter, because the marker's author would delete the original.
func (f *feed) handleKeyLeft(l *layer, eventType, key, reason string, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	uid := formatUID(eventType, key)
	if !l.ownsType(eventType) {
		return
	}
	if cotType := f.mapState.hideEntry(uid, eventType); cotType != "" && reason == "deleted" {
		fields := cotxml.Fields{UID: rand.Text(), Type: typeDelete, How: "m-g", Time: now, Stale: now.Add(defaultTTL),
			DeleteTarget: cotxml.Link{UID: uid, Type: cotType}}
		f.broadcast(&frame{document: cotxml.EncodeDocument(fields.EncodeElement())}, noDevice, now)
	}
}

// broadcast queues message for every device except sender.
func (f *feed) broadcast(message *frame, sender deviceID, now time.Time) {
	for _, d := range f.devices {
		if d.id != sender {
			d.writer.enqueue(message, now)
		}
	}
}

func (f *feed) logWarning(message string, args ...any) {
	f.logLimiter.Do(func() { f.gateway.logger.Warn(message, args...) })
}
