// Package ingest converts files and streams to events. It reads CSV, JSON, GeoJSON,
// Cursor-on-Target XML and recordings.
//
// Terms:
//   - A record is the part of the input that becomes one event: a CSV row, a JSON object or an XML element.
//   - A recording is the output of "client sub --json".
//   - A stream is an input that cannot be read twice, such as a pipe.
//   - A kind is the data type of an attribute value ([event.Kind]). It is declared by [Options], or else inferred.
//   - A shape is an event type with an ordered list of attribute names ([event.Shape]).
//   - A pair is a name=value argument, which adds an attribute to every event.
//   - A note is a non-fatal diagnostic about an interpretation that the user may not expect.
//
// The data flows from a source (decompression and character decoding) through a textBuffer (line
// endings) and the parser of its format to the enricher (pairs, key and time).
//
// Invariants: no value is silently converted, moved to another column or dropped. An invalid record
// yields a [RecordError], and reading continues with the next one. An ambiguous file is rejected with
// an error that names the flag that resolves the ambiguity. Memory use does not grow with the input.
package ingest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/fieldcast/fieldcast/event"
)

// Position is where a record starts in the input.
type Position struct {
	// Line is the 1-based line number, or 0 if it is unknown.
	Line int
	// Record is the 1-based record number, or 0 if Line identifies the record.
	Record int
}

func (p Position) String() string {
	switch {
	case p.Record == 0:
		return fmt.Sprintf("line %d", p.Line)
	case p.Line == 0:
		return fmt.Sprintf("record %d", p.Record)
	default:
		return fmt.Sprintf("line %d (record %d)", p.Line, p.Record)
	}
}

// RecordError reports one invalid record. The records after it can still be read.
type RecordError struct {
	Position Position
	Err      error
}

func (e *RecordError) Error() string { return fmt.Sprintf("%v: %v", e.Position, e.Err) }

func (e *RecordError) Unwrap() error { return e.Err }

func isRecordError(err error) bool {
	_, ok := errors.AsType[*RecordError](err)
	return ok
}

// A parser reads the records of one format.
type parser interface {
	// readRecord stores the next record in e. The strings in e are valid until the next call.
	readRecord(e *event.Event) (Position, error)
}

// Reader yields the events of one input.
type Reader struct {
	source   *source
	parser   parser
	enricher *enricher
	record   event.Event // the parser's output, reused for every record
	cancel   context.CancelFunc
}

// Open starts reading input. The extension of fileName, which may be empty, selects the default format.
// If input is a regular CSV file, Open reads all of it once to infer the kinds of its columns; for a
// stream it uses only a prefix. Reading stops when ctx is done.
func Open(ctx context.Context, input io.Reader, fileName string, options Options) (*Reader, error) {
	notes := &noteLog{onNote: options.OnNote}
	enricher, err := newEnricher(&options, notes)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	r := &Reader{enricher: enricher, cancel: cancel}
	r.source, err = newSource(ctx, input, options.Encoding)
	if err == nil {
		r.parser, err = newParser(r.source, fileName, &options, notes)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return r, nil
}

var formatByExtension = map[string]string{
	".csv": "csv", ".tsv": "tsv", ".tab": "tsv",
	".json": "json", ".jsonl": "json", ".ndjson": "json", ".geojson": "geojson",
	".xml": "cot", ".cot": "cot",
}

// newParser selects the format by options.Format, else by fileName's extension, else by the first non-space byte.
func newParser(src *source, fileName string, options *Options, notes *noteLog) (parser, error) {
	reader := src.openReader()
	buffer := &textBuffer{reader: reader}
	for len(bytes.TrimSpace(buffer.unread())) == 0 && len(buffer.unread()) < maxRecordBytes {
		if !buffer.fill() {
			break
		}
	}
	prefix := bytes.TrimSpace(buffer.unread())
	switch {
	case len(prefix) == 0 && buffer.readError() != nil:
		return nil, buffer.readError()
	case bytes.IndexByte(prefix[:min(len(prefix), 8)], 0) >= 0:
		return nil, errBinaryInput
	}
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(fileName), ".gz"))
	switch format := cmp.Or(formatByExtension["."+options.Format], options.Format, formatByExtension[extension], detectFormat(prefix)); format {
	case "csv", "tsv":
		return newCSVParser(src, reader, buffer, format == "tsv", options, notes)
	case "json", "geojson":
		options.Table.noteIfIgnored(notes)
		return newJSONParser(buffer, format == "geojson", options, notes), nil
	case "cot":
		options.Table.noteIfIgnored(notes)
		return newCoTParser(buffer, options), nil
	default:
		return nil, fmt.Errorf("unknown --format %q; use csv, tsv, json, geojson or cot", format)
	}
}

func detectFormat(prefix []byte) string {
	switch {
	case len(prefix) == 0:
		return "csv"
	case prefix[0] == '{' || prefix[0] == '[' || prefix[0] == recordSeparator:
		return "json"
	case prefix[0] == '<':
		return "cot"
	default:
		return "csv"
	}
}

// Next returns the next event, which is valid until the next call, and the position of its record.
// The error is a *[RecordError] if reading can continue, and io.EOF at the end of the input.
func (r *Reader) Next() (*event.Event, Position, error) {
	position, err := r.parser.readRecord(&r.record)
	if err != nil {
		return nil, position, err
	}
	e, err := r.enricher.enrichRecord(&r.record, position)
	if err != nil {
		return nil, position, &RecordError{position, err}
	}
	return e, position, nil
}

// Progress returns the fraction of a file that has been read. For a stream, ok is false.
// It may be called from any goroutine.
func (r *Reader) Progress() (fraction float64, ok bool) { return r.source.computeProgress() }

// Close stops reading. It does not close the input.
func (r *Reader) Close() { r.cancel() }
