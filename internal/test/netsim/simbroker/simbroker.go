// Package simbroker runs real brokers in this process, with netsim proxies between them.
package simbroker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const maxStartRetries = 3

// Network is a set of brokers and the proxies between them. It is not safe for concurrent use.
type Network struct {
	// Dir is the parent of the brokers' data directories.
	Dir string
	// Logger receives the brokers' logs. If it is nil, they are discarded.
	Logger *slog.Logger

	brokers []*Broker
	proxies []*netsim.Proxy
}

// Broker is a running broker with a client that is connected directly, not through a proxy.
type Broker struct {
	*broker.Broker
	Client *client.Client
	// JoinAddress is the gossip address that other brokers pass to --join.
	JoinAddress string

	conn *grpc.ClientConn
}

// StartBroker runs a broker on free ports. If cfg.Join is nil, it joins the first broker that was started.
// Unless inbound is nil, the links and gossip that peers initiate cross inbound, and the replies cross outbound.
func (n *Network) StartBroker(cfg broker.Config, inbound, outbound *netsim.Line) (*Broker, error) {
	cfg.Listen, cfg.Data = "127.0.0.1:0", filepath.Join(n.Dir, cfg.Name)
	cfg.Logger = slog.New(slog.DiscardHandler)
	if n.Logger != nil {
		cfg.Logger = n.Logger.With("broker", cfg.Name)
	}
	if cfg.Join == nil && len(n.brokers) > 0 {
		cfg.Join = []string{n.brokers[0].JoinAddress}
	}
	var linkProxy, gossipProxy *netsim.Proxy
	var err error
	if inbound != nil {
		if linkProxy, err = n.StartProxy("", inbound, outbound); err != nil {
			return nil, err
		}
		if gossipProxy, err = n.StartProxy("", inbound, outbound); err != nil {
			return nil, err
		}
		cfg.Advertise, cfg.AdvertiseGossip = linkProxy.Addr(), gossipProxy.Addr()
	}
	b := &Broker{}
	// A broker exposes only the gossip address that it advertises, not the one that it listens on,
	// so the port is chosen here. Another process may bind it first, hence the retries.
	for retryCount := 0; b.Broker == nil; retryCount++ {
		if cfg.Gossip, err = netsim.FindFreeAddr(); err != nil {
			return nil, err
		}
		b.Broker, err = broker.Start(cfg)
		if err != nil && retryCount == maxStartRetries {
			return nil, err
		}
	}
	b.JoinAddress = cfg.Gossip
	if inbound != nil {
		linkProxy.SetTarget(b.Addr())
		gossipProxy.SetTarget(cfg.Gossip)
		b.JoinAddress = gossipProxy.Addr()
	}
	if b.conn, err = b.Connect(nil); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.Client = client.New(b.conn)
	n.brokers = append(n.brokers, b)
	return b, nil
}

// StartProxy starts a proxy as [netsim.Listen] does. Closing n closes it.
func (n *Network) StartProxy(target string, forward, reverse *netsim.Line) (*netsim.Proxy, error) {
	proxy, err := netsim.Listen(target, forward, reverse)
	if err == nil {
		n.proxies = append(n.proxies, proxy)
	}
	return proxy, err
}

// Pair is two brokers at the ends of one link, which carries their gossip too.
type Pair struct {
	From, To *Broker
	// Forward is the line from From to To, and Reverse is the line in the other direction.
	Forward, Reverse *netsim.Line
}

// StartPair starts two brokers with lines of the given shape between them, and waits until each lists the other as alive.
func (n *Network) StartPair(ctx context.Context, shape netsim.Shape) (p Pair, err error) {
	p.Forward, p.Reverse = netsim.NewLine(shape), netsim.NewLine(shape)
	if p.From, err = n.StartBroker(broker.Config{Name: "field"}, p.Reverse, p.Forward); err != nil {
		return p, err
	}
	if p.To, err = n.StartBroker(broker.Config{Name: "base"}, p.Forward, p.Reverse); err != nil {
		return p, err
	}
	return p, n.WaitForMembers(ctx)
}

// WaitForMembers waits until each broker lists all the others as alive, or ctx ends.
func (n *Network) WaitForMembers(ctx context.Context) error {
	for _, b := range n.brokers {
		for {
			members, err := b.ListMembers(ctx)
			if err != nil {
				return fmt.Errorf("waiting for broker %s to list the others as alive: %w", b.Name(), err)
			}
			if len(slices.DeleteFunc(members, func(m *pb.Member) bool { return m.State != "alive" })) == len(n.brokers) {
				break
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
	return nil
}

// ListMembers returns the broker's member list, which includes the broker itself.
func (b *Broker) ListMembers(ctx context.Context) ([]*pb.Member, error) {
	response, err := b.Client.API().Members(ctx, &pb.MembersRequest{})
	return response.GetMembers(), err
}

// Close stops every broker and proxy.
func (n *Network) Close() {
	var group sync.WaitGroup
	for _, b := range n.brokers {
		group.Go(func() { _, _, _ = b.Client.Close(), b.conn.Close(), b.Close() })
	}
	group.Wait()
	for _, proxy := range n.proxies {
		proxy.Close()
	}
}
