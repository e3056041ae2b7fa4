package tak

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	mailboxPrefix = "tak:"
	// A mailbox is deleted when it has been idle for mailboxRetention,
	// or when maxIdleMailboxes others have become idle more recently.
	mailboxRetention = 24 * time.Hour
	maxIdleMailboxes = 5000
)

// contact is the uid and callsign that a device reports for itself. They are not authenticated.
type contact struct {
	uid, callsign string
	hasEndpoint   bool // only a device's report about itself has an endpoint, so this confirms uid
}

// mailboxMessage identifies an addressed message in one mailbox.
type mailboxMessage struct {
	mailboxName string
	digest      cotxml.Digest
}

// mailbox is the durable subscription to the messages addressed to a device's uid or callsign.
type mailbox struct {
	name    string
	ctx     context.Context // done when the device disconnects or another connection takes over the mailbox
	cancel  context.CancelFunc
	updates chan addressUpdate // buffers only the newest update
}

// addressUpdate is a request to replace the addresses of a mailbox.
type addressUpdate struct {
	addresses []string
	done      chan struct{} // closed when the broker has applied it
}

// updateMailbox opens the device's mailbox, or updates its addresses, if m is the device's own position report.
// Call it before publishing m, so that anyone who sees the callsign can send to it.
// If isEcho is true, it does not take over a mailbox that another connection has open.
func (d *device) updateMailbox(m *cotxml.Message, isEcho bool) {
	reported := contact{m.UID, m.Callsign, m.Endpoint != ""}
	// The first report of a friendly ground unit is assumed to describe the device, until a report with an endpoint arrives.
	establishesUID := d.contact.uid == "" && m.HasType("a-f-G-U-C") || reported.hasEndpoint && !d.contact.hasEndpoint
	if !m.HasType("a") || reported.callsign == "" || len(m.To) > 0 || !establishesUID && reported.uid != d.contact.uid {
		return
	}
	g := d.gateway
	name := mailboxPrefix + strings.TrimPrefix(d.identity.Name()+":"+m.UID, ":")
	isOpen := d.mailbox != nil && d.mailbox.name == name && d.mailbox.ctx.Err() == nil
	if isEcho && !isOpen && g.isMailboxOpen(name) || d.identity.AuthorizeSubscribe(g.layers[0].pattern) != nil {
		return
	}
	callsignChanged := reported.callsign != d.contact.callsign
	d.contact = contact{reported.uid, reported.callsign, reported.hasEndpoint || d.contact.hasEndpoint}
	if isOpen && !callsignChanged {
		return
	}
	if !isOpen {
		d.openMailbox(name)
	}
	update := addressUpdate{
		addresses: []string{cotxml.FormatUIDAddress(reported.uid), cotxml.FormatCallsignAddress(reported.callsign)},
		done:      make(chan struct{}),
	}
	select {
	case <-d.mailbox.updates: // discard an update that has not been applied
	default:
	}
	d.mailbox.updates <- update
	waitWithTimeout(d.mailbox.ctx, update.done, subscribeTimeout)
}

// isMailboxOpen reports whether any connection has the named mailbox open.
func (g *Gateway) isMailboxOpen(name string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.mailboxRefCounts[name] > 0
}

// adjustMailboxRefCount adds delta to the number of connections that have the named mailbox open.
func (g *Gateway) adjustMailboxRefCount(name string, delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mailboxRefCounts[name] += delta
	if g.mailboxRefCounts[name] == 0 {
		delete(g.mailboxRefCounts, name)
	}
}

