package security_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/daemon"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// generateMalformedInputs returns random bytes, prefixed with each gossip message type and with the start of each other protocol.
func generateMalformedInputs() (samples [][]byte) {
	random := rand.NewChaCha8([32]byte{})
	prefixes := []string{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "\x16\x03\x01\x02\x00\x01", "GET / HTTP/1.1\r\n", "<event ", "\xf4", "\xff\xff\xff\xff"}
	for first := range 16 {
		prefixes = append(prefixes, string(rune(first)))
	}
	for _, prefix := range prefixes {
		for _, size := range []int{0, 7, 1200} {
			tail := make([]byte, size)
			_, _ = random.Read(tail)
			samples = append(samples, append([]byte(prefix), tail...))
		}
	}
	return append(samples, bytes.Repeat([]byte{'a'}, 1<<20))
}

func sendMalformedInputs(dial func() (net.Conn, error)) {
	for _, sample := range generateMalformedInputs() {
		conn := must.Get(dial())
		_ = conn.SetDeadline(time.Now().Add(brokertest.Timeout))
		_, _ = conn.Write(sample) // the broker may close the connection first
		_ = conn.Close()
	}
}

func TestBrokerSurvivesMalformedInputOnEveryPort(t *testing.T) {
	t.Parallel()
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("certificates=", secure), func(t *testing.T) {
			t.Parallel()
			var targetBundle, peerBundle, userBundle string
			if secure {
				ca := pkitest.New(t)
				targetBundle, peerBundle, userBundle = ca.IssueBroker("target"), ca.IssueBroker("b0"), ca.IssueAdmin("user")
			}
			d := must.Get(daemon.Start(t.Context(), daemon.Config{HTTP: anyLoopbackPort, CoT: anyLoopbackPort, Broker: broker.Config{
				Name: "target", Certs: targetBundle, Listen: anyLoopbackPort, Gossip: anyLoopbackPort, Data: t.TempDir(), Logger: slog.New(slog.DiscardHandler),
			}}))
			defer func() { _ = d.Close() }()
			b := d.Broker()
			s := brokertest.Subscribe(t, brokertest.DialClient(t, b, client.WithCerts(userBundle)), client.Query{Pattern: ">"})

			sendMalformedInputs(func() (net.Conn, error) { return net.Dial("udp", b.GossipAddr()) })
			for _, address := range []string{b.Addr(), b.GossipAddr(), d.HTTPAddr(), d.CoTAddr()} {
				idleConn := must.Get(net.Dial("tcp", address))
				defer func() { _ = idleConn.Close() }()
				sendMalformedInputs(func() (net.Conn, error) { return net.Dial("tcp", address) })
				if secure && address != b.GossipAddr() {
					config := must.Get(pki.LoadClientTLSConfig(userBundle))
					config.NextProtos = []string{"h2"}
					sendMalformedInputs(func() (net.Conn, error) { return tls.Dial("tcp", address, config) })
				}
			}

			must.Succeed(t, daemon.CheckHealth(t.Context(), d.HTTPAddr(), userBundle))
			joiner := brokertest.DialClient(t, brokertest.Start(t, func(c *broker.Config) { c.Certs, c.Join = peerBundle, []string{b.GossipAddr()} }), client.WithCerts(userBundle))
			publish(t, joiner, newReport("a", "still working", ""))
			expectDeliveries(t, s, "still working")

			closed := make(chan error, 1)
			go func() { closed <- d.Close() }()
			select {
			case err := <-closed:
				must.Succeed(t, err)
			case <-time.After(brokertest.Timeout / 3):
				t.Error("an idle connection delays Close")
				must.Succeed(t, <-closed)
			}
		})
	}
}
