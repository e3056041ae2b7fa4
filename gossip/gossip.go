// Package gossip maintains a broker's list of cluster members and their metadata, using memberlist.
//
// A seed is a configured address through which a member joins the cluster. An incarnation is one
// run of a broker process. Each incarnation has its own node name in memberlist, so memberlist
// never rejects a broker that restarts at a new address. This package selects the incarnation
// that represents each broker name, and detects two live brokers with the same name.
//
// Invariant: members that can reach each other, and that have been in contact or share a seed,
// eventually have each other's latest [Meta], regardless of their start order and of the
// duration of any partition.
package gossip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

// maxNameBytes keeps a member's announcement within one packet.
const maxNameBytes = 256

// Gossip is the local member. Its methods may be called concurrently.
type Gossip struct {
	config           Config
	listConfig       *memberlist.Config
	maxJoinBackoff   time.Duration
	self             incarnation
	startTime        time.Time
	list             *memberlist.Memberlist
	ctx              context.Context
	cancel           context.CancelFunc
	workers          sync.WaitGroup
	closeOnce        func() error
	callbacksPending signal      // wakes runCallbackLoop
	metaChanged      signal      // wakes runAnnounceLoop
	nameConflict     signal      // wakes runNameClaimLoop
	repairAddresses  chan string // members whose digest differs from the local one, for runRepairLoop

	// mu guards the fields below. memberlist's callbacks acquire it, so never call memberlist while holding it.
	mu                  sync.Mutex
	encodedMeta         []byte // the latest local Meta
	announcedMeta       []byte // the encodedMeta that memberlist last accepted
	digest              membershipDigest
	brokers             map[string]*brokerRecord // by broker name
	changedNames        []string                 // brokers to report through OnMember
	joinTargets         map[string]*joinTarget   // by address
	hasJoined           bool
	deferCallbacksUntil time.Time // nothing is reported before this
	fatalErr            error
}

// signal wakes one goroutine. It has capacity 1, so pending notifications are coalesced.
type signal chan struct{}

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Start opens the gossip sockets and joins the cluster in the background.
func Start(config Config) (*Gossip, error) { return startWithListener(config, openTransport) }

// listenFunc opens a transport, and returns it with the address to advertise.
type listenFunc func(context.Context, Config, *log.Logger) (memberlist.Transport, netip.AddrPort, error)

// startWithListener is Start with a replaceable listen function, so that tests can use an in-memory transport.
func startWithListener(config Config, listen listenFunc) (*Gossip, error) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	g := &Gossip{
		config:           config,
		startTime:        time.Now(),
		callbacksPending: make(signal, 1),
		metaChanged:      make(signal, 1),
		nameConflict:     make(signal, 1),
		repairAddresses:  make(chan string, 1),
		digest:           membershipDigest{nodeHashes: map[string]uint32{}},
		brokers:          map[string]*brokerRecord{},
		joinTargets:      map[string]*joinTarget{},
	}
	var err error
	if g.encodedMeta, err = config.Meta.encode(); err != nil {
		return nil, err
	}
	g.listConfig, g.maxJoinBackoff = newMemberlistConfig(config.Radio)
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.closeOnce = sync.OnceValue(g.leaveCluster)

	listConfig := g.listConfig
	listConfig.Logger = log.New(&logWriter{logger: config.Logger}, "", 0)
	transport, address, err := listen(g.ctx, config, listConfig.Logger)
	if err != nil {
		g.cancel()
		return nil, err
	}
	g.self = incarnation{Name: config.Name, Gossip: address.String(), Meta: config.Meta, startUnixNano: g.startTime.UnixNano()}
	listConfig.Name, listConfig.Transport, listConfig.SecretKey = g.self.formatNodeName(), transport, config.Key
	listConfig.AdvertiseAddr, listConfig.AdvertisePort = address.Addr().String(), int(address.Port())
	listConfig.Delegate, listConfig.Events, listConfig.Merge, listConfig.Ping = delegate{g}, delegate{g}, delegate{g}, delegate{g}
	if g.list, err = memberlist.Create(listConfig); err != nil {
		g.cancel()
		return nil, errors.Join(fmt.Errorf("cannot start gossip: %w", err), transport.Shutdown())
	}
	g.workers.Go(g.runCallbackLoop)
	g.workers.Go(g.runAnnounceLoop)
	g.workers.Go(g.runNameClaimLoop)
	g.workers.Go(g.runRepairLoop)
	g.addJoinTargets(config.Join, config.Known)
	g.workers.Go(g.runJoinLoop)
	return g, nil
}

func (c Config) validate() error {
	if c.Name == "" || len(c.Name) > maxNameBytes {
		return fmt.Errorf("a broker's name must have 1 to %d bytes, not %d", maxNameBytes, len(c.Name))
	}
	if len(c.Key) > 0 && memberlist.ValidateKey(c.Key) != nil {
		return fmt.Errorf("the gossip key must have 16, 24 or 32 bytes, not %d", len(c.Key))
	}
	for _, seed := range c.Join {
		if host, port, err := splitAddress(seed, DefaultPort); err != nil {
			return fmt.Errorf("cannot join: %w", err)
		} else if host == "" || port == 0 {
			return fmt.Errorf("cannot join %q; give another broker's gossip host and port", seed)
		}
	}
	return nil
}

// Addr returns the advertised gossip address, as ip:port.
func (g *Gossip) Addr() string { return g.self.Gossip }

// SetMeta announces m to the other members. It never blocks. After several calls in rapid
// succession, other members may observe only the last value.
func (g *Gossip) SetMeta(m Meta) {
	encoded, err := m.encode()
	if err != nil {
		g.config.Logger.Error("cannot announce this broker's metadata", "error", err)
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.encodedMeta = encoded
	g.metaChanged.notify()
}

// runAnnounceLoop passes changed metadata to memberlist, at most once per gossip interval.
func (g *Gossip) runAnnounceLoop() {
	isPending := func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return !bytes.Equal(g.encodedMeta, g.announcedMeta)
	}
	for g.waitForSignal(g.metaChanged) {
		// Retry, because memberlist drops an update that races with its refutation of a suspicion.
		for isPending() {
			_ = g.list.UpdateNode(time.Nanosecond) // the timeout skips the wait for the broadcast; it does not cancel it
			if !g.sleep(g.listConfig.GossipInterval) {
				return
			}
		}
	}
}

// Close announces that this member is leaving, and stops it. It takes at most a few gossip
// intervals. No callback runs after it returns.
func (g *Gossip) Close() error { return g.closeOnce() }

func (g *Gossip) leaveCluster() error {
	g.cancel()
	g.workers.Wait()
	// Each recipient forwards the message, so there is no need to wait for every retransmission.
	_ = g.list.Leave(g.listConfig.GossipInterval * 5 / 2)
	return g.list.Shutdown()
}

// waitForSignal waits for a notification on s. It returns false if g is closing.
func (g *Gossip) waitForSignal(s signal) bool {
	select {
	case <-s:
	case <-g.ctx.Done():
	}
	return g.ctx.Err() == nil
}

// sleep waits for d. It returns false if g is closing.
func (g *Gossip) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-g.ctx.Done():
	}
	return g.ctx.Err() == nil
}
