package main

import (
	"sync"
	"time"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	stalledEventCount  = 10 * million
	stalledSampleCount = 5 // samples are long, so that few of one broker's disk writes overlap the other broker's sample
	backlogEventCount  = million
)

func init() {
	registerComparison(comparison{name: "stalled", against: "the target", unit: "% of the rate",
		run: func(e *runEnv) (float64, float64, error) {
			percent, _, err := e.measureStalledSubscriber()
			return percent, 90, err
		}})
	registerComparison(comparison{name: "memory-stalled", against: "the target", unit: "MB at most", lowerIsBetter: true,
		run: func(e *runEnv) (float64, float64, error) {
			_, peakMegabytes, err := e.measureStalledSubscriber()
			return peakMegabytes, 256, err
		}})
	registerComparison(comparison{name: "backlog-drain", against: "the target", unit: "% of live rate",
		run: func(e *runEnv) (float64, float64, error) {
			percent, _, err := e.measureBacklogRecovery()
			return percent, 50, err
		}})
	registerComparison(comparison{name: "backlog-restart", against: "the target", unit: "ms", lowerIsBetter: true,
		run: func(e *runEnv) (float64, float64, error) {
			_, restartTime, err := e.measureBacklogRecovery()
			return restartTime.Seconds() * 1e3, 2000, err
		}})
}

// measureLiveRate returns the events per second of a warmed-up broker with one publisher and one subscriber.
func (e *runEnv) measureLiveRate() (float64, error) {
	flowGroups, err := e.startAndConnectSystems(newDefaultLoad(makeUnfilteredBoxes(1)), startSingleBroker)
	if err != nil {
		return 0, err
	}
	rates, err := measureInterleaved(3, time.Second, flowGroups...)
	if err != nil {
		return 0, err
	}
	return rates[0], nil
}

// measureStalledSubscriber runs a broker with one active subscriber and one that has stopped reading. It returns the
// active subscriber's rate as a percentage of the rate on a broker with no stalled subscriber, and the broker's peak
// resident memory. The stalled subscriber must receive every event after it resumes.
func (e *runEnv) measureStalledSubscriber() (percent, peakMegabytes float64, err error) {
	s, err := e.startNamedCluster("stalled", 1)
	if err != nil {
		return 0, 0, err
	}
	flowGroups, err := e.startAndConnectSystems(newDefaultLoad(makeUnfilteredBoxes(1)), startSingleBroker, func(*runEnv) (system, error) { return s, nil })
	if err != nil {
		return 0, 0, err
	}
	if _, err := measureInterleaved(1, time.Second, flowGroups...); err != nil {
		return 0, 0, err
	}
	f := flowGroups[1][0]
	stalledChecker, resumed := e.newDeliveryChecker(f.loadSpec, nil), make(chan struct{})
	stalledChecker.completedRounds.Store(f.publishedRounds)
	resume, waitForResume := sync.OnceFunc(func() { close(resumed) }), sync.OnceFunc(func() { <-resumed })
	defer resume()
	if err := s.subscribe(f.topic, nil, func(m message) { waitForResume(); stalledChecker.recordDelivery(m) }); err != nil {
		return 0, 0, err
	}
	var secondsPerEvent [2]float64
	for sampleIndex := range 2 * stalledSampleCount {
		perSecond, err := measureRate(stopAfterEvents(stalledEventCount/stalledSampleCount), flowGroups[sampleIndex%2]...)
		if err != nil {
			return 0, 0, err
		}
		secondsPerEvent[sampleIndex%2] += 1 / perSecond
	}
	resume()
	if err := stalledChecker.waitForRounds(f.publishedRounds); err != nil {
		return 0, 0, err
	}
	_, peakMegabytes, err = s.brokers[0].readResidentMegabytes()
	return 100 * secondsPerEvent[0] / secondsPerEvent[1], peakMegabytes, err
}

// measureBacklogRecovery fills a durable subscription, restarts the broker so that the backlog is read from disk, and
// drains it. It returns the drain rate as a percentage of the live delivery rate, and the restart time.
func (e *runEnv) measureBacklogRecovery() (percent float64, restartTime time.Duration, err error) {
	liveRate, err := e.measureLiveRate()
	if err != nil {
		return 0, 0, err
	}
	l := newDefaultLoad(nil)
	// Use a separate broker, because a restart would fail the subscriber of measureLiveRate.
	s, err := e.startNamedCluster("restarted", 1)
	if err != nil {
		return 0, 0, err
	}
	durable, err := s.createDurableSubscription(l.topic)
	if err != nil {
		return 0, 0, err
	}
	f, err := e.connectFlow(durable.system, l)
	if err != nil {
		return 0, 0, err
	}
	eventCount, err := f.publishRounds(stopAfterEvents(backlogEventCount))
	if err != nil {
		return 0, 0, err
	}
	if restartTime, err = s.measureRestart(s.brokers[0]); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	err = durable.drain(f)
	return 100 * float64(eventCount) / time.Since(start).Seconds() / liveRate, restartTime, err
}

// measureRestart restarts b, and returns the time from SIGTERM to its first response.
func (s *fieldcastSystem) measureRestart(b *brokerProcess) (time.Duration, error) {
	start := time.Now()
	b.stop()
	if err := b.start(); err != nil {
		return 0, err
	}
	c, err := s.dial(b)
	if err != nil {
		return 0, err
	}
	_, err = c.API().Stats(s.e.ctx, &pb.StatsRequest{})
	return time.Since(start), err
}
