package fuzzy

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// Explanation describes a filter's terms and, optionally, the result of scoring one event.
type Explanation struct {
	Terms []Term
	// Matched, Score and Reason are set only when Explain is given an event.
	Matched bool
	// Score is the filter's score. If no group matches, it is the score of the group closest to matching.
	Score  float64
	Reason string
}

// Term describes one term of a top-level group.
type Term struct {
	Group     int // index of its group
	Text      string
	Attribute string // folded; "" for an area or a compound condition
	Soft      bool
	Weight    float64 // its share of the group's score; 0 if hard
	// Cut is the alpha cut, the lowest membership in any match: 1 if the condition must be true, 0 if it is not required.
	Cut float64
	// Reach is a human-readable description of the term's reach, such as "down to 5.7".
	Reach      string
	Membership float64 // of the event passed to Explain

	node node
}

// Explain describes each term and, unless e is nil, why e does or does not match.
func (f *Filter) Explain(e *event.Event) Explanation {
	var explanation Explanation
	var closest groupResult
	groupCount := 0
	for group := range f.root().children {
		firstTermIndex, totalWeight := len(explanation.Terms), group.sumWeights()
		for term := range group.children {
			explanation.Terms = append(explanation.Terms, f.describeTerm(term, groupCount, totalWeight))
		}
		if e != nil {
			if result := f.evaluateGroup(explanation.Terms[firstTermIndex:], groupCount, e); groupCount == 0 || result.isCloserThan(closest) {
				closest = result
			}
		}
		groupCount++
	}
	if e != nil {
		explanation.Matched, explanation.Score, explanation.Reason = closest.matched, closest.score, closest.reason
		if groupCount > 1 && explanation.Matched {
			explanation.Reason = fmt.Sprintf("in group %d, %s", closest.groupIndex+1, explanation.Reason)
		} else if groupCount > 1 {
			explanation.Reason = fmt.Sprintf("no group matches; in the closest, group %d, %s", closest.groupIndex+1, explanation.Reason)
		}
	}
	return explanation
}

// describeTerm returns the Term for n, without Membership. totalWeight is the sum over its group.
func (f *Filter) describeTerm(n node, groupIndex int, totalWeight float64) Term {
	t := Term{Group: groupIndex, Text: f.formatTerm(n), Soft: n.hasFlag(flagSoft), Cut: 1, Reach: "must hold", node: n}
	if !n.isCompound() && !n.isArea() {
		t.Attribute = f.attributes[n.attributeIndex()].name
	}
	if !t.Soft {
		return t
	}
	t.Weight = n.weight() / totalWeight
	switch {
	case f.computeAlphaCut(n, totalWeight, scoreEpsilon) <= 0:
		t.Cut, t.Reach = 0, "not required"
	case n.hasTolerance():
		t.Cut = min(1, f.computeAlphaCut(n, totalWeight, 0))
		if t.Cut < 1 {
			t.Reach = formatReach(n, n.computeReach(t.Cut))
		}
	}
	return t
}

// formatReach describes the values that are at most reach from the condition n.
func formatReach(n node, reach float64) string {
	reach = roundSignificant(reach, 4)
	if reach == 0 || !isFinite(reach) {
		return "any distance, but it must be present"
	}
	if n.isArea() {
		text := "up to " + formatMeters(reach) + " outside"
		if n.kind() == kindCircle {
			_, radius := n.circle()
			text += ", " + formatMeters(radius+reach) + " from the centre"
		}
		return text
	}
	if n.hasFlag(flagAngle) {
		from, to := n.arcBounds()
		if math.Mod(to-from+360, 360)+2*reach >= 360 || to-from == 360 {
			return "any direction"
		}
		formatAngle := func(x float64) string { return formatFloat(roundSignificant(number{float: x}.toAngle(), 9)) }
		return "from " + formatAngle(from-reach) + " to " + formatAngle(to+reach)
	}
	lo, hi := n.bounds()
	lowerPrefix, upperPrefix := "down to ", "up to "
	if n.hasFlag(flagTime) {
		lowerPrefix, upperPrefix = "back to ", "until "
	}
	switch from, to := formatReachBound(n, lo.float-reach, reach), formatReachBound(n, hi.float+reach, reach); {
	case math.IsInf(hi.float, 0):
		return lowerPrefix + from
	case math.IsInf(lo.float, 0):
		return upperPrefix + to
	default:
		return "from " + from + " to " + to
	}
}

