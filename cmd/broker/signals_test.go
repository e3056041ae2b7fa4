//go:build unix

package main

import (
	"bufio"
	"crypto/tls"
	"encoding/json/v2"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// runMainVariable, when set in the environment, makes the test binary run main instead of the tests.
const runMainVariable = "TEST_BINARY_IS_THE_BROKER"

func TestMain(m *testing.M) {
	if os.Getenv(runMainVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// brokerProcess is `broker serve` running in a child process.
type brokerProcess struct {
	*exec.Cmd
	logScanner *bufio.Scanner
	// startupLog has the attributes of the "serving" log line.
	startupLog struct {
		Name   string `json:"name"`
		Listen string `json:"listen"`
		HTTP   string `json:"http"`
	}
}

func startBrokerProcess(t *testing.T, bundle, dataDir string) *brokerProcess {
	const anyPort = "127.0.0.1:0"
	p := &brokerProcess{Cmd: exec.CommandContext(brokertest.NewContext(t), must.Get(os.Executable()),
		"serve", "--certs", bundle, "--data", dataDir, "--listen", anyPort, "--gossip", anyPort, "--http", anyPort, "--log-format", "json")}
	p.Env = []string{runMainVariable + "=1"}
	p.logScanner = bufio.NewScanner(must.Get(p.StderrPipe()))
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Wait() }) // the canceled context has already killed the process
	if err := json.Unmarshal([]byte(p.waitForLogLine(t, `"serving"`)), &p.startupLog); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *brokerProcess) waitForLogLine(t *testing.T, text string) string {
	t.Helper()
	for p.logScanner.Scan() {
		if strings.Contains(p.logScanner.Text(), text) {
			return p.logScanner.Text()
		}
		t.Log(p.logScanner.Text())
	}
	t.Fatalf("the log ended without %q", text)
	return ""
}

func (p *brokerProcess) dialClient(t *testing.T, bundle string) *client.Client {
	c := must.Get(client.Dial(t.Context(), p.startupLog.Listen, client.WithCerts(bundle)))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestSIGTERMPersistsQueuedEvents(t *testing.T) {
	t.Parallel()
	ca, dataDir := pkitest.New(t), t.TempDir()
	bundle, userBundle, durableQuery := ca.IssueBroker("hq1"), ca.IssueAdmin("user"), client.Query{Pattern: "a", Durable: "durable"}
	p := startBrokerProcess(t, bundle, dataDir)
	assertContains(t, p.startupLog.Name, "hq1")
	assertContains(t, runCommand(t, "health", "--certs", userBundle, "--http", strings.TrimPrefix(p.startupLog.HTTP, "https://")), "ok\n")
	c := p.dialClient(t, userBundle)
	must.Succeed(t, brokertest.Subscribe(t, c, durableQuery).Close())
	must.Succeed(t, c.Publish(t.Context(), event.New("a", nil)))
	must.Succeed(t, p.Process.Signal(syscall.SIGTERM))
	must.Succeed(t, p.Wait())

	restarted := startBrokerProcess(t, bundle, dataDir)
	subscription := brokertest.Subscribe(t, restarted.dialClient(t, userBundle), durableQuery)
	if d := brokertest.ReadDeliveries(t, subscription, 1)[0]; d.Publisher != "user" {
		t.Errorf("delivery = %+v, expected the event published before SIGTERM", d)
	}
}

func TestSIGHUPReloadsCertificateDirectory(t *testing.T) {
	t.Parallel()
	ca := pkitest.New(t)
	bundle, revokedBundle := ca.IssueBroker("hq1"), ca.IssueAdmin("revoked")
	p := startBrokerProcess(t, bundle, t.TempDir())
	subscription := brokertest.Subscribe(t, p.dialClient(t, revokedBundle), client.Query{Pattern: "a"})
	sendSIGHUP := func(writeErr error, expectedLog string) {
		if err := errors.Join(writeErr, p.Process.Signal(syscall.SIGHUP)); err != nil {
			t.Fatal(err)
		}
		p.waitForLogLine(t, expectedLog)
	}
	sendSIGHUP(pki.WriteFile(filepath.Join(bundle, pki.CertFile), []byte("truncated")), "reload failed")

	// The renewed bundle also contains the newer revocation list.
	ca.RevokeAndGetCRL("revoked")
	renewed := must.Get(ca.Issue(pki.Request{Name: "hq1", Rights: pki.Rights{Role: pki.RoleBroker}}))
	sendSIGHUP(renewed.Write(bundle), "reloaded")
	for _, err := range subscription.All() {
		if err == nil || !strings.Contains(err.Error(), "certificate revoked") {
			t.Errorf("subscription error = %v, expected \"certificate revoked\"", err)
		}
	}
	config := must.Get(pki.LoadClientTLSConfig(revokedBundle))
	conn := must.Get(tls.Dial("tcp", strings.TrimPrefix(p.startupLog.HTTP, "https://"), config))
	defer func() { _ = conn.Close() }()
	if !conn.ConnectionState().PeerCertificates[0].Equal(renewed.Certificate) {
		t.Error("the broker still presents its old certificate")
	}
}
