package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Revoke adds to the CA's CRL every certificate whose common name or hexadecimal
// serial number is nameOrSerial, and returns the CRL in DER. It is idempotent.
func (ca *CA) Revoke(nameOrSerial string) ([]byte, error) {
	unlock, err := ca.lockCRL()
	if err != nil {
		return nil, err
	}
	defer unlock()

	issued, err := ca.ListCertificates()
	if err != nil {
		return nil, err
	}
	crl, err := ca.readCRL()
	if err != nil {
		return nil, err
	}
	entries, found := crl.RevokedCertificateEntries, false
	for _, cert := range issued {
		if cert.Name != nameOrSerial && !strings.EqualFold(cert.Serial.Text(16), nameOrSerial) {
			continue
		}
		found = true
		if !cert.IsRevoked {
			entries = append(entries, x509.RevocationListEntry{SerialNumber: cert.Serial, RevocationTime: time.Now()})
		}
	}
	if !found {
		return nil, fmt.Errorf("no certificate was issued to %q; see `broker certs list`", nameOrSerial)
	}
	if len(entries) > len(crl.RevokedCertificateEntries) {
		return ca.writeNextCRL(crl.Number, entries)
	}
	return crl.Raw, nil
}

// MergeCRL merges brokerCRLs, the CRLs in effect at a broker, into the CA's CRL.
// It returns in DER a CRL that the broker will accept and that has the entries of
// both. Without this, a CA directory restored from a backup would write CRLs that
// brokers ignore as stale, or that undo later revocations.
func (ca *CA) MergeCRL(brokerCRLs []byte) ([]byte, error) {
	unlock, err := ca.lockCRL()
	if err != nil {
		return nil, err
	}
	defer unlock()

	local, err := ca.readCRL()
	if err != nil {
		return nil, err
	}
	encodedCRLs, err := splitCRLs(brokerCRLs)
	if err != nil {
		return nil, err
	}
	for _, der := range encodedCRLs {
		remote, err := x509.ParseRevocationList(der)
		if err != nil || remote.CheckSignatureFrom(ca.Certificate) != nil || remote.Number == nil || bytes.Equal(der, local.Raw) {
			continue // issued by another CA, or identical to the local CRL
		}
		localSerials := collectRevokedSerials(local)
		missingEntries := slices.DeleteFunc(remote.RevokedCertificateEntries, func(entry x509.RevocationListEntry) bool {
			return localSerials[entry.SerialNumber.String()]
		})
		if len(missingEntries) > 0 || !isNewerCRL(local, remote) {
			highestNumber := slices.MaxFunc([]*big.Int{local.Number, remote.Number}, (*big.Int).Cmp)
			return ca.writeNextCRL(highestNumber, append(local.RevokedCertificateEntries, missingEntries...))
		}
	}
	return local.Raw, nil
}

// lockCRL takes a lock across processes, so that concurrent revocations cannot
// overwrite each other's entries. It fails instead of waiting.
func (ca *CA) lockCRL() (unlock func(), err error) {
	lockPath := filepath.Join(ca.dir, crlLockDir)
	if err := os.Mkdir(lockPath, 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("another revocation is in progress; try again, or remove %s if none is", lockPath)
	} else if err != nil {
		return nil, err
	}
	return func() { _ = os.Remove(lockPath) }, nil
}

// writeNextCRL writes a CRL numbered previousNumber+1 and returns it in DER.
func (ca *CA) writeNextCRL(previousNumber *big.Int, entries []x509.RevocationListEntry) ([]byte, error) {
	if err := ca.writeCRL(new(big.Int).Add(previousNumber, big.NewInt(1)), entries); err != nil {
		return nil, err
	}
	crl, err := ca.readCRL()
	if err != nil {
		return nil, err
	}
	return crl.Raw, nil
}

func (ca *CA) readCRL() (*x509.RevocationList, error) {
	data, err := readRequiredFile(ca.dir, CRLFile)
	if err != nil {
		return nil, err
	}
	crl, err := x509.ParseRevocationList(decodePEM(data, pemCRL))
	if err != nil || crl.Number == nil {
		return nil, fmt.Errorf("%s in %s is not a revocation list with a CRL number; restore it from a backup", CRLFile, ca.dir)
	}
	return crl, nil
}

func (ca *CA) writeCRL(crlNumber *big.Int, entries []x509.RevocationListEntry) error {
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: crlNumber, RevokedCertificateEntries: entries, ThisUpdate: time.Now(), NextUpdate: ca.Certificate.NotAfter,
	}, ca.Certificate, ca.key)
	if err != nil {
		return err
	}
	return WriteFile(filepath.Join(ca.dir, CRLFile), encodePEM(pemCRL, der))
}
