package fuzzy

import (
	"github.com/fieldcast/fieldcast/event"
)

// syntaxNode is a parsed condition. All offsets are byte offsets in the filter's text.
type syntaxNode struct {
	kind         nodeKind
	offset       int
	name         string // folded attribute name
	operator     string // of a comparison: a symbol, "between", "in" or "not in"
	values       []event.Value
	valueOffsets [2]int // of the first two values, for error messages
	body         []byte // the encoded node body, for an area or a text search
	children     []syntaxNode
	soft         *softParams // nil for a hard term
}

// softParams contains the modifiers after a soft term's condition. An offset is 0 if that modifier is absent.
type softParams struct {
	tildeOffset, toleranceOffset, shapeOffset, weightOffset int
	tolerance                                               string
	shape                                                   Shape
	weight, minMembership                                   float64
}

// parser is a recursive descent parser for the grammar in docs/filters.md.
type parser struct {
	scanner
	limits            Limits
	valueCount, depth int
}

// parseText parses the entire text. It returns a kindOr node whose children are kindAnd nodes.
func (p *parser) parseText() syntaxNode {
	if p.skipSpace() == len(p.text) {
		return syntaxNode{kind: kindOr, children: []syntaxNode{{kind: kindAnd}}}
	}
	filter := p.parseFilter()
	if p.isNextOneOf(")") {
		p.fail(p.offset, "unmatched closing parenthesis; remove it or add an opening parenthesis")
	} else if p.skipSpace() < len(p.text) {
		p.failExpected(`"and", "or" or the end`, `join conditions with "and" or "or"`)
	}
	return filter
}

func (p *parser) parseFilter() syntaxNode {
	filter := syntaxNode{kind: kindOr, offset: p.skipSpace()}
	for more := true; more; more = p.acceptKeyword("or") {
		group := syntaxNode{kind: kindAnd, offset: p.skipSpace(), children: make([]syntaxNode, 0, 4)}
		for more := true; more; more = p.acceptKeyword("and") {
			term := p.parseCondition()
			term.soft = p.parseSoftParams()
			group.children = append(group.children, term)
		}
		filter.children = append(filter.children, group)
	}
	return filter
}

// parseSoftParams parses the modifiers after a condition. It returns nil for a hard term.
func (p *parser) parseSoftParams() *softParams {
	var s softParams
	if offset := p.skipSpace(); p.acceptSymbol("~") {
		s.tildeOffset, s.toleranceOffset = offset, p.skipSpace()
		s.tolerance = p.scanQuantity()
		for shape, name := range shapeNames {
			if offset := p.skipSpace(); s.shapeOffset == 0 && p.acceptKeyword(name) {
				s.shape, s.shapeOffset = Shape(shape), offset
			}
		}
	}
	if offset := p.skipSpace(); p.acceptKeyword("weight") {
		s.weightOffset = offset
		offset = p.skipSpace()
		s.weight = p.scanNumber("a weight", "write it like weight 3").Float()
		if !isValidWeight(s.weight) {
			p.fail(offset, "the weight is %g; make it positive (from %g to %g)", s.weight, minWeight, 1/minWeight)
		}
	}
	if offset := p.skipSpace(); p.acceptKeyword("min") {
		if s.tildeOffset == 0 && s.weightOffset == 0 {
			p.fail(offset, "min needs a soft term, and this one is hard; put a ~ or a weight before it, or remove it")
		}
		offset = p.skipSpace()
		s.minMembership = p.scanNumber("a membership", "write it like min 0.3").Float()
		if s.minMembership < 0 || s.minMembership > 1 {
			p.fail(offset, "min is %g, but memberships range from 0 to 1; use a value in that range", s.minMembership)
		}
	}
	p.rejectTrailingModifier(s.tildeOffset != 0)
	if s.tildeOffset == 0 && s.weightOffset == 0 {
		return nil
	}
	heapCopy := s // a copy, so that s stays on the stack and a hard term does not allocate
	return &heapCopy
}

// rejectTrailingModifier fails with a specific message if the next token is a misplaced or misspelled modifier.
func (p *parser) rejectTrailingModifier(hasTilde bool) {
	offset, word := p.skipSpace(), event.Fold(p.peekWord())
	switch word {
	case "and", "or":
	case "", "weight", "min", "linear", "smooth", "gauss", "cauchy":
		if word != "" || p.isNextOneOf("~") {
			p.fail(offset, "this modifier is repeated or out of order; end a term in the order ~tolerance shape weight min, as in ~500 gauss weight 2 min 0.3")
		}
	default:
		if hasTilde {
			p.failExpected(`a shape, "weight", "min", "and" or "or"`, "the shapes are linear, smooth, gauss and cauchy")
		}
	}
}

