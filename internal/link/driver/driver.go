// Package driver runs the state machines of package link over a [transport.Transport]. It supplies the
// goroutines, locks, timers and logging, and makes no protocol decisions.
//
// Each peer has one lock, which guards its link.Link. Encoding, compression, I/O, logging and calls to the
// [Handler] all happen outside that lock, so [Driver.Send] never waits for them.
//
// Lock order: Driver.mu, then peer.mu.
package driver

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/transport"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Config configures a [Driver].
type Config struct {
	// Name is the local broker's name.
	Name string
	// Radio selects the radio profile. See [link.Config].
	Radio bool
	// Now is the clock of each packet's CreatedAt and ExpiresAt. It must advance in real time.
	Now func() monotonic.Time
	// Transport is closed when the Driver is closed.
	Transport transport.Transport
	Handler   Handler
	// Logger may be nil.
	Logger *slog.Logger
}

// Handler receives the output of the links. Its methods may call any method of the Driver except Close.
// For one peer, HandleLinkUp and HandleLinkDown are never concurrent, and HandlePackets is called only between them.
type Handler interface {
	// HandlePackets delivers packets from peer, in order. The slice is reused after HandlePackets returns.
	// The packets are acknowledged only then, so a slow handler slows the peer.
	HandlePackets(peer string, packets []link.Packet)
	// HandleLinkUp reports that a connection to peer is established.
	HandleLinkUp(peer string)
	// HandleLinkDown reports that the connection to peer ended, or that a dial failed.
	HandleLinkDown(peer string)
	// HandleDroppedPacket returns a packet that was queued but not completely sent, because it expired or the link went down.
	HandleDroppedPacket(packet link.Packet)
}

// Driver runs all the links of one broker. It is safe for concurrent use.
type Driver struct {
	config     Config
	endpoint   *link.Endpoint
	rejections rejectionLog
	goroutines sync.WaitGroup

	// acceptCtx is canceled by Close, to abort inbound connections that have sent no handshake.
	acceptCtx    context.Context
	cancelAccept context.CancelFunc

	mu       sync.RWMutex
	peers    map[string]*peer
	isClosed bool
}

// Start returns a Driver that accepts connections from config.Transport. It dials a peer when
// there is a packet to send to it.
func Start(config Config) *Driver {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	d := &Driver{config: config, peers: map[string]*peer{}}
	d.endpoint = link.NewEndpoint(link.Config{
		Name:        config.Name,
		Incarnation: rand.Uint64(),
		Radio:       config.Radio,
		CPUClock:    config.Now,
		CoreCount:   runtime.GOMAXPROCS(0),
	})
	d.acceptCtx, d.cancelAccept = context.WithCancel(context.Background())
	d.goroutines.Go(d.runAcceptLoop)
	return d
}

// Send queues packet for the peer named name. It never blocks and never calls the Handler.
// It returns false, and keeps no reference to packet, if the queue is full or the Driver is closed.
func (d *Driver) Send(name string, packet link.Packet) (isQueued bool) {
	p := d.getOrCreatePeer(name)
	p.update(func(now monotonic.Time) { isQueued = p.droppedBytes < maxDroppedBytes && p.link.Send(now, packet) })
	return isQueued
}

// SetAddress sets the address at which the peer named name listens, and resets its dial backoff.
func (d *Driver) SetAddress(name, address string) {
	p := d.getOrCreatePeer(name)
	p.update(func(now monotonic.Time) { p.link.SetAddress(now, address) })
}

// Drop closes the connection to the peer named name, drops its queued packets and stops redialing it.
// It does not wait. A later Send, or a dial from that peer, opens the link again.
func (d *Driver) Drop(name string) {
	if p := d.findPeer(name); p != nil {
		p.update(p.link.Drop)
	}
}

// ListDelayedFlows returns the flows that are delayed on any link, sorted by origin and priority.
func (d *Driver) ListDelayedFlows() []link.DelayedFlow {
	var flows link.DelayedFlowSet
	for _, p := range d.listPeers() {
		p.mu.Lock()
		flows.AddLink(d.config.Now(), p.link)
		p.mu.Unlock()
	}
	return flows.List()
}

// Stats describes the link to the peer named name. It returns nil if that peer is unknown.
func (d *Driver) Stats(name string) *pb.LinkStats {
	p := d.findPeer(name)
	if p == nil {
		return nil
	}
	p.mu.Lock()
	stats := p.link.Stats()
	p.mu.Unlock()
	result := &pb.LinkStats{
		BytesSent:      stats.BytesSent,
		BytesReceived:  stats.BytesReceived,
		BytesPerSecond: stats.BytesPerSecond,
		Compressed:     stats.IsCompressing,
	}
	if stats.IsEstablished {
		result.RoundTrip = durationpb.New(stats.SmoothedRTT)
	}
	return result
}

// Close drains and closes every link as [link.Link.Close] describes, and waits for all goroutines.
// Handler.HandleLinkDown is not called for those links.
func (d *Driver) Close() {
	d.mu.Lock()
	d.isClosed = true
	d.mu.Unlock()
	d.config.Transport.Close()
	d.cancelAccept()
	for _, p := range d.listPeers() {
		p.update(p.link.Close)
	}
	d.goroutines.Wait()
}

func (d *Driver) findPeer(name string) *peer {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.peers[name]
}

func (d *Driver) getOrCreatePeer(name string) *peer {
	if p := d.findPeer(name); p != nil {
		return p
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.peers[name]
	if p == nil {
		p = newPeer(d, name)
		if d.isClosed {
			p.link.Close(d.config.Now())
		}
		d.peers[name] = p
	}
	return p
}

func (d *Driver) listPeers() []*peer {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.peers))
}
