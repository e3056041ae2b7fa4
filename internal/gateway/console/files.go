package console

import (
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
)

//go:embed web/*.html web/*.css web/*.js web/*.svg web/*.gz
var webFiles embed.FS

// contentTypes replaces the host's MIME tables, which may be wrong: a browser rejects a module with the wrong type.
var contentTypes = map[string]string{
	".html":    "text/html; charset=utf-8",
	".css":     "text/css; charset=utf-8",
	".js":      "text/javascript; charset=utf-8",
	".svg":     "image/svg+xml",
	".geojson": "application/geo+json",
}

// registerFileHandlers adds a route to mux for each embedded file and for overlay, which may be nil.
func registerFileHandlers(mux *http.ServeMux, overlay []byte) {
	paths, _ := fs.Glob(webFiles, "web/*") // the pattern is valid, and embedded files can be read
	for _, embeddedPath := range paths {
		name, isCompressed := strings.CutSuffix(path.Base(embeddedPath), ".gz")
		mux.Handle("GET /"+strings.Replace(name, "index.html", "{$}", 1), newFileHandler(path.Ext(name), func() []byte {
			content, _ := webFiles.ReadFile(embeddedPath)
			if isCompressed {
				return content
			}
			return compressGzip(content)
		}))
	}
	if overlay == nil {
		overlay, _ = ReadOverlay() // an empty collection
	}
	mux.Handle("GET /overlay.geojson", newFileHandler(".geojson", func() []byte { return compressGzip(overlay) }))
}

// newFileHandler serves a file with gzip and an ETag, because the browser may be on a low-bandwidth link.
// It calls loadCompressed on the first request, so an unused console costs no time or memory.
func newFileHandler(extension string, loadCompressed func() []byte) http.Handler {
	load := sync.OnceValues(func() ([]byte, string) {
		content := loadCompressed()
		return content, fmt.Sprintf(`W/"%x"`, xxhash.Sum64(content))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, etag := load()
		w.Header().Set("Content-Type", contentTypes[extension])
		w.Header().Set("Cache-Control", "private, no-cache")
		w.Header().Set("ETag", etag)
		serveGzip(w, r, content)
	})
}
