package rowcodec

import "slices"

const (
	valueIndexBits = 16
	// maxReferenceCandidates limits the rows that are evaluated as the reference for each new row.
	maxReferenceCandidates = 12
)

// valueIndex is a Writer's hash table for finding the latest row of a shape that has a given value in a given field.
// An entry is the low 16 bits of the shape's rowCount at that row. It may be stale or a collision, so it must be verified.
type valueIndex [1 << valueIndexBits]uint16

func (x *valueIndex) findEntry(state *shapeState, fieldIndex int, f *field) *uint16 {
	return &x[hashPair(hashPair(state.id, uint32(fieldIndex)), f.hash)>>(32-valueIndexBits)]
}

// addLatestRow indexes fields, which must be the row that was last added to state.
func (x *valueIndex) addLatestRow(state *shapeState, fields []field) {
	for i := range fields {
		*x.findEntry(state, i, &fields[i]) = uint16(state.rowCount)
	}
}

// findValue returns the distance to a retained row whose field at fieldIndex equals f, if it finds one.
func (x *valueIndex) findValue(state *shapeState, fieldIndex int, f *field) (distance int64, found bool) {
	distance = int64(uint16(state.rowCount) - *x.findEntry(state, fieldIndex, f))
	return distance, f.equals(getField(state.getRow(distance), fieldIndex))
}

// selectReferenceRow returns the distance to the row that best predicts fields. The candidates are
// the latest row and rows that share a value with fields. That finds the previous
// report of the same ship or station, whether or not the events have keys.
func (x *valueIndex) selectReferenceRow(state *shapeState, fields []field) (bestDistance int64) {
	triedDistances := make([]int64, 1, maxReferenceCandidates) // starts with distance 0
	minBits := estimateCodedBits(state, fields, state.getRow(0), 1<<30)
	for i := 0; i < len(fields) && len(triedDistances) < maxReferenceCandidates; i++ {
		distance, found := x.findValue(state, i, &fields[i])
		if !found || slices.Contains(triedDistances, distance) {
			continue
		}
		triedDistances = append(triedDistances, distance)
		distanceCost := 3 * computeBitLength(distance) / 2
		if bits := distanceCost + estimateCodedBits(state, fields, state.getRow(distance), minBits-distanceCost); bits < minBits {
			bestDistance, minBits = distance, bits
		}
	}
	return bestDistance
}

// estimateCodedBits estimates the coded size of fields with reference as their reference row. It returns early once that reaches limit.
func estimateCodedBits(state *shapeState, fields, reference []field, limit int) (bits int) {
	for fieldIndex := 0; fieldIndex < len(fields) && bits < limit; fieldIndex++ {
		f, referenceField, previous := &fields[fieldIndex], getField(reference, fieldIndex), &state.columns[fieldIndex].previous
		switch {
		case f.equals(referenceField):
		case f.equals(previous):
			bits++
		case f.kind >= kindInteger:
			bits += 3 + min(computeBitLength(f.mantissa-referenceField.convertMantissa(f.kind)), computeBitLength(f.mantissa-previous.convertMantissa(f.kind)))
		case f.kind == kindText:
			bits += 3
			for i := range len(f.text) {
				bits += 2 * int(boolToBit(getTextSymbol(referenceField.text, i) != uint32(f.text[i])))
			}
		default:
			bits += 3
		}
	}
	return bits
}
