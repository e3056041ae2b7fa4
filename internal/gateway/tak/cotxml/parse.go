package cotxml

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/event"
)

// Message is one CoT event.
type Message struct {
	// XML is the original event element. Only its end tag is normalized.
	XML       []byte
	UID, Type string
	// Time and Stale are zero if the attribute is missing.
	Time, Stale time.Time
	Callsign    string
	// Endpoint is set only when a TAK client reports its own position.
	Endpoint string
	Links    []Link
	// To contains the recipients in detail/marti/dest, as event addresses. It is empty for a broadcast.
	To []string
	// Digest is equal for two copies of a message, even if a server has added
	// flow tags or changed the attribute order, quoting or indentation.
	Digest Digest

	values  [attributeCount]event.Value
	remarks []byte
}

// Digest is a hash of a message's canonical content.
type Digest [16]byte

// Link refers to another event.
type Link struct{ UID, Type string }

const (
	endTag = "</event>"
	// flowTagsElement is the element in which TAK servers record that they forwarded a message.
	flowTagsElement = "_flow-tags_"
	// maxDepth limits the nesting of elements, because the recipients' parsers may be recursive.
	maxDepth = 64
)

// ErrNotUTF8 is the error for an event in another encoding.
var ErrNotUTF8 = errors.New("the event is not UTF-8; convert it")

// Parse parses exactly one event element, with no text before or after it. The message retains element.
func Parse(element []byte) (*Message, error) {
	if !bytes.HasPrefix(element, []byte("<event")) {
		return nil, errors.New("the XML does not start with <event")
	}
	if !utf8.Valid(element) {
		return nil, ErrNotUTF8
	}
	m := &Message{}
	decoder, canonical := xml.NewDecoder(bytes.NewReader(element)), make([]byte, 0, len(element))
	var path []string // the names of the open elements, starting with the root
	for {
		token, err := decoder.Token()
		if err != nil {
			return nil, wrapSyntaxError(err)
		}
		isInDigest := len(path) < 3 || path[2] != flowTagsElement
		switch t := token.(type) {
		case xml.StartElement:
			path = append(path, t.Name.Local)
			if len(path) > maxDepth {
				return nil, fmt.Errorf("element nesting exceeds the limit of %d levels; flatten the <detail>", maxDepth)
			}
			if err := m.readElement(path, t.Attr); err != nil {
				return nil, err
			}
			if isInDigest && t.Name.Local != flowTagsElement {
				canonical = appendCanonicalTag(canonical, len(path), t)
			}
		case xml.CharData:
			m.readText(path, t)
			if isInDigest {
				canonical = append(canonical, bytes.TrimSpace(t)...)
			}
		case xml.EndElement:
			path = path[:len(path)-1]
			if len(path) == 0 {
				if int(decoder.InputOffset()) < len(element) {
					return nil, errors.New("there is trailing data after the event element; remove it")
				}
				sum := sha256.Sum256(canonical)
				m.Digest = Digest(sum[:])
				if err := m.setXML(element); err != nil {
					return nil, err
				}
				return m, nil
			}
		case xml.Directive, xml.ProcInst:
			return nil, errors.New("the event contains an XML declaration or a DOCTYPE; remove it")
		}
	}
}

func wrapSyntaxError(err error) error {
	if syntaxError, ok := errors.AsType[*xml.SyntaxError](err); ok {
		return fmt.Errorf("the event is not well-formed XML (%.80s); correct it", syntaxError.Msg)
	}
	return fmt.Errorf("the event is not well-formed XML (%w); correct it", err)
}

// setXML stores element, normalized to end with the exact end tag that TAK clients search for.
func (m *Message) setXML(element []byte) error {
	if body, isSelfClosing := bytes.CutSuffix(element, []byte("/>")); isSelfClosing {
		element = slices.Concat(body, []byte(">"+endTag))
	} else if !bytes.HasSuffix(element, []byte(endTag)) {
		element = slices.Concat(element[:bytes.LastIndexByte(element, '<')], []byte(endTag))
	}
	if bytes.Count(element, []byte(endTag)) > 1 {
		return errors.New("the event contains an inner </event>, at which TAK clients would split it; escape it")
	}
	m.XML = element
	return nil
}

