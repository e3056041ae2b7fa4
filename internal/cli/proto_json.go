package cli

import (
	"io"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
)

// writeProtoJSON writes each message as one line of JSON. For the convenience of scripts, and unlike
// protojson, it writes 64-bit integers as numbers, durations as seconds, and fields that are zero.
func writeProtoJSON[M proto.Message](out io.Writer, messages ...M) error {
	var text []byte
	for _, message := range messages {
		text = append(appendProtoMessage(text, message.ProtoReflect()), '\n')
	}
	_, err := out.Write(text)
	return err
}

func appendProtoMessage(dst []byte, message protoreflect.Message) []byte {
	if duration, ok := message.Interface().(*durationpb.Duration); ok {
		return appendFloat(dst, duration.AsDuration().Seconds())
	}
	fields := message.Descriptor().Fields()
	return appendCommaSeparated(dst, "{}", fields.Len(), func(dst []byte, i int) []byte {
		field := fields.Get(i)
		return appendProtoValue(append(dst, formatJSONLabel(string(field.Name()))...), message.Get(field))
	})
}

func appendProtoValue(dst []byte, v protoreflect.Value) []byte {
	switch value := v.Interface().(type) {
	case protoreflect.Message:
		return appendProtoMessage(dst, value)
	case protoreflect.List:
		return appendCommaSeparated(dst, "[]", value.Len(), func(dst []byte, i int) []byte { return appendProtoValue(dst, value.Get(i)) })
	case protoreflect.Map:
		entries := map[string]protoreflect.Value{}
		for key, entry := range value.Range {
			entries[key.String()] = entry
		}
		keys := slices.Sorted(maps.Keys(entries))
		return appendCommaSeparated(dst, "{}", len(keys), func(dst []byte, i int) []byte {
			return appendProtoValue(append(dst, formatJSONLabel(keys[i])...), entries[keys[i]])
		})
	case string:
		return appendJSONString(dst, value)
	case float64:
		if math.IsInf(value, 0) || math.IsNaN(value) {
			return append(dst, "null"...)
		}
		return appendFloat(dst, value)
	default: // an integer or a boolean
		return append(dst, v.String()...)
	}
}

// appendCommaSeparated appends itemCount items between brackets[0] and brackets[1].
func appendCommaSeparated(dst []byte, brackets string, itemCount int, appendItem func(dst []byte, index int) []byte) []byte {
	dst = append(dst, brackets[0])
	for i := range itemCount {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, i)
	}
	return append(dst, brackets[1])
}
