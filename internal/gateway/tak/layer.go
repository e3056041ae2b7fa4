package tak

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
	"github.com/fieldcast/fieldcast/internal/match"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	cotPattern = cotxml.EventTypePrefix + ">"
	// defaultCoTType, "unknown ground object", applies to a --cot-show rule that names no CoT type.
	defaultCoTType = "a-u-G"
	// filterExemptions is appended to --cot-filter. It matches chat, alerts, deletes and other tasks, and events without a position.
	filterExemptions = ` or cot_type starts with "b-t-f" or cot_type starts with "b-a-" or cot_type starts with "t-"` +
		` or lat == 0 and lon == 0 or has cot_type and not has lat`
)

var cotTypeSyntax = regexp.MustCompile(`^[a-z](-[A-Za-z0-9]+)+$`)

// layer is one pattern of event types that is displayed on devices. The first layer is always cotPattern.
type layer struct {
	pattern         match.Pattern
	filter          string
	cotType         string          // selects the map symbol of events that are not CoT
	earlierPatterns []match.Pattern // the patterns of earlier layers, which take precedence
}

// newLayers returns the CoT layer and one layer for each of showRules. It validates filter against the broker's catalog.
func newLayers(ctx context.Context, api pb.FieldcastClient, filter string, showRules []string) ([]layer, error) {
	var (
		layers          []layer
		earlierPatterns []match.Pattern
	)
	filter = strings.TrimSpace(filter)
	for _, rule := range append([]string{cotPattern}, showRules...) {
		patternText, cotType, _ := strings.Cut(rule, "=")
		pattern, err := match.ParsePattern(patternText)
		if err != nil {
			return nil, fmt.Errorf("--cot-show %q: %w", rule, err)
		}
		cotType = cmp.Or(cotType, defaultCoTType)
		if !cotTypeSyntax.MatchString(cotType) {
			return nil, fmt.Errorf("--cot-show %q: %q is not a CoT type; use the form track.sea=a-u-S", rule, cotType)
		}
		if _, err := api.Explain(ctx, &pb.ExplainRequest{Pattern: patternText, Filter: filter}); err != nil {
			return nil, fmt.Errorf("--cot-filter: %w", err)
		}
		layers = append(layers, layer{pattern, filter, cotType, slices.Clone(earlierPatterns)})
		earlierPatterns = append(earlierPatterns, pattern)
	}
	if filter != "" {
		layers[0].filter += filterExemptions // concatenation is safe because Explain accepted filter as a complete expression
	}
	return layers, nil
}

// ownsType reports whether no earlier layer matches eventType, so that each event is sent by one layer only.
func (l *layer) ownsType(eventType string) bool {
	return !slices.ContainsFunc(l.earlierPatterns, func(p match.Pattern) bool { return p.Matches(eventType) })
}
