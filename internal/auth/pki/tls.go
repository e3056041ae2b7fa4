package pki

import (
	"crypto/tls"
	"crypto/x509"
)

// NewDialConfig returns a TLS configuration for dialing a broker. It presents the
// result of getCertificate, and calls verifyBroker instead of the standard chain
// and host name verification.
func NewDialConfig(getCertificate func() *tls.Certificate, verifyBroker func(tls.ConnectionState) error) *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return getCertificate(), nil },
		InsecureSkipVerify:   true, // VerifyConnection still runs
		VerifyConnection:     verifyBroker,
	}
}

// LoadClientTLSConfig loads the bundle in dir and returns a TLS configuration for dialing
// any broker of its cluster.
func LoadClientTLSConfig(dir string) (*tls.Config, error) {
	credentials, err := LoadCredentials(dir)
	if err != nil {
		return nil, err
	}
	return credentials.TrustStore.newClientConfig(&credentials.Certificate), nil
}

// newClientConfig returns a TLS configuration that presents clientCert and accepts any broker that s trusts.
func (s *TrustStore) newClientConfig(clientCert *tls.Certificate) *tls.Config {
	return NewDialConfig(func() *tls.Certificate { return clientCert }, func(state tls.ConnectionState) error {
		subject, err := s.Verify(state.PeerCertificates, x509.ExtKeyUsageServerAuth)
		if err != nil {
			return err
		}
		// A certificate from an external CA may have no role. It is then accepted only for the host names that it lists.
		if subject.Rights.Role == "" && state.ServerName != "" && state.PeerCertificates[0].VerifyHostname(state.ServerName) == nil {
			return nil
		}
		return subject.CheckBroker("")
	})
}
