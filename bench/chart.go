package main

import (
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

// chart is a set of measurement series that share the same x values.
type chart struct {
	fileName       string // without directory or extension
	title          string
	xLabel, yLabel string
	logX, logY     bool // values on a logarithmic axis must be positive
	xs             []float64
	series         []series
}

// series holds the y values for the first len(ys) x values of its chart.
type series struct {
	name string
	ys   []float64
}

// addValue appends y to the series called name, which it creates if necessary.
func (c *chart) addValue(name string, y float64) {
	for i := range c.series {
		if c.series[i].name == name {
			c.series[i].ys = append(c.series[i].ys, y)
			return
		}
	}
	c.series = append(c.series, series{name, []float64{y}})
}

// saveSVG writes the chart to outputDirectory. It does nothing if outputDirectory is "".
func (c *chart) saveSVG(outputDirectory string) error {
	if outputDirectory == "" {
		return nil
	}
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = c.title, c.xLabel, c.yLabel
	var ticks plot.ConstantTicks
	for _, x := range c.xs {
		ticks = append(ticks, plot.Tick{Value: x, Label: formatNumber(x)})
	}
	p.X.Tick.Marker = ticks
	p.Add(plotter.NewGrid())
	var lines []any
	for _, s := range c.series {
		points := make(plotter.XYs, len(s.ys))
		for i, y := range s.ys {
			points[i] = plotter.XY{X: c.xs[i], Y: y}
		}
		lines = append(lines, s.name, points)
	}
	if err := plotutil.AddLinePoints(p, lines...); err != nil {
		return err
	}
	if c.logX {
		p.X.Scale = plot.LogScale{}
	}
	// Extend the y axis so that the legend does not overlap the lines.
	legendFraction := 0.09 * float64(len(c.series))
	if c.logY {
		p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.LogTicks{Prec: -1}
		p.Y.Max *= math.Pow(p.Y.Max/p.Y.Min, legendFraction)
	} else {
		p.Y.Min = min(p.Y.Min, 0)
		p.Y.Max += (p.Y.Max - p.Y.Min) * legendFraction
	}
	p.Legend.Top, p.Legend.Left = true, true
	return p.Save(16*vg.Centimeter, 11*vg.Centimeter, filepath.Join(outputDirectory, c.fileName+".svg"))
}

// writeReport writes the chart to w as a Markdown table with one row per series, and then calls saveSVG.
func (c *chart) writeReport(w io.Writer, outputDirectory string) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %s, by %s:\n\n| |", c.title, c.yLabel, c.xLabel)
	for _, x := range c.xs {
		fmt.Fprintf(&b, " %s |", formatNumber(x))
	}
	fmt.Fprintf(&b, "\n|---|%s\n", strings.Repeat("--:|", len(c.xs)))
	for _, s := range c.series {
		fmt.Fprintf(&b, "| %s |", s.name)
		for _, y := range s.ys {
			fmt.Fprintf(&b, " %s |", formatNumber(y))
		}
		fmt.Fprintf(&b, "%s\n", strings.Repeat(" not run |", len(c.xs)-len(s.ys)))
	}
	if _, err := fmt.Fprintln(w, b.String()); err != nil {
		return err
	}
	return c.saveSVG(outputDirectory)
}

// formatNumber formats x with three significant digits or, from 1,000 up, as an integer with thousands separators.
func formatNumber(x float64) string {
	if x < 1000 {
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
		return strconv.FormatFloat(rounded, 'g', -1, 64)
	}
	s := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}