// appendCanonicalTag appends to dst the form of start tag t that is hashed for the digest.
// The bytes 0 and 1 are delimiters, since XML cannot contain them.
func appendCanonicalTag(dst []byte, depth int, t xml.StartElement) []byte {
	slices.SortStableFunc(t.Attr, func(a, b xml.Attr) int { return cmp.Compare(a.Name.Local, b.Name.Local) })
	dst = append(append(append(dst, 0, byte(depth)), t.Name.Local...), 1)
	for _, a := range t.Attr {
		dst = append(append(append(append(dst, a.Name.Local...), '='), a.Value...), 1)
	}
	return dst
}

// xmlAttributes are the attributes of one element.
type xmlAttributes []xml.Attr

// get returns the value of the first attribute with the given name, or "".
func (list xmlAttributes) get(name string) string {
	for _, a := range list {
		if a.Name == (xml.Name{Local: name}) {
			return a.Value
		}
	}
	return ""
}

// readElement extracts the known attributes of the element at path.
func (m *Message) readElement(path []string, a xmlAttributes) error {
	if len(path) == 1 {
		return m.readRoot(path[0], a)
	}
	if len(path) > 4 {
		return nil
	}
	switch strings.Join(path[1:], "/") {
	case "point":
		for _, i := range []int{attrLat, attrLon, attrHAE, attrCE, attrLE} {
			m.setNumber(i, a.get(attributeNames[i]))
		}
	case "detail/contact":
		m.Callsign, m.Endpoint = cmp.Or(m.Callsign, a.get("callsign")), cmp.Or(m.Endpoint, a.get("endpoint"))
		m.setText(attrCallsign, m.Callsign)
	case "detail/__chat":
		m.setText(attrCallsign, a.get("senderCallsign"))
		m.setText(attrChatroom, a.get("chatroom"))
	case "detail/track":
		m.setNumber(attrSpeed, a.get("speed"))
		m.setNumber(attrCourse, a.get("course"))
	case "detail/__group":
		m.setText(attrTeam, a.get("name"))
		m.setText(attrRole, a.get("role"))
	case "detail/status":
		m.setNumber(attrBattery, a.get("battery"))
	case "detail/emergency":
		m.setText(attrEmergency, a.get("type"))
	case "detail/link":
		if uid := a.get("uid"); uid != "" {
			m.Links = append(m.Links, Link{uid, a.get("type")})
		}
	case "detail/marti/dest":
		switch uid, callsign := a.get("uid"), a.get("callsign"); {
		case uid != "":
			m.To = append(m.To, FormatUIDAddress(uid))
		case callsign == "All Streaming": // TAK's name for a broadcast
		case callsign != "":
			m.To = append(m.To, FormatCallsignAddress(callsign))
		default: // a mission or group: its members are unknown, and the message must not become a broadcast
			m.To = append(m.To, "tak:other")
		}
	}
	return nil
}

func (m *Message) readText(path []string, text []byte) {
	if len(path) == 3 && path[1] == "detail" && path[2] == "remarks" {
		m.remarks = append(m.remarks, text...)
	}
}

func (m *Message) readRoot(name string, a xmlAttributes) (err error) {
	m.UID, m.Type = a.get("uid"), a.get("type")
	if name != "event" || m.UID == "" || m.Type == "" {
		return errors.New("the event has no uid or no type attribute; set both")
	}
	m.setText(attrUID, m.UID)
	m.setText(attrType, m.Type)
	m.setText(attrHow, a.get("how"))
	if m.Time, err = m.parseTime(attrTime, a); err != nil {
		return err
	}
	if m.Stale, err = m.parseTime(attrStale, a); err != nil {
		return err
	}
	_, err = m.parseTime(attrStart, a)
	return err
}
