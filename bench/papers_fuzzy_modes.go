package main

import (
	"math"
	"slices"

	"github.com/fieldcast/fieldcast/subindex"
)

// paperPoint is an event's three values, or a subscription's three upper bounds.
type paperPoint [3]float64

// boundIndex finds the subscriptions whose bounds are all at or above an event's values. IDs are consecutive from 0.
// The paper calls each of its index structures a mode.
type boundIndex interface {
	insert(id int32, bounds paperPoint)
	remove(id int32, bounds paperPoint)
	match(dst []int32, e paperPoint) []int32
}

// voteCounter intersects the per-attribute results: a subscription matches when it has one vote from each attribute.
type voteCounter struct{ votes []uint8 }

func (v *voteCounter) addVotes(dst, ids []int32) []int32 {
	for _, id := range ids {
		v.votes[id]++
		if int(v.votes[id]) == len(paperPoint{}) {
			dst = append(dst, id)
		}
	}
	return dst
}

// sortedMode is the paper's mode (a): a sorted list of bounds per attribute, with one subscription ID per bound.
type sortedMode struct {
	voteCounter
	bounds [3][]float64
	ids    [3][]int32
}

func (m *sortedMode) insert(id int32, bounds paperPoint) {
	m.votes = append(m.votes, 0)
	for attribute, bound := range bounds {
		index, _ := slices.BinarySearch(m.bounds[attribute], bound)
		m.bounds[attribute], m.ids[attribute] = slices.Insert(m.bounds[attribute], index, bound), slices.Insert(m.ids[attribute], index, id)
	}
}

func (m *sortedMode) remove(id int32, bounds paperPoint) {
	for attribute, bound := range bounds {
		index, _ := slices.BinarySearch(m.bounds[attribute], bound)
		index += slices.Index(m.ids[attribute][index:], id)
		m.bounds[attribute], m.ids[attribute] = slices.Delete(m.bounds[attribute], index, index+1), slices.Delete(m.ids[attribute], index, index+1)
	}
}

func (m *sortedMode) match(dst []int32, e paperPoint) []int32 {
	clear(m.votes)
	for attribute, x := range e {
		index, _ := slices.BinarySearch(m.bounds[attribute], x)
		dst = m.addVotes(dst, m.ids[attribute][index:])
	}
	return dst
}

// coverageList is a sorted list of bounds. ids[i] lists every subscription whose bound is at or above bounds[i].
type coverageList struct {
	bounds []float64
	ids    [][]int32
}

func (c *coverageList) findCoveringIDs(x float64) []int32 {
	if index, _ := slices.BinarySearch(c.bounds, x); index < len(c.ids) {
		return c.ids[index]
	}
	return nil
}

func (c *coverageList) insert(id int32, bound float64) {
	index, _ := slices.BinarySearch(c.bounds, bound)
	c.ids = slices.Insert(c.ids, index, slices.Clone(c.findCoveringIDs(bound)))
	c.bounds = slices.Insert(c.bounds, index, bound)
	for i := range index + 1 {
		c.ids[i] = append(c.ids[i], id)
	}
}

// segmentedMode is the paper's mode (c): coverage lists within fixed-size segments, filled in insertion order. A
// delete only marks the subscription as deleted.
type segmentedMode struct {
	voteCounter
	segmentSize int
	segments    [][3]coverageList
	deleted     []bool
}

func (m *segmentedMode) insert(id int32, bounds paperPoint) {
	m.votes, m.deleted = append(m.votes, 0), append(m.deleted, false)
	if int(id)%m.segmentSize == 0 {
		m.segments = append(m.segments, [3]coverageList{})
	}
	for attribute, bound := range bounds {
		m.segments[len(m.segments)-1][attribute].insert(id, bound)
	}
}

func (m *segmentedMode) remove(id int32, _ paperPoint) { m.deleted[id] = true }

func (m *segmentedMode) match(dst []int32, e paperPoint) []int32 {
	clear(m.votes)
	for s := range m.segments {
		for attribute, x := range e {
			dst = m.addVotes(dst, m.segments[s][attribute].findCoveringIDs(x))
		}
	}
	return slices.DeleteFunc(dst, func(id int32) bool { return m.deleted[id] })
}

// fullMode is the paper's mode (b): a single segment, in which a delete removes the subscription from every list.
type fullMode struct{ segmentedMode }

func newFullMode() boundIndex { return &fullMode{segmentedMode{segmentSize: math.MaxInt}} }

func (m *fullMode) remove(id int32, bounds paperPoint) {
	for attribute, bound := range bounds {
		c := &m.segments[0][attribute]
		ownIndex := 0
		for i := 0; i < len(c.ids) && c.bounds[i] <= bound; i++ {
			if index := slices.Index(c.ids[i], id); index >= 0 {
				c.ids[i], ownIndex = slices.Delete(c.ids[i], index, index+1), i
			}
		}
		c.bounds, c.ids = slices.Delete(c.bounds, ownIndex, ownIndex+1), slices.Delete(c.ids, ownIndex, ownIndex+1)
	}
}

// subindexMode adapts Fieldcast's package subindex to boundIndex.
type subindexMode struct {
	index      subindex.Index[int32]
	handles    []subindex.Handle[int32]
	view       subindex.View[int32]
	searcher   subindex.Searcher[int32]
	candidates []subindex.Candidate[int32]
}

var paperAttributeNames = []string{"a", "b", "c"}

func newSubindexMode() boundIndex {
	m := new(subindexMode)
	m.refreshView()
	return m
}

func (m *subindexMode) refreshView() {
	m.view = m.index.View(slices.Values(paperAttributeNames), func(d subindex.Dim) (int, bool) { return slices.Index(paperAttributeNames, d.Name), true })
}

func (m *subindexMode) insert(id int32, bounds paperPoint) {
	box := make(subindex.Box, len(bounds))
	for attribute, bound := range bounds {
		box[attribute] = subindex.Constraint{Dim: subindex.Dim{Name: paperAttributeNames[attribute]}, Lo: math.Inf(-1), Hi: bound}
	}
	m.handles = append(m.handles, subindex.Handle[int32]{})
	m.index.Add(&m.handles[id], box, id, true)
}

func (m *subindexMode) remove(id int32, _ paperPoint) { m.index.Remove(&m.handles[id]) }

func (m *subindexMode) match(dst []int32, e paperPoint) []int32 {
	if m.view.Stale() {
		m.refreshView()
	}
	var point [3]subindex.Value
	for attribute, x := range e {
		point[attribute] = subindex.Value{Coord: x, Present: true}
	}
	m.candidates = m.searcher.Search(m.candidates[:0], &m.view, point[:])
	for _, c := range m.candidates {
		dst = append(dst, c.ID)
	}
	return dst
}
