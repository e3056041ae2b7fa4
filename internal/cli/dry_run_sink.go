package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
)

// maxSummaryAttributes limits the memory of a summary if the input has an unbounded number of attribute names.
const maxSummaryAttributes = 10000

// dryRunSink validates events as a broker with the default limits would. It prints either the
// events as JSON, or a summary of their attributes.
type dryRunSink struct {
	out           *bufio.Writer
	jsonFormatter *jsonFormatter // nil for a summary
	rejections    *rejectionLog
	acceptedCount uint64

	// Scratch space for validation.
	encodedRow   []byte
	decodedEvent event.Event

	// The summary.
	firstEventText string
	attributes     []*attributeStats // in order of first occurrence
	statsByName    map[string]*attributeStats
}

// attributeStats has the number of values of one attribute, and the first value, indexed by kind.
type attributeStats struct {
	name     string
	counts   [event.KindTime + 1]uint64
	examples [event.KindTime + 1]string
}

func newDryRunSink(out io.Writer, asJSON bool, rejections *rejectionLog) *dryRunSink {
	s := &dryRunSink{out: bufio.NewWriter(out), rejections: rejections, statsByName: map[string]*attributeStats{}}
	if asJSON {
		s.jsonFormatter = &jsonFormatter{}
	}
	return s
}

func (s *dryRunSink) sendEvent(e *event.Event, position ingest.Position) error {
	s.encodedRow = event.AppendRow(s.encodedRow[:0], e)
	if err := event.DefaultLimits.Check(e.Shape, s.encodedRow, &s.decodedEvent); err != nil {
		s.rejections.reportRecord(position, err.Error())
		return nil
	}
	s.acceptedCount++
	if s.jsonFormatter != nil {
		_, err := s.out.Write(append(s.jsonFormatter.appendOpenEvent(s.out.AvailableBuffer(), e), "}\n"...))
		return err
	}
	s.addToSummary(e)
	return nil
}

func (s *dryRunSink) addToSummary(e *event.Event) {
	if s.acceptedCount == 1 {
		s.firstEventText = escapeControls(e.Type() + string(appendTextHeader(nil, &e.Header)))
		if !e.Time.IsZero() {
			s.firstEventText += " time=" + event.Time(e.Time).String()
		}
	}
	for i, name := range e.Shape.Names() {
		stats := s.statsByName[name]
		if stats == nil {
			if len(s.attributes) == maxSummaryAttributes {
				continue
			}
			stats = &attributeStats{name: name}
			s.statsByName[name] = stats
			s.attributes = append(s.attributes, stats)
		}
		v := e.Values[i]
		stats.counts[v.Kind()]++
		if stats.counts[v.Kind()] == 1 {
			stats.examples[v.Kind()] = truncateText(string(appendTextValue(nil, v)), maxCellWidth)
		}
	}
}

func (s *dryRunSink) close() (acceptedCount uint64, err error) {
	if s.jsonFormatter != nil || s.acceptedCount == 0 {
		return s.acceptedCount, s.out.Flush()
	}
	rows := [][]string{{"ATTRIBUTE", "KIND", "EVENTS", "EXAMPLE"}}
	for _, stats := range s.attributes {
		name, previousRowCount := stats.name, len(rows)
		for kind := event.KindNumber; kind <= event.KindTime; kind++ {
			if stats.counts[kind] > 0 {
				rows = append(rows, []string{name, kind.String(), strconv.FormatUint(stats.counts[kind], 10), stats.examples[kind]})
				name = "" // only the attribute's first row shows it
			}
		}
		if len(rows) == previousRowCount {
			rows = append(rows, []string{name, event.KindAbsent.String(), "0", ""})
		}
	}
	_, err = fmt.Fprintf(s.out, "first event: %s\n\n", strings.TrimSpace(s.firstEventText))
	return s.acceptedCount, cmp.Or(err, writeTable(s.out, rows), s.out.Flush())
}
