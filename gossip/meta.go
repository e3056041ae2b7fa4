package gossip

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/hashicorp/memberlist"
)

// Meta is the metadata that a member announces to all other members.
type Meta struct {
	// Address is the member's gRPC address.
	Address string
	Site    string
	NoRelay bool
	// StorageID identifies the member's data directory, so that a restart at another address can be
	// distinguished from a name conflict. Zero means unknown.
	StorageID uint64
	// Version is the version of Summary.
	Version uint64
	// Summary is the member's subscription summary, which is opaque to this package.
	// It is omitted if it does not fit; the limit is about 450 bytes.
	Summary []byte
}

const flagNoRelay = 1

// encode returns a flags byte, [Meta.Disk], Version, and then the length-prefixed Address, Site and
// Summary. decodeMeta ignores trailing bytes, so later versions can append fields.
func (m Meta) encode() ([]byte, error) {
	b := []byte{0}
	if m.NoRelay {
		b[0] |= flagNoRelay
	}
	b = binary.LittleEndian.AppendUint64(b, m.StorageID)
	b = binary.LittleEndian.AppendUint64(b, m.Version)
	b = appendField(appendField(b, []byte(m.Address)), []byte(m.Site))
	if len(b) >= memberlist.MetaMaxSize {
		return nil, fmt.Errorf("the address and site total %d bytes, which does not fit in %d bytes of gossip metadata; shorten them",
			len(m.Address)+len(m.Site), memberlist.MetaMaxSize)
	}
	if withSummary := appendField(b, m.Summary); len(withSummary) <= memberlist.MetaMaxSize {
		return withSummary, nil
	}
	return appendField(b, nil), nil
}

func appendField(b, field []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

func decodeMeta(b []byte) (m Meta, ok bool) {
	const headerBytes = 17 // flags and two uint64 fields
	if len(b) < headerBytes {
		return Meta{}, false
	}
	m.NoRelay = b[0]&flagNoRelay != 0
	m.StorageID, m.Version = binary.LittleEndian.Uint64(b[1:]), binary.LittleEndian.Uint64(b[9:])
	b = b[headerBytes:]
	var fields [3][]byte
	for i := range fields {
		size, n := binary.Uvarint(b)
		if n <= 0 || size > uint64(len(b)-n) {
			return Meta{}, false
		}
		fields[i], b = b[n:][:size], b[n:][size:]
	}
	m.Address, m.Site = string(fields[0]), string(fields[1])
	if len(fields[2]) > 0 {
		m.Summary = bytes.Clone(fields[2])
	}
	return m, true
}
