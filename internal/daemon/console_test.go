package daemon

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestConsoleUsesRightsOfHTTPClient(t *testing.T) {
	t.Parallel()
	ctx, ca, config := brokertest.NewContext(t), pkitest.New(t), newTestConfig(t)
	config.Broker.Certs, config.Overlays = ca.IssueBroker("b0"), []string{filepath.Join(t.TempDir(), "map.geojson")}
	if err := os.WriteFile(config.Overlays[0], []byte(`{"type":"Point","coordinates":[10,54]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	d := startDaemon(t, config)
	tlsConfig := must.Get(pki.LoadClientTLSConfig(ca.IssueClient("user", pki.Rights{Subscribe: []string{"open"}})))
	assertContains(t, "overlay", fetchResponse(d, tlsConfig, "GET /overlay.geojson"), "[[10,54]]")
	tlsConfig.NextProtos = nil
	socket, _, err := websocket.Dial(ctx, d.URL()+"/api", &websocket.DialOptions{HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig}}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	// readUntil concatenates messages from the socket until the result contains expected.
	readUntil := func(expected string) (received string, err error) {
		for err == nil && !strings.Contains(received, expected) {
			var data []byte
			_, data, err = socket.Read(ctx)
			received += string(data)
		}
		return received, err
	}
	callMethod := func(method, body string) string {
		_ = socket.Write(ctx, websocket.MessageText, must.Get(json.Marshal(map[string]any{"id": 1, "method": method, "body": jsontext.Value(body)})))
		return must.Get(readUntil(`"id":1`))
	}
	assertContains(t, "statistics", callMethod("Stats", `{}`), "PermissionDenied")
	assertContains(t, "forbidden type", callMethod("Subscribe", `{"pattern":"secret"}`), "PermissionDenied")
	assertContains(t, "all types", callMethod("Subscribe", `{"pattern":">"}`), `"broker":"b0"`)
	if err := brokertest.NewLocalClient(t, d.Broker()).Publish(ctx, event.New("secret", nil), event.New("open", nil)); err != nil {
		t.Fatal(err)
	}
	if received := must.Get(readUntil(`"type":"open"`)); strings.Contains(received, "secret") {
		t.Errorf("received an event outside the rights of the client: %s", received)
	}
	must.Get(d.Broker().Auth().UpdateCRL(ca.RevokeAndGetCRL("user")))
	_, _ = readUntil("text that is never sent") // returns when the socket closes or ctx expires
	if ctx.Err() != nil {
		t.Error("the WebSocket stayed open after its certificate was revoked")
	}
}
