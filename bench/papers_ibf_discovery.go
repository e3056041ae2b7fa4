package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/ibf"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// Discovery is how a joining broker (the joiner) learns the subscriptions to the types that it publishes. This file
// models it: summaries, filters and envelopes use the product's encodings, but no broker runs, and link time is
// computed from these constants.
const (
	discoveryBrokerCount    = 50
	discoveryTypeCount      = 500
	discoveryBytesPerSecond = 256_000 / 8 // the joiner's link, both directions combined
	discoveryOneWayDelay    = 50 * time.Millisecond
	joinerName              = "joiner"
)

// discoveryMethod is a way to summarize a broker's subscribed types. If encodeSummary is nil, all subscriptions are
// sent.
type discoveryMethod struct {
	name          string
	encodeSummary func(keys []string) []byte
	decodeSummary func(summary []byte) (keySet, error)
}

// newBloomMethod returns a method whose summary is a standard Bloom filter, with bitsPerCell bits for each cell of the
// equivalent IBF.
func newBloomMethod(name string, bitsPerCell int) discoveryMethod {
	return discoveryMethod{name, func(keys []string) []byte {
		b := newOptimalBloomFilter(ibf.New(len(keys)).Params().Cells()*bitsPerCell, len(keys))
		addKeys(b, keys)
		return append([]byte{byte(b.k)}, b.bits...)
	}, func(b []byte) (keySet, error) { return &bloomFilter{b[1:], int(b[0])}, nil }}
}

var discoveryMethods = []discoveryMethod{
	{name: "all subscriptions"},
	newBloomMethod("Bloom, equal cells", 1),
	newBloomMethod("Bloom, equal bytes", 8),
	{"IBF", func(keys []string) []byte {
		f := ibf.New(len(keys))
		addKeys(f, keys)
		return f.Marshal()
	}, func(b []byte) (keySet, error) { return ibf.Unmarshal(b) }},
}

// clusterMember is a broker that is in the cluster before the joiner.
type clusterMember struct {
	name      string
	types     []string
	interests []*peerpb.Interest // one per type
}

func generateTypeNames(owner int) []string {
	types := make([]string, discoveryTypeCount)
	for i := range types {
		types[i] = fmt.Sprintf("unit%02d.sensor.t%03d", owner, i)
	}
	return types
}

// generateMembers returns a cluster whose first matchingCount brokers subscribe to all of the joiner's types,
// generateTypeNames(0). Each other broker subscribes to its own distinct types.
func generateMembers(matchingCount int) ([]clusterMember, error) {
	r, members := rand.New(rand.NewPCG(1, 1)), make([]clusterMember, discoveryBrokerCount)
	for i := range members {
		b := clusterMember{name: fmt.Sprintf("broker-%02d", i), types: generateTypeNames(i + 1)}
		if i < matchingCount {
			b.types = generateTypeNames(0)
		}
		for id, eventType := range b.types {
			f, err := fuzzy.Compile(fmt.Sprintf(`kind == "k%d" and within(%.3f, %.3f, %dkm) ~5km and altitude <= %d ~500`,
				r.IntN(8), 40+20*r.Float64(), 20*r.Float64(), 10+r.IntN(90), 100*(10+r.IntN(90))), fuzzy.Options{})
			if err != nil {
				return nil, err
			}
			b.interests = append(b.interests, &peerpb.Interest{Id: uint64(id + 1), Pattern: eventType, Filter: f.Marshal()})
		}
		members[i] = b
	}
	return members, nil
}

// discoveryExchange records the messages between the joiner and one member.
type discoveryExchange struct {
	peer            string
	messages        [][]byte
	oneWayTripCount int // messages that cannot be sent until the previous one arrives
	matchedCount    int // received subscriptions that match the joiner's types
	sequence        map[string]uint64
	err             error
}

// send records the encoding of e, and returns the envelope as the receiver decodes it.
func (x *discoveryExchange) send(from, to string, e *peerpb.Envelope) *peerpb.Envelope {
	e.Origin, e.Route = from, []*peerpb.Destination{{Broker: to, Session: 2}}
	received := &peerpb.Envelope{}
	b, err := proto.Marshal(e)
	if err == nil {
		err = proto.Unmarshal(b, received)
	}
	x.recordError(err)
	x.messages = append(x.messages, b)
	return received
}

func (x *discoveryExchange) recordError(err error) {
	if x.err == nil {
		x.err = err
	}
}

// sendControl sends m, and the receiver's Ack.
func (x *discoveryExchange) sendControl(from, to string, m *peerpb.Control) *peerpb.Control {
	x.sequence[from]++
	m.Sequence = x.sequence[from]
	m = x.send(from, to, &peerpb.Envelope{Body: &peerpb.Envelope_Control{Control: m}}).GetControl()
	x.send(to, from, &peerpb.Envelope{Body: &peerpb.Envelope_Ack{Ack: &peerpb.Ack{Control: m.GetSequence()}}})
	return m
}

// sendChanges sends the member's Changes, and the joiner's Confirm.
func (x *discoveryExchange) sendChanges(m *peerpb.Changes) *peerpb.Changes {
	x.oneWayTripCount++
	m = x.sendControl(x.peer, joinerName, &peerpb.Control{Body: &peerpb.Control_Changes{Changes: m}}).GetChanges()
	x.sendControl(joinerName, x.peer, &peerpb.Control{Body: &peerpb.Control_Confirm{Confirm: &peerpb.Confirm{Version: m.GetVersion()}}})
	return m
}

