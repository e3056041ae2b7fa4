package match

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/subindex"
)

// Matcher matches batches of events against a table. Only one goroutine may use it
// at a time. It takes no lock, and may run concurrently with writes to the table.
type Matcher[T any] struct {
	table *Table[T]

	planCache     map[uint64]cachedPlan[T] // by shape ID
	planCacheCost int                      // see maxPlanCacheCost
	lastShape     *event.Shape
	lastPlan      cachedPlan[T] // the plan for lastShape

	searcher       subindex.Searcher[*Group[T]]
	point          []subindex.Value
	candidates     []subindex.Candidate[*Group[T]]
	prefetchSink   byte // keeps the compiler from eliminating loads that only fill the CPU cache
	matches        matchAccumulator[T]
	candidateCount int
}

// NewMatcher returns a new matcher for t. It allocates its buffers on first use.
func (t *Table[T]) NewMatcher() *Matcher[T] { return &Matcher[T]{table: t} }

// Match matches e, which must be valid, and adds its matches to the current batch
// under rowIndex. rowIndex must increase with each call within a batch.
func (m *Matcher[T]) Match(rowIndex uint32, e *event.Event) {
	if m.table.subscriptionCount.Load() == 0 {
		m.lastShape, m.lastPlan, m.planCache = nil, cachedPlan[T]{}, nil
		return
	}
	if m.lastShape != e.Shape || m.lastPlan.tableVersion != m.table.version.Load() || m.lastPlan.isStale() {
		m.lastShape, m.lastPlan = e.Shape, m.getPlan(e.Shape)
	}
	p := m.lastPlan.plan
	for _, g := range p.matchAllGroups {
		m.matches.addMatch(m.matches.getGroupIndex(g), rowIndex, 1)
	}
	if p.probeCount > 0 {
		m.matchIndexedGroups(p, rowIndex, e)
	}
}

// matchIndexedGroups searches p's views for e, and scores the candidates.
func (m *Matcher[T]) matchIndexedGroups(p *plan[T], rowIndex uint32, e *event.Event) {
	for i := range p.readers {
		p.readers[i].readValue(e, &m.point[i])
	}
	candidates := m.candidates[:0]
	for i := range p.views {
		candidates = m.searcher.Search(candidates, &p.views[i], m.point)
	}
	m.candidates = candidates
	for _, c := range candidates { // prefetch the filters, so that their cache misses overlap
		if !c.Sure {
			m.prefetchSink += c.ID.filter.Key()[0]
		}
	}
	for _, c := range candidates {
		groupIndex := m.matches.getGroupIndex(c.ID)
		if !m.matches.markCandidate(groupIndex, rowIndex) { // a duplicate, from another box of the same filter
			continue
		}
		m.candidateCount++
		if c.Sure {
			m.matches.addMatch(groupIndex, rowIndex, 1)
		} else if score, matched := c.ID.filter.Score(e); matched {
			m.matches.addMatch(groupIndex, rowIndex, score)
		}
	}
}

// FinishBatch ends the batch, and returns the hits of each group that matched, in an order
// that depends only on the table's writes and the events. The result is valid until the next
// batch starts or ends, but the caller may retain the row indexes and scores in it.
func (m *Matcher[T]) FinishBatch() []Hits[T] {
	clear(m.point) // its strings refer to the batch's memory
	m.candidates = resetBuffer(m.candidates)
	m.searcher.Release()
	hits := m.matches.finishBatch()
	for i := range hits { // prefetch the groups, which the caller reads next
		if hits[i].Group.filter != nil {
			m.prefetchSink++
		}
	}
	return hits
}

// GetAndResetCandidateCount returns the number of candidate filters that the indexes have returned since its previous call.
func (m *Matcher[T]) GetAndResetCandidateCount() int {
	count := m.candidateCount
	m.candidateCount = 0
	return count
}
