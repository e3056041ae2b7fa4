package broker_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var openTypeRights = pki.Rights{Publish: []string{"open.>"}, Subscribe: []string{"open.>"}, Filter: "n < 10"}

func startSecureCluster(t *testing.T, n int) (*pkitest.CA, []*broker.Broker) {
	t.Helper()
	ca := pkitest.New(t)
	return ca, brokertest.StartCluster(t, n, func(i int, c *broker.Config) { c.Certs = ca.IssueBroker(string(rune('p' + i))) })
}

func expectDenied(t *testing.T, err error) {
	t.Helper()
	expectCode(t, err, codes.PermissionDenied)
	if !strings.Contains(status.Convert(err).Message(), "denied: ") {
		t.Errorf("error = %v, expected its message to contain \"denied: \"", err)
	}
}

func TestEveryCallLimitsPatternLength(t *testing.T) {
	c, longPattern := brokertest.DialClient(t, brokertest.Start(t)), strings.Repeat("a", 257)
	_, err := c.API().Types(t.Context(), &pb.TypesRequest{Pattern: longPattern}) // a valid pattern is sent to every peer
	expectCode(t, err, codes.InvalidArgument)
	_, err = c.API().Explain(t.Context(), &pb.ExplainRequest{Pattern: longPattern})
	expectCode(t, err, codes.InvalidArgument)
	_, err = c.Subscribe(t.Context(), client.Query{Pattern: longPattern})
	expectCode(t, err, codes.InvalidArgument)
}

func TestRightsApplyToPublishingAndDelivery(t *testing.T) {
	ca, brokers := startSecureCluster(t, 2)
	admin := brokertest.DialClient(t, brokers[0], client.WithCerts(ca.IssueAdmin("root")))
	ann := brokertest.DialClient(t, brokers[1], client.WithCerts(ca.IssueClient("ann", openTypeRights)))
	s := brokertest.Subscribe(t, ann, client.Query{Pattern: ">", Filter: "n > 100 or has n"})

	forAnn, forBob := newNumberedEvent("open.a", 3), newNumberedEvent("open.a", 4)
	forAnn.To, forBob.To = []string{"ann"}, []string{"bob"}
	must.Succeed(t, admin.Publish(t.Context(), newNumberedEvent("secret.a", 1), newNumberedEvent("open.a", 200), forBob, forAnn))
	if d := brokertest.ReadDeliveries(t, s, 1)[0]; d.Event().Get("n").Int() != 3 || d.Publisher != "root" {
		t.Errorf("received %+v from %q, expected event 3 from root", d.Event(), d.Publisher)
	}
	if err := ann.Publish(t.Context(), newNumberedEvent("secret.a", 5), newNumberedEvent("open.a", 6)); !errors.Is(err, client.ErrDenied) {
		t.Errorf("publishing secret.a: error = %v, expected ErrDenied", err)
	}
	expectEvents(t, s, 6)

	for _, query := range []client.Query{{Pattern: "secret.*"}, {Pattern: ">", Addresses: []string{"bob"}}} {
		_, err := ann.Subscribe(t.Context(), query)
		expectDenied(t, err)
	}
	_, err := s.Update(t.Context(), "", 0, "bob")
	expectDenied(t, err)
	_, err = s.Update(t.Context(), "", 0)
	must.Succeed(t, err)
	must.Succeed(t, admin.Publish(t.Context(), newNumberedEvent("secret.a", 1), newNumberedEvent("open.a", 200), forAnn))
	expectEvents(t, s, 3)

	api := ann.API()
	if response, err := api.Types(t.Context(), &pb.TypesRequest{}); err != nil || len(response.Types) != 1 || response.Types[0].Type != "open.a" {
		t.Errorf("Types = %v, %v; expected only open.a", response, err)
	}
	if response, err := api.Types(t.Context(), &pb.TypesRequest{PageSize: 1}); err != nil || len(response.Types) != 1 || response.NextPageToken != "" {
		t.Errorf("first page of Types = %v, %v; expected one type and no next page", response, err)
	}
	if response, err := api.Types(t.Context(), &pb.TypesRequest{PageSize: 1, PageToken: "open.a"}); err != nil || len(response.Types) != 0 {
		t.Errorf("page after open.a = %v, %v; expected no types", response, err)
	}
	if response, err := api.Members(t.Context(), &pb.MembersRequest{}); err != nil || response.Members[0].Backlog != nil || response.Members[0].Link != nil {
		t.Errorf("Members = %v, %v; expected no backlog or link statistics", response, err)
	}
	_, err = api.Explain(t.Context(), &pb.ExplainRequest{Pattern: "secret.a"})
	expectDenied(t, err)
	_, err = api.Stats(t.Context(), &pb.StatsRequest{})
	expectDenied(t, err)
	_, err = api.Forget(t.Context(), &pb.ForgetRequest{Name: "p"})
	expectDenied(t, err)
}

