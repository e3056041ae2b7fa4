package ingest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// Options control how records become events. Only Type is required.
type Options struct {
	// Type is the type of the events.
	Type string
	// KeepType makes a record that has its own type keep it.
	KeepType bool
	// Format is csv, tsv, json, jsonl, geojson or cot. If it is empty, the file name or the first byte selects it.
	Format string
	// Encoding is a WHATWG encoding label. The default is UTF-8. A byte order mark overrides it.
	Encoding string
	// RecordsPath is the dotted path of the JSON array that contains the records, if that is inside an object.
	RecordsPath string
	Table       TableOptions

	// Kinds has the kinds that the user declared, keyed by [event.Fold] of the attribute name.
	Kinds map[string]event.Kind
	// CatalogKinds has the kinds that the broker's catalog declares. Kinds takes precedence over it.
	// Unlike Kinds, it does not convert between JSON strings, numbers and booleans.
	CatalogKinds map[string]event.Kind
	// Pairs are name=value attributes that are added to every event.
	Pairs []string
	// KeyAttribute names the attribute whose value is the event's key.
	KeyAttribute string
	// TimeAttributes names the attribute whose value is the event's time. Several values are joined with spaces.
	TimeAttributes []string
	// TimeFormat is a strftime pattern, "unix" or "unix-ms".
	TimeFormat string
	// Zone applies to times that specify no zone. Nil means UTC.
	Zone *time.Location

	// OnNote, if not nil, is called with each note.
	OnNote func(message string)
}

// TableOptions apply to CSV. The delimiter and the header are detected if their fields are zero.
type TableOptions struct {
	Delimiter byte
	// HeaderLine is the 1-based number of the line that has the column names.
	HeaderLine int
	// HeaderRows is the number of rows in the header. The first of them has the names.
	HeaderRows int
	// Columns are the column names to use instead of the header's.
	Columns []string
	// Missing lists the cell values that mean "no value".
	Missing []string
	// DecimalSeparator is ',' or '.'; the other character is then the thousands separator.
	// If it is 0, the decimal separator is '.' and there is no thousands separator.
	DecimalSeparator byte
	// AllowShortRows accepts rows whose trailing cells are missing.
	AllowShortRows bool
}

// noteIfIgnored emits a note if any option is set. It is called for formats other than CSV.
func (o *TableOptions) noteIfIgnored(notes *noteLog) {
	if !reflect.ValueOf(*o).IsZero() {
		notes.emitOnce("\x00table", "the input is not CSV, so --missing and the other CSV flags have no effect")
	}
}

// lookUpKind returns the declared kind of the named attribute, or KindAbsent if it has none.
func (o *Options) lookUpKind(name string) event.Kind {
	foldedName := event.Fold(name)
	switch {
	case !slices.ContainsFunc(o.TimeAttributes, func(attribute string) bool { return event.Fold(attribute) == foldedName }):
		return cmp.Or(o.Kinds[foldedName], o.CatalogKinds[foldedName])
	case len(o.TimeAttributes) == 1:
		return event.KindTime
	default:
		return event.KindText // so that the parts of the time are joined verbatim
	}
}

// checkAttributeNames returns an error if KeyAttribute or one of TimeAttributes is in neither shape nor Pairs.
// For such a name in Kinds it only emits a note.
func (o *Options) checkAttributeNames(shape *event.Shape, notes *noteLog) error {
	names := slices.Clone(shape.Names())
	for _, pair := range o.Pairs {
		name, _, _ := strings.Cut(pair, "=")
		names = append(names, name)
	}
	fullShape := event.ShapeOf(o.Type, names...)
	flag := "--key"
	for _, name := range append([]string{o.KeyAttribute}, o.TimeAttributes...) {
		if name != "" && fullShape.Index(name) < 0 {
			return fmt.Errorf("%s %q names no attribute; use one of: %.400s", flag, name, strings.Join(names, ", "))
		}
		flag = "--time"
	}
	for _, name := range slices.Sorted(maps.Keys(o.Kinds)) {
		if fullShape.Index(name) < 0 {
			notes.emitOnce(name, "--kind %q names no attribute and has no effect; the attributes are: %.400s", name, strings.Join(names, ", "))
		}
	}
	return nil
}
