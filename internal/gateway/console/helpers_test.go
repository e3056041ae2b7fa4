package console

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

type attributes = map[string]event.Value

// startConsole runs a console for b until the test ends.
func startConsole(t *testing.T, b *broker.Broker, options Options) *httptest.Server {
	c := New(func(*http.Request) (*grpc.ClientConn, error) { return b.Connect(nil) }, options)
	server := httptest.NewServer(c)
	t.Cleanup(func() {
		_ = c.Close()
		server.Close()
	})
	return server
}

func newTrackEvent(key string, lat, lon, altitude float64) event.Event {
	e := event.New("track.air", attributes{"lat": event.Number(lat), "lon": event.Number(lon), "altitude": event.Number(altitude)})
	e.Key = key
	return e
}

func publish(t *testing.T, c *client.Client, events ...event.Event) {
	t.Helper()
	must.Succeed(t, c.Publish(brokertest.NewContext(t), events...))
}
