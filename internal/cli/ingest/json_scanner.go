package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// recordSeparator starts each value of a JSON text sequence (RFC 7464).
const recordSeparator = 0x1e

// separatorBytes are the bytes that may occur between records.
const separatorBytes = "\n ,\t" + string(rune(recordSeparator)) + byteOrderMark

var errTruncatedJSON = errors.New("the JSON is truncated; close its strings and brackets")

// jsonScanner finds the boundaries of the records in JSON Lines, an array or a feature collection
// without parsing them. A collection of any size is therefore streamed, and a malformed record
// does not affect the others, whereas a jsontext.Decoder cannot resume after a syntax error.
type jsonScanner struct {
	buffer *textBuffer
	notes  *noteLog

	recordsPath    string // the dotted path of the array of records, if that is inside an object
	isPathExplicit bool   // the user chose recordsPath, so the array need not look like GeoJSON features

	parentNameOffsets []int // the offset of the member name of each object that scanValue has open
	inArray           bool  // the scanner is inside the array of records
	wrapperDepth      int   // the number of objects that enclose that array
	isLineDelimited   bool  // the last record was a top-level object on a single line
	recordCount       int
}

// scanRecord returns the text of the next record, which is valid until the next call.
func (s *jsonScanner) scanRecord() ([]byte, Position, error) {
	for {
		c, ok := s.skipSeparators()
		position := Position{Line: s.buffer.lineNumber()}
		switch {
		case !ok && s.inArray && s.buffer.readError() == nil:
			s.inArray = false
			return nil, position, &RecordError{position, errors.New("the JSON ends inside its array, so records may be missing; download the file again")}
		case !ok:
			return nil, position, s.buffer.err
		case c == '[' && !s.inArray:
			s.inArray = true
			s.buffer.discard(1)
			continue
		case c == ']' && s.inArray:
			s.buffer.discard(1)
			s.inArray = false
			if s.wrapperDepth > 0 { // skip the rest of the enclosing objects
				length, _ := s.scanValue(s.wrapperDepth)
				s.buffer.discard(length)
				s.wrapperDepth = 0
			}
			continue
		}
		s.recordCount++
		if s.inArray {
			position.Record = s.recordCount
		}
		if c != '{' {
			return nil, position, &RecordError{position, s.skipNonObject()}
		}
		previousWrapperDepth := s.wrapperDepth
		length, err := s.scanValue(0)
		text := s.buffer.unread()[:length]
		s.buffer.discard(length)
		switch {
		case err != nil && s.buffer.readError() != nil && len(s.buffer.unread()) == 0:
			return nil, position, s.buffer.readError()
		case err != nil:
			return nil, position, &RecordError{position, err}
		case s.wrapperDepth > previousWrapperDepth: // the object encloses the records, and is not one itself
			s.recordCount--
		default:
			s.isLineDelimited = !s.inArray && s.buffer.lineNumber() == position.Line
			return text, position, nil
		}
	}
}

// skipSeparators discards separatorBytes and returns the next byte without consuming it, or false if the input ends.
func (s *jsonScanner) skipSeparators() (next byte, ok bool) {
	for {
		text := s.buffer.unread()
		for i, c := range text {
			if c == '{' || strings.IndexByte(separatorBytes, c) < 0 {
				s.buffer.discard(i)
				return c, true
			}
		}
		s.buffer.discard(len(text))
		if !s.buffer.fill() {
			return 0, false
		}
	}
}

// skipNonObject discards one array element or, outside the array, one line. It returns the error to report for it.
func (s *jsonScanner) skipNonObject() error {
	line, _, _ := bytes.Cut(s.buffer.unread()[:min(len(s.buffer.unread()), 120)], []byte{'\n'})
	excerpt := string(line)
	if s.inArray {
		length, _ := s.scanValue(0)
		length = max(length, 1)
		s.buffer.discard(length)
		excerpt = excerpt[:min(len(excerpt), length)]
	} else {
		s.buffer.discardLine()
	}
	return fmt.Errorf("%.30q is not a JSON object; write each record as {\"name\": value}", excerpt)
}

