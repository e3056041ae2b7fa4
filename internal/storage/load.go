package storage

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
)

// LoadRecords calls visit for each record whose key starts with keyPrefix, in key order, until visit fails.
func LoadRecords(disk Reader, keyPrefix []byte, visit func(key, value []byte) error) error {
	// What follows the prefix is a number or UTF-8 text, and both sort below this bound.
	upperBound := slices.Concat(keyPrefix, bytes.Repeat([]byte{0xff}, numberSize+1))
	var visitErr error
	scanErr := disk.Scan(keyPrefix, upperBound, func(key, value []byte) bool {
		if err := visit(key, value); err != nil {
			visitErr = fmt.Errorf("record %q: %w", key, err)
		}
		return visitErr == nil
	})
	return cmp.Or(scanErr, visitErr)
}

// LoadMessages is LoadRecords for values that are protobuf messages of type M.
func LoadMessages[M any, P interface {
	*M
	proto.Message
}](disk Reader, keyPrefix []byte, visit func(key []byte, message P) error) error {
	return LoadRecords(disk, keyPrefix, func(key, value []byte) error {
		message := P(new(M))
		if err := proto.Unmarshal(value, message); err != nil {
			return err
		}
		return visit(key, message)
	})
}

// MarshalMessage returns a message's deterministic encoding, which is never nil and so is a valid Op.Value.
func MarshalMessage(message proto.Message) []byte {
	// Only a string that is not UTF-8 could fail, and the broker's inputs are validated against that.
	value, _ := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, message)
	return value
}
