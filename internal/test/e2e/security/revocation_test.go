package security_test

import (
	"slices"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func TestRevocationReachesPartitionedBroker(t *testing.T) {
	t.Parallel()
	forward, reverse := netsim.NewLine(netsim.Shape{}), netsim.NewLine(netsim.Shape{})
	var proxies []*netsim.Proxy
	c := &cluster{t: t, ca: pkitest.New(t)}
	for _, name := range []string{"b0", "b1"} {
		proxy := must.Get(netsim.Listen("", forward, reverse))
		t.Cleanup(proxy.Close)
		b := brokertest.Start(t, func(config *broker.Config) {
			config.Certs, config.Advertise = c.ca.IssueBroker(name), proxy.Addr()
			for _, earlier := range c.brokers {
				config.Join = append(config.Join, earlier.GossipAddr())
			}
			c.configs = append(c.configs, *config)
		})
		proxy.SetTarget(b.Addr())
		c.brokers, proxies = append(c.brokers, b), append(proxies, proxy)
	}
	api := c.dialAdmin(0).API()
	must.WaitUntil(t, "both brokers are alive", func() bool { return brokertest.CountAliveMembers(t, api) == 2 })
	revoked := client.WithCerts(c.ca.IssueAdmin("lost"))
	localSubscription := brokertest.Subscribe(t, brokertest.DialClient(t, c.brokers[0], revoked), client.Query{Pattern: ">"})
	device := brokertest.DialClient(t, c.brokers[1], revoked)
	remoteSubscription, unaffected := brokertest.Subscribe(t, device, client.Query{Pattern: "quiet"}), brokertest.Subscribe(t, c.dialAdmin(1), client.Query{Pattern: "later"})

	forward.Block()
	reverse.Block()
	must.Get(c.brokers[0].Auth().UpdateCRL(c.ca.RevokeAndGetCRL("lost")))
	must.FailWith(t, readUntilError(localSubscription), "certificate revoked")
	publish(t, device, newReport("a", "accepted before the CRL arrives", ""))
	for _, proxy := range proxies {
		proxy.Reset() // discards the CRL in flight
	}
	forward.Unblock()
	reverse.Unblock()
	must.FailWith(t, readUntilError(remoteSubscription), "certificate revoked")
	must.FailWith(t, device.Publish(brokertest.NewContext(t), newReport("later", "from the revoked device", "")), "certificate revoked")
	publish(t, c.dialAdmin(0), newReport("later", "unaffected", ""))
	expectDeliveries(t, unaffected, "unaffected")

	// The broker has persisted the CRL: it rejects the device with no peer running and with a bundle that predates the revocation.
	must.Succeed(t, c.brokers[0].Close())
	must.Succeed(t, c.brokers[1].Close())
	must.FailWith(t, dialAndListMembers(t, brokertest.Start(t, func(config *broker.Config) { *config = c.configs[1] }), revoked), "certificate revoked")
}

func TestRevocationReachesRestartedBroker(t *testing.T) {
	t.Parallel()
	c := startSecureCluster(t, 2)
	revoked := client.WithCerts(c.ca.IssueAdmin("lost"))
	must.Succeed(t, c.brokers[1].Close())
	must.Get(c.brokers[0].Auth().UpdateCRL(c.ca.RevokeAndGetCRL("lost")))
	restarted := brokertest.Start(t, func(config *broker.Config) { *config = c.configs[1] })
	must.WaitUntil(t, "the restarted broker rejects the revoked certificate", func() bool { return dialAndListMembers(t, restarted, revoked) != nil })
	must.FailWith(t, dialAndListMembers(t, restarted, revoked), "certificate revoked")
}

func TestRevokedBrokerCannotExchangeEvents(t *testing.T) {
	t.Parallel()
	var log logRecorder
	c := startSecureCluster(t, 2, func(i int, config *broker.Config) {
		if i == 0 {
			config.Logger = log.newLogger()
		}
	})
	trustedBrokerClient, revokedBrokerClient := c.dialAdmin(0), c.dialAdmin(1)
	trustedBrokerSubscription, revokedBrokerSubscription := brokertest.Subscribe(t, trustedBrokerClient, client.Query{Pattern: "in"}), brokertest.Subscribe(t, revokedBrokerClient, client.Query{Pattern: "out"})
	publish(t, revokedBrokerClient, newReport("in", "before", ""))
	publish(t, trustedBrokerClient, newReport("out", "before", ""))
	expectDeliveries(t, trustedBrokerSubscription, "before")
	expectDeliveries(t, revokedBrokerSubscription, "before")

	must.Get(c.brokers[0].Auth().UpdateCRL(c.ca.RevokeAndGetCRL("b1")))
	publish(t, trustedBrokerClient, newReport("out", "makes b0 dial", ""))
	must.WaitUntil(t, "b0 rejects a new link", func() bool { return log.contains("certificate revoked") })
	publish(t, revokedBrokerClient, newReport("in", "after", ""))
	publish(t, trustedBrokerClient, newReport("out", "after", ""))
	must.WaitUntil(t, "both brokers have a stalled backlog", func() bool {
		return hasStalledBacklog(t, trustedBrokerClient) && hasStalledBacklog(t, revokedBrokerClient)
	})
	publish(t, trustedBrokerClient, newReport("in", "own", ""))
	expectDeliveries(t, trustedBrokerSubscription, "own")
}

// hasStalledBacklog reports whether events for a peer have been unacknowledged for much longer than the loopback RTT.
func hasStalledBacklog(t *testing.T, c *client.Client) bool {
	members := must.Get(c.API().Members(brokertest.NewContext(t), &pb.MembersRequest{})).GetMembers()
	return slices.ContainsFunc(members, func(m *pb.Member) bool { return m.GetBacklog().GetAge().AsDuration() > time.Second })
}
