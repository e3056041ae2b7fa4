package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// comparison measures one workload on Fieldcast and on a baseline.
type comparison struct {
	name           string
	against        string // describes the baseline
	unit           string
	lowerIsBetter  bool
	runsOnlyByName bool // excluded when no names are given on the command line
	// run should take at most about 20 s, and fails if a delivery is missing. It returns a peer of 0 if the comparison
	// has no baseline.
	run func(*runEnv) (ours, peer float64, err error)
}

var comparisons []comparison

// registerComparison adds c to the list of comparisons. Call it from an init function.
func registerComparison(c comparison) { comparisons = append(comparisons, c) }

// errSkipped is wrapped by errors that report a missing program or data file. It counts as a failure only if
// comparisons were selected by name.
var errSkipped = errors.New("skipped")

// result is one row of output. A Ratio above 1 means that Fieldcast is better than the baseline. Peer and the ratios
// are 0 if the comparison has no baseline.
type result struct {
	Name    string    `json:"name"`
	Ours    float64   `json:"ours"`
	Peer    float64   `json:"peer"`
	Unit    string    `json:"unit"`
	Ratio   float64   `json:"ratio"`
	Against string    `json:"against"`
	Ratios  []float64 `json:"ratios"` // one per run
}

func (r result) hasBaseline() bool { return r.Peer != 0 }

type compareCommand struct {
	JSON    bool     `help:"Print one JSON object per comparison."`
	Runs    int      `default:"1" help:"Repeat each comparison and report the medians."`
	Profile string   `type:"existingdir" placeholder:"DIR" help:"Write profiles of each broker and of the load generator to this directory."`
	Verbose bool     `short:"v" help:"Print each sample of a throughput comparison, with the CPU time of the servers and the load generator."`
	Names   []string `arg:"" optional:"" help:"Comparisons to run. NAME also selects NAME-*."`
}

// Run runs the selected comparisons. It continues after a failure, and returns all failures at the end.
func (c *compareCommand) Run(s settings) error {
	if c.Runs < 1 {
		return fmt.Errorf("--runs is %d; it must be at least 1", c.Runs)
	}
	selected, err := selectByName(comparisons, func(c comparison) string { return c.name }, c.Names)
	if err != nil {
		return err
	}
	var failures []error
	for _, row := range selected {
		if row.runsOnlyByName && len(c.Names) == 0 {
			continue
		}
		s.verbose = c.Verbose
		if c.Profile != "" {
			s.profilePrefix = filepath.Join(c.Profile, row.name)
		}
		r, err := row.measure(s, c.Runs)
		switch {
		case s.ctx.Err() != nil:
			return s.ctx.Err()
		case errors.Is(err, errSkipped) && len(c.Names) == 0:
			fmt.Fprintf(os.Stderr, "%s: %v\n", row.name, err)
		case err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", row.name, err))
		case c.JSON:
			failures = append(failures, json.MarshalEncode(jsontext.NewEncoder(os.Stdout), r))
		case !r.hasBaseline():
			fmt.Printf("%-24s %14.1f %14s %-14s %7s  %s\n", r.Name, r.Ours, "-", r.Unit, "-", r.Against)
		default:
			fmt.Printf("%-24s %14.1f %14.1f %-14s %6.2fx  %s\n", r.Name, r.Ours, r.Peer, r.Unit, r.Ratio, r.Against)
		}
	}
	return errors.Join(failures...)
}

// measure runs c runCount times, each in a new runEnv, and returns the medians.
func (c comparison) measure(s settings, runCount int) (result, error) {
	r := result{Name: c.name, Unit: c.unit, Against: c.against}
	ours, peer := make([]float64, runCount), make([]float64, runCount)
	for i := range runCount {
		err := s.runInNewEnv(func(e *runEnv) (err error) {
			ours[i], peer[i], err = c.run(e)
			return err
		})
		if err != nil {
			return r, err
		}
		r.Ratios = append(r.Ratios, c.computeRatio(ours[i], peer[i]))
	}
	r.Ours, r.Peer = computeQuantile(ours, 0.5), computeQuantile(peer, 0.5)
	r.Ratio = c.computeRatio(r.Ours, r.Peer)
	return r, nil
}

func (c comparison) computeRatio(ours, peer float64) float64 {
	if c.lowerIsBetter {
		return peer / ours
	}
	return ours / peer
}

// computeQuantile returns the q-quantile of samples, with linear interpolation. It sorts samples, which must not be
// empty.
func computeQuantile[T ~int64 | ~float64](samples []T, q float64) T {
	slices.Sort(samples)
	position := q * float64(len(samples)-1)
	lower, upper := samples[int(position)], samples[min(int(position)+1, len(samples)-1)]
	return lower + T(float64(upper-lower)*(position-float64(int(position))))
}

// selectByName returns the items whose name is one of names, or starts with one followed by a dash. If names is empty,
// it returns all items.
func selectByName[T any](items []T, getName func(T) string, names []string) ([]T, error) {
	if len(names) == 0 {
		return items, nil
	}
	var selected []T
	for _, name := range names {
		previousCount := len(selected)
		for _, item := range items {
			if strings.HasPrefix(getName(item)+"-", name+"-") {
				selected = append(selected, item)
			}
		}
		if len(selected) == previousCount {
			return nil, fmt.Errorf("unknown name %q; see `go run . list`", name)
		}
	}
	return selected, nil
}
