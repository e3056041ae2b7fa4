package fuzzy

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

var errCorrupt = errors.New("the compiled filter is corrupt; subscribe again")

// Unmarshal validates and decodes b, an encoding produced by [Filter.Marshal].
func Unmarshal(b []byte) (*Filter, error) {
	encoded := string(b)
	if encoded != "" && encoded[0] != encodingVersion {
		return nil, fmt.Errorf("the compiled filter has version %d and this broker reads version %d; run the same release on every broker", encoded[0], encodingVersion)
	}
	if len(encoded) < rootOffset || !isValidThreshold(readFloat(encoded, 1)) {
		return nil, errCorrupt
	}
	root, ok := readCheckedNode(encoded[rootOffset:])
	if !ok {
		return nil, errCorrupt
	}
	var v validator
	for rest := encoded[rootOffset+len(root):]; rest != ""; {
		if len(rest) < 4 || uint64(readUint32(rest, 0)) > uint64(len(rest)-4) {
			return nil, errCorrupt
		}
		end := 4 + int(readUint32(rest, 0))
		v.names = append(v.names, rest[4:end])
		rest = rest[end:]
	}
	if !v.validateNode(root, 0) || v.usedNameCount != len(v.names) {
		return nil, errCorrupt
	}
	return newFilter(encoded, v.names), nil
}

// readCheckedNode returns the node at the start of encoded. It returns false if the node is truncated or its kind is unknown.
func readCheckedNode(encoded string) (node, bool) {
	if len(encoded) < headerBytes || uint64(readUint32(encoded, 4)) > uint64(len(encoded)) {
		return "", false
	}
	n := readNode(encoded)
	return n, len(n) >= headerBytes && len(n) >= n.bodyOffset() && n.kind() < kindCount
}

// validator checks every property of an encoding that scoring, box computation and formatting assume.
type validator struct {
	names         []string
	usedNameCount int // names must be listed in order of first use
}

// Node depths, with the root at 0. Each nesting level of the language adds at most three nodes: not, or, and.
const (
	groupDepth   = 1
	termDepth    = 2
	maxNodeDepth = termDepth + 3*MaxDepth + 1
)

var allowedFlags = [kindCount]uint8{
	kindRange: flagAngle | flagTime | flagOpenLo | flagOpenHi | flagRemainders,
	kindSet:   flagAngle | flagNegated,
}

func (v *validator) validateNode(n node, depth int) bool {
	switch {
	case depth > maxNodeDepth, n[1]&^(flagSoft|flagCompact)&^allowedFlags[n.kind()] != 0, n.hasFlag(flagCompact) && !n.hasFlag(flagSoft),
		depth == 0 && n.kind() != kindOr, depth == groupDepth && n.kind() != kindAnd,
		n.hasFlag(flagSoft) && (depth != termDepth || !hasValidSoftParams(n)):
		return false
	case n.isCompound():
		return v.validateChildren(n, depth)
	case n.attributeIndex() > v.usedNameCount || n.attributeIndex() >= len(v.names):
		return false
	}
	v.usedNameCount = max(v.usedNameCount, n.attributeIndex()+1)
	name := v.names[n.attributeIndex()]
	return name != "" && strings.HasPrefix(name, positionSeparator) == n.isArea() && hasValidBody(n)
}

func (v *validator) validateChildren(n node, depth int) bool {
	count := 0
	for rest := n.body(); rest != ""; count++ {
		child, ok := readCheckedNode(rest)
		if !ok || !v.validateNode(child, depth+1) {
			return false
		}
		rest = rest[len(child):]
	}
	if n.kind() == kindNot {
		return count == 1
	}
	return count > 0 || depth == groupDepth && len(v.names) == 0
}

func hasValidSoftParams(n node) bool {
	return isValidWeight(n.weight()) && n.minMembership() >= 0 && n.minMembership() <= 1 && n.shape() <= Cauchy &&
		(n.tolerance() == 0 || n.tolerance() > 0 && isFinite(n.tolerance()) && (n.isArea() || n.kind() == kindRange))
}

func isFinite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }

