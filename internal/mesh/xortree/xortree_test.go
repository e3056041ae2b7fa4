package xortree

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func newNodes(count int) []Node {
	destinations := make([]Node, count)
	for i := range destinations {
		destinations[i].Name = fmt.Sprint("broker-", i)
	}
	return destinations
}

// measurePlan returns the shape of plan. completionTime is when the last copy arrives, if a sender
// needs one unit of time for each copy.
func measurePlan(plan []Hop) (originFanout, maxFanout, depth, completionTime int) {
	sentCounts, depths, arrivalTimes := map[int]int{}, map[int]int{}, map[int]int{}
	for i, h := range plan {
		sentCounts[h.Parent]++
		depths[i], arrivalTimes[i] = depths[h.Parent]+1, arrivalTimes[h.Parent]+sentCounts[h.Parent]
		maxFanout, depth, completionTime = max(maxFanout, sentCounts[h.Parent]), max(depth, depths[i]), max(completionTime, arrivalTimes[i])
	}
	return sentCounts[OriginIndex], maxFanout, depth, completionTime
}

func TestDefaultTreeShape(t *testing.T) {
	for n, expected := range map[int][4]int{
		0: {}, 1: {1, 1, 1, 1}, 2: {2, 2, 1, 2}, 3: {3, 3, 1, 3}, 15: {3, 3, 3, 6}, 63: {3, 3, 4, 9},
	} {
		var actual [4]int
		actual[0], actual[1], actual[2], actual[3] = measurePlan(BuildTree(Node{Name: "origin"}, newNodes(n), ScaleByFanout))
		if actual != expected {
			t.Errorf("%d destinations: origin fanout, maximum fanout, depth and completion time = %v, expected %v", n, actual, expected)
		}
	}
}

func TestLeavesAreDistributedEvenly(t *testing.T) {
	for _, c := range []struct{ destinationCount, relayCount, maxFanout, depth int }{
		{3, 1, 3, 1}, {15, 0, 15, 1}, {15, 2, 5, 2}, {15, 4, 3, 3}, {15, 14, 3, 3},
	} {
		destinations := newNodes(c.destinationCount)
		for i := c.relayCount; i < c.destinationCount; i++ {
			destinations[i].NoRelay = true
		}
		if _, maxFanout, depth, _ := measurePlan(BuildTree(Node{Name: "origin"}, destinations, ScaleByFanout)); maxFanout != c.maxFanout || depth != c.depth {
			t.Errorf("%+v: actual maxFanout = %d, depth = %d", c, maxFanout, depth)
		}
	}
}

func TestDomainSizeReceivesSortedDistances(t *testing.T) {
	checkDistances := func(_ int, distances []uint64) int {
		if !slices.IsSorted(distances) {
			t.Errorf("distances %v are not sorted", distances)
		}
		return 0
	}
	if _, _, depth, _ := measurePlan(BuildTree(Node{Name: "origin"}, newNodes(9), checkDistances)); depth != 9 {
		t.Errorf("depth with domains of size 1 = %d, expected 9", depth)
	}
}

// computeCheckedParents checks that the plan is a tree over destinations, and returns the parent of each.
func computeCheckedParents(t *testing.T, origin Node, destinations []Node) map[Node]Node {
	t.Helper()
	plan, parents := BuildTree(origin, destinations, ScaleByFanout), map[Node]Node{}
	for i, h := range plan {
		from := origin
		if h.Parent != OriginIndex {
			from = destinations[plan[h.Parent].DestinationIndex]
			if h.Parent >= i || from.NoRelay {
				t.Fatalf("hop %d has parent %d (%+v), expected an earlier hop that relays", i, h.Parent, from)
			}
		}
		parents[destinations[h.DestinationIndex]] = from
	}
	if len(plan) != len(destinations) || len(parents) != len(destinations) {
		t.Fatalf("%d hops reach %d of %d destinations", len(plan), len(parents), len(destinations))
	}
	return parents
}

func TestRandomClusters(t *testing.T) {
	for seed := range uint64(500) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			all, siteCount, noRelayProbability := newNodes(1+r.IntN(70)), 1+r.IntN(12), r.Float64()
			for i := range all {
				if site := r.IntN(siteCount); site > 0 {
					all[i].Site = fmt.Sprint("site-", site)
				}
				all[i].NoRelay = r.Float64() < noRelayProbability
			}
			origin, destinations := all[0], all[1:]
			parents := computeCheckedParents(t, origin, destinations)
			copiesEntering, hasRelay := map[string]int{}, map[string]bool{}
			for node, from := range parents {
				if node.Site != from.Site {
					copiesEntering[node.Site]++
				}
				hasRelay[node.Site] = hasRelay[node.Site] || !node.NoRelay
			}
			for site, n := range copiesEntering {
				if site != "" && (site == origin.Site || hasRelay[site] && n != 1) {
					t.Errorf("%d copies enter %s from %+v", n, site, origin)
				}
			}
			r.Shuffle(len(destinations), func(i, j int) { destinations[i], destinations[j] = destinations[j], destinations[i] })
			if !maps.Equal(parents, computeCheckedParents(t, origin, destinations)) {
				t.Error("the plan depends on the order of the destinations")
			}
		})
	}
}

func BenchmarkPlan(b *testing.B) {
	destinations := newNodes(15)
	b.ReportAllocs()
	for b.Loop() {
		BuildTree(Node{Name: "origin"}, destinations, ScaleByFanout)
	}
}
