package ingest

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// isRecordedEvent reports whether record is an event in a recording.
func isRecordedEvent(record jsonObject) bool {
	return isObject(record.getMember("attributes")) &&
		record.getMember("type") != nil && record.getMember("score") != nil && record.getMember("origin") != nil
}

// requiredMemberByMarker maps the name of each marker to a member that its value always has.
var requiredMemberByMarker = map[string]string{"gap": "reason", "left": "reason", "snapshot_end": "unreached"}

// isRecordedMarker reports whether record is a marker: a line of a recording that is not an event, such as {"gap":{...}}.
func (p *jsonParser) isRecordedMarker(record jsonObject) bool {
	if len(record) != 1 || !isObject(record[0].value) {
		return false
	}
	requiredMember := requiredMemberByMarker[record[0].name]
	marker, err := p.parseObject(record[0].value)
	return requiredMember != "" && err == nil && marker.getMember(requiredMember) != nil
}

// restoreEvent parses a recorded event into p.names, p.values and header, and returns the type to publish it as.
func (p *jsonParser) restoreEvent(record jsonObject, header *event.Header) (eventType string, err error) {
	attributes, err := p.parseObject(record.getMember("attributes"))
	if err != nil {
		return "", err
	}
	var textNames []string // the attributes that are text although they would parse as times
	for _, member := range record {
		switch member.name {
		case "text":
			err = json.Unmarshal(member.value, &textNames)
		case "to":
			err = json.Unmarshal(member.value, &header.To)
		case "key":
			header.Key = p.unquoteString(member.value)
		case "delete":
			header.Delete = member.value[0] == 't'
		case "time":
			header.Time, err = time.Parse(time.RFC3339, p.unquoteString(member.value))
		case "ttl":
			header.TTL, err = time.ParseDuration(p.unquoteString(member.value))
		case "priority":
			header.Priority, err = event.ParsePriority(p.unquoteString(member.value))
		case "payload":
			header.Payload, err = base64.StdEncoding.DecodeString(p.unquoteString(member.value))
		}
		if err != nil {
			return "", fmt.Errorf("invalid %q in the recorded event: %w", member.name, err)
		}
	}
	slices.Sort(textNames)
	for _, member := range attributes {
		if _, isText := slices.BinarySearch(textNames, member.name); isText {
			p.addAttribute(member.name, event.Text(p.unquoteString(member.value)))
		} else if err := p.addMember(member.name, member.value, 0); err != nil {
			return "", err
		}
	}
	if p.options.KeepType {
		return p.unquoteString(record.getMember("type")), nil
	}
	return p.options.Type, nil
}
