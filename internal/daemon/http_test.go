package daemon

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// newTestConfig returns the configuration of a daemon on unused loopback ports.
func newTestConfig(t *testing.T) Config {
	const anyPort = "127.0.0.1:0"
	return Config{HTTP: anyPort, Broker: broker.Config{Name: "b0", Listen: anyPort, Gossip: anyPort, Data: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}}
}

func startDaemon(t *testing.T, config Config) *Daemon {
	d := must.Get(Start(t.Context(), config))
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

// fetchResponse sends request, a method, path and headers such as "GET /metrics Origin=x",
// and returns the response's status followed by its body.
func fetchResponse(d *Daemon, tlsConfig *tls.Config, request string) string {
	fields := strings.Fields(request)
	r := must.Get(http.NewRequest(fields[0], d.URL()+fields[1], nil))
	for _, header := range fields[2:] {
		name, value, _ := strings.Cut(header, "=")
		r.Header.Set(name, value)
	}
	r.Host = r.Header.Get("Host")
	response := must.Get((&http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}).RoundTrip(r))
	defer func() { _ = response.Body.Close() }()
	return response.Status + " " + string(must.Get(io.ReadAll(response.Body)))
}

func assertContains(t *testing.T, description, actual, expected string) {
	t.Helper()
	if !strings.Contains(actual, expected) {
		t.Errorf("%s: actual %.200q, expected it to contain %q", description, actual, expected)
	}
}

func TestHTTPRejectsCrossOriginRequestsAndUnknownHosts(t *testing.T) {
	t.Parallel()
	config := newTestConfig(t)
	config.HTTPHosts = []string{"allowed.test"}
	d := startDaemon(t, config)
	const metricsLine, crossOriginError = "fieldcast_published_total 0", "403 Forbidden cross-origin requests"
	for request, expected := range map[string]string{
		"GET /healthz":                         "200 OK ok",
		"GET /metrics":                         metricsLine,
		"GET /metrics Host=localhost:1":        metricsLine,
		"GET /metrics Host=[::1]:1":            metricsLine,
		"GET /metrics Host=ALLOWED.test":       metricsLine,
		"GET /metrics Host=rebound.test:1":     "403 Forbidden host name",
		"GET /metrics Host=localhost.bad.test": "403 Forbidden host name",

		"GET /metrics Sec-Fetch-Site=same-origin Origin=" + d.URL():      metricsLine,
		"GET /metrics Sec-Fetch-Site=same-site":                          crossOriginError,
		"GET /metrics Sec-Fetch-Site=cross-site Sec-Fetch-Dest=document": crossOriginError,
		"GET / Sec-Fetch-Site=cross-site Sec-Fetch-Dest=iframe":          crossOriginError,
		"GET /metrics Origin=null":                                       crossOriginError,
		"POST /crl Origin=http://127.0.0.1:1":                            crossOriginError,
	} {
		assertContains(t, request, fetchResponse(d, nil, request), expected)
	}
	if actual := fetchResponse(d, nil, "GET / Sec-Fetch-Site=cross-site Sec-Fetch-Dest=document"); strings.HasPrefix(actual, "403") {
		t.Errorf("navigation to / returned %q, expected it to be allowed", actual)
	}
}

func TestHTTPRequiresClientCertificate(t *testing.T) {
	t.Parallel()
	ca, config := pkitest.New(t), newTestConfig(t)
	config.Broker.Certs = ca.IssueBroker("b0")
	d := startDaemon(t, config)
	// newBrowserConfig verifies the broker's host name, as a browser does. An empty bundle means no client certificate.
	newBrowserConfig := func(bundle string) *tls.Config {
		c := &tls.Config{RootCAs: x509.NewCertPool()}
		c.RootCAs.AddCert(ca.Certificate)
		if bundle != "" {
			c.Certificates = append(c.Certificates, must.Get(pki.LoadCredentials(bundle)).Certificate)
		}
		return c
	}
	monitor := newBrowserConfig(ca.IssueClient("monitor", pki.Rights{Role: pki.RoleMonitor}))
	assertContains(t, "health", fetchResponse(d, newBrowserConfig(""), "GET /healthz"), "200 OK ok")
	assertContains(t, "index page", fetchResponse(d, newBrowserConfig(""), "GET /"), "403 Forbidden certificate missing")
	assertContains(t, "no certificate", fetchResponse(d, newBrowserConfig(""), "GET /metrics"), "403 Forbidden certificate missing")
	assertContains(t, "unknown CA", fetchResponse(d, newBrowserConfig(pkitest.New(t).IssueAdmin("x")), "GET /metrics"), "403 Forbidden foreign certificate")
	assertContains(t, "client", fetchResponse(d, newBrowserConfig(ca.IssueClient("c", pki.Rights{Subscribe: []string{">"}})), "GET /metrics"), "403 Forbidden denied")
	assertContains(t, "monitor", fetchResponse(d, monitor, "GET /metrics"), "fieldcast_published_total 0")
	assertContains(t, "cross-origin", fetchResponse(d, monitor, "GET /metrics Sec-Fetch-Site=cross-site"), "403 Forbidden cross-origin requests")
	assertContains(t, "empty CRL", fetchResponse(d, monitor, "POST /crl"), "400 Bad Request")

	if err := RevokeCertificates(t.Context(), io.Discard, ca.Dir, "monitor", []string{d.HTTPAddr()}); err != nil {
		t.Fatal(err)
	}
	assertContains(t, "revoked", fetchResponse(d, monitor, "GET /metrics"), "403 Forbidden certificate revoked")
}

func TestNonLoopbackAddressRequiresCertificates(t *testing.T) {
	t.Parallel()
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		for flag, setAddress := range map[string]func(*Config){
			"--listen": func(c *Config) { c.Broker.Listen = address },
			"--gossip": func(c *Config) { c.Broker.Gossip = address },
			"--http":   func(c *Config) { c.HTTP = address },
			"--cot":    func(c *Config) { c.CoT = address },
		} {
			config := newTestConfig(t)
			setAddress(&config)
			d, err := Start(t.Context(), config)
			if err == nil {
				t.Fatalf("Start accepted %s %s, expected an error; Close = %v", flag, address, d.Close())
			}
			assertContains(t, flag, err.Error(), flag+" "+address+" is not")
			assertContains(t, flag, err.Error(), "--insecure")
		}
	}
}

func TestStoppedBrokerIsUnhealthy(t *testing.T) {
	t.Parallel()
	d := startDaemon(t, newTestConfig(t))
	if err := CheckHealth(t.Context(), d.HTTPAddr(), ""); err != nil {
		t.Fatal(err)
	}
	_ = d.Broker().Close()
	if err := CheckHealth(t.Context(), d.HTTPAddr(), ""); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("health check error = %v, expected status 503", err)
	}
}
