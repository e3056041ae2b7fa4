package cli

import (
	"iter"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// A formatter encodes deliveries in one output format.
type formatter interface {
	// appendDelivery appends d to dst. It returns false if d belongs on standard error instead.
	appendDelivery(dst []byte, d *client.Delivery) ([]byte, bool)
	// formatTrailer returns the text that completes the output after the last delivery.
	formatTrailer() string
}

// metadataNames are the CSV columns and GeoJSON properties for the values of getMetadata.
// Their prefix avoids conflicts with attribute names.
var metadataNames = [...]string{"event.type", "event.time", "event.key", "event.priority", "event.score", "event.origin"}

// getMetadata returns the values for metadataNames. d must be an event.
func getMetadata(d *client.Delivery) [len(metadataNames)]event.Value {
	e := d.Event()
	return [...]event.Value{
		event.Text(e.Type()), event.Time(e.Time), event.Text(e.Key), event.Text(e.Priority.String()), event.Number(d.Score), event.Text(d.Origin),
	}
}

// listFlagNames yields the names of the flags that are set in d.
func listFlagNames(d *client.Delivery) iter.Seq[string] {
	return func(yield func(string) bool) {
		if d.Snapshot && !yield("snapshot") {
			return
		}
		if d.Entered && !yield("entered") {
			return
		}
		if d.PossibleDuplicate {
			yield("possible_duplicate")
		}
	}
}
