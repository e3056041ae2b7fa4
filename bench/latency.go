package main

import (
	"context"
	"fmt"
	"os"
	"time"
)

const (
	latencyPeriod          = time.Millisecond
	latencyEventsPerSample = 1000 // events that one system sends before the next system is sampled
	latencySampleCount     = 15   // excludes one warmup sample
)

func init() {
	for _, c := range []struct {
		name, unit string
		quantile   float64
	}{{"latency", "µs at p99", 0.99}, {"median-latency", "µs at p50", 0.5}} {
		registerComparison(comparison{name: c.name, against: "NATS, at 1,000 a second", unit: c.unit, lowerIsBetter: true,
			run: func(e *runEnv) (ours, peer float64, err error) {
				latencies, err := e.measureLatencies(startSingleBroker, startSingleNATS)
				if err != nil {
					return 0, 0, err
				}
				return computeQuantile(latencies[0], c.quantile).Seconds() * 1e6, computeQuantile(latencies[1], c.quantile).Seconds() * 1e6, nil
			}})
	}
}

// latencyProbe measures the time from each publish call to the delivery of its event.
type latencyProbe struct {
	e         *runEnv
	sender    sender
	sentCount int64
	arrivals  chan time.Time
}

func (e *runEnv) newLatencyProbe(start systemStarter) (*latencyProbe, error) {
	s, err := start(e)
	if err != nil {
		return nil, err
	}
	p := &latencyProbe{e: e, arrivals: make(chan time.Time, latencyEventsPerSample)}
	var expected int64
	if err := s.subscribe("track", nil, func(m message) {
		if actual := m.sequence(); actual != expected {
			e.fail(fmt.Errorf("subscriber received sequence %d, expected %d", actual, expected))
		}
		expected++
		p.arrivals <- time.Now()
	}); err != nil {
		return nil, err
	}
	p.sender, err = s.newSender("track")
	return p, err
}

// measureSample returns the latencies of latencyEventsPerSample events. It sends on a fixed schedule without waiting
// for deliveries (open loop), so a stall counts against every event that it delays.
func (p *latencyProbe) measureSample() ([]time.Duration, error) {
	sendTimes, start := make([]time.Time, latencyEventsPerSample), time.Now()
	for i := range sendTimes {
		time.Sleep(time.Until(start.Add(time.Duration(i) * latencyPeriod)))
		sendTimes[i] = time.Now()
		if err := p.sender.send(&getReports()[i], p.sentCount); err != nil {
			return nil, err
		}
		p.sentCount++
	}
	ctx, cancel := context.WithTimeout(p.e.ctx, progressTimeout)
	defer cancel()
	latencies := make([]time.Duration, len(sendTimes))
	for i := range latencies {
		select {
		case arrivalTime := <-p.arrivals:
			latencies[i] = arrivalTime.Sub(sendTimes[i])
		case <-ctx.Done():
			return nil, fmt.Errorf("only %d of %d events arrived", i, len(sendTimes))
		}
	}
	return latencies, nil
}

// measureLatencies returns the event latencies of each system, from interleaved samples.
func (e *runEnv) measureLatencies(starters ...systemStarter) (latencies [][]time.Duration, err error) {
	probes := make([]*latencyProbe, len(starters))
	for i, start := range starters {
		if probes[i], err = e.newLatencyProbe(start); err != nil {
			return nil, err
		}
	}
	latencies = make([][]time.Duration, len(probes))
	for sampleIndex := range 1 + latencySampleCount {
		for i, p := range probes {
			sample, err := p.measureSample()
			if err != nil {
				return nil, err
			}
			if sampleIndex > 0 {
				latencies[i] = append(latencies[i], sample...)
			}
		}
	}
	for _, d := range latencies {
		if e.verbose {
			fmt.Fprintln(os.Stderr, "p50", computeQuantile(d, 0.5), "p90", computeQuantile(d, 0.9),
				"p99", computeQuantile(d, 0.99), "p99.9", computeQuantile(d, 0.999))
		}
	}
	return latencies, nil
}
