package sim

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"runtime/debug"
	"testing"
)

var (
	seedCount  = flag.Uint64("seeds", 100, "number of random scenarios that TestGuarantee runs")
	singleSeed = flag.Uint64("seed", 0, "run only this seed in TestGuarantee, and log every step")
)

// findViolations runs a random scenario and returns its violations. A panic counts as one.
func findViolations(s *scenario) (violations []string) {
	defer func() {
		if r := recover(); r != nil {
			violations = append(s.violations, fmt.Sprintf("panic: %v\n%s", r, debug.Stack()))
		}
	}()
	s.runRandomWorkload()
	return s.violations
}

func TestGuarantee(t *testing.T) {
	if *singleSeed != 0 {
		s := generateScenario(*singleSeed)
		s.logOutput = t.Logf
		for _, violation := range findViolations(s) {
			t.Error(violation)
		}
		return
	}
	const workerCount = 4
	for worker := range uint64(workerCount) {
		t.Run(fmt.Sprint(worker), func(t *testing.T) {
			t.Parallel()
			for seed := 1 + worker; seed <= *seedCount; seed += workerCount {
				if violations := findViolations(generateScenario(seed)); len(violations) > 0 {
					t.Errorf("seed %d: %s", seed, violations[0])
				}
			}
		})
	}
}

// hashTrace runs the random scenario for seed, and returns a hash of its log, which has every packet, frame and delivery.
func hashTrace(seed uint64) string {
	s, hash := generateScenario(seed), sha256.New()
	s.logOutput = func(format string, args ...any) { _, _ = fmt.Fprintf(hash, format, args...) }
	findViolations(s)
	return fmt.Sprintf("%x after %d tasks", hash.Sum(nil), s.taskCount)
}

func TestSeedReplaysExactly(t *testing.T) {
	for name, radio := range map[string]bool{"wired": false, "radio": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed, remaining := uint64(1), 4; remaining > 0; seed++ {
				if generateScenario(seed).features.radio != radio {
					continue
				}
				remaining--
				if first, second := hashTrace(seed), hashTrace(seed); first != second {
					t.Errorf("seed %d: the trace hash is %s, then %s", seed, first, second)
				}
			}
		})
	}
}

func TestModelDetectsSabotage(t *testing.T) {
	for name, test := range map[string]struct {
		sabotage  sabotage
		appliesTo func(*scenario) bool
	}{
		"retransmissions are dropped": {sabotage{dropRetransmissions: true}, func(s *scenario) bool { return s.resetRate > 0 && s.envelopeLossRate == 0 }},
		"the disk ignores sync":       {sabotage{ignoreSync: true}, func(s *scenario) bool { return s.faults.crashes }},
	} {
		t.Run(name, func(t *testing.T) {
			const maxSeeds = 200
			for seed := range uint64(maxSeeds) {
				s := generateScenario(seed)
				s.sabotage = test.sabotage
				if !test.appliesTo(s) {
					continue
				}
				if violations := findViolations(s); len(violations) > 0 && len(findViolations(generateScenario(seed))) == 0 {
					t.Logf("seed %d: %.300s", seed, violations[0])
					return
				}
			}
			t.Errorf("none of %d seeds has a violation", maxSeeds)
		})
	}
}
