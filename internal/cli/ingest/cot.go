package ingest

import (
	"errors"
	"io"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
)

// cotParser reads Cursor-on-Target XML events.
type cotParser struct {
	reader       *cotxml.Reader
	typeOverride string // empty if each event keeps its own type
	foundEvent   bool   // the input has an <event> element, valid or not
}

func newCoTParser(buffer *textBuffer, options *Options) *cotParser {
	p := &cotParser{reader: cotxml.NewReader(buffer)}
	if !options.KeepType && options.Type+"." != cotxml.EventTypePrefix {
		p.typeOverride = options.Type
	}
	return p
}

func (p *cotParser) readRecord(e *event.Event) (Position, error) {
	var err error
	*e, err = p.reader.Next()
	if xmlErr, ok := errors.AsType[*cotxml.Error](err); ok {
		p.foundEvent = true
		position := Position{Line: xmlErr.Line}
		if errors.Is(xmlErr.Err, cotxml.ErrNotUTF8) {
			return position, &RecordError{position, errNotUTF8}
		}
		return position, &RecordError{position, xmlErr.Err}
	}
	if errors.Is(err, io.EOF) && !p.foundEvent {
		err = errors.New("the input has no Cursor-on-Target <event> element, and other XML is not supported; convert it to CSV or JSON")
	}
	if err != nil {
		return Position{}, err
	}
	p.foundEvent = true
	if p.typeOverride != "" {
		e.Shape = event.ShapeOf(p.typeOverride, e.Shape.Names()...)
	}
	return Position{Line: p.reader.Line()}, nil
}
