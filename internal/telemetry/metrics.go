package telemetry

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// matchMetrics accumulates the arguments of [Telemetry.RecordMatch].
type matchMetrics struct {
	eventCount, candidateCount atomic.Uint64
	duration                   metric.Float64Histogram
}

// RecordMatch records that matching a batch of eventCount events took duration, and
// that the index returned candidateCount filters to evaluate for them.
func (t *Telemetry) RecordMatch(eventCount, candidateCount int, duration time.Duration) {
	if t == nil || eventCount == 0 {
		return
	}
	t.matchMetrics.eventCount.Add(uint64(eventCount))
	t.matchMetrics.candidateCount.Add(uint64(candidateCount))
	t.matchMetrics.duration.Record(context.Background(), duration.Seconds())
}

// SetStatsSource sets the function that each metrics collection calls for the broker's
// statistics and member list. source may return nil statistics after the broker has stopped.
func (t *Telemetry) SetStatsSource(source func() (*pb.StatsResponse, []*pb.Member)) {
	if t != nil {
		t.statsSource.Store(&source)
	}
}

// FreezeStats replaces the statistics source with its current values. Call it before
// stopping the broker, so that the final export in [Telemetry.Close] has the counters.
func (t *Telemetry) FreezeStats() {
	if t != nil {
		s := t.takeSnapshot()
		t.SetStatsSource(func() (*pb.StatsResponse, []*pb.Member) { return s.stats, s.members })
	}
}

// snapshot is the state of the broker at one metrics collection.
type snapshot struct {
	stats   *pb.StatsResponse // nil if there is no source or the broker has stopped
	members []*pb.Member
}

func (t *Telemetry) takeSnapshot() (s snapshot) {
	if source := t.statsSource.Load(); source != nil {
		s.stats, s.members = (*source)()
	}
	return s
}

type (
	// collectFunc calls emit once for each series of one metric.
	collectFunc func(s snapshot, emit emitFunc)
	// emitFunc records the value of the series that has labels.
	emitFunc func(value float64, labels ...attribute.KeyValue)
)

// collectStat returns a collectFunc for a metric with one unlabeled series.
func collectStat(getValue func(*pb.StatsResponse) uint64) collectFunc {
	return func(s snapshot, emit emitFunc) { emit(float64(getValue(s.stats))) }
}

// collectPerPeer returns a collectFunc for a metric with one series for each other broker.
func collectPerPeer(getValue func(*pb.Member) float64) collectFunc {
	return func(s snapshot, emit emitFunc) {
		for _, member := range s.members {
			if !member.GetSelf() {
				emit(getValue(member), attribute.String("peer", member.GetName()))
			}
		}
	}
}

