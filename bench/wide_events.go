package main

import (
	"fmt"
	"strconv"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

func init() {
	registerScalingComparison("attributes", "ns/attribute", 1, 100, "attributes", measureAttributeCost)
	registerScalingComparison("payload", "ns/KB", 1, 64, "KB", measurePayloadCost)
	registerScalingComparison("shapes", "ns/event", 1, 10_000, "shapes", measureShapeCost)
	registerScalingComparison("types-local", "ns/event", 1, 2000, "types", measureTypeCost)
	registerScalingComparison("types-remote", "ns/event", 2, 2000, "types", measureTypeCost)
	registerScalingComparison("keys", "ns/event", 1, 15_000, "keys", measureKeyCost)
	registerScalingComparison("snapshot", "ns/key", 2, 10_000, "keys", measureSnapshotCost)
}

const scalingEventType = "wide.report"

var (
	scalingShape = event.ShapeOf(scalingEventType, reportAttributeNames...)
	// scalingQuery has a filter that matches every report.
	scalingQuery = client.Query{Pattern: "wide.>", Filter: "number >= 0"}
)

// fillReport sets e to the report with sequence number i.
func fillReport(e *event.Event, i int) {
	e.Shape, e.Values = scalingShape, append(e.Values[:0], getReports()[i%maxRoundSize].values...)
	e.Values[0] = event.Integer(int64(i))
}

// newKeyedFiller returns a fill function that cycles through keyCount keys.
func newKeyedFiller(keyCount int) func(*event.Event, int) {
	return func(e *event.Event, i int) {
		fillReport(e, i)
		e.Key = strconv.Itoa(i % keyCount)
	}
}

func measureAttributeCost(c *scalingCluster, attributeCount int) (float64, error) {
	names, values := []string{"number"}, []event.Value{event.Integer(0)}
	for i := 1; i < attributeCount; i++ {
		names, values = append(names, fmt.Sprint("a", i)), append(values, getReports()[i].values[1+i%7])
	}
	shape := event.ShapeOf(scalingEventType, names...)
	cost, err := c.measureStreamedDelivery(scalingQuery, 10*million/attributeCount, func(e *event.Event, _ int) { e.Shape, e.Values = shape, values })
	return cost / float64(attributeCount), err
}

func measurePayloadCost(c *scalingCluster, kilobytes int) (float64, error) {
	payload := make([]byte, kilobytes<<10)
	cost, err := c.measureStreamedDelivery(scalingQuery, 256_000/kilobytes, func(e *event.Event, i int) {
		fillReport(e, i)
		e.Payload = payload
	})
	return cost / float64(kilobytes), err
}

func measureShapeCost(c *scalingCluster, shapeCount int) (float64, error) {
	return c.measureStreamedDelivery(scalingQuery, shapeCount, func(e *event.Event, i int) {
		fillReport(e, i)
		e.Shape = event.ShapeOf(scalingEventType, "number", "callsign", "kind", "lat", "lon", "altitude", "speed", fmt.Sprint("a", i))
	})
}

func measureTypeCost(c *scalingCluster, typeCount int) (float64, error) {
	return c.measureStreamedDelivery(scalingQuery, 20*typeCount, newTypedFiller(typeCount))
}

// newTypedFiller returns a fill function that cycles through typeCount event types.
func newTypedFiller(typeCount int) func(*event.Event, int) {
	shapes := make([]*event.Shape, typeCount)
	for i := range shapes {
		shapes[i] = event.ShapeOf(fmt.Sprintf("wide.g%d.t%d", i%50, i), reportAttributeNames...)
	}
	return func(e *event.Event, i int) {
		fillReport(e, i)
		e.Shape = shapes[i%typeCount]
	}
}

func measureKeyCost(c *scalingCluster, keyCount int) (float64, error) {
	return c.measureStreamedDelivery(scalingQuery, 4*keyCount, newKeyedFiller(keyCount))
}

// measureSnapshotCost publishes keyCount keys at the first broker, and returns the CPU nanoseconds per key of reading
// snapshots of them at the last.
func measureSnapshotCost(c *scalingCluster, keyCount int) (float64, error) {
	const totalKeyCount = 300_000
	if err := c.publishEvents(keyCount, newKeyedFiller(keyCount)); err != nil {
		return 0, err
	}
	q := scalingQuery
	q.Snapshot = true
	return c.measureCPUPerUnit(totalKeyCount, func() error {
		for range totalKeyCount / keyCount {
			if err := c.subscribeAndReceive(q, keyCount); err != nil {
				return err
			}
		}
		return nil
	})
}

// subscribeAndReceive subscribes to q at the last broker, receives eventCount events and closes the subscription.
func (c *scalingCluster) subscribeAndReceive(q client.Query, eventCount int) error {
	sub, err := c.lastClient.Subscribe(c.e.ctx, q)
	if err != nil {
		return err
	}
	if err := receiveEvents(sub, eventCount); err != nil {
		return err
	}
	return sub.Close()
}
