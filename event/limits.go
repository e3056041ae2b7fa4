package event

import "fmt"

// Limits holds the maximum sizes of one event.
type Limits struct {
	Bytes      int // of the packed row
	Attributes int
	NameBytes  int // of the type, the key and each attribute name
}

// DefaultLimits are a broker's limits unless it is configured otherwise.
var DefaultLimits = Limits{Bytes: 1 << 20, Attributes: 1024, NameBytes: 256}

// Check decodes row into e, as [Row.Decode] does. It returns an error if the event is invalid or exceeds l.
func (l *Limits) Check(shape *Shape, row Row, e *Event) error {
	switch {
	case shape.err != nil:
		return shape.err
	case len(row) > l.Bytes:
		return fmt.Errorf("the event takes %d bytes, which exceeds the limit of %d; split it or shrink its payload", len(row), l.Bytes)
	case len(shape.names) > l.Attributes:
		return fmt.Errorf("the event has %d attributes, which exceeds the limit of %d; move some into the payload", len(shape.names), l.Attributes)
	case shape.maxNameBytes > l.NameBytes:
		return fmt.Errorf("an attribute name or the type takes %d bytes, which exceeds the limit of %d; shorten it", shape.maxNameBytes, l.NameBytes)
	}
	if err := row.Decode(shape, e); err != nil {
		return err
	}
	if len(e.Key) > l.NameBytes {
		return fmt.Errorf("the key takes %d bytes, which exceeds the limit of %d; shorten it", len(e.Key), l.NameBytes)
	}
	return nil
}
