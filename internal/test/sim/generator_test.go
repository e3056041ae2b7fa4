package sim

// This file generates random scenarios: the cluster, the workload and the faults.

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// generateScenario returns the random scenario for seed. Each feature and fault is in at most
// half of the scenarios, so that the gaps that one permits do not hide events that another loses.
func generateScenario(seed uint64) *scenario {
	s := newScenario(seed)
	s.features = features{
		keys: s.randomBool(0.5), equalTimes: seed%3 == 0, ttls: s.randomBool(0.25),
		filterUpdates: s.randomBool(0.4), smallQuotas: s.randomBool(0.25),
	}
	s.faults = faults{
		partitions: s.randomBool(0.5), crashes: s.randomBool(0.4), stops: s.randomBool(0.4), wipes: s.randomBool(0.1),
		clockSteps: s.randomBool(0.2), fullDisks: s.randomBool(0.15), reconnects: s.randomBool(0.3), pausedReaders: s.randomBool(0.4),
	}
	s.features.manyTypes = s.faults.partitions && s.randomBool(0.1)
	s.faults.forgets = s.faults.hasOutages() && s.randomBool(0.1)
	s.features.radio = s.randomBool(0.25)
	sites := s.pickRandom([]string{""}, []string{"", "north", "south"})
	for i := range 2 + s.random.IntN(s.pickRandom(2, 6)) {
		options := brokerOptions{site: s.pickRandom(sites...), noRelay: s.randomBool(0.1), joining: i > 0, scanStepBytes: s.pickRandom[int64](0, 1)}
		if s.features.smallQuotas {
			options.memoryBytes, options.diskBytes = 20_000, s.pickRandom[int64](10_000, 100_000)
		}
		s.addBroker(options).readDelay = s.pickRandom(0, 0, 20*time.Millisecond)
	}
	if s.features.radio {
		s.generateRadioTopology()
	} else {
		s.generateWiredTopology()
	}
	return s
}

// generateWiredTopology gives each direction a channel with no rate limit. The faults
// above the streams then put the most load on the end-to-end protocol.
func (s *scenario) generateWiredTopology() {
	latency := s.pickRandom(time.Millisecond, 50*time.Millisecond, 400*time.Millisecond)
	config := channelConfig{jitter: latency, lossRate: s.pickRandom(0, 0, 0, 0.02)}
	if s.randomBool(0.5) {
		// Most of the latency reorders envelopes, and not only the segments of a stream.
		config.jitter, s.envelopeJitter = latency/10, latency
	}
	s.medium.configureChannels(config)
	s.envelopeLossRate = s.pickRandom(0, 0, 0.02, 0.15)
	s.resetRate = s.pickRandom(0, 0, 0.002, 0.02)
	compress := s.randomBool(0.2)
	for _, b := range s.brokers {
		b.options.disableCompression = !compress
	}
}

// generateRadioTopology puts the brokers on one slow, lossy channel, and may give pairs a contact schedule.
// It may also connect the first two brokers by cable, and leave the first with the default timers.
func (s *scenario) generateRadioTopology() {
	s.timeScale = 3 // the ratio of the radio timeouts to the default ones
	s.medium.shareChannel(channelConfig{
		bitsPerSecond: s.pickRandom(16_000, 64_000, 256_000) * len(s.brokers),
		delay:         s.pickRandom(5*time.Millisecond, 50*time.Millisecond, 300*time.Millisecond),
		jitter:        s.pickRandom(0, 20*time.Millisecond),
		mtu:           s.pickRandom(256, 576, 1500),
		lossRate:      s.pickRandom(0, 0.02, 0.1),
	}, s.brokers...)
	s.resetRate = s.pickRandom(0, 0, 0.005)
	for _, b := range s.brokers {
		b.options.radio = true
	}
	if len(s.brokers) > 2 && s.randomBool(0.3) {
		s.medium.shareChannel(channelConfig{delay: time.Millisecond}, s.brokers[:2]...)
		s.brokers[0].options.radio = s.randomBool(0.5)
	}
	s.faults.contacts = s.randomBool(0.6)
	for i, a := range s.brokers {
		for _, b := range s.brokers[:i] {
			if s.faults.contacts && s.randomBool(0.6) {
				s.medium.setContacts(a, b, s.generateContacts()...)
			}
		}
	}
}