// scanValue returns the length of the value at the start of the unread text. If depth is positive, that
// many brackets are already open, and the value ends when they are closed. If the value contains the
// array of records, scanValue stops after its opening bracket, and sets s.inArray and s.wrapperDepth.
func (s *jsonScanner) scanValue(depth int) (length int, err error) {
	var (
		inString, isEscaped bool
		previous            byte  // the last byte that is neither white space nor inside a string
		nameOffset          int   // the offset of the last string, which is a member name if a bracket follows
		sizeErr             error // set once part of an oversized value has been discarded
		isTopLevel          = depth == 0 && !s.inArray
	)
	s.parentNameOffsets = s.parentNameOffsets[:0]
	for i := 0; ; {
		text := s.buffer.unread()
		for ; i < len(text); i++ {
			c := text[i]
			if inString {
				for !isEscaped && c != '"' && c != '\\' && c != '\n' && i+1 < len(text) {
					i++
					c = text[i]
				}
				if c == '\n' {
					return i, errTruncatedJSON
				}
				inString, isEscaped = c != '"' || isEscaped, c == '\\' && !isEscaped
				continue
			}
			switch c {
			case ' ', '\t':
				continue
			case '\n':
				if depth == 0 || isTopLevel && s.isLineDelimited && previous != '{' {
					return i, errTruncatedJSON
				}
				continue
			case '"':
				inString, nameOffset = true, i
			case '{':
				// A brace that starts a line where no value is allowed begins the next record.
				if depth > 0 && i > 0 && text[i-1] == '\n' && previous != ':' && previous != '[' && (previous != ',' || depth == 1) {
					return i, errTruncatedJSON
				}
				if isTopLevel && depth == len(s.parentNameOffsets)+1 && depth < maxNestingDepth {
					s.parentNameOffsets = append(s.parentNameOffsets, nameOffset)
				}
				depth++
			case '[':
				if isTopLevel && depth == len(s.parentNameOffsets)+1 && sizeErr == nil &&
					s.matchesRecordsPath(text[:i], nameOffset) && s.containsRecords(text[:i], text[i+1:]) {
					s.noteProjection(text[:i])
					s.inArray, s.wrapperDepth = true, depth
					return i + 1, nil
				}
				depth++
			case '}', ']':
				depth--
				if depth <= 0 {
					return i + 1 + depth, sizeErr // at depth -1 the bracket belongs to the enclosing array
				}
				s.parentNameOffsets = s.parentNameOffsets[:min(len(s.parentNameOffsets), depth-1)]
			case ',':
				if depth == 0 {
					return i, sizeErr
				}
			}
			previous = c
		}
		if i > maxRecordBytes {
			s.buffer.discard(i)
			i, nameOffset, sizeErr = 0, 0, errRecordTooLong
		}
		if !s.buffer.fill() {
			return i, errTruncatedJSON
		}
	}
}

// matchesRecordsPath reports whether the names of the open objects, followed by the name at nameOffset in text, form s.recordsPath.
func (s *jsonScanner) matchesRecordsPath(text []byte, nameOffset int) bool {
	rest := "." + s.recordsPath
	for i := range len(s.parentNameOffsets) + 1 {
		offset := nameOffset
		if i < len(s.parentNameOffsets) {
			offset = s.parentNameOffsets[i]
		}
		name, _, _ := strings.Cut(unsafeString(text[offset+1:]), `"`)
		if !strings.HasPrefix(rest, ".") || !strings.HasPrefix(rest[1:], name) {
			return false
		}
		rest = rest[1+len(name):]
	}
	return rest == ""
}

var (
	featureStartPattern = regexp.MustCompile(`^\s*\{(?s:.*?)"(Feature|geometry)"`)
	epsgCodePattern     = regexp.MustCompile(`"crs"(?s:.*?)EPSG:+(\d+)`)
)

// containsRecords distinguishes the array of records from a member of an ordinary record that is also
// named "features". before and after are the buffered text on each side of the array's opening bracket.
func (s *jsonScanner) containsRecords(before, after []byte) bool {
	return s.isPathExplicit || bytes.Contains(before, []byte(`"FeatureCollection"`)) ||
		s.recordCount <= 1 && featureStartPattern.Match(after)
}

// noteProjection emits a note if the start of a feature collection declares a coordinate reference system other than WGS 84.
func (s *jsonScanner) noteProjection(collectionStart []byte) {
	if match := epsgCodePattern.FindSubmatch(collectionStart); match != nil && string(match[1]) != "4326" {
		s.notes.emitOnce("\x00crs", "the coordinates are in EPSG:%s and are sent unchanged; convert them to WGS 84 unless they are in degrees", match[1])
	}
}
