package catalog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

const (
	// positionName is the name of the position in the file and in error messages.
	positionName = "position"
	// maxTTLNanoseconds is slightly below the maximum time.Duration.
	maxTTLNanoseconds = 9e18
)

// Parse parses a catalog from the YAML in data. An error message starts with fileName and the line number.
func Parse(fileName string, data []byte) (*Catalog, error) {
	p := parser{fileName: cmp.Or(fileName, "catalog")}
	c := &Catalog{typesByName: map[string]*Type{}}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for documentIndex := 0; p.err == nil; documentIndex++ {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			slices.SortFunc(c.types, func(a, b *Type) int { return strings.Compare(a.Name, b.Name) })
			return c, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %s; correct the YAML, and quote any text that contains a colon or a comma", p.fileName, strings.TrimPrefix(err.Error(), "yaml: "))
		case documentIndex > 0:
			p.recordErrorf(&document, "a second YAML document starts here; put every type in the first")
		default:
			p.parseCatalog(c, document.Content[0])
		}
	}
	return nil, p.err
}

// parseCatalog adds the types under root to c.
func (p *parser) parseCatalog(c *Catalog, root *yaml.Node) {
	if typesNode := p.parseFields(root, "the catalog", "types")["types"]; typesNode != nil {
		p.visitEntries(typesNode, "types", func(nameNode, typeNode *yaml.Node) {
			p.recordIfError(nameNode, event.CheckType(nameNode.Value))
			t := p.parseType(nameNode.Value, typeNode)
			c.types = append(c.types, t)
			c.typesByName[t.Name] = t
		})
	}
}

func (p *parser) parseType(name string, typeNode *yaml.Node) *Type {
	fields := p.parseFields(typeNode, "a type", "description", "key", "priority", "ttl", positionName, "attributes", "judgements")
	t := &Type{
		Name:             name,
		Description:      p.parseString(fields["description"]),
		Key:              p.parseString(fields["key"]),
		Position:         Attribute{Name: positionName},
		attributesByName: map[string]*Attribute{},
	}
	t.foldedKey = event.Fold(t.Key)
	if node := fields["priority"]; node != nil {
		var err error
		t.Priority, err = event.ParsePriority(p.parseString(node))
		p.recordIfError(node, err)
	}
	if node := fields["ttl"]; node != nil {
		nanoseconds, err := fuzzy.ScaleTime.ParseTolerance(p.parseString(node))
		if err != nil || nanoseconds > maxTTLNanoseconds {
			p.recordErrorf(node, "the ttl is %.40q; give a positive duration such as 90s, 30m, 12h or 7d", node.Value)
		}
		t.TTL = time.Duration(nanoseconds)
	}
	if node := fields[positionName]; node != nil {
		p.parsePosition(t, node)
	}
	if node := fields["attributes"]; node != nil {
		p.visitEntries(node, "attributes", func(nameNode, attributeNode *yaml.Node) { p.parseAttribute(t, nameNode, attributeNode) })
	}
	if node := fields["judgements"]; node != nil {
		p.parseJudgements(t, node)
	}
	return t
}

func (p *parser) parsePosition(t *Type, node *yaml.Node) {
	fields := p.parseFields(node, "a position", "lat", "lon", "tolerance", "shape", "weight")
	t.Lat, t.Lon = p.parseString(fields["lat"]), p.parseString(fields["lon"])
	if (t.Lat == "") != (t.Lon == "") {
		p.recordErrorf(node, "the position names only one of lat and lon; name both, or neither for the default names")
	}
	p.parseFuzzyDefaults(&t.Position, fields, fuzzy.ScaleDistance)
	t.attributesByName[positionKey] = &t.Position
}

// parseAttribute adds one attribute to t.
func (p *parser) parseAttribute(t *Type, nameNode, attributeNode *yaml.Node) {
	fields := p.parseFields(attributeNode, "an attribute", "kind", "description", "tolerance", "shape", "weight", "angle", "unknown")
	a := &Attribute{Name: nameNode.Value, Description: p.parseString(fields["description"]), Kind: p.parseKind(fields["kind"])}
	foldedName := event.Fold(a.Name)
	if duplicate := t.attributesByName[foldedName]; duplicate != nil {
		p.recordErrorf(nameNode, "%q and %q are the same attribute, because names are case-insensitive; keep one", duplicate.Name, a.Name)
	}
	t.Attributes = append(t.Attributes, a)
	t.attributesByName[foldedName] = a
	if p.parseBool(fields["angle"]) {
		a.Angle = &fuzzy.Angle{}
	}
	if node := fields["unknown"]; node != nil {
		if value := p.parseNumber(node); a.Angle == nil || value >= 0 && value <= 360 {
			p.recordErrorf(node, "unknown is %g, but it requires angle: true and a value outside 0 to 360; correct or remove it", value)
		} else {
			a.Angle.Unknown = value
		}
	}
	scale := fuzzy.ScaleNumber
	switch a.Kind {
	case event.KindText, event.KindBool:
		if node := cmp.Or(fields["tolerance"], fields["shape"], fields["weight"]); node != nil {
			p.recordErrorf(node, "%q is %s, which does not support ~ or its defaults; remove this field, and give a weight in the filter", a.Name, a.Kind)
		}
	case event.KindTime:
		scale = fuzzy.ScaleTime
		t.timeAttributes = append(t.timeAttributes, foldedName)
	default:
	}
	if isNonNumeric := a.Kind > event.KindInteger; isNonNumeric && a.Angle != nil {
		p.recordErrorf(fields["angle"], "%q is %s, so it cannot be an angle; make its kind number", a.Name, a.Kind)
	}
	p.parseFuzzyDefaults(a, fields, scale)
}

