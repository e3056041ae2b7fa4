package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/internal/telemetry"
)

func init() {
	registerComparison(comparison{name: "metrics", against: "the target", unit: "% of the rate", run: measureMetricsOverhead})
}

// measureMetricsOverhead returns the throughput with metrics as a percentage of the throughput without. The difference
// is small, so it takes many short samples.
func measureMetricsOverhead(e *runEnv) (percent, target float64, err error) {
	sides, err := e.startAndConnectSystems(newDefaultLoad(makeUnfilteredBoxes(1)), newEmbeddedStarter(true), newEmbeddedStarter(false))
	if err != nil {
		return 0, 0, err
	}
	rates, err := measureInterleaved(30, 250*time.Millisecond, sides...)
	if err != nil {
		return 0, 0, err
	}
	return 100 * rates[0] / rates[1], 97, nil
}

// newEmbeddedStarter returns a starter that runs this executable as the broker, because `broker serve` cannot disable
// metrics.
func newEmbeddedStarter(enableMetrics bool) systemStarter {
	return func(e *runEnv) (system, error) {
		executable, err := os.Executable()
		if err != nil {
			return nil, err
		}
		addrs, err := findFreeAddresses(1)
		if err != nil {
			return nil, err
		}
		flag := fmt.Sprint("--metrics=", enableMetrics)
		p, err := e.startProcess(addrs[0], executable, "embedded", flag, addrs[0], filepath.Join(e.tempDirectory, flag))
		return &fieldcastSystem{e: e, brokers: []*brokerProcess{{process: p}}}, err
	}
}

// embeddedCommand is the hidden subcommand that newEmbeddedStarter runs.
type embeddedCommand struct {
	Metrics   bool
	Listen    string `arg:""`
	Directory string `arg:""`
}

// Run serves until it receives a signal. It scrapes its own metrics every second, far more often than a typical
// collector.
func (c *embeddedCommand) Run(s settings) (err error) {
	config := broker.Config{Name: "embedded", Listen: c.Listen, Gossip: "127.0.0.1:0", Data: c.Directory}
	if c.Metrics {
		if config.Telemetry, err = telemetry.New(s.ctx, config.Name, ""); err != nil {
			return err
		}
	}
	b, err := broker.Start(config)
	if err != nil {
		return err
	}
	for {
		select {
		case <-time.After(time.Second):
			config.Telemetry.Handler().ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil))
		case <-s.ctx.Done():
			return b.Close()
		}
	}
}
