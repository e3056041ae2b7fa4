package console

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestServeGzipHonorsAcceptEncoding(t *testing.T) {
	plain := []byte("the content")
	compressed := compressGzip(plain)
	for acceptEncoding, expectGzip := range map[string]bool{
		"": false, "identity": false, "br": false, "gzip;q=0": false, "gzip; q=0.00, br": false,
		"gzip": true, "GZIP": true, "deflate, gzip, br": true, "gzip;q=0.05": true, "br, gzip ; q=1.0": true,
	} {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("Accept-Encoding", acceptEncoding)
		serveGzip(w, r, compressed)
		expectedBody, expectedEncoding := plain, ""
		if expectGzip {
			expectedBody, expectedEncoding = compressed, "gzip"
		}
		if actual := w.Header().Get("Content-Encoding"); actual != expectedEncoding || !bytes.Equal(w.Body.Bytes(), expectedBody) {
			t.Errorf("Accept-Encoding %q: body %q with encoding %q, expected %q with %q", acceptEncoding, w.Body, actual, expectedBody, expectedEncoding)
		}
	}
}
