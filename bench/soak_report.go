package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// resourceUsage is a broker's resource consumption. Sizes are in megabytes.
type resourceUsage struct{ resident, heap, goroutines, disk float64 }

// samplePeakUsage records each broker's peak usage before and after midpoint. It skips a broker that is down or
// suspended.
func (t *soakTest) samplePeakUsage(ctx context.Context, midpoint time.Time) {
	for half := 0; sleepContext(ctx, 3*time.Second); {
		if time.Now().After(midpoint) {
			half = 1
		}
		for _, b := range t.brokers {
			if usage, err := b.readResourceUsage(ctx); err == nil {
				p := &b.peaks[half]
				*p = resourceUsage{max(p.resident, usage.resident), max(p.heap, usage.heap), max(p.goroutines, usage.goroutines), max(p.disk, usage.disk)}
			}
		}
	}
}

func (b *soakBroker) readResourceUsage(ctx context.Context) (usage resourceUsage, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+b.HTTP+"/metrics", nil)
	if err != nil {
		return usage, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return usage, err
	}
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return usage, err
	}
	sumGauge := func(name string) (value float64) {
		for _, m := range families[name].GetMetric() {
			value += m.GetGauge().GetValue()
		}
		return value
	}
	usage = resourceUsage{
		resident:   sumGauge("process_resident_memory_bytes") / 1e6,
		heap:       sumGauge("go_memstats_heap_alloc_bytes") / 1e6,
		goroutines: sumGauge("go_goroutines"),
	}
	return usage, filepath.WalkDir(b.dataDirectory, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err == nil { // the broker may have just deleted it
			usage.disk += float64(info.Size()) / 1e6
		}
		return nil
	})
}

// writeReport waits for the readers to catch up, writes their delivery totals and the brokers' peak usage to w, and
// returns all failures.
func (t *soakTest) writeReport(w io.Writer, duration time.Duration) (failures error) {
	ctx, cancel := context.WithTimeout(t.ctx, soakPauseDuration+time.Minute)
	defer cancel()
	published := 0
	for _, f := range t.feeds {
		published += f.AcceptedCount()
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	writeRow := func(format string, cells ...any) { _, _ = fmt.Fprintf(table, format+"\n", cells...) } // Flush returns any write error
	writeRow("%v: %d events, %d short-lived subscriptions, faults %v\n", duration, published, t.churnSubscriptionCount.Load(), t.faultCounts)
	writeRow("reader\treceived\tmissing\trepeated\tgaps\tstatus")
	for _, r := range t.readers {
		totals, err := r.WaitForAccepted(ctx, t.feeds...)
		if err == nil && r.isDurable() && totals.Missing > 0 {
			err = totals.CheckExactlyOnce()
		}
		status := "ok"
		if err != nil {
			status, failures = "FAILED", errors.Join(failures, fmt.Errorf("%s at %s: %w", r.behavior, r.broker.name, err))
		}
		writeRow("%s at %s\t%d\t%d\t%d\t%v\t%s", r.behavior, r.broker.name, totals.Received, totals.Missing, totals.Repeated, totals.Gaps, status)
	}
	writeRow("\npeaks, first half / second\tresident MB\theap MB\tgoroutines\tdisk MB")
	for i, b := range t.brokers {
		name, first, second := b.name, b.peaks[0], b.peaks[1]
		if i < soakStableBrokerCount {
			name += ", never restarted"
		}
		writeRow("%s\t%.1f / %.1f\t%.1f / %.1f\t%.0f / %.0f\t%.1f / %.1f", name,
			first.resident, second.resident, first.heap, second.heap, first.goroutines, second.goroutines, first.disk, second.disk)
		if first.goroutines == 0 || second.goroutines == 0 {
			failures = errors.Join(failures, fmt.Errorf("broker %s returned no metrics during one half of the run", b.name))
		}
	}
	return errors.Join(failures, table.Flush())
}
