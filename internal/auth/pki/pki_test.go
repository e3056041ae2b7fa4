package pki

import (
	"crypto/x509"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func (b *Bundle) chain() []*x509.Certificate { return []*x509.Certificate{b.Certificate} }

func TestRightsRoundTripThroughCertificate(t *testing.T) {
	ca := must.Get(InitCA(t.TempDir()))
	rights := Rights{
		Role: RoleClient, Publish: []string{"report.>", "a.*"}, Subscribe: []string{">"},
		Filter: `näme == "a&role=broker#%41" and x > 1e+3`, Limits: Limits{Connections: 1, Subscriptions: 2, Rate: 3},
	}
	bundle := must.Get(ca.Issue(Request{Name: "Gerät 7", Rights: rights}))
	subject, err := must.Get(loadTrustStore(ca.dir)).Verify(bundle.chain(), x509.ExtKeyUsageClientAuth)
	if err != nil || subject.Name != "Gerät 7" || !reflect.DeepEqual(subject.Rights, rights) {
		t.Fatalf("Verify = %+v, %v; expected rights %+v", subject, err, rights)
	}
}

func TestVerifyReportsRejectionReason(t *testing.T) {
	ca, otherCA := must.Get(InitCA(t.TempDir())), must.Get(InitCA(t.TempDir()))
	revoked := must.Get(ca.Issue(Request{Name: "revoked"}))
	must.Get(ca.Revoke("revoked"))
	notYetValid := must.Get(Request{Name: "notYetValid"}.buildTemplate())
	notYetValid.NotBefore = time.Now().Add(time.Hour)
	unknownRight := must.Get(Request{Name: "unknownRight"}.buildTemplate())
	unknownRight.URIs[0].RawQuery = "until=noon"

	store := must.Get(loadTrustStore(ca.dir))
	for expected, chain := range map[Reason][]*x509.Certificate{
		ReasonMissing:     nil,
		ReasonExpired:     must.Get(ca.Issue(Request{Name: "expired", Expires: time.Now().Add(-time.Minute)})).chain(),
		ReasonNotYetValid: {must.Get(ca.signCertificate(notYetValid, revoked.Key.Public()))},
		ReasonRevoked:     revoked.chain(),
		ReasonUnknownCA:   must.Get(otherCA.Issue(Request{Name: "untrusted"})).chain(),
		ReasonDenied:      {must.Get(ca.signCertificate(unknownRight, revoked.Key.Public()))},
	} {
		_, err := store.Verify(chain, x509.ExtKeyUsageClientAuth)
		if rejection, ok := errors.AsType[*RejectionError](err); !ok || rejection.Reason != expected {
			t.Errorf("Verify error = %v, expected reason %q", err, expected)
		}
	}
	_, err := store.Verify(must.Get(ca.Issue(Request{Name: "c", Rights: Rights{Role: RoleAdmin}})).chain(), x509.ExtKeyUsageServerAuth)
	must.FailWith(t, err, "wrong extended key usage")
}

func TestWithCRLAppliesOnlyNewerCRLsFromTrustedCA(t *testing.T) {
	ca, otherCA := must.Get(InitCA(t.TempDir())), must.Get(InitCA(t.TempDir()))
	initialStore := must.Get(loadTrustStore(ca.dir))
	a, renewed, b := must.Get(ca.Issue(Request{Name: "a"})), must.Get(ca.Issue(Request{Name: "a"})), must.Get(ca.Issue(Request{Name: "b"}))
	firstCRL, secondCRL := must.Get(ca.Revoke("a")), must.Get(ca.Revoke(b.Certificate.SerialNumber.Text(16)))
	if repeatedCRL := must.Get(ca.Revoke("a")); !reflect.DeepEqual(repeatedCRL, secondCRL) {
		t.Error("a repeated Revoke wrote a new CRL")
	}
	store := must.Get(initialStore.WithCRL(secondCRL))
	if must.Get(store.WithCRL(firstCRL)) != store || must.Get(store.WithCRL(secondCRL)) != store {
		t.Error("WithCRL returned a new store for a CRL that is not newer")
	}
	for _, bundle := range []*Bundle{a, renewed, b} {
		if !store.isRevoked(bundle.Certificate) || !initialStore.WithCRLsFrom(store).isRevoked(bundle.Certificate) || initialStore.isRevoked(bundle.Certificate) {
			t.Errorf("expected %s to be revoked in the updated stores and not in initialStore", bundle.Certificate.Subject)
		}
	}
	_, err := store.WithCRL(must.Get(loadTrustStore(otherCA.dir)).CRL())
	must.FailWith(t, err, "foreign revocation list")
	_, err = ca.Revoke("nobody")
	must.FailWith(t, err, "no certificate was issued")
}

func TestBundleFiles(t *testing.T) {
	ca := must.Get(InitCA(t.TempDir()))
	brokerDir, clientDir := filepath.Join(t.TempDir(), "b"), filepath.Join(t.TempDir(), "c")
	must.Succeed(t, must.Get(ca.Issue(Request{Name: "b", Rights: Rights{Role: RoleBroker}})).Write(brokerDir))
	bundle := must.Get(ca.Issue(Request{Name: "c"}))
	must.Succeed(t, errors.Join(bundle.Write(clientDir), bundle.WriteBrowserFiles(clientDir)))

	for _, path := range []string{brokerDir, filepath.Join(brokerDir, KeyFile), filepath.Join(brokerDir, GossipKeyFile),
		filepath.Join(clientDir, BrowserFile), filepath.Join(clientDir, PasswordFile), filepath.Join(ca.dir, caKeyFile)} {
		if mode := must.Get(os.Stat(path)).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v, expected no group or world access", path, mode)
		}
	}
	if !reflect.DeepEqual(must.Get(ReadGossipKey(brokerDir)), must.Get(ReadGossipKey(ca.dir))) {
		t.Error("the broker's gossip key differs from the CA's")
	}
	_, err := ReadGossipKey(clientDir)
	must.FailWith(t, err, "gossip.key is missing")

	password := strings.TrimSpace(string(must.Get(readRequiredFile(clientDir, PasswordFile))))
	if _, cert, _, err := pkcs12.DecodeChain(must.Get(readRequiredFile(clientDir, BrowserFile)), password); err != nil || !cert.Equal(bundle.Certificate) {
		t.Errorf("the PKCS#12 file does not contain the certificate: %v", err)
	}

	must.FailWith(t, bundle.Write(ca.dir), "CA's private key")
	_, err = InitCA(ca.dir)
	must.FailWith(t, err, "not empty")
	must.Succeed(t, os.Chmod(filepath.Join(clientDir, KeyFile), 0o644))
	_, err = LoadCredentials(clientDir)
	must.FailWith(t, err, "chmod 600")
}

