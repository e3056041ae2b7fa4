package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/match"
)

func init() {
	registerSection(section{name: "fuzzy", title: "Fuzzy matching", run: func(_ *runEnv, w io.Writer, outputDirectory string) error {
		for _, experiment := range []func() ([]*chart, error){measureModesBySubscriptionCount, measureModesBySegmentSize, measureCutLoss} {
			charts, err := experiment()
			for _, c := range charts {
				err = errors.Join(err, c.writeReport(w, outputDirectory))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}})
}

// The paper samples each subscription bound from a normal distribution, and publishes an event whose values are the
// means.
var paperMeans, paperDeviations = paperPoint{500, 1000, 1500}, paperPoint{100, 300, 500}

func generatePaperSubscriptions(subscriptionCount int) []paperPoint {
	random, subs := rand.New(rand.NewPCG(3, 3)), make([]paperPoint, subscriptionCount)
	for i := range subs {
		for attribute := range subs[i] {
			subs[i][attribute] = paperMeans[attribute] + paperDeviations[attribute]*random.NormFloat64()
		}
	}
	return subs
}

// modeCosts holds the microseconds per match, insert and delete, and the bytes per subscription, in that order.
type modeCosts [4]float64

// measureMode inserts subscriptionCount subscriptions into index, matches, and deletes a third of them or as many as
// it can in 0.3 s. The matches must equal those of a linear scan, both before and after the deletes.
func measureMode(index boundIndex, subscriptionCount int) (modeCosts, error) {
	subs, removedCount := generatePaperSubscriptions(subscriptionCount), 0
	var found []int32
	verify := func() error {
		var expected []int32
		for id := removedCount; id < subscriptionCount; id++ {
			if s := subs[id]; s[0] >= paperMeans[0] && s[1] >= paperMeans[1] && s[2] >= paperMeans[2] {
				expected = append(expected, int32(id))
			}
		}
		if actual := slices.Sorted(slices.Values(index.match(nil, paperMeans))); !slices.Equal(actual, expected) {
			return fmt.Errorf("%T returned %d subscriptions that differ from the %d of a linear scan", index, len(actual), len(expected))
		}
		return nil
	}
	var insertNanos float64
	bytes := measureHeapGrowth(func() {
		insertNanos = measureNanosPerOp(subscriptionCount, func() {
			for id, s := range subs {
				index.insert(int32(id), s)
			}
		})
	})
	err := verify()
	matchNanos := make([]float64, 501)
	for i := range matchNanos {
		matchNanos[i] = measureNanosPerOp(1, func() { found = index.match(found[:0], paperMeans) })
	}
	start := time.Now()
	for ; removedCount < subscriptionCount/3 && (removedCount%16 != 15 || time.Since(start) < 300*time.Millisecond); removedCount++ {
		index.remove(int32(removedCount), subs[removedCount])
	}
	removeNanos := float64(time.Since(start)) / float64(removedCount)
	costs := modeCosts{computeQuantile(matchNanos, 0.5) / 1e3, insertNanos / 1e3, removeNanos / 1e3, bytes / float64(subscriptionCount)}
	return costs, errors.Join(err, verify())
}

// costCharts has one chart per element of modeCosts.
type costCharts []*chart

func newCostCharts(prefix, xLabel string, xs ...float64) (charts costCharts) {
	for _, c := range [][2]string{{"Match", "µs"}, {"Insert", "µs"}, {"Delete", "µs"}, {"Memory", "bytes a subscription"}} {
		charts = append(charts, &chart{fileName: prefix + strings.ToLower(c[0]), title: c[0], xLabel: xLabel, yLabel: c[1], logX: true, logY: true, xs: xs})
	}
	return charts
}

func (charts costCharts) addMeasurement(name string, index boundIndex, subscriptionCount int) error {
	costs, err := measureMode(index, subscriptionCount)
	for i, c := range charts {
		c.addValue(name, costs[i])
	}
	return err
}

func measureModesBySubscriptionCount() (_ []*chart, err error) {
	charts := newCostCharts("fuzzy-", "subscriptions", 1000, 2000, 4000, 8000, 16000, 32000)
	for _, x := range charts[0].xs {
		subscriptionCount := int(x)
		err = errors.Join(err, charts.addMeasurement("sorted", new(sortedMode), subscriptionCount))
		if subscriptionCount <= 4000 { // its memory is quadratic, and exceeds 100 MB at 4,000
			err = errors.Join(err, charts.addMeasurement("full coverage", newFullMode(), subscriptionCount))
		}
		err = errors.Join(err, charts.addMeasurement("segmented, N = 1,000", &segmentedMode{segmentSize: 1000}, subscriptionCount))
		err = errors.Join(err, charts.addMeasurement("Fieldcast", newSubindexMode(), subscriptionCount))
	}
	return charts, err
}

func measureModesBySegmentSize() (_ []*chart, err error) {
	charts := newCostCharts("fuzzy-segment-", "segment size", 8, 32, 128, 512, 2048)
	for _, size := range charts[0].xs {
		for _, subscriptionCount := range []int{4000, 16000} {
			name := formatNumber(float64(subscriptionCount)) + " subscriptions"
			err = errors.Join(err, charts.addMeasurement(name, &segmentedMode{segmentSize: int(size)}, subscriptionCount))
		}
	}
	return charts, err
}

// measureCutLoss measures the matches lost to a cut: the minimum term score below which the index excludes a
// subscription. It compares Fieldcast's derived cuts and the paper's fixed cut with scoring every subscription. Each
// bound has a linear tolerance of one standard deviation.
func measureCutLoss() ([]*chart, error) {
	thresholds := []float64{0.5, 0.6, 0.7, 0.8, 0.9}
	lost := &chart{fileName: "fuzzy-lost", title: "Matches lost", xLabel: "threshold", yLabel: "%", xs: thresholds}
	scored := &chart{fileName: "fuzzy-scored", title: "Subscriptions scored", xLabel: "threshold", yLabel: "%", xs: thresholds}
	subs, weights := generatePaperSubscriptions(20_000), paperPoint{0.54, 0.30, 0.16}
	e := event.Event{Shape: event.ShapeOf("paper", paperAttributeNames...)}
	for _, mean := range paperMeans {
		e.Values = append(e.Values, event.Number(mean))
	}
	pattern, err := match.ParsePattern("paper")
	if err != nil {
		return nil, err
	}
	for _, threshold := range thresholds {
		matches := 0
		for _, cut := range []struct{ name, floor string }{{"derived cuts", ""}, {"cut at 0.3", " min 0.3"}} {
			table := match.NewTable[int]()
			for id, s := range subs {
				terms := make([]string, len(s))
				for attribute, bound := range s {
					terms[attribute] = fmt.Sprintf("%s <= %v ~%v weight %v%s",
						paperAttributeNames[attribute], bound, paperDeviations[attribute], weights[attribute], cut.floor)
				}
				f, err := fuzzy.Compile(strings.Join(terms, " and "), fuzzy.Options{Threshold: threshold})
				if err != nil {
					return nil, err
				}
				if _, matched := f.Score(&e); matched && cut.floor == "" {
					matches++
				}
				table.Add(pattern, f, id)
			}
			m := table.NewMatcher()
			m.Match(0, &e)
			lost.addValue(cut.name, 100*float64(matches-len(m.FinishBatch()))/float64(matches))
			scored.addValue(cut.name, 100*float64(m.GetAndResetCandidateCount())/float64(len(subs)))
		}
		scored.addValue("true matches", 100*float64(matches)/float64(len(subs)))
	}
	return []*chart{lost, scored}, nil
}
