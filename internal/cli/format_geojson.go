package cli

import (
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

const featureCollectionStart = `{"type":"FeatureCollection","features":[` + "\n"

// geoJSONFormatter formats events as one feature collection, with one feature per line.
type geoJSONFormatter struct {
	wroteStart    bool
	jsonFormatter jsonFormatter

	lastShape *event.Shape
	// conflictIndexes has the index in lastShape of each of metadataNames, or -1. Such an attribute takes precedence.
	conflictIndexes [len(metadataNames)]int
}

func (f *geoJSONFormatter) formatTrailer() string {
	if !f.wroteStart {
		return featureCollectionStart + "]}\n"
	}
	return "]}\n"
}

func (f *geoJSONFormatter) appendDelivery(dst []byte, d *client.Delivery) ([]byte, bool) {
	e := d.Event()
	switch {
	case e == nil:
		return dst, false
	case f.wroteStart:
		dst = append(dst, ',')
	default:
		dst = append(dst, featureCollectionStart...)
		f.wroteStart = true
	}
	dst = append(dst, `{"type":"Feature","geometry":`...)
	if lat, lon, ok := fuzzy.Position(e); ok {
		dst = appendFloat(append(dst, `{"type":"Point","coordinates":[`...), lon)
		dst = append(appendFloat(append(dst, ','), lat), "]}"...)
	} else {
		dst = append(dst, "null"...)
	}
	dst = f.jsonFormatter.appendAttributes(append(dst, `,"properties":`...), e)
	dst = dst[:len(dst)-1] // reopen the object, to add the metadata
	if e.Shape != f.lastShape {
		f.lastShape = e.Shape
		for i, name := range metadataNames {
			f.conflictIndexes[i] = e.Shape.Index(name)
		}
	}
	for i, v := range getMetadata(d) {
		if index := f.conflictIndexes[i]; v == event.Text("") || index >= 0 && e.Values[index].Kind() != event.KindAbsent {
			continue
		}
		if dst[len(dst)-1] != '{' {
			dst = append(dst, ',')
		}
		dst = appendJSONValue(append(append(append(dst, '"'), metadataNames[i]...), `":`...), v)
	}
	return append(dst, "}}\n"...), true
}