func TestDurableNamesAndSubscriptionIDsAreScopedToTheirOwner(t *testing.T) {
	ca, brokers := startSecureCluster(t, 1)
	dialWithBundle := func(bundle string) *client.Client {
		return brokertest.DialClient(t, brokers[0], client.WithCerts(bundle))
	}
	ann, bob, admin := dialWithBundle(ca.IssueClient("ann", openTypeRights)), dialWithBundle(ca.IssueClient("bob", openTypeRights)), dialWithBundle(ca.IssueAdmin("root"))
	query := client.Query{Pattern: ">", Durable: "d"}
	annSubscription := brokertest.Subscribe(t, ann, query)

	_, err := bob.API().Update(t.Context(), &pb.UpdateRequest{Id: annSubscription.Ready().Id, Filter: "n > 5"})
	expectCode(t, err, codes.NotFound)
	_, err = bob.API().Acknowledge(t.Context(), &pb.AcknowledgeRequest{Id: annSubscription.Ready().Id})
	expectCode(t, err, codes.NotFound)
	for _, name := range []string{"d", "ann/d"} {
		_, err = bob.API().DeleteDurable(t.Context(), &pb.DeleteDurableRequest{Name: name})
		expectCode(t, err, codes.NotFound)
	}
	bobSubscription := brokertest.Subscribe(t, bob, query)
	must.Succeed(t, admin.Publish(t.Context(), newNumberedEvent("open.a", 1)))
	expectEvents(t, annSubscription, 1)
	expectEvents(t, bobSubscription, 1)

	for c, expected := range map[*client.Client]int{bob: 1, admin: 2} {
		if response, err := c.API().Subscriptions(t.Context(), &pb.SubscriptionsRequest{}); err != nil || len(response.Subscriptions) != expected {
			t.Errorf("Subscriptions = %v, %v; expected %d subscriptions", response, err, expected)
		}
		page, err := c.API().Subscriptions(t.Context(), &pb.SubscriptionsRequest{PageSize: 1})
		must.Succeed(t, err)
		if page.Total != uint64(expected) || (page.NextPageToken != "") != (expected > 1) || c == bob && page.Subscriptions[0].Owner != "bob" {
			t.Errorf("with %d visible subscriptions, first page = %v", expected, page)
		}
	}
	for _, step := range []struct {
		name     string
		expected codes.Code
	}{{"d", codes.FailedPrecondition}, {"ann/d", codes.OK}, {"d", codes.OK}, {"d", codes.NotFound}} {
		_, err = admin.API().DeleteDurable(t.Context(), &pb.DeleteDurableRequest{Name: step.name})
		expectCode(t, err, step.expected)
	}
}

func TestBacklogIsFilteredByOwnersCurrentRights(t *testing.T) {
	ca, brokers := startSecureCluster(t, 1)
	query := client.Query{Pattern: ">", Durable: "d"}
	wide := brokertest.DialClient(t, brokers[0], client.WithCerts(ca.IssueAdmin("ann")))
	must.Succeed(t, brokertest.Subscribe(t, wide, query).Close())
	must.Succeed(t, wide.Publish(t.Context(), newNumberedEvent("secret.a", 1), newNumberedEvent("open.a", 2), newNumberedEvent("open.a", 30), newNumberedEvent("open.a", 4)))
	narrow := brokertest.DialClient(t, brokers[0], client.WithCerts(ca.IssueClient("ann", openTypeRights)))
	expectEvents(t, brokertest.Subscribe(t, narrow, query), 2, 4)
}

func TestInProcessConnectionHasRightsOfItsIdentityUntilRevoked(t *testing.T) {
	ca, brokers := startSecureCluster(t, 1)
	config, err := pki.LoadClientTLSConfig(ca.IssueClient("ann", openTypeRights))
	must.Succeed(t, err)
	pair, err := config.GetClientCertificate(&tls.CertificateRequestInfo{})
	must.Succeed(t, err)
	id, err := brokers[0].Auth().IdentifyTLS(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{pair.Leaf}})
	must.Succeed(t, err)
	conn, err := brokers[0].Connect(id)
	must.Succeed(t, err)
	defer func() { _ = conn.Close() }()
	c := client.New(conn)
	defer func() { _ = c.Close() }()

	brokertest.Subscribe(t, c, client.Query{Pattern: ">", Addresses: []string{"a callsign"}})
	if err := c.Publish(t.Context(), newNumberedEvent("secret.a", 1)); !errors.Is(err, client.ErrDenied) {
		t.Errorf("publishing secret.a: error = %v, expected ErrDenied", err)
	}
	_, err = brokers[0].Auth().UpdateCRL(ca.RevokeAndGetCRL("ann"))
	must.Succeed(t, err)
	_, err = c.API().Members(t.Context(), &pb.MembersRequest{})
	expectCode(t, err, codes.Unauthenticated)
}

func TestRevocationPropagatesAndEndsStreams(t *testing.T) {
	ca, brokers := startSecureCluster(t, 2)
	bundle := client.WithCerts(ca.IssueClient("ann", openTypeRights))
	s := brokertest.Subscribe(t, brokertest.DialClient(t, brokers[1], bundle), client.Query{Pattern: ">"})
	_, err := brokers[0].Auth().UpdateCRL(ca.RevokeAndGetCRL("ann"))
	must.Succeed(t, err)
	for _, err = range s.All() {
	}
	if !errors.Is(err, client.ErrDenied) {
		t.Errorf("the subscription ended with %v, expected ErrDenied", err)
	}
	if _, err := client.Dial(t.Context(), brokers[1].Addr(), bundle); !errors.Is(err, client.ErrDenied) {
		t.Errorf("Dial after revocation: error = %v, expected ErrDenied", err)
	}
}
