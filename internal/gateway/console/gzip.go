package console

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"regexp"
	"time"
)

func compressGzip(content []byte) []byte {
	var output bytes.Buffer
	w := gzip.NewWriter(&output)
	_, _ = w.Write(content) // writes to a bytes.Buffer cannot fail
	_ = w.Close()
	return output.Bytes()
}

// acceptsGzipPattern matches an Accept-Encoding header that lists gzip with a weight above 0.
var acceptsGzipPattern = regexp.MustCompile(`(?i)\bgzip\s*($|,|;\s*q=[0.]*[1-9])`)

// serveGzip is [http.ServeContent] for gzip-compressed content. It decompresses the content for a client that does not accept gzip.
func serveGzip(w http.ResponseWriter, r *http.Request, compressed []byte) {
	w.Header().Set("Vary", "Accept-Encoding")
	body := compressed
	if acceptsGzipPattern.MatchString(r.Header.Get("Accept-Encoding")) {
		w.Header().Set("Content-Encoding", "gzip")
	} else {
		reader, err := gzip.NewReader(bytes.NewReader(compressed))
		if err == nil {
			body, err = io.ReadAll(reader)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
}
