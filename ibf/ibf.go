// Package ibf implements the Index Bloom Filter, a compact probabilistic set of strings.
//
// A filter is an array of cells of [Params.CellBits] bits each. The array is divided into equal
// dimensions, and each dimension into partitions whose sizes are distinct primes. One hash of a
// key selects a dimension and one cell in each of its partitions. A second hash selects the
// key's bit within those cells.
//
// Invariant: [Filter.Has] has no false negatives. It may have false positives.
package ibf

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Limits on Params.
const (
	MaxPartitions = 16
	MaxCellBits   = 64
	MaxBytes      = 64 << 20
)

// The parameters that New uses: three bytes per key, for a false positive rate of about 1 in 8,000.
const (
	defaultPartitionCount = 6
	defaultCellBits       = 8
	cellsPerKey           = 3
	spareCells            = 32 // compensates for the uneven distribution of a small key count
	keysPerDimension      = 1024
	maxKeyCount           = 16 << 20 // keeps a filter within MaxBytes
)

// Params defines the layout of a filter.
type Params struct {
	// Dimensions is the count of dimensions, at least 1.
	Dimensions int
	// Partitions contains the cell count of each partition: distinct primes, in ascending order.
	Partitions []int
	// CellBits is the size of a cell in bits, from 1 to MaxCellBits.
	CellBits int
}

// Filter is an Index Bloom Filter. Has and Marshal may run concurrently with
// each other, but not with Add.
type Filter struct {
	params            Params
	cellsPerDimension uint64
	bits              []byte
}

// New returns an empty filter sized for keyCount keys. Adding more keys increases the false positive rate.
func New(keyCount int) *Filter {
	keyCount = min(max(keyCount, 0), maxKeyCount)
	p := Params{Dimensions: 1 + keyCount/keysPerDimension, CellBits: defaultCellBits}
	// Slide a window over the primes until their sum provides enough cells.
	for n := 2; len(p.Partitions) < defaultPartitionCount || p.Cells() < keyCount*cellsPerKey+spareCells; n++ {
		if isPrime(n) {
			p.Partitions = append(p.Partitions[max(0, len(p.Partitions)+1-defaultPartitionCount):], n)
		}
	}
	return allocateFilter(p)
}

// NewWith returns an empty filter with the layout p, or an error if p is invalid.
func NewWith(p Params) (*Filter, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	p.Partitions = slices.Clone(p.Partitions)
	return allocateFilter(p), nil
}

func allocateFilter(p Params) *Filter {
	return &Filter{params: p, cellsPerDimension: uint64(p.Cells() / p.Dimensions), bits: make([]byte, p.Bytes())}
}

// Add inserts key into the set.
func (f *Filter) Add(key string) {
	hash, baseBit := f.locateKey(key)
	cellBits := uint64(f.params.CellBits)
	for _, size := range f.params.Partitions {
		bitIndex := baseBit + hash%uint64(size)*cellBits
		f.bits[bitIndex/8] |= 1 << (bitIndex % 8)
		baseBit += uint64(size) * cellBits
	}
}

// Has reports whether key may be in the set. It tests the key's own bit in each cell. Testing
// whether the cells share any bit would cause CellBits times as many false positives.
func (f *Filter) Has(key string) bool {
	hash, baseBit := f.locateKey(key)
	cellBits := uint64(f.params.CellBits)
	for _, size := range f.params.Partitions {
		bitIndex := baseBit + hash%uint64(size)*cellBits
		if f.bits[bitIndex/8]&(1<<(bitIndex%8)) == 0 {
			return false
		}
		baseBit += uint64(size) * cellBits
	}
	return true
}

// locateKey returns the hash that selects key's cells, and baseBit, the index in f.bits of
// key's bit in the first cell of its dimension.
func (f *Filter) locateKey(key string) (hash, baseBit uint64) {
	hash = xxhash.Sum64String(key)
	var hashBytes [8]byte
	binary.LittleEndian.PutUint64(hashBytes[:], hash)
	cellBits := uint64(f.params.CellBits)
	// Multiplication, unlike a modulo, keeps the dimension independent of the cell indexes
	// when Dimensions is a multiple of a partition size.
	dimension, _ := bits.Mul64(hash, uint64(f.params.Dimensions))
	bit, _ := bits.Mul64(xxhash.Sum64(hashBytes[:]), cellBits)
	return hash, dimension*f.cellsPerDimension*cellBits + bit
}

// Params returns a copy of the filter's parameters.
func (f *Filter) Params() Params {
	p := f.params
	p.Partitions = slices.Clone(p.Partitions)
	return p
}

// Cells returns the number of cells in all dimensions.
func (p Params) Cells() int {
	cellsPerDimension := 0
	for _, size := range p.Partitions {
		cellsPerDimension += size
	}
	return cellsPerDimension * p.Dimensions
}

// Bytes returns the total size of the cells in bytes.
func (p Params) Bytes() int { return (p.Cells()*p.CellBits + 7) / 8 }

func (p Params) validate() error {
	switch {
	case p.Dimensions < 1:
		return fmt.Errorf("ibf: Dimensions is %d; use at least 1", p.Dimensions)
	case p.CellBits < 1 || p.CellBits > MaxCellBits:
		return fmt.Errorf("ibf: CellBits is %d; use 1 to %d bits", p.CellBits, MaxCellBits)
	case len(p.Partitions) < 1 || len(p.Partitions) > MaxPartitions:
		return fmt.Errorf("ibf: Partitions has %d elements; use 1 to %d partitions", len(p.Partitions), MaxPartitions)
	}
	previousSize, cellsPerDimension := 0, 0.0 // a float cannot overflow
	for _, size := range p.Partitions {
		if size <= previousSize || !isPrime(size) {
			return fmt.Errorf("ibf: Partitions is %v; use distinct primes in ascending order", p.Partitions)
		}
		previousSize = size
		cellsPerDimension += float64(size)
	}
	if size := cellsPerDimension * float64(p.Dimensions) * float64(p.CellBits) / 8; size > MaxBytes {
		return fmt.Errorf("ibf: a filter of %.0f bytes exceeds the limit of %d bytes; use fewer cells", size, MaxBytes)
	}
	return nil
}

// isPrime is exact, because ProbablyPrime has no false positives below 2^64.
func isPrime(n int) bool { return big.NewInt(int64(n)).ProbablyPrime(0) }
