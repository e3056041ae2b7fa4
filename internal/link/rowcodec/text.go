package rowcodec

const (
	ringBufferBits = 16 // so a uint16 position wraps around with the buffer
	// minMatchBytes is the length of the byte sequences by which the match model looks up earlier text.
	minMatchBytes  = 4
	matchTableBits = 14
)

// textModel predicts each byte of a text from the preceding bytes, from the reference row's text, and
// with a match model. That finds the last occurrence of the preceding bytes, and predicts the byte that followed it.
type textModel struct {
	ringBuffer    [1 << ringBufferBits]byte // the most recently coded text, with terminators
	writePosition uint16
	matchTable    [1 << matchTableBits]uint16 // by the hash of minMatchBytes bytes, the position after their last occurrence
	decoded       []byte                      // the current text so far
}

// codeText codes text and a terminator. previousFieldHash and referenceText are contexts.
// It returns false if a decoder finds no terminator within maxTextBytes.
func (t *textModel) codeText(m *mixer, column *columnModel, previousFieldHash uint32, referenceText, text string) (string, bool) {
	var previousBytes uint64      // the latest in the low byte
	var matchPosition uint16      // the position in ringBuffer of the byte that the match model predicts
	var matchLength uint32        // 1 + the bytes that the current match has predicted, or 0 if there is no match
	var referenceMatchBits uint32 // a bit for each previous byte, the latest lowest: 1 if referenceText has it at the same index
	prefixHash := column.id       // of the column and all the previous bytes
	t.decoded = t.decoded[:0]
	for i := range maxTextBytes + 1 {
		referenceSymbol, matchContext := getTextSymbol(referenceText, i), uint32(0)
		if matchLength > 0 {
			matchContext = uint32(t.ringBuffer[matchPosition]) | min(matchLength, 12)<<8
		}
		symbol := m.codeSymbol(&column.textWeights[min(matchLength, 2)], &contextSet{
			hashPair(column.id, uint32(previousBytes&0xff)), // order 1
			uint32(previousBytes & 0xffffff),                // order 3, shared by all columns
			hashPair(hashPair(column.id, referenceSymbol|referenceMatchBits&3<<8), uint32(min(i, 32))),
			hashPair(prefixHash, previousFieldHash),
			matchContext,
			prefixHash,
		}, 8, getTextSymbol(text, i))

		matchPosition++
		if matchContext != 0 && matchContext&0xff == symbol {
			matchLength++
		} else {
			matchLength = 0
		}
		t.ringBuffer[t.writePosition] = byte(symbol)
		t.writePosition++
		if symbol == textTerminator {
			if m.decoding {
				text = string(t.decoded)
			}
			return text, true
		}
		previousBytes = previousBytes<<8 | uint64(symbol)
		prefixHash = hashPair(prefixHash, symbol)
		referenceMatchBits = referenceMatchBits<<1 | boolToBit(symbol == referenceSymbol)
		t.decoded = append(t.decoded, byte(symbol))
		if i+1 >= minMatchBytes {
			// Comparing two bytes rejects most hash collisions and overwritten text.
			entry := &t.matchTable[hashPair(0, uint32(previousBytes))>>(32-matchTableBits)]
			if matchLength == 0 && t.ringBuffer[*entry-1] == byte(symbol) && t.ringBuffer[*entry-2] == byte(previousBytes>>8) {
				matchPosition, matchLength = *entry, 1
			}
			*entry = t.writePosition
		}
	}
	return "", false
}

// getTextSymbol returns text[i], or textTerminator if i is past the end.
func getTextSymbol(text string, i int) uint32 {
	if i < len(text) {
		return uint32(text[i])
	}
	return textTerminator
}
