package mesh

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

func TestEachDestinationGetsItsRowsAndRelaysOnlyThoseOfItsSubtree(t *testing.T) {
	const rowCount = 40
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		rowsByIndex := [][]uint32{nil} // the origin has none
		for range 1 + random.IntN(12) {
			rows := []uint32{uint32(random.IntN(rowCount))}
			for rowIndex, density := rows[0]+1, random.Float64(); rowIndex < rowCount; rowIndex++ {
				if random.Float64() < density {
					rows = append(rows, rowIndex)
				}
			}
			rowsByIndex = append(rowsByIndex, rows)
		}
		root := link.Packet{RowIndexes: MergeRows(rowsByIndex), Envelope: &peerpb.Envelope{
			Route: []*peerpb.Destination{{Transit: true}}, Body: &peerpb.Envelope_Events{Events: new(peerpb.Events)},
		}}
		expected, subtreeRows := map[string][]uint32{}, map[string][]uint32{}
		for i := 1; i < len(rowsByIndex); i++ {
			name := fmt.Sprint(i)
			root.Route = append(root.Route, &peerpb.Destination{Broker: name, Parent: uint32(random.IntN(i)), RowBitmap: encodeRowBitmap(root.RowIndexes, rowsByIndex[i])})
			expected[name] = rowsByIndex[i]
			for ancestor := uint32(i); ancestor != 0; ancestor = root.Route[ancestor].GetParent() {
				subtreeRows[fmt.Sprint(ancestor)] = append(subtreeRows[fmt.Sprint(ancestor)], rowsByIndex[i]...)
			}
		}
		var receive func(name string, packet link.Packet)
		receive = func(name string, packet link.Packet) {
			expectedCarried := slices.Compact(slices.Sorted(slices.Values(subtreeRows[name])))
			actual := SelectRows(packet.RowIndexes, packet.Route[0])
			if !IsValid(packet) || !slices.Equal(actual, expected[name]) || !slices.Equal(packet.RowIndexes, expectedCarried) {
				t.Fatalf("seed %d: broker %s selects %v of %v, expected %v of %v", seed, name, actual, packet.RowIndexes, expected[name], expectedCarried)
			}
			delete(expected, name)
			splitByNextHop(packet, nil, receive)
		}
		splitByNextHop(root, nil, receive)
		if len(expected) > 0 {
			t.Fatalf("seed %d: no packet reached %v", seed, expected)
		}
	}
}

func TestMalformedRouteIsInvalid(t *testing.T) {
	for name, route := range map[string][]*peerpb.Destination{
		"empty":        nil,
		"own parent":   {{}, {Parent: 1}},
		"short bitmap": {{RowBitmap: []byte{1}}},
	} {
		if IsValid(link.Packet{Envelope: &peerpb.Envelope{Route: route}, RowIndexes: make([]uint32, 9)}) {
			t.Errorf("%s: IsValid = true, expected false", name)
		}
	}
}
