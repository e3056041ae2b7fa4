// Package match finds the subscriptions that match an event.
//
// A subscription has a [Pattern], which selects event types, and a filter, which
// scores an event's attributes from 0 to 1. A [Table] stores subscriptions, and a
// [Matcher] matches events against it in three steps:
//
//  1. A trie finds the patterns that select the event's type.
//  2. Each pattern's index (package subindex) returns candidate filters. A filter
//     is indexed by its boxes: Boolean conditions that enclose everything it can match.
//  3. Each candidate filter scores the event.
//
// The shape of an event is its type and its attribute names. A matcher caches a plan
// for each shape, so it does step 1 and resolves names once for many events.
//
// Invariant: a Matcher returns exactly the matches that evaluating every
// subscription's pattern and filter in turn would return.
//
// The package also has [SchemaRegistry], a registry of the attributes
// that each event type has been published with.
package match
