package main

import (
	"os"
	"slices"
	"testing"
)

func TestMeasureReportsMediansAndCleansUp(t *testing.T) {
	ours, peers := []float64{9, 1, 2}, []float64{8, 100, 6}
	var directories []string
	c := comparison{lowerIsBetter: true, run: func(e *runEnv) (float64, float64, error) {
		directories = append(directories, e.tempDirectory)
		return ours[len(directories)-1], peers[len(directories)-1], nil
	}}
	r, err := c.measure(settings{ctx: t.Context()}, 3)
	if err != nil || r.Ours != 2 || r.Peer != 8 || r.Ratio != 4 {
		t.Fatalf("measure = %+v, %v; expected Ours 2, Peer 8 and Ratio 4", r, err)
	}
	if _, err := os.Stat(directories[0]); err == nil {
		t.Fatalf("temporary directory %s still exists after the run", directories[0])
	}
}

func TestSelectByNameMatchesDashSeparatedPrefix(t *testing.T) {
	names, identity := []string{"match-geo", "match-geo-1m", "match-geoid"}, func(s string) string { return s }
	if actual, err := selectByName(names, identity, []string{"match-geo"}); err != nil || !slices.Equal(actual, names[:2]) {
		t.Fatalf("selectByName(match-geo) = %v, %v; expected %v", actual, err, names[:2])
	}
	if _, err := selectByName(names, identity, []string{"mat"}); err == nil {
		t.Fatal("selectByName(mat) succeeded, expected an unknown name error")
	}
}
