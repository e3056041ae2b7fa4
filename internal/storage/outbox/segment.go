package outbox

import (
	"maps"
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Segment is a consecutive part of a queue: either some rows of one batch, or one marker.
type Segment struct {
	Batch      *Batch    // nil for a marker
	RowIndexes []uint32  // ascending indexes into Batch.Rows
	Scores     []float64 // the match score of each row, or nil if all are 1
	// InterestVersion, in a peer's outbox, is the version of the peer's subscriptions against which
	// the rows were matched. It is 0 for unfiltered rows, which are matched when they are sent.
	InterestVersion uint64
	// KeysLeft, in a subscription's outbox, means that the rows are not delivered as events:
	// each only reports that its key has left the subscription.
	KeysLeft bool

	// A marker has one of these.
	Loss *peerpb.Loss
	Item *pb.Item

	// LastSequence is the sequence number of the last row, or of the marker. Append sets it.
	LastSequence uint64
}

// IsUnfiltered reports whether the segment, in a peer's outbox, has not been matched against that peer's subscriptions.
func (s Segment) IsUnfiltered() bool { return s.InterestVersion == 0 }

// FirstSequence returns the sequence number of the first row, or of the marker.
func (s Segment) FirstSequence() uint64 {
	if s.Batch == nil {
		return s.LastSequence
	}
	return s.Batch.SequenceAt(s.RowIndexes[0])
}

// ScoreAt returns the score of the row RowIndexes[i].
func (s Segment) ScoreAt(i int) float64 {
	if s.Scores == nil {
		return 1
	}
	return s.Scores[i]
}

// Slice returns the segment with only the rows RowIndexes[from:to].
func (s Segment) Slice(from, to int) Segment {
	s.RowIndexes = s.RowIndexes[from:to]
	if s.Scores != nil {
		s.Scores = s.Scores[from:to]
	}
	if to > from {
		s.LastSequence = s.Batch.SequenceAt(s.RowIndexes[to-from-1])
	}
	return s
}

// CountRowsThrough returns how many of the rows have a sequence number of at most sequence.
func (s Segment) CountRowsThrough(sequence uint64) int {
	return s.Batch.CountRowsThrough(s.RowIndexes, sequence)
}

// Filter returns the segment with only the rows for which keep returns true, and the same LastSequence.
// keep is called once for each row, in order, with rowIndex equal to RowIndexes[i].
// The slices are copied only if a row is kept after one was removed.
func (s Segment) Filter(keep func(i int, rowIndex uint32) bool) Segment {
	result, anyRemoved := s, false
	for i, rowIndex := range s.RowIndexes {
		switch isRetained := keep(i, rowIndex); {
		case !isRetained && !anyRemoved:
			anyRemoved = true
			result.RowIndexes = slices.Clip(s.RowIndexes[:i])
			if s.Scores != nil {
				result.Scores = slices.Clip(s.Scores[:i])
			}
		case isRetained && anyRemoved:
			result.RowIndexes = append(result.RowIndexes, rowIndex)
			if s.Scores != nil {
				result.Scores = append(result.Scores, s.Scores[i])
			}
		}
	}
	return result
}

// TakePrefix returns the leading rows that fit in maxBytes, but at least one, and their encoded size.
// Either all of them are expired or none is. Expired rows count as 0 bytes.
func (s Segment) TakePrefix(now monotonic.Time, maxBytes int) (prefix Segment, byteCount int, isExpired bool) {
	rowCount := 0
	for i, rowIndex := range s.RowIndexes {
		if s.Batch.HasTTL {
			expiresAt := s.Batch.ComputeExpiry(rowIndex)
			rowIsExpired := expiresAt != 0 && now >= expiresAt
			if i > 0 && rowIsExpired != isExpired {
				break
			}
			isExpired = rowIsExpired
		}
		if !isExpired {
			_, row := s.Batch.Rows.At(rowIndex)
			if i > 0 && byteCount+len(row) > maxBytes {
				break
			}
			const rowFramingBytes = 2
			byteCount += len(row) + rowFramingBytes
		}
		rowCount++
	}
	return s.Slice(0, rowCount), byteCount, isExpired
}

// ListTypes returns the sorted event types of the rows, or the types that a loss marker names.
func (s Segment) ListTypes() []string {
	if s.Batch == nil {
		return s.Loss.GetTypes()
	}
	var previous *event.Shape
	types := map[string]struct{}{}
	for _, rowIndex := range s.RowIndexes {
		if shape, _ := s.Batch.Rows.At(rowIndex); shape != previous {
			previous, types[shape.Type()] = shape, struct{}{}
		}
	}
	return slices.Sorted(maps.Keys(types))
}