// generateContacts returns a random contact schedule. Its last contact begins when the workload ends, and is permanent.
func (s *scenario) generateContacts() []interval {
	maxLength := s.pickRandom(10*time.Second, 60*time.Second)
	workloadEnd := s.now + workloadDuration*s.timeScale
	var contacts []interval
	for start := s.pickRandom(0, s.randomDuration(maxLength)); start < workloadEnd; {
		end := start + s.randomDuration(maxLength)
		contacts = append(contacts, interval{start, end})
		start = end + s.randomDuration(maxLength)
	}
	return append(contacts, interval{workloadEnd, forever})
}

// The durations of a random scenario, before they are multiplied by its timeScale.
const (
	workloadDuration = 30 * time.Second
	maxFaultDuration = 14 * time.Second
	idleTimeout      = 160 * time.Second
)

// runRandomWorkload publishes and injects faults for a while, waits until the cluster is idle, and checks every subscriber.
func (s *scenario) runRandomWorkload() {
	defer s.releaseBrokers()
	s.logf("features %+v, faults %+v, %+v", s.features, s.faults, s.networkFaults)
	for _, b := range s.brokers {
		path := s.medium.getPath(s.brokers[0], b)
		s.logf("%s has options %+v; its path from b0 has %+v and contacts %v", b.name, b.options, path.channel.channelConfig, path.contacts)
	}
	s.injectingFaults = true
	for _, b := range s.brokers {
		s.schedule(s.randomDuration(2*time.Second), b.start)
	}
	for range 1 + s.random.IntN(3) {
		s.startRandomPublisher()
	}
	for range 2 + s.random.IntN(2*len(s.brokers)) {
		s.schedule(s.randomDuration(s.pickRandom(4*time.Second, 25*time.Second)*s.timeScale), s.startRandomSubscriber)
	}
	s.scheduleRepeating(4*time.Second*s.timeScale, func() bool {
		if s.injectingFaults {
			s.injectFaults()
		}
		return s.injectingFaults
	})
	s.runFor(workloadDuration * s.timeScale)
	s.injectingFaults = false
	s.runFor(maxFaultDuration*s.timeScale + time.Second)
	s.envelopeLossRate, s.resetRate = 0, 0
	if !s.runUntilIdle(idleTimeout * s.timeScale) {
		return
	}
	for _, sub := range s.subscribers {
		if !sub.unsubscribed {
			sub.checkCompleteness()
		}
	}
}

func (s *scenario) startRandomPublisher() {
	p := s.addPublisher(s.pickRandom(s.brokers...))
	s.scheduleRepeating(s.pickRandom(300*time.Millisecond, 2*time.Second)*s.timeScale, func() bool {
		if s.injectingFaults && len(p.pending) < 10 {
			p.publishEvents(p.generateEvents()...)
		} else {
			p.sendPending()
		}
		return s.injectingFaults || len(p.pending) > 0
	})
}

// generateEvents returns the events of one random request.
func (p *publisher) generateEvents() []*modelEvent {
	count := 1 + p.random.IntN(p.pickRandom(1, 4, 30))
	distinctTypes := p.features.manyTypes && p.lastSequence == 0
	if distinctTypes {
		count = 300
	}
	events := make([]*modelEvent, count)
	for i := range events {
		e := p.newEvent(p.pickRandom("track.air", "track.sea", "report.weather"), p.random.IntN(100), event.Header{})
		if distinctTypes {
			e.eventType = fmt.Sprint("track.t", i)
		}
		if p.randomBool(0.2) {
			e.header.Priority = event.Priority(p.random.IntN(event.Priorities))
		}
		if p.features.keys && !distinctTypes && p.randomBool(0.6) {
			e.header.Key, e.header.Delete = fmt.Sprint(p.name, "/", p.random.IntN(3)), p.randomBool(0.05)
			e.header.Time = time.Unix(1.7e9+int64(e.id), 0)
			if p.features.equalTimes {
				e.header.Time = e.header.Time.Truncate(time.Hour)
			}
		} else if p.features.ttls && p.randomBool(0.3) {
			e.header.TTL = p.randomDuration(5 * time.Second * p.timeScale)
		}
		if p.randomBool(0.1) {
			e.header.Payload = p.generatePayload(p.random.IntN(3000))
		}
		events[i] = e
	}
	return events
}

