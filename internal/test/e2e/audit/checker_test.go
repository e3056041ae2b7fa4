package audit

import (
	"strconv"
	"strings"
	"testing"
)

func TestCheckerDetectsEachKindOfViolation(t *testing.T) {
	// A step "N" is the event with sequence number N, and "N?" is the same, marked as a possible duplicate.
	// "gN" is a gap notice for N lost events, and "r" allows unmarked duplicates.
	for steps, expected := range map[string]string{
		"0 1 2":        "exactly once",
		"0 1 1? 2":     "allowed",
		"0 g2 3":       "allowed",
		"g0 5 6":       "allowed",
		"0 g1 g1 2 4":  "allowed",
		"0 1 r 0 1 2":  "allowed",
		"0 1 r 1 2 2":  "violation",
		"1":            "violation",
		"0 1 1":        "violation",
		"0 2 g1":       "violation",
		"0 g1 3":       "violation",
		"0 g1 2 1":     "violation",
		"0 g0 2 3 5 6": "violation",
	} {
		var checker Checker
		for step := range strings.FieldsSeq(steps) {
			if n, _ := strconv.Atoi(strings.Trim(step, "g?")); step[0] == 'g' {
				checker.RecordGap(n, "overflow")
			} else if step == "r" {
				checker.AllowUnmarkedDuplicates()
			} else {
				checker.RecordEvent("a", n, strings.HasSuffix(step, "?"), nil)
			}
		}
		actual := "exactly once"
		if totals, err := checker.Totals(); err != nil {
			actual = "violation"
		} else if totals.CheckExactlyOnce() != nil {
			actual = "allowed"
		}
		if actual != expected {
			t.Errorf("steps %q: result is %s, expected %s", steps, actual, expected)
		}
	}
}
