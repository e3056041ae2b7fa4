package subscriber

import (
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// OwnerScope selects the subscriptions of one owner, or of all.
type OwnerScope struct {
	Owner     string
	AllOwners bool
}

// Summary is enough of a subscription to select and sort it by.
type Summary struct {
	ID, DeliveredCount uint64
	Owner, DurableName string
	BacklogAge         time.Duration
}

// ListIDs returns the first limit subscription ids above afterID in ascending order, and the total number in scope.
func (r *Registry) ListIDs(scope OwnerScope, afterID uint64, limit int) (ids []uint64, total int) {
	set := r.idsByOwner[scope.Owner]
	if scope.AllOwners {
		set = r.allIDs
	}
	return set.listAfter(afterID, limit), set.count
}

// ListSummaries returns a summary of every subscription, in no particular order.
func (r *Registry) ListSummaries(now monotonic.Time) []Summary {
	summaries := make([]Summary, 0, len(r.subscriptions))
	for id, s := range r.subscriptions {
		summary := Summary{ID: id, DeliveredCount: s.deliveredCount, Owner: s.options.Owner, DurableName: s.options.Request.GetDurable()}
		if !s.outbox.IsEmpty() {
			summary.BacklogAge = s.outbox.MeasureBacklog(now).GetAge().AsDuration()
		}
		summaries = append(summaries, summary)
	}
	return summaries
}

// Describe returns the details of those of the subscriptions with ids that still exist.
func (r *Registry) Describe(now monotonic.Time, ids []uint64) []*pb.SubscriptionInfo {
	var infos []*pb.SubscriptionInfo
	for _, id := range ids {
		s := r.subscriptions[id]
		if s == nil {
			continue
		}
		request := s.options.Request
		infos = append(infos, &pb.SubscriptionInfo{
			Number: s.id, Durable: request.GetDurable(), Pattern: request.GetPattern(), Filter: request.GetFilter(),
			Threshold: s.options.Filter.Threshold(), Owner: s.options.Owner, Connected: s.HasReader(),
			Delivered: s.deliveredCount, Gaps: s.gapCount, Backlog: s.outbox.MeasureBacklog(now),
		})
	}
	return infos
}

// AddStats sets the fields of stats that count subscriptions and deliveries, and adds to its backlog.
func (r *Registry) AddStats(now monotonic.Time, stats *pb.StatsResponse) {
	stats.Subscriptions, stats.Delivered = uint64(len(r.subscriptions)), r.deliveredCount
	for _, s := range r.subscriptions {
		s.outbox.AddToBacklog(now, stats.Backlog)
	}
}
