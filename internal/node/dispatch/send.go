package dispatch

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

const (
	// maxTreeDelay is how long a batch waits for the subscriptions of some members of its tree, so that all get it together.
	maxTreeDelay = time.Second
	// maxTreeBytesInFlight limits what trees send to one member regardless of its window. Beyond it, the member is sent its own copies.
	maxTreeBytesInFlight = 8 << 20
)

// SendEvents sends from the peers' outboxes as much as their windows allow, highest priority first.
// It skips a priority at which none of the active sessions has anything to send.
func (d *Dispatcher) SendEvents(now monotonic.Time, active []*session.Session) {
	for priority := event.Priorities - 1; priority >= 0; priority-- {
		if slices.ContainsFunc(active, func(s *session.Session) bool { return hasSendableEvents(s, priority) }) {
			d.sendPriority(now, priority)
		}
		for _, s := range active {
			s.ReleaseSkipped(priority)
		}
	}
}

// hasSendableEvents reports whether a reachable peer has unsent events at a priority, and none of a higher priority that are being read from disk.
func hasSendableEvents(s *session.Session, priority int) bool {
	if !s.IsReachable() || !s.Outbox().HasUnsent(priority) {
		return false
	}
	for higher := priority + 1; higher < event.Priorities; higher++ {
		if s.Outbox().IsLoading(higher) {
			return false
		}
	}
	return true
}

// sendPriority sends the oldest batch first, so that the peers which need a batch reach it together and can share a tree.
func (d *Dispatcher) sendPriority(now monotonic.Time, priority int) {
	var heads []head
	addHead := func(peer *interest.Peer) {
		if h, ok := d.findHead(now, peer, priority); ok {
			heads = append(heads, h)
		}
		peer.ReleaseSkipped(priority)
	}
	for _, peer := range d.config.Interest.Peers() {
		if hasSendableEvents(peer.Session, priority) {
			addHead(peer)
		}
	}
	for len(heads) > 0 {
		slices.SortStableFunc(heads, func(a, b head) int { return cmp.Compare(a.Batch.BaseSequence, b.Batch.BaseSequence) })
		sameBatchCount := sort.Search(len(heads), func(i int) bool { return heads[i].Batch.BaseSequence > heads[0].Batch.BaseSequence })
		groups := d.groupForSending(now, priority, heads[:sameBatchCount:sameBatchCount])
		heads = heads[sameBatchCount:]
		for _, group := range groups {
			d.sendPacket(now, priority, group)
			for _, h := range group {
				addHead(h.peer)
			}
		}
	}
}

// groupForSending divides the peers that are at one batch into groups that each get one packet: trees, and single peers.
// It omits the peers that must wait. Slow and fast peers get separate trees.
func (d *Dispatcher) groupForSending(now monotonic.Time, priority int, heads []head) (groups [][]head) {
	addSingles := func(heads ...head) {
		for _, h := range heads {
			if !h.isAwaitingSubscriptions && h.peer.CanSend(priority) {
				groups = append(groups, []head{h})
			}
		}
	}
	if len(heads) == 1 {
		addSingles(heads...)
		return groups
	}
	// The brokers of a site share its link, so they go in the same tree.
	isSlowSite := map[string]bool{}
	for _, h := range heads {
		if site := h.peer.Path().Site(); site != "" && h.peer.IsSlow() {
			isSlowSite[site] = true
		}
	}
	var fast, slow []head
	for _, h := range heads {
		switch peer := h.peer; {
		case !peer.Path().CanJoinTree(now) || peer.BytesInFlight(priority) >= getTreeLimit(peer):
			addSingles(h)
		case peer.IsSlow() || isSlowSite[peer.Path().Site()]:
			slow = append(slow, h)
		default:
			fast = append(fast, h)
		}
	}
	for _, candidates := range [][]head{fast, slow} {
		paths := make([]*mesh.Path, len(candidates))
		for i, h := range candidates {
			paths[i] = h.peer.Path()
		}
		if !d.config.Router.TreeSavesCopies(paths) {
			addSingles(candidates...)
		} else if members := selectTreeMembers(now, priority, candidates); len(members) > 0 {
			groups = append(groups, members)
		}
	}
	return groups
}

// getTreeLimit returns the bytes in flight from which a peer is excluded from trees.
func getTreeLimit(peer *interest.Peer) int {
	if peer.IsSlow() {
		return min(maxTreeBytesInFlight, 4*peer.WindowSize()+2*event.DefaultLimits.Bytes)
	}
	return maxTreeBytesInFlight
}

