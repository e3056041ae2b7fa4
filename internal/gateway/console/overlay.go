package console

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
)

// maxOverlayBytes limits the total size of the overlay files to about what a browser can redraw during a drag.
const maxOverlayBytes = 16 << 20

// overlayOptions accepts the output of GIS tools: member names in any case, such as "NAME", text in legacy
// encodings, and duplicate names, of which the last wins. Delimiters are significant, so "_name" is not "name".
var overlayOptions = json.JoinOptions(
	json.MatchCaseInsensitiveNames(true), jsonv1.MatchCaseSensitiveDelimiter(true), jsontext.AllowInvalidUTF8(true),
	jsontext.AllowDuplicateNames(true), jsonv1.MergeWithLegacySemantics(true),
)

var errCoordinateNesting = errors.New("the coordinates do not match the geometry's type; export the file again")

// geoJSON is any GeoJSON object: a collection, a feature or a geometry.
type geoJSON struct {
	Type        string         `json:"type"`
	Features    []*geoJSON     `json:"features,omitempty"`
	Geometry    *geoJSON       `json:"geometry,omitzero"`
	Geometries  []*geoJSON     `json:"geometries,omitempty"`
	Coordinates jsontext.Value `json:"coordinates,omitzero"`
	Properties  *properties    `json:"properties,omitzero"`
}

// properties contains the only feature property that is sent to the browser.
type properties struct {
	Name any `json:"name,omitzero"`
}

// ReadOverlay merges the GeoJSON files at paths into one FeatureCollection
// of MultiPoint, MultiLineString and MultiPolygon features with their names.
func ReadOverlay(paths ...string) ([]byte, error) {
	collection, remainingBytes := geoJSON{Type: "FeatureCollection"}, maxOverlayBytes
	for _, path := range paths {
		data, err := readFileWithLimit(path, remainingBytes)
		if err == nil {
			remainingBytes -= len(data)
			err = collection.addFile(data)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the map overlay %s: %w", path, err)
		}
	}
	return json.Marshal(collection, encodeOptions)
}

// readFileWithLimit reads the file at path, and fails if it is larger than remainingBytes.
func readFileWithLimit(path string, remainingBytes int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, int64(remainingBytes)+1))
	if len(data) > remainingBytes {
		return nil, fmt.Errorf("the --overlay files exceed the total limit of %d MiB; simplify or clip them", maxOverlayBytes>>20)
	}
	return data, err
}

func (collection *geoJSON) addFile(data []byte) error {
	var root geoJSON
	if err := json.Unmarshal(data, &root, overlayOptions); err != nil {
		return fmt.Errorf("the file is not GeoJSON (%w); export a FeatureCollection, a Feature or a geometry", err)
	}
	return collection.addObject(&root, nil)
}

// addObject appends one feature for each geometry in o. inherited are the properties of the enclosing feature.
func (collection *geoJSON) addObject(o *geoJSON, inherited *properties) error {
	if o == nil {
		return nil
	}
	switch o.Type {
	case "Feature":
		return collection.addObject(o.Geometry, o.Properties)
	case "FeatureCollection", "GeometryCollection":
		for i, member := range slices.Concat(o.Features, o.Geometries) {
			if err := collection.addObject(member, inherited); err != nil {
				return fmt.Errorf("item %d: %w", i+1, err)
			}
		}
		return nil
	}
	baseType, isMulti := strings.CutPrefix(o.Type, "Multi")
	depth := slices.Index([]string{"Point", "LineString", "Polygon"}, baseType)
	if depth < 0 {
		return fmt.Errorf("%.40q is not a GeoJSON type; export a FeatureCollection, a Feature or a geometry", o.Type)
	}
	if !isMulti {
		o.Coordinates = slices.Concat([]byte("["), o.Coordinates, []byte("]"))
	}
	var coordinates any
	if err := json.Unmarshal(o.Coordinates, &coordinates, overlayOptions); err != nil {
		return errCoordinateNesting
	}
	collection.Features = append(collection.Features, &geoJSON{Type: "Feature", Properties: inherited, Geometry: &geoJSON{Type: "Multi" + baseType, Coordinates: o.Coordinates}})
	return validateCoordinates(coordinates, depth+1)
}

// validateCoordinates checks that v consists of WGS 84 positions, nested in depth levels of arrays.
func validateCoordinates(v any, depth int) error {
	list, ok := v.([]any)
	if !ok || depth == 0 && len(list) < 2 {
		return errCoordinateNesting
	}
	if depth > 0 {
		for _, inner := range list {
			if err := validateCoordinates(inner, depth-1); err != nil {
				return err
			}
		}
		return nil
	}
	for i, limit := range []float64{360, 90} {
		if degrees, ok := list[i].(float64); !ok {
			return errCoordinateNesting
		} else if math.Abs(degrees) > limit {
			return fmt.Errorf("%v is not a longitude and a latitude in degrees; convert the file to WGS 84", list[:2])
		}
	}
	return nil
}
