package main

import "testing"

func TestMatchResultsEqualBaseline(t *testing.T) {
	for name, w := range map[string]matchWorkload{"geo": generateGeoWorkload(5000), "equality": generateEqualityWorkload(5000)} {
		w.events = w.events[:2000]
		if _, _, err := compareMatchTime(w); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		w.filters = w.filters[:4000]
		if _, _, err := compareMatchTime(w); err == nil {
			t.Errorf("%s: checksums are equal with 1,000 subscriptions missing, expected a mismatch", name)
		}
	}
}

func TestBoundIndexesMatchLinearScan(t *testing.T) {
	for _, index := range []boundIndex{new(sortedMode), newFullMode(), &segmentedMode{segmentSize: 32}, newSubindexMode()} {
		if _, err := measureMode(index, 300); err != nil {
			t.Error(err)
		}
	}
}
