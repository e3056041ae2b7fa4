package auth_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func assertStatus(t *testing.T, err error, expectedCode codes.Code, expectedText string) {
	t.Helper()
	if status.Code(err) != expectedCode || !strings.Contains(status.Convert(err).Message(), expectedText) {
		t.Errorf("error = %v, expected code %v and a message containing %q", err, expectedCode, expectedText)
	}
}

// identifyBundle authenticates a client that presents the certificate in dir.
func identifyBundle(a *auth.Authenticator, dir string) (*auth.Identity, error) {
	return a.IdentifyTLS(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{must.Get(pki.LoadCredentials(dir)).Certificate.Leaf}})
}

// reloadRightsFile writes text to the rights file of the bundle in dir, and reloads a.
func reloadRightsFile(a *auth.Authenticator, dir, text string) error {
	return errors.Join(pki.WriteFile(filepath.Join(dir, pki.RightsFile), []byte(text)), a.Reload())
}

func TestIdentityEnforcesRights(t *testing.T) {
	ca := pkitest.New(t)
	a := must.Get(auth.Load(ca.IssueBroker("b"), nil))
	id := must.Get(identifyBundle(a, ca.IssueClient("c", pki.Rights{Publish: []string{"report.>"}, Subscribe: []string{"track.*"}})))
	assertStatus(t, id.AuthorizePublish("report.a.b"), codes.OK, "")
	assertStatus(t, id.AuthorizePublish("track.air"), codes.PermissionDenied, `"c" may not publish "track.air"; it may publish report.>`)
	assertStatus(t, id.AuthorizeSubscribe(must.Get(match.ParsePattern(">"))), codes.OK, "")
	assertStatus(t, id.AuthorizeSubscribe(must.Get(match.ParsePattern("report.*"))), codes.PermissionDenied, "may not subscribe")
	if !id.CanReceive("track.air") || id.CanReceive("track.air.secret") || id.IsAdmin() || id.IsBroker() || id.CanMonitor() {
		t.Error("the identity's permissions differ from the rights in its certificate")
	}
	noRights := must.Get(identifyBundle(a, ca.IssueClient("none", pki.Rights{})))
	assertStatus(t, noRights.AuthorizeSubscribe(must.Get(match.ParsePattern(">"))), codes.PermissionDenied, "it may subscribe to nothing")
	if noRights.AllowedPatterns() == nil {
		t.Error("the allowed patterns of an identity without rights are nil, which means all types; expected an empty slice")
	}
}

func TestContextIsCanceledWhenIdentityBecomesInvalid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := pkitest.New(t)
		dir := ca.IssueBroker("b")
		a := must.Get(auth.Load(dir, nil))
		contexts := map[string]context.Context{}
		for name, lifetime := range map[string]time.Duration{"revoked": 99 * time.Hour, "changed": 99 * time.Hour, "expiring": 3 * time.Hour, "valid": 99 * time.Hour} {
			id := must.Get(identifyBundle(a, ca.IssueBundle(pki.Request{Name: name, Expires: time.Now().Add(lifetime)})))
			ctx, cancel := a.WatchIdentity(t.Context(), id)
			defer cancel()
			contexts[name] = ctx
		}
		must.Get(a.UpdateCRL(ca.RevokeAndGetCRL("revoked")))
		assertStatus(t, reloadRightsFile(a, dir, "identities: {changed: {subscribe: [a]}, valid: {limits: {rate: 5}}}"), codes.OK, "")
		synctest.Wait()
		assertStatus(t, context.Cause(contexts["revoked"]), codes.Unauthenticated, "certificate revoked")
		assertStatus(t, context.Cause(contexts["changed"]), codes.PermissionDenied, "have changed")
		assertStatus(t, context.Cause(contexts["expiring"]), codes.OK, "")
		time.Sleep(3*time.Hour + time.Second)
		assertStatus(t, context.Cause(contexts["expiring"]), codes.Unauthenticated, "certificate expired")
		assertStatus(t, context.Cause(contexts["valid"]), codes.OK, "")
	})
}

func TestNewestCRLSurvivesReloadAndRestart(t *testing.T) {
	ca := pkitest.New(t)
	dir, revokedBundle, dataDir := ca.IssueBroker("b"), ca.IssueAdmin("revoked"), t.TempDir()
	originalCRL := must.Get(pki.LoadCredentials(dir)).TrustStore.CRL()
	a := must.Get(auth.Load(dir, nil))
	assertStatus(t, a.PersistCRL(dataDir), codes.OK, "")
	if !must.Get(a.UpdateCRL(ca.RevokeAndGetCRL("revoked"))) || must.Get(a.UpdateCRL(originalCRL)) || len(a.CRLChanged()) != 1 {
		t.Error("expected only the newer CRL to be applied, with one signal on CRLChanged")
	}
	restarted := must.Get(auth.Load(dir, nil))
	assertStatus(t, errors.Join(a.Reload(), restarted.PersistCRL(dataDir)), codes.OK, "")
	for _, authenticator := range []*auth.Authenticator{a, restarted} {
		_, err := identifyBundle(authenticator, revokedBundle)
		assertStatus(t, err, codes.Unauthenticated, "certificate revoked")
	}
	if !bytes.Equal(must.Get(pki.LoadCredentials(dir)).TrustStore.CRL(), originalCRL) {
		t.Error("the CRL in the bundle was modified")
	}
}

func TestFailedReloadKeepsPreviousCredentials(t *testing.T) {
	ca := pkitest.New(t)
	dir := ca.IssueBroker("b")
	a := must.Get(auth.Load(dir, nil))
	assertStatus(t, reloadRightsFile(a, dir, "identities: {c: {subscribe: [a], filter: 'x >'}}"), codes.Unknown, "invalid filter")
	assertStatus(t, reloadRightsFile(a, dir, "identities: {b: {role: admin}}"), codes.Unknown, "not a broker's")
	if !must.Get(identifyBundle(a, ca.IssueAdmin("c"))).IsAdmin() {
		t.Error("a rejected rights file took effect")
	}
	_, err := auth.Load(ca.IssueAdmin("c"), nil)
	assertStatus(t, err, codes.Unknown, "not a broker's")
}

func TestLimitsAreCountedByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := pkitest.New(t)
		a := must.Get(auth.Load(ca.IssueBroker("b"), nil))
		rights := pki.Rights{Limits: pki.Limits{Connections: 1, Rate: 100}}
		first, second := must.Get(identifyBundle(a, ca.IssueClient("c", rights))), must.Get(identifyBundle(a, ca.IssueClient("c", rights)))
		release := must.Get(first.AcquireConnection())
		release()
		release()
		must.Get(first.AcquireConnection())
		_, err := second.AcquireConnection()
		assertStatus(t, err, codes.ResourceExhausted, "limit of 1 connections")

		start := time.Now()
		assertStatus(t, errors.Join(first.WaitForRateLimit(t.Context(), 250), second.WaitForRateLimit(t.Context(), 150)), codes.OK, "")
		if elapsed := time.Since(start); elapsed != 3*time.Second {
			t.Errorf("400 events at 100 a second, after a burst of 100, took %v, expected 3s", elapsed)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assertStatus(t, first.WaitForRateLimit(ctx, 100), codes.ResourceExhausted, "100 events a second")
	})
}