// selectTreeMembers returns the members of a tree that can send now, or nil. A tree sends when at least half of its
// members have space in their windows, so that neither the fastest member nor an unresponsive one sets its rate.
func selectTreeMembers(now monotonic.Time, priority int, candidates []head) []head {
	isAwaitingSubscriptions := func(h head) bool { return h.isAwaitingSubscriptions }
	if now-candidates[0].Batch.CreatedAt < maxTreeDelay && slices.ContainsFunc(candidates, isAwaitingSubscriptions) {
		return nil
	}
	members := slices.DeleteFunc(candidates, isAwaitingSubscriptions)
	openCount := 0
	for _, h := range members {
		if h.peer.CanSend(priority) {
			openCount++
		}
	}
	if 2*openCount < len(members) {
		return nil
	}
	return members
}

// sendPacket sends the next rows of one batch to a group of peers.
func (d *Dispatcher) sendPacket(now monotonic.Time, priority int, group []head) {
	lastSequence, rowSizes := planPacket(now, group)
	var members []head
	var destinations []*peerpb.Destination
	packetSize := 0
	for i, h := range group {
		h.Segment = h.Slice(0, h.CountRowsThrough(lastSequence))
		if len(h.RowIndexes) == 0 {
			continue
		}
		size := rowSizes[i]*len(h.RowIndexes) + session.EnvelopeOverhead
		destinations = append(destinations, h.peer.RecordSend(now, priority, h.Segment, size))
		members, packetSize = append(members, h), max(packetSize, size)
		d.discardSupersededSlots(h.peer, h.Segment)
	}
	if only := members[0]; len(members) == 1 {
		d.config.Router.SendTo(only.peer.Path().NextHop(), destinations[0], newEventsPacket(priority, only.Batch, only.RowIndexes, packetSize))
	} else {
		d.sendTree(priority, members, destinations, packetSize)
	}
}

// planPacket returns the sequence number at which the group's next packet ends, and each member's average row size in it.
// The packet ends as soon as any member's rows reach the smallest packet size in the group, or an expired row.
func planPacket(now monotonic.Time, group []head) (lastSequence uint64, rowSizes []int) {
	maxBytes := maxTreeBytesInFlight
	for _, h := range group {
		maxBytes, lastSequence = min(maxBytes, h.peer.MaxPacketSize()), max(lastSequence, h.LastSequence)
	}
	rowSizes = make([]int, len(group))
	for i, h := range group {
		if i > 0 && h.Batch == group[i-1].Batch && slices.Equal(h.RowIndexes, group[i-1].RowIndexes) {
			rowSizes[i] = rowSizes[i-1]
			continue
		}
		prefix, byteCount, _ := h.TakePrefix(now, maxBytes)
		rowSizes[i] = byteCount / len(prefix.RowIndexes)
		if prefix.LastSequence < h.LastSequence {
			lastSequence = min(lastSequence, prefix.LastSequence)
		}
	}
	return lastSequence, rowSizes
}

func (d *Dispatcher) sendTree(priority int, members []head, destinations []*peerpb.Destination, packetSize int) {
	// A copy of the batch that was loaded from disk may lack some rows, and then has other row indexes. The packet uses the copy with the most rows.
	batch := slices.MaxFunc(members, func(a, b head) int { return a.Batch.Rows.Len() - b.Batch.Rows.Len() }).Batch
	treeMembers, rowLists := make([]mesh.TreeMember, len(members)), make([][]uint32, len(members))
	for i, h := range members {
		rowLists[i] = h.RowIndexes
		if h.Batch.Rows.Len() != batch.Rows.Len() {
			rowLists[i] = make([]uint32, len(h.RowIndexes))
			for j, rowIndex := range h.RowIndexes {
				rowLists[i][j] = uint32(batch.CountRowsThrough(batch.Rows.All(), h.Batch.SequenceAt(rowIndex)-1))
			}
		}
		treeMembers[i] = mesh.TreeMember{Path: h.peer.Path(), Destination: destinations[i], RowIndexes: rowLists[i]}
	}
	d.config.Router.SendTree(newEventsPacket(priority, batch, mesh.MergeRows(rowLists), packetSize), treeMembers)
}

func newEventsPacket(priority int, batch *outbox.Batch, rowIndexes []uint32, size int) link.Packet {
	return link.Packet{
		Envelope: &peerpb.Envelope{Priority: uint32(priority), Body: &peerpb.Envelope_Events{Events: &peerpb.Events{
			BaseSequence: batch.BaseSequence, Publisher: batch.Publisher, Accepted: batch.AcceptedAt,
			PossibleDuplicate: batch.PossibleDuplicate, SnapshotFor: batch.SnapshotFor,
		}}},
		Rows: batch.Rows, RowIndexes: rowIndexes, Size: size,
		HasTTL: batch.HasTTL, CreatedAt: batch.CreatedAt, ExpiresAt: batch.ComputeLastExpiry(rowIndexes),
	}
}
