// Package cotxml reads and writes Cursor-on-Target (CoT) XML, the message format of TAK mapping clients.
//
// A CoT message is one <event> element. Its uid identifies an object on the map, its type is a
// dash-separated hierarchy such as a-f-G-U-C, and its stale time is when it expires. A stream is
// a sequence of such elements with no enclosing document.
//
// Invariant: a [Message] contains one well-formed event element that ends with its
// only "</event>", because TAK clients split a stream at that string.
package cotxml

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/fieldcast/fieldcast/event"
)

// Error reports one invalid event; the caller can continue reading after it.
// It never quotes the input between events, which may contain a password.
type Error struct {
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

var (
	startTagPattern       = regexp.MustCompile(`<event[\s/>]`)
	selfClosingTagPattern = regexp.MustCompile(`^<event(\s+[^\s=]+\s*=\s*("[^"]*"|'[^']*'))*\s*/>$`)
	errTruncated          = errors.New("the event is truncated; end it with </event>")
)

// Reader splits a UTF-8 file or stream into events. It skips declarations, comments and
// other elements between events, and never waits for input beyond the end of an event.
type Reader struct {
	// MaxBytes limits the size of one event, and therefore the reader's memory.
	MaxBytes int

	input        *bufio.Reader
	element      []byte // the part of the current event that has been read
	inEvent      bool   // a start tag has been read, and its end tag has not
	isOversized  bool   // the current event exceeds MaxBytes, so the rest of it is discarded
	sectionEnd   string // the terminator of the current comment or CDATA section, or ""
	unreadTag    []byte // a start tag that the next readChunk returns again
	newlineCount int
	eventLine    int // the line on which the last event started
}

// NewReader returns a reader whose events fit a broker's default limits.
func NewReader(r io.Reader) *Reader {
	return &Reader{MaxBytes: event.DefaultLimits.Bytes / 2, input: bufio.NewReader(r)}
}

// Line returns the 1-based line number on which the last event started.
func (r *Reader) Line() int { return r.eventLine }

// Next reads a message and converts it with [Message.ToEvent]. Its errors are those of [Reader.ReadMessage].
func (r *Reader) Next() (event.Event, error) {
	m, err := r.ReadMessage()
	if err != nil {
		return event.Event{}, err
	}
	return m.ToEvent(), nil
}

// ReadMessage returns the next message. An *[Error] affects one event only; any other error, such as io.EOF, ends the stream.
func (r *Reader) ReadMessage() (*Message, error) {
	for {
		chunk, err := r.readChunk()
		if err != nil {
			if r.inEvent && errors.Is(err, io.EOF) {
				return nil, r.rejectEvent(errTruncated)
			}
			return nil, err
		}
		tag := r.scanTag(chunk)
		if isStartTag(tag) {
			// An earlier event that is still incomplete is truncated. Report it, and process tag in the next call.
			if beforeTag := chunk[:len(chunk)-len(tag)]; r.inEvent || startTagPattern.Match(beforeTag) {
				r.unreadTag = tag
				if !r.inEvent { // it was truncated inside its own start tag
					r.eventLine = r.findStartLine(chunk[startTagPattern.FindIndex(beforeTag)[0]:])
				}
				return nil, r.rejectEvent(errTruncated)
			}
			r.inEvent = true
			r.element = r.element[:0]
			r.eventLine = r.findStartLine(tag)
			chunk = tag
		}
		if r.inEvent && len(r.element)+len(chunk) > r.MaxBytes {
			r.isOversized = true
		}
		if r.inEvent && !r.isOversized {
			r.element = append(r.element, chunk...)
		}
		if isEndTag(tag) || isSelfClosingTag(tag) {
			return r.finishEvent()
		}
	}
}

// findStartLine returns the line on which suffix, the last bytes that were read, starts.
func (r *Reader) findStartLine(suffix []byte) int {
	return 1 + r.newlineCount - bytes.Count(suffix, []byte("\n"))
}

// finishEvent parses the current event after its last tag has been read.
func (r *Reader) finishEvent() (*Message, error) {
	switch {
	case !r.inEvent:
		r.eventLine = 1 + r.newlineCount
		return nil, r.rejectEvent(errors.New("</event> has no matching start tag; start each event with <event"))
	case r.isOversized:
		return nil, r.rejectEvent(fmt.Errorf("the event exceeds the limit of %d bytes; shorten its <detail>", r.MaxBytes))
	}
	m, err := Parse(bytes.Clone(r.element))
	if err != nil {
		return nil, r.rejectEvent(err)
	}
	r.inEvent = false
	return m, nil
}

// rejectEvent discards the current event and returns err as an *[Error].
func (r *Reader) rejectEvent(err error) error {
	r.inEvent, r.isOversized = false, false
	return &Error{r.eventLine, err}
}

// readChunk reads up to and including the next ">". If the chunk exceeds MaxBytes, only its end is returned.
func (r *Reader) readChunk() ([]byte, error) {
	if tag := r.unreadTag; tag != nil {
		r.unreadTag = nil
		return tag, nil
	}
	const overlapBytes = 16 // retained from an oversized chunk, in case a tag spans two reads
	var chunk []byte
	for {
		data, err := r.input.ReadSlice('>')
		r.newlineCount += bytes.Count(data, []byte("\n"))
		if chunk == nil && err == nil {
			return data, nil
		}
		if len(chunk) > r.MaxBytes {
			r.isOversized = r.inEvent
			chunk = append(chunk[:0], chunk[max(0, len(chunk)-overlapBytes):]...)
		}
		chunk = append(chunk, data...)
		if errors.Is(err, io.EOF) && !r.inEvent && r.sectionEnd == "" && startTagPattern.Match(chunk) {
			return chunk, nil // an event that is truncated inside its start tag
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return chunk, err
		}
	}
}

// scanTag returns the tag at the end of chunk, or nil if chunk ends inside a comment or CDATA section.
// It updates sectionEnd, so it must be called once for each chunk.
func (r *Reader) scanTag(chunk []byte) []byte {
	if r.sectionEnd == "" {
		commentIndex, cdataIndex := bytes.Index(chunk, []byte("<!--")), bytes.Index(chunk, []byte("<![CDATA["))
		if commentIndex >= 0 && (cdataIndex < 0 || commentIndex < cdataIndex) {
			r.sectionEnd = "-->"
		} else if cdataIndex >= 0 {
			r.sectionEnd = "]]>"
		}
	}
	tag := chunk[max(bytes.LastIndexByte(chunk, '<'), 0):]
	if r.sectionEnd == "" {
		return tag
	}
	if r.inEvent && isEndTag(tag) { // an unterminated section invalidates one event, not the rest of the stream
		r.sectionEnd = ""
		return tag
	}
	if bytes.HasSuffix(chunk, []byte(r.sectionEnd)) {
		r.sectionEnd = ""
	}
	return nil
}

func isStartTag(tag []byte) bool {
	const prefix = "<event"
	return len(tag) > len(prefix) && string(tag[:len(prefix)]) == prefix && startTagPattern.Match(tag[:len(prefix)+1])
}

func isEndTag(tag []byte) bool {
	rest, ok := bytes.CutPrefix(tag, []byte("</event"))
	return ok && string(bytes.TrimLeft(rest, " \t\r\n")) == ">"
}

func isSelfClosingTag(tag []byte) bool {
	return bytes.HasPrefix(tag, []byte("<event")) && bytes.HasSuffix(tag, []byte("/>")) && selfClosingTagPattern.Match(tag)
}
