package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"
)

func init() {
	registerSection(section{name: "ibf", title: "Index Bloom Filter", run: func(_ *runEnv, w io.Writer, outputDirectory string) error {
		return errors.Join(reportFalsePositives(w, outputDirectory), reportQueryTime(w, outputDirectory), reportDiscovery(w, outputDirectory))
	}})
}

// The Index Bloom Filter (IBF) paper uses 200,000 topics, and inserts 1,500 into each filter.
const (
	paperTopicCount = 200_000
	paperKeyCount   = 1500
)

func generateTopicNames() []string {
	names := make([]string, paperTopicCount)
	for i := range names {
		names[i] = fmt.Sprintf("aircraft.system%03d.topic%06d", i%499, i)
	}
	return names
}

func addKeys(s keySet, keys []string) keySet {
	for _, key := range keys {
		s.Add(key)
	}
	return s
}

func countHits(s keySet, keys []string) (hits int) {
	for _, key := range keys {
		if s.Has(key) {
			hits++
		}
	}
	return hits
}

// measureFalsePositiveRate fills 10 filters of the given kind with disjoint sets of keyCount topics, and queries each
// for all other topics.
func measureFalsePositiveRate(kind filterKind, topics []string, keyCount int) (float64, error) {
	const filterCount = 10
	falsePositives := 0
	for i := range filterCount {
		members := topics[i*keyCount:][:keyCount]
		s := addKeys(kind.newFilter(keyCount), members)
		if countHits(s, members) != keyCount {
			return 0, fmt.Errorf("filter %q has a false negative among its %d keys", kind.name, keyCount)
		}
		falsePositives += countHits(s, topics) - keyCount
	}
	return float64(falsePositives) / float64(filterCount*(len(topics)-keyCount)), nil
}

func reportFalsePositives(w io.Writer, outputDirectory string) error {
	topics := generateTopicNames()
	for _, experiment := range []struct {
		chart
		kinds []filterKind
	}{
		{chart{fileName: "ibf-equal-cells", title: "False positives with 4,000 cells", xs: []float64{500, 1000, 1500, 2000}}, equalCellFilters},
		{chart{fileName: "ibf-equal-bytes", title: "False positives with 4,000 bytes", xs: []float64{1500, 2000, 3000, 4000}}, equalByteFilters},
	} {
		c := experiment.chart
		c.xLabel, c.yLabel, c.logY = "keys", "per million queries", true
		for _, keyCount := range c.xs {
			for _, kind := range experiment.kinds {
				rate, err := measureFalsePositiveRate(kind, topics, int(keyCount))
				if err != nil {
					return err
				}
				c.addValue(kind.name, rate*1e6)
			}
		}
		if err := c.writeReport(w, outputDirectory); err != nil {
			return err
		}
	}
	return nil
}

func reportQueryTime(w io.Writer, outputDirectory string) error {
	c := chart{
		fileName: "ibf-query-time", title: "Query time with 4,000 cells and 1,500 keys",
		xLabel: "% of queries that are members", yLabel: "ns", xs: []float64{5, 25, 50, 90},
	}
	topics, r := generateTopicNames(), rand.New(rand.NewPCG(1, 1))
	for _, memberPercent := range c.xs {
		queries := make([]string, 100_000) // too many for the branch predictor to learn
		for i := range queries {
			queries[i] = topics[r.IntN(paperKeyCount)]
			if r.Float64()*100 >= memberPercent {
				queries[i] = topics[paperKeyCount+r.IntN(10*paperKeyCount)]
			}
		}
		for _, kind := range equalCellFilters {
			s, minDuration := addKeys(kind.newFilter(paperKeyCount), topics[:paperKeyCount]), time.Duration(math.MaxInt64)
			for range 9 {
				start := time.Now()
				countHits(s, queries)
				minDuration = min(minDuration, time.Since(start))
			}
			c.addValue(kind.name, float64(minDuration)/float64(len(queries)))
		}
	}
	return c.writeReport(w, outputDirectory)
}
