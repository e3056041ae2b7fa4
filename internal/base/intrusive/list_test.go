package intrusive

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type element struct {
	id   int
	link Link[element]
}

func TestListMatchesSlice(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		elements := make([]element, 1+rng.IntN(8))
		for id := range elements {
			elements[id].id = id
		}
		var list List[element]
		var expected []int
		for step := range 200 {
			e := &elements[rng.IntN(len(elements))]
			expected = slices.DeleteFunc(expected, func(id int) bool { return id == e.id })
			switch rng.IntN(4) {
			case 0:
				list.Remove(&e.link)
			case 1: // remove during iteration
				for current := range list.All {
					if current == e {
						list.Remove(&e.link)
					}
				}
			default:
				list.PushBack(&e.link, e)
				expected = append(expected, e.id)
			}

			var actual []int
			for current := range list.All {
				actual = append(actual, current.id)
				if len(actual) > len(elements) {
					break // the links form a cycle
				}
			}
			if !slices.Equal(actual, expected) {
				t.Fatalf("seed %d, step %d: All yielded %v, expected %v", seed, step, actual, expected)
			}
			var expectedFront *element
			if len(expected) > 0 {
				expectedFront = &elements[expected[0]]
			}
			if actual := list.Front(); actual != expectedFront {
				t.Fatalf("seed %d, step %d: Front = %v, expected %v", seed, step, actual, expectedFront)
			}
		}
	}
}

func TestAllContinuesAfterRemovalAndStopsAtBreak(t *testing.T) {
	var list List[element]
	for id := range 4 {
		e := &element{id: id}
		list.PushBack(&e.link, e)
	}
	for e := range list.All {
		list.Remove(&e.link)
		if e.id == 2 {
			break
		}
	}
	if front := list.Front(); front == nil || front.id != 3 {
		t.Fatalf("Front = %v, expected element 3", front)
	}
}
