package match

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

type subscription struct {
	pattern    Pattern
	filterText string
	filter     *fuzzy.Filter
	handle     Handle[*subscription]
}

func (g generator) generateSubscription(t *testing.T) *subscription {
	s := &subscription{pattern: mustParsePattern(t, g.choose("a.b", "a.b", "a.*", "*.c", ">")), filterText: g.generateFilter()}
	s.filter = mustCompileFilter(t, s.filterText, g.choose(0.05, 0.5, 0.5, 0.8, 0.8, 1))
	return s
}

func matchBatch[T any](m *Matcher[T], events ...event.Event) []Hits[T] {
	for i := range events {
		m.Match(uint32(i), &events[i])
	}
	return m.FinishBatch()
}

// verifyHits compares h, the hits of s's group, with the result of scoring every event with s's filter.
func (s *subscription) verifyHits(h Hits[*subscription], events []event.Event) error {
	hitIndex := 0
	for i := range events {
		expected, matched := s.filter.Score(&events[i])
		if !matched || !s.pattern.Matches(events[i].Type()) {
			expected = 0
		}
		actual := 0.0
		if hitIndex < len(h.RowIndexes) && h.RowIndexes[hitIndex] == uint32(i) {
			actual = 1
			if h.Scores != nil {
				actual = h.Scores[hitIndex]
			}
			hitIndex++
		}
		if actual != expected {
			return fmt.Errorf("%s where %s at threshold %v: score = %v, expected %v, for %s %v %v",
				s.pattern, s.filterText, s.filter.Threshold(), actual, expected, events[i].Type(), events[i].Shape.Names(), events[i].Values)
		}
	}
	if hitIndex != len(h.RowIndexes) {
		return fmt.Errorf("%s: row indexes %v are not ascending", s.filterText, h.RowIndexes)
	}
	return nil
}

func (g generator) generateBatch(n int) []event.Event {
	events := make([]event.Event, n)
	for i := range events {
		events[i] = g.generateEvent()
	}
	return events
}

func TestMatcherMatchesBruteForce(t *testing.T) {
	for seed := range uint64(12) {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		table := NewTable[*subscription]()
		m := table.NewMatcher()
		var live []*subscription
		for round := range 6 {
			for range []int{3, 40, 400}[seed%3] {
				s := g.generateSubscription(t)
				if len(live) > 0 && g.IntN(5) == 0 {
					*s = *g.choose(live...)
				}
				s.handle = table.Add(s.pattern, s.filter, s)
				live = append(live, s)
			}
			live = slices.DeleteFunc(live, func(s *subscription) bool {
				shouldRemove := g.IntN(8) < round
				if shouldRemove {
					table.Remove(s.handle)
					table.Remove(s.handle)
				}
				return shouldRemove
			})
			events := g.generateBatch(60)
			hits := map[*subscription]Hits[*subscription]{}
			for _, h := range matchBatch(m, events...) {
				for _, s := range h.Group.Members() {
					if _, isDuplicate := hits[s]; isDuplicate || len(h.RowIndexes) == 0 {
						t.Fatalf("seed %d: %s is in the hits twice, or with no row indexes", seed, s.filterText)
					}
					hits[s] = h
				}
			}
			for _, s := range live {
				if err := s.verifyHits(hits[s], events); err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				delete(hits, s)
			}
			if len(hits) > 0 || table.Len() != len(live) {
				t.Fatalf("seed %d: %d removed members matched; Len = %d, expected %d", seed, len(hits), table.Len(), len(live))
			}
		}
	}
}

func TestMatchersConcurrentWithWrites(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 1))}
	table, events := NewTable[*subscription](), g.generateBatch(8)
	permanent := make([]*subscription, 200)
	var addedCount atomic.Int64
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			for m, n := table.NewMatcher(), 0; n < len(permanent); {
				n = int(addedCount.Load())
				hits := map[*Group[*subscription]]Hits[*subscription]{}
				for _, h := range matchBatch(m, events...) {
					hits[h.Group] = h
				}
				for _, s := range permanent[:n] {
					if err := s.verifyHits(hits[s.handle.Group()], events); err != nil {
						t.Error(err)
						return
					}
				}
			}
		})
	}
	temporary := make([]Handle[*subscription], 100)
	for i := range permanent {
		for range 20 {
			s, index := g.generateSubscription(t), g.IntN(len(temporary))
			table.Remove(temporary[index])
			temporary[index] = table.Add(s.pattern, s.filter, s)
		}
		s := g.generateSubscription(t)
		s.handle, permanent[i] = table.Add(s.pattern, s.filter, s), s
		addedCount.Add(1)
	}
	wg.Wait()
}

func TestHitOrderIsDeterministic(t *testing.T) {
	listMatchOrder := func() (texts []string) {
		g := generator{rand.New(rand.NewPCG(2, 2))}
		table := NewTable[string]()
		for range 500 {
			s := g.generateSubscription(t)
			table.Add(s.pattern, s.filter, s.filterText)
		}
		for _, h := range matchBatch(table.NewMatcher(), g.generateBatch(20)...) {
			texts = append(texts, h.Group.Members()...)
		}
		return texts
	}
	if first := listMatchOrder(); len(first) < 100 || !slices.Equal(first, listMatchOrder()) {
		t.Fatalf("two runs returned different orders, or fewer than 100 hits (%d)", len(first))
	}
}

func TestIdenticalFiltersAreScoredOnce(t *testing.T) {
	table := NewTable[int]()
	for i := range 16 {
		table.Add(mustParsePattern(t, "a"), mustCompileFilter(t, "x > 10 ~10", 0), i)
	}
	m := table.NewMatcher()
	partialMatch := event.New("a", map[string]event.Value{"x": event.Number(9)})
	hits := matchBatch(m, partialMatch)
	if len(hits) != 1 || len(hits[0].Group.Members()) != 16 || m.GetAndResetCandidateCount() != 1 {
		t.Fatalf("hits = %v, expected one candidate group with 16 members", hits)
	}
	retained := hits[0]
	matchBatch(m, event.New("b", nil), event.New("a", map[string]event.Value{"x": event.Number(11)}))
	if !slices.Equal(retained.RowIndexes, []uint32{0}) || !slices.Equal(retained.Scores, []float64{0.9}) {
		t.Fatalf("a later batch overwrote the row indexes or scores: %v", retained)
	}
}
