package main

import (
	"iter"
	"math"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/fieldcast/fieldcast/ibf"
)

// keySet is the interface of the compared filters. All of them hash with xxhash.
type keySet interface {
	Add(key string)
	Has(key string) bool
}

type filterKind struct {
	name      string
	newFilter func(keyCount int) keySet
}

// The paper's geometry: four dimensions of four partitions, 4,000 cells in all.
const (
	paperDimensions = 4
	paperHashCount  = 4
	paperCellCount  = 4000
)

var (
	paperPartitions = []int{239, 241, 257, 263}
	// widePartitions has eight times as many cells, and so the same size in bytes at one bit per cell.
	widePartitions = []int{1993, 1997, 1999, 2011}

	ownBitIBF = filterKind{"IBF, own bit (ours)", func(int) keySet {
		f, _ := ibf.NewWith(ibf.Params{Dimensions: paperDimensions, Partitions: paperPartitions, CellBits: 8}) // the parameters are valid constants
		return f
	}}
	anyBitIBF = filterKind{"IBF, paper's query", func(int) keySet { return make(anyBitFilter, paperCellCount) }}

	equalCellFilters = []filterKind{
		{"standard", func(int) keySet { return &bloomFilter{newBitVector(paperCellCount), paperHashCount} }},
		{"standard, double hashing", func(int) keySet { return &doubleHashBloomFilter{newBitVector(paperCellCount), paperHashCount} }},
		{"symbol", func(int) keySet {
			return &symbolBloomFilter{newBitVector(paperCellCount), newBitVector(paperCellCount)}
		}},
		{"one-hash", func(int) keySet { return &oneHashFilter{newBitVector(paperCellCount), paperPartitions} }},
		anyBitIBF, ownBitIBF,
	}
	equalByteFilters = []filterKind{
		{"standard", func(int) keySet { return &bloomFilter{newBitVector(8 * paperCellCount), paperHashCount} }},
		{"standard, best k", func(keyCount int) keySet { return newOptimalBloomFilter(8*paperCellCount, keyCount) }},
		{"symbol", func(int) keySet {
			return &symbolBloomFilter{newBitVector(4 * paperCellCount), newBitVector(4 * paperCellCount)}
		}},
		{"one-hash", func(int) keySet { return &oneHashFilter{newBitVector(8 * paperCellCount), widePartitions} }},
		anyBitIBF, ownBitIBF,
	}
)

type bitVector []byte

func newBitVector(bitCount int) bitVector { return make(bitVector, (bitCount+7)/8) }
func (v bitVector) set(i uint64)          { v[i/8] |= 1 << (i % 8) }
func (v bitVector) has(i uint64) bool     { return v[i/8]&(1<<(i%8)) != 0 }

// mapToIndex maps hash uniformly to a bit index in v.
func (v bitVector) mapToIndex(hash uint64) uint64 {
	i, _ := bits.Mul64(hash, uint64(8*len(v)))
	return i
}

// computeNthHash is member n of a family of hash functions. Each call hashes key again, and mixes the result with n.
func computeNthHash(n int, key string) uint64 {
	const multiplier = 0x9e3779b97f4a7c15
	hash := xxhash.Sum64String(key) + uint64(n)*multiplier
	hash = (hash ^ hash>>32) * multiplier
	hash = (hash ^ hash>>29) * multiplier
	return hash ^ hash>>32
}

// bloomFilter is the standard Bloom filter, with k hash functions.
type bloomFilter struct {
	bits bitVector
	k    int
}

// newOptimalBloomFilter returns a filter of bitCount bits, whose k minimizes false positives for keyCount keys.
func newOptimalBloomFilter(bitCount, keyCount int) *bloomFilter {
	return &bloomFilter{newBitVector(bitCount), max(1, int(math.Round(math.Ln2*float64(bitCount)/float64(keyCount))))}
}

func (b *bloomFilter) Add(key string) {
	for n := range b.k {
		b.bits.set(b.bits.mapToIndex(computeNthHash(n, key)))
	}
}

func (b *bloomFilter) Has(key string) bool {
	for n := range b.k {
		if !b.bits.has(b.bits.mapToIndex(computeNthHash(n, key))) {
			return false
		}
	}
	return true
}

// doubleHashBloomFilter is the standard filter as libraries implement it: all k indexes derive from one hash of the
// key.
type doubleHashBloomFilter bloomFilter

func (b *doubleHashBloomFilter) Add(key string) {
	hash := xxhash.Sum64String(key)
	for n := range uint64(b.k) {
		b.bits.set(b.bits.mapToIndex(hash + n*(hash<<32)))
	}
}

func (b *doubleHashBloomFilter) Has(key string) bool {
	hash := xxhash.Sum64String(key)
	for n := range uint64(b.k) {
		if !b.bits.has(b.bits.mapToIndex(hash + n*(hash<<32))) {
			return false
		}
	}
	return true
}

// symbolBloomFilter has a vector of sign bits in addition to the data bits. Each hash yields an index and a sign; a
// negative sign requires the bit to be set in both vectors.
type symbolBloomFilter struct{ data, negative bitVector }

func (b *symbolBloomFilter) Add(key string) {
	for n := range paperHashCount {
		hash := computeNthHash(n, key)
		i := b.data.mapToIndex(hash)
		b.data.set(i)
		if hash&1 != 0 {
			b.negative.set(i)
		}
	}
}

func (b *symbolBloomFilter) Has(key string) bool {
	for n := range paperHashCount {
		hash := computeNthHash(n, key)
		if i := b.data.mapToIndex(hash); !b.data.has(i) || hash&1 != 0 && !b.negative.has(i) {
			return false
		}
	}
	return true
}

// enumerateCells yields the index of key's cell in each partition of its dimension, for a filter of cellCount cells.
func enumerateCells(key string, cellCount int, partitions []int) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		hash := xxhash.Sum64String(key)
		start := hash % paperDimensions * uint64(cellCount/paperDimensions)
		for _, size := range partitions {
			if !yield(start + hash%uint64(size)) {
				return
			}
			start += uint64(size)
		}
	}
}

// oneHashFilter has the IBF's dimensions and partitions, with one-bit cells.
type oneHashFilter struct {
	bits       bitVector
	partitions []int
}

func (b *oneHashFilter) Add(key string) {
	for i := range enumerateCells(key, 8*len(b.bits), b.partitions) {
		b.bits.set(i)
	}
}

func (b *oneHashFilter) Has(key string) bool {
	for i := range enumerateCells(key, 8*len(b.bits), b.partitions) {
		if !b.bits.has(i) {
			return false
		}
	}
	return true
}

// anyBitFilter is the IBF with the paper's query, which tests whether the key's cells have any bit in common.
type anyBitFilter []byte

func (b anyBitFilter) Add(key string) {
	for i := range enumerateCells(key, len(b), paperPartitions) {
		b[i] |= 1 << (computeNthHash(0, key) % 8)
	}
}

func (b anyBitFilter) Has(key string) bool {
	shared := byte(0xff)
	for i := range enumerateCells(key, len(b), paperPartitions) {
		shared &= b[i]
	}
	return shared != 0
}
