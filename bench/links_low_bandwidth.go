package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
)

const (
	natsLeafBaseline    = "NATS leaf nodes, JSON, s2_best"
	urgentBitsPerSecond = 64e3
	urgentBacklogSize   = 5000
	thinBitsPerSecond   = 256e3
)

var trackFiles = []string{"ships.csv", "aircraft.jsonl"}

func init() {
	for _, rtt := range []time.Duration{100 * time.Millisecond, 600 * time.Millisecond} {
		registerComparison(comparison{name: fmt.Sprint("urgent-", rtt), against: natsLeafBaseline, unit: "ms", lowerIsBetter: true,
			run: func(e *runEnv) (float64, float64, error) {
				return compareFlashLatency(e, newLinkShape(urgentBitsPerSecond, rtt))
			}})
		registerComparison(comparison{name: fmt.Sprint("thin-link-", rtt), against: natsLeafBaseline, unit: "events/s",
			run: newTransferComparison(newLinkShape(thinBitsPerSecond, rtt), func(t transferRates) float64 { return t.eventsPerSecond })})
	}
	registerComparison(comparison{name: "thin-link-sustained-600ms", against: natsLeafBaseline, unit: "events/s",
		run: newTransferComparison(newLinkShape(thinBitsPerSecond, 600*time.Millisecond), func(t transferRates) float64 { return t.sustainedEventsPerSecond })})
	for _, megabits := range []float64{2, 10} {
		registerComparison(comparison{name: fmt.Sprintf("link-%gmbit", megabits), against: natsLeafBaseline, unit: "events/s",
			run: newTransferComparison(newLinkShape(megabits*1e6, 20*time.Millisecond), func(t transferRates) float64 { return t.eventsPerSecond })})
	}
	registerComparison(comparison{name: "thin-link-use", against: "the target, at 100ms", unit: "% of the link", run: measureLinkUtilization})
}

// compareFlashLatency returns the latency in milliseconds of flash events published behind a backlog. For Fieldcast,
// it is the maximum of 8 events sent while the backlog drains. NATS gets one event, because that waits for the whole
// backlog.
func compareFlashLatency(e *runEnv, shape netsim.Shape) (ours, peer float64, err error) {
	fieldcastPair, err := e.startFieldcastPair(shape)
	if err != nil {
		return 0, 0, err
	}
	natsPair, err := e.startNATSPair(shape)
	if err != nil {
		return 0, 0, err
	}
	var group errgroup.Group
	group.Go(func() (err error) { ours, err = measureMaxFlashLatency(e, fieldcastPair, 8); return err })
	group.Go(func() (err error) { peer, err = measureMaxFlashLatency(e, natsPair, 1); return err })
	err = group.Wait()
	return ours, peer, err
}

func measureMaxFlashLatency(e *runEnv, p *linkedPair, flashCount int) (milliseconds float64, err error) {
	events := generatePositionEvents(urgentBacklogSize + 1)
	flash := events[urgentBacklogSize]
	flash.Priority = event.Flash
	if err := p.sendWarmupEvent(e.ctx, events[0]); err != nil {
		return 0, err
	}
	if err := p.publish(events[:urgentBacklogSize]...); err != nil {
		return 0, err
	}
	sendTimes := make([]time.Time, flashCount)
	for i := range sendTimes {
		time.Sleep(500*time.Millisecond + rand.N(250*time.Millisecond))
		if len(p.routineArrivals) == urgentBacklogSize {
			return 0, fmt.Errorf("backlog of %d events drained before flash event %d of %d was sent", urgentBacklogSize, i+1, flashCount)
		}
		sendTimes[i] = time.Now()
		if err := p.publish(flash); err != nil {
			return 0, err
		}
	}
	for _, start := range sendTimes {
		arrivalTime, err := waitForArrivals(e.ctx, p.flashArrivals, 1)
		if err != nil {
			return 0, err
		}
		milliseconds = max(milliseconds, arrivalTime.Sub(start).Seconds()*1000)
	}
	_, err = waitForArrivals(e.ctx, p.routineArrivals, urgentBacklogSize)
	return milliseconds, err
}

// generatePositionEvents returns count aircraft reports with random positions.
func generatePositionEvents(count int) []event.Event {
	r := rand.New(rand.NewPCG(1, 2))
	shape := event.ShapeOf("track", "id", "lat", "lon", "altitude", "speed", "heading")
	events := make([]event.Event, count)
	for i := range events {
		events[i] = event.Event{Shape: shape, Values: []event.Value{
			event.Text(fmt.Sprint("AC", r.IntN(500))), event.Number(float64(40e5+r.IntN(20e5)) / 1e5), event.Number(float64(r.IntN(20e5)) / 1e5),
			event.Integer(r.Int64N(12000)), event.Integer(r.Int64N(300)), event.Integer(r.Int64N(360)),
		}}
	}
	return events
}

