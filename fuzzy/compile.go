package fuzzy

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/event"
)

// minWeight and 1/minWeight limit weights, so that their sums and ratios remain accurate.
const minWeight = 1e-100

func isValidWeight(w float64) bool    { return w >= minWeight && w <= 1/minWeight }
func isValidThreshold(t float64) bool { return t > 0 && t <= 1 }

// Compile parses text and resolves its defaults from options.Defaults. A non-nil error is an [*Error].
func Compile(text string, options Options) (*Filter, error) {
	c := compiler{defaults: options.Defaults}
	if err := c.compile(text, options); err != nil {
		return nil, err
	}
	return newFilter(string(c.encoded), c.names), nil
}

// compiler checks the semantics of a syntax tree and encodes it.
type compiler struct {
	parser
	defaults Defaults
	// assumeCatalog accepts any filter that is valid with some catalog. The resulting encoding must not be used.
	assumeCatalog bool

	encoded      []byte
	names        []string       // attribute names, in order of first use
	nameIndexes  map[string]int // the index of each name in names
	positionName string         // cached result of resolvePositionName
}

// compile fills c.encoded and c.names from text, and returns the first error.
func (c *compiler) compile(text string, options Options) *Error {
	c.text = text
	c.limits = Limits{cmp.Or(options.Limits.Bytes, DefaultLimits.Bytes), cmp.Or(options.Limits.Values, DefaultLimits.Values)}
	threshold := cmp.Or(options.Threshold, DefaultThreshold)
	switch {
	case !isValidThreshold(threshold):
		return &Error{Message: fmt.Sprintf("the threshold is %g; use a value above 0 and at most 1", threshold)}
	case len(text) > c.limits.Bytes:
		return &Error{Message: fmt.Sprintf("the filter has %d bytes, which exceeds the limit of %d; split it over several subscriptions", len(text), c.limits.Bytes)}
	case !utf8.ValidString(text):
		c.fail(findInvalidUTF8(text), "the filter is not valid UTF-8; convert it to UTF-8")
	}
	filter := c.parseText()
	if c.err != nil {
		return c.err
	}
	c.encoded = appendFloats(append(make([]byte, 0, 256), encodingVersion), threshold)
	c.nameIndexes = map[string]int{}
	root := c.beginNode(kindOr, 0, 0)
	c.encodeGroups(&filter)
	c.endNode(root)
	for _, name := range c.names {
		c.encoded = append(binary.LittleEndian.AppendUint32(c.encoded, uint32(len(name))), name...)
	}
	return c.err
}

// findInvalidUTF8 returns the offset of the first invalid byte in text, or len(text) if there is none.
func findInvalidUTF8(text string) int {
	for offset, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[offset:], string(utf8.RuneError)) {
			return offset
		}
	}
	return len(text)
}

// beginNode appends a node header and returns its offset, which the caller passes to endNode.
func (c *compiler) beginNode(kind nodeKind, flags uint8, attributeIndex int) int {
	c.encoded = append(c.encoded, byte(kind), flags, byte(attributeIndex), byte(attributeIndex>>8), 0, 0, 0, 0)
	return len(c.encoded) - headerBytes
}

// endNode writes the size of the node at offset start, which extends to the end of c.encoded.
func (c *compiler) endNode(start int) {
	binary.LittleEndian.PutUint32(c.encoded[start+4:], uint32(len(c.encoded)-start))
}

// encodeGroups encodes each child of filter as a top-level group.
func (c *compiler) encodeGroups(filter *syntaxNode) {
	for _, group := range filter.children {
		if terms := group.children; len(terms) == 1 && terms[0].kind == kindOr && terms[0].soft == nil {
			c.encodeGroups(&terms[0]) // parentheses around a whole group have no effect, so it may contain soft terms
			continue
		}
		softCount := 0
		for _, term := range group.children {
			if term.soft != nil {
				softCount++
			}
		}
		start := c.beginNode(kindAnd, 0, 0)
		for i := range group.children {
			c.encodeTerm(&group.children[i], softCount > 1)
		}
		c.endNode(start)
	}
}

// encodeTerm encodes a term of a top-level group. usesCatalogWeight is false if the group has no
// other soft term, because the weight then has no effect.
func (c *compiler) encodeTerm(term *syntaxNode, usesCatalogWeight bool) {
	soft := term.soft
	if soft != nil && soft.tildeOffset != 0 {
		c.checkToleranceAllowed(term)
		if soft.weightOffset == 0 && usesCatalogWeight && c.defaults != nil {
			weight, err := c.defaults.Weight(term.name)
			c.failOnError(term.offset, err)
			if weight != 0 && !isValidWeight(weight) {
				c.fail(term.offset, "the catalog's weight of %g is out of range; set an explicit weight on this term", weight)
			}
			soft.weight = weight
		}
	}
	c.encodeCondition(term, soft)
}

func (c *compiler) failOnError(offset int, err error) {
	if err != nil {
		c.fail(offset, "%v", err)
	}
}

