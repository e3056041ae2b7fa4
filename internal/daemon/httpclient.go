package daemon

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// CheckHealth returns nil if the broker whose HTTP server is at address is healthy.
// bundleDir is any bundle of its cluster, or empty if it has no certificates.
func CheckHealth(ctx context.Context, address, bundleDir string) (err error) {
	var tlsConfig *tls.Config
	if bundleDir != "" {
		if tlsConfig, err = pki.LoadClientTLSConfig(bundleDir); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*healthCheckTimeout)
	defer cancel()
	if _, err = sendRequest(ctx, tlsConfig, http.MethodGet, address, healthPath, nil); err != nil {
		return fmt.Errorf("%w; check that the broker is running with that --http address, and pass --certs if and only if it has certificates", err)
	}
	return nil
}

// sendRequest sends one request to a broker's HTTP server, never through a proxy, and returns
// the response body. A nil tlsConfig selects plain HTTP. Any status but 200 is an error.
func sendRequest(ctx context.Context, tlsConfig *tls.Config, method, address, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, buildBaseURL(address, tlsConfig != nil)+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("requesting %s: %w", request.URL, err)
	}
	defer func() { _ = response.Body.Close() }()
	responseBody, err := io.ReadAll(io.LimitReader(response.Body, maxCRLBytes))
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s returned status %d: %.1024q", request.URL, response.StatusCode, bytes.TrimSpace(responseBody))
	}
	return responseBody, err
}

// buildBaseURL converts a listen address to a URL. A wildcard host becomes 127.0.0.1.
func buildBaseURL(address string, useTLS bool) string {
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	if useTLS {
		return "https://" + address
	}
	return "http://" + address
}
