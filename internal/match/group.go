package match

import (
	"slices"

	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/subindex"
)

// Group is a set of subscriptions with the same pattern and filter. The filter
// is indexed and scored once for all of them.
type Group[T any] struct {
	filter *fuzzy.Filter

	// Accessed only by the table's writer.
	inlineMember [1]T           // the member while memberList is nil; most groups never have a second
	memberList   *memberList[T] // nil until a second member is added
	topic        *topic[T]      // nil after the last member is removed
	indexHandle  subindex.Handle[*Group[T]]
}

// memberList stores the members of a group, and removes any of them in constant time.
type memberList[T any] struct {
	members []T
	// indexes is parallel to members: *indexes[i] == i. A member's Handle has the same pointer.
	indexes []*memberIndex
	// firstMemberIndex belongs to the member that was stored inline, whose Handle has no pointer.
	firstMemberIndex memberIndex
}

// memberIndex is a member's index in memberList.members, or -1 after it is removed.
type memberIndex int

// Handle identifies one subscription in a table. Handles are comparable.
type Handle[T any] struct {
	group *Group[T]
	index *memberIndex // nil for the group's first member
}

// Group returns the subscription's group.
func (h Handle[T]) Group() *Group[T] { return h.group }

// Filter returns the group's filter.
func (g *Group[T]) Filter() *fuzzy.Filter { return g.filter }

// Members returns the group's members, or nil if all have been removed. The caller must hold
// the lock that serializes writes to the table. The result is valid until the next write.
func (g *Group[T]) Members() []T {
	switch {
	case g.memberList != nil:
		return g.memberList.members
	case g.topic != nil:
		return g.inlineMember[:]
	}
	return nil
}

// addMember adds a second or later member.
func (g *Group[T]) addMember(member T) Handle[T] {
	if g.memberList == nil {
		g.memberList = &memberList[T]{members: []T{g.inlineMember[0]}}
		g.memberList.indexes = []*memberIndex{&g.memberList.firstMemberIndex}
		clear(g.inlineMember[:])
	}
	list := g.memberList
	index := new(memberIndex(len(list.members)))
	list.members, list.indexes = append(list.members, member), append(list.indexes, index)
	return Handle[T]{g, index}
}

// removeMember removes the member whose Handle has index. It returns false if that was already removed.
func (g *Group[T]) removeMember(index *memberIndex) bool {
	list := g.memberList
	if list == nil {
		clear(g.inlineMember[:])
		return g.topic != nil
	}
	if index == nil {
		index = &list.firstMemberIndex
	}
	if *index < 0 {
		return false
	}
	// Overwrite the member with the last one.
	last := len(list.members) - 1
	list.members[*index], list.indexes[*index] = list.members[last], list.indexes[last]
	*list.indexes[last] = *index
	*index = -1
	list.members, list.indexes = slices.Delete(list.members, last, last+1), slices.Delete(list.indexes, last, last+1)
	if last <= cap(list.members)/4 { // release the unused capacity
		list.members, list.indexes = append([]T(nil), list.members...), append([]*memberIndex(nil), list.indexes...)
	}
	return true
}
