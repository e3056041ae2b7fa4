package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	healthPath         = "/healthz"
	crlPath            = "/crl"
	maxCRLBytes        = 4 << 20
	healthCheckTimeout = 2 * time.Second
	// requestTimeout bounds the time to transfer a request. It allows for a slow link.
	requestTimeout = 30 * time.Second
)

// newAuthenticatedMux routes every path but /healthz. It must be wrapped in [Daemon.authenticateRequests].
func (d *Daemon) newAuthenticatedMux() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", d.handleMetrics)
	mux.HandleFunc("GET "+crlPath, d.handleGetCRL)
	mux.HandleFunc("POST "+crlPath, d.handlePostCRL)
	mux.Handle("GET /", d.console)
	return mux
}

func (d *Daemon) startHTTPServer(context.Context) error {
	listener, err := d.listenTCP("--http", cmp.Or(d.config.HTTP, DefaultHTTPAddr))
	if err != nil {
		return err
	}
	d.httpAddr = listener.Addr().String()
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+healthPath, d.handleHealth)
	mux.Handle("/", d.authenticateRequests(d.newAuthenticatedMux()))
	server := &http.Server{
		Handler: mux, TLSConfig: d.broker.Auth().NewUnverifiedTLSConfig(),
		ReadHeaderTimeout: requestTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 512 << 10,
		ErrorLog: slog.NewLogLogger(d.logger.Handler(), slog.LevelDebug), // mostly failed TLS handshakes from unknown clients
	}
	serverStopped := make(chan struct{})
	go func() {
		defer close(serverStopped)
		var err error
		if server.TLSConfig != nil {
			err = server.ServeTLS(listener, "", "")
		} else {
			err = server.Serve(listener)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			d.logger.Error("the HTTP server failed", "error", err)
		}
	}()
	d.addCloser(func() error {
		defer func() { <-serverStopped }()
		return server.Close()
	})
	return nil
}

// HTTPAddr returns the listen address of the HTTP server.
func (d *Daemon) HTTPAddr() string { return d.httpAddr }

// URL returns the base URL of the HTTP server, for a client on this machine.
func (d *Daemon) URL() string { return buildBaseURL(d.httpAddr, d.broker.Auth() != nil) }

// handleHealth makes a real RPC, so that a deadlocked broker is reported as unhealthy.
// A partitioned broker is healthy, because a restart would not help it.
func (d *Daemon) handleHealth(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), healthCheckTimeout)
	defer cancel()
	if _, err := d.localClient.Members(ctx, &pb.MembersRequest{}); err != nil {
		http.Error(w, "the broker does not respond", http.StatusServiceUnavailable)
		return
	}
	writeTextLine(w, "ok")
}

func (d *Daemon) handleMetrics(w http.ResponseWriter, r *http.Request) {
	if id := mustGetIdentity(r); !id.CanMonitor() {
		http.Error(w, fmt.Sprintf("%s: %q may not read metrics; use a certificate with the role monitor", pki.ReasonDenied, id.Name()), http.StatusForbidden)
		return
	}
	d.config.Broker.Telemetry.Handler().ServeHTTP(w, r)
}

func (d *Daemon) handleGetCRL(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/pkix-crl")
	_, _ = w.Write(d.broker.Auth().CRL())
}

// handlePostCRL requires no role, because only a CRL that the CA signed has any effect.
func (d *Daemon) handlePostCRL(w http.ResponseWriter, r *http.Request) {
	authenticator := d.broker.Auth()
	if authenticator == nil {
		http.Error(w, "this broker runs without certificates, so it has none to revoke", http.StatusConflict)
		return
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(requestTimeout)) // supported by both HTTP/1.1 and HTTP/2
	crl, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCRLBytes))
	if err != nil || len(crl) == 0 {
		http.Error(w, fmt.Sprintf("send a revocation list of at most %d bytes as the body", maxCRLBytes), http.StatusBadRequest)
		return
	}
	switch updated, err := authenticator.UpdateCRL(crl); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case updated:
		writeTextLine(w, d.broker.Name()+" applied the revocation list and forwards it to its peers")
	case !authenticator.CoversCRL(crl):
		http.Error(w, auth.ErrStaleCRL.Error(), http.StatusConflict)
	default:
		writeTextLine(w, d.broker.Name()+" already has this revocation list or a newer one")
	}
}

func writeTextLine(w http.ResponseWriter, line string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, line+"\n")
}
