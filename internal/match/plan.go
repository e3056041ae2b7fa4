package match

import (
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/subindex"
)

// plan has what is needed to match events with one list of attribute names
// against one list of topics, with every name resolved.
type plan[T any] struct {
	names          []string
	matchAllGroups []*Group[T]
	views          []subindex.View[*Group[T]] // one for each topic
	readers        []axisReader               // readers[i] reads value i of the point to search for
	topics         []*topic[T]                // those whose patterns select the events' type
	probeCount     int                        // the sum of the views' lengths
	// lacksPosition means that a filter uses latitude or longitude, which this plan could not bind.
	// Position attributes are configured by type, so another type with the same names might have them.
	lacksPosition bool
}

// cachedPlan is one shape's entry in a matcher's cache. Several shapes may share the plan.
type cachedPlan[T any] struct {
	*plan[T]
	tableVersion uint64 // the version at which the plan's topics were last verified for this shape
}

// maxPlanCacheCost limits a matcher's plan cache, in units of about 50 bytes.
// Each shape costs 1, and each distinct plan costs its estimateCost.
const maxPlanCacheCost = 1 << 18

func (p *plan[T]) estimateCost() int { return 8 + len(p.names) + 2*len(p.topics) + p.probeCount }

func (p *plan[T]) isStale() bool {
	for i := range p.views {
		if p.views[i].Stale() {
			return true
		}
	}
	return false
}

// isReusableFor reports whether p, which may be nil, is also a correct plan for shape and topics.
// Where there are thousands of types, most have the same attribute names and subscribers.
func (p *plan[T]) isReusableFor(shape *event.Shape, topics []*topic[T]) bool {
	return p != nil && !p.lacksPosition && slices.Equal(topics, p.topics) && slices.Equal(shape.Names(), p.names) && !p.isStale()
}

// getPlan returns an up-to-date plan for shape, from the cache if possible.
func (m *Matcher[T]) getPlan(shape *event.Shape) cachedPlan[T] {
	p, tableVersion := m.planCache[shape.ID()], m.table.version.Load()
	hasCurrentViews := p.plan != nil && !p.isStale()
	if hasCurrentViews && p.tableVersion == tableVersion {
		return p
	}
	if m.planCache == nil || m.planCacheCost > maxPlanCacheCost {
		m.planCache, m.planCacheCost = map[uint64]cachedPlan[T]{}, 0
	}
	if p.plan == nil {
		m.planCacheCost++
	}
	var topicBuffer [8]*topic[T]
	switch topics := m.table.topics.appendMatches(topicBuffer[:0], shape.Type()); {
	case hasCurrentViews && slices.Equal(topics, p.topics): // at most the unfiltered groups have changed
	case m.lastPlan.isReusableFor(shape, topics):
		p.plan = m.lastPlan.plan
	default:
		p.plan = &plan[T]{names: shape.Names(), topics: append([]*topic[T](nil), topics...)}
		m.buildViews(p.plan, shape)
		m.planCacheCost += p.estimateCost()
	}
	p.tableVersion, p.matchAllGroups = tableVersion, p.matchAllGroups[:0]
	for _, topic := range p.topics {
		if g := topic.unfilteredGroup.Load(); g != nil {
			p.matchAllGroups = append(p.matchAllGroups, g)
		}
	}
	m.planCache[shape.ID()] = p
	return p
}

// buildViews creates p's views and readers for shape, and grows m.point to fit the readers.
func (m *Matcher[T]) buildViews(p *plan[T], shape *event.Shape) {
	foldedNames := func(yield func(string) bool) {
		for _, name := range p.names {
			if !yield(event.Fold(name)) {
				return
			}
		}
	}
	valueIndexes := map[subindex.Dim]int{}
	resolveDim := func(dim subindex.Dim) (int, bool) {
		if valueIndex, ok := valueIndexes[dim]; ok {
			return valueIndex, true
		}
		axis := convertToAxis(dim)
		binding, ok := axis.Bind(shape)
		if ok {
			valueIndexes[dim] = len(p.readers)
			p.readers = append(p.readers, axisReader{binding, axis.Kind})
		} else if dim.Derived {
			p.lacksPosition = true
		}
		return len(p.readers) - 1, ok
	}
	p.views = make([]subindex.View[*Group[T]], len(p.topics))
	for i, topic := range p.topics {
		p.views[i] = topic.index.View(foldedNames, resolveDim)
		p.probeCount += p.views[i].Len()
	}
	if len(m.point) < len(p.readers) {
		m.point = make([]subindex.Value, len(p.readers))
	}
}
