package subindex

import (
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/fieldcast/fieldcast/internal/base/keytable"
)

// Value is a point's value in one dimension. A search reads only Present and
// the field that the operators on that dimension use.
type Value struct {
	Coord   float64 // must not be NaN
	Key     Key
	Text    string
	Present bool // false if the point lacks the dimension
}

// Candidate is a box that may contain a point.
type Candidate[ID any] struct {
	ID ID
	// Sure means that the box was added as exact, and that the point satisfies all its constraints.
	Sure bool
}

// Searcher holds the scratch buffers for one goroutine's searches. The zero value is ready to use.
//
// In a large index, cache misses dominate a search. It therefore runs in stages, each of
// which prefetches everything that the next one reads. A prefetch is a load whose result is discarded.
type Searcher[ID any] struct {
	lookups      []bucketLookup[ID]
	hits         []bucketHit[ID]
	visits       []segmentVisit[ID]
	bucketHashes []uint64
	coords       [maxRanges]float64
	prefetchSink [2]ID // keeps the compiler from eliminating the prefetches of IDs
}

// bucketLookup is a pending lookup in a partition's buckets.
type bucketLookup[ID any] struct {
	keytable.Lookup[bucket[ID]]
	probe    *probe[ID]
	keyCheck uint64
}

// bucketHit is the result of a bucketLookup that found its bucket.
type bucketHit[ID any] struct {
	bucket   *bucket[ID]
	probe    *probe[ID]
	keyCheck uint64
}

// segmentVisit is a segment whose bounding box contains the point, with the results of findCandidateSlots.
type segmentVisit[ID any] struct {
	segment        *segment[ID]
	candidateSlots uint64
	boundarySlots  uint64
}

// maxIdleBufferCapacity limits the total capacity, in elements, of the buffers that Release keeps.
const maxIdleBufferCapacity = 1 << 12

// Release clears the searcher's references into the index, so that replaced segments
// can be garbage collected. Call it before leaving the searcher idle.
func (s *Searcher[ID]) Release() {
	clear(s.lookups[:cap(s.lookups)])
	clear(s.hits[:cap(s.hits)])
	clear(s.visits[:cap(s.visits)])
	s.prefetchSink = [2]ID{}
	if cap(s.lookups)+cap(s.visits)+cap(s.bucketHashes) > maxIdleBufferCapacity {
		*s = Searcher[ID]{}
	}
}

// Search appends to dst each box that may contain point. The values in point
// are at the indexes that were resolved when v was created.
func (s *Searcher[ID]) Search(dst []Candidate[ID], v *View[ID], point []Value) []Candidate[ID] {
	lookups := s.lookups[:0]
	for i := range v.probes {
		p := &v.probes[i]
		switch key, ok := p.computeKey(point); {
		case !ok:
		case p.keyedCount > 0 && p.signature[p.keyedCount-1].op == Substring:
			lookups = s.appendSubstringLookups(lookups, p, key, point[p.valueIndexes[p.keyedCount-1]].Text)
		default:
			if l := p.buckets.StartLookup(key.Hash); !l.IsMiss() {
				lookups = append(lookups, bucketLookup[ID]{l, p, key.Check})
			}
		}
	}
	s.lookups = lookups
	for i := range lookups {
		lookups[i].Prefetch()
	}

	hits := s.hits[:0]
	for _, l := range lookups {
		if b := l.Finish(); b != nil {
			hits = append(hits, bucketHit[ID]{b, l.probe, l.keyCheck})
		}
	}
	s.hits = hits
	for _, h := range hits {
		h.bucket.root.Load() // prefetch
	}

	for _, h := range hits {
		b, coords := h.bucket, s.coords[:0]
		for _, valueIndex := range h.probe.valueIndexes[h.probe.keyedCount:] {
			coords = append(coords, point[valueIndex].Coord)
		}
		if root := b.root.Load(); root != nil {
			dst = s.searchTree(dst, root, coords, h.keyCheck == b.keyCheck)
		} else if b.rect.contains(coords) {
			dst = append(dst, Candidate[ID]{b.id, b.exact && h.keyCheck == b.keyCheck})
		}
	}
	return dst
}

// computeKey returns point's bucket key, without the component for any Substring term.
// ok is false if no box in the partition can contain point.
func (p *probe[ID]) computeKey(point []Value) (key Key, ok bool) {
	signature := p.signature[:len(p.valueIndexes)]
	for i, valueIndex := range p.valueIndexes {
		switch t, value := &signature[i], &point[valueIndex]; {
		case !value.Present:
			return key, false
		case t.op == Keys:
			key = key.combineWith(value.Key)
		case t.op < Prefix: // Range and Present add nothing to the key
		case len(value.Text) < t.variant:
			return key, false
		case t.op == Prefix:
			key = key.combineWith(newPrefixKey(value.Text[:t.variant]))
		}
	}
	return key, true
}

