package fuzzy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/fieldcast/fieldcast/event"
)

// AttributeSummary summarizes the values that have been published for one attribute.
type AttributeSummary struct {
	Name         string
	Kinds        uint8  // bit mask: 1 << event.Kind for each kind that was published
	SampleText   string // a sample text value that is not digit text; "" if there was none
	HasDigitText bool   // whether digit text was published
}

// valueClass is a bit mask of the categories of value that conditions distinguish.
type valueClass uint8

const (
	classNumber valueClass = 1 << iota
	classDigitText
	classOtherText // text that is neither digit text nor a distant time
	classBool
	classTime
	classDistantTime

	classNumeric = classNumber | classDigitText
	classAnyText = classDigitText | classOtherText | classDistantTime
	classAnyTime = classTime | classDistantTime
)

func classifyValue(v event.Value) valueClass {
	text := v.Text()
	_, isDigitText := Digits(text)
	if isDigitText {
		text = ""
	}
	return AttributeSummary{Kinds: 1 << v.Kind(), HasDigitText: isDigitText, SampleText: text}.classifyValues()
}

func (s AttributeSummary) classifyValues() valueClass {
	hasKind := func(k event.Kind) bool { return s.Kinds&(1<<k) != 0 }
	_, isDistantTime := event.Text(s.SampleText).Distant()
	return selectClassIf(isDistantTime, classDistantTime) |
		selectClassIf(hasKind(event.KindNumber) || hasKind(event.KindInteger), classNumber) |
		selectClassIf(s.HasDigitText, classDigitText) |
		selectClassIf(s.SampleText != "" && !isDistantTime || s.SampleText == "" && hasKind(event.KindText) && !s.HasDigitText, classOtherText) |
		selectClassIf(hasKind(event.KindBool), classBool) |
		selectClassIf(hasKind(event.KindTime), classTime)
}

func selectClassIf(condition bool, c valueClass) valueClass {
	if condition {
		return c
	}
	return 0
}

// computeComparableClasses returns the classes of value that n, which is not compound, can compare.
func (n node) computeComparableClasses() valueClass {
	switch n.kind() {
	case kindHas:
		return math.MaxUint8
	case kindPrefix, kindContains:
		return classAnyText
	case kindSet:
		s := valueSet(n.body())
		return selectClassIf(s.hasTag(numberTags|tagDigits), classNumeric) | selectClassIf(s.hasTag(tagText), classAnyText) |
			selectClassIf(s.hasTag(tagBool), classBool) | selectClassIf(s.hasTag(tagTime) || s.hasDistantTime(), classTime)
	default:
		return selectClassIf(n.hasFlag(flagTime), classAnyTime) | selectClassIf(!n.hasFlag(flagTime), classNumeric)
	}
}

// attributeUsage records how a filter uses one attribute.
type attributeUsage struct {
	conditions        []node     // the conditions that compare it
	comparableClasses valueClass // union over conditions
	isRequired        bool       // a condition outside any "not" compares it
	hasPresenceTest   bool       // it appears in a "has", so the filter expects that it may be absent
}

const maxNotices = 16

// Notices returns warnings about probable mistakes in the filter: an attribute that no event has, or
// values that a condition cannot compare. seen lists every attribute published in the filter's event
// types. The text of the notices is deterministic.
func (f *Filter) Notices(seen []AttributeSummary) []string {
	if len(seen) == 0 || f.Empty() {
		return nil
	}
	byName := make(map[string]AttributeSummary, len(seen))
	for _, s := range seen {
		folded := event.Fold(s.Name)
		previous := byName[folded]
		byName[folded] = AttributeSummary{cmp.Or(previous.Name, s.Name), previous.Kinds | s.Kinds, cmp.Or(previous.SampleText, s.SampleText), previous.HasDigitText || s.HasDigitText}
	}
	usages := make([]attributeUsage, len(f.attributes))
	collectUsages(f.root(), false, usages)
	var notices []string
	for i, usage := range usages {
		var notice string
		switch s, isPublished := byName[f.attributes[i].name]; {
		case len(usage.conditions) == 0:
		case usage.conditions[0].isArea():
			notice = buildPositionNotice(f.attributes[i], usage, byName)
		case isPublished:
			notice = f.buildKindNotice(usage, s)
		case usage.isRequired && !usage.hasPresenceTest:
			name := f.attributes[i].name
			notice = fmt.Sprintf("no event so far has the attribute %s; the nearest name is %s",
				describeAttribute(name), describeAttribute(Nearest(name, collectNames(seen))))
		}
		if notice != "" {
			notices = append(notices, notice)
			if len(notices) == maxNotices {
				break
			}
		}
	}
	return notices
}

