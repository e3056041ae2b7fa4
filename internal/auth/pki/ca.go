package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"time"
)

// Entries of a CA directory, in addition to [CAFile], [CRLFile] and [GossipKeyFile].
const (
	caKeyFile  = "ca-key.pem"
	issuedDir  = "issued"        // a copy of each certificate, so that it can be revoked by name
	crlLockDir = "revoking.lock" // exists while the CRL is being updated
)

const (
	caLifetime = 20 * 365 * 24 * time.Hour
	// clockSkewAllowance is subtracted from NotBefore, so that a new certificate is valid on a device whose clock is behind.
	clockSkewAllowance = 48 * time.Hour
)

// CA is a certificate authority stored in a directory.
type CA struct {
	Certificate *x509.Certificate
	dir         string
	key         crypto.Signer
}

// InitCA creates a CA, its empty CRL and a gossip key in dir, which must be empty or not exist.
func InitCA(dir string) (*CA, error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty; create the CA in a new or empty directory", dir)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// The random suffix distinguishes the CAs of different clusters in error messages and browsers.
		Subject:               pkix.Name{CommonName: "Fieldcast CA " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-clockSkewAllowance),
		NotAfter:              time.Now().Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}
	ca := &CA{Certificate: template, dir: dir, key: key} // self-signed: the template is its own parent
	if ca.Certificate, err = ca.signCertificate(template, key.Public()); err != nil {
		return nil, err
	}
	keyPEM, err := encodePrivateKey(key)
	if err != nil {
		return nil, err
	}
	gossipKey := make([]byte, gossipKeyBytes)
	_, _ = rand.Read(gossipKey) // never fails
	err = writeFiles(dir, map[string][]byte{
		CAFile:        encodePEM(pemCertificate, ca.Certificate.Raw),
		caKeyFile:     keyPEM,
		GossipKeyFile: []byte(base64.StdEncoding.EncodeToString(gossipKey) + "\n"),
	})
	if err != nil {
		return nil, err
	}
	return ca, ca.writeCRL(big.NewInt(1), nil)
}

// OpenCA loads the CA in dir.
func OpenCA(dir string) (*CA, error) {
	keyPEM, err := readSecretFile(dir, caKeyFile)
	if err != nil {
		return nil, err
	}
	certPEM, err := readRequiredFile(dir, CAFile)
	if err != nil {
		return nil, err
	}
	keyPair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s and %s in %s are not a certificate and its key: %w", CAFile, caKeyFile, dir, err)
	}
	return &CA{Certificate: keyPair.Leaf, dir: dir, key: keyPair.PrivateKey.(crypto.Signer)}, nil
}

func (ca *CA) signCertificate(template *x509.Certificate, publicKey crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Certificate, publicKey, ca.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// IssuedCertificate describes a certificate that a CA has issued.
type IssuedCertificate struct {
	Subject
	Serial    *big.Int
	IsRevoked bool
}

// ListCertificates returns the certificates that the CA has issued, sorted by hexadecimal serial number.
func (ca *CA) ListCertificates() ([]IssuedCertificate, error) {
	trustStore, err := loadTrustStore(ca.dir)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(ca.dir, issuedDir)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var issued []IssuedCertificate
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".pem" {
			continue
		}
		chain, err := readCertificates(dir, entry.Name())
		if err != nil {
			return nil, err
		}
		cert := chain[0]
		rights, _ := extractRights(cert) // a certificate with invalid rights must still be listed and revocable
		issued = append(issued, IssuedCertificate{
			Name: cert.Subject.CommonName, Rights: rights, Expires: cert.NotAfter,
			Serial:    cert.SerialNumber,
			IsRevoked: trustStore.isRevoked(cert),
		})
	}
	return issued, nil
}
