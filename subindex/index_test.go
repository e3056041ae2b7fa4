package subindex

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fieldcast/fieldcast/internal/base/keytable"
)

type indexedBox struct {
	id     int
	box    Box
	exact  bool
	handle Handle[int]
}

func TestSearchMatchesLinearScan(t *testing.T) {
	for seed := range uint64(40) {
		g := newGenerator(seed)
		var x Index[int]
		var s Searcher[int]
		var live []*indexedBox
		view, nextID := newView(&x, g.names...), 0
		stepCount := []int{30, 300, 2500}[g.IntN(3)]
		for _, addPercent := range []int{95, 50, 5} {
			for range stepCount {
				if g.IntN(100) < addPercent || len(live) == 0 {
					b := &indexedBox{id: nextID, box: g.generateBox(), exact: g.IntN(4) > 0}
					x.Add(&b.handle, b.box, b.id, b.exact)
					nextID++
					live = append(live, b)
				} else {
					index := g.IntN(len(live))
					x.Remove(&live[index].handle)
					live = slices.Delete(live, index, index+1)
				}
				if g.IntN(stepCount) >= 30 {
					continue
				}
				if view.Stale() {
					view = newView(&x, g.names...)
				}
				point := g.generatePoint()
				found, foundLiveCount := searchIDs(&s, view, point), 0
				for _, b := range live {
					isSure, isFound := found[b.id]
					if contains := containsPoint(b.box, point); contains && !isFound || isSure && (!contains || !b.exact) {
						t.Fatalf("seed %d: box %v, point %v: found = %v and Sure = %v, but contains = %v and exact = %v", seed, b.box, point, isFound, isSure, contains, b.exact)
					}
					if isFound {
						foundLiveCount++
					}
				}
				if foundLiveCount != len(found) {
					t.Fatalf("seed %d: Search returned a removed box", seed)
				}
			}
		}
		for _, b := range live {
			x.Remove(&b.handle)
		}
		if x.entryCount != 0 || x.partitions.Len() != 0 || x.partitionsByName.Len() != 0 {
			t.Fatalf("seed %d: %d entries and %d partitions remain after removing every box", seed, x.entryCount, x.partitions.Len())
		}
	}
}

// The writer adds boxes in order of ID, and removes each after window more additions. From its
// counters before and after a search, a reader knows which boxes the search must and must not return.
func TestSearchConcurrentWithWrites(t *testing.T) {
	const boxCount, window = 4000, 1000
	for seed := range uint64(8) {
		g := newGenerator(seed)
		boxes := make([]indexedBox, boxCount)
		for i := range boxes {
			boxes[i].box = g.generateBox()
		}
		var x Index[int]
		var addedCount, removalsStarted, removalsFinished atomic.Int64
		var wg sync.WaitGroup
		for range 2 {
			reader := *g
			reader.Rand = rand.New(rand.NewPCG(seed, g.Uint64()))
			wg.Go(func() {
				var s Searcher[int]
				view := newView(&x, g.names...)
				for removalsFinished.Load() < boxCount-window {
					point, removedBefore, addedBefore := reader.generatePoint(), removalsFinished.Load(), addedCount.Load()
					if view.Stale() {
						view = newView(&x, g.names...)
					}
					found := searchIDs(&s, view, point)
					firstLiveID := removalsStarted.Load()
					for id, isSure := range found {
						if id < int(removedBefore) || isSure && !containsPoint(boxes[id].box, point) {
							t.Errorf("seed %d: Search returned box %d, which was removed or does not contain the point", seed, id)
							return
						}
					}
					for id := int(firstLiveID); id < int(addedBefore); id++ {
						if _, isFound := found[id]; !isFound && containsPoint(boxes[id].box, point) {
							t.Errorf("seed %d: Search omitted box %d, which contains the point", seed, id)
							return
						}
					}
				}
			})
		}
		for i := range boxes {
			x.Add(&boxes[i].handle, boxes[i].box, i, true)
			addedCount.Add(1)
			if i >= window {
				removalsStarted.Add(1)
				x.Remove(&boxes[i-window].handle)
				removalsFinished.Add(1)
			}
		}
		wg.Wait()
	}
}

// countVisitedSegments returns the number of segments under s, inclusive, that a search for point examines.
func countVisitedSegments(s *segment[int], point []float64) int {
	n := 1
	for slot, child := range s.children {
		if s.rect(slot, len(point)).contains(point) {
			n += countVisitedSegments(child, point)
		}
	}
	return n
}

func TestSearchSkipsMostSegmentsInAnyInsertionOrder(t *testing.T) {
	const gridSize = 150
	orders := map[string]func(*rand.Rand) []int{
		"random": func(rng *rand.Rand) []int { return rng.Perm(gridSize * gridSize) },
		"sorted": func(rng *rand.Rand) []int { return slices.Sorted(slices.Values(rng.Perm(gridSize * gridSize))) },
	}
	for name, generateOrder := range orders {
		rng := rand.New(rand.NewPCG(1, 2))
		var x Index[int]
		handles := make([]Handle[int], gridSize*gridSize)
		for _, i := range generateOrder(rng) {
			row, column := float64(i/gridSize), float64(i%gridSize)
			x.Add(&handles[i], Box{{Dim: Dim{Name: "a"}, Lo: row, Hi: row + 2}, {Dim: Dim{Name: "c"}, Lo: column, Hi: column + 2}}, i, true)
		}
		bucket := handles[0].first.bucket
		visitCount := 0
		for range 100 {
			visitCount += countVisitedSegments(bucket.root.Load(), []float64{rng.Float64() * gridSize, rng.Float64() * gridSize})
		}
		if visitCount > 100*12 {
			t.Errorf("%s: a search visits %d of about 500 segments, expected at most 12", name, visitCount/100)
		}
		for i := 3; i < len(handles); i++ {
			x.Remove(&handles[i])
		}
		if root := bucket.root.Load(); root.children != nil || bits.OnesCount64(root.liveSlots.Load()) != 3 || len(root.ids) > 8 {
			t.Errorf("%s: the 3 remaining boxes are not in a single leaf of at most 8 slots", name)
		}
	}
}

func TestPartitionCountIsLimited(t *testing.T) {
	const boxCount = 5000
	names := make([]string, 100)
	for i := range names {
		names[i] = "n" + string(rune('0'+i))
	}
	rng := rand.New(rand.NewPCG(3, 4))
	var x Index[int]
	for id := range boxCount {
		var box Box
		for _, index := range rng.Perm(len(names))[:3] {
			box = append(box, Constraint{Dim: Dim{Name: names[index]}, Op: Keys, Keys: []Key{{Hash: keytable.MixHash(0, rng.Uint64N(1000))}}})
		}
		x.Add(new(Handle[int]), box, id, true)
	}
	point := slices.Repeat([]Value{{Key: newTestKey(7), Present: true}}, len(names))
	view := newView(&x, names...)
	if found := new(Searcher[int]).Search(nil, view, point); view.Len()+len(found) > boxCount/10 {
		t.Fatalf("%d probes and %d candidates for %d boxes, expected at most %d in total", view.Len(), len(found), boxCount, boxCount/10)
	}
}
