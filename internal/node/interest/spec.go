package interest

import (
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// Spec is one version of one subscription, compiled for matching. The origin and the subscriber's broker use the same Spec.
// It is immutable.
type Spec struct {
	*peerpb.Interest
	TypePattern    match.Pattern
	CompiledFilter *fuzzy.Filter

	// The rights of the subscription's owner.
	allowedPatterns []match.Pattern // empty allows all types
	rightsFilter    *fuzzy.Filter   // nil allows all events
}

// ParseSpec compiles a subscription. filter, unless nil, is the already compiled form of message.Filter.
func ParseSpec(message *peerpb.Interest, filter *fuzzy.Filter) (*Spec, error) {
	spec := &Spec{Interest: message, CompiledFilter: filter}
	var err error
	if spec.TypePattern, err = match.ParsePattern(message.GetPattern()); err != nil {
		return nil, err
	}
	if filter == nil {
		if spec.CompiledFilter, err = fuzzy.Unmarshal(message.GetFilter()); err != nil {
			return nil, err
		}
	}
	if len(message.GetRightsFilter()) > 0 {
		if spec.rightsFilter, err = fuzzy.Unmarshal(message.GetRightsFilter()); err != nil {
			return nil, err
		}
	}
	spec.allowedPatterns = make([]match.Pattern, len(message.GetAllowedPatterns()))
	for i, text := range message.GetAllowedPatterns() {
		if spec.allowedPatterns[i], err = match.ParsePattern(text); err != nil {
			return nil, err
		}
	}
	return spec, nil
}

// newMatchAllSpec substitutes for a peer's subscription that this broker cannot parse, such as one from a newer release.
// It matches everything that the real one could, and the subscriber's broker filters again.
func newMatchAllSpec(message *peerpb.Interest) *Spec {
	filter, _ := fuzzy.Compile("", fuzzy.Options{}) // neither call can fail on these constants
	spec, _ := ParseSpec(&peerpb.Interest{
		Id: message.GetId(), Version: message.GetVersion(), Pattern: ">", Durable: message.GetDurable(), Addresses: message.GetAddresses(),
	}, filter)
	return spec
}

// CompiledRightsFilter returns the filter from the owner's rights, or nil.
func (s *Spec) CompiledRightsFilter() *fuzzy.Filter { return s.rightsFilter }

// SelectsType reports whether the subscription's pattern matches eventType, and its owner has the right to that type.
func (s *Spec) SelectsType(eventType string) bool {
	return s.TypePattern.Matches(eventType) && s.isTypeAllowed(eventType)
}

func (s *Spec) isTypeAllowed(eventType string) bool {
	return len(s.allowedPatterns) == 0 ||
		slices.ContainsFunc(s.allowedPatterns, func(pattern match.Pattern) bool { return pattern.Matches(eventType) })
}

// NeedsAccessCheck reports whether FilterAccessible can remove a row of a batch. hasAddressees says that some row of the batch has addressees.
func (s *Spec) NeedsAccessCheck(hasAddressees bool) bool {
	return hasAddressees || s.AddressedOnly || s.rightsFilter != nil || len(s.allowedPatterns) > 0
}

// FilterAccessible returns the rows of a segment that the owner's rights and the rows' addressees allow the subscription to receive.
// scratch is overwritten.
func (s *Spec) FilterAccessible(segment outbox.Segment, hasAddressees bool, scratch *event.Event) outbox.Segment {
	if !s.NeedsAccessCheck(hasAddressees) {
		return segment
	}
	return segment.Filter(func(_ int, rowIndex uint32) bool {
		shape, row := segment.Batch.Rows.At(rowIndex)
		return s.canAccess(shape, row, scratch)
	})
}

func (s *Spec) canAccess(shape *event.Shape, row event.Row, scratch *event.Event) bool {
	if !s.isTypeAllowed(shape.Type()) {
		return false
	}
	// The row was validated when it was published.
	if s.rightsFilter == nil {
		_, _ = row.Header(&scratch.Header)
	} else {
		_ = row.Decode(shape, scratch)
		if _, isAllowed := s.rightsFilter.Score(scratch); !isAllowed {
			return false
		}
	}
	if len(scratch.To) == 0 {
		return !s.AddressedOnly
	}
	return slices.ContainsFunc(scratch.To, func(addressee string) bool { return slices.Contains(s.Addresses, addressee) })
}

// ScoreRow matches one valid row against the pattern, the rights and the filter, without an index. scratch is overwritten.
func (s *Spec) ScoreRow(shape *event.Shape, row event.Row, scratch *event.Event) (score float64, isMatch bool) {
	if !s.TypePattern.Matches(shape.Type()) || !s.canAccess(shape, row, scratch) || row.Decode(shape, scratch) != nil {
		return 0, false
	}
	return s.CompiledFilter.Score(scratch)
}
