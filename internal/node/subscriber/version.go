package subscriber

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/interest"
)

// FilterVersion is one version of a subscription in the index.
//
// Each batch from a peer names the interest version against which the peer matched it, and this broker must use the same filters.
// So a replaced version stays in the index, pinned by each peer that may have it, until that peer sends a low watermark above it.
type FilterVersion struct {
	spec         *interest.Spec
	subscription *subscription
	replacedAt   uint64 // the interest version that replaced it, or 0 if it is current
	pinCount     int
	handle       match.Handle[*FilterVersion]
}

// LocalInterestVersion is the interest version of a batch that was published at this broker, to which the current filters apply.
const LocalInterestVersion = 0

func (v *FilterVersion) isCurrent() bool { return v.replacedAt == 0 }

// appliesTo reports whether this version is the filter for a batch that its origin matched at interestVersion.
func (v *FilterVersion) appliesTo(interestVersion uint64) bool {
	if interestVersion == LocalInterestVersion {
		return v.isCurrent()
	}
	return v.spec.Version <= interestVersion && (v.isCurrent() || interestVersion < v.replacedAt)
}

func (r *Registry) addVersion(s *subscription, spec *interest.Spec, replacedAt uint64) {
	version := &FilterVersion{spec: spec, subscription: s, replacedAt: replacedAt}
	version.handle = r.index.Add(spec.TypePattern, spec.CompiledFilter, version)
	s.versions = append(s.versions, version)
}

// replaceVersion makes spec the current version of a subscription.
func (r *Registry) replaceVersion(s *subscription, spec *interest.Spec) {
	previous := s.getCurrentVersion()
	previous.replacedAt = spec.Version
	r.addVersion(s, spec, 0)
	for _, peer := range r.config.Interest.Peers() {
		if peer.MayHaveReceived(previous.spec) {
			r.pinVersion(peer, previous)
		}
	}
	r.removeIfUnpinned(previous)
	r.config.Interest.InvalidateMatches()
}

func (r *Registry) pinVersion(peer *interest.Peer, version *FilterVersion) {
	version.pinCount++
	r.pinnedVersions[peer] = append(r.pinnedVersions[peer], version)
	peer.RequestLowWatermark()
}

// HandleLowWatermark unpins the versions that were replaced at or before interestVersion, since the peer has no more events for them.
func (r *Registry) HandleLowWatermark(peer *interest.Peer, interestVersion uint64) {
	r.pinnedVersions[peer] = slices.DeleteFunc(r.pinnedVersions[peer], func(version *FilterVersion) bool {
		if version.replacedAt > interestVersion {
			return false
		}
		version.pinCount--
		r.removeIfUnpinned(version)
		return true
	})
}

func (r *Registry) removeIfUnpinned(version *FilterVersion) {
	if s := version.subscription; version.pinCount == 0 && s.state != stateRemoved {
		r.index.Remove(version.handle)
		s.versions = slices.DeleteFunc(s.versions, func(other *FilterVersion) bool { return other == version })
	}
}
