package client_test

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// listenWithoutResponding returns a listener that lets clients connect and never sends anything.
func listenWithoutResponding(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestDialErrorExplainsCause(t *testing.T) {
	t.Parallel()
	ca, otherCA := pkitest.New(t), pkitest.New(t)
	plaintext := brokertest.Start(t).Addr()
	secure := brokertest.Start(t, func(c *broker.Config) { c.Certs = ca.IssueBroker("secure") }).Addr()
	unresponsive, closed := listenWithoutResponding(t), listenWithoutResponding(t)
	must.Succeed(t, closed.Close())
	for _, c := range []struct{ name, address, certs, expected string }{
		{"closed port", closed.Addr().String(), "", "connection refused"},
		{"unresponsive server", unresponsive.Addr().String(), "", "no response"},
		{"the broker has no TLS", plaintext, ca.IssueAdmin("ann"), "does not use TLS"},
		{"the client has no TLS", secure, "", "cert"},
		{"another authority", secure, otherCA.IssueAdmin("ann"), "foreign certificate"},
	} {
		_, err := client.Dial(t.Context(), c.address, client.WithCerts(c.certs))
		_, isUnreachable := errors.AsType[*client.UnreachableError](err)
		if !isUnreachable && !errors.Is(err, client.ErrDenied) {
			t.Fatalf("%s: error = %v, expected UnreachableError or ErrDenied", c.name, err)
		}
		if text := err.Error(); !strings.Contains(text, c.expected) || !strings.Contains(text, c.address) || strings.Contains(text, "\n") || strings.Contains(text, "desc =") {
			t.Errorf("%s: error = %q, expected one line without gRPC's prefix, containing the address and %q", c.name, text, c.expected)
		}
	}
}

func TestDialRejectsInvalidAddress(t *testing.T) {
	for _, servers := range []string{"", "localhost", "127.0.0.1:", "http://127.0.0.1:1"} {
		if _, err := client.Dial(t.Context(), servers); err == nil || !strings.Contains(err.Error(), "HOST:PORT") {
			t.Errorf("%q: error = %v, expected it to mention HOST:PORT", servers, err)
		}
	}
}

func TestCallsFailOverToNextServer(t *testing.T) {
	t.Parallel()
	first := brokertest.Start(t)
	second := brokertest.Start(t, func(c *broker.Config) { c.Name = "second" })
	c := dialClient(t, listenWithoutResponding(t).Addr().String()+", "+first.Addr()+","+second.Addr())
	publishRange(t, c, 0, 1)
	must.Succeed(t, first.Close())
	must.WaitUntil(t, "the second broker responds", func() bool {
		response, _ := c.API().Stats(t.Context(), &pb.StatsRequest{})
		return response.GetName() == "second"
	})
}

func TestClosedClientReturnsErrClosed(t *testing.T) {
	c := brokertest.DialClient(t, brokertest.Start(t))
	p, s := c.Publisher(t.Context()), brokertest.Subscribe(t, c, client.Query{Pattern: ">"})
	must.Succeed(t, c.Close())
	for d, err := range s.All() {
		t.Errorf("a closed subscription yielded %v, %v", d, err)
	}
	e := newCounterEvent(0)
	must.WaitUntil(t, "Send fails", func() bool { return errors.Is(p.Send(&e), client.ErrClosed) })
	_, err := c.Subscribe(t.Context(), client.Query{Pattern: ">"})
	if publishErr := c.Publish(t.Context(), e); !errors.Is(err, client.ErrClosed) || !errors.Is(publishErr, client.ErrClosed) {
		t.Errorf("Subscribe returned %v and Publish returned %v, expected ErrClosed", err, publishErr)
	}
}
