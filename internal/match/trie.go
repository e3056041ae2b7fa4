package match

import (
	"strings"
	"sync"
	"sync/atomic"
)

// patternTrie maps patterns to values, with one edge for each token. The cost of finding
// the patterns that select a type does not depend on the number of other patterns.
// It supports one writer and concurrent lock-free readers.
type patternTrie[V any] struct {
	root  trieNode[V]
	edges sync.Map // from trieEdge[V] to the child *trieNode[V]
}

type trieEdge[V any] struct {
	parent *trieNode[V]
	token  string
}

type trieNode[V any] struct {
	value      atomic.Pointer[V]
	childCount int // accessed only by the writer
}

func (t *patternTrie[V]) getChild(n *trieNode[V], token string) *trieNode[V] {
	next, _ := t.edges.Load(trieEdge[V]{n, token})
	child, _ := next.(*trieNode[V])
	return child
}

func (t *patternTrie[V]) get(p Pattern) *V {
	n := &t.root
	for token := range strings.SplitSeq(p.text, ".") {
		if n = t.getChild(n, token); n == nil {
			return nil
		}
	}
	return n.value.Load()
}

// set sets p's value, or deletes p if value is nil.
func (t *patternTrie[V]) set(p Pattern, value *V) { t.setInSubtree(&t.root, p.text, value) }

// setInSubtree implements set for the rest of a pattern under n, and prunes nodes that become empty.
func (t *patternTrie[V]) setInSubtree(n *trieNode[V], pattern string, value *V) {
	token, rest, more := strings.Cut(pattern, ".")
	child := t.getChild(n, token)
	if child == nil {
		child = new(trieNode[V])
		t.edges.Store(trieEdge[V]{n, strings.Clone(token)}, child)
		n.childCount++
	}
	if more {
		t.setInSubtree(child, rest, value)
	} else {
		child.value.Store(value)
	}
	if child.childCount == 0 && child.value.Load() == nil {
		t.edges.Delete(trieEdge[V]{n, token})
		n.childCount--
	}
}

// appendMatches appends to dst the value of each pattern that selects eventType.
func (t *patternTrie[V]) appendMatches(dst []*V, eventType string) []*V {
	return t.appendSubtreeMatches(dst, &t.root, eventType)
}

func (t *patternTrie[V]) appendSubtreeMatches(dst []*V, n *trieNode[V], eventType string) []*V {
	token, rest, more := strings.Cut(eventType, ".")
	for _, edgeToken := range [...]string{token, "*", ">"} {
		switch child := t.getChild(n, edgeToken); {
		case child == nil:
		case more && edgeToken != ">":
			dst = t.appendSubtreeMatches(dst, child, rest)
		default:
			if value := child.value.Load(); value != nil {
				dst = append(dst, value)
			}
		}
	}
	return dst
}
