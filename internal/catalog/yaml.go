package catalog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fieldcast/fieldcast/fuzzy"
)

// maxEntries limits the mapping entries visited, because YAML aliases can expand a small file exponentially.
const maxEntries = 1_000_000

// parser traverses a YAML tree and records the first error. After an error it
// treats every mapping as empty, so callers need not check after each step.
type parser struct {
	fileName   string
	entryCount int
	err        error
}

// recordErrorf records an error at the line of node, unless there already is one.
func (p *parser) recordErrorf(node *yaml.Node, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("%s: line %d: %s", p.fileName, node.Line, fmt.Sprintf(format, args...))
	}
}

// recordIfError records err, unless it is nil, at the line of node.
func (p *parser) recordIfError(node *yaml.Node, err error) {
	if err != nil {
		p.recordErrorf(node, "%v", err)
	}
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// visitEntries calls visit for each entry of node, which must be a mapping or null.
// label names the mapping in error messages.
func (p *parser) visitEntries(node *yaml.Node, label string, visit func(key, value *yaml.Node)) {
	node = resolveAlias(node)
	if node.Kind != yaml.MappingNode {
		if node.ShortTag() != "!!null" {
			p.recordErrorf(node, "%s must be a mapping; write name: value pairs", label)
		}
		return
	}
	lineByKey := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := resolveAlias(pair[0])
		p.entryCount++
		switch previousLine := lineByKey[p.parseString(key)]; {
		case previousLine != 0:
			p.recordErrorf(key, "%.60q is already on line %d; keep one", key.Value, previousLine)
		case key.ShortTag() == "!!merge":
			p.recordErrorf(key, "the merge key << is not supported; write the entries out, or make the whole value an alias")
		case p.entryCount > maxEntries:
			p.recordErrorf(key, "the catalog exceeds the limit of %d entries; remove some", maxEntries)
		}
		if p.err != nil {
			return
		}
		lineByKey[key.Value] = key.Line
		visit(key, resolveAlias(pair[1]))
	}
}

// parseFields returns the values of a mapping by key. A key that is not in allowedKeys is an error.
func (p *parser) parseFields(node *yaml.Node, label string, allowedKeys ...string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	p.visitEntries(node, label, func(key, value *yaml.Node) {
		fields[key.Value] = value
		if !slices.Contains(allowedKeys, key.Value) {
			p.recordErrorf(key, "%s has no field %.60q; did you mean %s? Its fields are %s",
				label, key.Value, fuzzy.Nearest(key.Value, allowedKeys), strings.Join(allowedKeys, ", "))
		}
	})
	return fields
}

// parseString returns the text of a non-empty scalar, or "" if node is nil (an omitted field).
func (p *parser) parseString(node *yaml.Node) string {
	if node == nil {
		return ""
	}
	if node.Kind != yaml.ScalarNode || node.Value == "" {
		p.recordErrorf(node, "expected a non-empty scalar; give one value, or remove the field")
	}
	return node.Value
}

// parseNumber parses a decimal number or a fraction such as 1/3.
func (p *parser) parseNumber(node *yaml.Node) float64 {
	numeratorText, denominatorText, isFraction := strings.Cut(p.parseString(node), "/")
	if !isFraction {
		denominatorText = "1"
	}
	numerator, numeratorErr := strconv.ParseFloat(strings.TrimSpace(numeratorText), 64)
	denominator, denominatorErr := strconv.ParseFloat(strings.TrimSpace(denominatorText), 64)
	// The range check also rejects NaN and infinities.
	if value := numerator / denominator; numeratorErr == nil && denominatorErr == nil && value > -1e100 && value < 1e100 {
		return value
	}
	p.recordErrorf(node, "%.40q is not a number; write one like 3, 0.5 or 1/3", node.Value)
	return 0
}

// parseBool returns false if node is nil (an omitted field).
func (p *parser) parseBool(node *yaml.Node) (value bool) {
	if node != nil && node.Decode(&value) != nil {
		p.recordErrorf(node, "%.40q is not a boolean; write true or false", node.Value)
	}
	return value
}
