package ibf_test

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/ibf"
)

func Example() {
	f := ibf.New(2)
	f.Add("track.air")
	f.Add("weather")
	fmt.Println(f.Has("track.air"), f.Has("track.sea"), len(f.Marshal()))
	// Output: true false 51
}

// measureFalsePositiveRate adds keyCount keys to f, checks that an unmarshaled copy has no false
// negatives, and returns the copy's false positive rate.
func measureFalsePositiveRate(t *testing.T, f *ibf.Filter, keyCount int) float64 {
	t.Helper()
	for i := range keyCount {
		f.Add(fmt.Sprint("track.", i))
	}
	f, err := ibf.Unmarshal(f.Marshal())
	if err != nil {
		t.Fatal(err)
	}
	for i := range keyCount {
		if !f.Has(fmt.Sprint("track.", i)) {
			t.Fatalf("key %d of %d is missing", i, keyCount)
		}
	}
	const queryCount = 100_000
	hitCount := 0
	for i := range queryCount {
		if f.Has(fmt.Sprint("other.", i)) {
			hitCount++
		}
	}
	return float64(hitCount) / queryCount
}

func TestNewIsSmallAndAccurate(t *testing.T) {
	for _, keyCount := range []int{-1, 0, 1, 10, 30, 100, 1023, 1024, 50_000} {
		f := ibf.New(keyCount)
		if rate := measureFalsePositiveRate(t, f, keyCount); rate > 1e-3 || keyCount <= 0 && rate > 0 {
			t.Errorf("%d keys: false positive rate = %g, expected at most 0.001, and 0 without keys", keyCount, rate)
		}
		if size := len(f.Marshal()); size > 80+keyCount*13/4 {
			t.Errorf("%d keys: encoding has %d bytes, expected at most 80 + 3.25 per key", keyCount, size)
		}
	}
}

func TestFalsePositiveRateMatchesTheory(t *testing.T) {
	const keyCount = 3000
	for _, cellBits := range []int{1, 3, 8} {
		p := ibf.Params{Dimensions: 4, Partitions: []int{239, 241, 257, 263}, CellBits: cellBits}
		f, err := ibf.NewWith(p)
		if err != nil {
			t.Fatal(err)
		}
		expected := 1.0
		for _, size := range p.Partitions {
			expected *= 1 - math.Exp(-keyCount/float64(p.Dimensions*size*cellBits))
		}
		if actual := measureFalsePositiveRate(t, f, keyCount); math.Abs(actual/expected-1) > 0.2 {
			t.Errorf("CellBits %d: false positive rate = %g, expected %g within 20%%", cellBits, actual, expected)
		}
	}
}

func TestNewWithRejectsInvalidParams(t *testing.T) {
	for _, c := range []struct {
		dimensions, cellBits int
		sizes                []int
		expected             string
	}{
		{0, 8, []int{3}, "Dimensions"},
		{1, 0, []int{3}, "bits"},
		{1, 65, []int{3}, "bits"},
		{1, 8, nil, "partitions"},
		{1, 8, []int{3, 3}, "distinct primes"},
		{1, 8, []int{3, 9}, "distinct primes"},
		{math.MaxInt, 64, []int{math.MaxInt32}, "exceeds the limit"},
	} {
		_, err := ibf.NewWith(ibf.Params{Dimensions: c.dimensions, Partitions: c.sizes, CellBits: c.cellBits})
		if err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%+v: NewWith error = %v", c, err)
		}
	}
}

func TestUnmarshalRejectsCorruptInput(t *testing.T) {
	valid := ibf.New(10).Marshal()
	corrupt := [][]byte{append(bytes.Clone(valid), 0), append([]byte{2}, valid[1:]...)}
	for n := range valid {
		corrupt = append(corrupt, valid[:n])
	}
	for _, b := range corrupt {
		if _, err := ibf.Unmarshal(b); err == nil {
			t.Errorf("Unmarshal accepted %x", b)
		}
	}
}

func TestQueriesDoNotAllocate(t *testing.T) {
	f := ibf.New(10)
	if n := testing.AllocsPerRun(100, func() { f.Add("a"); f.Has("a") }); n != 0 {
		t.Errorf("Add and Has allocate %v times, expected 0", n)
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add(ibf.New(0).Marshal(), "a")
	f.Add([]byte{1, 3, 1, 1, 2, 0}, "")
	f.Fuzz(func(t *testing.T, b []byte, key string) {
		filter, err := ibf.Unmarshal(b)
		if err != nil {
			return
		}
		if remarshaled := filter.Marshal(); !bytes.Equal(remarshaled, b) {
			t.Fatalf("%x round-trips to %x", b, remarshaled)
		}
		filter.Add(key)
		if !filter.Has(key) {
			t.Fatalf("%q is missing", key)
		}
	})
}
