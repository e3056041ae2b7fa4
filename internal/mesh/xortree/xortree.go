// Package xortree computes the relay tree along which a batch of events travels from its origin to
// its destinations.
//
// Destinations are sorted by the XOR distance between the hash of their name and the hash of the
// origin's name, and then divided into domains, which are the levels of the tree. Each node of a
// domain is the parent of a contiguous range of the next domain. A site is a group of brokers
// with fast links between them. One tree connects the sites, entering each at a gateway node, and
// one more tree per site distributes the batch within it.
//
// Invariants:
//   - Each destination appears once, after its parent.
//   - A node with NoRelay is never a parent.
//   - Exactly one copy enters each remote site, unless all its destinations have NoRelay.
//     No copy enters the origin's site.
//   - The tree does not depend on the order of the destinations.
package xortree

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Fanout is the maximum count of relay children that [ScaleByFanout] assigns to a parent within one tree.
const Fanout = 3

// OriginIndex is the Parent of a hop that receives directly from the origin.
const OriginIndex = -1

// Node is a broker. A Node with an empty Site is treated as a site of its own.
type Node struct {
	Name, Site string
	NoRelay    bool // the broker does not forward events for other brokers
}

// Hop is one edge of the tree: a destination and the node that sends to it.
type Hop struct {
	// DestinationIndex is an index into the destinations passed to [BuildTree].
	DestinationIndex int
	// Parent is the index of the hop that forwards to this one, or OriginIndex.
	Parent int
}

// DomainSizeFunc returns the size of the next domain. previousSize is the size of the previous domain, which is
// 1 for the root. distances contains the XOR distances of the remaining relays, in ascending order.
// The result is clamped to the range 1 to len(distances).
type DomainSizeFunc func(previousSize int, distances []uint64) int

// ScaleByFanout makes each domain Fanout times as large as the previous one, so that no parent is
// overloaded, regardless of the distribution of the hashes.
var ScaleByFanout DomainSizeFunc = func(previousSize int, _ []uint64) int { return previousSize * Fanout }

// rankedNode is a destination with its XOR distance from the origin.
type rankedNode struct {
	*Node
	destinationIndex int
	distance         uint64
	siteMembers      []rankedNode // for a gateway, the other destinations in its site
}

// BuildTree returns one hop for each of destinations. A parent should send to its children in the order
// of the result, in which relays precede nodes with NoRelay.
func BuildTree(origin Node, destinations []Node, domainSize DomainSizeFunc) []Hop {
	if len(destinations) == 1 {
		return []Hop{{DestinationIndex: 0, Parent: OriginIndex}}
	}
	originHash := xxhash.Sum64String(origin.Name)
	buffer := make([]rankedNode, 2*len(destinations)) // one allocation backs both slices
	interSite, withSite := buffer[:0:len(destinations)], buffer[len(destinations):len(destinations)]
	for i := range destinations {
		n := rankedNode{Node: &destinations[i], destinationIndex: i, distance: originHash ^ xxhash.Sum64String(destinations[i].Name)}
		if n.Site == "" {
			interSite = append(interSite, n)
		} else {
			withSite = append(withSite, n)
		}
	}
	slices.SortFunc(withSite, func(a, b rankedNode) int { return cmp.Or(strings.Compare(a.Site, b.Site), compareRank(a, b)) })
	var originSite []rankedNode
	for len(withSite) > 0 {
		site := withSite[:countLeading(withSite, func(n rankedNode) bool { return n.Site == withSite[0].Site })]
		withSite = withSite[len(site):]
		switch gateway := site[0]; {
		case gateway.Site == origin.Site:
			originSite = site
		case gateway.NoRelay: // relays sort first, so this site has none
			interSite = append(interSite, site...)
		default:
			gateway.siteMembers = site[1:]
			interSite = append(interSite, gateway)
		}
	}
	slices.SortFunc(interSite, compareRank)

	p := planner{domainSize: domainSize, hops: make([]Hop, 0, len(destinations)), distances: make([]uint64, len(destinations))}
	p.appendTree(OriginIndex, interSite)
	p.appendTree(OriginIndex, originSite)
	// The inter-site tree was appended first, so a gateway's index in it is also its hop index.
	for i, gateway := range interSite {
		p.appendTree(i, gateway.siteMembers)
	}
	return p.hops
}

// compareRank orders relays before nodes with NoRelay, and then by ascending distance.
func compareRank(a, b rankedNode) int {
	switch {
	case a.NoRelay == b.NoRelay:
		return cmp.Compare(a.distance, b.distance)
	case a.NoRelay:
		return 1
	}
	return -1
}

// countLeading returns the length of the longest prefix of nodes that satisfies predicate.
func countLeading(nodes []rankedNode, predicate func(rankedNode) bool) int {
	n := 0
	for n < len(nodes) && predicate(nodes[n]) {
		n++
	}
	return n
}

// planner accumulates the hops of all the trees of one plan.
type planner struct {
	domainSize DomainSizeFunc
	hops       []Hop
	distances  []uint64 // reusable buffer for the argument of domainSize
}

// appendTree appends a tree of nodes below the hop at index root. nodes must be sorted by compareRank.
func (p *planner) appendTree(root int, nodes []rankedNode) {
	start := len(p.hops)
	relayCount := countLeading(nodes, func(n rankedNode) bool { return !n.NoRelay })
	for i, n := range nodes[:relayCount] {
		p.distances[i] = n.distance
	}
	firstParent, parentCount := root, 1 // the previous domain's first hop index and size
	for assignedCount := 0; assignedCount < relayCount; {
		size := min(max(p.domainSize(parentCount, p.distances[assignedCount:relayCount]), 1), relayCount-assignedCount)
		for i, n := range nodes[assignedCount : assignedCount+size] {
			p.hops = append(p.hops, Hop{DestinationIndex: n.destinationIndex, Parent: firstParent + i*parentCount/size})
		}
		firstParent, parentCount = start+assignedCount, size
		assignedCount += size
	}
	if relayCount < len(nodes) {
		p.appendLeaves(root, start, nodes[relayCount:])
	}
}

// appendLeaves attaches leaves to the tree that consists of the hop root and p.hops[start:]. It first
// fills each parent up to Fanout children, closest to the root first, and distributes the rest evenly.
func (p *planner) appendLeaves(root, start int, leaves []rankedNode) {
	childCounts := make([]int, 1+len(p.hops)-start) // of the root, then of each hop
	for _, h := range p.hops[start:] {
		childCounts[max(0, 1+h.Parent-start)]++
	}
	for limit := Fanout; len(leaves) > 0; limit++ {
		for i := range childCounts {
			parent := start + i - 1
			if i == 0 {
				parent = root
			}
			for ; childCounts[i] < limit && len(leaves) > 0; childCounts[i]++ {
				p.hops = append(p.hops, Hop{DestinationIndex: leaves[0].destinationIndex, Parent: parent})
				leaves = leaves[1:]
			}
		}
	}
}
