package main

import (
	"context"
	"fmt"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/cli"
)

// thresholdFlag is the value of --threshold. It rejects 0, which the API interprets as the default.
type thresholdFlag float64

// Validate is called by kong.
func (t thresholdFlag) Validate() error {
	if !(t > 0 && t <= 1) {
		return fmt.Errorf("%v is out of range; use a score above 0 and up to 1", float64(t))
	}
	return nil
}

// filterFlags are shared by sub and explain.
type filterFlags struct {
	Where     string         `help:"The filter." placeholder:"FILTER" xor:"filter"`
	XML       string         `help:"A file with the subscription as XML." placeholder:"FILE" xor:"filter"`
	Threshold *thresholdFlag `help:"The minimum score that matches, above 0 and up to 1 (default 0.8)." placeholder:"T"`
}

// getThreshold returns 0, which selects the default, if --threshold is not set.
func (f *filterFlags) getThreshold() float64 {
	if f.Threshold == nil {
		return 0
	}
	return float64(*f.Threshold)
}

type subCommand struct {
	Pattern string `arg:"" optional:"" help:"An event type pattern, in which * matches one token and a final > matches one or more. Quote it."`
	filterFlags

	Count       int           `help:"Exit after this many events." placeholder:"N"`
	Idle        time.Duration `help:"Exit after this long without an event." placeholder:"DURATION"`
	Durable     string        `help:"Use a durable subscription with this name: the broker retains its events while the client is disconnected, and the next run resumes it." placeholder:"NAME"`
	Snapshot    bool          `help:"Start with the newest event of each key."`
	Latest      bool          `help:"When there is a backlog, skip to the newest event of each key."`
	Transitions bool          `help:"Report when a key enters or leaves the filter."`
	As          []string      `help:"Also receive the events addressed to these names." placeholder:"NAME"`

	JSON    bool     `group:"Output" help:"Print one JSON object per line, which pub can read back." xor:"format"`
	CSV     bool     `group:"Output" help:"Print CSV that is safe to open in a spreadsheet." xor:"format"`
	GeoJSON bool     `group:"Output" name:"geojson" help:"Print a GeoJSON feature collection." xor:"format"`
	Columns []string `group:"Output" help:"The attributes that have a CSV column (default: those of the first event)." placeholder:"NAME"`
}

func (*subCommand) Help() string {
	return `Prints a line starting with "ready" on standard error once every reachable broker routes to it, then events as they arrive. It reconnects automatically.

Examples:

	client sub '>'
	client sub track.sea --where 'within(40.69, -74.04, 1km) ~2km and SOG >= 20 ~10' --threshold 0.6
	client sub 'report.>' --durable desk --json >> reports.jsonl
	client sub 'track.*' --snapshot --idle 2s --geojson > picture.geojson`
}

func (c *subCommand) Run(ctx context.Context, env *cli.Env) error {
	sub := cli.Sub{XMLPath: c.XML, MaxEvents: c.Count, IdleTimeout: c.Idle, Columns: c.Columns, Query: client.Query{
		Pattern: c.Pattern, Filter: c.Where, Threshold: c.getThreshold(), Durable: c.Durable,
		Snapshot: c.Snapshot, Latest: c.Latest, Transitions: c.Transitions, Addresses: c.As,
	}}
	switch {
	case c.JSON:
		sub.Format = "json"
	case c.CSV:
		sub.Format = "csv"
	case c.GeoJSON:
		sub.Format = "geojson"
	}
	return sub.Run(ctx, env)
}
