package fuzzy

import (
	"math/big"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

func TestTimeConversionIsExact(t *testing.T) {
	g := newGenerator(1)
	for range 20000 {
		timestamp := time.Unix(pickRandom(g, g.Int64N(315569520000)-62167219200, 1<<63/1_000_000_000+g.Int64N(3)-1), g.Int64N(1e9))
		expected := big.NewInt(timestamp.Unix())
		expected.Add(expected.Mul(expected, big.NewInt(1e9)), big.NewInt(int64(timestamp.Nanosecond())))
		n := convertTime(timestamp)
		actual, _ := big.NewFloat(n.float).Int(nil)
		actual.Add(actual, big.NewInt(n.remainder))
		if nearest, _ := expected.Float64(); actual.Cmp(expected) != 0 || n.float != nearest || !n.toTime().Equal(timestamp) {
			t.Fatalf("%v is %+v, which converts back to %v", timestamp, n, n.toTime())
		}
	}
}

func TestDistantTimesCauseNoNotice(t *testing.T) {
	seen := []AttributeSummary{{Name: "t", Kinds: 1<<event.KindTime | 1<<event.KindText, SampleText: "9999-12-31T23:59:59Z"}}
	for text, expected := range map[string]int{`t > "2026-01-01T00:00:00Z"`: 0, `t != "9999-12-31T23:59:59Z"`: 0, "t > 5": 1} {
		f, err := Compile(text, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if notices := f.Notices(seen); len(notices) != expected {
			t.Errorf("%s: Notices = %q, expected %d", text, notices, expected)
		}
	}
}

func TestTimeIsComparableOnlyWithSetContainingTime(t *testing.T) {
	e := event.New("t", map[string]event.Value{"t": event.UnixNano(1)})
	for _, c := range []struct {
		text     string
		expected bool
	}{
		{`t != "9999-12-31T23:59:59Z"`, true},
		{`t != "never"`, false},
		{`t != "2026-01-01T00:00:00Z"`, true},
		{`t != "9999-12-31T23:59:59Z" and t != "never"`, false},
	} {
		compiled, err := Compile(c.text, Options{})
		if err != nil {
			t.Fatal(err)
		}
		unmarshaled, err := Unmarshal(compiled.Marshal())
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range []*Filter{compiled, unmarshaled} {
			if _, matched := f.Score(&e); matched != c.expected {
				t.Errorf("%s: matched = %v, expected %v", c.text, matched, c.expected)
			}
		}
	}
}
