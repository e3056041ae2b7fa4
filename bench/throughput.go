package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/client"
)

// largeSubscriberCount is the number of subscribers in the "subscribers" and "memory-subscribers" comparisons.
const largeSubscriberCount = 5000

func init() {
	oneToOne, decoded := newDefaultLoad(makeUnfilteredBoxes(1)), newDefaultLoad(makeUnfilteredBoxes(1))
	decoded.checkInterval = 1
	// Rounds are short, because delivering a full round to this many subscribers takes many seconds.
	manySubscribers := loadSpec{topic: "track", regions: makeUnfilteredBoxes(largeSubscriberCount), roundSize: 4, checkInterval: 4}
	for _, c := range []struct {
		name, against string
		load          loadSpec
		sampleCount   int
		ours, peer    systemStarter
	}{
		{"one-to-one", "NATS", oneToOne, 5, startSingleBroker, startSingleNATS},
		{"fan-out", "NATS, 1 to 16", newDefaultLoad(makeUnfilteredBoxes(16)), 5, startSingleBroker, startSingleNATS},
		{"cluster", "three NATS servers", oneToOne, 5, startBrokerCluster, startNATSCluster},
		{"plain", "Mosquitto at QoS 0", oneToOne, 5, startPlainSystem, startMosquitto},
		{"tls", "NATS with mutual TLS", oneToOne, 5, startBrokerWithTLS, startNATSWithTLS},
		{"decoded", "NATS, whose subscriber parses nothing", decoded, 5, startSingleBroker, startSingleNATS},
		{"subscribers", "NATS, 1 to 5,000", manySubscribers, 2, startSingleBroker, startSingleNATS},
	} {
		registerComparison(comparison{name: c.name, against: c.against, unit: "deliveries/s",
			run: func(e *runEnv) (ours, peer float64, err error) {
				ours, peer, err = e.compareThroughput(c.load, c.sampleCount, c.ours, c.peer)
				subscriberCount := float64(len(c.load.regions))
				return ours * subscriberCount, peer * subscriberCount, err
			}})
	}
	registerComparison(comparison{name: "filter-job", against: "NATS with its best grid of subjects", unit: "events/s",
		run: func(e *runEnv) (float64, float64, error) {
			return e.compareThroughput(newDefaultLoad(generateOnePercentBoxes(200)), 3,
				startSingleBroker, newNATSGridStarter(10), newNATSGridStarter(20), newNATSGridStarter(40))
		}})
	registerComparison(comparison{name: "publishers", against: "one publisher, against four", unit: "events/s", run: measurePublisherScaling})
	registerComparison(comparison{name: "memory-subscribers", against: "NATS, 1 to 5,000", unit: "MB at most", lowerIsBetter: true,
		run: func(e *runEnv) (ours, peer float64, err error) { return e.measurePeakMemory(manySubscribers) }})
	registerComparison(comparison{name: "memory-rest", against: "no target", unit: "MB", lowerIsBetter: true, run: measureIdleMemory})
}

// compareThroughput returns the events published per second through the first of starters, and through the fastest of
// the others.
func (e *runEnv) compareThroughput(l loadSpec, sampleCount int, starters ...systemStarter) (ours, peer float64, err error) {
	flowGroups, err := e.startAndConnectSystems(l, starters...)
	if err != nil {
		return 0, 0, err
	}
	rates, err := measureInterleaved(sampleCount, time.Second, flowGroups...)
	if err != nil {
		return 0, 0, err
	}
	return rates[0], slices.Max(rates[1:]), nil
}

// measurePublisherScaling compares four publishers with one, to show whether matching scales across cores. To make
// matching the broker's main work, it adds subscriptions to L-shaped polygons just outside the map. Their bounding
// boxes cover the map, so each is a candidate for every event, and none matches.
func measurePublisherScaling(e *runEnv) (fourPublisherRate, onePublisherRate float64, err error) {
	s, err := e.startCluster(1)
	if err != nil {
		return 0, 0, err
	}
	for i := range 100 {
		inner, outer := mapSideDegrees+1.0, mapSideDegrees+2+float64(i)/100
		polygon := fmt.Sprintf("polygon(-1 %[1]v, -1 %[2]v, %[2]v %[2]v, %[2]v -1, %[1]v -1, %[1]v %[1]v)", inner, outer)
		if err := s.subscribeWithQuery(client.Query{Pattern: "track.*", Filter: polygon}, func(m message) {
			e.fail(fmt.Errorf("event %d matched %s, expected no match", m.sequence(), polygon))
		}); err != nil {
			return 0, 0, err
		}
	}
	flows := make([]*flow, 4)
	for i := range flows {
		l := newDefaultLoad(makeUnfilteredBoxes(1))
		l.topic = fmt.Sprint("track.p", i)
		if flows[i], err = e.connectFlow(s, l); err != nil {
			return 0, 0, err
		}
	}
	rates, err := measureInterleaved(3, time.Second, flows, flows[:1])
	if err != nil {
		return 0, 0, err
	}
	return rates[0], rates[1], nil
}

// measurePeakMemory returns the peak resident megabytes of a broker and of a NATS server under l.
func (e *runEnv) measurePeakMemory(l loadSpec) (ours, peer float64, err error) {
	flowGroups, err := e.startAndConnectSystems(l, startSingleBroker, startSingleNATS)
	if err != nil {
		return 0, 0, err
	}
	var peaks [2]float64
	for i, flows := range flowGroups {
		if _, err := measureRate(stopAfterEvents(100), flows...); err != nil {
			return 0, 0, err
		}
		if _, peaks[i], err = flows[0].system.servers()[0].readResidentMegabytes(); err != nil {
			return 0, 0, err
		}
	}
	return peaks[0], peaks[1], nil
}

// measureIdleMemory returns the resident megabytes of a broker with one subscriber, 5 s after it delivered 100 events.
// It has no baseline.
func measureIdleMemory(e *runEnv) (resident, _ float64, err error) {
	e.useDefaultBuildFlags = true
	l := newDefaultLoad(makeUnfilteredBoxes(1))
	l.roundSize = 100
	flowGroups, err := e.startAndConnectSystems(l, startSingleBroker)
	if err != nil {
		return 0, 0, err
	}
	f := flowGroups[0][0]
	if _, err := f.publishRounds(stopAfterEvents(1)); err != nil {
		return 0, 0, err
	}
	time.Sleep(5 * time.Second)
	resident, _, err = f.system.servers()[0].readResidentMegabytes()
	return resident, 0, err
}
