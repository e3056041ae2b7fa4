package interest

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/fieldcast/fieldcast/internal/match"
)

// TypeSet is a set of event types that can be searched by pattern. Each type is in one bucket for each
// routing key that could select it, and in one for its last token, so a search tests only one bucket.
type TypeSet map[string]map[string]struct{}

// NewTypeSet returns the set of types.
func NewTypeSet(types ...string) TypeSet {
	set := TypeSet{}
	for _, eventType := range types {
		set.add(eventType)
	}
	return set
}

// getSuffixBucket names the bucket for the last token of a type or pattern. No routing key has a wildcard, so the names cannot collide.
func getSuffixBucket(name string) string { return "*." + name[strings.LastIndexByte(name, '.')+1:] }

// listBuckets yields the names of the buckets that hold eventType.
func listBuckets(eventType string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if yield(getSuffixBucket(eventType)) {
			match.EnumerateRoutingKeys(eventType)(yield)
		}
	}
}

func (s TypeSet) add(eventType string) {
	for bucket := range listBuckets(eventType) {
		if s[bucket] == nil {
			s[bucket] = map[string]struct{}{}
		}
		s[bucket][eventType] = struct{}{}
	}
}

func (s TypeSet) remove(eventType string) {
	for bucket := range listBuckets(eventType) {
		delete(s[bucket], eventType)
		if len(s[bucket]) == 0 {
			delete(s, bucket)
		}
	}
}

// listByRoutingKey returns the sorted types that have routingKey. Every type has the empty key.
func (s TypeSet) listByRoutingKey(routingKey string) []string {
	return slices.Sorted(maps.Keys(s[routingKey]))
}

// findMatches yields the types that pattern matches, in no particular order.
func (s TypeSet) findMatches(pattern match.Pattern) iter.Seq[string] {
	return func(yield func(string) bool) {
		bucket, text := s[pattern.RoutingKey()], pattern.String()
		if len(bucket) > 1 && !strings.HasSuffix(text, "*") && !strings.HasSuffix(text, ">") {
			if bySuffix := s[getSuffixBucket(text)]; len(bySuffix) < len(bucket) {
				bucket = bySuffix
			}
		}
		for eventType := range bucket {
			if pattern.Matches(eventType) && !yield(eventType) {
				return
			}
		}
	}
}

func (s TypeSet) hasMatch(pattern match.Pattern) bool {
	for range s.findMatches(pattern) {
		return true
	}
	return false
}

// IsSelectedBy reports whether spec.SelectsType is true for any type in the set.
func (s TypeSet) IsSelectedBy(spec *Spec) bool {
	for eventType := range s.findMatches(spec.TypePattern) {
		if spec.isTypeAllowed(eventType) {
			return true
		}
	}
	return false
}
