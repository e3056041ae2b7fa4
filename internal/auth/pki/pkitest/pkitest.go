// Package pkitest issues certificates for tests. A bundle is the certificate
// directory of one broker or client, as passed to --certs.
package pkitest

import (
	"testing"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// CA is a certificate authority in a temporary directory. Its helper methods fail the test on an error.
type CA struct {
	*pki.CA
	Dir string
	t   testing.TB
}

// New creates a CA that is deleted when the test ends.
func New(t testing.TB) *CA {
	t.Helper()
	dir := t.TempDir()
	ca, err := pki.InitCA(dir)
	if err != nil {
		t.Fatal(err)
	}
	return &CA{CA: ca, Dir: dir, t: t}
}

// IssueBundle issues a bundle for request and returns its directory.
func (ca *CA) IssueBundle(request pki.Request) string {
	ca.t.Helper()
	dir := ca.t.TempDir()
	bundle, err := ca.Issue(request)
	if err == nil {
		err = bundle.Write(dir)
	}
	if err != nil {
		ca.t.Fatal(err)
	}
	return dir
}

// IssueBroker issues a bundle with the broker role and returns its directory.
func (ca *CA) IssueBroker(name string) string {
	ca.t.Helper()
	return ca.IssueClient(name, pki.Rights{Role: pki.RoleBroker})
}

// IssueAdmin issues a bundle with the admin role and returns its directory.
func (ca *CA) IssueAdmin(name string) string {
	ca.t.Helper()
	return ca.IssueClient(name, pki.Rights{Role: pki.RoleAdmin})
}

// IssueClient issues a bundle with rights and returns its directory.
func (ca *CA) IssueClient(name string, rights pki.Rights) string {
	ca.t.Helper()
	return ca.IssueBundle(pki.Request{Name: name, Rights: rights})
}

// RevokeAndGetCRL revokes every certificate issued to name and returns the new revocation list in DER.
func (ca *CA) RevokeAndGetCRL(name string) []byte {
	ca.t.Helper()
	crl, err := ca.Revoke(name)
	if err != nil {
		ca.t.Fatal(err)
	}
	return crl
}