// appendSubstringLookups slides a window over text, and appends one lookup for each
// distinct substring that has a bucket. key is the result of computeKey.
func (s *Searcher[ID]) appendSubstringLookups(lookups []bucketLookup[ID], p *probe[ID], key Key, text string) []bucketLookup[ID] {
	bucketHashes, windowSize := s.bucketHashes[:0], p.signature[p.keyedCount-1].variant
	if bucketCount := p.buckets.Len(); bucketCount <= 16 && bucketCount*16 < len(text)-windowSize {
		// Use every bucket: the caller can search a long text for a few substrings faster than each window can be hashed.
		p.buckets.ForEach(func(bucketHash uint64, _ *bucket[ID]) { bucketHashes = append(bucketHashes, bucketHash) })
	} else {
		hash, removalWeight := computeRollingHash(text[:windowSize])
		for end := windowSize; ; end++ {
			if bucketHash := key.combineWith(newSubstringKey(hash)).Hash; p.buckets.Get(bucketHash) != nil {
				bucketHashes = append(bucketHashes, bucketHash)
			}
			if end == len(text) {
				break
			}
			hash = hash*rollingHashBase + uint64(text[end]) - removalWeight*uint64(text[end-windowSize])
		}
	}
	s.bucketHashes = bucketHashes
	slices.Sort(bucketHashes)
	for _, bucketHash := range slices.Compact(bucketHashes) {
		lookups = append(lookups, bucketLookup[ID]{Lookup: p.buckets.StartLookup(bucketHash), probe: p})
	}
	return lookups
}

// searchTree traverses the segments under root breadth first, and appends to dst each box
// that contains coords. keyMatches is false if the point's key only collides with the bucket's.
func (s *Searcher[ID]) searchTree(dst []Candidate[ID], root *segment[ID], coords []float64, keyMatches bool) []Candidate[ID] {
	visits, dimCount := append(s.visits[:0], segmentVisit[ID]{segment: root}), len(coords)
	for levelStart := 0; levelStart < len(visits); {
		level := visits[levelStart:]
		levelStart = len(visits)
		for i := range level {
			level[i].candidateSlots, level[i].boundarySlots = level[i].segment.findCandidateSlots(coords)
		}
		for _, v := range level { // prefetch the rects and IDs that the next loop reads
			for slots := v.boundarySlots; slots != 0; slots &= slots - 1 {
				atomic.LoadUint64(&v.segment.rects[bits.TrailingZeros64(slots)*2*dimCount+dimCount])
			}
			if ids := v.segment.ids; ids != nil && v.candidateSlots != 0 {
				s.prefetchSink = [...]ID{ids[bits.TrailingZeros64(v.candidateSlots)], ids[bits.Len64(v.candidateSlots)-1]}
			}
		}
		for _, v := range level {
			seg, matchingSlots := v.segment, v.candidateSlots
			for slots := v.boundarySlots; slots != 0; slots &= slots - 1 {
				if slot := bits.TrailingZeros64(slots); !seg.rect(slot, dimCount).contains(coords) {
					matchingSlots &^= 1 << slot
				}
			}
			var exactSlots uint64
			if keyMatches {
				exactSlots = seg.exactSlots.Load()
			}
			for ; matchingSlots != 0; matchingSlots &= matchingSlots - 1 {
				if slot := bits.TrailingZeros64(matchingSlots); seg.children == nil {
					dst = append(dst, Candidate[ID]{seg.ids[slot], exactSlots>>slot&1 != 0})
				} else {
					seg.children[slot].liveSlots.Load() // prefetch
					visits = append(visits, segmentVisit[ID]{segment: seg.children[slot]})
				}
			}
		}
	}
	s.visits = visits
	return dst
}

// findCandidateSlots returns two bitsets. candidateSlots has the live slots whose boxes overlap
// the cell of coords in every dimension. boundarySlots has those candidates whose rects must be
// tested. The other candidates also overlap both adjacent cells, so they contain coords.
func (s *segment[ID]) findCandidateSlots(coords []float64) (candidateSlots, boundarySlots uint64) {
	candidateSlots = s.liveSlots.Load()
	if len(s.cellBitsets) == 0 && len(coords) > 0 {
		return candidateSlots, candidateSlots
	}
	interiorSlots := candidateSlots
	for d, x := range coords {
		bitsets := s.cellBitsets[d*cellCount+s.grids[d].findCell(x)-1:][:3]
		candidateSlots &= atomic.LoadUint64(&bitsets[1])
		interiorSlots &= atomic.LoadUint64(&bitsets[0]) & atomic.LoadUint64(&bitsets[2])
	}
	return candidateSlots, candidateSlots &^ interiorSlots
}