func (p *parser) parseCondition() syntaxNode {
	offset := p.skipSpace()
	if p.acceptSymbol("(") {
		return p.parseNested(offset, func() syntaxNode {
			inner := p.parseFilter()
			if !p.acceptSymbol(")") {
				p.failExpected(`")"`, `close the parenthesis, or join conditions with "and" or "or"`)
			}
			inner.offset = offset
			return inner
		})
	}
	isUnquoted, name := !p.isNextOneOf("`"), p.scanName()
	switch {
	case !isUnquoted:
	case name == "not" && !p.isOperatorNext():
		parseNegation := func() syntaxNode {
			return syntaxNode{kind: kindNot, offset: offset, children: []syntaxNode{p.parseCondition()}}
		}
		if p.isNextOneOf("(") {
			return parseNegation() // "not (" counts as one nesting level
		}
		return p.parseNested(offset, parseNegation)
	case name == "has" && !p.isOperatorNext():
		return syntaxNode{kind: kindHas, offset: offset, name: p.scanName()}
	case (name == "within" || name == "box" || name == "polygon") && p.acceptSymbol("("):
		return p.parseArea(name, offset)
	}
	return p.parseComparison(name, offset)
}

// parseNested calls parse one nesting level deeper. It fails at offset if that exceeds MaxDepth.
func (p *parser) parseNested(offset int, parse func() syntaxNode) syntaxNode {
	if p.depth == MaxDepth {
		p.fail(offset, "the filter's nesting exceeds the limit of %d levels; flatten it", MaxDepth)
		return syntaxNode{}
	}
	p.depth++
	defer func() { p.depth-- }()
	return parse()
}

// isOperatorNext reports whether a comparison operator is next. If so, the previous word is an
// attribute name, even if it equals a keyword.
func (p *parser) isOperatorNext() bool {
	lookahead := p.scanner
	switch {
	case lookahead.acceptKeyword("between"):
		return lookahead.isNextOneOf(numberStartCharacters + `"'`)
	case lookahead.acceptKeyword("starts"):
		return lookahead.acceptKeyword("with")
	case lookahead.acceptKeyword("contains"):
		return lookahead.isNextOneOf(`"'`)
	case lookahead.isNextOneOf("=!<>"):
		return true
	default:
		lookahead.acceptKeyword("not")
		return lookahead.acceptKeyword("in") && lookahead.isNextOneOf("(")
	}
}

// comparisonOperators lists longer operators before their prefixes.
var comparisonOperators = []string{"==", "!=", "<=", ">=", "=", "<", ">"}

// parseComparison parses the operator and operands that follow the attribute name at offset.
func (p *parser) parseComparison(name string, offset int) syntaxNode {
	c := syntaxNode{kind: kindRange, offset: offset, name: name}
	for _, operator := range comparisonOperators {
		if p.acceptSymbol(operator) {
			c.operator = operator
			p.parseValue(&c)
			return c
		}
	}
	switch {
	case p.acceptKeyword("between"):
		c.operator = "between"
		p.parseValue(&c)
		if !p.acceptKeyword("and") {
			p.failExpected(`"and"`, "write it like speed between 10 and 20")
		}
		p.parseValue(&c)
	case p.acceptKeyword("in"):
		c.operator = "in"
		p.parseList(&c)
	case p.acceptKeyword("not"):
		c.operator = "not in"
		if !p.acceptKeyword("in") {
			p.failExpected(`"in"`, `to negate another condition, put "not" before its name`)
		}
		p.parseList(&c)
	case p.acceptKeyword("starts"):
		c.kind = kindPrefix
		if !p.acceptKeyword("with") {
			p.failExpected(`"with"`, `write it like callsign starts with "SWR"`)
		}
		c.body = p.parseSearchText()
	case p.acceptKeyword("contains"):
		c.kind, c.body = kindContains, p.parseSearchText()
	default:
		p.failExpected("an operator", "use ==, !=, <, <=, >, >=, between, in, starts with or contains; "+
			"the areas are within(), box() and polygon(), and a name with special characters needs `backquotes`")
	}
	return c
}

func (p *parser) parseSearchText() []byte {
	if !p.isNextOneOf(`"'`) {
		p.failExpected("text", "put it in quotes")
		return nil
	}
	return []byte(p.scanQuotedText())
}

// parseValue parses one literal and appends it to c.values.
func (p *parser) parseValue(c *syntaxNode) {
	if len(c.values) < len(c.valueOffsets) {
		c.valueOffsets[len(c.values)] = p.skipSpace()
	}
	var v event.Value
	switch {
	case p.isNextOneOf(`"'`):
		v = event.Text(p.scanQuotedText())
	case p.acceptKeyword("true"):
		v = event.Bool(true)
	case p.acceptKeyword("false"):
		v = event.Bool(false)
	default:
		v = p.scanNumber("a value", `give a number, true, false or text in "quotes"`)
	}
	c.values = append(c.values, v)
}

func (p *parser) parseList(c *syntaxNode) {
	const remedy = `write a list like kind in ("heli", "uav")`
	if !p.acceptSymbol("(") {
		p.failExpected(`"("`, remedy)
	}
	for more := true; more; more = p.acceptSymbol(",") {
		p.countValue()
		p.parseValue(c)
	}
	if !p.acceptSymbol(")") {
		p.failExpected(`"," or ")"`, remedy)
	}
}

// countValue counts one list value or vertex, and fails if the total exceeds limits.Values.
func (p *parser) countValue() {
	p.valueCount++
	if p.valueCount > p.limits.Values {
		p.fail(p.skipSpace(), "the filter exceeds the limit of %d list values and vertices; split it over several subscriptions", p.limits.Values)
	}
}
