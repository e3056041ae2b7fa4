package ingest

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// maxGeometryBytes limits the size of a geometry that is sent as the payload.
const maxGeometryBytes = 512 << 10

// isFeature reports whether object is a GeoJSON feature. Inside a collection, the "type" member is optional.
func (p *jsonParser) isFeature(object jsonObject) bool {
	hasGeometry, hasProperties := object.getMember("geometry") != nil, object.getMember("properties") != nil
	return (hasGeometry || hasProperties) && string(object.getMember("type")) == `"Feature"` ||
		hasGeometry && hasProperties && p.scanner.wrapperDepth > 0
}

// addFeature adds the properties, the ID and the point of feature as attributes.
// A geometry other than a point becomes header.Payload.
func (p *jsonParser) addFeature(feature jsonObject, header *event.Header) error {
	if text := feature.getMember("properties"); isObject(text) {
		properties, err := p.parseObject(text)
		if err == nil {
			err = p.addMembers("", properties, 0)
		}
		if err != nil {
			return err
		}
	}
	if text := feature.getMember("id"); text != nil {
		id, err := p.parseValue("id", text)
		if err != nil {
			return err
		}
		p.addReservedAttribute("id", id)
	}
	text := feature.getMember("geometry")
	if !isObject(text) {
		return nil
	}
	geometry, err := p.parseObject(text)
	if err != nil {
		return err
	}
	switch geometryType, coordinates := geometry.getMember("type"), geometry.getMember("coordinates"); {
	case string(geometryType) == `"Point"`:
		return p.addPoint(coordinates)
	case string(geometryType) == `"MultiPoint"` && bytes.Count(coordinates, []byte{'['}) == 2:
		return p.addPoint(coordinates) // GIS tools export each point of some layers as a MultiPoint of one
	case len(text) > maxGeometryBytes:
		p.notes.emitOnce("\x00large", "%v: a geometry larger than %d KiB is omitted; simplify it", p.position, maxGeometryBytes>>10)
	default:
		p.notes.emitOnce("\x00geometry", "a geometry other than a point provides no position, and is sent as the payload")
		header.Payload = text
	}
	return nil
}

// addPoint adds the attributes lat, lon and elevation from coordinates, a JSON array [lon, lat, elevation].
func (p *jsonParser) addPoint(coordinates []byte) error {
	const lon, lat, elevation = 0, 1, 2
	var values [3]event.Value
	rest := bytes.Trim(coordinates, "[] \t\n")
	// The array may be empty, but a longitude without a latitude is an error.
	for i := 0; i < len(values) && (len(rest) > 0 || i == lat); i++ {
		var element []byte
		element, rest, _ = bytes.Cut(rest, []byte{','})
		element = bytes.TrimSpace(element)
		if string(element) == "null" {
			continue
		}
		f, err := strconv.ParseFloat(unsafeString(element), 64)
		if err != nil {
			return fmt.Errorf("invalid point coordinates %.40q; write them as numbers, [longitude, latitude]", coordinates)
		}
		values[i] = event.Number(f)
	}
	p.addReservedAttribute("lat", values[lat])
	p.addReservedAttribute("lon", values[lon])
	p.addReservedAttribute("elevation", values[elevation])
	return nil
}

// addReservedAttribute adds the ID or a coordinate of a feature. A property with the same name and
// a different value is renamed to name_2, or to the next unused suffix.
func (p *jsonParser) addReservedAttribute(name string, v event.Value) {
	findName := func(name string) int {
		return slices.IndexFunc(p.names, func(other string) bool { return len(other) == len(name) && strings.EqualFold(other, name) })
	}
	i := findName(name)
	switch {
	case v.Kind() == event.KindAbsent:
	case i < 0:
		p.addAttribute(name, v)
	case p.values[i].Kind() == event.KindAbsent:
		p.values[i] = v
	case p.values[i] == v || p.values[i].Kind() == event.KindInteger && event.Number(p.values[i].Float()) == v:
	default:
		newName := p.names[i]
		for suffix := 2; findName(newName) >= 0; suffix++ {
			newName = p.names[i] + "_" + strconv.Itoa(suffix)
		}
		p.notes.emitOnce(name, "%v: the property %q conflicts with the feature's ID or coordinates, and is sent as %q", p.position, p.names[i], newName)
		p.names[i] = newName
		p.addAttribute(name, v)
	}
}
