package rowcodec

import "github.com/fieldcast/fieldcast/event"

// The predictors of a number. Its residual is relative to one of them.
const (
	predictorReference      = iota // the same field of the reference row
	predictorPreviousValue         // the column's previous value
	predictorZero                  // 0, so the residual is the number itself
	predictorPreviousNumber        // the previous numeric field of this row
	predictorCount
)

// The IDs that separate the contexts of the three sequence models.
const (
	offsetGapModelID = 1 + iota
	shapeModelID
	referenceModelID
)

// minBackReferenceBytes is the length from which text costs less as a back reference than coded byte by byte.
const minBackReferenceBytes = 12

// model is the adaptive state of a Writer or a Reader. Its codeX methods
// encode or decode, as described at [arithmeticCoder], and update that state.
type model struct {
	mixer
	history
	textModel                                  textModel
	offsetGapModel, shapeModel, referenceModel sequenceModel
	valueIndex                                 *valueIndex // nil in a Reader

	// codeLiteral writes or reads the current message's next literal, with the shape of its row.
	codeLiteral func(*event.Shape, string) (*event.Shape, string)
	// remainingBytes limits a Reader's further output for this message. It is negative if the message is corrupt.
	remainingBytes int
}

// columnModel is the adaptive state of one column.
type columnModel struct {
	id       uint32 // a hash that separates this column's contexts from others
	previous field  // the value that was last coded in this column
	// predictorErrors has an exponentially decaying sum of each predictor's residual lengths.
	predictorErrors [predictorCount]int32

	equalityWeights, kindWeights          weightSet
	textWeights                           [3]weightSet // selected by the text model's match length
	residualWeights, backReferenceWeights integerWeights
}

// sequenceModel predicts an integer that occurs once in each row from its three previous values.
type sequenceModel struct {
	weights integerWeights
	recent  [3]uint32 // the latest first
}

func (s *sequenceModel) codeNext(m *mixer, modelID, extraContext uint32, value int64) int64 {
	order1 := hashPair(modelID, s.recent[0])
	order2 := hashPair(order1, s.recent[1])
	order3 := hashPair(order2, s.recent[2])
	extra := hashPair(modelID, extraContext)
	contexts := contextSet{modelID, order1, order2, order3, extra, hashPair(extra, uint32(computeBitLength(int64(s.recent[0]))))}
	value = m.codeInteger(&s.weights, &contexts, value)
	s.recent = [...]uint32{uint32(value), s.recent[0], s.recent[1]}
	return value
}

func newModel() *model {
	return &model{counters: new([1 << counterTableBits]bitCounter), history: newHistory()}
}

// releaseMessage drops m's references to the current message's buffers.
func (m *model) releaseMessage() { m.arithmeticCoder, m.codeLiteral = arithmeticCoder{}, nil }

func (m *model) markCorrupt() { m.remainingBytes = -1 }

// isCorrupt reports whether a Reader has found the current message to be invalid.
func (m *model) isCorrupt() bool { return m.decoding && (m.remainingBytes < 0 || m.hasOverrun()) }

// codeOffsetGap codes the number of offsets that are skipped before a row.
func (m *model) codeOffsetGap(gap int64) int64 {
	return m.offsetGapModel.codeNext(&m.mixer, offsetGapModelID, 0, gap)
}

// codeShape codes a row's shape, and adds it to the model if it is new. It returns nil if
// the shape does not fit, in which case the row is a literal, or if the message is corrupt.
func (m *model) codeShape(shape *event.Shape) *shapeState {
	var symbol int64 // 0 for a new shape, and otherwise 1 + its id
	if state := m.stateByShape[shape]; state != nil {
		symbol = int64(state.id) + 1
	}
	symbol = m.shapeModel.codeNext(&m.mixer, shapeModelID, 0, symbol)
	switch {
	case symbol == 0 && m.isSchemaFull():
		return nil
	case symbol == 0:
		if shape, _ = m.codeLiteral(shape, ""); shape != nil {
			return m.addShape(shape)
		}
	case symbol > 0 && symbol <= int64(len(m.shapeStates)):
		return m.shapeStates[symbol-1]
	}
	m.markCorrupt()
	return nil
}

