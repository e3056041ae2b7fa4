package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/fieldcast/fieldcast/client"
)

func init() {
	registerScalingComparison("soft", "ns/event", 1, 300, "filters", measureSoftFilterCost)
	registerScalingComparison("polygons", "ns/event", 1, 300, "filters", func(c *scalingCluster, count int) (float64, error) { return measurePolygonCost(c, count, 20) })
	registerScalingComparison("corners", "ns/event", 1, 50, "corners", func(c *scalingCluster, count int) (float64, error) { return measurePolygonCost(c, 100, count) })
	registerScalingComparison("scatter", "ns/event", 1, 300, "subscribers", func(c *scalingCluster, count int) (float64, error) {
		return c.measureFilteredDelivery(count, client.Query{}, func(lat, lon, degrees float64) string {
			return fmt.Sprintf("within(%.4f, %.4f, %.3fkm)", lat, lon, 111*degrees)
		})
	})
	registerScalingComparison("subscribe", "ns/subscription", 2, 10_000, "subscriptions", measureSubscribeAndClose)
	registerScalingComparison("types-pick", "ns/subscription", 2, 2000, "types", func(c *scalingCluster, count int) (float64, error) {
		return measureSubscribeAmongTypes(c, count, 300, formatSingleTypePattern)
	})
	registerScalingComparison("types-all", "ns/subscription", 2, 2000, "types", func(c *scalingCluster, count int) (float64, error) {
		return measureSubscribeAmongTypes(c, count, 100, func(int) string { return scalingQuery.Pattern })
	})
	registerScalingComparison("subscription-memory", "B/subscription", 2, 10_000, "subscriptions", measureSubscriptionMemory)
}

// runInParallel calls run for each i from 0 to count-1, on 64 goroutines. An error fails the whole run.
func (c *scalingCluster) runInParallel(count int, run func(i int) error) error {
	const workerCount = 64
	var group sync.WaitGroup
	for worker := range workerCount {
		group.Go(func() {
			for i := worker; i < count && c.e.ctx.Err() == nil; i += workerCount {
				if err := run(i); err != nil {
					c.e.fail(err)
				}
			}
		})
	}
	group.Wait()
	return c.e.ctx.Err()
}

// createSubscriptions opens count subscriptions on one connection. Each is a copy of template, with the filter for a
// random position on the map.
func (c *scalingCluster) createSubscriptions(count int, template client.Query, formatFilter func(lat, lon float64) string) ([]*client.Subscription, error) {
	subs := make([]*client.Subscription, count)
	return subs, c.runInParallel(count, func(i int) (err error) {
		random := rand.New(rand.NewPCG(3, uint64(i)))
		q := template
		q.Pattern, q.Filter = scalingEventType, formatFilter(mapSideDegrees*random.Float64(), mapSideDegrees*random.Float64())
		subs[i], err = c.lastClient.Subscribe(c.e.ctx, q)
		return err
	})
}

// measureFilteredDelivery returns the CPU nanoseconds per event with count filtered subscriptions, plus one that
// matches every event. Each filter's area is inversely proportional to count, so the number of matches stays about
// constant. If template sets AddressedOnly, the filters are scored but receive no events, which excludes the
// per-stream cost that "wide-scatter" measures.
func (c *scalingCluster) measureFilteredDelivery(count int, template client.Query, formatFilter func(lat, lon, degrees float64) string) (float64, error) {
	subs, err := c.createSubscriptions(count, template, func(lat, lon float64) string {
		return formatFilter(lat, lon, mapSideDegrees/math.Sqrt(math.Pi*float64(count)))
	})
	if err != nil {
		return 0, err
	}
	for _, sub := range subs {
		go c.readDeliveries(sub, func(message) {})
	}
	return c.measureStreamedDelivery(scalingQuery, 200_000, fillReport)
}

// measureSoftFilterCost uses a threshold so low that any one of the three terms is sufficient for a match.
func measureSoftFilterCost(c *scalingCluster, count int) (float64, error) {
	return c.measureFilteredDelivery(count, client.Query{Threshold: 0.3, AddressedOnly: true}, func(lat, lon, degrees float64) string {
		return fmt.Sprintf("within(%.4f, %.4f, %.3fkm) ~%.3[3]fkm and speed = %.4f ~%.5f and heading = %.4f ~%.5[5]f",
			lat, lon, 50*degrees, 15*lat, 300/float64(count), 18*lon)
	})
}

// measurePolygonCost uses star-shaped polygons, which are not convex.
func measurePolygonCost(c *scalingCluster, count, vertexCount int) (float64, error) {
	return c.measureFilteredDelivery(count, client.Query{AddressedOnly: true}, func(lat, lon, degrees float64) string {
		ring := make([]string, vertexCount)
		for i := range ring {
			sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(vertexCount))
			radius := degrees * (1.2 - 0.4*float64(i%2))
			ring[i] = fmt.Sprintf("%.4f %.4f", lat+radius*sin, lon+radius*cos)
		}
		return "polygon(" + strings.Join(ring, ", ") + ")"
	})
}

func formatCircleFilter(lat, lon float64) string {
	return fmt.Sprintf("within(%.5f, %.5f, 5km)", lat, lon)
}

// measureSubscribeAndClose first publishes at the first broker, so that the last broker's subscriptions are propagated
// to it.
func measureSubscribeAndClose(c *scalingCluster, count int) (float64, error) {
	if _, err := c.measureStreamedDelivery(scalingQuery, 1, fillReport); err != nil {
		return 0, err
	}
	return c.measureCPUPerUnit(count, func() error {
		subs, err := c.createSubscriptions(count, client.Query{}, formatCircleFilter)
		if err != nil {
			return err
		}
		return c.runInParallel(count, func(i int) error { return subs[i].Close() })
	})
}

// formatSingleTypePattern returns a pattern that matches only type i of newTypedFiller. It contains a wildcard if i is
// even.
func formatSingleTypePattern(i int) string {
	if i%2 == 0 {
		return fmt.Sprintf("wide.*.t%d", i)
	}
	return fmt.Sprintf("wide.g%d.t%d", i%50, i)
}

// measureSubscribeAmongTypes delivers typeCount event types from the first broker to the last, and then returns the
// CPU nanoseconds per subscription of subscribing sequentially.
func measureSubscribeAmongTypes(c *scalingCluster, typeCount, subscriptionCount int, formatPattern func(i int) string) (float64, error) {
	if _, err := c.measureStreamedDelivery(scalingQuery, typeCount, newTypedFiller(typeCount)); err != nil {
		return 0, err
	}
	return c.measureCPUPerUnit(subscriptionCount, func() error {
		for i := range subscriptionCount {
			if _, err := c.lastClient.Subscribe(c.e.ctx, client.Query{Pattern: formatPattern(i), Filter: scalingQuery.Filter}); err != nil {
				return err
			}
		}
		return nil
	})
}

// measureSubscriptionMemory returns the growth in resident bytes per subscription of the subscriber's broker. It
// requires Linux.
func measureSubscriptionMemory(c *scalingCluster, count int) (float64, error) {
	if _, err := c.measureStreamedDelivery(scalingQuery, 1, fillReport); err != nil {
		return 0, err
	}
	b := c.brokers[len(c.brokers)-1]
	before, _, err := b.readResidentMegabytes()
	if err != nil {
		return 0, err
	}
	if _, err := c.createSubscriptions(count, client.Query{}, formatCircleFilter); err != nil {
		return 0, err
	}
	after, _, err := b.readResidentMegabytes()
	return (after - before) * 1e6 / float64(count), err
}
