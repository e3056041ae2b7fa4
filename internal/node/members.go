package node

import (
	"fmt"

	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Summary is what a broker gossips about its subscriptions.
type Summary struct {
	StorageID, Version uint64
	Encoded            []byte // nil if it is too large for gossip
}

// Member is what gossip says about a broker.
type Member struct {
	session.PeerInfo
	IsAlive bool
	Summary Summary
}

// GetSummary returns what to gossip about this broker's subscriptions.
func (n *Node) GetSummary() Summary {
	return Summary{StorageID: n.meta.GetStorageId(), Version: n.interest.SummaryVersion(), Encoded: n.interest.MarshalSummaryForGossip()}
}

// UpdateMember applies what gossip says about another broker.
func (n *Node) UpdateMember(now monotonic.Time, member Member) {
	isUnknownAndGone := !member.IsAlive && member.Address == "" && n.sessions.Find(member.Name) == nil
	if n.state == stateClosed || member.Name == n.router.Name() || isUnknownAndGone {
		return
	}
	peer := n.findOrAddPeer(now, member.Name)
	peer.HandleGossip(now, member.PeerInfo, member.Summary.StorageID, member.IsAlive)
	if peer.StorageID() == member.Summary.StorageID { // versions from another data directory cannot be compared
		peer.HandleGossipedSummary(member.Summary.Version, member.Summary.Encoded)
	}
}

func (n *Node) findOrAddPeer(now monotonic.Time, name string) *interest.Peer {
	if s := n.sessions.Find(name); s != nil {
		return n.interest.GetPeer(s)
	}
	peer := n.interest.AddPeer(now, n.sessions.AddPeer(now, name))
	n.dispatcher.AddPeer(peer)
	n.subscribers.AddPeer(peer)
	return peer
}

// ListPeers returns the addresses of the peers that are not forgotten, as gossip last gave them.
func (n *Node) ListPeers() []session.PeerInfo { return n.sessions.ListPeers() }

// DescribeMembers returns the state and backlog of the peers that are not forgotten, sorted by name.
func (n *Node) DescribeMembers(now monotonic.Time) []*pb.Member {
	return n.sessions.DescribeMembers(now)
}

// ForgetMember deletes the events for an unreachable peer, returns their number, and queues no more until it returns.
func (n *Node) ForgetMember(now monotonic.Time, name string) (droppedCount uint64, err error) {
	switch s := n.sessions.Find(name); {
	case n.state == stateClosed:
		return 0, brokererr.ErrStopping
	case name == n.router.Name() || s != nil && s.IsReachable():
		return 0, fmt.Errorf("%w: broker %q is alive; stop it before forgetting it", brokererr.ErrConflict, name)
	case s == nil || s.IsForgotten():
		return 0, fmt.Errorf("broker %q is %w among this one's members; list them to see their names", name, brokererr.ErrNotFound)
	default:
		return n.forgetPeer(now, n.interest.GetPeer(s)), nil
	}
}

func (n *Node) forgetPeer(now monotonic.Time, peer *interest.Peer) (droppedCount uint64) {
	droppedCount = peer.Forget(now)
	peer.RefreshUnfilteredTypes()
	n.cache.ForgetPeer(peer)
	return droppedCount
}

// SendMessage queues a message for a peer, and reports false if that is not reachable. The message is lost if either broker restarts first.
func (n *Node) SendMessage(peerName string, message *peerpb.Message) bool {
	s := n.sessions.Find(peerName)
	if n.state == stateClosed || s == nil || !s.IsReachable() {
		return false
	}
	s.QueueControl(&peerpb.Control{Body: &peerpb.Control_Message{Message: message}})
	return true
}
