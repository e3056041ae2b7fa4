package tak

import (
	"slices"
	"time"
)

// maxTypesPerUID limits the length of version.types.
const maxTypesPerUID = 8

// version is the newest event time of a uid, and the event types that the uid has had.
// The broker stores a separate key for each type, so deleting the uid requires all of them.
type version struct {
	time  time.Time
	types []string // oldest first; shared between copies, so never modified in place
}

// merge returns the later time and the union of the types, without the oldest beyond maxTypesPerUID.
func (v version) merge(other version) version {
	if other.time.After(v.time) {
		v.time = other.time
	}
	for _, eventType := range other.types {
		if !slices.Contains(v.types, eventType) {
			v.types = append(slices.Clip(v.types[max(0, len(v.types)+1-maxTypesPerUID):]), eventType)
		}
	}
	return v
}

// advanceTime returns t if it is after v.time, and otherwise one nanosecond after v.time.
func (v version) advanceTime(t time.Time) time.Time {
	if t.After(v.time) {
		return t
	}
	return v.time.Add(1)
}
