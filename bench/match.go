package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/match"
)

const (
	million        = 1_000_000
	matchBatchSize = 256 // events per matcher batch
)

func init() {
	for _, size := range []struct {
		name  string
		count int
	}{{"100k", million / 10}, {"1m", million}} {
		registerComparison(comparison{
			name: "match-geo-" + size.name, against: "tidwall/rtree with a check", unit: "ns/event", lowerIsBetter: true,
			run: func(*runEnv) (float64, float64, error) { return compareMatchTime(generateGeoWorkload(size.count)) },
		})
		registerComparison(comparison{
			name: "match-equality-" + size.name, against: "nats-server's gsl trie", unit: "ns/event", lowerIsBetter: true,
			run: func(*runEnv) (float64, float64, error) { return compareMatchTime(generateEqualityWorkload(size.count)) },
		})
	}
	registerComparison(comparison{name: "match-load", against: "the target", unit: "s/million", lowerIsBetter: true, run: measureTableLoadTime})
	registerComparison(comparison{name: "match-memory", against: "the target", unit: "B/subscription", lowerIsBetter: true,
		run: func(*runEnv) (float64, float64, error) {
			return measureTableMemory(generateGeoWorkload(million).filters)
		}})
	registerComparison(comparison{name: "match-soft-memory", against: "the target", unit: "B/subscription", lowerIsBetter: true,
		run: func(*runEnv) (float64, float64, error) { return measureTableMemory(generateSoftFilters(million)) }})
	registerComparison(comparison{name: "match-churn", against: "the target", unit: "% of speed", run: measureMatchUnderChurn})
	registerComparison(comparison{name: "match-cores", against: "one matcher", unit: "events/s", run: measureMatcherScaling})
}

// loadedTable is a match.Table whose member IDs are indexes into a list of filters.
type loadedTable struct {
	*match.Table[int32]
	pattern match.Pattern
	handles []match.Handle[int32]
}

func loadTable(filters []string) (*loadedTable, error) {
	pattern, err := match.ParsePattern("track.air")
	t := &loadedTable{match.NewTable[int32](), pattern, make([]match.Handle[int32], len(filters))}
	for id := 0; id < len(filters) && err == nil; id++ {
		err = t.addFilter(id, filters[id])
	}
	return t, err
}

func (t *loadedTable) addFilter(id int, text string) error {
	f, err := fuzzy.Compile(text, fuzzy.Options{})
	if err == nil {
		t.handles[id] = t.Add(t.pattern, f, int32(id))
	}
	return err
}

// matchAll matches events in batches, as a broker does, and passes each batch's hits to handleHits.
func matchAll(m *match.Matcher[int32], events []event.Event, handleHits func([]match.Hits[int32])) {
	for i := range events {
		m.Match(uint32(i), &events[i])
		if i%matchBatchSize == matchBatchSize-1 || i == len(events)-1 {
			handleHits(m.FinishBatch())
		}
	}
}

// computeChecksum matches events, and sums computeMatchChecksum over every matching pair of subscription and event.
func (t *loadedTable) computeChecksum(events []event.Event) (sum uint64) {
	matchAll(t.NewMatcher(), events, func(hits []match.Hits[int32]) {
		for _, h := range hits {
			for _, id := range h.Group.Members() {
				for _, rowIndex := range h.RowIndexes {
					sum += computeMatchChecksum(id, int(rowIndex))
				}
			}
		}
	})
	return sum
}

// measureMatchRate returns the events per second of one matcher, measured for about 0.3 s.
func (t *loadedTable) measureMatchRate(events []event.Event) float64 {
	m, start, matchedCount := t.NewMatcher(), time.Now(), 0
	for ; time.Since(start) < 300*time.Millisecond; matchedCount += len(events) {
		matchAll(m, events, func([]match.Hits[int32]) {})
	}
	return float64(matchedCount) / time.Since(start).Seconds()
}

// measureAlternately returns the medians of measureA and measureB. It interleaves the calls, so that drift in machine
// speed affects both equally.
func measureAlternately(measureA, measureB func() float64) (float64, float64) {
	const sampleCount = 5
	var samplesA, samplesB [sampleCount]float64
	runtime.GC()
	for i := range sampleCount {
		samplesA[i], samplesB[i] = measureA(), measureB()
	}
	return computeQuantile(samplesA[:], 0.5), computeQuantile(samplesB[:], 0.5)
}

