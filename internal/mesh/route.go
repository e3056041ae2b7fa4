package mesh

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// IsValid reports whether a packet's route is a tree whose row bitmaps have the right length.
func IsValid(packet link.Packet) bool {
	for i, destination := range packet.GetRoute() {
		if i > 0 && int(destination.GetParent()) >= i {
			return false
		}
		if length := len(destination.GetRowBitmap()); length != 0 && length != (len(packet.RowIndexes)+7)/8 {
			return false
		}
	}
	return len(packet.GetRoute()) > 0 && (packet.GetEvents() == nil || len(packet.RowIndexes) > 0)
}

// SelectRows returns those of a valid packet's rowIndexes that are for one of its destinations.
func SelectRows(rowIndexes []uint32, destination *peerpb.Destination) []uint32 {
	bitmap := destination.GetRowBitmap()
	if len(bitmap) == 0 {
		return rowIndexes
	}
	var selected []uint32
	for i, rowIndex := range rowIndexes {
		if bitmap[i/8]&(1<<(i%8)) != 0 {
			selected = append(selected, rowIndex)
		}
	}
	return selected
}

// encodeRowBitmap is the inverse of SelectRows. selected must be a subset of rowIndexes.
func encodeRowBitmap(rowIndexes, selected []uint32) []byte {
	if len(selected) == len(rowIndexes) {
		return nil
	}
	bitmap := make([]byte, (len(rowIndexes)+7)/8)
	for i, rowIndex := range rowIndexes {
		if len(selected) > 0 && selected[0] == rowIndex {
			bitmap[i/8] |= 1 << (i % 8)
			selected = selected[1:]
		}
	}
	return bitmap
}

// MergeRows returns the ascending union of one or more ascending lists of row indexes. The result may be one of the lists.
func MergeRows(lists [][]uint32) []uint32 {
	union := slices.MaxFunc(lists, func(a, b []uint32) int { return len(a) - len(b) })
	for _, list := range lists {
		if len(list) == 0 || slices.Equal(list, union) {
			continue
		}
		merged, i := make([]uint32, 0, len(union)+len(list)), 0
		for _, rowIndex := range list {
			for ; i < len(union) && union[i] <= rowIndex; i++ {
				if union[i] < rowIndex {
					merged = append(merged, union[i])
				}
			}
			merged = append(merged, rowIndex)
		}
		union = append(merged, union[i:]...)
	}
	return union
}

// ListDestinations returns the brokers that a packet is for, without those that only forward it.
func ListDestinations(packet link.Packet) []string {
	var names []string
	for _, destination := range packet.GetRoute() {
		if !destination.GetTransit() {
			names = append(names, destination.GetBroker())
		}
	}
	return names
}

// splitByNextHop yields one packet for each child of the route's root, with only the destinations and
// rows of that child's subtree. The new packets list via as their forwarders.
func splitByNextHop(packet link.Packet, via []string, yield func(neighbor string, child link.Packet)) {
	route := packet.GetRoute()
	var subtrees [][]*peerpb.Destination
	subtreeOf, indexInSubtree := make([]int, len(route)), make([]uint32, len(route))
	for i := 1; i < len(route); i++ {
		destination, parent := route[i], route[i].GetParent()
		subtree := subtreeOf[parent]
		if parent == 0 {
			subtree, subtrees = len(subtrees), append(subtrees, nil)
		}
		subtreeOf[i], indexInSubtree[i] = subtree, uint32(len(subtrees[subtree]))
		subtrees[subtree] = append(subtrees[subtree], &peerpb.Destination{
			Broker: destination.GetBroker(), Parent: indexInSubtree[parent], Transit: destination.GetTransit(),
			Session: destination.GetSession(), PreviousSequence: destination.GetPreviousSequence(),
			InterestVersion: destination.GetInterestVersion(), RowBitmap: destination.GetRowBitmap(),
		})
	}
	for _, subtree := range subtrees {
		child := packet
		child.Envelope = &peerpb.Envelope{
			Origin: packet.GetOrigin(), Route: subtree, Via: via, RelayedPath: packet.GetRelayedPath(),
			Priority: packet.GetPriority(), Body: packet.GetBody(),
		}
		if events := packet.GetEvents(); events != nil {
			// Each link modifies the Events message, so each packet gets its own.
			child.Body = &peerpb.Envelope_Events{Events: &peerpb.Events{
				BaseSequence: events.GetBaseSequence(), Publisher: events.GetPublisher(), Accepted: events.GetAccepted(),
				PossibleDuplicate: events.GetPossibleDuplicate(), SnapshotFor: events.GetSnapshotFor(),
			}}
			removeUnneededRows(&child)
		}
		yield(subtree[0].GetBroker(), child)
	}
}

// removeUnneededRows removes the rows that are for none of a packet's destinations, and adjusts their bitmaps.
func removeUnneededRows(packet *link.Packet) {
	selected := make([][]uint32, len(packet.Route))
	for i, destination := range packet.Route {
		if !destination.GetTransit() {
			selected[i] = SelectRows(packet.RowIndexes, destination)
		}
	}
	needed := MergeRows(selected)
	if len(needed) == len(packet.RowIndexes) {
		return
	}
	for i, destination := range packet.Route {
		if !destination.GetTransit() {
			destination.RowBitmap = encodeRowBitmap(needed, selected[i])
		}
	}
	packet.Size = packet.Size*len(needed)/len(packet.RowIndexes) + 1
	packet.RowIndexes = needed
}