// generatePayload returns size random bytes, which links cannot compress.
func (s *scenario) generatePayload(size int) []byte {
	payload := make([]byte, 0, size+8)
	for len(payload) < size {
		payload = binary.LittleEndian.AppendUint64(payload, s.random.Uint64())
	}
	return payload[:size]
}

func (s *scenario) generateFilter() filter {
	low := s.random.IntN(60)
	return filter{low: low, high: low + 10 + s.random.IntN(90), requestedAt: s.now}
}

func (s *scenario) startRandomSubscriber() {
	b := s.pickRandom(s.brokers...)
	request := &pb.SubscribeRequest{Pattern: s.pickRandom(">", ">", "track.*", "track.air", "*.weather", "report.weather")}
	if s.randomBool(0.5) {
		request.Durable = fmt.Sprint("d", len(s.subscribers))
	}
	if s.features.keys {
		tracksKeys := s.randomBool(0.4)
		request.Latest = s.randomBool(0.4)
		request.Snapshot = tracksKeys && s.randomBool(0.8)
		request.Transitions = tracksKeys && s.randomBool(0.8)
	}
	sub := s.addSubscriber(b, request, s.generateFilter())
	s.scheduleRepeating(s.pickRandom(200*time.Millisecond, 3*time.Second), func() bool {
		switch {
		case sub.unsubscribed:
		case !sub.isConnected():
			sub.connect()
		case !s.injectingFaults || !sub.ready:
		case s.features.filterUpdates && s.randomBool(0.05):
			sub.updateFilter(s.generateFilter())
		case s.faults.pausedReaders && s.randomBool(0.05):
			sub.pausedUntil = s.now + s.randomDuration(10*time.Second)
		case s.randomBool(0.003) && request.GetDurable() == "":
			sub.disconnect(true)
		}
		return !sub.unsubscribed
	})
}

// injectFaults starts some of the scenario's faults at one random broker. They end after a random duration.
func (s *scenario) injectFaults() {
	target, other := s.pickRandom(s.brokers...), s.pickRandom(s.brokers...)
	duration := s.randomDuration(s.pickRandom(time.Second, maxFaultDuration) * s.timeScale)
	if s.faults.partitions && s.randomBool(0.6) {
		s.injectPartition(target, other, duration)
	}
	if s.faults.clockSteps && s.randomBool(0.5) {
		target.clockOffset += s.randomDuration(20*time.Minute) - 10*time.Minute
	}
	if s.faults.fullDisks && s.randomBool(0.5) && target.isRunning() {
		s.logf("%s has a full disk for %v", target.name, duration)
		target.diskFull = true
		s.schedule(duration, func() { target.diskFull = false })
	}
	if s.faults.forgets {
		other.forgetPeer(target)
	}
	if target.isRunning() && !target.stopping {
		s.injectRestart(target, duration)
	}
}

// injectPartition blocks the packets from target to other, between the two, or between target and all brokers.
func (s *scenario) injectPartition(target, other *broker, duration time.Duration) {
	directions := []direction{{target, other}, {other, target}}[:s.pickRandom(1, 2)]
	if s.randomBool(0.4) {
		for _, b := range s.brokers {
			directions = append(directions, direction{target, b}, direction{b, target})
		}
	}
	for _, d := range directions {
		s.logf("%s>%s is blocked for %v", d.from.name, d.to.name, duration)
		path := s.medium.getPath(d.from, d.to)
		path.blocked = d.from != d.to
		s.schedule(duration, func() { path.blocked = false })
	}
}

// injectRestart may wipe, crash or stop target, and then starts it again after about downtime.
func (s *scenario) injectRestart(target *broker, downtime time.Duration) {
	switch {
	case s.faults.wipes && s.randomBool(0.3):
		target.crash()
		s.logf("%s is wiped", target.name)
		for _, b := range s.brokers {
			if !b.hasDurablePeerRecord(target) {
				b.wipedUnseenAt[target] = s.now
			}
		}
		target.disk = memdisk.New()
	case s.faults.crashes && s.randomBool(0.5):
		target.crash()
	case s.faults.stops && s.randomBool(0.5):
		target.stop()
		downtime += time.Second // until the shutdown is complete
	default:
		return
	}
	s.schedule(downtime, target.start)
}
