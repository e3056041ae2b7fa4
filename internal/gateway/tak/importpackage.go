package tak

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"html"
	"net"
	"strconv"
	"strings"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

const preferencesFile = "config.pref"

// ValidateServerAddress returns an error unless server is a HOST:PORT address that a TAK client can dial.
func ValidateServerAddress(server string) error {
	host, port, _ := net.SplitHostPort(server)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" || strings.Contains(host, ":") || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("%q is not an address that a TAK client can dial; specify the gateway's host name or IPv4 address and its port, such as tak.example.org:8089", server)
	}
	return nil
}

// BuildImportPackage returns the zip file that a TAK client imports to configure its connection to the
// gateway at server. The file is a secret: it contains the private key of bundle and its password.
func BuildImportPackage(bundle *pki.Bundle, server string) ([]byte, error) {
	if err := ValidateServerAddress(server); err != nil {
		return nil, err
	}
	// Older Android and iOS read PKCS#12 only with 3DES.
	password, authorities := rand.Text(), []*x509.Certificate{bundle.CA.Certificate}
	identity, identityErr := pkcs12.LegacyDES.Encode(bundle.Key, bundle.Certificate, authorities, password)
	trustStore, trustErr := pkcs12.LegacyDES.EncodeTrustStore(authorities, password)
	if err := errors.Join(identityErr, trustErr); err != nil {
		return nil, err
	}
	// ATAK keeps every server's certificates in one directory, so the file names must be unique.
	uid := fmt.Sprintf("fieldcast-%x", bundle.Certificate.SerialNumber)
	identityFile, trustFile := uid+".p12", uid+"-truststore.p12"
	var (
		output  bytes.Buffer
		archive = zip.NewWriter(&output)
	)
	for _, file := range []struct {
		name string
		data []byte
	}{
		{"MANIFEST/manifest.xml", encodeManifest(uid, preferencesFile, identityFile, trustFile)},
		{preferencesFile, encodePreferences(server, identityFile, trustFile, password)},
		{identityFile, identity},
		{trustFile, trustStore},
	} {
		w, err := archive.Create(file.name)
		if err == nil {
			_, err = w.Write(file.data)
		}
		if err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return output.Bytes(), err
}

func encodeManifest(uid string, files ...string) []byte {
	b := []byte("<MissionPackageManifest version=\"2\">\n<Configuration>\n")
	for _, p := range [][2]string{{"uid", uid}, {"name", uid}, {"onReceiveDelete", "true"}} {
		b = fmt.Appendf(b, "<Parameter name=%q value=%q/>\n", p[0], p[1])
	}
	b = append(b, "</Configuration>\n<Contents>\n"...)
	for _, file := range files {
		b = fmt.Appendf(b, "<Content ignore=\"false\" zipEntry=%q/>\n", file)
	}
	return append(b, "</Contents>\n</MissionPackageManifest>\n"...)
}

func encodePreferences(server, identityFile, trustFile, password string) []byte {
	formatEntry := func(key, class, value string) string {
		return fmt.Sprintf("<entry key=%q class=\"class java.lang.%s\">%s</entry>\n", key, class, html.EscapeString(value))
	}
	formatGroup := func(name string, entries ...string) string {
		return fmt.Sprintf("<preference version=\"1\" name=%q>\n%s</preference>\n", name, strings.Join(entries, ""))
	}
	return []byte("<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n<preferences>\n" +
		formatGroup("cot_streams",
			formatEntry("count", "Integer", "1"), formatEntry("description0", "String", "Fieldcast "+server),
			formatEntry("enabled0", "Boolean", "true"), formatEntry("connectString0", "String", server+":ssl")) +
		formatGroup("com.atakmap.app_preferences",
			formatEntry("certificateLocation", "String", "cert/"+identityFile), formatEntry("clientPassword", "String", password),
			formatEntry("caLocation", "String", "cert/"+trustFile), formatEntry("caPassword", "String", password)) +
		"</preferences>\n")
}
