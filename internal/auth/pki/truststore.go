package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Reason is the category of a [RejectionError], and the prefix of its message.
type Reason string

// The reasons for rejecting a certificate. docs/security.md lists these strings.
const (
	ReasonMissing     Reason = "certificate missing"
	ReasonExpired     Reason = "certificate expired"
	ReasonNotYetValid Reason = "certificate not yet valid"
	ReasonRevoked     Reason = "certificate revoked"
	ReasonUnknownCA   Reason = "foreign certificate"
	ReasonDenied      Reason = "denied"
)

// RejectionError reports why a certificate was rejected.
type RejectionError struct {
	Reason Reason
	Detail string // the cause and the remedy
}

func (e *RejectionError) Error() string { return string(e.Reason) + ": " + e.Detail }

func newRejectionError(reason Reason, format string, args ...any) error {
	return &RejectionError{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// TrustStore contains the CA certificates, CRLs and rights file against which
// certificates are verified. It is immutable.
type TrustStore struct {
	Policy  Policy
	caCerts []*x509.Certificate
	caPool  *x509.CertPool // the same certificates as caCerts
	crls    []verifiedCRL  // at most one per CA
}

// Subject is the owner of a certificate.
type Subject struct {
	Name    string    // the certificate's common name
	Rights  Rights    // zero, including Role, if neither the certificate nor the rights file grants any
	Expires time.Time // the earliest NotAfter in the certificate chain
}

func loadTrustStore(dir string) (*TrustStore, error) {
	caCerts, err := readCertificates(dir, CAFile)
	if err != nil {
		return nil, err
	}
	s := &TrustStore{caCerts: caCerts, caPool: newCertPool(caCerts)}
	if s.Policy, err = readPolicy(dir); err != nil {
		return nil, err
	}
	crlData, err := readOptionalFile(dir, CRLFile)
	if err != nil || crlData == nil {
		return s, err
	}
	if s, err = s.WithCRL(crlData); err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", CRLFile, dir, err)
	}
	return s, nil
}

func newCertPool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// Verify checks that chain, which starts with the leaf certificate, is valid for
// usage and not revoked, and returns its subject. Every error is a [*RejectionError].
func (s *TrustStore) Verify(chain []*x509.Certificate, usage x509.ExtKeyUsage) (Subject, error) {
	if len(chain) == 0 {
		return Subject{}, newRejectionError(ReasonMissing,
			"this broker requires a client certificate; create one with `broker certs issue` and pass its directory as --certs, or add --browser and import %s", BrowserFile)
	}
	leaf := chain[0]
	verifiedChains, err := leaf.Verify(x509.VerifyOptions{
		Roots:         s.caPool,
		Intermediates: newCertPool(slices.Concat(chain[1:], s.caCerts)),
		KeyUsages:     []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return Subject{}, translateVerifyError(leaf, err)
	}
	for _, cert := range slices.Concat(verifiedChains...) {
		if s.isRevoked(cert) {
			return Subject{}, newRejectionError(ReasonRevoked, "the certificate of %q is on the revocation list; issue a new one", cert.Subject.CommonName)
		}
	}
	subject := Subject{Name: leaf.Subject.CommonName, Expires: leaf.NotAfter}
	for _, cert := range verifiedChains[0] {
		if cert.NotAfter.Before(subject.Expires) {
			subject.Expires = cert.NotAfter
		}
	}
	if subject.Name == "" {
		return Subject{}, newRejectionError(ReasonDenied, "the certificate has no common name, which is its identity; issue one with a common name")
	}
	if rights, isListed := s.Policy.Identities[subject.Name]; isListed {
		if rights.Role == "" {
			rights.Role = RoleClient
		}
		subject.Rights = rights
	} else if subject.Rights, err = extractRights(leaf); err != nil {
		return Subject{}, newRejectionError(ReasonDenied, "the rights in the certificate of %q are invalid: %v", subject.Name, err)
	}
	return subject, nil
}

// translateVerifyError converts err, the result of leaf.Verify, to a [*RejectionError].
func translateVerifyError(leaf *x509.Certificate, err error) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		cert := invalid.Cert
		name := cert.Subject.CommonName
		switch {
		case invalid.Reason == x509.Expired && time.Now().Before(cert.NotBefore):
			return newRejectionError(ReasonNotYetValid, "the certificate of %q becomes valid at %s; check both clocks", name, cert.NotBefore.Format(time.RFC3339))
		case invalid.Reason == x509.Expired:
			return newRejectionError(ReasonExpired, "the certificate of %q expired at %s; issue a new one, or check the clock", name, cert.NotAfter.Format(time.RFC3339))
		case invalid.Reason == x509.IncompatibleUsage:
			return newRejectionError(ReasonDenied,
				"the certificate of %q has the wrong extended key usage; a broker needs server and client authentication, and a client needs client authentication", name)
		}
	}
	return newRejectionError(ReasonUnknownCA, "the certificate of %q was signed by %q, which is not trusted by this %s; use bundles from one CA",
		leaf.Subject.CommonName, leaf.Issuer.CommonName, CAFile)
}

// CheckBroker returns an error unless s has the broker role and is named
// expectedName. An empty expectedName matches any broker.
func (s Subject) CheckBroker(expectedName string) error {
	switch {
	case s.Rights.Role != RoleBroker:
		return newRejectionError(ReasonDenied, "the certificate of %q is not a broker's; issue one with --role broker, or give it that role in %s", s.Name, RightsFile)
	case expectedName != "" && expectedName != s.Name:
		return newRejectionError(ReasonDenied, "the certificate belongs to the broker %q, not to %q", s.Name, expectedName)
	}
	return nil
}
