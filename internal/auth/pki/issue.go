package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"software.sslmate.com/src/go-pkcs12"
)

const (
	// DefaultLifetime is the validity period of a certificate whose [Request] has no Expires.
	DefaultLifetime = 2 * 365 * 24 * time.Hour
	// ServerName is a DNS name in every broker's certificate, for clients that always verify a host name.
	ServerName = "fieldcast"
	// BrowserFile is the PKCS #12 file that [Bundle.WriteBrowserFiles] adds to a bundle.
	BrowserFile = "browser.p12"
	// PasswordFile contains the password of BrowserFile.
	PasswordFile = "browser.password"

	maxCommonNameLength = 64 // from RFC 5280
)

var hostNameRegexp = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// Request describes a certificate to issue.
type Request struct {
	Name    string // the common name
	Rights  Rights
	Hosts   []string  // a broker's additional DNS names and IP addresses, for clients that verify them
	Expires time.Time // zero means DefaultLifetime from now
	RSA     bool      // generate a 2048-bit RSA key, for devices that cannot use ECDSA P-256
}

// Bundle is a newly issued certificate with its private key.
type Bundle struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
	CA          *CA
	role        Role
}

// Issue generates a key and a certificate, and stores a copy of the certificate in the CA directory.
func (ca *CA) Issue(request Request) (*Bundle, error) {
	bundle, err := ca.generateBundle(request)
	if err != nil {
		return nil, err
	}
	return bundle, writeFiles(filepath.Join(ca.dir, issuedDir), map[string][]byte{
		bundle.Certificate.SerialNumber.Text(16) + ".pem": encodePEM(pemCertificate, bundle.Certificate.Raw),
	})
}

// NewOperatorTLSConfig returns a TLS configuration with which the CA's operator
// dials a broker. It presents a short-lived certificate that has no rights and is never stored.
func (ca *CA) NewOperatorTLSConfig() (*tls.Config, error) {
	trustStore, err := loadTrustStore(ca.dir)
	if err != nil {
		return nil, err
	}
	bundle, err := ca.generateBundle(Request{Name: ca.Certificate.Subject.CommonName + " operator", Expires: time.Now().Add(clockSkewAllowance)})
	if err != nil {
		return nil, err
	}
	return trustStore.newClientConfig(&tls.Certificate{Certificate: [][]byte{bundle.Certificate.Raw}, PrivateKey: bundle.Key}), nil
}

// generateBundle generates a key and a certificate in memory. The certificate expires no later than the CA's.
func (ca *CA) generateBundle(request Request) (*Bundle, error) {
	template, err := request.buildTemplate()
	if err != nil {
		return nil, err
	}
	if template.NotAfter.After(ca.Certificate.NotAfter) {
		template.NotAfter = ca.Certificate.NotAfter
	}
	bundle := &Bundle{CA: ca, role: request.Rights.Role}
	if request.RSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
		bundle.Key, err = rsa.GenerateKey(rand.Reader, 2048)
	} else {
		bundle.Key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return nil, err
	}
	bundle.Certificate, err = ca.signCertificate(template, bundle.Key.Public())
	return bundle, err
}

func (r Request) validate() error {
	isUnprintable := func(c rune) bool { return !unicode.IsPrint(c) || c == utf8.RuneError }
	switch uriBytes := len(r.Rights.encodeURI().String()); {
	case r.Name == "" || utf8.RuneCountInString(r.Name) > maxCommonNameLength ||
		r.Name != strings.TrimSpace(r.Name) || strings.ContainsFunc(r.Name, isUnprintable):
		return fmt.Errorf("%q is not a valid name; use 1 to %d printable characters", r.Name, maxCommonNameLength)
	case r.Rights.Role == RoleBroker && !hostNameRegexp.MatchString(r.Name):
		return fmt.Errorf("%q is not a valid broker name; use letters, digits, '-', '_' and '.'", r.Name)
	case r.Rights.Role != RoleBroker && len(r.Hosts) > 0:
		return fmt.Errorf("only a broker's certificate can list hosts; give %q the role broker, or remove its hosts", r.Name)
	case uriBytes > maxRightsURIBytes:
		return fmt.Errorf("the encoded rights are %d bytes, which exceeds a certificate's limit of %d; put them in the brokers' %s", uriBytes, maxRightsURIBytes, RightsFile)
	}
	return r.Rights.validate()
}

// buildTemplate validates r and returns the unsigned certificate that it describes.
func (r Request) buildTemplate() (*x509.Certificate, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	if r.Expires.IsZero() {
		r.Expires = time.Now().Add(DefaultLifetime)
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: r.Name},
		NotBefore:             time.Now().Add(-clockSkewAllowance),
		NotAfter:              r.Expires,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
		URIs:                  []*url.URL{r.Rights.encodeURI()},
	}
	if r.Rights.Role != RoleBroker {
		return template, nil
	}
	template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	for _, host := range slices.Concat([]string{r.Name, ServerName, "localhost", "127.0.0.1", "::1"}, r.Hosts) {
		switch ip := net.ParseIP(host); {
		case ip != nil:
			template.IPAddresses = append(template.IPAddresses, ip)
		case hostNameRegexp.MatchString(host):
			template.DNSNames = append(template.DNSNames, host)
		default:
			return nil, fmt.Errorf("%q is not a host name or an IP address; omit any port", host)
		}
	}
	return template, nil
}

// Write stores the bundle in dir, for use with --certs. It replaces any bundle already there.
func (b *Bundle) Write(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, caKeyFile)); err == nil {
		return fmt.Errorf("%s contains a CA's private key; write the bundle to a separate directory", dir)
	}
	keyPEM, err := encodePrivateKey(b.Key)
	if err != nil {
		return err
	}
	files := map[string][]byte{KeyFile: keyPEM, CertFile: encodePEM(pemCertificate, b.Certificate.Raw)}
	copiedFromCA := []string{CAFile, CRLFile}
	if b.role == RoleBroker {
		copiedFromCA = append(copiedFromCA, GossipKeyFile)
	}
	for _, name := range copiedFromCA {
		if files[name], err = readRequiredFile(b.CA.dir, name); err != nil {
			return err
		}
	}
	return writeFiles(dir, files)
}

// WriteBrowserFiles writes to dir a PKCS #12 file for a browser to import, and its random password.
func (b *Bundle) WriteBrowserFiles(dir string) error {
	password := rand.Text()
	p12, err := pkcs12.Modern2023.Encode(b.Key, b.Certificate, []*x509.Certificate{b.CA.Certificate}, password)
	if err != nil {
		return err
	}
	return writeFiles(dir, map[string][]byte{BrowserFile: p12, PasswordFile: []byte(password + "\n")})
}
