// Package security_test checks certificates, rights and telemetry on real brokers.
package security_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

const anyLoopbackPort = "127.0.0.1:0"

// cluster is a set of brokers with one certificate authority.
type cluster struct {
	t       *testing.T
	ca      *pkitest.CA
	brokers []*broker.Broker
	configs []broker.Config
}

func startSecureCluster(t *testing.T, n int, modifiers ...func(int, *broker.Config)) *cluster {
	c := &cluster{t: t, ca: pkitest.New(t)}
	c.brokers = brokertest.StartCluster(t, n, append(modifiers, func(i int, config *broker.Config) {
		config.Certs = c.ca.IssueBroker(fmt.Sprint("b", i))
		c.configs = append(c.configs, *config)
	})...)
	return c
}

// dialAs connects to broker i with a new client certificate for name and rights.
func (c *cluster) dialAs(i int, name string, rights pki.Rights) *client.Client {
	return brokertest.DialClient(c.t, c.brokers[i], client.WithCerts(c.ca.IssueClient(name, rights)))
}

func (c *cluster) dialAdmin(i int) *client.Client {
	return c.dialAs(i, "admin", pki.Rights{Role: pki.RoleAdmin})
}

func (c *cluster) setRights(i int, text string) {
	must.Succeed(c.t, pki.WriteFile(filepath.Join(c.configs[i].Certs, pki.RightsFile), []byte(text)))
	must.Succeed(c.t, c.brokers[i].Reload())
}

// newReport returns a keyed event with the attribute "release", which the tests' rights filter on.
func newReport(eventType, key, release string) event.Event {
	e := event.New(eventType, map[string]event.Value{"release": event.Text(release)})
	e.Key = key
	return e
}

func publish(t *testing.T, c *client.Client, events ...event.Event) {
	t.Helper()
	must.Succeed(t, c.Publish(brokertest.NewContext(t), events...))
}

// expectDeliveries reads the next deliveries other than notices. In expected, an event is represented by its key.
func expectDeliveries(t *testing.T, s *client.Subscription, expected ...string) {
	t.Helper()
	var actual []string
	for _, d := range brokertest.ReadDeliveries(t, s, len(expected)) {
		switch d.Kind {
		case client.KindEvent:
			actual = append(actual, d.Event().Key)
		case client.KindLeft:
			actual = append(actual, "left "+d.Left.GetKey())
		case client.KindSnapshotEnd:
			actual = append(actual, "snapshot end")
		default:
			actual = append(actual, d.Gap.String())
		}
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("received %q, expected %q", actual, expected)
	}
}

// readUntilError discards deliveries until s ends, and returns the error that ended it.
func readUntilError(s *client.Subscription) error {
	for _, err := range s.All() {
		if err != nil {
			return err
		}
	}
	return nil
}

// logRecorder collects a broker's log.
type logRecorder struct{ brokertest.LogBuffer }

func (l *logRecorder) newLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *logRecorder) contains(text string) bool { return strings.Contains(l.String(), text) }
