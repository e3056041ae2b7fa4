package tak

import (
	"archive/zip"
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/xml"
	"io/fs"
	"path"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

var allCoTRights = pki.Rights{Publish: []string{cotPattern}, Subscribe: []string{cotPattern}}

func startTLSGateway(t *testing.T) (*pkitest.CA, *Gateway) {
	ca := pkitest.New(t)
	return ca, startGateway(t, brokertest.Start(t, func(c *broker.Config) { c.Name, c.Certs = "b0", ca.IssueBroker("b0") }), Config{})
}

func TestRightsAreEnforced(t *testing.T) {
	ca, g := startTLSGateway(t)
	unrestricted := dialTLS(t, g, ca.IssueClient("full", allCoTRights))
	restrictedRights := pki.Rights{Publish: []string{"cot.a.f.>", "cot.t.>"}, Subscribe: []string{"cot.a.>", "cot.t.>"}, Filter: "lat > 40"}
	restricted := dialTLS(t, g, ca.IssueClient("narrow", restrictedRights))
	sensor := dialTLS(t, g, ca.IssueClient("sensor", pki.Rights{Publish: allCoTRights.Publish}))

	sensor.sendMessages(testEvent{uid: "south", point: `lat="10" lon="10"`}, testEvent{uid: "spot", eventType: "b-m-p-s-m"}, testEvent{uid: "north"})
	unrestricted.expectUIDs("south", "spot", "north")
	restricted.expectUIDs("north")

	restricted.sendMessages(testEvent{uid: "alert", eventType: "b-a-o-tbl"}, newDeleteMessage("north", "none"), newPositionReport("N", "narrow"))
	unrestricted.expectUIDs("N")
	allowed := newAddressedMessage("allowed", `uid="N"`)
	allowed.eventType = "a-u-G"
	unrestricted.sendMessages(newAddressedMessage("chat", `uid="N"`), allowed)
	restricted.expectUIDs("allowed")

	lateDevice := dialTLS(t, g, ca.IssueClient("late", restrictedRights))
	lateDevice.expectUIDs("north", "N")
	unrestricted.expectNoOtherMessages(restricted, lateDevice)
	sensor.waitForPong()
	if len(sensor.buffered) > 0 || len(g.feeds) != 3 {
		t.Errorf("%d feeds and %d events at the publish-only device, expected 3 and 0", len(g.feeds), len(sensor.buffered))
	}
}

func TestSharedFeedIsIndependentOfFirstDeviceIdentity(t *testing.T) {
	ca, g := startTLSGateway(t)
	first := dialTLS(t, g, ca.IssueClient("first", allCoTRights))
	second, third := dialTLS(t, g, ca.IssueClient("second", allCoTRights)), dialTLS(t, g, ca.IssueClient("third", allCoTRights))
	first.sendMessages(newPositionReport("F", "second"))
	second.expectUIDs("F")
	third.expectUIDs("F")
	second.sendMessages(newPositionReport("S", "first")) // a callsign is not an identity
	first.expectUIDs("S")
	third.expectUIDs("S")
	private := must.Get(cotxml.Parse([]byte(testEvent{uid: "private"}.String()))).ToEvent()
	private.Header = event.Header{To: []string{"first"}, Payload: private.Payload}
	publish(t, g.broker, private)
	first.expectUIDs("private")
	third.expectNoOtherMessages(second, first)

	must.Get(g.broker.Auth().UpdateCRL(ca.RevokeAndGetCRL("first")))
	first.expectDisconnect()
	third.sendMessages(testEvent{uid: "after"})
	second.expectUIDs("after")
}

func TestUntrustedCertificatesAreRejected(t *testing.T) {
	ca, g := startTLSGateway(t)
	member := dialTLS(t, g, ca.IssueClient("member", allCoTRights))
	foreignCertificate := must.Get(pki.LoadCredentials(pkitest.New(t).IssueAdmin("stranger"))).Certificate
	for _, certificate := range []*tls.Certificate{{}, &foreignCertificate} {
		config := must.Get(pki.LoadClientTLSConfig(ca.IssueAdmin("trusting")))
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
		conn := must.Get(tls.Dial("tcp", g.Addr(), config)) // in TLS 1.3 the rejection arrives after the handshake
		_, _ = conn.Write([]byte(testEvent{uid: "intruder"}.String()))
		(&testDevice{t: t, Conn: conn, input: bufio.NewReader(conn)}).expectDisconnect()
		_ = conn.Close()
	}
	dialTLS(t, g, ca.IssueClient("other", allCoTRights)).expectNoOtherMessages(member)
}

func TestImportPackageIsSufficientToConnect(t *testing.T) {
	ca, g := startTLSGateway(t)
	bundle := must.Get(ca.Issue(pki.Request{Name: "phone", Rights: allCoTRights, RSA: true}))
	data := must.Get(BuildImportPackage(bundle, g.Addr()))
	archive := must.Get(zip.NewReader(bytes.NewReader(data), int64(len(data))))
	readFile := func(name string) []byte { return must.Get(fs.ReadFile(archive, name)) }
	var document struct {
		Contents []struct {
			Entry string `xml:"zipEntry,attr"`
		} `xml:"Contents>Content"`
		Entries []struct {
			Key   string `xml:"key,attr"`
			Value string `xml:",chardata"`
		} `xml:"preference>entry"`
	}
	must.Get(0, xml.Unmarshal(readFile("MANIFEST/manifest.xml"), &document))
	must.Get(0, xml.Unmarshal(readFile(document.Contents[0].Entry), &document))
	settings := map[string]string{}
	for _, e := range document.Entries {
		settings[e.Key] = e.Value
	}
	if settings["connectString0"] != g.Addr()+":ssl" || len(document.Contents) != len(archive.File)-1 {
		t.Fatalf("unexpected manifest or preferences: %v", document)
	}
	key, certificate, _, err := pkcs12.DecodeChain(readFile(path.Base(settings["certificateLocation"])), settings["clientPassword"])
	roots := must.Get(x509.NewCertPool(), err)
	roots.AddCert(must.Get(pkcs12.DecodeTrustStore(readFile(path.Base(settings["caLocation"])), settings["caPassword"]))[0])
	newTestDevice(t, must.Get(tls.Dial("tcp", g.Addr(), &tls.Config{RootCAs: roots, ServerName: pki.ServerName, MaxVersion: tls.VersionTLS12,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate.Raw}, PrivateKey: key}}})))

	for _, server := range []string{"host", ":8089", "0.0.0.0:8089", "[::1]:8089", "host:0"} {
		if ValidateServerAddress(server) == nil {
			t.Errorf("invalid server address %s was accepted", server)
		}
	}
}
