// Package broker runs one Fieldcast broker inside a Go program. It connects the broker's core, which is a state
// machine without I/O (internal/node), to a clock, a disk, links, gossip and the gRPC service.
//
// Every call on the core is made under one lock, and returns its effects as values. Under that lock the broker
// only hands them to other goroutines. It never waits there for a client, a peer, a disk read or a disk write.
//
// Lock order: a stream's own lock, then Broker.mu, then the locks of the links and of gossip.
package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"

	"github.com/fieldcast/fieldcast/gossip"
	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/catalog"
	"github.com/fieldcast/fieldcast/internal/link/driver"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/pebblestore"
	"github.com/fieldcast/fieldcast/internal/transport/grpcstream"
)

// The time limits of a shutdown.
const (
	drainTimeout        = time.Second            // for peers and readers to acknowledge what is queued
	gracefulStopTimeout = 500 * time.Millisecond // for clients to receive the final status of their streams
)

// Broker is one running member of a cluster.
type Broker struct {
	// Immutable after Start.
	config        Config
	auth          *auth.Authenticator
	catalog       *catalog.Catalog
	store         *pebblestore.Store
	links         *driver.Driver
	peerTransport *grpcstream.Transport
	listener      *listener
	localListener *localListener
	servers       []*grpc.Server
	health        *health.Server
	startedAt     time.Time
	clockOffset   monotonic.Time // the node's clock at startedAt

	matchers      sync.Pool // of *node.Matcher
	lastRequestID atomic.Uint64
	isLoggedAlive map[string]bool // by peer; used only by gossip's callback

	mu                 sync.Mutex // guards the fields from here to the next blank line
	node               *node.Node
	gossip             *gossip.Gossip // nil until it has started
	backpressureEnded  sync.Cond
	isClosed           bool
	readerSignals      map[*subscriber.Reader]signal
	pendingPublishes   map[uint64]*pendingPublish         // by request id
	pendingRequests    map[uint64]chan<- subscriber.Reply // by request id
	typeQueries        map[uint64]chan<- peerTypes        // by query id
	subscriptionCounts map[string]int                     // by connection id
	diskReads          [outbox.QueueCount][]*outbox.Read  // not yet started, by priority
	peerMessages       []node.PeerMessage
	connectedPeers     []string

	writeSignal, messageSignal signal
	readSignals                [outbox.QueueCount]signal
	stopLoops                  context.CancelFunc
	loops                      sync.WaitGroup // the goroutines for ticks, the disk and peers' messages
	serving                    sync.WaitGroup // the gRPC servers, and each stream's second goroutine

	stopOnce           sync.Once
	repliesEnded       chan struct{} // closed once the node will complete no more requests
	done               chan struct{}
	fatalErr, closeErr error // set before done is closed
}

// Start opens the data directory, listens, and begins to join the cluster. It does not wait for other brokers.
func Start(cfg Config) (*Broker, error) {
	return start(cfg, func(disk storage.Reader) storage.Reader { return disk })
}