// exchangeSummary sends b's summary, and returns the types in published for which the joiner then requests
// subscriptions.
func (x *discoveryExchange) exchangeSummary(m discoveryMethod, b clusterMember, published []string) map[string]bool {
	summary, err := m.decodeSummary(x.sendChanges(&peerpb.Changes{Version: 1, Summary: m.encodeSummary(b.types)}).GetSummary())
	if err != nil {
		x.recordError(err)
		return nil
	}
	watch := &peerpb.Watch{}
	for _, eventType := range published {
		if slices.ContainsFunc(slices.Collect(match.EnumerateRoutingKeys(eventType)), summary.Has) {
			watch.Types = append(watch.Types, eventType)
		}
	}
	if len(watch.Types) == 0 {
		return nil
	}
	x.oneWayTripCount++
	return newTypeSet(x.sendControl(joinerName, x.peer, &peerpb.Control{Body: &peerpb.Control_Watch{Watch: watch}}).GetWatch().GetTypes())
}

func newTypeSet(types []string) map[string]bool {
	set := make(map[string]bool, len(types))
	for _, eventType := range types {
		set[eventType] = true
	}
	return set
}

func simulateExchange(m discoveryMethod, b clusterMember, published []string) *discoveryExchange {
	x := &discoveryExchange{peer: b.name, oneWayTripCount: 2, sequence: map[string]uint64{}}
	x.send(joinerName, b.name, &peerpb.Envelope{Body: &peerpb.Envelope_Hello{Hello: &peerpb.Hello{StorageId: 1, Epoch: 1, ReplyRequested: true}}})
	x.send(b.name, joinerName, &peerpb.Envelope{Body: &peerpb.Envelope_Hello{Hello: &peerpb.Hello{StorageId: 2, Epoch: 1, ReceiverEpoch: 1}}})
	response := &peerpb.Changes{Version: 2, Added: b.interests}
	if m.encodeSummary != nil {
		watched := x.exchangeSummary(m, b, published)
		if watched == nil {
			return x
		}
		response.Opened = slices.DeleteFunc(slices.Clone(published), func(eventType string) bool { return !watched[eventType] })
		response.Added = slices.DeleteFunc(slices.Clone(b.interests), func(i *peerpb.Interest) bool { return !watched[i.GetPattern()] })
	}
	needed := newTypeSet(published)
	for _, interest := range x.sendChanges(response).GetAdded() {
		_, err := fuzzy.Unmarshal(interest.GetFilter())
		x.recordError(err)
		if needed[interest.GetPattern()] {
			x.matchedCount++
		}
	}
	return x
}

type discoveryCost struct {
	messageCount, byteCount, compressedByteCount int
	duration                                     time.Duration
}

// simulateDiscovery sums the cost of the joiner's exchanges with cluster, and verifies that it received every matching
// subscription.
func simulateDiscovery(m discoveryMethod, cluster []clusterMember, matchingCount int) (cost discoveryCost, err error) {
	var messages [][]byte
	oneWayTripCount, matchedCount, published, start := 0, 0, generateTypeNames(0), time.Now()
	for _, b := range cluster {
		x := simulateExchange(m, b, published)
		if x.err != nil {
			return cost, x.err
		}
		messages = append(messages, x.messages...)
		oneWayTripCount = max(oneWayTripCount, x.oneWayTripCount) // the exchanges run concurrently
		matchedCount += x.matchedCount
	}
	computeTime := time.Since(start)
	if matchedCount != matchingCount*discoveryTypeCount {
		return cost, fmt.Errorf("%s found %d of %d subscriptions", m.name, matchedCount, matchingCount*discoveryTypeCount)
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return cost, err
	}
	for _, b := range messages {
		cost.messageCount++
		cost.byteCount += len(b)
		cost.compressedByteCount += min(len(b), len(encoder.EncodeAll(b, nil)))
	}
	transmitTime := time.Duration(cost.byteCount) * time.Second / discoveryBytesPerSecond
	cost.duration = computeTime + time.Duration(oneWayTripCount)*discoveryOneWayDelay + transmitTime
	return cost, encoder.Close()
}

func reportDiscovery(w io.Writer, outputDirectory string) error {
	matchingPercents := []float64{10, 20, 30, 40, 50}
	newChart := func(file, y string) *chart {
		return &chart{fileName: "ibf-discovery-" + file, title: "Discovery", xLabel: "% of brokers that match", yLabel: y, xs: matchingPercents}
	}
	messages, size := newChart("messages", "messages"), newChart("bytes", "KB")
	compressed, duration := newChart("compressed", "KB after zstd"), newChart("time", "modelled seconds")
	for _, percent := range matchingPercents {
		matchingCount := discoveryBrokerCount * int(percent) / 100
		cluster, err := generateMembers(matchingCount)
		if err != nil {
			return err
		}
		for _, m := range discoveryMethods {
			cost, err := simulateDiscovery(m, cluster, matchingCount)
			if err != nil {
				return err
			}
			messages.addValue(m.name, float64(cost.messageCount))
			size.addValue(m.name, float64(cost.byteCount)/1000)
			compressed.addValue(m.name, float64(cost.compressedByteCount)/1000)
			duration.addValue(m.name, cost.duration.Seconds())
		}
	}
	// The last two charts have the same shape as the size chart, so they are not plotted.
	return errors.Join(messages.writeReport(w, outputDirectory), size.writeReport(w, outputDirectory),
		compressed.writeReport(w, ""), duration.writeReport(w, ""))
}
