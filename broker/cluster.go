package broker

import (
	"cmp"
	"net"
	"strconv"

	"github.com/fieldcast/fieldcast/gossip"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/node/session"
)

func (b *Broker) startGossip() error {
	c := &b.config
	advertisedHost, _ := splitAddress(c.Advertise)
	config := gossip.Config{
		Name: c.Name, Bind: c.Gossip, Advertise: cmp.Or(c.AdvertiseGossip, advertisedHost), Join: c.Join,
		Key: b.auth.GossipKey(), Radio: c.Radio, Logger: c.Logger,
		OnMember: b.handleMember,
		OnJoined: func() { b.callNode(b.node.FinishJoining) },
		OnFatal:  func(err error) { go b.stop(err) }, // in a new goroutine, because stop waits for this callback
	}
	b.callNode(func(monotonic.Time) {
		config.Meta = b.buildGossipMeta()
		for _, peer := range b.node.ListPeers() {
			if peer.GossipAddress != "" {
				config.Known = append(config.Known, peer.GossipAddress)
			}
		}
	})
	membership, err := gossip.Start(config)
	if err != nil {
		return err
	}
	b.callNode(func(monotonic.Time) {
		b.gossip = membership
		membership.SetMeta(b.buildGossipMeta()) // the summary may have changed in the meantime
	})
	return nil
}

// buildGossipMeta returns what the broker gossips about itself. The caller holds the lock.
func (b *Broker) buildGossipMeta() gossip.Meta {
	summary := b.node.GetSummary()
	return gossip.Meta{
		Address: b.getAdvertisedAddress(), Site: b.config.Site, NoRelay: b.config.NoRelay,
		StorageID: summary.StorageID, Version: summary.Version, Summary: summary.Encoded,
	}
}

// getAdvertisedAddress returns the address at which peers dial gRPC. If the broker
// listens on all interfaces its host is empty, and peers complete it with fillInHost.
func (b *Broker) getAdvertisedAddress() string {
	bound := b.listener.Addr().(*net.TCPAddr)
	host, port := splitAddress(b.config.Advertise)
	if host == "" && !bound.IP.IsUnspecified() {
		host = bound.IP.String()
	}
	return net.JoinHostPort(host, cmp.Or(port, strconv.Itoa(bound.Port)))
}

// fillInHost returns grpcAddress with the host of gossipAddress if it has none of its own.
func fillInHost(grpcAddress, gossipAddress string) string {
	host, port := splitAddress(grpcAddress)
	gossipHost, _ := splitAddress(gossipAddress)
	return net.JoinHostPort(cmp.Or(host, gossipHost), port)
}

// handleMember passes a change in gossip's membership to the links and the node.
func (b *Broker) handleMember(member gossip.Member) {
	if member.Name == b.config.Name {
		return
	}
	address := fillInHost(member.Address, member.Gossip)
	if b.isLoggedAlive[member.Name] != member.Alive {
		message := "a broker is away" // the states that `client members` shows
		if member.Alive {
			message = "a broker is alive"
		}
		b.config.Logger.Info(message, "peer", member.Name, "address", address)
		b.isLoggedAlive[member.Name] = member.Alive
	}
	if member.Alive {
		b.setAddress(member.Name, address)
	}
	b.callNode(func(now monotonic.Time) {
		b.node.UpdateMember(now, node.Member{
			PeerInfo: session.PeerInfo{Name: member.Name, Site: member.Site, Address: address, GossipAddress: member.Gossip, NoRelay: member.NoRelay},
			IsAlive:  member.Alive,
			Summary:  node.Summary{StorageID: member.StorageID, Version: member.Version, Encoded: member.Summary},
		})
	})
}
