package fuzzy

import (
	"fmt"
	"math"
	"slices"
)

// Judgement is a pairwise comparison: Prefer is By times as important as Over. By ranges from 1/9 to 9.
type Judgement struct {
	Prefer, Over string
	By           float64
}

// JudgementError identifies the judgement that makes the input of [AHP] invalid.
type JudgementError struct {
	Index   int // in the slice passed to AHP
	Message string
}

func (e *JudgementError) Error() string { return e.Message }

// MaxInconsistency is the highest consistency ratio that [AHP] accepts.
const MaxInconsistency = 0.1

// randomIndex is Saaty's mean consistency index of random judgements, indexed by the count of compared items.
var randomIndex = []float64{3: 0.58, 0.90, 1.12, 1.24, 1.32, 1.41, 1.45, 1.49, 1.51, 1.48, 1.56, 1.57, 1.59}

// AHP computes weights that sum to 1 from judgements, which must compare every pair of names once.
// It uses the analytic hierarchy process: the weights are the principal eigenvector of the comparison
// matrix. It also returns the consistency ratio. A non-nil error is a [*JudgementError].
func AHP(judgements []Judgement) (weights map[string]float64, ratio float64, err error) {
	names, matrix, err := buildComparisonMatrix(judgements)
	if err != nil {
		return nil, 0, err
	}
	eigenvector, eigenvalue := computePrincipalEigenvector(matrix)
	weights = map[string]float64{}
	for i, name := range names {
		weights[name] = eigenvector[i]
	}
	if n := len(names); n > 2 {
		ratio = max(0, (eigenvalue-float64(n))/float64(n-1)/randomIndex[n])
	}
	if ratio <= MaxInconsistency {
		return weights, ratio, nil
	}
	worstIndex, maxDeviation := 0, 0.0
	for i, j := range judgements {
		if deviation := math.Abs(math.Log(j.By * weights[j.Over] / weights[j.Prefer])); deviation > maxDeviation+scoreEpsilon {
			worstIndex, maxDeviation = i, deviation
		}
	}
	j := judgements[worstIndex]
	return nil, ratio, &JudgementError{worstIndex, fmt.Sprintf(
		"the judgements contradict each other: their consistency ratio is %.3g, above the limit of %g; the least consistent is %q over %q by %.3g, so move it towards %.2g",
		ratio, MaxInconsistency, j.Prefer, j.Over, j.By, weights[j.Prefer]/weights[j.Over])}
}

// buildComparisonMatrix validates judgements. matrix[a][b] is the importance of names[a] relative to names[b].
func buildComparisonMatrix(judgements []Judgement) (names []string, matrix [][]float64, err error) {
	maxNames := len(randomIndex) - 1
	registerName := func(name string) int {
		if !slices.Contains(names, name) {
			names = append(names, name)
			matrix = append(matrix, make([]float64, maxNames+2))
			matrix[len(names)-1][len(names)-1] = 1
		}
		return slices.Index(names, name)
	}
	reject := func(i int, format string, args ...any) ([]string, [][]float64, error) {
		return nil, nil, &JudgementError{i, fmt.Sprintf(format, args...)}
	}
	for i, j := range judgements {
		a, b := registerName(j.Prefer), registerName(j.Over)
		switch {
		case len(names) > maxNames:
			return reject(i, "the judgements compare more than %d attributes, the limit of the consistency check; specify weights directly", maxNames)
		case a == b:
			return reject(i, "%q is judged against itself; remove this judgement", j.Prefer)
		case matrix[a][b] != 0:
			return reject(i, "%q and %q are judged twice; keep one judgement", j.Prefer, j.Over)
		case j.By < 0.11 || j.By > 9 || math.IsNaN(j.By):
			return reject(i, "%g is outside the AHP scale; use 1 (equal) to 9 (far more important)", j.By)
		}
		matrix[a][b], matrix[b][a] = j.By, 1/j.By
	}
	for a, row := range matrix {
		if b := slices.Index(row[:len(names)], 0); b >= 0 {
			return reject(len(judgements)-1, "%q and %q are not judged against each other; add a judgement for every pair", names[a], names[b])
		}
	}
	return names, matrix, nil
}

// computePrincipalEigenvector uses power iteration, which converges for any positive matrix. vector sums to 1.
func computePrincipalEigenvector(matrix [][]float64) (vector []float64, eigenvalue float64) {
	n := len(matrix)
	vector, next := slices.Repeat([]float64{1 / float64(n)}, n), make([]float64, n)
	for range 1000 {
		eigenvalue = 0
		for i, row := range matrix {
			next[i] = 0
			for j, w := range vector {
				next[i] += row[j] * w
			}
			eigenvalue += next[i]
		}
		totalChange := 0.0
		for i := range vector {
			totalChange += math.Abs(next[i]/eigenvalue - vector[i])
			vector[i] = next[i] / eigenvalue
		}
		if totalChange < 1e-14 {
			break
		}
	}
	return vector, eigenvalue
}
