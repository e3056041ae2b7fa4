package catalog

import (
	"cmp"
	"fmt"

	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/match"
)

// Compile compiles filterText with the defaults of the types that pattern matches.
// It returns an error if the filter needs a default on which those types differ.
func (c *Catalog) Compile(pattern match.Pattern, filterText string, options fuzzy.Options) (*fuzzy.Filter, error) {
	var matchingTypes filterDefaults
	if t := c.LookupType(pattern.String()); t != nil {
		matchingTypes = filterDefaults{t}
	} else if hasWildcard := pattern.RoutingKey() != pattern.String(); hasWildcard {
		for _, t := range c.Types() {
			if pattern.Matches(t.Name) {
				matchingTypes = append(matchingTypes, t)
			}
		}
	}
	if len(matchingTypes) > 0 {
		options.Defaults = matchingTypes
	}
	return fuzzy.Compile(filterText, options)
}

// filterDefaults implements [fuzzy.Defaults] for a set of types.
type filterDefaults []*Type

// findCommonValue returns the result of getValue for the attribute foldedName, which
// must be equal in all types that describe that attribute. If it is not, the error
// message includes propertyPhrase and remedyPrefix.
func findCommonValue[T comparable](types filterDefaults, foldedName, propertyPhrase, remedyPrefix string, getValue func(*Attribute) T) (T, error) {
	var value T
	var sourceType *Type
	for _, t := range types {
		attribute := t.attributesByName[foldedName]
		if attribute == nil {
			continue
		}
		if sourceType != nil && getValue(attribute) != value {
			return value, fmt.Errorf("the pattern covers %s and %s, which differ in the catalog on %s %q; %ssubscribe to each type separately",
				sourceType.Name, t.Name, propertyPhrase, attribute.Name, remedyPrefix)
		}
		value, sourceType = getValue(attribute), t
	}
	return value, nil
}

func (d filterDefaults) Tolerance(name string) (string, error) {
	return findCommonValue(d, name, "the tolerance of", "write one after the ~, or ", func(a *Attribute) string { return a.Tolerance })
}

func (d filterDefaults) Shape(name string) (fuzzy.Shape, error) {
	return findCommonValue(d, name, "the shape of", "write one after the ~, or ", func(a *Attribute) fuzzy.Shape { return a.Shape })
}

func (d filterDefaults) Weight(name string) (float64, error) {
	return findCommonValue(d, name, "the weight of", "give this term a weight, as in weight 1, or ", func(a *Attribute) float64 { return cmp.Or(a.Weight, 1) })
}

func (d filterDefaults) Angle(name string) (*fuzzy.Angle, error) {
	isAngle, err := findCommonValue(d, name, "the angle setting of", "", func(a *Attribute) bool { return a.Angle != nil })
	if !isAngle || err != nil {
		return nil, err
	}
	// Only types that declare an unknown value must agree on it. That value is outside
	// 0 to 360, so it is not a valid direction in the other types either.
	var typesWithUnknown filterDefaults
	for _, t := range d {
		if a := t.attributesByName[name]; a != nil && a.Angle.Unknown != 0 {
			typesWithUnknown = append(typesWithUnknown, t)
		}
	}
	angle, err := findCommonValue(typesWithUnknown, name, "the unknown value of", "", func(a *Attribute) fuzzy.Angle { return *a.Angle })
	return &angle, err
}

func (d filterDefaults) Positions() []fuzzy.PositionNames {
	var customNames []fuzzy.PositionNames
	for _, t := range d {
		if t.Lat != "" {
			customNames = append(customNames, fuzzy.PositionNames{Type: t.Name, Lat: t.Lat, Lon: t.Lon})
		}
	}
	return customNames
}
