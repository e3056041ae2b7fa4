package fuzzy

import (
	"errors"
	"math"
	"strings"
	"testing"
)

func TestAHPFindsThePrincipalEigenvector(t *testing.T) {
	// For three items, the eigenvector is the geometric means of the rows, and the eigenvalue is 1 + k + 1/k.
	weights, ratio, err := AHP([]Judgement{{"a", "b", 2}, {"a", "c", 3}, {"c", "b", 0.5}})
	a, b, c, k := math.Cbrt(6), 1.0, math.Cbrt(1.0/6), math.Cbrt(3.0/4)
	for name, expected := range map[string]float64{"a": a, "b": b, "c": c} {
		expected /= a + b + c
		if err != nil || math.Abs(weights[name]-expected) > 1e-12 {
			t.Errorf("weight of %s = %v (error %v), expected %v", name, weights[name], err, expected)
		}
	}
	if expected := (k + 1/k - 2) / 2 / 0.58; math.Abs(ratio-expected) > 1e-9 {
		t.Errorf("consistency ratio = %v, expected %v", ratio, expected)
	}
}

func TestAHPRejectsInvalidJudgements(t *testing.T) {
	for expected, c := range map[string]struct {
		judgements []Judgement
		index      int
	}{
		`least consistent is "d" over "a"`: {[]Judgement{{"a", "b", 2}, {"a", "c", 4}, {"d", "a", 3}, {"b", "c", 2}, {"b", "d", 4}, {"c", "d", 2}}, 2},
		`"a" and "c" are not`:              {[]Judgement{{"a", "b", 2}, {"b", "c", 2}}, 1},
		"twice":                            {[]Judgement{{"a", "b", 2}, {"b", "a", 2}}, 1},
		"itself":                           {[]Judgement{{"a", "a", 1}}, 0},
		"scale":                            {[]Judgement{{"a", "b", 10}}, 0},
	} {
		_, _, err := AHP(c.judgements)
		if judgementErr, ok := errors.AsType[*JudgementError](err); !ok || judgementErr.Index != c.index || !strings.Contains(err.Error(), expected) {
			t.Errorf("AHP error = %#v, expected %q at index %d", err, expected, c.index)
		}
	}
}
