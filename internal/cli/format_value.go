package cli

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// appendFloat appends the shortest text that parses back to f. It always has a decimal point or an
// exponent, so that it is not parsed as an integer; jsontext.AppendFloat would write 60 for 60.0.
func appendFloat(dst []byte, f float64) []byte {
	if magnitude := math.Abs(f); magnitude >= 1e21 || magnitude < 1e-6 && magnitude != 0 {
		return strconv.AppendFloat(dst, f, 'e', -1, 64)
	}
	dst = strconv.AppendFloat(dst, f, 'f', -1, 64)
	if f == math.Trunc(f) {
		dst = append(dst, ".0"...)
	}
	return dst
}

// appendTime appends unixNanos as an RFC 3339 time in UTC.
func appendTime(dst []byte, unixNanos int64) []byte {
	return time.Unix(0, unixNanos).UTC().AppendFormat(dst, time.RFC3339Nano)
}

// formatDuration rounds d to three significant digits, but to no less than microseconds and no more than seconds.
func formatDuration(d time.Duration) string {
	unit := time.Microsecond
	for unit < time.Second && d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}

// formatBytes formats byteCount with an SI prefix, as in "12 B" or "1.5 MB".
func formatBytes(byteCount uint64) string {
	units := [...]string{"B", "kB", "MB", "GB", "TB"}
	size, unitIndex := float64(byteCount), 0
	for ; size >= 1000 && unitIndex < len(units)-1; unitIndex++ {
		size /= 1000
	}
	return strconv.FormatFloat(size, 'f', min(unitIndex, 1), 64) + " " + units[unitIndex]
}

// formatCount returns count followed by the singular or plural of noun, as in "1 event" or "3 events".
func formatCount[N int | uint64](count N, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// formatOptional returns prefix+text, or "" if text is empty.
func formatOptional(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// Widths, in characters, at which text is truncated.
const (
	maxCellWidth = 48
	maxTermWidth = 96 // larger because the tolerance and the weight of a filter term are at its end
)

// truncateText replaces everything after the first maxWidth characters of text with "...".
func truncateText(text string, maxWidth int) string {
	if truncated := fmt.Sprintf("%.*s", maxWidth, text); len(truncated) < len(text) {
		return truncated + "..."
	}
	return text
}
