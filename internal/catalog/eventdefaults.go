package catalog

import (
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/fieldcast/fieldcast/event"
)

// ApplyDefaults sets the key, priority and TTL of each event that lacks them to its type's
// defaults, and converts text to a time in attributes of kind time. Rows keep their
// indexes, and an invalid row is unchanged. It returns rows itself if nothing changes.
func (c *Catalog) ApplyDefaults(rows *event.Rows) *event.Rows {
	if len(c.Types()) == 0 {
		return rows
	}
	var (
		output      event.Builder
		outputCount uint32 // rows at lower indexes are already in output
		rewriter    rowRewriter
	)
	copyRowsBefore := func(endIndex uint32) {
		for ; outputCount < endIndex; outputCount++ {
			output.AddRow(rows.At(outputCount))
		}
	}
	for rowIndex := range uint32(rows.Len()) {
		shape, row := rows.At(rowIndex)
		if shape != rewriter.shape {
			rewriter.setShape(shape, c.typesByName[shape.Type()])
		}
		if rewriter.eventType != nil && rewriter.rewriteRow(row) {
			copyRowsBefore(rowIndex)
			output.Add(&rewriter.event)
			outputCount++
		}
	}
	if outputCount == 0 {
		return rows
	}
	copyRowsBefore(uint32(rows.Len()))
	return output.Finish()
}

// rowRewriter applies a type's defaults to rows. It caches attribute indexes for one [event.Shape] at a time.
type rowRewriter struct {
	shape       *event.Shape
	eventType   *Type // nil if no default applies to rows of shape
	keyIndex    int   // index of the key attribute in shape, or -1
	timeIndexes []int // indexes of the time attributes in shape

	event     event.Event // the result of rewriteRow
	keyBuffer []byte      // backs event.Key until the next row
}

// setShape prepares r for rows of shape. t is their type, or nil if it is not in the catalog.
func (r *rowRewriter) setShape(shape *event.Shape, t *Type) {
	r.shape, r.eventType, r.timeIndexes = shape, nil, r.timeIndexes[:0]
	if t == nil || shape.Err() != nil {
		return
	}
	for _, name := range t.timeAttributes {
		if index := shape.Index(name); index >= 0 {
			r.timeIndexes = append(r.timeIndexes, index)
		}
	}
	r.keyIndex = shape.Index(t.foldedKey)
	if r.keyIndex >= 0 || len(r.timeIndexes) > 0 || t.Priority != event.Routine || t.TTL != 0 {
		r.eventType = t
	}
}

// rewriteRow decodes row into r.event, applies the defaults and reports whether they changed it.
func (r *rowRewriter) rewriteRow(row event.Row) (changed bool) {
	e := &r.event
	if row.Decode(r.shape, e) != nil {
		return false
	}
	for _, index := range r.timeIndexes {
		if t, ok := parseTime(e.Values[index].Text()); ok {
			e.Values[index], changed = event.Time(t), true
		}
	}
	if e.Key == "" && r.keyIndex >= 0 {
		e.Key = r.formatKey(e.Values[r.keyIndex])
		changed = changed || e.Key != ""
	}
	if e.Priority == event.Routine && r.eventType.Priority != event.Routine {
		e.Priority, changed = r.eventType.Priority, true
	}
	// A delete gets no default TTL: if it expired in transit, its key would never be deleted.
	if e.TTL == 0 && r.eventType.TTL != 0 && !e.Delete {
		e.TTL, changed = r.eventType.TTL, true
	}
	return changed
}

// formatKey returns value.String(). To avoid an allocation, the result for an
// integer aliases r.keyBuffer and is valid only until the next call.
func (r *rowRewriter) formatKey(value event.Value) string {
	if value.Kind() != event.KindInteger {
		return value.String()
	}
	r.keyBuffer = strconv.AppendInt(r.keyBuffer[:0], value.Int(), 10)
	return unsafe.String(unsafe.SliceData(r.keyBuffer), len(r.keyBuffer))
}

// parseTime parses an ISO 8601 date with an optional time and zone. The default zone is UTC.
func parseTime(text string) (time.Time, bool) {
	const dateEnd, minutesEnd, zoneLayout = len(time.DateOnly), len("2006-01-02T15:04"), "Z07:00"
	if len(text) < dateEnd || text[4] != '-' {
		return time.Time{}, false
	}
	// Select the layout from the text, because trying each layout would allocate an error per failure.
	hasSpace := len(text) > dateEnd && text[dateEnd] == ' '
	hasSeconds := len(text) > minutesEnd && text[minutesEnd] == ':'
	var layout string
	switch {
	case len(text) == dateEnd:
		layout = time.DateOnly + zoneLayout
	case hasSpace && hasSeconds:
		layout = time.DateTime + zoneLayout
	case hasSpace:
		layout = "2006-01-02 15:04" + zoneLayout
	case hasSeconds:
		layout = time.RFC3339
	default:
		layout = "2006-01-02T15:04" + zoneLayout
	}
	if !strings.ContainsAny(text[dateEnd:], "Z+-") {
		layout = strings.TrimSuffix(layout, zoneLayout)
	}
	t, err := time.Parse(layout, text)
	return t, err == nil
}
