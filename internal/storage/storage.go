// Package storage defines the key-value interface between the protocol logic and a disk,
// and the layout of the keys. Package pebblestore implements it.
package storage

import (
	"errors"
	"slices"
)

// ErrDamaged is wrapped by the error of an operation that found corrupt data.
var ErrDamaged = errors.New("damaged")

// Op sets a key, or deletes it if Value is nil. Key must not be empty or a single zero byte.
type Op struct {
	Key, Value []byte
	// Tail is an optional continuation of a non-empty Value. It avoids a copy to concatenate the two.
	Tail []byte
}

// Size returns the length of the key, the value and the tail in bytes.
func (op Op) Size() int { return len(op.Key) + len(op.Value) + len(op.Tail) }

// JoinValue returns Value followed by Tail.
func (op Op) JoinValue() []byte {
	if op.Tail == nil {
		return op.Value
	}
	return slices.Concat(op.Value, op.Tail)
}

// Reader reads an ordered key-value store. Its methods may be called concurrently.
type Reader interface {
	// Get returns a copy of key's value, or nil if there is none.
	Get(key []byte) ([]byte, error)
	// Scan yields the keys in [from, to) in ascending order, until yield returns false.
	// A nil bound is unbounded. yield may retain the key and the value.
	Scan(from, to []byte, yield func(key, value []byte) bool) error
}
