package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// describePeers returns the other brokers, without the statistics of their links.
func (b *Broker) describePeers() (peers []*pb.Member) {
	b.callNode(func(now monotonic.Time) { peers = b.node.DescribeMembers(now) })
	return peers
}

// describeMembers returns all brokers, including this one, sorted by name.
func (b *Broker) describeMembers() []*pb.Member {
	members := b.describePeers()
	for _, member := range members {
		member.Link = b.links.Stats(member.Name)
	}
	self := &pb.Member{Name: b.config.Name, State: "alive", Address: b.getAdvertisedAddress(), Site: b.config.Site, Self: true}
	b.callNode(func(monotonic.Time) {
		if b.gossip != nil {
			self.Address = fillInHost(self.Address, b.gossip.Addr())
		}
	})
	members = append(members, self)
	slices.SortFunc(members, func(x, y *pb.Member) int { return cmp.Compare(x.Name, y.Name) })
	return members
}

// getStats returns the broker's counters, or nil once it is closed.
func (b *Broker) getStats() (stats *pb.StatsResponse) {
	b.callNode(func(now monotonic.Time) {
		if !b.isClosed {
			stats = b.node.GetStats(now)
			stats.Name, stats.Version, stats.Uptime = b.config.Name, b.config.Version, durationpb.New(time.Since(b.startedAt))
		}
	})
	return stats
}

// collectMetrics supplies the values for one collection of metrics.
func (b *Broker) collectMetrics() (*pb.StatsResponse, []*pb.Member) {
	stats := b.getStats()
	if stats == nil {
		return nil, nil
	}
	return stats, b.describeMembers()
}

// Members implements [pb.FieldcastServer]. Backlogs and links reflect the events of every type, so they need the right to monitor.
func (s *service) Members(ctx context.Context, _ *pb.MembersRequest) (*pb.MembersResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	members := s.describeMembers()
	if !client.CanMonitor() {
		for _, member := range members {
			member.Backlog, member.Link = nil, nil
		}
	}
	return &pb.MembersResponse{Members: members}, nil
}

// Stats implements [pb.FieldcastServer].
func (s *service) Stats(ctx context.Context, _ *pb.StatsRequest) (*pb.StatsResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	if !client.CanMonitor() {
		return nil, auth.NewDeniedError("%q may not read statistics, which cover every type; use a certificate with the monitor or admin role", client.Name())
	}
	if stats := s.getStats(); stats != nil {
		return stats, nil
	}
	return nil, toStatusError(brokererr.ErrStopping)
}

// Forget implements [pb.FieldcastServer].
func (s *service) Forget(ctx context.Context, request *pb.ForgetRequest) (*pb.ForgetResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	if !client.IsAdmin() {
		return nil, auth.NewDeniedError("%q may not forget a broker; use a certificate with the admin role", client.Name())
	}
	if request.Name == s.config.Name {
		return nil, status.Errorf(codes.FailedPrecondition, "%q is the broker that received this request; stop it, and ask the others to forget it", request.Name)
	}
	response := &pb.ForgetResponse{}
	s.callNode(func(now monotonic.Time) {
		var gossipAddresses []string
		for _, peer := range s.node.ListPeers() {
			if peer.Name == request.Name {
				gossipAddresses = append(gossipAddresses, peer.GossipAddress)
			}
		}
		response.Dropped, err = s.node.ForgetMember(now, request.Name)
		if err == nil && s.gossip != nil {
			s.gossip.Forget(request.Name, gossipAddresses...)
		}
	})
	if err != nil {
		return nil, toStatusError(err)
	}
	s.links.Drop(request.Name)
	s.config.Logger.Info("forgot a broker", "peer", request.Name, "dropped", response.Dropped, "by", client.Name())
	return response, nil
}
