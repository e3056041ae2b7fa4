package broker

import (
	"github.com/fieldcast/fieldcast/internal/link/driver"
	"github.com/fieldcast/fieldcast/internal/transport/grpcstream"
)

// startLinks creates the transport and the link driver, and sets the address of each peer that the node has stored.
func (b *Broker) startLinks() {
	transportConfig := grpcstream.Config{Radio: b.config.Radio, PeerCredentials: b.auth.NewPeerCredentials}
	if b.auth != nil {
		transportConfig.VerifyPeer = b.auth.VerifyPeer
	}
	b.peerTransport = grpcstream.New(transportConfig)
	b.links = driver.Start(driver.Config{
		Name:      b.config.Name,
		Radio:     b.config.Radio,
		Now:       b.now,
		Transport: b.peerTransport,
		Handler:   linkHandler{b},
		Logger:    b.config.Logger,
	})
	for _, peer := range b.node.ListPeers() {
		b.setAddress(peer.Name, peer.Address)
	}
}

// setAddress sets the address at which peer is dialed, after Config.Route has translated it.
func (b *Broker) setAddress(peer, address string) {
	if b.config.Route != nil {
		address = b.config.Route(peer, address)
	}
	b.links.SetAddress(peer, address)
}
