// Package strictyaml decodes YAML configuration files and rejects any content that would otherwise be ignored.
package strictyaml

import (
	"bytes"
	"errors"
	"io"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// Unmarshal decodes data into target. It rejects unknown fields and a second YAML
// document. Empty data leaves target unchanged.
func Unmarshal(data []byte, target any) error {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(target); err != nil && !errors.Is(err, io.EOF) {
		if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
			return errors.New(removeGoTypeNames(typeErr.Errors[0]))
		}
		return err
	}
	if err := decoder.Decode(&yaml.Node{}); !errors.Is(err, io.EOF) {
		return errors.New("the file has more than one YAML document; remove the --- between them")
	}
	return nil
}

// The messages of [yaml.TypeError] that mention a Go type.
var (
	unknownKeyRegexp = regexp.MustCompile(`field (.*?) not found in type .*`)
	wrongTypeRegexp  = regexp.MustCompile("cannot unmarshal !!\\w+( `.*`)? into .*")
)

// removeGoTypeNames rewrites message for a user who edits the file and does not know the Go types.
func removeGoTypeNames(message string) string {
	message = unknownKeyRegexp.ReplaceAllString(message, `unknown key "$1"; correct or remove it`)
	return wrongTypeRegexp.ReplaceAllString(message, "the value$1 has the wrong type; write a list as [a, b], a mapping as {key: value}, and a number in digits")
}
