package main

import (
	"math"
	"testing"
)

// A baseline with more false positives than theory predicts would bias the comparison toward the IBF.
func TestBloomBaselinesMatchTheoreticalRate(t *testing.T) {
	expected := math.Pow(1-math.Exp(-paperHashCount*500.0/paperCellCount), paperHashCount)
	topics := generateTopicNames()[:20_000]
	for _, kind := range equalCellFilters {
		actual, err := measureFalsePositiveRate(kind, topics, 500)
		if err != nil || actual > 1.15*expected {
			t.Errorf("%s: false positive rate = %g, %v; expected at most 1.15 times the theoretical %g", kind.name, actual, err, expected)
		}
	}
}

func TestIBFDiscoverySendsAtMostOneFifthOfBytes(t *testing.T) {
	const matchingCount = discoveryBrokerCount / 10
	cluster, err := generateMembers(matchingCount)
	if err != nil {
		t.Fatal(err)
	}
	bytesByMethod := map[string]int{}
	for _, m := range discoveryMethods {
		cost, err := simulateDiscovery(m, cluster, matchingCount)
		if err != nil {
			t.Fatal(err)
		}
		bytesByMethod[m.name] = cost.byteCount
	}
	if 5*bytesByMethod["IBF"] > bytesByMethod["all subscriptions"] {
		t.Errorf("bytes by method = %v, expected IBF to send at most 1/5 of all subscriptions", bytesByMethod)
	}
}
