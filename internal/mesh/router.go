// Package mesh decides which neighbor gets each envelope, and forwards envelopes for other brokers.
//
// A peer is any other broker of the cluster, and a neighbor is a peer at the other end of a link.
// The path to a peer is either its direct link, or a link to one relay. An envelope for several peers
// follows a tree, which package xortree plans. Each envelope lists its destinations and the rows for each,
// so a relay keeps no state.
//
// The package does no I/O: a [Router] collects the packets to send, and its owner passes them to the links.
//
// Invariant: each destination in a route is sent exactly its own rows, and a relay only those of its subtree.
package mesh

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh/xortree"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// minPacketSize is the Size of a packet that does not state a larger one.
	minPacketSize = 64
	// maxRelaysPerProbe is through how many relays an unreachable peer is probed at once.
	maxRelaysPerProbe = 3
)

// Config describes this broker to its Router.
type Config struct {
	Name, Site string
	Timers     Timers
	DomainSize xortree.DomainSizeFunc
}

// Send is a packet for the link to a neighbor.
type Send struct {
	Neighbor string
	Packet   link.Packet
}

// Router holds the paths to all peers.
type Router struct {
	config Config
	paths  []*Path
	sends  []Send

	sentRowCount, relayedRowCount uint64
}

// NewRouter returns a router with no peers.
func NewRouter(config Config) *Router { return &Router{config: config} }

// Name returns this broker's name.
func (r *Router) Name() string { return r.config.Name }

// Timers returns the timeouts for this broker's kind of network.
func (r *Router) Timers() Timers { return r.config.Timers }

// AddPath returns the path to a new peer, which is down.
func (r *Router) AddPath(name string) *Path {
	path := &Path{name: name, timers: &r.config.Timers}
	r.paths = append(r.paths, path)
	return path
}

// SendTo sends a packet to one destination over the link to neighbor, which is the destination itself or a relay.
func (r *Router) SendTo(neighbor string, destination *peerpb.Destination, packet link.Packet) {
	packet.Origin, packet.Route = r.config.Name, []*peerpb.Destination{destination}
	if neighbor != destination.GetBroker() {
		packet.RelayedPath = true
		packet.Route = []*peerpb.Destination{{Broker: neighbor, Transit: true}, destination}
	}
	r.emit(neighbor, packet)
}

// TreeMember is one destination of SendTree.
type TreeMember struct {
	Path        *Path
	Destination *peerpb.Destination
	RowIndexes  []uint32 // the rows of the packet that are for this member
}

// TreeSavesCopies reports whether a tree over paths sends fewer copies than one packet to each:
// there are more of them than one node's fanout, or two are at the same remote site.
func (r *Router) TreeSavesCopies(paths []*Path) bool {
	if len(paths) > xortree.Fanout {
		return true
	}
	for i, path := range paths {
		isRemoteSite := path.site != "" && path.site != r.config.Site
		if isRemoteSite && slices.ContainsFunc(paths[:i], func(other *Path) bool { return other.site == path.site }) {
			return true
		}
	}
	return false
}

// SendTree sends a packet to several peers, which relay it to each other. packet.RowIndexes must be
// the union of the members' rows.
func (r *Router) SendTree(packet link.Packet, members []TreeMember) {
	nodes := make([]xortree.Node, len(members))
	for i, member := range members {
		nodes[i] = xortree.Node{Name: member.Path.name, Site: member.Path.site, NoRelay: member.Path.declinesRelay}
	}
	packet.Origin, packet.Route = r.config.Name, []*peerpb.Destination{{Broker: r.config.Name, Transit: true}}
	for _, hop := range xortree.BuildTree(xortree.Node{Name: r.config.Name, Site: r.config.Site}, nodes, r.config.DomainSize) {
		member := members[hop.DestinationIndex]
		member.Destination.Parent = uint32(hop.Parent + 1) // the route starts with this broker
		member.Destination.RowBitmap = encodeRowBitmap(packet.RowIndexes, member.RowIndexes)
		packet.Route = append(packet.Route, member.Destination)
	}
	splitByNextHop(packet, nil, r.emit)
}

// Forward passes a received packet on to the next brokers in its route, and reports whether this broker
// is also one of its destinations. It ignores a packet that is malformed or was not meant for this broker.
func (r *Router) Forward(packet link.Packet) (isDestination bool) {
	origin := packet.GetOrigin()
	if !IsValid(packet) || packet.GetRoute()[0].GetBroker() != r.config.Name || origin == "" || origin == r.config.Name {
		return false
	}
	if len(packet.GetRoute()) > 1 {
		if packet.HasTTL {
			batch := outbox.Batch{Rows: packet.Rows, HasTTL: true, CreatedAt: packet.CreatedAt}
			packet.ExpiresAt = batch.ComputeLastExpiry(packet.RowIndexes)
		}
		splitByNextHop(packet, append(slices.Clip(packet.GetVia()), r.config.Name), func(neighbor string, child link.Packet) {
			r.relayedRowCount += uint64(len(child.RowIndexes))
			r.emit(neighbor, child)
		})
	}
	return !packet.GetRoute()[0].GetTransit()
}

// ChooseRelays returns the neighbors through which to probe target. Each attempt gets the next ones in turn.
func (r *Router) ChooseRelays(target *Path, attempt int) []*Path {
	candidates := slices.DeleteFunc(slices.Clone(r.paths), func(path *Path) bool {
		return path == target || path.state != PathDirect || path.declinesRelay
	})
	if len(candidates) <= maxRelaysPerProbe {
		return candidates
	}
	first := maxRelaysPerProbe * attempt % len(candidates)
	return slices.Concat(candidates, candidates)[first : first+maxRelaysPerProbe]
}

func (r *Router) emit(neighbor string, packet link.Packet) {
	packet.Size = max(packet.Size, minPacketSize)
	r.sentRowCount += uint64(len(packet.RowIndexes))
	r.sends = append(r.sends, Send{neighbor, packet})
}

// TakeSends appends to sends the packets that were emitted since the last call, in order.
func (r *Router) TakeSends(sends []Send) []Send {
	sends = append(sends, r.sends...)
	clear(r.sends)
	r.sends = r.sends[:0]
	return sends
}

// AddStats sets the fields of stats that count sent and relayed rows.
func (r *Router) AddStats(stats *pb.StatsResponse) {
	stats.CopiesSent, stats.Relayed = r.sentRowCount, r.relayedRowCount
}
