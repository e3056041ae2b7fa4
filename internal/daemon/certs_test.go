package daemon

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestCARestoredFromBackupCanRevoke(t *testing.T) {
	t.Parallel()
	// After the restore, the CA's next CRL number is equal to or lower than that of the broker's CRL.
	for _, revokedAfterBackup := range [][]string{{"a"}, {"a", "b"}} {
		ca, config := pkitest.New(t), newTestConfig(t)
		config.Broker.Certs = ca.IssueBroker("b0")
		bundles := map[string]string{}
		for _, name := range []string{"a", "b", "revokedAfterRestore", "valid"} {
			bundles[name] = ca.IssueAdmin(name)
		}
		d := startDaemon(t, config)
		revokeName := func(name string) {
			if err := RevokeCertificates(t.Context(), io.Discard, ca.Dir, name, []string{d.HTTPAddr()}); err != nil {
				t.Fatal(err)
			}
		}
		fetchMetrics := func(name string) string {
			return fetchResponse(d, must.Get(pki.LoadClientTLSConfig(bundles[name])), "GET /metrics")
		}
		crlFile := filepath.Join(ca.Dir, pki.CRLFile)
		backup := must.Get(os.ReadFile(crlFile))
		for _, name := range revokedAfterBackup {
			revokeName(name)
		}
		if err := pki.WriteFile(crlFile, backup); err != nil {
			t.Fatal(err)
		}
		revokeName("revokedAfterRestore")
		for _, name := range append(revokedAfterBackup, "revokedAfterRestore") {
			assertContains(t, name, fetchMetrics(name), "certificate revoked")
		}
		assertContains(t, "valid", fetchMetrics("valid"), "200 OK")
	}
}

func TestStaleCRLIsReported(t *testing.T) {
	t.Parallel()
	ca, config := pkitest.New(t), newTestConfig(t)
	config.Broker.Certs = ca.IssueBroker("b0")
	admin := must.Get(pki.LoadClientTLSConfig(ca.IssueAdmin("admin")))
	for _, name := range []string{"a", "b", "revokedAfterRestore"} {
		ca.IssueAdmin(name)
	}
	crlFile := filepath.Join(ca.Dir, pki.CRLFile)
	backup := must.Get(os.ReadFile(crlFile))
	olderCRL, currentCRL := ca.RevokeAndGetCRL("a"), ca.RevokeAndGetCRL("b")
	if err := pki.WriteFile(crlFile, backup); err != nil {
		t.Fatal(err)
	}
	staleCRL := ca.RevokeAndGetCRL("revokedAfterRestore")

	d := startDaemon(t, config)
	for _, crl := range [][]byte{currentCRL, olderCRL} {
		must.Get(sendRequest(t.Context(), admin, http.MethodPost, d.HTTPAddr(), crlPath, crl))
	}
	if _, err := sendRequest(t.Context(), admin, http.MethodPost, d.HTTPAddr(), crlPath, staleCRL); err == nil || !strings.Contains(err.Error(), "409") {
		t.Errorf("posting a stale CRL: error = %v, expected status 409", err)
	}

	var logOutput strings.Builder
	authenticator := must.Get(auth.Load(config.Broker.Certs, slog.New(slog.NewTextHandler(&logOutput, nil))))
	must.Get(authenticator.UpdateCRL(currentCRL))
	if err := pki.WriteFile(filepath.Join(config.Broker.Certs, pki.CRLFile), staleCRL); err != nil {
		t.Fatal(err)
	}
	if err := authenticator.Reload(); err != nil {
		t.Fatal(err)
	}
	assertContains(t, "log output", logOutput.String(), "ignored a revocation list")
}
