package main

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// systemPython is the interpreter that can import Debian's python3-grpcio.
const systemPython = "/usr/bin/python3"

// These comparisons publish one event per call, and wait for each response.
func init() {
	registerScalingComparison("single-sdk", "ns/event", 1, 1000, "events", func(c *scalingCluster, eventCount int) (float64, error) {
		return c.measureDelivery(scalingQuery, eventCount, func() error { return publishSequentially(eventCount, c.publishOne) })
	})
	registerScalingComparison("single-plain", "ns/event", 1, 1000, "events", measureUnbatchedPlain)
	registerScalingComparison("single-python", "ns/event", 1, 500, "events", measureUnbatchedPython)
	registerScalingComparison("single-backlog", "ns/event", 1, 500, "events", measureUnbatchedBacklog)
}

func publishSequentially(eventCount int, publish func(*event.Event) error) error {
	var e event.Event
	for i := range eventCount {
		fillReport(&e, i)
		if err := publish(&e); err != nil {
			return err
		}
	}
	return nil
}

func (c *scalingCluster) publishOne(e *event.Event) error { return c.firstClient.Publish(c.e.ctx, *e) }

func measureUnbatchedPlain(c *scalingCluster, eventCount int) (float64, error) {
	api, err := plainSystem{c.fieldcastSystem}.dialAPI()
	if err != nil {
		return 0, err
	}
	return c.measureDelivery(scalingQuery, eventCount, func() error {
		return publishSequentially(eventCount, func(e *event.Event) error {
			_, err := api.Publish(c.e.ctx, &pb.PublishRequest{Events: []*pb.Event{plain.FromEvent(e)}})
			return err
		})
	})
}

// measureUnbatchedPython includes the interpreter's startup. A child's CPU time is reported only after it exits, so
// the events are received after the script ends.
func measureUnbatchedPython(c *scalingCluster, eventCount int) (float64, error) {
	if err := exec.CommandContext(c.e.ctx, systemPython, "-c", "import grpc, google.protobuf").Run(); err != nil {
		return 0, fmt.Errorf("%w: install python3-grpcio and python3-protobuf", errSkipped)
	}
	if output, err := exec.CommandContext(c.e.ctx, "../examples/python/generate.sh").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: install protobuf-compiler and protobuf-compiler-grpc (%s)", errSkipped, output)
	}
	sub, err := c.lastClient.Subscribe(c.e.ctx, scalingQuery)
	if err != nil {
		return 0, err
	}
	script := exec.CommandContext(c.e.ctx, systemPython, "-B", "../examples/python/publish.py", "--server", c.brokers[0].addr, "--batch", "1", scalingEventType)
	script.Stdin = strings.NewReader(strings.Repeat(`{"number": 1, "callsign": "FC1", "lat": 4.5, "lon": 8.5}`+"\n", eventCount))
	return c.measureCPUPerUnit(eventCount, func() error {
		if output, err := script.CombinedOutput(); err != nil {
			return fmt.Errorf("publish.py: %w\n%s", err, output)
		}
		return receiveEvents(sub, eventCount)
	})
}

// measureUnbatchedBacklog fills a durable subscription with single-event batches, and then drains it.
func measureUnbatchedBacklog(c *scalingCluster, eventCount int) (float64, error) {
	q := scalingQuery
	q.Durable = "wide"
	sub, err := c.lastClient.Subscribe(c.e.ctx, q)
	if err != nil {
		return 0, err
	}
	if err := sub.Close(); err != nil {
		return 0, err
	}
	return c.measureCPUPerUnit(eventCount, func() error {
		if err := publishSequentially(eventCount, c.publishOne); err != nil {
			return err
		}
		return c.subscribeAndReceive(q, eventCount)
	})
}
