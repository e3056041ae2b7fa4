package subindex

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/internal/base/keytable"
)

// generator generates random boxes and points in a few dimensions. It draws from a small set of values, so they are often equal.
type generator struct {
	*rand.Rand
	names  []string
	values []float64
	ops    []Op
}

func newGenerator(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.names = strings.Split("abcdefghijkl"[:[]int{1, 2, 3, 12}[g.IntN(4)]], "")
	g.ops = [][]Op{{Range}, {Keys}, {Range, Range, Keys}, {Range, Keys, Present, Prefix, Substring}}[g.IntN(4)]
	origin, scale := []float64{0, 1.7e18}[g.IntN(2)], []float64{1e-320, 1, 1000, 1e300}[g.IntN(4)]
	for range 2 + g.IntN(200) {
		g.values = append(g.values, origin+scale*g.NormFloat64())
	}
	if g.IntN(3) == 0 {
		g.values = append(g.values, math.MaxFloat64, -math.MaxFloat64, 0, math.Copysign(0, -1), math.Inf(1), math.Inf(-1))
	}
	slices.Sort(g.values)
	return g
}

// newTestKey gives keys 0 and 11 the same Hash, so that they differ only in Check.
func newTestKey(i int) Key {
	return Key{Hash: keytable.MixHash(0, uint64(i%11)), Check: keytable.MixHash(1, uint64(i))}
}

func (g *generator) generateText(maxLength int) string {
	b := make([]byte, g.IntN(maxLength+1))
	for i := range b {
		b[i] = "xyz"[g.IntN(3)]
	}
	return string(b)
}

func (g *generator) generateBox() Box {
	var box Box
	constraintProbability := g.Float64() * 1.5
	for _, name := range g.names {
		if g.Float64() > constraintProbability {
			continue
		}
		c := Constraint{Dim: Dim{Name: name, Derived: name == "b"}, Op: g.ops[g.IntN(len(g.ops))]}
		switch c.Op {
		case Range:
			index := g.IntN(len(g.values))
			c.Lo, c.Hi = g.values[index], g.values[min(index+g.IntN(1+len(g.values)/4), len(g.values)-1)]
			switch g.IntN(12) {
			case 0:
				c.Lo = math.Inf(-1)
			case 1:
				c.Hi = math.Inf(1)
			}
		case Keys:
			for _, key := range g.Perm(12)[:[]int{1, 1, 2, 9}[g.IntN(4)]] {
				c.Keys = append(c.Keys, newTestKey(key))
			}
		case Prefix, Substring:
			c.Text = g.generateText(4)
		case Present:
		}
		box = append(box, c)
	}
	return box
}

func (g *generator) generatePoint() []Value {
	point := make([]Value, len(g.names))
	for i := range point {
		x := g.values[g.IntN(len(g.values))]
		if g.IntN(4) == 0 {
			x = math.Nextafter(x, math.Inf(g.IntN(2)-1))
		}
		point[i] = Value{Coord: x, Key: newTestKey(g.IntN(12)), Text: g.generateText([]int{5, 5, 400}[g.IntN(3)]), Present: g.IntN(10) > 0}
	}
	return point
}

// newView returns a view for points whose values are in the order of names. Dimension "b" is Derived, so it is not listed.
func newView(x *Index[int], names ...string) *View[int] {
	listedNames := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "b" })
	v := x.View(slices.Values(listedNames), func(d Dim) (int, bool) {
		index := slices.Index(names, d.Name)
		return index, index >= 0
	})
	return &v
}

// searchIDs returns a map from each candidate's ID to its Sure field.
func searchIDs(s *Searcher[int], v *View[int], point []Value) map[int]bool {
	found := map[int]bool{}
	for _, c := range s.Search(nil, v, point) {
		found[c.ID] = found[c.ID] || c.Sure
	}
	return found
}

// containsPoint is the reference implementation that the index is tested against.
func containsPoint(box Box, point []Value) bool {
	for _, c := range box {
		v := point[c.Dim.Name[0]-'a']
		ok := v.Present
		switch c.Op {
		case Range:
			ok = ok && c.Lo <= v.Coord && v.Coord <= c.Hi
		case Keys:
			ok = ok && slices.Contains(c.Keys, v.Key)
		case Prefix:
			ok = ok && strings.HasPrefix(v.Text, c.Text)
		case Substring:
			ok = ok && strings.Contains(v.Text, c.Text)
		case Present:
		}
		if !ok {
			return false
		}
	}
	return true
}