// openMailbox closes the device's current mailbox, if any, and starts serving the named one.
func (d *device) openMailbox(name string) {
	if d.mailbox != nil {
		d.mailbox.cancel()
	}
	box := &mailbox{name: name, updates: make(chan addressUpdate, 1)}
	box.ctx, box.cancel = context.WithCancel(d.ctx)
	d.mailbox = box
	d.gateway.adjustMailboxRefCount(name, 1)
	context.AfterFunc(box.ctx, func() { d.gateway.adjustMailboxRefCount(name, -1) })
	d.wg.Go(func() {
		defer box.cancel()
		if err := d.serveMailbox(box); box.ctx.Err() == nil && !errors.Is(err, client.ErrTakenOver) {
			d.logLimiter.Do(func() {
				d.logger.Warn("a TAK device's mailbox failed; it receives no addressed messages until its next position report", "error", err)
			})
		}
	})
}

// serveMailbox subscribes when the first address update arrives, and applies later updates until the subscription ends.
func (d *device) serveMailbox(box *mailbox) error {
	var update addressUpdate
	select {
	case update = <-box.updates:
	case <-box.ctx.Done():
		return nil
	}
	sub, err := d.client.Subscribe(box.ctx, client.Query{Pattern: cotPattern, Durable: box.name, AddressedOnly: true, Addresses: update.addresses})
	if err != nil {
		return err
	}
	close(update.done)
	deliveryErr := make(chan error, 1)
	d.wg.Go(func() { deliveryErr <- d.deliverMessages(box, sub) })
	for {
		select {
		case update = <-box.updates:
			if _, err := sub.Update(box.ctx, "", 0, update.addresses...); err != nil {
				return err
			}
			close(update.done)
		case err := <-deliveryErr:
			return err
		}
	}
}

// deliverMessages writes the messages of sub to the device. A message whose
// receipt is unconfirmed is not acknowledged to the broker, so it stays in the mailbox.
func (d *device) deliverMessages(box *mailbox, sub *client.Subscription) (writeErr error) {
	defer func() { _ = sub.Close() }() // if Close fails to save the cursor, deliveredMessages prevents duplicates
	sub.BeforeAck(func() error { return writeErr })
	for delivery, err := range sub.All() {
		if err != nil {
			return err
		}
		if delivery.Kind != client.KindEvent {
			continue
		}
		converted, err := d.gateway.layers[0].convertDelivery(delivery, time.Now())
		if err != nil {
			d.logLimiter.Do(func() { d.logger.Warn("an addressed event cannot be sent to a TAK device", "error", err) })
		}
		if converted == nil {
			continue
		}
		key := mailboxMessage{box.name, converted.digest}
		if _, isDelivered := d.gateway.deliveredMessages.get(key); isDelivered {
			continue
		}
		d.gateway.firstSenders.getOrPut(converted.digest, noDevice)
		if writeErr = d.writer.writeConfirmed(d.ctx, converted.frame.document); writeErr != nil {
			return writeErr
		}
		d.gateway.deliveredMessages.put(key, struct{}{})
	}
	return nil
}

// idleMailboxes maps the name of each mailbox without a connected device to the time when it was first seen idle.
type idleMailboxes map[string]time.Time

// deleteExpired refreshes idle from the broker's subscriptions, and deletes
// the mailboxes that exceed mailboxRetention or maxIdleMailboxes.
func (idle idleMailboxes) deleteExpired(ctx context.Context, api pb.FieldcastClient, now time.Time) error {
	list, err := api.Subscriptions(ctx, &pb.SubscriptionsRequest{})
	if err != nil {
		return err
	}
	previous := maps.Clone(idle)
	clear(idle)
	for _, s := range list.Subscriptions {
		if strings.HasPrefix(s.Durable, mailboxPrefix) && s.Pattern == cotPattern && !s.Connected {
			idle[s.Durable] = cmp.Or(previous[s.Durable], now)
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(idle), func(x, y string) int { return idle[x].Compare(idle[y]) }) {
		if len(idle) <= maxIdleMailboxes && now.Sub(idle[name]) < mailboxRetention {
			break
		}
		if _, err := api.DeleteDurable(ctx, &pb.DeleteDurableRequest{Name: name}); err != nil {
			return err
		}
		delete(idle, name)
	}
	return nil
}
