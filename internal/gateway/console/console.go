// Package console serves the web console: a page (the files in web/), and one WebSocket
// over which the page calls the public API.
//
// A session is the server side of one page's WebSocket. It has at most one subscription,
// whose deliveries it sends as items, batched into frames that the page acknowledges.
//
// Invariant: the page has exactly the rights of its identity, because each session
// has its own API connection under that identity. This package does not match,
// score or explain events; the broker does.
package console

import (
	"context"
	"net/http"
	"sync"

	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/internal/catalog"
)

// contentSecurityPolicy lets the page load only its own files, and forbids parsing strings as markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// ConnectFunc opens a connection to the public API under the identity of the request. The console closes it.
type ConnectFunc func(*http.Request) (*grpc.ClientConn, error)

// Options configures a console. The zero value is valid.
type Options struct {
	// Overlay is GeoJSON to draw on the map, from [ReadOverlay].
	Overlay []byte
	// Catalog declares the event types whose position attributes have non-default names.
	Catalog *catalog.Catalog
}

// Console is an [http.Handler] for the root of a server. Its caller authenticates requests.
type Console struct {
	connect ConnectFunc
	catalog *catalog.Catalog
	mux     *http.ServeMux

	ctx        context.Context // canceled by Close
	cancel     context.CancelFunc
	sessionsMu sync.RWMutex // each session holds a read lock, so that Close can wait for all of them
}

// New returns a console, which must be closed.
func New(connect ConnectFunc, options Options) *Console {
	c := &Console{connect: connect, catalog: options.Catalog, mux: http.NewServeMux()}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.mux.HandleFunc("GET /api", c.serveSocket)
	registerFileHandlers(c.mux, options.Overlay)
	return c
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("Referrer-Policy", "no-referrer")
	c.mux.ServeHTTP(w, r)
}

// Close closes every WebSocket, which closing the [http.Server] does not do, and waits for the sessions to end.
func (c *Console) Close() error {
	c.cancel()
	c.sessionsMu.Lock()
	defer c.sessionsMu.Unlock()
	return nil
}
