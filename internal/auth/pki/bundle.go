// Package pki creates and reads the certificate directories that --certs names.
//
// A CA directory contains a certificate authority's key and a copy of each
// certificate that it has issued. A bundle is the directory of one broker or
// client: its certificate and key, the CA certificates to trust, and optionally
// a certificate revocation list (CRL) and a rights file. Rights are the role,
// event type patterns, filter and limits of one identity. They are embedded in
// its certificate, and a broker's rights file can override them.
//
// Invariant: a certificate is verified by its issuer, its common name and its
// rights, never by the network address of the connection.
package pki

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
)

// Names of the files in a bundle.
const (
	CAFile        = "ca.pem"      // trusted CA certificates
	CertFile      = "cert.pem"    // the subject's certificate, then any intermediates
	KeyFile       = "key.pem"     // the subject's private key
	CRLFile       = "crl.pem"     // optional: CRLs
	RightsFile    = "rights.yaml" // optional: rights by common name
	GossipKeyFile = "gossip.key"  // brokers only: 32 bytes in base64
)

const gossipKeyBytes = 32

// Credentials is a bundle loaded into memory.
type Credentials struct {
	Certificate tls.Certificate
	TrustStore  *TrustStore
}

// LoadCredentials loads the bundle in dir. It does not verify the bundle's own certificate.
func LoadCredentials(dir string) (*Credentials, error) {
	trustStore, err := loadTrustStore(dir)
	if err != nil {
		return nil, err
	}
	chainPEM, err := readRequiredFile(dir, CertFile)
	if err != nil {
		return nil, err
	}
	keyPEM, err := readSecretFile(dir, KeyFile)
	if err != nil {
		return nil, err
	}
	keyPair, err := tls.X509KeyPair(chainPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s and %s in %s are not a certificate and its key: %w", CertFile, KeyFile, dir, err)
	}
	return &Credentials{Certificate: keyPair, TrustStore: trustStore}, nil
}

// ReadGossipKey reads the cluster's gossip encryption key from dir, which is a
// broker's bundle or a CA directory.
func ReadGossipKey(dir string) ([]byte, error) {
	encoded, err := readSecretFile(dir, GossipKeyFile)
	if err != nil {
		return nil, err
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(string(encoded)))
	if err != nil || len(key) != gossipKeyBytes {
		return nil, fmt.Errorf("%s is not a gossip key; it must contain %d bytes in base64, the same at every broker",
			filepath.Join(dir, GossipKeyFile), gossipKeyBytes)
	}
	return key, nil
}
