package match

import (
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

// perTypePosition declares position attributes for only one type.
type perTypePosition struct{ fuzzy.Defaults }

func (perTypePosition) Positions() []fuzzy.PositionNames {
	return []fuzzy.PositionNames{{Type: "positioned", Lat: "y", Lon: "x"}}
}

func TestPlanIsNotSharedAcrossPositionConfigurations(t *testing.T) {
	f, err := fuzzy.Compile("box(0, 0, 2, 2)", fuzzy.Options{Defaults: perTypePosition{}})
	if err != nil {
		t.Fatal(err)
	}
	table := NewTable[int]()
	table.Add(mustParsePattern(t, ">"), f, 0)
	attributes := map[string]event.Value{"x": event.Number(1), "y": event.Number(1)}
	hits := matchBatch(table.NewMatcher(), event.New("before", attributes), event.New("positioned", attributes), event.New("after", attributes))
	if len(hits) != 1 || !slices.Equal(hits[0].RowIndexes, []uint32{1}) {
		t.Fatalf("hits = %v, expected only row 1", hits)
	}
}
