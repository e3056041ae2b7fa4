package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// maxRoundsInFlight is the flow control window for every system. A publisher is at most this many rounds ahead of
	// its slowest subscriber, so no broker needs to drop events.
	maxRoundsInFlight = 16
	// progressTimeout is the maximum time for a subscriber to complete its next round.
	progressTimeout = 30 * time.Second
)

// loadSpec describes one publisher and its subscribers.
type loadSpec struct {
	topic         string
	regions       []*boundingBox // one per subscriber
	roundSize     int            // events per round, at most maxRoundSize
	checkInterval int            // a subscriber verifies the sequence of every Nth delivery, and of the last in each round
}

// newDefaultLoad returns a load whose subscribers count every delivery but decode only 1 in 64, because the baselines'
// subscribers do not parse their payloads.
func newDefaultLoad(regions []*boundingBox) loadSpec {
	return loadSpec{topic: "track", regions: regions, roundSize: maxRoundSize, checkInterval: 64}
}

// deliveryChecker verifies one subscriber's deliveries. The number of deliveries so far determines the next sequence
// number, so a missing or duplicate delivery fails the run.
type deliveryChecker struct {
	e               *runEnv
	expectedIndexes []int32 // indexes within a round of the reports that match the subscriber's region
	roundSize       int64
	checkInterval   int
	cursor          int // index in expectedIndexes of the next delivery
	uncheckedCount  int
	completedRounds atomic.Int64
	progress        chan struct{}
}

func (e *runEnv) newDeliveryChecker(l loadSpec, region *boundingBox) *deliveryChecker {
	c := &deliveryChecker{e: e, roundSize: int64(l.roundSize), checkInterval: l.checkInterval, progress: make(chan struct{}, 1)}
	for i, r := range getReports()[:l.roundSize] {
		if region.contains(r.lat, r.lon) {
			c.expectedIndexes = append(c.expectedIndexes, int32(i))
		}
	}
	return c
}

func (c *deliveryChecker) recordDelivery(m message) {
	isLastInRound := c.cursor == len(c.expectedIndexes)-1
	c.uncheckedCount++
	if isLastInRound || c.uncheckedCount == c.checkInterval {
		c.uncheckedCount = 0
		if actual, expected := m.sequence(), c.completedRounds.Load()*c.roundSize+int64(c.expectedIndexes[c.cursor]); actual != expected {
			c.e.fail(fmt.Errorf("subscriber received sequence %d, expected %d", actual, expected))
		}
	}
	c.cursor++
	if isLastInRound {
		c.cursor = 0
		c.completedRounds.Add(1)
		select {
		case c.progress <- struct{}{}:
		default:
		}
	}
}

// waitForRounds returns once the subscriber has completed roundCount rounds.
func (c *deliveryChecker) waitForRounds(roundCount int64) error {
	for c.completedRounds.Load() < roundCount {
		select {
		case <-c.progress:
		case <-c.e.ctx.Done():
			return context.Cause(c.e.ctx)
		case <-time.After(progressTimeout):
			return fmt.Errorf("subscriber completed %d of %d rounds, then made no progress for %v", c.completedRounds.Load(), roundCount, progressTimeout)
		}
	}
	return nil
}

// flow is a loadSpec connected to a system.
type flow struct {
	loadSpec
	e               *runEnv
	system          system
	sender          sender
	checkers        []*deliveryChecker
	publishedRounds int64
}

func (e *runEnv) connectFlow(s system, l loadSpec) (f *flow, err error) {
	f = &flow{loadSpec: l, e: e, system: s}
	for _, region := range l.regions {
		checker := e.newDeliveryChecker(l, region)
		f.checkers = append(f.checkers, checker)
		if err := s.subscribe(l.topic, region, checker.recordDelivery); err != nil {
			return nil, err
		}
	}
	f.sender, err = s.newSender(l.topic)
	return f, err
}

// stopCondition reports whether to stop publishing after eventCount events.
type stopCondition func(eventCount int64) bool

