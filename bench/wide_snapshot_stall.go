package main

import (
	"context"
	"sync"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

func init() {
	registerComparison(comparison{
		name: "snapshot-stall", against: "the same with no snapshot", unit: "ms", lowerIsBetter: true, runsOnlyByName: true, run: measureSnapshotStall,
	})
}

// measureSnapshotStall returns the maximum publish latency at either of two brokers while the second reads a snapshot
// of one million keys from the first, and the maximum over an equal period with no snapshot.
func measureSnapshotStall(e *runEnv) (withSnapshot, withoutSnapshot float64, err error) {
	c, err := e.startScalingCluster("stall", 2, "--state", "1GiB")
	if err != nil {
		return 0, 0, err
	}
	if err := c.publishEvents(million, newKeyedFiller(million)); err != nil {
		return 0, 0, err
	}
	time.Sleep(5 * time.Second) // lets the broker write the keys to disk
	q, start := scalingQuery, time.Now()
	q.Snapshot = true
	if withSnapshot, err = c.measureMaxPublishLatency(func() error { return c.subscribeAndReceive(q, million) }); err != nil {
		return 0, 0, err
	}
	withoutSnapshot, err = c.measureMaxPublishLatency(func() error {
		time.Sleep(time.Since(start))
		return nil
	})
	return withSnapshot, withoutSnapshot, err
}

// measureMaxPublishLatency publishes at the first and last brokers every millisecond while work runs, and returns the
// longest call in milliseconds.
func (c *scalingCluster) measureMaxPublishLatency(work func() error) (float64, error) {
	ctx, stop := context.WithCancel(c.e.ctx)
	var probes sync.WaitGroup
	var maxLatency [2]time.Duration
	for i, b := range []*brokerProcess{c.brokers[0], c.brokers[len(c.brokers)-1]} {
		probes.Go(func() {
			publisher, err := c.dial(b)
			for isFirst := true; err == nil && ctx.Err() == nil; isFirst = false {
				start := time.Now()
				err = publisher.Publish(c.e.ctx, event.New("probe", nil))
				if !isFirst { // the first event of a type waits for a disk write
					maxLatency[i] = max(maxLatency[i], time.Since(start))
				}
				time.Sleep(time.Millisecond)
			}
			if err != nil {
				c.e.fail(err)
			}
		})
	}
	time.Sleep(100 * time.Millisecond)
	err := work()
	stop()
	probes.Wait()
	return max(maxLatency[0], maxLatency[1]).Seconds() * 1000, err
}
