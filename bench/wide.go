package main

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// scalingJob runs a workload of the given size on c, and returns the cost per unit of work.
type scalingJob func(c *scalingCluster, size int) (float64, error)

// registerScalingComparison adds the comparison "wide-"+name, which compares job's cost per unit at 10*baseSize with
// its cost at baseSize, each on a new cluster. A ratio below 1 means that the total cost grows superlinearly.
func registerScalingComparison(name, unit string, brokerCount, baseSize int, sizeUnit string, job scalingJob) {
	registerComparison(comparison{
		name: "wide-" + name, unit: unit, lowerIsBetter: true, runsOnlyByName: true,
		against: fmt.Sprintf("itself with %d %s, not %d", baseSize, sizeUnit, 10*baseSize),
		run: func(e *runEnv) (largeCost, baseCost float64, err error) {
			if baseCost, err = e.runAtSize(brokerCount, baseSize, job); err == nil {
				largeCost, err = e.runAtSize(brokerCount, 10*baseSize, job)
			}
			return largeCost, baseCost, err
		},
	})
}

// scalingCluster is a cluster with one client at its first broker and one at its last.
type scalingCluster struct {
	*fieldcastSystem
	firstClient, lastClient *client.Client
}

func (e *runEnv) runAtSize(brokerCount, size int, job scalingJob) (float64, error) {
	c, err := e.startScalingCluster(fmt.Sprint("n", size), brokerCount)
	if err != nil {
		return 0, err
	}
	return job(c, size)
}

func (e *runEnv) startScalingCluster(name string, brokerCount int, flags ...string) (c *scalingCluster, err error) {
	c = new(scalingCluster)
	if c.fieldcastSystem, err = e.startNamedCluster(name+"-b", brokerCount, flags...); err != nil {
		return nil, err
	}
	if err := c.waitForMembers(); err != nil {
		return nil, err
	}
	if c.firstClient, err = c.dial(c.brokers[0]); err != nil {
		return nil, err
	}
	c.lastClient, err = c.dial(c.brokers[brokerCount-1])
	return c, err
}

// measureCPUPerUnit returns the CPU nanoseconds used during work, divided by unitCount. It includes the brokers, this
// process and its exited child processes.
func (c *scalingCluster) measureCPUPerUnit(unitCount int, work func() error) (float64, error) {
	start, brokerCPU, clientCPU := time.Now(), readCPUTime(c.servers()...), readOwnCPUTime()
	err := work()
	brokerCPU, clientCPU = readCPUTime(c.servers()...)-brokerCPU, readOwnCPUTime()-clientCPU
	if c.e.verbose {
		fmt.Fprintf(os.Stderr, "  %d in %v: brokers %v, clients %v\n", unitCount,
			time.Since(start).Round(time.Millisecond), brokerCPU.Round(time.Millisecond), clientCPU.Round(time.Millisecond))
	}
	return float64(brokerCPU+clientCPU) / float64(unitCount), err
}

func readOwnCPUTime() (used time.Duration) {
	for _, scope := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(scope, &usage) // fails only for an invalid argument
		used += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return used
}

// publishEvents streams eventCount events to the first broker. fill updates one reused event before each send.
func (c *scalingCluster) publishEvents(eventCount int, fill func(e *event.Event, i int)) error {
	publisher := c.firstClient.Publisher(c.e.ctx)
	var e event.Event
	for i := range eventCount {
		fill(&e, i)
		if err := publisher.Send(&e); err != nil {
			return err
		}
	}
	return publisher.Close()
}

// receiveEvents decodes the next eventCount events of sub. A gap is an error.
func receiveEvents(sub *client.Subscription, eventCount int) error {
	for d, err := range sub.All() {
		switch {
		case err != nil:
			return err
		case d.Kind == client.KindGap:
			return fmt.Errorf("subscriber received a gap notice: %v", d.Gap)
		case d.Event() != nil:
			eventCount--
			if eventCount == 0 {
				return nil
			}
		}
	}
	return fmt.Errorf("subscription ended with %d events still expected", eventCount)
}

// measureDelivery returns the CPU nanoseconds per event of send and of delivering its eventCount events to a
// subscription q at the last broker.
func (c *scalingCluster) measureDelivery(q client.Query, eventCount int, send func() error) (float64, error) {
	sub, err := c.lastClient.Subscribe(c.e.ctx, q)
	if err != nil {
		return 0, err
	}
	defer func() { _ = sub.Close() }() // Close can fail only for a durable subscription
	return c.measureCPUPerUnit(eventCount, func() error {
		go func() {
			if err := send(); err != nil {
				c.e.fail(err)
			}
		}()
		return receiveEvents(sub, eventCount)
	})
}

// measureStreamedDelivery calls measureDelivery with events sent by publishEvents.
func (c *scalingCluster) measureStreamedDelivery(q client.Query, eventCount int, fill func(e *event.Event, i int)) (float64, error) {
	return c.measureDelivery(q, eventCount, func() error { return c.publishEvents(eventCount, fill) })
}
