package main

import (
	"slices"
	"strings"
	"testing"
)

type fakeMessage int64

func (n fakeMessage) sequence() int64 { return int64(n) }

func TestDeliveryCheckerDetectsMissingOrDuplicateDelivery(t *testing.T) {
	region := generateOnePercentBoxes(1)[0]
	var valid []fakeMessage
	for n := range 3 * maxRoundSize {
		if r := getReports()[n%maxRoundSize]; region.contains(r.lat, r.lon) {
			valid = append(valid, fakeMessage(n))
		}
	}
	checkDeliveries := func(deliveries []fakeMessage) error {
		return settings{ctx: t.Context()}.runInNewEnv(func(e *runEnv) error {
			checker := e.newDeliveryChecker(newDefaultLoad(nil), region)
			for _, n := range deliveries {
				checker.recordDelivery(n)
			}
			return checker.waitForRounds(2)
		})
	}
	if err := checkDeliveries(valid); err != nil {
		t.Fatal(err)
	}
	for index := range len(valid) / 2 {
		withMissing := slices.Delete(slices.Clone(valid), index, index+1)
		withDuplicate := slices.Insert(slices.Clone(valid), index, valid[index])
		for _, invalid := range [][]fakeMessage{withMissing, withDuplicate} {
			if err := checkDeliveries(invalid); err == nil || !strings.Contains(err.Error(), "subscriber received sequence") {
				t.Fatalf("%d deliveries instead of %d, modified at index %d: error = %v, expected a sequence mismatch",
					len(invalid), len(valid), index, err)
			}
		}
	}
}