func stopAfterDuration(d time.Duration) stopCondition {
	end := time.Now().Add(d)
	return func(int64) bool { return time.Now().After(end) }
}

func stopAfterEvents(n int64) stopCondition {
	return func(eventCount int64) bool { return eventCount >= n }
}

// publishRounds sends at least one whole round, and continues until shouldStop is true. It returns the number of
// events once every subscriber has received them.
func (f *flow) publishRounds(shouldStop stopCondition) (eventCount int64, err error) {
	round := getReports()[:f.roundSize]
	for ; eventCount == 0 || !shouldStop(eventCount); eventCount += int64(f.roundSize) {
		if err := f.waitForRounds(f.publishedRounds - maxRoundsInFlight + 1); err != nil {
			return 0, err
		}
		baseSequence := f.publishedRounds * int64(f.roundSize)
		for i := range round {
			if err := f.sender.send(&round[i], baseSequence+int64(i)); err != nil {
				return 0, err
			}
		}
		if err := f.sender.endRound(); err != nil {
			return 0, err
		}
		f.publishedRounds++
	}
	return eventCount, f.waitForRounds(f.publishedRounds)
}

func (f *flow) waitForRounds(roundCount int64) error {
	for _, c := range f.checkers {
		if err := c.waitForRounds(roundCount); err != nil {
			return err
		}
	}
	return nil
}

// measureRate runs flows, which must share one system, concurrently. It returns the events published per second, timed
// up to the last delivery.
func measureRate(shouldStop stopCondition, flows ...*flow) (float64, error) {
	first, self := flows[0], &process{pid: os.Getpid()}
	serverCPU, generatorCPU := readCPUTime(first.system.servers()...), readCPUTime(self)
	var eventCount atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for _, f := range flows {
		group.Go(func() error {
			published, err := f.publishRounds(shouldStop)
			eventCount.Add(published)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	published := float64(eventCount.Load())
	perSecond := published / time.Since(start).Seconds()
	if first.e.verbose {
		fmt.Fprintf(os.Stderr, "%-18T %10.0f events/s; CPU ns/event: servers %.0f, load generator %.0f\n", first.system, perSecond,
			float64(readCPUTime(first.system.servers()...)-serverCPU)/published, float64(readCPUTime(self)-generatorCPU)/published)
	}
	return perSecond, nil
}

// measureInterleaved returns the median rate of each of flowGroups, over sampleCount samples of sampleDuration.
// Samples alternate between the groups, so that drift in machine speed affects all equally. A shorter warmup sample
// comes first.
func measureInterleaved(sampleCount int, sampleDuration time.Duration, flowGroups ...[]*flow) ([]float64, error) {
	for _, flows := range flowGroups {
		if _, err := measureRate(stopAfterDuration(sampleDuration/3), flows...); err != nil {
			return nil, err
		}
	}
	rates := make([][]float64, len(flowGroups))
	for range sampleCount {
		for i, flows := range flowGroups {
			r, err := measureRate(stopAfterDuration(sampleDuration), flows...)
			if err != nil {
				return nil, err
			}
			rates[i] = append(rates[i], r)
		}
	}
	medians := make([]float64, len(flowGroups))
	for i := range medians {
		medians[i] = computeQuantile(rates[i], 0.5)
	}
	return medians, nil
}

// systemStarter starts a system, which runs until the run ends.
type systemStarter func(*runEnv) (system, error)

// startAndConnectSystems starts each system and connects l to it. It returns one group of one flow per system.
func (e *runEnv) startAndConnectSystems(l loadSpec, starters ...systemStarter) (flowGroups [][]*flow, err error) {
	for _, start := range starters {
		s, err := start(e)
		if err != nil {
			return nil, err
		}
		f, err := e.connectFlow(s, l)
		if err != nil {
			return nil, err
		}
		flowGroups = append(flowGroups, []*flow{f})
	}
	return flowGroups, nil
}