// rowCursor is the state of the row that is being coded.
type rowCursor struct {
	state          *shapeState
	fieldIndex     int
	reference      []field // the reference row, or nil
	distanceBits   uint32  // the bit length of the distance to the reference row
	previousField  *field
	previousNumber *field
	mismatchBits   uint32 // a bit for each coded field, the latest lowest: 1 if it differed from the reference row's
}

func (c *rowCursor) column() *columnModel { return c.state.columns[c.fieldIndex] }

func (c *rowCursor) referenceField() *field { return getField(c.reference, c.fieldIndex) }

// codeRow codes the distance to a row's reference row, and then its fields.
// A Reader passes an empty slice, to which the fields are appended.
func (m *model) codeRow(state *shapeState, fields []field) []field {
	var distance int64
	if !m.decoding {
		distance = m.valueIndex.selectReferenceRow(state, fields)
	}
	distance = m.referenceModel.codeNext(&m.mixer, referenceModelID, state.id, distance)
	cursor := rowCursor{
		state: state, reference: state.getRow(distance), distanceBits: uint32(computeBitLength(distance)),
		previousField: &zeroField, previousNumber: &zeroField,
	}
	for ; !m.isCorrupt(); cursor.fieldIndex++ {
		if cursor.fieldIndex == len(state.columns) { // the terminator is missing
			m.markCorrupt()
			break
		}
		if m.decoding {
			fields = append(fields, field{})
		}
		if cursor.fieldIndex > 0 && !isFieldPresent(fields[0].mantissa, cursor.fieldIndex) {
			continue
		}
		f := &fields[cursor.fieldIndex]
		m.codeField(&cursor, f)
		m.remainingBytes -= len(f.text)
		isLiteralRow := cursor.fieldIndex == 0 && f.kind != kindInteger
		if isLiteralRow || cursor.fieldIndex >= firstValueIndex && f.kind == kindEnd {
			m.addRow(state, fields)
			break
		}
		cursor.previousField = f
		if f.kind >= kindInteger {
			cursor.previousNumber = f
		}
	}
	if !m.decoding {
		m.valueIndex.addLatestRow(state, fields)
	}
	return fields
}

// codeField codes *f in place: as equal to the reference row's field, as equal to the column's previous value, or explicitly.
func (m *model) codeField(cursor *rowCursor, f *field) {
	const referenceNode, previousNode = 0, 1 << kindBits // the nodes in between code the kind
	column, reference := cursor.column(), cursor.referenceField()
	predictionsAgree := reference.equals(&column.previous)
	seed := hashPair(column.id, boolToBit(predictionsAgree))
	contexts := contextSet{
		hashPair(seed, cursor.state.id<<8|cursor.distanceBits),
		hashPair(seed, cursor.mismatchBits&0xfff),
		hashPair(seed, uint32(reference.errorClass)<<8|uint32(cursor.previousField.errorClass)),
		hashPair(seed, reference.hash),
		hashPair(hashPair(seed, cursor.previousField.hash), reference.hash),
		hashPair(seed, uint32(column.previous.kind)<<16|uint32(reference.kind)<<8|cursor.mismatchBits&3<<1|boolToBit(column.previous.errorClass == 0)),
	}
	mismatch := m.codeBit(&column.equalityWeights, &contexts, referenceNode, boolToBit(!f.equals(reference)))
	switch {
	case mismatch == 0:
		*f = *reference
		f.errorClass = 0
	case !predictionsAgree && m.codeBit(&column.equalityWeights, &contexts, previousNode, boolToBit(f.equals(&column.previous))) == 1:
		*f = column.previous
		f.errorClass = 1
	default:
		m.codeExplicitField(cursor, &contexts, f)
	}
	cursor.mismatchBits = cursor.mismatchBits<<1 | mismatch
	column.previous = *f
	if f.kind == kindLiteral {
		column.previous.text = ""
	}
}

