package match

import (
	"hash/maphash"
	"math"

	"github.com/cespare/xxhash/v2"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/base/keytable"
	"github.com/fieldcast/fieldcast/subindex"
)

// This file converts filters to subindex boxes, and events to subindex points.

// indexOps maps each fuzzy operator to its subindex equivalent.
var indexOps = [...]subindex.Op{
	fuzzy.OpRange:     subindex.Range,
	fuzzy.OpKeys:      subindex.Keys,
	fuzzy.OpPresent:   subindex.Present,
	fuzzy.OpPrefix:    subindex.Prefix,
	fuzzy.OpSubstring: subindex.Substring,
}

// appendIndexConstraints converts the constraints of box and appends them to dst.
func appendIndexConstraints(dst subindex.Box, box fuzzy.Box) subindex.Box {
	for _, c := range box.Constraints {
		keys := make([]subindex.Key, len(c.Keys))
		for i, key := range c.Keys {
			keys[i] = hashKey(key)
		}
		dim := subindex.Dim{
			Name:    c.Axis.Name,
			Kind:    uint8(c.Axis.Kind),
			Derived: c.Axis.Kind == fuzzy.AxisLatitude || c.Axis.Kind == fuzzy.AxisLongitude,
		}
		dst = append(dst, subindex.Constraint{Dim: dim, Op: indexOps[c.Op], Lo: c.Lo, Hi: c.Hi, Keys: keys, Text: c.Text})
	}
	return dst
}

func convertToAxis(dim subindex.Dim) fuzzy.Axis {
	return fuzzy.Axis{Kind: fuzzy.AxisKind(dim.Kind), Name: dim.Name}
}

// keyCheckSeed is the random seed that subindex.Key.Check requires.
var keyCheckSeed = maphash.MakeSeed()

// hashKey hashes key, which must be a result of [fuzzy.KeyOf].
func hashKey(key event.Value) subindex.Key {
	word := uint64(key.Int())
	switch key.Kind() {
	case event.KindText:
		return subindex.Key{Hash: xxhash.Sum64String(key.Text()), Check: maphash.String(keyCheckSeed, key.Text())}
	case event.KindNumber:
		word = math.Float64bits(key.Float())
	case event.KindBool:
		if key.Bool() {
			word = 1
		}
	default:
	}
	// The kind is added after hashing, so that word's Check differs from that of a string with the same 8 bytes.
	return subindex.Key{Hash: keytable.MixHash(0, word), Check: maphash.Comparable(keyCheckSeed, word) + uint64(key.Kind())}
}

// axisReader reads one dimension of a point from events of one shape.
type axisReader struct {
	binding fuzzy.Binding
	kind    fuzzy.AxisKind
}

func (r *axisReader) readValue(e *event.Event, dst *subindex.Value) {
	switch r.kind {
	case fuzzy.AxisKey:
		key := r.binding.Key(e)
		dst.Key, dst.Present = hashKey(key), key.Kind() != event.KindAbsent
	case fuzzy.AxisText:
		dst.Text, dst.Present = r.binding.Text(e)
	default:
		dst.Coord, dst.Present = r.binding.Coord(e)
	}
}
