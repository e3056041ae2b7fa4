package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

type plotCommand struct {
	File string `arg:"" help:"The SVG file to write."`
}

// Run plots the ratios in the --json output on standard input, omitting rows that have no baseline. The scale is
// logarithmic, so that a ratio and its inverse have bars of equal length.
func (c *plotCommand) Run() error {
	var results []result
	for decoder := jsontext.NewDecoder(os.Stdin); ; {
		var r result
		if err := json.UnmarshalDecode(decoder, &r); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("parsing standard input as --json output: %w", err)
		}
		if r.hasBaseline() {
			results = append(results, r)
		}
	}
	slices.Reverse(results)
	var names []string
	var bars plotter.Values
	var labels plotter.XYLabels
	for i, r := range results {
		length := math.Log2(r.Ratio)
		names, bars = append(names, r.Name), append(bars, length)
		labels.XYs, labels.Labels = append(labels.XYs, plotter.XY{X: max(length, 0), Y: float64(i)}), append(labels.Labels, formatNumber(r.Ratio)+"x")
	}
	barChart, err := plotter.NewBarChart(bars, vg.Points(11))
	if err != nil {
		return fmt.Errorf("no ratios to plot; pipe the output of `go run . --json` to standard input: %w", err)
	}
	barChart.Horizontal, barChart.Color, barChart.LineStyle.Width = true, plotutil.Color(2), 0
	labelPlotter, err := plotter.NewLabels(labels)
	if err != nil {
		return err
	}
	labelPlotter.Offset = vg.Point{X: 4, Y: -3}
	p := plot.New()
	p.Title.Text = "Fieldcast against its peer; above 1 is better"
	var ticks plot.ConstantTicks
	for power := -2.0; power <= 8; power++ {
		ticks = append(ticks, plot.Tick{Value: power, Label: formatNumber(math.Exp2(power))})
	}
	p.X.Tick.Marker = ticks
	p.Add(plotter.NewGrid(), barChart, labelPlotter)
	p.NominalY(names...)
	return p.Save(16*vg.Centimeter, vg.Length(2+0.65*float64(len(names)))*vg.Centimeter, c.File)
}
