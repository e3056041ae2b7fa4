package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
)

// verifiedCRL is a CRL whose signature by issuer has been checked. It stays in
// effect after its NextUpdate time, because a site may be partitioned for longer
// than any update interval.
type verifiedCRL struct {
	issuer         *x509.Certificate
	list           *x509.RevocationList
	revokedSerials map[string]bool // serial numbers in decimal
}

var oidDeltaCRLIndicator = asn1.ObjectIdentifier{2, 5, 29, 27}

func (s *TrustStore) isRevoked(cert *x509.Certificate) bool {
	return slices.ContainsFunc(s.crls, func(crl verifiedCRL) bool {
		return bytes.Equal(crl.issuer.RawSubject, cert.RawIssuer) && crl.revokedSerials[cert.SerialNumber.String()] &&
			cert.CheckSignatureFrom(crl.issuer) == nil
	})
}

// CRL returns the store's CRLs as concatenated DER, or nil if it has none.
func (s *TrustStore) CRL() (der []byte) {
	for _, crl := range s.crls {
		der = append(der, crl.list.Raw...)
	}
	return der
}

// WithCRL returns a store that has, for each CA, the newer of its CRL in s and
// its CRL in data, which is PEM or DER. It returns s itself if data has no newer CRL.
func (s *TrustStore) WithCRL(data []byte) (*TrustStore, error) {
	candidates, err := s.parseCRLs(data)
	if err != nil {
		return nil, err
	}
	for _, candidate := range candidates {
		s = s.withCRLIfNewer(candidate)
	}
	return s, nil
}

// WithCRLsFrom returns a store that also has each CRL of previous that is newer
// than the one in s and whose CA s still trusts.
func (s *TrustStore) WithCRLsFrom(previous *TrustStore) *TrustStore {
	for _, crl := range previous.crls {
		if candidate, err := s.parseCRL(crl.list.Raw); err == nil {
			s = s.withCRLIfNewer(candidate)
		}
	}
	return s
}

// CoversCRL reports whether data contains valid CRLs and s revokes every certificate that they revoke.
func (s *TrustStore) CoversCRL(data []byte) bool {
	candidates, err := s.parseCRLs(data)
	if err != nil {
		return false
	}
	for _, candidate := range candidates {
		for serial := range candidate.revokedSerials {
			revokesSerial := func(crl verifiedCRL) bool { return crl.revokedSerials[serial] && crl.issuer.Equal(candidate.issuer) }
			if !slices.ContainsFunc(s.crls, revokesSerial) {
				return false
			}
		}
	}
	return true
}

// withCRLIfNewer returns a copy of s in which candidate is its issuer's CRL, or
// s itself if the issuer's current CRL is at least as new.
func (s *TrustStore) withCRLIfNewer(candidate verifiedCRL) *TrustStore {
	updated := *s
	updated.crls = []verifiedCRL{candidate}
	for _, current := range s.crls {
		if !current.issuer.Equal(candidate.issuer) {
			updated.crls = append(updated.crls, current)
		} else if !isNewerCRL(candidate.list, current.list) {
			return s
		}
	}
	// Sorting makes CRL return identical bytes on brokers that have the same CRLs.
	slices.SortFunc(updated.crls, func(a, b verifiedCRL) int { return bytes.Compare(a.issuer.Raw, b.issuer.Raw) })
	return &updated
}

// parseCRLs parses and verifies the CRLs in data, which is PEM or DER and must contain at least one.
func (s *TrustStore) parseCRLs(data []byte) ([]verifiedCRL, error) {
	encodedCRLs, err := splitCRLs(data)
	if err != nil {
		return nil, err
	}
	if len(encodedCRLs) == 0 {
		return nil, errors.New("the revocation list is empty; supply one in PEM or DER")
	}
	crls := make([]verifiedCRL, len(encodedCRLs))
	for i, der := range encodedCRLs {
		if crls[i], err = s.parseCRL(der); err != nil {
			return nil, err
		}
	}
	return crls, nil
}

// parseCRL parses one full CRL and checks that a CA in s signed it.
func (s *TrustStore) parseCRL(der []byte) (verifiedCRL, error) {
	list, err := x509.ParseRevocationList(der)
	if err != nil {
		return verifiedCRL{}, fmt.Errorf("the data is not a version 2 revocation list: %w", err)
	}
	for _, extension := range list.Extensions {
		if extension.Id.Equal(oidDeltaCRLIndicator) {
			return verifiedCRL{}, errors.New("the revocation list is a delta CRL; supply a full one")
		}
	}
	issuerIndex := slices.IndexFunc(s.caCerts, func(ca *x509.Certificate) bool { return list.CheckSignatureFrom(ca) == nil })
	if issuerIndex < 0 {
		return verifiedCRL{}, fmt.Errorf("foreign revocation list: its issuer %q is not in %s", list.Issuer.CommonName, CAFile)
	}
	return verifiedCRL{issuer: s.caCerts[issuerIndex], list: list, revokedSerials: collectRevokedSerials(list)}, nil
}

// splitCRLs returns a DER copy of each CRL in data, which is PEM or concatenated DER.
func splitCRLs(data []byte) (encodedCRLs [][]byte, err error) {
	if der := decodePEM(data, pemCRL); der != nil {
		data = der
	}
	for len(data) > 0 {
		var element asn1.RawValue
		if data, err = asn1.Unmarshal(data, &element); err != nil {
			return nil, errors.New("the data is not a revocation list in PEM or DER")
		}
		encodedCRLs = append(encodedCRLs, bytes.Clone(element.FullBytes))
	}
	return encodedCRLs, nil
}

func collectRevokedSerials(list *x509.RevocationList) map[string]bool {
	serials := map[string]bool{}
	for _, entry := range list.RevokedCertificateEntries {
		serials[entry.SerialNumber.String()] = true
	}
	return serials
}

// isNewerCRL reports whether a supersedes b: by CRL number, or by ThisUpdate if
// the numbers are equal or either is missing.
func isNewerCRL(a, b *x509.RevocationList) bool {
	if a.Number != nil && b.Number != nil && a.Number.Cmp(b.Number) != 0 {
		return a.Number.Cmp(b.Number) > 0
	}
	return a.ThisUpdate.After(b.ThisUpdate)
}