func collectNames(seen []AttributeSummary) []string {
	names := make([]string, len(seen))
	for i, s := range seen {
		names[i] = s.Name
	}
	return names
}

// collectUsages adds the conditions of n to usages, which is indexed by attribute. negated is true under a "not".
func collectUsages(n node, negated bool, usages []attributeUsage) {
	if n.isCompound() {
		for child := range n.children {
			collectUsages(child, negated || n.kind() == kindNot, usages)
		}
		return
	}
	usage := &usages[n.attributeIndex()]
	if n.kind() == kindHas {
		usage.hasPresenceTest = true
		return
	}
	usage.conditions = append(usage.conditions, n)
	usage.comparableClasses |= n.computeComparableClasses()
	usage.isRequired = usage.isRequired || !negated
}

// buildKindNotice returns a notice if s includes values that usage's conditions cannot compare, or else "".
func (f *Filter) buildKindNotice(usage attributeUsage, s AttributeSummary) string {
	published := s.classifyValues()
	for _, n := range usage.conditions {
		incomparable := published &^ usage.comparableClasses
		if n.computeComparableClasses()&published == 0 {
			incomparable = published
		} else if n.kind() == kindSet && !n.hasFlag(flagNegated) && n.computeComparableClasses()&classNumber == 0 {
			continue // selecting one text value of a mixed-kind attribute is valid, such as "VRB" among wind directions
		}
		if incomparable != 0 {
			return fmt.Sprintf("%s has %s, which %s cannot compare, so it does not hold for those events",
				describeAttribute(s.Name), s.describeClass(incomparable), truncateText(f.formatCondition(n)))
		}
	}
	return ""
}

// describeClass describes one of the classes in c, for use in a notice.
func (s AttributeSummary) describeClass(c valueClass) string {
	switch {
	case c&classOtherText != 0:
		return fmt.Sprintf("text such as %.40q", s.SampleText)
	case c&classNumber != 0:
		return "numbers"
	case c&classAnyTime != 0:
		return "times"
	case c&classBool != 0:
		return "booleans"
	default:
		return "text of digits"
	}
}

// buildPositionNotice returns a notice if the attributes in byName provide no position, or else "".
func buildPositionNotice(position *attribute, usage attributeUsage, byName map[string]AttributeSummary) string {
	var nonNumericDetail string
	isAnyNumeric := func(candidates []*attribute) bool {
		return slices.ContainsFunc(candidates, func(a *attribute) bool {
			s, isPublished := byName[a.name]
			isNumeric := s.classifyValues()&classNumeric != 0
			if isPublished && !isNumeric {
				nonNumericDetail = max(nonNumericDetail, fmt.Sprintf("%s has %s", describeAttribute(s.Name), s.describeClass(s.classifyValues())))
			}
			return isNumeric
		})
	}
	hasPosition := isAnyNumeric(position.defaultCoordinates.lat) && isAnyNumeric(position.defaultCoordinates.lon)
	for _, c := range position.coordinatesByType {
		hasPosition = hasPosition || isAnyNumeric(c.lat) && isAnyNumeric(c.lon)
	}
	switch {
	case hasPosition:
		return ""
	case nonNumericDetail != "":
		return "no event so far has a position, since " + nonNumericDetail + "; publish degrees as numbers"
	case usage.isRequired:
		return "no event so far has a position; publish lat and lon, or name the type's position in the catalog"
	default:
		return ""
	}
}

// Nearest returns the element of choices that name is most likely a misspelling of, or "" if choices is empty.
func Nearest(name string, choices []string) string {
	const maxNameBytes = 64 // limits the cost of the edit distance
	normalizeName := func(s string) string { return event.Fold(s[:min(len(s), maxNameBytes)]) }
	sortBytes := func(s string) []byte { return slices.Sorted(slices.Values([]byte(s))) }
	name = normalizeName(name)
	best, minDistance := "", math.Inf(1)
	for _, choice := range choices {
		other := normalizeName(choice)
		distance := float64(levenshtein.ComputeDistance(name, other))
		// Rank a substring or an anagram closer than its edit distance alone would.
		if min(len(name), len(other)) >= 3 && (strings.Contains(name, other) || strings.Contains(other, name)) {
			distance = min(distance, 1+distance/1000)
		} else if len(name) == len(other) && slices.Equal(sortBytes(name), sortBytes(other)) {
			distance = min(distance, 1.5)
		}
		if distance < minDistance || distance == minDistance && choice < best {
			best, minDistance = choice, distance
		}
	}
	return best
}
