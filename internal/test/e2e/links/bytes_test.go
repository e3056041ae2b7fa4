package links_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/netsim/simbroker"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func (env *environment) listMembers(b *simbroker.Broker) []*pb.Member {
	env.Helper()
	members, err := b.ListMembers(env.ctx)
	env.requireNoError(err)
	return members
}

func areAllMembersAlive(env *environment, brokers ...*simbroker.Broker) bool {
	return !slices.ContainsFunc(brokers, func(b *simbroker.Broker) bool {
		return slices.ContainsFunc(env.listMembers(b), func(m *pb.Member) bool { return m.State != "alive" })
	})
}

func TestOnePercentFilterSendsOnePercentOfBytes(t *testing.T) {
	const count = 20_000
	env := newEnvironment(t)
	pair := env.startPair(unlimited)
	r := env.subscribe(pair.To, client.Query{Pattern: "track", Filter: "percent = 7"})
	getBytesSent := func() (bytes uint64) {
		for _, m := range env.listMembers(pair.From) {
			bytes += m.GetLink().GetBytesSent()
		}
		return bytes
	}
	start := getBytesSent()
	env.publish(pair.From, newTracks(count)...)
	for n := 7; n < count; n += 100 {
		r.expectRange(n, n+1)
	}
	filtered := getBytesSent() - start

	r = env.subscribe(pair.To, client.Query{Pattern: "track"})
	start = getBytesSent()
	env.publish(pair.From, newTracks(count)...)
	r.expectRange(0, count)
	if all := getBytesSent() - start; filtered < all/400 || filtered > all/40 {
		t.Errorf("sent %d bytes with the filter and %d without, expected a ratio between 1/400 and 1/40", filtered, all)
	}
}

func TestOneCopyIsSentToEachSite(t *testing.T) {
	const count = 1000
	env := newEnvironment(t)
	sites := map[string]string{}
	var brokers []*simbroker.Broker
	for i, site := range []string{"home", "home", "north", "north", "north", "north", "south", "south"} {
		b, err := env.StartBroker(broker.Config{Name: fmt.Sprint(site, i), Site: site, NoRelay: i == 2}, nil, nil)
		env.requireNoError(err)
		brokers, sites[b.Name()] = append(brokers, b), site
	}
	env.requireNoError(env.WaitForMembers(env.ctx))
	var readers []subscriptionReader
	for _, b := range brokers[1:] {
		readers = append(readers, env.subscribe(b, client.Query{Pattern: "track"}))
	}
	measureInboundCopies := func() map[string]float64 {
		copies := map[string]float64{}
		for _, b := range brokers {
			for _, m := range env.listMembers(b) {
				if site := sites[b.Name()]; m.Site != site {
					copies[site] += float64(m.GetLink().GetBytesReceived()) / (count * trackBytes)
				}
			}
		}
		return copies
	}
	// If a busy machine stalls a broker for a second, the origin correctly sends to it directly for a while.
	// So every round must be delivered completely, but only one round has to use exactly the tree.
	for deadline := time.Now().Add(40 * time.Second); ; {
		before := measureInboundCopies()
		env.publish(brokers[0], newTracks(count)...)
		for _, r := range readers {
			for n := range count {
				if d := r.readDelivery(); d.Kind != client.KindEvent || getSequence(d.Event()) != n || slices.Contains(d.Via, "north2") {
					t.Fatalf("received %+v, expected event %d not relayed by north2, which has NoRelay", d, n)
				}
			}
		}
		after, isExact := measureInboundCopies(), true
		// A copy is slightly larger than its payloads, and acknowledgements also cross between sites.
		for site, copies := range map[string]float64{"home": 0, "north": 1, "south": 1} {
			if actual := after[site] - before[site]; actual < copies || actual > copies+0.8 {
				t.Logf("%.2f copies of the payloads entered site %s, expected %v", actual, site, copies)
				isExact = false
			}
		}
		if isExact {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal("no round sent one copy to each site")
		}
	}
}
