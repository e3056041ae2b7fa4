package match

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/heaptest"
)

// workloads are families of filters and events. Filter i matches event i, and few other filters do.
var workloads = []struct {
	name          string
	formatFilter  func(i int) string
	newAttributes func(i int) map[string]event.Value
}{
	{"prefix", func(i int) string {
		return fmt.Sprintf(`s starts with "https://example.org/a/long/common/path/%d/"`, i)
	},
		func(i int) map[string]event.Value {
			return newTextAttributes("https://example.org/a/long/common/path/%d/x", i)
		}},
	{"substring", func(i int) string { return fmt.Sprintf(`s contains "unit %d,"`, i) },
		func(i int) map[string]event.Value {
			return newTextAttributes("contact with unit %d, unit %[1]d, over", i)
		}},
	{"long list", func(i int) string {
		var list strings.Builder
		for j := range 40 {
			fmt.Fprintf(&list, `"%d-%d", `, i, j)
		}
		return fmt.Sprintf(`s in (%s "last-%d")`, &list, i)
	}, func(i int) map[string]event.Value { return newTextAttributes("%d-7", i) }},
	{"common list", func(i int) string {
		return fmt.Sprintf("z in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11) and y in (%d, %[1]d.25, %[1]d.5)", i)
	}, newNumericAttributes},
	{"common substring", func(i int) string { return fmt.Sprintf(`s contains "contact with unit" and s contains " %d,"`, i) },
		func(i int) map[string]event.Value { return newTextAttributes("contact with unit %d, over", i) }},
	{"polygon", func(i int) string {
		return fmt.Sprintf("polygon(%v %v, %[1]v %[4]v, %[3]v %[2]v)", computeLatitude(i), computeLongitude(i), computeLatitude(i)+0.1, computeLongitude(i)+0.1)
	}, newNumericAttributes},
	{"low threshold", func(i int) string {
		return fmt.Sprintf("within(%v, %v, 1km) ~2km and x between %d and %[3]d.5 ~1 and y == %[3]d ~1", computeLatitude(i), computeLongitude(i), i)
	}, newNumericAttributes},
	{"large magnitude", func(i int) string { return fmt.Sprintf("big between %d and %[1]d.5", 1<<40+i) }, newNumericAttributes},
	{"unbounded ranges", func(i int) string { return fmt.Sprintf("x < %d or x > %d or y == %d", -i-1, 1<<30+i, i) }, newNumericAttributes},
	{"unique attribute", func(i int) string { return fmt.Sprintf("x >= 0 and a%d == 1", i) },
		func(i int) map[string]event.Value {
			return map[string]event.Value{"x": event.Integer(1), fmt.Sprint("a", i): event.Integer(1)}
		}},
}

func newTextAttributes(format string, i int) map[string]event.Value {
	return map[string]event.Value{"s": event.Text(fmt.Sprintf(format, i))}
}

func computeLatitude(i int) float64  { return float64(i%640)/4 - 80 }
func computeLongitude(i int) float64 { return float64(i/640) / 4 }

func newNumericAttributes(i int) map[string]event.Value {
	return map[string]event.Value{
		"lat": event.Number(computeLatitude(i)), "lon": event.Number(computeLongitude(i)),
		"z": event.Integer(1), "x": event.Integer(int64(i)), "y": event.Integer(int64(i)), "big": event.Integer(int64(1<<40 + i)),
	}
}

// measureMatch matches e. It returns the cost, as the number of views, probes and candidates, and the matching members.
func measureMatch(m *Matcher[int], e event.Event) (cost int, members map[int]bool) {
	members = map[int]bool{}
	for _, h := range matchBatch(m, e) {
		for _, member := range h.Group.Members() {
			members[member] = true
		}
	}
	return len(m.lastPlan.views) + m.lastPlan.probeCount + m.GetAndResetCandidateCount(), members
}

func TestNoWorkloadDegradesToLinearScan(t *testing.T) {
	const n = 2000
	for _, workload := range workloads {
		table := NewTable[int]()
		for i := range n {
			table.Add(mustParsePattern(t, "a"), mustCompileFilter(t, workload.formatFilter(i), 0.2), i)
		}
		m := table.NewMatcher()
		for i := 0; i < n; i += 37 {
			if cost, members := measureMatch(m, event.New("a", workload.newAttributes(i))); cost > 20 || !members[i] {
				t.Fatalf("%s: event %d has cost %d and matches %v, expected a cost of at most 20 and a match with filter %[2]d", workload.name, i, cost, members)
			}
		}
	}
}

