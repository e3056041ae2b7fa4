// Package fuzzy implements the filter language. It compiles filters, scores events against them
// and explains the result. docs/filters.md is the language reference.
//
// In the filter
//
//	kind == "heli" and altitude <= 3000 ~500 or has emergency
//
// "or" separates two groups, and "and" separates the terms of a group. Definitions:
//
//   - A hard term must be true for its group to match. A soft term has a "~" or a weight, and
//     contributes to the group's score.
//   - The membership of a term is the degree, from 0 to 1, to which an event satisfies it. It is 1 where
//     the condition is true. Elsewhere it decreases with the distance from the condition, as
//     determined by the tolerance (500 above) and the [Shape]. Without a tolerance it is 0 there.
//   - The score of a group is the weighted mean of its soft terms' memberships. A group matches if
//     its hard terms are true, each soft term meets its "min", and the score is at least the threshold.
//   - The alpha cut of a soft term is the lowest membership that it can have in a match. Its reach is
//     the distance at which its membership decreases to the alpha cut.
//   - A [Box] is a conjunction of crisp (true or false) constraints, which an index can store.
//   - An area is a condition on the event's position: within, box or polygon.
//   - The catalog is the optional configuration of event types, which [Defaults] provides.
//   - A folded name is an attribute name in ASCII lower case, the form in which names are compared.
//   - Digit text is a text value of 1 to 18 digits. It compares with numbers as an integer.
//   - A distant time is outside the years 1678 to 2261, so it overflows int64 nanoseconds. Events
//     carry it as RFC 3339 text.
//
// Invariant: every event that a filter matches is inside at least one of its [Filter.Boxes], so an
// index of the boxes has no false negatives.
package fuzzy
