package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// savedCRLFile is the file in the broker's data directory that persists the newest CRLs.
const savedCRLFile = "crl.der"

// ErrStaleCRL describes a CRL that is older than the one in effect but has entries that the newer one lacks.
var ErrStaleCRL = errors.New("the revocation list is older than the one in effect, so its additional entries are not revoked; " +
	"run `broker certs revoke` with --broker, which merges the two, or have the CA issue a newer list")

// PersistCRL applies the CRLs saved in dataDir, the broker's data directory, and saves
// newer ones there from now on. The bundle can therefore be read-only.
func (a *Authenticator) PersistCRL(dataDir string) error {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.crlPath = filepath.Join(dataDir, savedCRLFile)
	savedCRL, err := os.ReadFile(a.crlPath)
	if errors.Is(err, fs.ErrNotExist) {
		return a.saveCRL()
	} else if err != nil {
		return err
	}
	current := a.snapshot.Load()
	trustStore, err := current.TrustStore.WithCRL(savedCRL)
	if err != nil {
		return fmt.Errorf("reading %s: %w; if the CA was replaced, remove that file", a.crlPath, err)
	}
	if trustStore != current.TrustStore {
		updated := pki.Credentials{Certificate: current.Certificate, TrustStore: trustStore}
		if _, err := a.verifyOwnCertificate(&updated); err != nil {
			return err
		}
		a.installCredentials(updated)
		a.warnIfCRLIgnored(current.TrustStore.CRL())
	}
	return a.saveCRL()
}

// saveCRL writes the current CRLs to a.crlPath, if that is set. The caller holds a.mu.
func (a *Authenticator) saveCRL() error {
	if der := a.CRL(); a.crlPath != "" && der != nil {
		return pki.WriteFile(a.crlPath, der)
	}
	return nil
}

// UpdateCRL applies each CRL in data, which is PEM or DER, that is newer than the
// current one from the same CA. It returns an error unless a trusted CA signed each.
func (a *Authenticator) UpdateCRL(data []byte) (updated bool, err error) {
	if a == nil || len(data) == 0 {
		return false, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	current := a.snapshot.Load()
	trustStore, err := current.TrustStore.WithCRL(data)
	if err != nil || trustStore == current.TrustStore {
		return false, err
	}
	a.installCredentials(pki.Credentials{Certificate: current.Certificate, TrustStore: trustStore})
	return true, nil
}

// CoversCRL reports whether this broker revokes every certificate that the CRLs in data revoke.
func (a *Authenticator) CoversCRL(data []byte) bool {
	return a.snapshot.Load().TrustStore.CoversCRL(data)
}

// warnIfCRLIgnored logs a warning if bundleCRL has entries that are not in effect.
func (a *Authenticator) warnIfCRLIgnored(bundleCRL []byte) {
	if len(bundleCRL) > 0 && !a.CoversCRL(bundleCRL) {
		a.logger.Warn("ignored a revocation list", "file", filepath.Join(a.bundleDir, pki.CRLFile), "error", ErrStaleCRL)
	}
}

// CRL returns the current CRLs as concatenated DER, for a peer to pass to [Authenticator.UpdateCRL].
func (a *Authenticator) CRL() []byte {
	if a == nil {
		return nil
	}
	return a.snapshot.Load().TrustStore.CRL()
}

// CRLChanged returns a channel that signals one receiver after the result of [Authenticator.CRL] has changed.
func (a *Authenticator) CRLChanged() <-chan struct{} {
	if a == nil {
		return nil
	}
	return a.crlChanged
}