// measureNanosPerOp calls run, which performs count operations, and returns the nanoseconds per operation.
func measureNanosPerOp(count int, run func()) float64 {
	start := time.Now()
	run()
	return float64(time.Since(start)) / float64(count)
}

// measureHeapGrowth returns the bytes that build allocates and leaves reachable.
func measureHeapGrowth(build func()) float64 {
	readHeapBytes := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // sync.Pool contents survive one collection
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := readHeapBytes()
	build()
	return readHeapBytes() - before
}

// compareMatchTime returns the nanoseconds per event of match.Table and of w's baseline. It fails if their matches
// differ.
func compareMatchTime(w matchWorkload) (ours, peer float64, err error) {
	table, err := loadTable(w.filters)
	if err != nil {
		return 0, 0, err
	}
	matchBaseline, err := w.buildBaseline()
	if err != nil {
		return 0, 0, err
	}
	var ourChecksum, baselineChecksum uint64
	ours, peer = measureAlternately(func() float64 {
		return measureNanosPerOp(len(w.events), func() { ourChecksum += table.computeChecksum(w.events) })
	}, func() float64 {
		return measureNanosPerOp(len(w.events), func() {
			for rowIndex := range w.events {
				baselineChecksum += matchBaseline(rowIndex)
			}
		})
	})
	if ourChecksum != baselineChecksum || ourChecksum == 0 {
		return 0, 0, fmt.Errorf("match checksum is %d and the baseline's is %d, expected equal nonzero values", ourChecksum, baselineChecksum)
	}
	return ours, peer, nil
}

func measureTableLoadTime(*runEnv) (seconds, target float64, err error) {
	filters := generateGeoWorkload(million).filters
	runtime.GC()
	start := time.Now()
	_, err = loadTable(filters)
	return time.Since(start).Seconds(), 10, err
}

// measureTableMemory returns the heap bytes per subscription for one million filters, including the compiled filter,
// the index and the handle.
func measureTableMemory(filters []string) (bytes, target float64, err error) {
	var table *loadedTable
	bytes = measureHeapGrowth(func() { table, err = loadTable(filters) }) / million
	runtime.KeepAlive(filters)
	runtime.KeepAlive(table)
	return bytes, 500, err
}

// measureMatchUnderChurn returns the match rate while 10,000 of one million filters are replaced per second, as a
// percentage of the rate with no changes.
func measureMatchUnderChurn(e *runEnv) (percent, target float64, err error) {
	const changesPerSecond, spareFilterCount = 10_000, million / 10
	w := generateGeoWorkload(million + spareFilterCount)
	table, err := loadTable(w.filters[:million])
	if err != nil {
		return 0, 0, err
	}
	changeCount := 0
	replaceFilters := func(ctx context.Context) error {
		start, before := time.Now(), changeCount
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			for targetCount := before + int(time.Since(start).Seconds()*changesPerSecond); changeCount < targetCount; changeCount++ {
				table.Remove(table.handles[changeCount])
				if err := table.addFilter(changeCount, w.filters[million+changeCount%spareFilterCount]); err != nil {
					return err
				}
			}
		}
		if rate := float64(changeCount-before) / time.Since(start).Seconds(); rate < 0.9*changesPerSecond {
			return fmt.Errorf("writer replaced %.0f filters per second, expected %d", rate, changesPerSecond)
		}
		return nil
	}
	staticRate, churnRate := measureAlternately(func() float64 { return table.measureMatchRate(w.events) }, func() float64 {
		ctx, stop := context.WithCancel(e.ctx)
		var writer sync.WaitGroup
		writer.Go(func() { err = errors.Join(err, replaceFilters(ctx)) })
		defer writer.Wait()
		defer stop()
		return table.measureMatchRate(w.events)
	})
	return 100 * churnRate / staticRate, 80, err
}

// measureMatcherScaling returns the events per second of two concurrent matchers on one table, and of one matcher.
func measureMatcherScaling(*runEnv) (twoMatcherRate, oneMatcherRate float64, err error) {
	w := generateGeoWorkload(million / 10)
	table, err := loadTable(w.filters)
	if err != nil {
		return 0, 0, err
	}
	twoMatcherRate, oneMatcherRate = measureAlternately(func() float64 {
		secondRate := make(chan float64)
		go func() { secondRate <- table.measureMatchRate(w.events[matchEventCount/2:]) }()
		return table.measureMatchRate(w.events[:matchEventCount/2]) + <-secondRate
	}, func() float64 { return table.measureMatchRate(w.events) })
	return twoMatcherRate, oneMatcherRate, nil
}
