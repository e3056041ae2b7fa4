package tak

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
)

const (
	maxMapStateBytes   = 32 << 20
	entryOverheadBytes = 300 // the estimated size of a mapEntry, excluding its uid and document
)

// mapState contains the newest event of each uid. A device receives it on connecting.
type mapState struct {
	entries   map[string]*mapEntry // by uid
	sizeBytes int
}

// mapEntry is the state of one uid. After a removal it remains as a tombstone, so that an older event cannot restore the uid.
type mapEntry struct {
	version
	frame *frame // nil if the uid is not on the map

	// These fields describe the newest event.
	eventType string
	cotType   string
	digest    cotxml.Digest
	origin    string
	expiresAt time.Time
	isPending bool // it is from an incomplete snapshot, and must not be sent yet
}

func (e *mapEntry) isVisible(now time.Time) bool { return e.frame != nil && e.expiresAt.After(now) }

func (s *mapState) getOrCreateEntry(uid string) *mapEntry {
	e := s.entries[uid]
	if e == nil {
		e = &mapEntry{}
		s.entries[uid] = e
		s.sizeBytes += entryOverheadBytes + len(uid)
	}
	return e
}

// replaceFrame marks the frame of e as superseded and replaces it with f, which may be nil.
func (s *mapState) replaceFrame(e *mapEntry, f *frame) {
	if e.frame != nil {
		e.frame.isSuperseded.Store(true)
		s.sizeBytes -= len(e.frame.document)
	}
	e.frame = f
	if f != nil {
		s.sizeBytes += len(f.document)
	}
}

// applyEvent records converted and removes the uids that it deletes. It returns false for a duplicate:
// an event that equals the newest of its uid, and either has another origin or is a redelivery.
func (s *mapState) applyEvent(converted *mapEvent, isPending bool, now time.Time) (isNew bool) {
	e := s.getOrCreateEntry(converted.uid)
	if e.digest == converted.digest && (e.origin != converted.origin || converted.isRedelivery) {
		return false
	}
	if !converted.time.Before(e.time) {
		e.eventType, e.cotType, e.digest, e.origin, e.expiresAt = converted.eventType, converted.cotType, converted.digest, converted.origin, converted.staleAt
		e.isPending = isPending
		s.replaceFrame(e, nil)
		if converted.isPersistent {
			s.replaceFrame(e, converted.frame)
		}
	}
	e.version = e.merge(version{converted.time, []string{converted.eventType}})
	for _, target := range converted.removedLinks {
		if removed := s.getOrCreateEntry(target.UID); !converted.time.Before(removed.time) && removed != e {
			s.replaceFrame(removed, nil)
			removed.time, removed.digest, removed.expiresAt = converted.time, cotxml.Digest{}, now.Add(defaultTTL)
		}
	}
	return true
}

// hideEntry removes uid from the map if its newest event has eventType.
// It returns the CoT type of the removed event, or "" if it removed nothing.
func (s *mapState) hideEntry(uid, eventType string) (cotType string) {
	e := s.entries[uid]
	if e == nil || e.eventType != eventType || e.frame == nil {
		return ""
	}
	s.sizeBytes -= len(e.frame.document)
	e.frame, e.digest = nil, cotxml.Digest{}
	return e.cotType
}

func (s *mapState) removeEntry(uid string) {
	if f := s.entries[uid].frame; f != nil {
		s.sizeBytes -= len(f.document)
	}
	s.sizeBytes -= entryOverheadBytes + len(uid)
	delete(s.entries, uid)
}

// removeExpired removes the entries that expired more than cleanupInterval before now.
func (s *mapState) removeExpired(now time.Time) {
	for uid, e := range s.entries {
		if now.Sub(e.expiresAt) > cleanupInterval {
			s.removeEntry(uid)
		}
	}
}

// evictEntries reduces the size to three quarters of maxMapStateBytes.
// It removes invisible entries first, and then the oldest entries of the lowest priority.
func (s *mapState) evictEntries(now time.Time) {
	computeRank := func(e *mapEntry) event.Priority {
		if !e.isVisible(now) {
			return 0
		}
		return 1 + e.frame.priority
	}
	for _, uid := range slices.SortedFunc(maps.Keys(s.entries), func(a, b string) int {
		x, y := s.entries[a], s.entries[b]
		return cmp.Or(cmp.Compare(computeRank(x), computeRank(y)), x.time.Compare(y.time))
	}) {
		if s.sizeBytes <= maxMapStateBytes*3/4 {
			return
		}
		s.removeEntry(uid)
	}
}