func TestManyTypesAndShapes(t *testing.T) {
	const n = 5000
	table := NewTable[int]()
	for i := range n {
		table.Add(mustParsePattern(t, fmt.Sprintf([]string{"a.t%d", "*.t%d"}[i%2], i)), mustCompileFilter(t, "x == 1", 0), i)
	}
	m := table.NewMatcher()
	for i := range maxPlanCacheCost / 8 {
		e := event.New(fmt.Sprint("a.t", i%n), map[string]event.Value{"x": event.Integer(1), fmt.Sprint("a", i): event.Integer(1)})
		if cost, members := measureMatch(m, e); cost > 3 || !members[i%n] {
			t.Fatalf("event %d has cost %d and matches %v, expected a cost of at most 3 and a match with filter %d", i, cost, members, i%n)
		}
	}
	if len(m.planCache) > maxPlanCacheCost/10 {
		t.Fatalf("the plan cache has %d entries, expected at most %d", len(m.planCache), maxPlanCacheCost/10)
	}
}

func TestRemovalRestoresHeapSizeAndMatchCost(t *testing.T) {
	table, a := NewTable[int](), mustParsePattern(t, "a")
	filterFormatters := []func(int) string{workloads[0].formatFilter, workloads[5].formatFilter, workloads[7].formatFilter, func(int) string { return "has w" }}
	for i := range 100 {
		table.Add(a, mustCompileFilter(t, filterFormatters[i%len(filterFormatters)](i), 0), i)
	}
	m, e := table.NewMatcher(), event.New("a", newNumericAttributes(1))
	handles := make([]Handle[int], 100_000)
	cost, _ := measureMatch(m, e)
	heapBefore := heaptest.MeasureHeap()
	for i := range handles {
		p := a
		if i%10 == 0 {
			p = mustParsePattern(t, fmt.Sprint("b.t", i))
		}
		handles[i] = table.Add(p, mustCompileFilter(t, filterFormatters[i%len(filterFormatters)](i+100), 0), i)
	}
	measureMatch(m, e)
	peakHeap := heaptest.MeasureHeap()
	for _, h := range handles {
		table.Remove(h)
	}
	clear(handles)
	if costAfter, members := measureMatch(m, e); costAfter != cost || !members[1] {
		t.Errorf("after the removals, cost = %d and matches = %v; expected the original cost %d and a match with filter 1", costAfter, members, cost)
	}
	if retainedBytes := heaptest.MeasureHeap() - heapBefore; retainedBytes > (peakHeap-heapBefore)/200 {
		t.Errorf("%d of %d heap bytes remain after the removals, expected at most 0.5%%", retainedBytes, peakHeap-heapBefore)
	}
	runtime.KeepAlive(handles)
	runtime.KeepAlive(m)
}

func TestOnlyFinishAllocates(t *testing.T) {
	table := NewTable[int]()
	table.Add(mustParsePattern(t, ">"), mustCompileFilter(t, "", 0), 0)
	var events []event.Event
	for i := range 200 {
		workload := workloads[i%len(workloads)]
		table.Add(mustParsePattern(t, "a"), mustCompileFilter(t, workload.formatFilter(i), 0.2), i)
		events = append(events, event.New("a", workload.newAttributes(i)))
	}
	m := table.NewMatcher()
	if allocations := testing.AllocsPerRun(5, func() { matchBatch(m, events...) }); allocations > 2 {
		t.Fatalf("%v allocations for a batch, expected at most 2", allocations)
	}
}

func BenchmarkMatch(b *testing.B) {
	runBenchmark := func(name string, n int, formatFilter func(int) string, newAttributes func(int) map[string]event.Value) {
		b.Run(name, func(b *testing.B) {
			table, events := NewTable[int](), make([]event.Event, 1024)
			for i := range n {
				table.Add(mustParsePattern(b, "a"), mustCompileFilter(b, formatFilter(i), 0.2), i)
			}
			for i := range events {
				events[i] = event.New("a", newAttributes(i*7919%max(n, 1)))
			}
			m := table.NewMatcher()
			for b.Loop() {
				matchBatch(m, events...)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(events)), "ns/event")
		})
	}
	formatEmptyFilter := func(int) string { return "" }
	runBenchmark("no subscriptions", 0, formatEmptyFilter, newNumericAttributes)
	runBenchmark("16 empty filters", 16, formatEmptyFilter, newNumericAttributes)
	runBenchmark("200 boxes", 200, func(i int) string {
		return fmt.Sprintf("box(%v, 0, %v, 1)", computeLatitude(i), computeLatitude(i)+0.25)
	}, newNumericAttributes)
	for _, workload := range workloads {
		for _, n := range []int{10_000, 100_000} {
			runBenchmark(fmt.Sprint(workload.name, "/", n), n, workload.formatFilter, workload.newAttributes)
		}
	}
}
