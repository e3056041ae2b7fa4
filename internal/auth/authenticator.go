// Package auth authenticates the clients and peers of a broker by their TLS
// certificates, and enforces their rights and limits.
//
// A bundle is the certificate directory that --certs names. Rights are the role,
// event type patterns, filter and limits of an identity. A CRL is a certificate
// revocation list. Package pki defines their formats. A status error is an error
// from google.golang.org/grpc/status.
//
// Invariant: an identity is accepted only while it is valid under the newest CA
// certificates, rights file and CRLs that the broker has.
//
// A nil [*Authenticator] stands for a broker without certificates, and a nil
// [*Identity] has every right.
package auth

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// expiryWarningPeriod is how long before its own certificate expires a broker starts to log warnings.
const expiryWarningPeriod = 30 * 24 * time.Hour

// Authenticator presents one broker's certificate and verifies those of its clients and peers.
type Authenticator struct {
	bundleDir  string
	brokerName string
	gossipKey  []byte
	logger     *slog.Logger
	crlChanged chan struct{}
	snapshot   atomic.Pointer[snapshot]
	// usageByName maps a common name to its *usage. Only verified names are added,
	// so its size is bounded by the number of certificates issued.
	usageByName  sync.Map
	rejectionLog rejectionLog

	mu      sync.Mutex // serializes updates of snapshot, and guards crlPath
	crlPath string     // the file that persists the newest CRLs, or ""
}

// snapshot is an immutable version of the broker's credentials.
type snapshot struct {
	pki.Credentials
	ctx    context.Context // canceled when a newer snapshot replaces this one
	cancel context.CancelFunc
}

// Load reads the broker's bundle in bundleDir. A nil logger discards all output.
func Load(bundleDir string, logger *slog.Logger) (*Authenticator, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	a := &Authenticator{bundleDir: bundleDir, logger: logger, crlChanged: make(chan struct{}, 1)}
	credentials, err := a.readBundle()
	if err != nil {
		return nil, err
	}
	if a.brokerName, err = a.verifyOwnCertificate(credentials); err != nil {
		return nil, err
	}
	if a.gossipKey, err = pki.ReadGossipKey(bundleDir); err != nil {
		return nil, err
	}
	a.installCredentials(*credentials)
	return a, nil
}

// Reload rereads the bundle. After an error the previous credentials stay in
// effect. A CRL is never replaced by an older one.
func (a *Authenticator) Reload() error {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	credentials, err := a.readBundle()
	if err != nil {
		return err
	}
	bundleCRL := credentials.TrustStore.CRL()
	credentials.TrustStore = credentials.TrustStore.WithCRLsFrom(a.snapshot.Load().TrustStore)
	if _, err := a.verifyOwnCertificate(credentials); err != nil {
		return err
	}
	if key, err := pki.ReadGossipKey(a.bundleDir); err != nil || !bytes.Equal(key, a.gossipKey) {
		a.logger.Warn("the gossip key has changed; restart the broker to use the new key")
	}
	a.installCredentials(*credentials)
	a.warnIfCRLIgnored(bundleCRL)
	return nil
}

// readBundle loads the bundle and validates the patterns and filters in its rights file.
func (a *Authenticator) readBundle() (*pki.Credentials, error) {
	credentials, err := pki.LoadCredentials(a.bundleDir)
	if err != nil {
		return nil, err
	}
	for name, rights := range credentials.TrustStore.Policy.Identities {
		if err := ValidateRights(rights); err != nil {
			return nil, fmt.Errorf("reading %s: %q: %w", filepath.Join(a.bundleDir, pki.RightsFile), name, err)
		}
	}
	return credentials, nil
}

// verifyOwnCertificate verifies the broker's certificate in credentials as its
// peers will, and returns its common name. After Load, that name must not change.
func (a *Authenticator) verifyOwnCertificate(credentials *pki.Credentials) (string, error) {
	chain, err := x509.ParseCertificates(bytes.Join(credentials.Certificate.Certificate, nil))
	var subject pki.Subject
	for _, keyUsage := range []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth} {
		if err == nil {
			subject, err = credentials.TrustStore.Verify(chain, keyUsage)
		}
		if err == nil {
			err = subject.CheckBroker(a.brokerName)
		}
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", filepath.Join(a.bundleDir, pki.CertFile), err)
	}
	if time.Until(subject.Expires) < expiryWarningPeriod {
		a.logger.Warn("this broker's certificate expires soon; issue a new one and send SIGHUP", "expires", subject.Expires)
	}
	return subject.Name, nil
}

// installCredentials makes credentials the current snapshot, which causes every
// watched identity to be verified again. The caller holds a.mu, or is Load.
func (a *Authenticator) installCredentials(credentials pki.Credentials) {
	next := &snapshot{Credentials: credentials}
	next.ctx, next.cancel = context.WithCancel(context.Background())
	previous := a.snapshot.Swap(next)
	if previous == nil {
		return
	}
	previous.cancel()
	if !bytes.Equal(previous.TrustStore.CRL(), next.TrustStore.CRL()) {
		a.logger.Info("applied a newer revocation list")
		if err := a.saveCRL(); err != nil {
			a.logger.Error("cannot save the revocation list, so it will be lost on restart", "error", err)
		}
		select {
		case a.crlChanged <- struct{}{}:
		default:
		}
	}
}

// Name returns the common name in the broker's certificate.
func (a *Authenticator) Name() string {
	if a == nil {
		return ""
	}
	return a.brokerName
}

// GossipKey returns the key that encrypts gossip.
func (a *Authenticator) GossipKey() []byte {
	if a == nil {
		return nil
	}
	return a.gossipKey
}
