package match

import (
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/base/keytable"
	"github.com/fieldcast/fieldcast/subindex"
)

// Table stores subscriptions. Each has a pattern, a filter and a member: the caller's value of type T
// that identifies the subscriber. One goroutine may write at a time, concurrently with any number of matchers.
type Table[T any] struct {
	topics            patternTrie[topic[T]]
	version           atomic.Uint64 // incremented when a topic or its unfilteredGroup is added or removed
	subscriptionCount atomic.Int64
}

// topic stores the subscriptions that have one pattern.
type topic[T any] struct {
	index subindex.Index[*Group[T]]
	// unfilteredGroup is a group with an empty filter, or nil. That case is common, so it bypasses the index.
	unfilteredGroup atomic.Pointer[Group[T]]

	// Accessed only by the table's writer.
	pattern        Pattern
	groupsByFilter keytable.Table[Group[T]] // by the hash of the filter's key
	groupCount     int
}

// NewTable returns an empty table.
func NewTable[T any]() *Table[T] { return new(Table[T]) }

// Len returns the number of subscriptions.
func (t *Table[T]) Len() int { return int(t.subscriptionCount.Load()) }

// Add adds a subscription. It applies to every [Matcher.Match] that starts after Add returns.
func (t *Table[T]) Add(pattern Pattern, filter *fuzzy.Filter, member T) Handle[T] {
	t.subscriptionCount.Add(1)
	topic := t.getOrAddTopic(pattern)
	filterHash := xxhash.Sum64String(filter.Key())
	existing := topic.groupsByFilter.Get(filterHash)
	if existing != nil && existing.filter.Key() == filter.Key() {
		return existing.addMember(member)
	}
	g := &Group[T]{filter: filter, topic: topic, inlineMember: [1]T{member}}
	topic.groupCount++
	if existing == nil { // after a hash collision g still matches, but later subscriptions cannot share it
		topic.groupsByFilter.Set(filterHash, g)
	}
	if filter.Empty() && topic.unfilteredGroup.CompareAndSwap(nil, g) {
		t.version.Add(1)
	} else {
		topic.addToIndex(g)
	}
	return Handle[T]{group: g}
}

func (t *Table[T]) getOrAddTopic(pattern Pattern) *topic[T] {
	if existing := t.topics.get(pattern); existing != nil {
		return existing
	}
	added := &topic[T]{pattern: pattern}
	t.topics.set(pattern, added)
	t.version.Add(1)
	return added
}

func (t *topic[T]) addToIndex(g *Group[T]) {
	var constraintBuffer [8]subindex.Constraint
	for _, box := range g.filter.Boxes() {
		t.index.Add(&g.indexHandle, appendIndexConstraints(constraintBuffer[:0], box), g, box.Exact)
	}
}

// Remove removes a subscription. It does nothing if h is zero or was already removed.
func (t *Table[T]) Remove(h Handle[T]) {
	g := h.group
	if g == nil || !g.removeMember(h.index) {
		return
	}
	t.subscriptionCount.Add(-1)
	if g.memberList != nil && len(g.memberList.members) > 0 {
		return
	}
	topic := g.topic
	g.topic, g.memberList = nil, nil
	topic.index.Remove(&g.indexHandle)
	if filterHash := xxhash.Sum64String(g.filter.Key()); topic.groupsByFilter.Get(filterHash) == g {
		topic.groupsByFilter.Set(filterHash, nil)
	}
	topic.groupCount--
	if topic.groupCount == 0 {
		t.topics.set(topic.pattern, nil)
	}
	wasUnfiltered := topic.unfilteredGroup.CompareAndSwap(g, nil)
	if wasUnfiltered || topic.groupCount == 0 {
		t.version.Add(1)
	}
}
