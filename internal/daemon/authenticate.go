package daemon

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/auth"
)

type identityContextKey struct{}

// mustGetIdentity returns the identity that [Daemon.authenticateRequests] attached
// to r. It panics if there is none, because a nil identity would have every right.
func mustGetIdentity(r *http.Request) *auth.Identity {
	return r.Context().Value(identityContextKey{}).(*auth.Identity)
}

// authenticateRequests is middleware that rejects cross-origin requests and, if the
// broker has certificates, requests without a valid client certificate. The context
// of an accepted request is canceled when its certificate is revoked.
func (d *Daemon) authenticateRequests(next http.Handler) http.Handler {
	authenticator := d.broker.Auth()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("X-Frame-Options", "DENY")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		// With TLS the Host check is unnecessary: after DNS rebinding, the browser rejects the broker's certificate.
		if host := stripPort(r.Host); authenticator == nil && !d.isAllowedHost(host) {
			http.Error(w, fmt.Sprintf("host name %q is not allowed; use the broker's IP address, or add the name to --http-host", host), http.StatusForbidden)
			return
		}
		if isCrossOrigin(r) {
			http.Error(w, "cross-origin requests are not allowed; open the broker's address directly", http.StatusForbidden)
			return
		}
		var release func()
		id, err := authenticator.IdentifyTLS(r.TLS)
		if err == nil {
			release, err = id.AcquireConnection()
		}
		if err != nil {
			grpcStatus := status.Convert(err)
			httpStatus := http.StatusForbidden
			if grpcStatus.Code() == codes.ResourceExhausted {
				httpStatus = http.StatusTooManyRequests
			}
			http.Error(w, grpcStatus.Message(), httpStatus)
			return
		}
		defer release()
		ctx, cancel := authenticator.WatchIdentity(r.Context(), id)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, identityContextKey{}, id)))
	})
}

// isAllowedHost reports whether host is an IP address or a configured name of this
// broker. This prevents DNS rebinding, in which a malicious page's host name is made
// to resolve to this machine. An IP address cannot be rebound.
func (d *Daemon) isAllowedHost(host string) bool {
	if net.ParseIP(host) != nil {
		return true
	}
	allowedNames := append([]string{"localhost", stripPort(d.config.HTTP), stripPort(d.config.Broker.Advertise)}, d.config.HTTPHosts...)
	return host != "" && slices.ContainsFunc(allowedNames, func(name string) bool { return strings.EqualFold(name, host) })
}

func stripPort(address string) string { return (&url.URL{Host: address}).Hostname() }

// isCrossOrigin reports whether a page of another origin sent r, according to headers
// that browsers set and scripts cannot change. It is stricter than
// [http.CrossOriginProtection], which allows every GET, because here a GET can open
// a subscription. The only exception is a top-level navigation to "/".
func isCrossOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		if originURL, err := url.Parse(origin); err != nil || originURL.Host == "" || !strings.EqualFold(originURL.Host, r.Host) {
			return true
		}
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
		return false
	default:
		return r.Method != http.MethodGet || r.URL.Path != "/" || r.Header.Get("Sec-Fetch-Dest") != "document"
	}
}