// start is Start with a function that wraps the disk for the reads after startup, which lets a test delay them.
func start(config Config, wrapDisk func(storage.Reader) storage.Reader) (*Broker, error) {
	b := &Broker{
		config: config, isLoggedAlive: map[string]bool{}, readerSignals: map[*subscriber.Reader]signal{},
		pendingPublishes: map[uint64]*pendingPublish{}, pendingRequests: map[uint64]chan<- subscriber.Reply{},
		typeQueries: map[uint64]chan<- peerTypes{}, subscriptionCounts: map[string]int{},
		writeSignal: newSignal(), messageSignal: newSignal(), repliesEnded: make(chan struct{}), done: make(chan struct{}),
	}
	b.backpressureEnded.L = &b.mu
	for priority := range b.readSignals {
		b.readSignals[priority] = newSignal()
	}
	if err := b.loadConfig(); err != nil {
		return nil, err
	}
	var err error
	if b.store, err = pebblestore.Open(b.config.Data, b.config.Logger); err != nil {
		return nil, err
	}
	if err = b.openNode(); err == nil {
		b.listener, err = openListener(b.config.Listen)
	}
	if err != nil {
		return nil, errors.Join(err, b.store.Close())
	}

	b.startLinks()
	b.startServers()
	b.startLoops(wrapDisk(b.store))
	if err := b.startGossip(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.config.Telemetry.SetStatsSource(b.collectMetrics)
	return b, nil
}

// loadConfig reads the certificates and the catalog, and validates the configuration.
func (b *Broker) loadConfig() (err error) {
	var certificateName string
	if b.config.Certs != "" {
		if b.auth, err = auth.Load(b.config.Certs, b.config.Logger); err != nil {
			return err
		}
		certificateName = b.auth.Name()
	}
	if err := b.config.applyDefaults(certificateName); err != nil {
		return err
	}
	if len(b.config.Catalog) > 0 {
		b.catalog, err = catalog.Parse(b.config.CatalogName, b.config.Catalog)
	}
	return err
}

// openNode loads the node from the store, and stores its new epoch.
func (b *Broker) openNode() (err error) {
	c := &b.config
	if err := b.auth.PersistCRL(c.Data); err != nil {
		return err
	}
	b.startedAt = time.Now()
	nodeConfig := node.Config{
		Name: c.Name, Site: c.Site, Radio: c.Radio, IsJoining: len(c.Join) > 0, WallTime: b.startedAt,
		MemoryBytes: c.MemoryBytes, DiskBytes: c.DiskBytes, StateBytes: c.StateBytes,
		Retention: c.Hold, Limits: c.Limits.Event, TreeDomainSize: c.Cut,
	}
	_, _ = rand.Read(nodeConfig.RandomSeed[:]) // it never fails
	if b.node, err = node.Open(nodeConfig, b.store); err != nil {
		return fmt.Errorf("data directory %s: %w", c.Data, err)
	}
	b.clockOffset = b.node.StartedAt()
	b.matchers.New = func() any { return b.node.NewMatcher() }
	if err := b.store.Write(b.node.BeginWrite(b.now())); err != nil {
		return fmt.Errorf("data directory %s cannot be written: %w", c.Data, err)
	}
	b.node.EndWrite(b.now(), nil)
	return nil
}

// Name returns the broker's name.
func (b *Broker) Name() string { return b.config.Name }

// Addr returns the address on which the gRPC server listens.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// GossipAddr returns the address at which other brokers join this one.
func (b *Broker) GossipAddr() string { return b.gossip.Addr() }

// Auth returns what verifies clients' and peers' certificates. It is nil without Config.Certs.
func (b *Broker) Auth() *auth.Authenticator { return b.auth }

// Reload reads the certificate directory again. After an error, the previous certificates stay in use.
func (b *Broker) Reload() error { return b.auth.Reload() }

// Done is closed once the broker has stopped, because of Close or of a fatal error.
func (b *Broker) Done() <-chan struct{} { return b.done }

// Err returns the fatal error that stopped the broker, such as a duplicate name. Otherwise it returns nil.
func (b *Broker) Err() error {
	select {
	case <-b.done:
		return b.fatalErr
	default:
		return nil
	}
}

// Close saves the queued events and stops the broker. Its peers retain events for it until it starts again.
func (b *Broker) Close() error {
	b.stop(nil)
	return b.closeErr
}

// stop shuts down in the order that loses nothing: it refuses new work, lets the queues drain briefly,
// writes the rest to disk, sends the last replies, and only then closes the connections.
func (b *Broker) stop(fatalErr error) {
	b.stopOnce.Do(func() {
		b.health.Shutdown()
		b.callNode(func(monotonic.Time) { b.node.Stop() })
		for deadline := time.Now().Add(drainTimeout); !b.isDrained() && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		b.callNode(func(now monotonic.Time) {
			b.node.Close(now)
			b.isClosed = true
			b.backpressureEnded.Broadcast()
		})
		b.stopLoops()
		b.loops.Wait()
		_, saveErr := b.writePending()
		if saveErr != nil {
			saveErr = fmt.Errorf("the queued events could not be saved in %s: %w", b.config.Data, saveErr)
		}
		close(b.repliesEnded)

		b.links.Close()
		b.stopServers()
		b.mu.Lock()
		membership := b.gossip
		b.mu.Unlock()
		var gossipErr error
		if membership != nil {
			gossipErr = membership.Close()
		}
		b.fatalErr, b.closeErr = fatalErr, errors.Join(saveErr, gossipErr, b.store.Close())
		close(b.done)
	})
}

func (b *Broker) isDrained() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.node.IsDrained()
}
