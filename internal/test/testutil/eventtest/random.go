// Package eventtest generates seeded random events for property tests.
package eventtest

import (
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

var (
	types    = []string{"a", "track.air", "cot.a.f.G.U.C"}
	names    = []string{"lat", "lon", "latitude", "Alt", "höhe", "a", "ab", "kind", "n.x", "z", strings.Repeat("n", 200)}
	texts    = []string{"", "heli", "0035", "日本語", "<&\"\x00", strings.Repeat("x", 127), strings.Repeat("y", 20000)}
	numbers  = []float64{0, math.Copysign(0, -1), 30, -1.5, 1 << 31, -(1 << 31), 1 << 53, math.MaxFloat64, math.SmallestNonzeroFloat64}
	integers = []int64{0, -1, 63, 64, 1<<53 + 1, math.MaxInt64, math.MinInt64}
)

// GenerateEvent returns a valid event whose values are often boundary cases of an encoding.
func GenerateEvent(r *rand.Rand) event.Event {
	attributes := map[string]event.Value{}
	for range r.IntN(len(names)) {
		attributes[pickRandom(r, names)] = generateValue(r)
	}
	e := event.New(pickRandom(r, types), attributes)
	e.Priority = event.Priority(r.IntN(event.Priorities))
	for range r.IntN(6) {
		switch r.IntN(7) {
		case 0:
			e.Key = pickRandom(r, names)
		case 1:
			e.Time = generateTime(r)
		case 2:
			e.TTL = time.Duration(1 + r.Int64N(1<<r.IntN(63)))
		case 3:
			e.Payload = []byte("\xff" + pickRandom(r, texts))
		case 4:
			e.To = append(e.To, pickRandom(r, names))
		case 5:
			e.Trace = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"
		case 6:
			e.Delete = e.Key != ""
		}
	}
	return e
}

func generateValue(r *rand.Rand) event.Value {
	return pickRandom(r, []event.Value{
		{}, event.Number(pickRandom(r, numbers)), event.Number(r.NormFloat64()), event.Integer(pickRandom(r, integers)),
		event.Text(pickRandom(r, texts)), event.Bool(r.IntN(2) == 0), event.Time(generateTime(r)),
	})
}

func generateTime(r *rand.Rand) time.Time {
	return time.Unix(0, pickRandom(r, []int64{0, -1, 1e9, r.Int64N(9e18), -r.Int64N(9e18)})).UTC()
}

func pickRandom[T any](r *rand.Rand, choices []T) T { return choices[r.IntN(len(choices))] }
