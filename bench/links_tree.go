package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/mesh/xortree"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/netsim/simbroker"
)

const (
	treeEventBytes          = 256 << 10
	treeUplinkBitsPerSecond = 8e6
	// The patent's tree (see docs/methods.md) depends on the distribution of broker IDs around the origin, so each
	// tree is measured from several origins.
	treeOriginCount = 5
	// When many brokers start in one process, some responses time out, and those peers are excluded from trees for 10
	// s.
	treeWarmup = 11 * time.Second
)

func init() { registerSection(section{name: "tree", title: "Relay tree", run: reportRelayTrees}) }

// splitIntoOneDomain puts every destination in the first domain, so the origin sends to each directly. A domain is a
// group of destinations at one level of the relay tree; see package xortree.
func splitIntoOneDomain(_ int, distances []uint64) int { return len(distances) }

// splitByPowersOfTwo is the patent's rule: domain m holds the XOR distances from 2^(m-1) up to 2^m.
func splitByPowersOfTwo(_ int, distances []uint64) int {
	if next := slices.IndexFunc(distances, func(d uint64) bool { return bits.Len64(d) > bits.Len64(distances[0]) }); next >= 0 {
		return next
	}
	return len(distances)
}

func reportRelayTrees(e *runEnv, w io.Writer, outputDirectory string) error {
	timeChart := chart{fileName: "tree-time", title: "One 256 KB event, 8 Mbit/s uplinks", xLabel: "subscribing brokers",
		yLabel: "seconds until the last has it", xs: []float64{15, 31, 63}}
	for _, subscriberCount := range timeChart.xs {
		if err := e.runInNewEnv(func(e *runEnv) error { return measureTrees(e, int(subscriberCount), &timeChart) }); err != nil {
			return fmt.Errorf("with %v subscribers: %w", subscriberCount, err)
		}
	}
	return timeChart.writeReport(w, outputDirectory)
}

// measureTrees adds to timeChart the broadcast time of each kind of tree for subscriberCount subscribers.
func measureTrees(e *runEnv, subscriberCount int, timeChart *chart) error {
	c := &treeCluster{arrivals: make(chan time.Time, subscriberCount+1)}
	c.ctx, c.fail = context.WithCancelCause(e.ctx)
	defer c.fail(nil)
	if err := c.start(e, subscriberCount+1); err != nil {
		return err
	}
	for _, tree := range []struct {
		name        string
		domainSize  xortree.DomainSizeFunc
		originCount int
	}{{"Fieldcast", xortree.ScaleByFanout, treeOriginCount}, {"patent", splitByPowersOfTwo, treeOriginCount}, {"direct", splitIntoOneDomain, 1}} {
		c.domainSize.Store(&tree.domainSize)
		seconds := make([]float64, tree.originCount)
		for i := range seconds {
			if _, err := c.measureBroadcast(c.brokers[i], 1); err != nil { // warmup: the origin fetches the subscriptions to the type
				return err
			}
			elapsed, err := c.measureBroadcast(c.brokers[i], treeEventBytes)
			if err != nil {
				return err
			}
			seconds[i] = elapsed.Seconds()
		}
		if tree.originCount == 1 {
			timeChart.addValue(tree.name, seconds[0])
			continue
		}
		timeChart.addValue(tree.name+", median", computeQuantile(seconds, 0.5))
		timeChart.addValue(tree.name+", worst", slices.Max(seconds))
	}
	return nil
}

// treeCluster is a cluster in which every broker subscribes, and all links of a broker share one rate-limited uplink.
type treeCluster struct {
	ctx        context.Context
	fail       context.CancelCauseFunc
	mesh       netsim.Mesh
	domainSize atomic.Pointer[xortree.DomainSizeFunc]
	brokers    []*simbroker.Broker
	arrivals   chan time.Time
}

func (c *treeCluster) start(e *runEnv, brokerCount int) error {
	e.addCleanup(c.mesh.Close)
	network, err := e.newSimulatedNetwork()
	if err != nil {
		return err
	}
	for i := range brokerCount {
		b, err := network.StartBroker(c.newBrokerConfig(fmt.Sprint("broker-", i)), nil, nil)
		if err != nil {
			return err
		}
		c.brokers = append(c.brokers, b)
	}
	if err := network.WaitForMembers(c.ctx); err != nil {
		return err
	}
	for _, b := range c.brokers {
		if err := subscribeToEvents(c.ctx, b, "image", func(*client.Delivery) { c.arrivals <- time.Now() }); err != nil {
			return err
		}
	}
	time.Sleep(treeWarmup)
	for _, b := range c.brokers {
		c.mesh.Uplink(b.Name()).SetShape(netsim.Shape{BitsPerSecond: treeUplinkBitsPerSecond, Delay: time.Millisecond, HeaderBytes: tcpHeaderBytes})
	}
	return nil
}

func (c *treeCluster) newBrokerConfig(name string) broker.Config {
	return broker.Config{
		Name: name,
		Cut:  func(previous int, distances []uint64) int { return (*c.domainSize.Load())(previous, distances) },
		Route: func(peer, address string) string {
			proxy, err := c.mesh.GetProxyAddress(name, peer, address)
			if err != nil {
				c.fail(err)
			}
			return proxy
		},
	}
}

// measureBroadcast returns the time for one event with payloadSize bytes from origin to reach every broker.
func (c *treeCluster) measureBroadcast(origin *simbroker.Broker, payloadSize int) (time.Duration, error) {
	image := event.New("image", nil)
	image.Payload = make([]byte, payloadSize)
	_, _ = rand.Read(image.Payload) // incompressible
	c.waitForIdleUplinks()
	start := time.Now()
	if err := origin.Client.Publish(c.ctx, image); err != nil {
		return 0, err
	}
	last, err := waitForArrivals(c.ctx, c.arrivals, len(c.brokers))
	return last.Sub(start), err
}

// waitForIdleUplinks returns once the total traffic is below 10% of one uplink's bandwidth, so that residual traffic
// from one trial does not slow the next.
func (c *treeCluster) waitForIdleUplinks() {
	const period = 250 * time.Millisecond
	for previousBytes := int64(0); c.ctx.Err() == nil; time.Sleep(period) {
		var sentBytes int64
		for _, b := range c.brokers {
			sentBytes += c.mesh.Uplink(b.Name()).Bytes()
		}
		if float64(8*(sentBytes-previousBytes)) < treeUplinkBitsPerSecond/10*period.Seconds() {
			return
		}
		previousBytes = sentBytes
	}
}
