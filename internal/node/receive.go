package node

import (
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Receive handles a packet that arrived on the link from neighbor, and that a Matcher has matched with MatchPacket.
func (n *Node) Receive(now monotonic.Time, neighbor string, matches *Matches) {
	packet := matches.Packet
	if n.state == stateClosed {
		return
	}
	if isDestination := n.router.Forward(packet); !isDestination {
		return
	}
	peer := n.findOrAddPeer(now, packet.GetOrigin())
	switch peer.Receive(now, neighbor, packet) {
	case session.ProcessHello:
		n.handleHello(now, peer, peer.ChooseReplyNeighbor(neighbor, packet), packet.GetHello())
	case session.ProcessControl:
		n.handleControl(now, peer, packet.GetControl())
	case session.ProcessData:
		n.handleData(now, peer, matches)
	}
}

func (n *Node) handleHello(now monotonic.Time, peer *interest.Peer, replyNeighbor string, hello *peerpb.Hello) {
	switch change := peer.UpdateEpoch(now, replyNeighbor, hello); change {
	case session.EpochOutdated:
		return
	case session.SessionStarted, session.PeerWiped:
		n.cache.CancelAllSnapshots(peer)
		peer.ResetForNewSession(now, change == session.PeerWiped)
		n.subscribers.ResetPeer(now, peer, change == session.PeerWiped)
	}
	if becameReachable := peer.FinishHello(now, replyNeighbor, hello); becameReachable {
		peer.RefreshUnfilteredTypes() // it may have been forgotten
		n.view.SendRequests(peer)
		n.connectedPeers = append(n.connectedPeers, peer.Name())
	}
}

func (n *Node) handleControl(now monotonic.Time, peer *interest.Peer, message *peerpb.Control) {
	switch body := message.GetBody().(type) {
	case *peerpb.Control_Watch:
		peer.HandleWatch(body.Watch)
	case *peerpb.Control_Changes:
		peer.HandleChanges(now, body.Changes)
		n.cache.CancelSnapshots(peer, body.Changes.GetRemoved())
		n.subscribers.HandleRemoteChanges(peer, body.Changes)
	case *peerpb.Control_Confirm:
		n.subscribers.HandleConfirm(now, peer, body.Confirm)
	case *peerpb.Control_LowWatermark:
		n.subscribers.HandleLowWatermark(peer, body.LowWatermark)
	case *peerpb.Control_Snapshot:
		n.cache.ServeSnapshot(now, peer, body.Snapshot)
	case *peerpb.Control_Notice:
		n.subscribers.HandleNotice(body.Notice)
	case *peerpb.Control_Message:
		n.messages = append(n.messages, PeerMessage{peer.Name(), body.Message})
	}
}

// handleData accepts the next packet of events or loss marker at its priority, and then those that arrived early and follow it.
func (n *Node) handleData(now monotonic.Time, peer *interest.Peer, matches *Matches) {
	priority := int(matches.Packet.GetPriority())
	for {
		if marker := matches.Packet.GetLoss(); marker != nil {
			n.acceptLoss(now, peer, priority, marker)
		} else if !n.acceptEvents(now, peer, priority, n.matcher.RematchIfStale(matches, peer.ReceivedSequence(priority))) {
			return
		}
		next, ok := peer.PopReordered(priority)
		if !ok {
			return
		}
		matches = n.matcher.MatchPacket(next, peer.ReceivedSequence(priority))
	}
}

func (n *Node) acceptLoss(now monotonic.Time, peer *interest.Peer, priority int, marker *peerpb.Loss) {
	if received := peer.ReceivedSequence(priority); marker.GetLastSequence() > received {
		needsSync := n.subscribers.HandleLoss(now, peer, priority, marker, received < marker.GetFirstSequence())
		peer.MarkReceived(priority, marker.GetLastSequence(), needsSync)
	}
}

// acceptEvents queues a packet's events for the local subscriptions. It reports false if they cannot
// be stored, in which case they are not acknowledged and the peer retransmits them.
func (n *Node) acceptEvents(now monotonic.Time, peer *interest.Peer, priority int, matches *Matches) bool {
	if len(matches.RowIndexes) == 0 {
		return true // all are duplicates
	}
	if len(n.subscribers.ListUnstorableRows(now, matches.LocalHits)) > 0 {
		return false
	}
	var needsSync bool
	if matches.IsDamaged {
		needsSync = n.subscribers.EnqueueGapForAll(now, priority, &pb.Gap{Reason: outbox.ReasonDamaged, Broker: peer.Name()})
	} else {
		needsSync = n.deliverPacket(now, matches)
	}
	peer.MarkReceived(priority, matches.OriginSequenceAt(matches.RowIndexes[len(matches.RowIndexes)-1]), needsSync)
	return true
}

func (n *Node) deliverPacket(now monotonic.Time, matches *Matches) (needsSync bool) {
	packet := matches.Packet
	txn := n.dispatcher.BeginReceive(now, packet, &matches.MatchedBatch)
	switch snapshotFor := packet.GetEvents().GetSnapshotFor(); snapshotFor {
	case 0: // live events
		// No broker sends an interest version of 0, which Deliver would take for LocalInterestVersion.
		n.subscribers.Deliver(txn, matches.LocalHits, max(packet.GetRoute()[0].GetInterestVersion(), interest.MinVersion))
	case outbox.CorrectionID:
		n.view.ApplyCorrections(txn)
	default:
		n.subscribers.DeliverSnapshot(txn, snapshotFor)
	}
	needsSync = txn.Commit()
	n.view.FinishTransaction(now)
	return needsSync
}

// HandleLinkUp records that the direct link to neighbor is established.
func (n *Node) HandleLinkUp(now monotonic.Time, neighbor string) {
	if n.state != stateClosed {
		n.sessions.HandleLinkUp(now, neighbor)
	}
}

// HandleLinkDown records that the direct link to neighbor broke, or could not be established.
func (n *Node) HandleLinkDown(now monotonic.Time, neighbor string) {
	if n.state != stateClosed {
		n.sessions.HandleLinkDown(now, neighbor)
	}
}

// HandleDropped reports to its origin a packet that a link could not send.
func (n *Node) HandleDropped(now monotonic.Time, packet link.Packet) {
	if n.state != stateClosed {
		n.sessions.ReportDropped(now, packet)
	}
}

// HandleInTransit records that a link is still sending packets of origin; see [session.Manager.ReportInTransit].
func (n *Node) HandleInTransit(now monotonic.Time, origin string, priority uint32, destinations []string) {
	if n.state != stateClosed {
		n.sessions.ReportInTransit(now, origin, priority, destinations)
	}
}
