package broker

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// The topics of the messages that brokers exchange apart from events, each with the format of its body.
const (
	topicCRL           = "crl"            // a certificate revocation list
	topicTypesRequest  = "types-request"  // a query id, then a TypesRequest
	topicTypesResponse = "types-response" // that id, then a TypesResponse
)

// runMessageLoop handles the peers' messages outside the lock. It also sends the revocation list
// to each peer that connects, and to all peers when it changes.
func (b *Broker) runMessageLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.auth.CRLChanged():
			for _, peer := range b.describePeers() {
				b.sendCRL(peer.Name)
			}
		case <-b.messageSignal:
			b.mu.Lock()
			messages, connectedPeers := b.peerMessages, b.connectedPeers
			b.peerMessages, b.connectedPeers = nil, nil
			b.mu.Unlock()
			for _, peer := range connectedPeers {
				b.sendCRL(peer)
			}
			for _, message := range messages {
				b.handleMessage(message)
			}
		}
	}
}

func (b *Broker) sendCRL(peer string) {
	if crl := b.auth.CRL(); len(crl) > 0 {
		b.sendMessage(peer, topicCRL, crl)
	}
}

// sendMessage queues a message for a peer, and reports false if that is not reachable.
func (b *Broker) sendMessage(peer, topic string, body []byte) (isQueued bool) {
	b.callNode(func(monotonic.Time) { isQueued = b.node.SendMessage(peer, &peerpb.Message{Topic: topic, Body: body}) })
	return isQueued
}

func (b *Broker) handleMessage(message node.PeerMessage) {
	switch message.Topic {
	case topicCRL:
		if b.auth == nil {
			return
		}
		if _, err := b.auth.UpdateCRL(message.Body); err != nil {
			b.config.Logger.Warn("rejected a peer's revocation list", "peer", message.From, "error", err)
		}
	case topicTypesRequest:
		b.handleTypesRequest(message)
	case topicTypesResponse:
		b.handleTypesResponse(message)
	}
}
