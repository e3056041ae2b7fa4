package interest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// The peer looks for its own pattern in the Confirm, and would miss a gap that is listed under any other.
func TestUnparsableFilterIsConfirmedUnderItsOwnPattern(t *testing.T) {
	replicator := must.Get(Open(1, Config{Journal: journal.New("a"), Sequences: sequence.NewAllocator(2)}, memdisk.New()))
	replica := newReplica(replicator, nil, 1)
	for i := range maxAffectedTypes + 1 {
		replica.setWatch(fmt.Sprint("track.t", i), true)
	}
	replica.apply(&peerpb.Changes{Version: 1})
	added := &peerpb.Interest{Id: 2, Version: 2, Pattern: "track.*", Filter: []byte("from a newer broker")}
	if actual := replica.apply(&peerpb.Changes{Version: 2, Added: []*peerpb.Interest{added}}); !slices.Equal(actual, []string{"track.*"}) {
		t.Errorf("apply = %.100v, expected only track.*", actual)
	}
}
