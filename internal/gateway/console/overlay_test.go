package console

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func readOverlayText(t *testing.T, text string) ([]byte, error) {
	path := filepath.Join(t.TempDir(), "areas.geojson")
	must.Succeed(t, os.WriteFile(path, []byte(text), 0o600))
	return ReadOverlay(path)
}

func TestReadOverlay(t *testing.T) {
	for _, c := range []struct{ file, expected string }{
		{`{"type":"Point","coordinates":[10,54,3]}`, `{"type":"MultiPoint","coordinates":[[10,54,3]]}`},
		{`{"type":"FeatureCollection","features":[{"type":"Feature","geometry":null},{"type":"Feature","properties":{"owner":"private","NAME":"Zone"},
			"geometry":{"type":"GeometryCollection","geometries":[{"type":"LineString","coordinates":[[1,2],[3,4]]}]}}]}`,
			`"features":[{"type":"Feature","geometry":{"type":"MultiLineString","coordinates":[[[1,2],[3,4]]]},"properties":{"name":"Zone"}}]`},
		{`{"type":"Feature","properties":{"name":"a","NAME":7,"_name":"private"},"geometry":{"type":"Point","coordinates":[1,2]}}`, `"properties":{"name":7}`},
		{`{"type":"Feature","properties":{"name":"Z` + "\xfc" + `rich"},"geometry":{"type":"Point","coordinates":[1,2]}}`, "Z\ufffdrich"},
		{`<kml/>`, "areas.geojson: the file is not GeoJSON"},
		{`{"type":"Topology"}`, `"Topology" is not a GeoJSON type`},
		{`{"type":"Polygon","coordinates":[[1,2]]}`, "do not match the geometry's type"},
		{`{"type":"MultiPoint"}`, "do not match the geometry's type"},
		{`{"type":"GeometryCollection","geometries":[null,{"type":"Point","coordinates":[574000,6020000]}]}`, "item 2: [574000 6.02e+06] is not a longitude and a latitude"},
		{strings.Repeat(" ", maxOverlayBytes+1), "16 MiB"},
	} {
		actual, err := readOverlayText(t, c.file)
		if err != nil {
			actual = []byte(err.Error())
		}
		if !strings.Contains(string(actual), c.expected) {
			t.Errorf("%.80s: result %s, expected it to contain %s", c.file, actual, c.expected)
		}
	}
}

// FuzzOverlay checks that the conversion is idempotent: converting its output again changes nothing.
func FuzzOverlay(f *testing.F) {
	f.Add([]byte(`{"type":"Feature","properties":{"name":"a"},"geometry":{"type":"Polygon","coordinates":[[[1,2],[3,4],[1,2]]]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var outputs [2]string
		for i := range outputs {
			collection := geoJSON{Type: "FeatureCollection"}
			err := collection.addFile(data)
			if i == 0 && err != nil {
				return
			}
			must.Succeed(t, err)
			data, err = json.Marshal(collection, encodeOptions)
			must.Succeed(t, err)
			outputs[i] = string(data)
		}
		if outputs[0] != outputs[1] {
			t.Errorf("converting %s again returned %s", outputs[0], outputs[1])
		}
	})
}