func TestInvalidRequestsAndRightsFilesAreRejected(t *testing.T) {
	ca := must.Get(InitCA(t.TempDir()))
	for expected, request := range map[string]Request{
		"not a valid name":              {Name: "a\nb"},
		"not a valid broker name":       {Name: "a b", Rights: Rights{Role: RoleBroker}},
		"only a broker's":               {Name: "a", Hosts: []string{"h"}},
		"omit any port":                 {Name: "a", Rights: Rights{Role: RoleBroker}, Hosts: []string{"h:1"}},
		"cannot be restricted":          {Name: "a", Rights: Rights{Role: RoleAdmin, Filter: "x > 1"}},
		"is not a role":                 {Name: "a", Rights: Rights{Role: "root"}},
		"exceeds a certificate's limit": {Name: "a", Rights: Rights{Filter: strings.Repeat("x", maxRightsURIBytes)}},
	} {
		_, err := ca.Issue(request)
		must.FailWith(t, err, expected)
	}
	for expected, text := range map[string]string{
		`unknown key "fliter"`:         "identities: {a: {fliter: x > 1}}",
		"value `x` has the wrong type": "identities: {a: {publish: x}}",
		"is not a role":                "identities: {a: {role: root}}",
		"negative":                     "limits: {rate: -1}",
	} {
		must.Succeed(t, WriteFile(filepath.Join(ca.dir, RightsFile), []byte(text)))
		_, err := loadTrustStore(ca.dir)
		must.FailWith(t, err, expected)
	}
}

func FuzzRights(f *testing.F) {
	f.Add("fieldcast:client?publish=a.%3E&publish=b&filter=x+%3E+1&rate=5")
	f.Add("fieldcast:broker")
	f.Fuzz(func(t *testing.T, text string) {
		uri, err := url.Parse(text)
		if err != nil {
			return
		}
		rights, err := parseRightsURI(uri)
		if err != nil {
			return
		}
		if decoded, err := parseRightsURI(must.Get(url.Parse(rights.encodeURI().String()))); err != nil || !reflect.DeepEqual(decoded, rights) {
			t.Fatalf("round trip = %+v, %v; expected %+v", decoded, err, rights)
		}
	})
}

func FuzzCRL(f *testing.F) {
	ca := must.Get(InitCA(f.TempDir()))
	store := must.Get(loadTrustStore(ca.dir))
	f.Add(store.CRL())
	f.Add(must.Get(readRequiredFile(ca.dir, CRLFile)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if updated, err := store.WithCRL(data); err == nil && updated != store {
			t.Fatal("WithCRL applied a CRL that the CA did not sign")
		}
	})
}
