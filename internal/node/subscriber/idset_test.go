package subscriber

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestIDSetPagesLikeASortedSlice(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 1))
		var set idSet
		var model []uint64
		for id := range uint64(400) {
			if removalRate := 0.2 + float64(id)/500; len(model) > 0 && random.Float64() < removalRate {
				i := random.IntN(len(model))
				set = set.remove(model[i])
				model = slices.Delete(model, i, i+1)
			} else {
				set, model = set.add(id+1), append(model, id+1)
			}
			afterID, limit := random.Uint64N(id+2), 1+random.IntN(20)
			first, _ := slices.BinarySearch(model, afterID+1)
			if actual, expected := set.listAfter(afterID, limit), model[first:min(first+limit, len(model))]; !slices.Equal(actual, expected) {
				t.Fatalf("seed %d: listAfter(%d, %d) = %v, expected %v", seed, afterID, limit, actual, expected)
			}
			if set.count != len(model) || len(set.entries) > 2*set.count {
				t.Fatalf("seed %d: count = %d in %d entries, expected %d in at most twice as many", seed, set.count, len(set.entries), len(model))
			}
		}
	}
}
