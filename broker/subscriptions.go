package broker

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// maxDescribedPerLock limits the subscriptions that are described while the lock is held once.
const maxDescribedPerLock = 1000

// Subscriptions implements [pb.FieldcastServer]. Only an admin sees those of other identities.
func (s *service) Subscriptions(ctx context.Context, request *pb.SubscriptionsRequest) (*pb.SubscriptionsResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	afterID, err := strconv.ParseUint(cmp.Or(request.PageToken, "0"), 10, 64)
	if err != nil || afterID != 0 && request.FurthestBehind {
		return nil, status.Errorf(codes.InvalidArgument, "the page token %.40q is not valid; use the last response's next_page_token, or none with furthest_behind", request.PageToken)
	}
	scope, page := subscriber.OwnerScope{Owner: client.Name(), AllOwners: client.IsAdmin()}, pageLimiter{maxItems: request.PageSize}
	if request.FurthestBehind {
		return s.listSubscriptionsByBacklog(scope, page), nil
	}
	return s.listSubscriptionsByID(scope, afterID, page), nil
}

// listSubscriptionsByID returns the page of subscriptions that follows afterID.
func (s *service) listSubscriptionsByID(scope subscriber.OwnerScope, afterID uint64, page pageLimiter) *pb.SubscriptionsResponse {
	response := new(pb.SubscriptionsResponse)
	for {
		limit := maxDescribedPerLock
		if page.maxItems != 0 {
			limit = int(min(page.maxItems-page.itemCount, maxDescribedPerLock-1)) + 1 // one more shows whether another page follows
		}
		var infos []*pb.SubscriptionInfo
		s.callNode(func(now monotonic.Time) {
			ids, total := s.node.Subscribers().ListIDs(scope, afterID, limit)
			infos, response.Total = s.node.Subscribers().Describe(now, ids), uint64(total)
		})
		for _, info := range infos {
			if !page.tryAdd(info) {
				response.NextPageToken = strconv.FormatUint(afterID, 10)
				return response
			}
			response.Subscriptions, afterID = append(response.Subscriptions, info), info.Number
		}
		if len(infos) < limit {
			return response
		}
	}
}

// listSubscriptionsByBacklog returns one page of the subscriptions with the oldest backlogs.
func (s *service) listSubscriptionsByBacklog(scope subscriber.OwnerScope, page pageLimiter) *pb.SubscriptionsResponse {
	var summaries []subscriber.Summary
	s.callNode(func(now monotonic.Time) { summaries = s.node.Subscribers().ListSummaries(now) })
	summaries = slices.DeleteFunc(summaries, func(summary subscriber.Summary) bool { return !scope.AllOwners && summary.Owner != scope.Owner })
	slices.SortFunc(summaries, func(a, b subscriber.Summary) int {
		return cmp.Or(cmp.Compare(b.BacklogAge, a.BacklogAge), cmp.Compare(b.DeliveredCount, a.DeliveredCount), cmp.Compare(a.ID, b.ID))
	})
	response := &pb.SubscriptionsResponse{Total: uint64(len(summaries))}
	for chunk := range slices.Chunk(summaries, maxDescribedPerLock) {
		ids := make([]uint64, len(chunk))
		for i, summary := range chunk {
			ids[i] = summary.ID
		}
		var infos []*pb.SubscriptionInfo
		s.callNode(func(now monotonic.Time) { infos = s.node.Subscribers().Describe(now, ids) })
		for _, info := range infos {
			if !page.tryAdd(info) {
				return response
			}
			response.Subscriptions = append(response.Subscriptions, info)
		}
	}
	return response
}
