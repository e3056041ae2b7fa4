package pki

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// externalCAScript uses OpenSSL to create an organization's own CA: a root, an intermediate,
// a CRL and leaf certificates, of which only radar has embedded rights.
const externalCAScript = `
key_options="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -config /dev/null"
ca_options="-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign,cRLSign"
openssl req -x509 $key_options $ca_options -subj /CN=root -keyout root.key -out root.pem
openssl req -x509 $key_options $ca_options -subj /CN=issuing -keyout issuing.key -out issuing.pem -CA root.pem -CAkey root.key
issue_leaf() { openssl req -x509 $key_options -subj "/CN=$1" -keyout "$1.key" -out "$1.pem" -CA issuing.pem -CAkey issuing.key -addext "subjectAltName=$2"; }
issue_leaf hq1 DNS:hq1.example
issue_leaf web DNS:web.example
issue_leaf radar 'URI:fieldcast:client?publish=track.air'
issue_leaf revoked DNS:revoked.example
cat root.pem issuing.pem > ca.pem
printf '[ca]\ndefault_ca=c\n[c]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=1\n' > ca.cnf
: > index; echo 01 > number
openssl ca -config ca.cnf -cert issuing.pem -keyfile issuing.key -revoke revoked.pem
openssl ca -config ca.cnf -cert issuing.pem -keyfile issuing.key -gencrl -out crl.pem
echo 'identities: {hq1: {role: broker}}' > rights.yaml
`

func TestExternalCA(t *testing.T) {
	if version, err := exec.Command("openssl", "version").Output(); err != nil || string(version) < "OpenSSL 3" {
		t.Skip("needs OpenSSL 3")
	}
	dir := t.TempDir()
	script := exec.Command("sh", "-ec", externalCAScript)
	script.Dir = dir
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	readChain := func(name string) []*x509.Certificate { return must.Get(readCertificates(dir, name+".pem")) }
	store := must.Get(loadTrustStore(dir))

	must.Succeed(t, must.Get(store.Verify(readChain("hq1"), x509.ExtKeyUsageServerAuth)).CheckBroker("hq1"))
	if rights := must.Get(store.Verify(readChain("radar"), x509.ExtKeyUsageClientAuth)).Rights; len(rights.Publish) != 1 || rights.Publish[0] != "track.air" {
		t.Errorf("rights of radar = %+v, expected to publish track.air", rights)
	}
	if rights := must.Get(store.Verify(readChain("web"), x509.ExtKeyUsageClientAuth)).Rights; rights.IsUnrestricted() || rights.Publish != nil || rights.Subscribe != nil {
		t.Errorf("rights of web = %+v, expected none", rights)
	}
	_, err := store.Verify(readChain("revoked"), x509.ExtKeyUsageClientAuth)
	must.FailWith(t, err, string(ReasonRevoked))

	verifyServer := func(host, certName string) error {
		return store.newClientConfig(nil).VerifyConnection(tls.ConnectionState{ServerName: host, PeerCertificates: readChain(certName)})
	}
	must.Succeed(t, verifyServer("", "hq1"))
	must.Succeed(t, os.Remove(filepath.Join(dir, RightsFile)))
	store = must.Get(loadTrustStore(dir))
	must.Succeed(t, verifyServer("hq1.example", "hq1"))
	must.FailWith(t, verifyServer("hq1.example", "web"), "not a broker's")
	must.FailWith(t, verifyServer("", "radar"), "not a broker's")
}
