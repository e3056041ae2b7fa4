package cli

import "testing"

func TestAppendFloatWritesDecimalPointOrExponent(t *testing.T) {
	for f, expected := range map[float64]string{0: "0.0", -60: "-60.0", 0.1: "0.1", 1e-6: "0.000001", 1e-7: "1e-07", 1e20: "100000000000000000000.0", 1e21: "1e+21"} {
		if actual := string(appendFloat(nil, f)); actual != expected {
			t.Errorf("appendFloat(%v) = %s, expected %s", f, actual, expected)
		}
	}
}

func TestAppendTimeWritesUTCWithoutTrailingZeros(t *testing.T) {
	for unixNanos, expected := range map[int64]string{0: "1970-01-01T00:00:00Z", -5e8: "1969-12-31T23:59:59.5Z"} {
		if actual := string(appendTime(nil, unixNanos)); actual != expected {
			t.Errorf("appendTime(%d) = %s, expected %s", unixNanos, actual, expected)
		}
	}
}
