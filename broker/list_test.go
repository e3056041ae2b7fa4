package broker_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// defaultMessageLimit is the maximum message size that gRPC libraries accept by default.
var defaultMessageLimit = grpc.MaxCallRecvMsgSize(4 << 20)

func TestManyTypesAreListedWithAndWithoutPaging(t *testing.T) {
	const n = 20_000
	formatTypeName, longAttributeName := func(i int) string { return fmt.Sprintf("t.%05d", i) }, strings.Repeat("a", 220)
	brokers := brokertest.StartCluster(t, 2)
	for brokerIndex, b := range brokers {
		var events []event.Event
		for i := range n {
			if i%3 != brokerIndex { // a third of the types are published at both brokers
				events = append(events, event.New(formatTypeName(i), map[string]event.Value{longAttributeName: event.Integer(1)}))
			}
		}
		must.Succeed(t, brokertest.DialClient(t, b).Publish(t.Context(), events...))
	}
	api := brokertest.DialClient(t, brokers[0]).API()
	unpaged, err := api.Types(t.Context(), &pb.TypesRequest{})
	must.Succeed(t, err)
	if len(unpaged.Types) != n || unpaged.NextPageToken != "" || proto.Size(unpaged) < 4<<20 {
		t.Fatalf("received %d types in %d bytes, with next page token %q and unreached brokers %v; expected all types in over 4 MiB", len(unpaged.Types), proto.Size(unpaged), unpaged.NextPageToken, unpaged.Unreached)
	}
	for i, info := range unpaged.Types {
		if expected := [][]string{{"b1"}, {"b0"}, {"b0", "b1"}}[i%3]; info.Type != formatTypeName(i) || len(info.Attributes) != 1 || !slices.Equal(info.Brokers, expected) {
			t.Fatalf("type %d = %v, expected %s with one attribute at brokers %v", i, info, formatTypeName(i), expected)
		}
	}
	for _, pageSize := range []uint32{2500, n} {
		var paged []*pb.TypeInfo
		for request := (&pb.TypesRequest{PageSize: pageSize}); len(paged) == 0 || request.PageToken != ""; {
			page, err := api.Types(t.Context(), request, defaultMessageLimit)
			must.Succeed(t, err)
			if len(page.Types) == 0 || len(page.Types) > int(pageSize) {
				t.Fatalf("page size %d: received %d types", pageSize, len(page.Types))
			}
			paged, request.PageToken = append(paged, page.Types...), page.NextPageToken
		}
		if !proto.Equal(&pb.TypesResponse{Types: paged}, unpaged) {
			t.Errorf("page size %d: received %d types, which differ from the unpaged list", pageSize, len(paged))
		}
	}
}

// If listing one page examined every subscription, its allocations would grow with their number.
func TestSubscriptionPageAllocatesInProportionToPageSize(t *testing.T) {
	const n, pageSize = 6000, 5
	c := brokertest.DialClient(t, brokertest.Start(t))
	subscriptions := make([]*client.Subscription, n)
	var group errgroup.Group
	group.SetLimit(100)
	for i := range subscriptions {
		group.Go(func() (err error) {
			subscriptions[i], err = c.Subscribe(t.Context(), client.Query{Pattern: "t"})
			return err
		})
	}
	must.Succeed(t, group.Wait())
	unpaged, err := c.API().Subscriptions(t.Context(), &pb.SubscriptionsRequest{})
	must.Succeed(t, err)
	if len(unpaged.Subscriptions) != n || unpaged.Total != n {
		t.Fatalf("listed %d subscriptions with Total = %d, expected all of them", len(unpaged.Subscriptions), unpaged.Total)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	listedCount := 0
	for request := (&pb.SubscriptionsRequest{PageSize: pageSize}); listedCount == 0 || request.PageToken != ""; {
		page, err := c.API().Subscriptions(t.Context(), request)
		must.Succeed(t, err)
		for _, info := range page.Subscriptions {
			if info.Number != unpaged.Subscriptions[listedCount].Number {
				t.Fatalf("subscription %d is number %d, expected %d", listedCount, info.Number, unpaged.Subscriptions[listedCount].Number)
			}
			listedCount++
		}
		request.PageToken = page.NextPageToken
	}
	runtime.ReadMemStats(&after)
	if bytesPerPage := (after.TotalAlloc - before.TotalAlloc) / (n / pageSize); listedCount != n || bytesPerPage > 20*n {
		t.Errorf("listed %d subscriptions, and each page of %d allocated %d bytes; expected %d subscriptions and at most %d bytes", listedCount, pageSize, bytesPerPage, n, 20*n)
	}
}

func TestSubscriptionsAreListedByPages(t *testing.T) {
	const n, laggingIndex = 30, 17
	c := brokertest.DialClient(t, brokertest.Start(t))
	for i := range n {
		query := client.Query{Pattern: fmt.Sprint("t", i), Filter: fmt.Sprintf("s != %q or has n", strings.Repeat("a", 200_000))}
		if i == laggingIndex {
			query.Filter, query.Durable = "", "away"
		}
		if s := brokertest.Subscribe(t, c, query); i == laggingIndex {
			must.Succeed(t, s.Close())
		}
	}
	must.Succeed(t, c.Publish(t.Context(), newNumberedEvent(fmt.Sprint("t", laggingIndex), 0)))
	for _, pageSize := range []uint32{4, n} {
		listedCount := 0
		for request := (&pb.SubscriptionsRequest{PageSize: pageSize}); listedCount == 0 || request.PageToken != ""; {
			page, err := c.API().Subscriptions(t.Context(), request, defaultMessageLimit)
			must.Succeed(t, err)
			if page.Total != n || len(page.Subscriptions) == 0 || len(page.Subscriptions) > int(pageSize) {
				t.Fatalf("page size %d: received %d subscriptions with Total = %d", pageSize, len(page.Subscriptions), page.Total)
			}
			for _, info := range page.Subscriptions {
				if info.Pattern != fmt.Sprint("t", listedCount) {
					t.Fatalf("subscription %d has pattern %s, expected t%d", listedCount, info.Pattern, listedCount)
				}
				listedCount++
			}
			request.PageToken = page.NextPageToken
		}
		if listedCount != n {
			t.Errorf("page size %d: listed %d subscriptions, expected %d", pageSize, listedCount, n)
		}
	}
	furthestBehind, err := c.API().Subscriptions(t.Context(), &pb.SubscriptionsRequest{PageSize: 1, FurthestBehind: true})
	must.Succeed(t, err)
	if len(furthestBehind.Subscriptions) != 1 || furthestBehind.Subscriptions[0].Durable != "away" || furthestBehind.NextPageToken != "" {
		t.Errorf("FurthestBehind returned %.200v, expected only the durable subscription", furthestBehind)
	}
	if _, err := c.API().Subscriptions(t.Context(), &pb.SubscriptionsRequest{PageToken: "next"}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("invalid page token: error = %v, expected InvalidArgument", err)
	}
}