// parseKind returns [event.KindAbsent] if node is nil (an omitted field).
func (p *parser) parseKind(node *yaml.Node) event.Kind {
	if node == nil {
		return event.KindAbsent
	}
	for kind := event.KindNumber; kind <= event.KindTime; kind++ {
		if kind.String() == p.parseString(node) {
			return kind
		}
	}
	p.recordErrorf(node, "unknown kind %.40q; use number, integer, text, boolean or time", node.Value)
	return event.KindAbsent
}

// parseFuzzyDefaults sets the tolerance, shape and weight of a from fields. scale determines the units of the tolerance.
func (p *parser) parseFuzzyDefaults(a *Attribute, fields map[string]*yaml.Node, scale fuzzy.Scale) {
	var err error
	if node := fields["tolerance"]; node != nil {
		a.Tolerance = strings.ReplaceAll(p.parseString(node), " ", "")
		_, err = scale.ParseTolerance(a.Tolerance)
		p.recordIfError(node, err)
	}
	if node := fields["shape"]; node != nil {
		a.Shape, err = fuzzy.ParseShape(p.parseString(node))
		p.recordIfError(node, err)
	}
	if node := fields["weight"]; node != nil {
		a.Weight = p.parseNumber(node)
		if a.Weight <= 0 {
			p.recordErrorf(node, "the weight is %g; make it positive", a.Weight)
		}
	}
}

// parseJudgements derives attribute weights from the pairwise comparisons in listNode,
// by the analytic hierarchy process (AHP). The weights are scaled to a mean of 1,
// which is the weight of a term that has none.
func (p *parser) parseJudgements(t *Type, listNode *yaml.Node) {
	const example = "{prefer: position, over: altitude, by: 3}"
	if listNode.Kind != yaml.SequenceNode {
		p.recordErrorf(listNode, "judgements must be a list; write each as - %s", example)
		return
	}
	var judgements []fuzzy.Judgement
	comparedAttributes := map[string]*Attribute{}
	for _, node := range listNode.Content {
		fields := p.parseFields(node, "a judgement", "prefer", "over", "by")
		if len(fields) != 3 || p.err != nil {
			p.recordErrorf(node, "a judgement needs prefer, over and by; write it like %s", example)
			return
		}
		preferred, other := p.resolveComparedAttribute(t, fields["prefer"]), p.resolveComparedAttribute(t, fields["over"])
		comparedAttributes[preferred.Name], comparedAttributes[other.Name] = preferred, other
		judgements = append(judgements, fuzzy.Judgement{Prefer: preferred.Name, Over: other.Name, By: p.parseNumber(fields["by"])})
	}
	weights, _, err := fuzzy.AHP(judgements)
	if judgementErr, ok := errors.AsType[*fuzzy.JudgementError](err); ok {
		p.recordIfError(listNode.Content[judgementErr.Index], err)
	}
	for name, weight := range weights {
		comparedAttributes[name].Weight = weight * float64(len(weights))
	}
}

// resolveComparedAttribute returns the attribute of t that nameNode names in a
// judgement, and checks that it can be given a weight. It never returns nil.
func (p *parser) resolveComparedAttribute(t *Type, nameNode *yaml.Node) *Attribute {
	foldedName := event.Fold(p.parseString(nameNode))
	a := t.attributesByName[foldedName]
	if a == nil && foldedName == positionName {
		a = &t.Position
		t.attributesByName[positionKey] = a
	}
	switch {
	case a == nil:
		validNames := []string{positionName}
		for _, attribute := range t.Attributes {
			validNames = append(validNames, attribute.Name)
		}
		p.recordErrorf(nameNode, "%.60q is not among the type's attributes; add it there, or did you mean %s?", nameNode.Value, fuzzy.Nearest(foldedName, validNames))
		return &Attribute{}
	case a.Weight != 0:
		p.recordErrorf(nameNode, "%q has a weight and also appears in a judgement; keep one of the two", a.Name)
	case a.Kind == event.KindText || a.Kind == event.KindBool:
		p.recordErrorf(nameNode, "%q is %s, which does not support ~ or its defaults; remove its judgements, and give a weight in the filter", a.Name, a.Kind)
	}
	return a
}
