package fuzzy

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// XMLSubscription is a subscription read from XML.
type XMLSubscription struct {
	Pattern   string // "" if the document names no type
	Filter    string
	Threshold float64 // 0 if the document gives none
}

const maxXMLBytes = 4 << 20

// xmlElement is an element that has been checked against xmlSchema.
type xmlElement struct {
	name       string
	line       int
	attributes map[string]string
	children   []*xmlElement
	text       []byte
}

// xmlSchema lists the allowed attributes and children of each element. The key "" is the document.
var xmlSchema = map[string]struct{ attributes, children []string }{
	"":             {nil, []string{"subscription"}},
	"subscription": {[]string{"type", "threshold"}, []string{"constraint", "group"}},
	"group":        {nil, []string{"constraint"}},
	"constraint":   {[]string{"attribute", "predicate", "value", "kind", "negate", "tolerance", "shape", "weight", "min"}, []string{"value"}},
	"value":        {[]string{"kind"}, nil},
}

func (e *xmlElement) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", e.line, fmt.Sprintf(format, args...))
}

// FromXML reads a subscription of (attribute, predicate, value) constraints from r, and converts it to
// filter text. An error includes the line number. Checks that depend on the catalog are left to [Compile].
func FromXML(r io.Reader) (XMLSubscription, error) {
	root, err := readXML(r)
	if err != nil {
		return XMLSubscription{}, err
	}
	s := XMLSubscription{Pattern: strings.TrimSpace(root.attributes["type"])}
	if text, given := root.attributes["threshold"]; given {
		s.Threshold, err = strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !isValidThreshold(s.Threshold) {
			return XMLSubscription{}, root.errorf("the threshold is %.40q; give a number above 0 and at most 1", text)
		}
	}
	groups := []*xmlElement{root}
	for _, child := range root.children {
		if child.name != root.children[0].name {
			return XMLSubscription{}, child.errorf("constraints and groups are mixed; put every constraint in a <group>, or none")
		} else if child.name == "group" {
			groups = root.children
		}
	}
	var alternatives []string
	for _, group := range groups {
		if len(group.children) == 0 && group != root {
			return XMLSubscription{}, group.errorf("the group is empty; add a <constraint> or remove it")
		}
		terms := make([]string, len(group.children))
		for i, constraint := range group.children {
			if terms[i], err = constraint.formatTerm(); err != nil {
				return XMLSubscription{}, err
			}
		}
		alternatives = append(alternatives, strings.Join(terms, " and "))
	}
	s.Filter = strings.Join(alternatives, " or ")
	return s, nil
}

// readXML parses the document in r and returns its <subscription> element.
func readXML(r io.Reader) (*xmlElement, error) {
	limited := &io.LimitedReader{R: r, N: maxXMLBytes + 1}
	decoder := xml.NewDecoder(limited)
	document := &xmlElement{line: 1}
	for stack := []*xmlElement{document}; ; {
		element, parent := &xmlElement{}, stack[len(stack)-1]
		element.line, _ = decoder.InputPos()
		token, err := decoder.Token()
		syntaxError, isSyntaxError := errors.AsType[*xml.SyntaxError](err)
		switch {
		case limited.N == 0:
			return nil, element.errorf("the document exceeds the limit of %d bytes; split it over several subscriptions", maxXMLBytes)
		case errors.Is(err, io.EOF) && len(document.children) == 1:
			return document.children[0], nil
		case errors.Is(err, io.EOF):
			return nil, element.errorf("the document has %d <subscription> elements; it must have exactly one", len(document.children))
		case isSyntaxError:
			element.line = syntaxError.Line
			return nil, element.errorf("%s; make it well-formed XML, with &lt; for < and &amp; for &", syntaxError.Msg)
		case err != nil:
			return nil, element.errorf("%v; give a readable XML 1.0 file in UTF-8", err)
		}
		switch t := token.(type) {
		case xml.StartElement:
			if err := element.initFromTag(t, parent); err != nil {
				return nil, err
			}
			stack = append(stack, element)
		case xml.EndElement:
			stack = stack[:len(stack)-1]
		case xml.CharData:
			if unexpectedText := strings.TrimLeft(string(t), " \t\r\n\ufeff"); parent.name == "value" {
				parent.text = append(parent.text, t...)
			} else if unexpectedText != "" {
				element.line += strings.Count(string(t[:len(t)-len(unexpectedText)]), "\n")
				return nil, element.errorf("the text %.40q is outside any <value>; put it in one, or remove it", unexpectedText)
			}
		}
	}
}

// initFromTag fills e from tag, checks it against xmlSchema, and appends e to parent.children.
func (e *xmlElement) initFromTag(tag xml.StartElement, parent *xmlElement) error {
	e.name, e.attributes = tag.Name.Local, map[string]string{}
	if allowed := xmlSchema[parent.name].children; len(allowed) == 0 {
		return e.errorf("<%.40s> is not allowed in a <value>; remove it", e.name)
	} else if !slices.Contains(allowed, e.name) {
		return e.errorf("<%.40s> is not allowed here; use <%s>", e.name, strings.Join(allowed, "> or <"))
	}
	for _, a := range tag.Attr {
		name, allowed := a.Name.Local, xmlSchema[e.name].attributes
		switch _, repeated := e.attributes[name]; {
		case name == "xmlns" || a.Name.Space != "":
		case repeated:
			return e.errorf("the attribute %s is given twice; remove one", name)
		case len(allowed) == 0:
			return e.errorf("<%s> takes no attributes; remove %.40q", e.name, name)
		case !slices.Contains(allowed, name):
			return e.errorf("<%s> has no attribute %.40q; use %s", e.name, name, strings.Join(allowed, ", "))
		default:
			e.attributes[name] = a.Value
		}
	}
	parent.children = append(parent.children, e)
	return nil
}
