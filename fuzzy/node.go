package fuzzy

import (
	"encoding/binary"
	"math"
)

// The encoding of a filter is, with sizes in bytes:
//
//	version (1), threshold (8), the root node, then for each attribute its name's length (4) and its name
//
// The root is a kindOr node whose children are the groups. Each group is a kindAnd node whose
// children are the terms. The encoding of a node is:
//
//	header:       kind (1), flags (1), attribute index (2), size of the whole node (4)
//	if flagSoft:  weight (8), tolerance (8), min (8), shape (1); with flagCompact, only tolerance and shape
//	if flagAngle: Angle.Unknown (8)
//	body:         depends on the kind
//
// All values are little-endian. Tolerances are in meters, nanoseconds or the attribute's own unit.
// Brokers store this encoding on disk and send it to each other, so it must remain readable.
const (
	encodingVersion     = 1
	rootOffset          = 9
	headerBytes         = 8
	softParamsBytes     = 25 // weight, tolerance, min and shape
	compactOmittedBytes = 16 // weight and min
)

// nodeKind identifies the condition that a node tests. The order of the constants is significant:
// compound kinds are first and areas are last. Each constant's comment describes the node's body.
type nodeKind uint8

const (
	kindOr       nodeKind = iota // child nodes
	kindAnd                      // child nodes
	kindNot                      // one child node
	kindHas                      // empty
	kindRange                    // number.float of both bounds, then with flagRemainders their number.remainder
	kindSet                      // a valueSet
	kindPrefix                   // text
	kindContains                 // text
	kindCircle                   // latitude, longitude, radius
	kindBox                      // south, west, north, east
	kindPolygon                  // a polygon
	kindCount
)

const (
	flagSoft       = 1 << iota // a soft term
	flagAngle                  // a range or set that wraps at 360
	flagTime                   // a range of times
	flagOpenLo                 // a range that excludes its lower bound
	flagOpenHi                 // a range that excludes its upper bound
	flagRemainders             // a range with a bound that float64 cannot represent exactly
	flagNegated                // a set that the value must not be in
	flagCompact                // a soft term with weight 1 and no min, which are not encoded
)

// node is a view of one encoded condition.
type node string

func (n node) kind() nodeKind          { return nodeKind(n[0]) }
func (n node) hasFlag(flag uint8) bool { return n[1]&flag != 0 }
func (n node) attributeIndex() int     { return int(n[2]) | int(n[3])<<8 }
func (n node) isCompound() bool        { return n.kind() <= kindNot }
func (n node) isArea() bool            { return n.kind() >= kindCircle }

// weight, tolerance, minMembership and shape are valid only for nodes with flagSoft.
func (n node) weight() float64 {
	if n.hasFlag(flagCompact) {
		return 1
	}
	return readFloat(string(n), headerBytes)
}

func (n node) tolerance() float64 {
	if n.hasFlag(flagCompact) {
		return readFloat(string(n), headerBytes)
	}
	return readFloat(string(n), headerBytes+8)
}

func (n node) minMembership() float64 {
	if n.hasFlag(flagCompact) {
		return 0
	}
	return readFloat(string(n), headerBytes+16)
}

func (n node) shape() Shape { return Shape(n[headerBytes+n.softParamsSize()-1]) }

// hasTolerance reports whether the term has a "~".
func (n node) hasTolerance() bool { return n.hasFlag(flagSoft) && n.tolerance() > 0 }

// unknownAngle returns [Angle.Unknown]. It is valid only for nodes with flagAngle.
func (n node) unknownAngle() float64 { return readFloat(string(n), n.bodyOffset()-8) }

// bodyOffset and softParamsSize use flag arithmetic instead of branches, because scoring calls them for every node.
func (n node) bodyOffset() int {
	return headerBytes + n.softParamsSize() + int(n[1]&flagAngle)/flagAngle*8
}

func (n node) softParamsSize() int {
	return int(n[1]&flagSoft)*softParamsBytes - int(n[1]/flagCompact)*compactOmittedBytes
}

func (n node) body() string { return string(n[n.bodyOffset():]) }

// children iterates over the child nodes of a compound node.
func (n node) children(yield func(node) bool) {
	for rest := n.body(); rest != ""; {
		child := readNode(rest)
		if !yield(child) {
			return
		}
		rest = rest[len(child):]
	}
}

// readNode returns the node at the start of encoded, which must be valid.
func readNode(encoded string) node { return node(encoded[:readUint32(encoded, 4)]) }

// bounds returns the bounds of a range node. An absent bound is infinite.
func (n node) bounds() (lo, hi number) {
	body := n.body()
	lo.float, hi.float = readFloat(body, 0), readFloat(body, 8)
	if n.hasFlag(flagRemainders) {
		lo.remainder, hi.remainder = int64(readUint64(body, 16)), int64(readUint64(body, 24))
	}
	return lo, hi
}

func (f *Filter) root() node { return readNode(f.encoded[rootOffset:]) }

// Threshold returns the minimum score of a match.
func (f *Filter) Threshold() float64 { return readFloat(f.encoded, 1) }

// Empty reports whether the filter has no terms, and so matches every event with score 1.
func (f *Filter) Empty() bool { return len(f.attributes) == 0 }

func readUint32(s string, offset int) uint32 {
	s = s[offset : offset+4]
	return uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24
}

func readUint64(s string, offset int) uint64 {
	s = s[offset : offset+8]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

func readFloat(s string, offset int) float64 { return math.Float64frombits(readUint64(s, offset)) }

func appendFloats(encoded []byte, floats ...float64) []byte {
	for _, f := range floats {
		if f == 0 {
			f = 0 // normalize -0, so that equal filters have equal encodings
		}
		encoded = binary.LittleEndian.AppendUint64(encoded, math.Float64bits(f))
	}
	return encoded
}
