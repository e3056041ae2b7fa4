package subscriber

import (
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// Attributes can vary between events, so filters are checked only once the schemas have not
	// changed for schemaDebounce, or have kept changing for maxSchemaDebounce.
	schemaDebounce    = 400 * time.Millisecond
	maxSchemaDebounce = 3 * time.Second
	// maxNoticeWork limits the filters and types that one tick visits.
	maxNoticeWork = 2000
	// maxNotices limits the notices for one subscription.
	maxNotices = 32
	// maxCachedAttributes limits the size of noticeChecker.attributesByPattern.
	maxCachedAttributes = 1 << 16
)

// noticeChecker compares filters with the schemas of the types that are published at this broker. A filter that cannot
// be what was meant, such as one that names a missing attribute, gets a notice. It checks the peers' subscriptions too.
type noticeChecker struct {
	registry *Registry

	queue         []noticeTarget
	needsFullPass bool // every subscription is to be queued
	work          int  // filters and types visited in this tick

	schemaVersion               uint64
	firstChangeAt, lastChangeAt monotonic.Time // of the schemas; firstChangeAt is 0 once the debounce has ended

	attributesByPattern  map[match.Pattern][]fuzzy.AttributeSummary
	cachedAttributeCount int

	sentToPeer map[*interest.Peer]map[uint64][]string // the messages for each of its subscriptions, in this session
}

// noticeTarget identifies a subscription. peer is nil for a local one.
type noticeTarget struct {
	peer           *interest.Peer
	subscriptionID uint64
}

// HandleRemoteChanges schedules a check of the subscriptions that a peer has added or changed.
func (r *Registry) HandleRemoteChanges(peer *interest.Peer, changes *peerpb.Changes) {
	for _, added := range changes.GetAdded() {
		delete(r.notices.sentToPeer[peer], added.GetId())
		r.notices.schedule(peer, added.GetId())
	}
	for _, id := range changes.GetRemoved() {
		delete(r.notices.sentToPeer[peer], id)
	}
}

// HandleNotice queues a notice that a peer has sent for a local subscription.
func (r *Registry) HandleNotice(message *peerpb.SubscriptionNotice) {
	if s := r.subscriptions[message.GetId()]; s != nil {
		s.addNotice(message.GetNotice())
	}
}

// CheckFilters checks some of the filters that are due, and sends their notices. Call it at each tick.
func (r *Registry) CheckFilters(now monotonic.Time) {
	c := &r.notices
	if c.isDebouncing(now) {
		return
	}
	if c.needsFullPass && len(c.queue) == 0 {
		c.scheduleAll()
	}
	if len(c.queue) == 0 {
		return
	}
	if c.attributesByPattern == nil || c.cachedAttributeCount > maxCachedAttributes {
		c.attributesByPattern, c.cachedAttributeCount = map[match.Pattern][]fuzzy.AttributeSummary{}, 0
	}
	for c.work = 0; len(c.queue) > 0 && c.work < maxNoticeWork; c.queue = c.queue[1:] {
		c.checkFilter(c.queue[0])
	}
	if len(c.queue) == 0 {
		c.queue = nil
	}
}

func (c *noticeChecker) schedule(peer *interest.Peer, subscriptionID uint64) {
	replicator := c.registry.config.Interest
	if replicator.TypeCount() > 0 && !c.needsFullPass {
		c.queue = append(c.queue, noticeTarget{peer, subscriptionID})
	}
	if len(c.queue) > 2*(len(c.registry.subscriptions)+replicator.RemoteIndex().Len())+maxNoticeWork {
		c.queue, c.needsFullPass = nil, true // most of the queued subscriptions have ended
	}
}

func (c *noticeChecker) scheduleAll() {
	c.needsFullPass = false
	for _, s := range sortByID(c.registry.subscriptions) {
		c.queue = append(c.queue, noticeTarget{nil, s.id})
	}
	for _, peer := range c.registry.config.Interest.Peers() {
		for _, remote := range peer.Replica().ListSubscriptions() {
			c.queue = append(c.queue, noticeTarget{peer, remote.Id})
		}
	}
}