// transferRates describes the transfer of one file over a previously idle link.
type transferRates struct {
	eventsPerSecond, bitsPerSecond float64 // from the first publish to the last arrival
	sustainedEventsPerSecond       float64 // over the second half of the file
}

func (p *linkedPair) measureTransfer(ctx context.Context, events []event.Event) (t transferRates, err error) {
	if err := p.sendWarmupEvent(ctx, events[0]); err != nil {
		return t, err
	}
	start, initialBytes := time.Now(), p.line.Bytes()
	if err := p.publish(events...); err != nil {
		return t, err
	}
	midpoint, err := waitForArrivals(ctx, p.routineArrivals, len(events)/2)
	last, secondHalfCount := midpoint, 0
	for i := len(events) / 2; i < len(events) && err == nil; i++ {
		// Exclude events that arrived in the same block as the midpoint event: they were transmitted before midpoint.
		last, err = waitForArrivals(ctx, p.routineArrivals, 1)
		if last.Sub(midpoint) > 20*time.Millisecond {
			secondHalfCount++
		}
	}
	seconds := last.Sub(start).Seconds()
	return transferRates{
		eventsPerSecond:          float64(len(events)) / seconds,
		bitsPerSecond:            float64(8*(p.line.Bytes()-initialBytes)) / seconds,
		sustainedEventsPerSecond: float64(secondHalfCount) / last.Sub(midpoint).Seconds(),
	}, err
}

// newTransferComparison returns a comparison function that reports, for each system, the geometric mean of selectRate
// over trackFiles.
func newTransferComparison(shape netsim.Shape, selectRate func(transferRates) float64) func(*runEnv) (ours, peer float64, err error) {
	computeGeometricMean := func(transfers []transferRates) float64 {
		product := 1.0
		for _, t := range transfers {
			product *= selectRate(t)
		}
		return math.Pow(product, 1/float64(len(transfers)))
	}
	return func(e *runEnv) (ours, peer float64, err error) {
		results, err := transferTracks(e, shape, e.startFieldcastPair, e.startNATSPair)
		if err != nil {
			return 0, 0, err
		}
		return computeGeometricMean(results[0]), computeGeometricMean(results[1]), nil
	}
}

// measureLinkUtilization returns the lowest percentage of the link's bandwidth that any of trackFiles used.
func measureLinkUtilization(e *runEnv) (ours, target float64, err error) {
	results, err := transferTracks(e, newLinkShape(thinBitsPerSecond, 100*time.Millisecond), e.startFieldcastPair)
	if err != nil {
		return 0, 0, err
	}
	ours = math.Inf(1)
	for _, t := range results[0] {
		ours = min(ours, 100*t.bitsPerSecond/thinBitsPerSecond)
	}
	return ours, 80, nil
}

// transferTracks sends each of trackFiles through each of systems, concurrently and over separate links. The result is
// indexed by system, then by file.
func transferTracks(e *runEnv, shape netsim.Shape, systems ...func(netsim.Shape) (*linkedPair, error)) ([][]transferRates, error) {
	results := make([][]transferRates, len(systems))
	var runs []func() error
	for f, name := range trackFiles {
		events, err := readTracks(e, name)
		if err != nil {
			return nil, err
		}
		for s, connect := range systems {
			c, err := connect(shape)
			if err != nil {
				return nil, err
			}
			results[s] = append(results[s], transferRates{})
			runs = append(runs, func() (err error) {
				results[s][f], err = c.measureTransfer(e.ctx, events)
				return err
			})
		}
	}
	var group errgroup.Group
	for _, run := range runs {
		group.Go(run)
	}
	return results, group.Wait()
}

// readTracks parses the data file name as `client pub` does.
func readTracks(e *runEnv, name string) (events []event.Event, err error) {
	path, err := e.findDataFile(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	reader, err := ingest.Open(e.ctx, file, name, ingest.Options{Type: "track"})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for {
		next, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return nil, err
		}
		var copied event.Event
		if err := event.Row(event.AppendRow(nil, next)).Decode(next.Shape, &copied); err != nil {
			return nil, err
		}
		events = append(events, copied)
	}
}
