package ingest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// parseRFC3339 parses an RFC 3339 time. Outside the years 1678 to 2261, the range of KindTime, the value is text.
func parseRFC3339(text string) (event.Value, bool) {
	t, ok := event.ParseTime(text)
	if !ok {
		return event.Value{}, false
	}
	return event.Time(t), true
}

// isPlainText reports whether v is text that does not represent a time outside the range of KindTime.
func isPlainText(v event.Value) bool {
	if v.Kind() != event.KindText {
		return false
	}
	_, isTime := v.Distant()
	return !isTime
}

// defaultTimeLayouts are the unambiguous layouts, which need no --time-format. Each accepts fractional seconds.
var defaultTimeLayouts = func() (layouts []string) {
	for _, date := range []string{"2006-01-02T", "2006-01-02 ", "2006/01/02 "} {
		for _, timeOfDay := range []string{"15:04:05", "15:04", "1504"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " GMT"} {
				layouts = append(layouts, date+timeOfDay+zone)
			}
		}
	}
	return append(layouts, time.DateOnly, "2006/01/02", "20060102T150405Z0700", "20060102T150405",
		time.RFC1123Z, "Mon, 02 Jan 2006 15:04:05 GMT")
}()

// These replacers convert a strftime pattern to a layout of package time.
var (
	// compactDateReplacer applies first: without separators, a month or a day requires two digits.
	compactDateReplacer = strings.NewReplacer("%Y%m%d", "20060102", "%y%m%d", "060102", "%d%m", "0201", "%m%d", "0102")
	strftimeReplacer    = strings.NewReplacer(
		"%Y", "2006", "%y", "06", "%m", "1", "%d", "2", "%j", "002", "%b", "Jan", "%B", "January", "%a", "Mon", "%A", "Monday",
		"%H", "15", "%I", "3", "%M", "04", "%S", "05", ".%f", "", "%p", "PM", "%z", "Z0700", "%F", time.DateOnly, "%T", time.TimeOnly,
	)
)

// timeParser parses the values that are declared as times.
type timeParser struct {
	format     string        // Options.TimeFormat
	layouts    []string      // derived from format, or else defaultTimeLayouts
	lastLayout string        // the last layout that matched, which is tried first
	unixUnit   time.Duration // the unit of a Unix timestamp if format specifies one, or else 0
	zone       *time.Location
}

func newTimeParser(format string, zone *time.Location) (*timeParser, error) {
	p := &timeParser{format: format, layouts: defaultTimeLayouts, zone: cmp.Or(zone, time.UTC)}
	switch format {
	case "":
	case "unix":
		p.unixUnit = time.Second
	case "unix-ms":
		p.unixUnit = time.Millisecond
	default:
		layout := strftimeReplacer.Replace(compactDateReplacer.Replace(format))
		if layout == format || strings.Contains(layout, "%") {
			return nil, fmt.Errorf("invalid --time-format %q; use unix, unix-ms, or a pattern of %%Y %%y %%m %%d %%j %%b %%B %%a %%A %%H %%I %%M %%S .%%f %%p %%z", format)
		}
		// %z accepts +0100, +01:00 and +01.
		p.layouts = slices.Compact([]string{layout, strings.Replace(layout, "Z0700", "Z07:00", 1), strings.Replace(layout, "Z0700", "Z07", 1)})
	}
	p.lastLayout = p.layouts[0]
	return p, nil
}

// convertValue returns v as a time. On error it returns v unchanged.
func (p *timeParser) convertValue(v event.Value) (event.Value, error) {
	if v.Kind() == event.KindTime {
		return v, nil
	}
	text := v.String()
	if parsed, ok := parseRFC3339(text); ok {
		return parsed, nil
	}
	t, ok := p.parseText(text)
	switch {
	case ok:
		return event.Time(t), nil
	case p.format != "":
		return v, fmt.Errorf("%.40q does not match --time-format %q", text, p.format)
	default:
		return v, fmt.Errorf(`%.40q is not an unambiguous time; specify its format, as in --time-format "%%d.%%m.%%y %%H:%%M" or --time-format unix`, text)
	}
}

func (p *timeParser) parseText(text string) (time.Time, bool) {
	if timestamp, ok := parseNumber(text); ok && (p.format == "" || p.unixUnit != 0) {
		return convertUnixTimestamp(timestamp, cmp.Or(p.unixUnit, inferUnixUnit(timestamp, text)))
	}
	if p.unixUnit != 0 {
		return time.Time{}, false
	}
	if strings.HasSuffix(p.format, " %H%M") {
		// Restore the leading zeros of the time of day: a spreadsheet saves 0035 as 35.
		start := strings.LastIndexByte(text, ' ') + 1
		if timeOfDay := text[start:]; len(timeOfDay) < 4 && isAllDigits(timeOfDay) {
			text = text[:start] + "000"[:4-len(timeOfDay)] + timeOfDay
		}
	}
	if t, ok := p.parseWithLayout(p.lastLayout, text); ok {
		return t, true
	}
	for _, layout := range p.layouts {
		if t, ok := p.parseWithLayout(layout, text); ok {
			p.lastLayout = layout
			return t, true
		}
	}
	return time.Time{}, false
}

func (p *timeParser) parseWithLayout(layout, text string) (time.Time, bool) {
	zone := p.zone
	if strings.HasSuffix(layout, "UTC") || strings.HasSuffix(layout, "GMT") {
		zone = time.UTC
	}
	t, err := time.ParseInLocation(layout, text, zone)
	return t, err == nil
}

// inferUnixUnit infers the unit of timestamp from its magnitude, which is unambiguous from 1973 on. It returns 0
// for a smaller timestamp, and if text, from which timestamp was parsed, may be a date such as 2020063012.
func inferUnixUnit(timestamp event.Value, text string) time.Duration {
	const compactLayout = "20060102150405"
	if (strings.HasPrefix(text, "19") || strings.HasPrefix(text, "20")) && len(text) <= len(compactLayout) && len(text)%2 == 0 {
		if _, err := time.Parse(compactLayout[:len(text)], text); err == nil {
			return 0
		}
	}
	switch magnitude := math.Abs(timestamp.Float()); {
	case magnitude < 1e8:
		return 0
	case magnitude < 1e11:
		return time.Second
	case magnitude < 1e14:
		return time.Millisecond
	case magnitude < 1e17:
		return time.Microsecond
	default:
		return time.Nanosecond
	}
}

// convertUnixTimestamp returns false if unit is 0 or the time is outside the years 0 to 9999.
func convertUnixTimestamp(timestamp event.Value, unit time.Duration) (time.Time, bool) {
	const minSeconds, maxSeconds = -62167219200, 253402300800
	switch seconds := timestamp.Float() * unit.Seconds(); {
	case unit == 0 || seconds < minSeconds || seconds >= maxSeconds:
		return time.Time{}, false
	case timestamp.Kind() == event.KindInteger:
		unitsPerSecond := int64(time.Second / unit)
		return time.Unix(timestamp.Int()/unitsPerSecond, timestamp.Int()%unitsPerSecond*int64(unit)), true
	default: // a float64 timestamp has only microsecond precision
		return time.UnixMicro(int64(math.Round(timestamp.Float() * (float64(unit) / 1e3)))), true
	}
}
