package keytable

import (
	"math/rand/v2"
	"testing"
)

func TestTableMatchesMap(t *testing.T) {
	const keyCount = 4 * maxLeafKeys
	// The second mask gives every key the same high byte, so branch nodes nest.
	for _, mask := range []uint64{^uint64(0), 1<<56 - 1} {
		var table Table[int]
		expected := map[uint64]*int{}
		rng := rand.New(rand.NewPCG(1, mask))
		for _, setPercent := range []int{90, 50, 1} {
			for step := range 5 * keyCount {
				key := MixHash(0, rng.Uint64N(keyCount))&mask | 1
				if actual := table.Get(key); actual != expected[key] {
					t.Fatalf("mask %x: Get(%x) = %p, expected %p", mask, key, actual, expected[key])
				}
				if rng.IntN(100) < setPercent {
					expected[key] = new(step)
				} else {
					delete(expected, key)
				}
				table.Set(key, expected[key])
			}
			visitCount := 0
			table.ForEach(func(key uint64, actual *int) {
				visitCount++
				if actual != expected[key] {
					t.Fatalf("mask %x: ForEach visited key %x with value %p, expected %p", mask, key, actual, expected[key])
				}
			})
			if visitCount != len(expected) || table.Len() != len(expected) {
				t.Fatalf("mask %x: ForEach visited %d keys and Len = %d, expected %d", mask, visitCount, table.Len(), len(expected))
			}
		}
		for key := range expected {
			table.Set(key, nil)
		}
		if table.root.Load() != nil {
			t.Fatalf("mask %x: root is not nil after deleting every key", mask)
		}
	}
}
