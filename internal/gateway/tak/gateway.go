// Package tak lets TAK mapping clients use a broker as their server. They exchange
// Cursor-on-Target (CoT) messages, which package cotxml describes.
//
// The package uses these terms:
//   - A device is one TCP connection from a TAK client. Its messages are published under its identity.
//   - A layer is one pattern of event types that is displayed on devices.
//   - A feed is the subscriptions, one for each layer, that all devices with the same rights share.
//     It encodes each event once.
//   - A feed's map state is the newest event of each uid. A device receives it on connecting.
//   - A mailbox is one device's durable subscription to the messages that are addressed to it.
//   - An echo is a copy of a message that returns on another connection, through a bridge between servers.
//
// Invariant: a feed never blocks on a device. The lock order is Gateway.mu, feed.mu, deviceWriter.mu.
package tak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
)

const (
	// DefaultMaxDevices is the default limit on concurrent connections.
	DefaultMaxDevices = 2000

	cleanupInterval = time.Minute
)

// Broker is the part of a broker that a gateway uses.
type Broker interface {
	Connect(*auth.Identity) (*grpc.ClientConn, error)
	// Auth returns nil if the broker has no certificates.
	Auth() *auth.Authenticator
}

// Config configures a gateway.
type Config struct {
	// Filter selects the events that devices receive. Chat, alerts, deletes and events without a position are exempt.
	Filter string
	// ShowRules lists non-CoT event types to display on the map, each as PATTERN or PATTERN=COT-TYPE.
	ShowRules []string
	// Latest lets a uid's newest event replace an older one that is queued for a link, which suits low-bandwidth links.
	Latest bool
	// MaxDevices limits the number of concurrent connections; 0 means [DefaultMaxDevices].
	MaxDevices int
	Logger     *slog.Logger
}

// Gateway serves TAK clients.
type Gateway struct {
	broker          Broker
	layers          []layer
	latestOnly      bool // Config.Latest
	logger          *slog.Logger
	listener        *net.TCPListener
	adminClient     *brokerClient // has all rights
	connectionSlots chan struct{} // a semaphore with one element for each open connection
	logLimiter      rate.Sometimes

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	// firstSenders records which device first sent each message, in order to detect echoes.
	firstSenders expiringMap[cotxml.Digest, deviceID]
	// publishedVersions, by uid, covers published events that may not have reached a map state yet.
	publishedVersions expiringMap[string, version]
	// deliveredMessages is the set of addressed messages that have reached their device.
	deliveredMessages expiringMap[mailboxMessage, struct{}]

	mu               sync.Mutex
	feeds            map[string]*feed // by the rights of their devices
	mailboxRefCounts map[string]int   // the number of connections that have each mailbox open, by name
}

// Start serves on listener until Close, with mutual TLS if the broker has certificates. It closes listener if it fails.
func Start(b Broker, listener *net.TCPListener, config Config) (_ *Gateway, err error) {
	g := &Gateway{
		broker:           b,
		listener:         listener,
		latestOnly:       config.Latest,
		logger:           cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		connectionSlots:  make(chan struct{}, cmp.Or(max(config.MaxDevices, 0), DefaultMaxDevices)),
		logLimiter:       rate.Sometimes{First: 10, Interval: 10 * time.Second},
		feeds:            map[string]*feed{},
		mailboxRefCounts: map[string]int{},
	}
	if g.adminClient, err = connectToBroker(b, nil); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	if g.layers, err = newLayers(g.ctx, g.adminClient.API(), config.Filter, config.ShowRules); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	if b.Auth() == nil {
		// Subscribe now, so that the first device gets the map state even if the links are down when it connects.
		g.getOrStartFeed(nil)
	}
	g.wg.Go(g.acceptConnections)
	g.wg.Go(g.runCleanup)
	return g, nil
}

// Addr returns the address that devices connect to.
func (g *Gateway) Addr() string { return g.listener.Addr().String() }

// Close publishes the messages already read from devices, and disconnects them. Call it before closing the broker.
func (g *Gateway) Close() error {
	g.cancel()
	err := g.listener.Close()
	g.wg.Wait()
	g.adminClient.close()
	return err
}

func (g *Gateway) acceptConnections() {
	for id := deviceID(1); ; id++ {
		conn, err := g.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as too many open files
			g.logRejection(g.listener.Addr(), err)
			sleep(g.ctx, 100*time.Millisecond)
			continue
		}
		select {
		case g.connectionSlots <- struct{}{}:
			g.wg.Go(func() {
				defer func() {
					_ = conn.Close()
					<-g.connectionSlots
				}()
				if err := g.serveDevice(conn, id); err != nil && g.ctx.Err() == nil {
					g.logRejection(conn.RemoteAddr(), err)
				}
			})
		default:
			g.logRejection(conn.RemoteAddr(), fmt.Errorf("the gateway is at its limit of %d devices; raise --cot-devices", cap(g.connectionSlots)))
			_ = conn.Close()
		}
	}
}

func (g *Gateway) logRejection(address net.Addr, err error) {
	g.logLimiter.Do(func() { g.logger.Warn("rejected a TAK connection", "from", address.String(), "error", err) })
}

// runCleanup periodically removes expired map entries, idle feeds and idle mailboxes, until the gateway closes.
func (g *Gateway) runCleanup() {
	idle := idleMailboxes{}
	for sleep(g.ctx, cleanupInterval) {
		now := time.Now()
		g.cleanUpFeeds(now)
		if err := idle.deleteExpired(g.ctx, g.adminClient.API(), now); err != nil && g.ctx.Err() == nil {
			g.logger.Warn("failed to delete the expired mailboxes of TAK devices", "error", err)
		}
	}
}

// sleep waits for duration or until ctx is done, and reports whether ctx is still active.
func sleep(ctx context.Context, duration time.Duration) bool {
	waitWithTimeout(ctx, nil, duration)
	return ctx.Err() == nil
}

// waitWithTimeout waits until done is closed, ctx is done or timeout has elapsed.
func waitWithTimeout(ctx context.Context, done <-chan struct{}, timeout time.Duration) {
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(timeout):
	}
}

// brokerClient is a connection to the broker under one identity.
type brokerClient struct {
	*client.Client
	close func()
}

// connectToBroker opens a connection with the rights of identity, or with all rights if identity is nil.
func connectToBroker(b Broker, identity *auth.Identity) (*brokerClient, error) {
	conn, err := b.Connect(identity)
	if err != nil {
		return nil, err
	}
	c := client.New(conn)
	return &brokerClient{c, func() { _, _ = c.Close(), conn.Close() }}, nil
}

// openClient returns a client for identity. Devices without a certificate (a nil identity) share adminClient.
func (g *Gateway) openClient(identity *auth.Identity) (*brokerClient, error) {
	if identity == nil {
		return &brokerClient{g.adminClient.Client, func() {}}, nil
	}
	return connectToBroker(g.broker, identity)
}
