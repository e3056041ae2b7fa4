package ibf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

const formatVersion = 1

var errInvalidHeader = errors.New("ibf: the header is truncated or malformed")

// Marshal returns the filter's encoding: one byte each for the format version, CellBits and the
// partition count, then varints for Dimensions and each partition size, then the cells.
func (f *Filter) Marshal() []byte {
	p := f.params
	b := make([]byte, 0, 3+(1+len(p.Partitions))*binary.MaxVarintLen32+len(f.bits))
	b = append(b, formatVersion, byte(p.CellBits), byte(len(p.Partitions)))
	b = binary.AppendUvarint(b, uint64(p.Dimensions))
	for _, size := range p.Partitions {
		b = binary.AppendUvarint(b, uint64(size))
	}
	return append(b, f.bits...)
}

// Unmarshal decodes b, and rejects any input that [Filter.Marshal] cannot produce.
// The filter does not alias b, and its cells use at most len(b) bytes.
func Unmarshal(b []byte) (*Filter, error) {
	if len(b) < 3 {
		return nil, errInvalidHeader
	}
	if b[0] != formatVersion {
		return nil, fmt.Errorf("ibf: format version %d is not the supported version %d; upgrade this program", b[0], formatVersion)
	}
	cellBits := int(b[1])
	varints := make([]int, 1+int(b[2])) // Dimensions, then Partitions
	b = b[3:]
	for i := range varints {
		v, n := binary.Uvarint(b)
		if n <= 0 || v > math.MaxInt32 || b[n-1] == 0 { // a final zero byte is a non-canonical varint, or the invalid value 0
			return nil, errInvalidHeader
		}
		varints[i], b = int(v), b[n:]
	}
	p := Params{Dimensions: varints[0], Partitions: varints[1:], CellBits: cellBits}
	if err := p.validate(); err != nil {
		return nil, err
	}
	if len(b) != p.Bytes() {
		return nil, fmt.Errorf("ibf: the cell data has %d bytes, but the header declares %d", len(b), p.Bytes())
	}
	f := allocateFilter(p)
	copy(f.bits, b)
	return f, nil
}
