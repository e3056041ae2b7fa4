package fuzzy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// xmlPredicateAliases maps predicate names that need no XML escaping, and mathematical symbols, to filter operators.
var xmlPredicateAliases = map[string]string{
	"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "≠": "!=", "≤": "<=", "≥": ">=",
}

// These patterns restrict unquoted values, so that a value cannot inject additional filter syntax.
var (
	xmlQuantityPattern = regexp.MustCompile(`^[-+.0-9][-+.0-9a-zA-Z]*( (m|km|nm|mi|ft|ms|s|h|d))?$`)
	xmlAreaPattern     = regexp.MustCompile(`^[-+.,0-9a-zA-Z\s]+$`)
)

// formatTerm converts the <constraint> e to one filter term, and validates it.
func (e *xmlElement) formatTerm() (string, error) {
	text, err := e.formatCondition()
	if err != nil {
		return "", err
	}
	switch negate := e.attributes["negate"]; negate {
	case "true":
		text = "not (" + text + ")"
	case "", "false":
	default:
		return "", e.errorf("negate is %.40q; use true or false", negate)
	}
	for _, modifier := range [][2]string{{"tolerance", " ~"}, {"shape", " "}, {"weight", " weight "}, {"min", " min "}} {
		name, prefix := modifier[0], modifier[1]
		value, given := e.attributes[name]
		value = strings.TrimSpace(value)
		switch {
		case !given:
			continue
		case name == "tolerance" && value == "default":
			value = ""
		case name == "shape":
			if _, err := ParseShape(value); err != nil {
				return "", e.errorf("%v", err)
			} else if e.attributes["tolerance"] == "" {
				return "", e.errorf(`a shape needs a tolerance; add one, or tolerance="default" for the catalog's`)
			}
		case !xmlQuantityPattern.MatchString(value):
			return "", e.errorf("%s is %.40q; give a number, with a unit only for a distance or a duration", name, value)
		}
		text += prefix + value
	}
	c := compiler{assumeCatalog: true}
	if err := c.compile(text, Options{Limits: Limits{maxXMLBytes, maxXMLBytes}}); err != nil {
		return "", e.errorf("in %s: %s", truncateText(text), err.Message)
	}
	return text, nil
}

func (e *xmlElement) formatCondition() (string, error) {
	predicate := strings.ReplaceAll(event.Fold(strings.TrimSpace(e.attributes["predicate"])), "-", " ")
	predicate = cmp.Or(xmlPredicateAliases[predicate], predicate)
	values := e.children
	if text, given := e.attributes["value"]; given {
		values = slices.Insert(values, 0, &xmlElement{line: e.line, text: []byte(text)})
	}
	name := e.attributes["attribute"]
	expectedCount := 1
	switch predicate {
	case "within", "box", "polygon":
		if name != "" && name != "position" || len(values) != 1 || !xmlAreaPattern.Match(values[0].text) {
			return "", e.errorf(`%s takes attribute="position" and one value with its arguments, such as "47.45, 8.56, 40km" for within`, predicate)
		}
		return predicate + "(" + strings.Join(strings.Fields(string(values[0].text)), " ") + ")", nil
	case "has":
		expectedCount = 0
	case "between":
		expectedCount = 2
	case "in", "not in":
		expectedCount = max(1, len(values))
	case "starts with", "contains":
	default:
		if !slices.Contains(comparisonOperators, predicate) {
			return "", e.errorf("the predicate is %.40q; use eq, ne, lt, le, gt, ge, between, in, not-in, starts-with, contains, has, within, box or polygon", predicate)
		}
	}
	if name == "" {
		return "", e.errorf(`the constraint names no attribute; add one, as in attribute="altitude"`)
	}
	if len(values) != expectedCount {
		return "", e.errorf("%s takes %d values and has %d; give one as value=\"...\", or each in a <value> element", predicate, expectedCount, len(values))
	}
	literals := make([]string, len(values))
	for i, v := range values {
		var err error
		if literals[i], err = v.formatLiteral(cmp.Or(v.attributes["kind"], e.attributes["kind"]), predicate); err != nil {
			return "", err
		}
	}
	name = QuoteName(name)
	switch predicate {
	case "has":
		return "has " + name, nil
	case "in", "not in":
		return name + " " + predicate + " (" + strings.Join(literals, ", ") + ")", nil
	default:
		return name + " " + predicate + " " + strings.Join(literals, " and "), nil
	}
}

// formatLiteral converts the text of e to a filter literal. If kind is "", it is inferred from the text.
func (e *xmlElement) formatLiteral(kind, predicate string) (string, error) {
	text := strings.TrimSpace(string(e.text))
	inferredKind := "text"
	if digits, rest := splitNumber(text); digits != "" && rest == "" {
		inferredKind = "number"
	} else if text == "true" || text == "false" {
		inferredKind = "boolean"
	} else if _, ok := event.ParseTime(text); ok {
		inferredKind = "time"
	}
	switch {
	case kind == "text", kind == "" && (inferredKind == "text" || predicate == "starts with" || predicate == "contains"):
		return QuoteText(string(e.text)), nil
	case kind != "" && kind != inferredKind:
		return "", e.errorf("%.40q is not of kind %.40q; correct it, or use the kind number, text, boolean or time", text, kind)
	case inferredKind == "time":
		return QuoteText(text), nil
	default:
		return text, nil
	}
}