// formatReachBound formats the bound x, with a precision relative to reach that hides floating-point error.
func formatReachBound(n node, x, reach float64) string {
	if n.hasFlag(flagTime) {
		const earliest, latest = -62167219200e9, 253402300799e9 // the years 0 to 9999
		timestamp, unit := number{float: min(max(x, earliest), latest)}.toTime(), time.Microsecond
		if !event.TimeFits(timestamp) {
			unit = time.Millisecond
		}
		return timestamp.Round(unit).Format(time.RFC3339Nano)
	}
	digits := 7 + math.Ceil(math.Log10(math.Abs(x)/reach))
	if digits < 1 {
		return "0"
	}
	return formatFloat(roundSignificant(x, int(min(digits, 16))))
}

func formatMeters(meters float64) string {
	if meters >= 1000 {
		return formatFloat(roundSignificant(meters/1000, 5)) + " km"
	}
	return formatFloat(roundSignificant(meters, 4)) + " m"
}

// groupResult is the result of evaluating one group against an event.
type groupResult struct {
	groupIndex, failedTermCount int
	score                       float64
	matched                     bool
	reason                      string
}

// isCloserThan reports whether r is closer to a match than other.
func (r groupResult) isCloserThan(other groupResult) bool {
	return r.failedTermCount < other.failedTermCount || r.failedTermCount == other.failedTermCount && r.score > other.score
}

// evaluateGroup scores e against terms, which form one group, and sets the Membership of each.
func (f *Filter) evaluateGroup(terms []Term, groupIndex int, e *event.Event) groupResult {
	result := groupResult{groupIndex: groupIndex}
	var mean weightedMean
	var worstTerm Term
	for i := range terms {
		t := &terms[i]
		t.Membership = f.computeMembership(t.node, e)
		mean.addTerm(t.node, t.Membership)
		if t.Weight*(1-t.Membership) > worstTerm.Weight*(1-worstTerm.Membership) {
			worstTerm = *t
		}
		if t.node.acceptsMembership(t.Membership) {
			continue
		}
		result.failedTermCount++
		if result.failedTermCount == 1 && t.Soft {
			result.reason = fmt.Sprintf("%s has membership %s, below its min%s",
				truncateText(t.Text), formatBelowLimit(t.Membership, t.node.minMembership()), f.describeEventValue(t.node, e))
		} else if result.failedTermCount == 1 {
			result.reason = fmt.Sprintf("the hard term %s does not hold%s", truncateText(t.Text), f.describeEventValue(t.node, e))
		}
	}
	result.score = mean.computeScore()
	result.matched = result.failedTermCount == 0 && result.score >= f.Threshold()-scoreEpsilon
	switch {
	case result.failedTermCount > 0:
	case len(terms) == 0:
		result.reason = "an empty filter matches every event"
	case !result.matched:
		result.reason = fmt.Sprintf("the score %s is below the threshold %g; %s lowers it the most%s",
			formatBelowLimit(result.score, f.Threshold()), f.Threshold(), truncateText(worstTerm.Text), f.describeEventValue(worstTerm.node, e))
	case result.score == 1:
		result.reason = "every term holds"
	default:
		result.reason = fmt.Sprintf("the score %s reaches the threshold %g", formatFloat(roundSignificant(result.score, 4)), f.Threshold())
	}
	return result
}

// formatBelowLimit formats x, which is less than limit, with enough digits that it does not appear to equal limit.
func formatBelowLimit(x, limit float64) string {
	if rounded := roundSignificant(x, 4); rounded < limit {
		return formatFloat(rounded)
	}
	return formatFloat(roundSignificant(x, 12))
}

// describeEventValue returns a message suffix that describes the value that the condition n reads from e.
func (f *Filter) describeEventValue(n node, e *event.Event) string {
	if n.isCompound() {
		return ""
	}
	a := f.attributes[n.attributeIndex()]
	if n.isArea() {
		lat, lon, ok := a.readPosition(e)
		if !ok {
			return ": the event has no position"
		}
		return ": the event is " + formatMeters(n.computeMetersTo(LatLon{lat, lon}, math.Inf(1), f.lookupEdgeTree(n))) + " outside"
	}
	v := a.readValue(e)
	switch {
	case v.Kind() == event.KindAbsent:
		return ": the event has no " + QuoteName(a.name)
	case n.computeComparableClasses()&classifyValue(v) == 0:
		return fmt.Sprintf(": %s is the %s %s, which it cannot compare", QuoteName(a.name), v.Kind(), truncateText(formatValue(v)))
	default:
		return fmt.Sprintf(": %s is %s", QuoteName(a.name), truncateText(formatValue(v)))
	}
}

// truncateText shortens text for inclusion in a message.
func truncateText(text string) string {
	const maxBytes = 100
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}