// codeExplicitField codes the kind and then the value of *f, in place. kindContexts predict the kind.
func (m *model) codeExplicitField(cursor *rowCursor, kindContexts *contextSet, f *field) {
	column, kind := cursor.column(), f.kind
	var distance int64
	if !m.decoding && (kind == kindFloat64 || kind == kindText && len(f.text) >= minBackReferenceBytes) {
		var found bool
		if distance, found = m.valueIndex.findValue(cursor.state, cursor.fieldIndex, f); found {
			kind = kindBackReference
		}
	}
	kind = fieldKind(m.codeSymbol(&column.kindWeights, kindContexts, kindBits, uint32(kind)))
	errorClass := 2
	switch {
	case kind >= kindCount:
		m.markCorrupt()
	case kind >= kindInteger:
		var mantissa int64
		mantissa, errorClass = m.codeMantissa(cursor, kind, f.mantissa)
		*f = newScalarField(kind, mantissa)
	case kind == kindBackReference:
		distance = m.codeBackReference(cursor, distance)
		*f = *getField(cursor.state.getRow(distance), cursor.fieldIndex)
	case kind == kindLiteral:
		_, text := m.codeLiteral(cursor.state.shape, f.text)
		*f = newLiteralField(text)
	case kind == kindText:
		text, ok := m.textModel.codeText(&m.mixer, column, cursor.previousField.hash, cursor.referenceField().text, f.text)
		*f = newTextField(text)
		if !ok {
			m.markCorrupt()
		}
	case kind == kindEnd:
		*f = field{}
	default:
		*f = newScalarField(kind, 0)
	}
	f.errorClass = uint8(errorClass)
}

// codeBackReference codes the distance to an earlier row that has the current field's value.
func (m *model) codeBackReference(cursor *rowCursor, distance int64) int64 {
	column := cursor.column()
	seed := hashPair(column.id, uint32(kindBackReference))
	return m.codeInteger(&column.backReferenceWeights, &contextSet{
		seed,
		hashPair(seed, cursor.state.id),
		hashPair(seed, cursor.distanceBits),
		hashPair(seed, cursor.previousField.hash),
		hashPair(seed, cursor.mismatchBits&7),
		uint32(kindBackReference),
	}, distance)
}

// codeMantissa codes mantissa as a residual from the column's predictor with the lowest recent error.
func (m *model) codeMantissa(cursor *rowCursor, kind fieldKind, mantissa int64) (_ int64, errorClass int) {
	column, reference := cursor.column(), cursor.referenceField()
	predictions := [predictorCount]int64{
		predictorReference:      reference.convertMantissa(kind),
		predictorPreviousValue:  column.previous.convertMantissa(kind),
		predictorZero:           0,
		predictorPreviousNumber: cursor.previousNumber.convertMantissa(kind),
	}
	predictor := 0
	for i, predictorError := range column.predictorErrors {
		if predictorError < column.predictorErrors[predictor] {
			predictor = i
		}
	}
	seed := hashPair(column.id, uint32(kind)<<8|uint32(predictor))
	residual := m.codeInteger(&column.residualWeights, &contextSet{
		hashPair(seed, cursor.state.id),
		hashPair(seed, uint32(reference.errorClass)<<8|cursor.distanceBits),
		hashPair(seed, uint32(cursor.previousField.errorClass)),
		hashPair(seed, uint32(column.previous.errorClass)),
		hashPair(seed, uint32(predictions[predictor])),
		hashPair(seed, cursor.previousField.hash),
	}, mantissa-predictions[predictor])
	mantissa = predictions[predictor] + residual
	for i, prediction := range predictions {
		column.predictorErrors[i] += int32(computeBitLength(mantissa-prediction))<<4 - column.predictorErrors[i]>>6
	}
	return mantissa, 3 + computeBitLength(residual)
}
