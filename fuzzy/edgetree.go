package fuzzy

import "math/bits"

// maxLeafEdges is the maximum count of edges that are scanned linearly. A polygon with no more edges has no tree.
const maxLeafEdges = 16

// edgeTree is a bounding volume hierarchy over a polygon's edges, in binary heap layout: element 1 bounds
// the whole ring, and elements 2i and 2i+1 bound the halves of element i. Longitudes are unwrapped.
// It is only an optimization: a nil tree treats the ring as a single leaf.
type edgeTree []rect

// edgeChain is the consecutive edges from firstVertex to lastVertex, with their index in an edgeTree.
type edgeChain struct{ treeIndex, firstVertex, lastVertex int }

func (g polygon) rootChain() edgeChain { return edgeChain{1, 0, g.edgeCount()} }

func (c edgeChain) split() (edgeChain, edgeChain) {
	middle := (c.firstVertex + c.lastVertex) / 2
	return edgeChain{2 * c.treeIndex, c.firstVertex, middle}, edgeChain{2*c.treeIndex + 1, middle, c.lastVertex}
}

func (t edgeTree) hasChildren(c edgeChain) bool { return 2*c.treeIndex < len(t) }

func (g polygon) buildEdgeTree() edgeTree {
	t := make(edgeTree, 2<<bits.Len(uint((g.edgeCount()-1)/maxLeafEdges)))
	t.fillBounds(g, g.rootChain())
	return t
}

// fillBounds stores the bounds of c and its descendants in t, and returns the bounds of c.
func (t edgeTree) fillBounds(g polygon, c edgeChain) rect {
	if t.hasChildren(c) {
		a, b := c.split()
		t[c.treeIndex] = t.fillBounds(g, a).union(t.fillBounds(g, b))
		return t[c.treeIndex]
	}
	t[c.treeIndex] = newPointRect(g.vertex(c.lastVertex))
	for i := c.firstVertex; i < c.lastVertex; i++ {
		t[c.treeIndex] = t[c.treeIndex].union(newPointRect(g.vertex(i)))
	}
	return t[c.treeIndex]
}

// union returns the bounding rect of r and other. Both must have unwrapped longitudes.
func (r rect) union(other rect) rect {
	return rect{min(r.south, other.south), min(r.west, other.west), max(r.north, other.north), max(r.east, other.east)}
}