func hasValidBody(n node) bool {
	switch body := n.body(); n.kind() {
	case kindHas:
		return body == ""
	case kindRange:
		return isValidRange(n)
	case kindSet:
		return isValidSet(valueSet(body), n.hasFlag(flagAngle))
	case kindCircle:
		if len(body) != 24 {
			return false
		}
		center, radius := n.circle()
		return isLatitude(center.Lat) && center.Lon >= -180 && center.Lon < 180 && radius >= 0 && isFinite(radius)
	case kindBox:
		if len(body) != 32 {
			return false
		}
		r := readRect(body)
		return isLatitude(r.south) && isLatitude(r.north) && r.south <= r.north && r == newRect(r.south, r.west, r.north, r.east)
	case kindPolygon:
		return isValidPolygon(polygon(body))
	default:
		return true
	}
}

func isValidRange(n node) bool {
	size := 16
	if n.hasFlag(flagRemainders) {
		size = 32
	}
	if len(n.body()) != size {
		return false
	}
	lo, hi := n.bounds()
	for _, x := range []number{lo, hi} {
		i, isInteger := x.toInt64()
		if x.remainder != 0 && (!isInteger || convertInteger(i) != x) && (!n.hasFlag(flagTime) || convertTime(x.toTime()) != x) ||
			n.hasFlag(flagAngle) && isFinite(x.float) && (x.float < 0 || x.float > 360) {
			return false
		}
	}
	isLoInfinite, isHiInfinite := math.IsInf(lo.float, -1), math.IsInf(hi.float, 1)
	return (isLoInfinite || isFinite(lo.float)) && (isHiInfinite || isFinite(hi.float)) && (!isLoInfinite || !isHiInfinite) &&
		(isHiInfinite || !n.hasFlag(flagOpenLo)) && (isLoInfinite || !n.hasFlag(flagOpenHi)) &&
		(n.hasFlag(flagAngle) && !n.hasFlag(flagTime) || !n.hasFlag(flagAngle) && lo.compare(hi) <= 0)
}

// isValidSet reports whether s equals the encoding of its own literals.
func isValidSet(s valueSet, isAngle bool) bool {
	if len(s) < entriesOffset || s.len() <= 0 || s.len() > (len(s)-entriesOffset)/entryBytes {
		return false
	}
	textOffset := uint64(entriesOffset + s.len()*entryBytes)
	for i := range s.len() {
		if entryOffset := entriesOffset + i*entryBytes; s[entryOffset] == tagText {
			start, size := uint64(readUint32(string(s), entryOffset+1)), uint64(readUint32(string(s), entryOffset+5))
			if start != textOffset || start+size > uint64(len(s)) {
				return false
			}
			textOffset += size
		}
	}
	values := s.readLiterals()
	for _, v := range values {
		if v.Kind() == event.KindNumber && !isFinite(v.Float()) {
			return false
		}
	}
	return string(appendSet(nil, values, isAngle)) == string(s)
}

// isValidPolygon reports whether g is a closed ring inside its encoded bounds.
func isValidPolygon(g polygon) bool {
	if len(g) < verticesOffset+4*vertexBytes || len(g)%vertexBytes != 0 {
		return false
	}
	bounds, first, last := readRect(string(g)), g.vertex(0), g.vertex(g.edgeCount())
	for i := range g.edgeCount() + 1 {
		if v := g.vertex(i); v.Lat < bounds.south || v.Lat > bounds.north || v.Lon < bounds.west || v.Lon > bounds.east ||
			!isFinite(v.Lat+v.Lon) || math.Abs(v.Lon-g.vertex(max(i-1, 0)).Lon) > 180+edgeEpsilonDegrees {
			return false
		}
	}
	return isLatitude(bounds.south) && isLatitude(bounds.north) && isLongitude(first.Lon) && bounds.east-bounds.west <= 720 &&
		first.Lat == last.Lat && computeLongitudeDistance(first.Lon, last.Lon) < edgeEpsilonDegrees &&
		(!g.encirclesPole() || math.Abs(first.Lon-last.Lon) < 540 && (bounds.south >= 0 && bounds.north == 90 || bounds.south == -90 && bounds.north <= 0))
}