// isDebouncing detects a change of the schemas, and reports whether checks should wait for more changes.
func (c *noticeChecker) isDebouncing(now monotonic.Time) bool {
	if version := c.registry.config.Schemas.Version(); version != c.schemaVersion {
		c.schemaVersion, c.lastChangeAt = version, now
		c.needsFullPass, c.attributesByPattern = true, nil
		if c.firstChangeAt == 0 {
			c.firstChangeAt = now
		}
	}
	if c.firstChangeAt != 0 && now-c.lastChangeAt < schemaDebounce && now-c.firstChangeAt < maxSchemaDebounce {
		return true
	}
	c.firstChangeAt = 0
	return false
}

func (c *noticeChecker) checkFilter(target noticeTarget) {
	c.work++
	if target.peer == nil {
		if s := c.registry.subscriptions[target.subscriptionID]; s != nil {
			for _, message := range c.findProblems(s.CurrentSpec()) {
				s.addNotice(c.newNotice(message))
			}
		}
	} else if remote := target.peer.Replica().Find(target.subscriptionID); remote != nil {
		for _, message := range c.findProblems(remote.Spec) {
			c.sendToPeer(target, message)
		}
	}
}

// findProblems returns the messages for a subscription's filter.
func (c *noticeChecker) findProblems(spec *interest.Spec) []string {
	attributes, isCached := c.attributesByPattern[spec.TypePattern]
	if hasRestrictedRights := len(spec.AllowedPatterns)+len(spec.RightsFilter) > 0; hasRestrictedRights {
		attributes = c.mergeAttributes(spec)
	} else if !isCached {
		attributes = c.mergeAttributes(spec)
		c.attributesByPattern[spec.TypePattern] = attributes
		c.cachedAttributeCount += 1 + len(attributes)
	}
	if len(attributes) == 0 {
		return nil
	}
	return spec.CompiledFilter.Notices(attributes)
}

// mergeAttributes combines the attributes of all published types that a subscription selects.
func (c *noticeChecker) mergeAttributes(spec *interest.Spec) []fuzzy.AttributeSummary {
	config := &c.registry.config
	var merged []fuzzy.AttributeSummary
	indexByName := map[string]int{}
	for _, eventType := range slices.Sorted(config.Interest.MatchTypes(spec.TypePattern)) {
		c.work++
		if !spec.SelectsType(eventType) {
			continue
		}
		for _, attribute := range config.Schemas.GetAttributes(eventType) {
			if len(spec.RightsFilter) > 0 && attribute.SampleText != "" {
				attribute.SampleText = "…" // the sample may be from an event that the owner has no right to see
			}
			i, exists := indexByName[event.Fold(attribute.Name)]
			if !exists {
				indexByName[event.Fold(attribute.Name)] = len(merged)
				merged = append(merged, attribute)
				continue
			}
			merged[i].Kinds |= attribute.Kinds
			merged[i].HasDigitText = merged[i].HasDigitText || attribute.HasDigitText
			if merged[i].SampleText == "" {
				merged[i].SampleText = attribute.SampleText
			}
		}
	}
	return merged
}

func (c *noticeChecker) newNotice(message string) *pb.Notice {
	return &pb.Notice{Message: message, Broker: c.registry.config.BrokerName}
}

// sendToPeer sends a notice for a peer's subscription, at most once in a session.
func (c *noticeChecker) sendToPeer(target noticeTarget, message string) {
	sent := c.sentToPeer[target.peer][target.subscriptionID]
	if len(sent) >= maxNotices || slices.Contains(sent, message) {
		return
	}
	if c.sentToPeer[target.peer] == nil {
		c.sentToPeer[target.peer] = map[uint64][]string{}
	}
	c.sentToPeer[target.peer][target.subscriptionID] = append(sent, message)
	notice := &peerpb.SubscriptionNotice{Id: target.subscriptionID, Notice: c.newNotice(message)}
	target.peer.QueueControl(&peerpb.Control{Body: &peerpb.Control_Notice{Notice: notice}})
}

// addNotice queues a notice for the subscription's readers, unless it has one with the same message.
func (s *subscription) addNotice(notice *pb.Notice) {
	isDuplicate := slices.ContainsFunc(s.notices, func(other *pb.Notice) bool { return other.GetMessage() == notice.GetMessage() })
	if len(s.notices) < maxNotices && !isDuplicate {
		s.notices = append(s.notices, notice)
		s.wakeReader()
	}
}