func boolToFloat(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

type metricDefinition struct {
	name, unit, description string
	collect                 collectFunc
}

func (t *Telemetry) defineCounters() []metricDefinition {
	type stats = pb.StatsResponse
	return []metricDefinition{
		{"published", "{event}", "Events accepted from clients.", collectStat((*stats).GetPublished)},
		{"refused", "{event}", "Events rejected as invalid or denied.", collectStat((*stats).GetRefused)},
		{"delivered", "{event}", "Events delivered to local subscribers.", collectStat((*stats).GetDelivered)},
		{"copies_sent", "{event}", "Event copies sent to other brokers.", collectStat((*stats).GetCopiesSent)},
		{"relayed", "{event}", "Copies sent that originated at another broker.", collectStat((*stats).GetRelayed)},
		{"retransmitted", "{event}", "Event copies retransmitted.", collectStat((*stats).GetRetransmitted)},
		{"replaced", "{event}", "Queued events replaced by a newer event with the same key.", collectStat((*stats).GetReplaced)},
		{"dropped", "{event}", "Events dropped, by reason.", func(s snapshot, emit emitFunc) {
			// Every reason starts at 0: a series that first appears with a positive value shows no increase, so an alert would miss the first drop.
			counts := map[string]uint64{"expired": 0, "overflow": 0, "forgotten": 0, "damaged": 0, "state": 0}
			maps.Copy(counts, s.stats.GetDropped())
			for reason, count := range counts {
				emit(float64(count), attribute.String("reason", reason))
			}
		}},
		{"summary.hits", "{hit}", "Types found in a peer's index Bloom filter.", collectStat((*stats).GetSummaryHits)},
		{"summary.false_hits", "{hit}", "Bloom filter hits that matched no subscription.", collectStat((*stats).GetSummaryFalseHits)},
		{"match.events", "{event}", "Events matched against subscriptions.", collectStat(func(*stats) uint64 { return t.matchMetrics.eventCount.Load() })},
		{"match.candidates", "{filter}", "Candidate filters that the index returned for matched events.", collectStat(func(*stats) uint64 { return t.matchMetrics.candidateCount.Load() })},
		{"link.sent", "By", "Bytes sent to a peer.", collectPerPeer(func(m *pb.Member) float64 { return float64(m.GetLink().GetBytesSent()) })},
		{"link.received", "By", "Bytes received from a peer.", collectPerPeer(func(m *pb.Member) float64 { return float64(m.GetLink().GetBytesReceived()) })},
	}
}

func defineGauges() []metricDefinition {
	type stats = pb.StatsResponse
	return []metricDefinition{
		{"subscriptions", "{subscription}", "Subscriptions at this broker.", collectStat((*stats).GetSubscriptions)},
		{"remote_subscriptions", "{subscription}", "Other brokers' subscriptions replicated to this broker.", collectStat((*stats).GetRemoteSubscriptions)},
		{"keys", "{key}", "Keys in the current state.", collectStat((*stats).GetKeys)},
		{"backlog.events", "{event}", "Events queued or not yet acknowledged.", collectStat(func(s *stats) uint64 { return s.GetBacklog().GetEvents() })},
		{"backlog.age", "s", "Age of the oldest event in any backlog.", func(s snapshot, emit emitFunc) { emit(s.stats.GetBacklog().GetAge().AsDuration().Seconds()) }},
		{"memory", "By", "Memory used by backlogs.", collectStat((*stats).GetMemoryBytes)},
		{"disk", "By", "Disk used by backlogs.", collectStat((*stats).GetDiskBytes)},
		{"disk.failing", "", "1 while the disk cannot be written.", func(s snapshot, emit emitFunc) { emit(boolToFloat(s.stats.GetDiskError() != "")) }},
		{"peer.alive", "", "1 for a peer that is alive, 0 for one that is unreachable.", collectPerPeer(func(m *pb.Member) float64 { return boolToFloat(m.GetState() == "alive") })},
		{"peer.backlog.events", "{event}", "Events in a peer's backlog.", collectPerPeer(func(m *pb.Member) float64 { return float64(m.GetBacklog().GetEvents()) })},
		{"peer.backlog.age", "s", "Age of the oldest event in a peer's backlog.", collectPerPeer(func(m *pb.Member) float64 { return m.GetBacklog().GetAge().AsDuration().Seconds() })},
		{"link.rate", "By/s", "Throughput measured while sending to a peer.", collectPerPeer(func(m *pb.Member) float64 { return m.GetLink().GetBytesPerSecond() })},
		{"link.round_trip", "s", "Round-trip time to a peer.", collectPerPeer(func(m *pb.Member) float64 { return m.GetLink().GetRoundTrip().AsDuration().Seconds() })},
	}
}

// registerMetrics registers every metric with meter. They share one callback, so that a collection queries the broker once.
func (t *Telemetry) registerMetrics(meter metric.Meter) error {
	const prefix = "fieldcast."
	var errs error
	t.matchMetrics.duration, errs = meter.Float64Histogram(prefix+"match.duration", metric.WithUnit("s"),
		metric.WithDescription("Time taken to match one batch."),
		metric.WithExplicitBucketBoundaries(1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1))

	var instruments []metric.Observable
	collectors := map[metric.Float64Observable]collectFunc{}
	addInstrument := func(d metricDefinition, instrument metric.Float64Observable, err error) {
		instruments = append(instruments, instrument)
		collectors[instrument] = d.collect
		errs = errors.Join(errs, err)
	}
	for _, d := range t.defineCounters() {
		counter, err := meter.Float64ObservableCounter(prefix+d.name, metric.WithUnit(d.unit), metric.WithDescription(d.description))
		addInstrument(d, counter, err)
	}
	for _, d := range defineGauges() {
		gauge, err := meter.Float64ObservableGauge(prefix+d.name, metric.WithUnit(d.unit), metric.WithDescription(d.description))
		addInstrument(d, gauge, err)
	}
	_, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		s := t.takeSnapshot()
		if s.stats == nil {
			return nil
		}
		for instrument, collect := range collectors {
			collect(s, func(value float64, labels ...attribute.KeyValue) {
				observer.ObserveFloat64(instrument, value, metric.WithAttributes(labels...))
			})
		}
		return nil
	}, instruments...)
	return errors.Join(errs, err)
}