// checkToleranceAllowed fails if term, which has a "~", is a condition that defines no distance.
func (c *compiler) checkToleranceAllowed(term *syntaxNode) {
	var construct string
	switch {
	case term.kind == kindOr:
		construct = "parentheses"
	case term.kind == kindNot:
		construct = `"not"`
	case term.kind == kindHas:
		construct = `"has"`
	case term.kind == kindPrefix || term.kind == kindContains:
		construct = "text"
	case term.operator == "!=" || term.operator == "in" || term.operator == "not in":
		construct = `"` + term.operator + `"`
	default:
		return
	}
	c.fail(term.soft.tildeOffset, "~ cannot be applied to %s, which has no distance; remove it, or use a weight to make the term soft", construct)
}

// encodeCondition encodes condition as one node. soft is nil unless it is a soft term.
func (c *compiler) encodeCondition(condition *syntaxNode, soft *softParams) {
	if c.err != nil {
		return
	}
	for i := range condition.children {
		if inner := condition.children[i].soft; inner != nil {
			c.fail(cmp.Or(inner.tildeOffset, inner.weightOffset), "~ and weight are not allowed inside parentheses or under not; "+
				"put a weight on the enclosing condition, or write each alternative as a top-level group joined by or")
		}
	}
	var start int
	switch {
	case condition.kind < kindNot && len(condition.children) == 1:
		c.encodeCondition(&condition.children[0], soft)
		return
	case condition.kind <= kindNot:
		start = c.beginCondition(condition, condition.kind, 0, soft)
		for i := range condition.children {
			c.encodeCondition(&condition.children[i], nil)
		}
	case condition.kind == kindRange:
		start = c.encodeComparison(condition, soft)
	default:
		start = c.beginCondition(condition, condition.kind, 0, soft)
		c.encoded = append(c.encoded, condition.body...)
	}
	c.endNode(start)
}

// beginCondition appends the header of condition's node and, unless soft is nil, its soft
// parameters. It returns the node's offset.
func (c *compiler) beginCondition(condition *syntaxNode, kind nodeKind, flags uint8, soft *softParams) int {
	start := c.beginNode(kind, flags, c.registerAttribute(condition))
	if soft == nil {
		return start
	}
	c.encoded[start+1] |= flagSoft
	var tolerance float64
	if soft.tildeOffset != 0 {
		tolerance = c.resolveTolerance(condition, node(c.encoded[start:]).scale(), soft)
	}
	if weight := cmp.Or(soft.weight, 1); weight == 1 && soft.minMembership == 0 {
		c.encoded[start+1] |= flagCompact
		c.encoded = appendFloats(c.encoded, tolerance)
	} else {
		c.encoded = appendFloats(c.encoded, weight, tolerance, soft.minMembership)
	}
	c.encoded = append(c.encoded, byte(soft.shape))
	return start
}

// resolveTolerance returns the tolerance of term. If the "~" has none, it comes from the catalog,
// and soft.shape is also set from the catalog unless the term names a shape.
func (c *compiler) resolveTolerance(term *syntaxNode, scale Scale, soft *softParams) float64 {
	if soft.tolerance != "" {
		tolerance, err := scale.ParseTolerance(soft.tolerance)
		c.failOnError(soft.toleranceOffset, err)
		return tolerance
	}
	var text string
	var err error
	if c.defaults != nil {
		text, err = c.defaults.Tolerance(term.name)
		if err == nil && soft.shapeOffset == 0 {
			soft.shape, err = c.defaults.Shape(term.name)
		}
	}
	c.failOnError(soft.tildeOffset, err)
	if text == "" && !c.assumeCatalog {
		c.fail(soft.tildeOffset, "a bare ~ takes its tolerance from the catalog, which has none for %s; specify a tolerance, as in ~%s",
			describeAttribute(term.name), scale.exampleTolerance())
	}
	tolerance, err := scale.ParseTolerance(cmp.Or(text, scale.exampleTolerance()))
	if err != nil {
		c.fail(soft.tildeOffset, "the catalog's tolerance for %s is invalid for this condition: %v", describeAttribute(term.name), err)
	}
	return tolerance
}

// registerAttribute returns the index of condition's attribute in c.names, and appends it if it is new.
// It returns 0 for a compound condition.
func (c *compiler) registerAttribute(condition *syntaxNode) int {
	name := condition.name
	if condition.kind <= kindNot {
		return 0
	} else if condition.kind >= kindCircle {
		name = c.resolvePositionName()
	}
	index, known := c.nameIndexes[name]
	if !known {
		index = len(c.names)
		if index > math.MaxUint16 {
			c.fail(condition.offset, "the filter names more than %d attributes; split it over several subscriptions", index)
		}
		c.nameIndexes[name] = index
		c.names = append(c.names, name)
	}
	return index
}

// resolvePositionName returns the attribute name that represents the position. See positionSeparator.
func (c *compiler) resolvePositionName() string {
	if c.positionName == "" {
		var fields []string
		if c.defaults != nil {
			for _, p := range c.defaults.Positions() {
				fields = append(fields, p.Type, event.Fold(p.Lat), event.Fold(p.Lon))
			}
		}
		c.positionName = positionSeparator + strings.Join(fields, positionSeparator)
	}
	return c.positionName
}
