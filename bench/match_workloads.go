package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server/gsl"
	"github.com/tidwall/rtree"

	"github.com/fieldcast/fieldcast/event"
)

// matchWorkload is a set of subscription filters and events, with a baseline index for the same subscriptions.
type matchWorkload struct {
	filters []string
	events  []event.Event
	// buildBaseline indexes the subscriptions, and returns a function that computes the match checksum of
	// events[rowIndex].
	buildBaseline func() (func(rowIndex int) uint64, error)
}

// matchEventCount is large enough that the index nodes visited by the events do not all fit in the CPU cache.
const matchEventCount = 1 << 15

// computeMatchChecksum returns one match's term in a sum that changes if a match is missing, duplicated or assigned to
// the wrong event.
func computeMatchChecksum(id int32, rowIndex int) uint64 { return uint64(id+1) * uint64(2*rowIndex+1) }

// generateGeoWorkload returns distinct subscriptions that each select a box with sides of 0.05 to 0.5 degrees within
// an area of 20 by 20 degrees, an altitude range 1,000 to 5,000 wide, and one of 8 kinds.
func generateGeoWorkload(subscriptionCount int) matchWorkload {
	type subscription struct {
		id        int32
		kind      int32
		low, high float64
	}
	type point struct {
		position [2]float64
		altitude float64
		kind     int32
	}
	kinds := []string{"jet", "heli", "uav", "glider", "balloon", "prop", "tanker", "airship"}
	random := rand.New(rand.NewPCG(1, 1))
	randomBetween := func(lo, hi float64) float64 { return math.Round((lo+random.Float64()*(hi-lo))*1e5) / 1e5 }
	w := matchWorkload{filters: make([]string, subscriptionCount), events: make([]event.Event, matchEventCount)}
	subs, corners := make([]subscription, subscriptionCount), make([][2][2]float64, subscriptionCount)
	for i := range subs {
		south, west, low := randomBetween(40, 60), randomBetween(0, 20), math.Round(randomBetween(0, 10000))
		north, east := randomBetween(south+0.05, south+0.5), randomBetween(west+0.05, west+0.5)
		s := subscription{int32(i), random.Int32N(8), low, low + math.Round(randomBetween(1000, 5000))}
		subs[i], corners[i] = s, [2][2]float64{{south, west}, {north, east}}
		w.filters[i] = fmt.Sprintf("box(%.5f, %.5f, %.5f, %.5f) and altitude between %.0f and %.0f and kind == %q",
			south, west, north, east, s.low, s.high, kinds[s.kind])
	}
	shape, points := event.ShapeOf("track.air", "kind", "lat", "lon", "altitude"), make([]point, matchEventCount)
	for i := range points {
		p := point{[2]float64{randomBetween(40, 60), randomBetween(0, 20)}, randomBetween(0, 12000), random.Int32N(8)}
		points[i] = p
		w.events[i] = event.Event{Shape: shape, Values: []event.Value{
			event.Text(kinds[p.kind]), event.Number(p.position[0]), event.Number(p.position[1]), event.Number(p.altitude),
		}}
	}
	w.buildBaseline = func() (func(int) uint64, error) {
		var tree rtree.RTreeG[subscription] // leaves store the other predicates, so checking them causes no cache miss
		for i, s := range subs {
			tree.Insert(corners[i][0], corners[i][1], s)
		}
		return func(rowIndex int) (sum uint64) {
			p := &points[rowIndex]
			tree.Search(p.position, p.position, func(_, _ [2]float64, s subscription) bool {
				if s.kind == p.kind && s.low <= p.altitude && p.altitude <= s.high {
					sum += computeMatchChecksum(s.id, rowIndex)
				}
				return true
			})
			return sum
		}, nil
	}
	return w
}

// generateSoftFilters returns distinct filters of three soft terms (terms with a ~ tolerance).
func generateSoftFilters(subscriptionCount int) []string {
	random, filters := rand.New(rand.NewPCG(3, 3)), make([]string, subscriptionCount)
	for i := range filters {
		low := random.IntN(10000)
		filters[i] = fmt.Sprintf("within(%.5f, %.5f, 10km) ~5km and altitude between %d and %d ~500 and speed > %d ~50",
			40+20*random.Float64(), 20*random.Float64(), low, low+2000, random.IntN(500))
	}
	return filters
}

// generateEqualityWorkload returns subscriptions that each test two or three of six attributes for equality. In the
// baseline, each attribute is one token of a NATS subject.
func generateEqualityWorkload(subscriptionCount int) matchWorkload {
	names, cardinalities := []string{"kind", "unit", "sector", "callsign", "status", "source"}, []int{8, 100, 1000, 10000, 20, 50}
	random := rand.New(rand.NewPCG(2, 2))
	randomValue := func(attribute int) string { return "v" + strconv.Itoa(random.IntN(cardinalities[attribute])) }
	w := matchWorkload{filters: make([]string, subscriptionCount), events: make([]event.Event, matchEventCount)}
	subjectPatterns := make([]string, subscriptionCount)
	for i := range subjectPatterns {
		tokens, terms := []string{"*", "*", "*", "*", "*", "*"}, []string(nil)
		for _, a := range random.Perm(len(names))[:2+random.IntN(2)] {
			tokens[a] = randomValue(a)
			terms = append(terms, fmt.Sprintf("%s == %q", names[a], tokens[a]))
		}
		subjectPatterns[i], w.filters[i] = strings.Join(tokens, "."), strings.Join(terms, " and ")
	}
	shape, subjects := event.ShapeOf("track.air", names...), make([]string, matchEventCount)
	for i := range subjects {
		tokens, values := make([]string, len(names)), make([]event.Value, len(names))
		for a := range names {
			tokens[a] = randomValue(a)
			values[a] = event.Text(tokens[a])
		}
		subjects[i], w.events[i] = strings.Join(tokens, "."), event.Event{Shape: shape, Values: values}
	}
	w.buildBaseline = func() (func(int) uint64, error) {
		trie := gsl.NewSublist[int32]()
		for id, subject := range subjectPatterns {
			if err := trie.Insert(subject, int32(id)); err != nil {
				return nil, err
			}
		}
		return func(rowIndex int) (sum uint64) {
			trie.Match(subjects[rowIndex], func(id int32) { sum += computeMatchChecksum(id, rowIndex) })
			return sum
		}, nil
	}
	return w
}
