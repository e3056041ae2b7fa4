package security_test

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// dialAndListMembers returns the error from connecting to b and making one call.
func dialAndListMembers(t *testing.T, b *broker.Broker, options ...client.Option) error {
	c, err := client.Dial(brokertest.NewContext(t), b.Addr(), options...)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	_, err = c.API().Members(brokertest.NewContext(t), &pb.MembersRequest{})
	return err
}

func TestErrorNamesEachKindOfInvalidCertificate(t *testing.T) {
	t.Parallel()
	c := startSecureCluster(t, 1)
	b, valid, revoked, foreign := c.brokers[0], c.ca.IssueAdmin("good"), c.ca.IssueAdmin("lost"), pkitest.New(t).IssueAdmin("stranger")
	must.Get(b.Auth().UpdateCRL(c.ca.RevokeAndGetCRL("lost")))
	withCertificate := func(certificate tls.Certificate) client.Option {
		config := must.Get(pki.LoadClientTLSConfig(valid))
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		return client.WithTLS(config)
	}
	for expected, option := range map[string]client.Option{
		"certificate missing":                                withCertificate(tls.Certificate{}),
		"certificate expired":                                client.WithCerts(c.ca.IssueBundle(pki.Request{Name: "old", Expires: time.Now().Add(-time.Minute)})),
		"certificate revoked":                                client.WithCerts(revoked),
		`foreign certificate: the certificate of "stranger"`: withCertificate(must.Get(pki.LoadCredentials(foreign)).Certificate),
	} {
		err := dialAndListMembers(t, b, option)
		must.FailWith(t, err, expected)
		if !errors.Is(err, client.ErrDenied) {
			t.Errorf("%v is not ErrDenied", err)
		}
	}
	must.FailWith(t, dialAndListMembers(t, b, client.WithCerts(foreign)), `foreign certificate: the certificate of "b0"`)
	must.FailWith(t, dialAndListMembers(t, b), "--certs")

	tls12Config := must.Get(pki.LoadClientTLSConfig(valid))
	tls12Config.MinVersion, tls12Config.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	must.FailWith(t, dialAndListMembers(t, b, client.WithTLS(tls12Config)), "protocol version")
	must.Succeed(t, dialAndListMembers(t, b, client.WithCerts(valid)))
}

func TestWrongGossipKeyIsReportedWithoutLoggingKeys(t *testing.T) {
	t.Parallel()
	var log logRecorder
	c := startSecureCluster(t, 1, func(_ int, config *broker.Config) { config.Logger = log.newLogger() })
	bundle := c.ca.IssueBroker("b1")
	wrongKey := must.Get(os.ReadFile(filepath.Join(pkitest.New(t).Dir, pki.GossipKeyFile)))
	must.Succeed(t, pki.WriteFile(filepath.Join(bundle, pki.GossipKeyFile), wrongKey))
	brokertest.Start(t, func(config *broker.Config) {
		config.Certs, config.Join, config.Logger = bundle, []string{c.brokers[0].GossipAddr()}, log.newLogger()
	})
	must.WaitUntil(t, "the log names the gossip key", func() bool { return log.contains("gossip key") })
	if alive := brokertest.CountAliveMembers(t, c.dialAdmin(0).API()); alive != 1 {
		t.Errorf("%d members, expected 1", alive)
	}
	for _, secret := range [][]byte{wrongKey, must.Get(os.ReadFile(filepath.Join(c.ca.Dir, pki.GossipKeyFile))), []byte("PRIVATE KEY")} {
		if log.contains(strings.TrimSpace(string(secret))) {
			t.Error("the log contains a secret key")
		}
	}
}

func TestClientCannotActAsBroker(t *testing.T) {
	t.Parallel()
	c := startSecureCluster(t, 1)
	bundle := c.ca.IssueAdmin("b1")
	_, err := broker.Start(broker.Config{Certs: bundle, Listen: anyLoopbackPort, Gossip: anyLoopbackPort, Data: t.TempDir()})
	must.FailWith(t, err, "not a broker's")

	sendHandshake := func(bundle, name string) error {
		conn := must.Get(grpc.NewClient(c.brokers[0].Addr(), grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(must.Get(pki.LoadClientTLSConfig(bundle))))))
		defer func() { _ = conn.Close() }()
		link := must.Get(peerpb.NewPeerClient(conn).Link(brokertest.NewContext(t)))
		_ = link.Send(&peerpb.Frame{Handshake: &peerpb.Handshake{Protocol: 3, From: name, To: "b0", Incarnation: 1, DialCount: 1}}) // Recv returns the error
		_, err := link.Recv()
		return err
	}
	must.FailWith(t, sendHandshake(bundle, "b1"), "not a broker's")
	must.FailWith(t, sendHandshake(c.ca.IssueBroker("b2"), "b1"), `belongs to the broker "b2"`)
	must.Succeed(t, sendHandshake(c.ca.IssueBroker("b1"), "b1"))
}

func TestPerIdentityLimits(t *testing.T) {
	t.Parallel()
	c := startSecureCluster(t, 1)
	b := c.brokers[0]
	bundle := client.WithCerts(c.ca.IssueClient("small", pki.Rights{
		Publish: []string{">"}, Subscribe: []string{">"}, Limits: pki.Limits{Connections: 2, Subscriptions: 1, Rate: 1},
	}))
	first, second := brokertest.DialClient(t, b, bundle), brokertest.DialClient(t, b, bundle)
	subscription := brokertest.Subscribe(t, first, client.Query{Pattern: "a"})
	_, err := second.Subscribe(brokertest.NewContext(t), client.Query{Pattern: "a"})
	must.FailWith(t, err, "limit of 1 subscriptions")
	must.FailWith(t, dialAndListMembers(t, b, bundle), "limit of 2 connections")

	// At one event a second, these cannot be accepted before the call's deadline.
	largeRequest := &pb.PublishRequest{}
	for range 1000 {
		largeRequest.Events = append(largeRequest.Events, &pb.Event{Type: "a"})
	}
	_, err = first.API().Publish(brokertest.NewContext(t), largeRequest)
	must.FailWith(t, err, "limit of 1 events a second")

	publish(t, c.dialAdmin(0), newReport("a", "unaffected", ""))
	expectDeliveries(t, subscription, "unaffected")
	must.Succeed(t, errors.Join(subscription.Close(), first.Close()))
	must.WaitUntil(t, "the closed connection no longer counts toward the limit", func() bool { return dialAndListMembers(t, b, bundle) == nil })
	brokertest.Subscribe(t, second, client.Query{Pattern: "a"})
}
