// Package valuetag defines the type tag, one byte, that precedes each value of a packed row.
// proto/fieldcast/v1/packed.proto specifies the encoding.
package valuetag

// The tag values are part of the API and of the storage format, and must not change.
const (
	Absent = iota
	False
	True
	Integer
	Float
	Whole // a float64 with an integral value, encoded as a varint to save space
	Text
	Time
)
