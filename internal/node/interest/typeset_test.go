package interest

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestTypeSetAgreesWithMatchingEveryType(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	generateName := func(tokens ...string) string {
		chosen := make([]string, 1+random.IntN(3))
		for i := range chosen {
			chosen[i] = tokens[random.IntN(len(tokens))]
		}
		return strings.Join(chosen, ".")
	}
	set, model := TypeSet{}, []string(nil)
	for range 3000 {
		eventType := generateName("a", "b", "ab")
		if i, exists := slices.BinarySearch(model, eventType); exists {
			set.remove(eventType)
			model = slices.Delete(model, i, i+1)
		} else {
			set.add(eventType)
			model = slices.Insert(model, i, eventType)
		}
		pattern := must.Get(match.ParsePattern(generateName("a", "b", "ab", "*") + []string{"", "", ".>"}[random.IntN(3)]))
		expected := slices.DeleteFunc(slices.Clone(model), func(name string) bool { return !pattern.Matches(name) })
		if actual := slices.Sorted(set.findMatches(pattern)); !slices.Equal(actual, expected) {
			t.Fatalf("findMatches(%s) = %v, expected %v", pattern, actual, expected)
		}
		if actual := set.listByRoutingKey(""); !slices.Equal(actual, model) {
			t.Fatalf("the set contains %v, expected %v", actual, model)
		}
	}
}
