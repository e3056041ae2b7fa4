package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// PEM block types.
const (
	pemCertificate = "CERTIFICATE"
	pemCRL         = "X509 CRL"
	pemPrivateKey  = "PRIVATE KEY"
)

func readRequiredFile(dir, name string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing from %s; pass a directory that `broker certs` created, or add the file", name, dir)
	}
	return data, err
}

// readOptionalFile returns nil, nil if the file does not exist.
func readOptionalFile(dir, name string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// readSecretFile rejects a file that is world-readable or world-writable. Group
// access is allowed, because that is how services are usually given keys.
func readSecretFile(dir, name string) ([]byte, error) {
	const worldReadWrite = 0o006
	path := filepath.Join(dir, name)
	if info, err := os.Stat(path); err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&worldReadWrite != 0 {
		return nil, fmt.Errorf("%s has mode %o, which gives every user access; run chmod 600 on it", path, info.Mode().Perm())
	}
	return readRequiredFile(dir, name)
}

// readCertificates parses a PEM file, which must contain at least one certificate.
func readCertificates(dir, name string) ([]*x509.Certificate, error) {
	data, err := readRequiredFile(dir, name)
	if err != nil {
		return nil, err
	}
	certs, err := x509.ParseCertificates(decodePEM(data, pemCertificate))
	if err == nil && len(certs) == 0 {
		err = errors.New("the file contains no PEM certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", filepath.Join(dir, name), err)
	}
	return certs, nil
}

// decodePEM concatenates the contents of the blocks in data that have blockType.
func decodePEM(data []byte, blockType string) (der []byte) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == blockType {
			der = append(der, block.Bytes...)
		}
	}
	return der
}

func encodePEM(blockType string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
}

// encodePrivateKey returns key as PKCS #8 in PEM.
func encodePrivateKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return encodePEM(pemPrivateKey, der), err
}

// WriteFile atomically replaces the file at path with data, so a concurrent
// reader or a crash sees either the old contents or the new. The file has mode 600.
func WriteFile(path string, data []byte) error {
	tempFile, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	_, err = tempFile.Write(data)
	err = errors.Join(err, tempFile.Sync(), tempFile.Close())
	if err == nil {
		err = os.Rename(tempFile.Name(), path)
	}
	if err != nil {
		_ = os.Remove(tempFile.Name())
	}
	return err
}

// writeFiles creates dir if necessary and writes each file in it with [WriteFile].
func writeFiles(dir string, contentsByName map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, data := range contentsByName {
		if err := WriteFile(filepath.Join(dir, name), data); err != nil {
			return err
		}
	}
	return nil
}
