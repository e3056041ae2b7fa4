package rowcodec

import "math/bits"

const (
	// contextCount is the number of context models that predict each bit.
	contextCount     = 6
	counterTableBits = 18
	// maxObservations is the count at which a bitCounter's learning rate stops decreasing.
	maxObservations = 63
	// A logit, ln(p/(1-p)), is a fixed-point number in units of 1/256, clamped to ±maxLogit.
	maxLogit = 8<<8 - 1
	// modeledIntegerBits is the number of bits after an integer's leading 1 that are modeled. The rest are treated as random.
	modeledIntegerBits = 11
)

// contextSet has a context for each model: a hash of some data that both ends know before a symbol is coded.
type contextSet [contextCount]uint32

// bitCounter is the adaptive probability of one bit in one context. It is an entry in a hash table.
type bitCounter struct {
	probability  uint16 // that the bit is 1, in units of 1/65536
	observations uint8  // saturates at maxObservations
	hashCheck    uint8  // further bits of the context's hash, to detect collisions
}

// weightSet has the mixer's weights, indexed by context and by a confidence level that increases with the counter's
// observations. A weight is in units of 1/65536, and is stored minus initialWeight so that the zero value is ready to use.
type weightSet [contextCount][4]int32

const (
	initialWeight = 1 << 16 / 4
	maxWeight     = 1 << 20
)

// mixer codes symbols bit by bit, by logistic mixing: it predicts a bit from the weighted sum
// of its contexts' logits, and then updates the weights by gradient descent.
// It uses only integer arithmetic, so that every architecture gives the same result.
type mixer struct {
	arithmeticCoder
	counters *[1 << counterTableBits]bitCounter
}

// logisticTable maps maxLogit plus a logit to a probability. logitTable maps a probability to a logit.
var logisticTable, logitTable = buildLogisticTables()

func buildLogisticTables() (logistic [2*maxLogit + 1]int16, logit [probabilityScale]int16) {
	const one, decay = 1 << 30, 1069555701 // decay/one is exp(-1/256)
	oddsAgainst := int64(one)              // oddsAgainst/one is exp(-x/256)
	for x := range maxLogit + 1 {
		p := int16(min((probabilityScale*one+one/2)/(one+oddsAgainst), probabilityScale-1))
		logistic[maxLogit+x], logistic[maxLogit-x] = p, probabilityScale-p
		oddsAgainst = oddsAgainst * decay / one
	}
	x := 0
	for p := range logit {
		for x < 2*maxLogit && int(logistic[x]) < p {
			x++
		}
		logit[p] = int16(x - maxLogit)
	}
	return logistic, logit
}

// learningRates has a bitCounter's learning rate, 1/(observations+1.5), in units of 1/32768.
var learningRates = func() (rates [maxObservations + 1]int32) {
	for observations := range rates {
		rates[observations] = 1 << 16 / int32(2*observations+3)
	}
	return rates
}()

func hashPair(a, b uint32) uint32 { return (bits.RotateLeft32(a, 15) ^ b + 1) * 0x9e3779b1 }

// codeBit codes bit, and updates the counters and weights. node distinguishes
// this binary decision from the others that are coded with the same contexts.
func (m *mixer) codeBit(weights *weightSet, contexts *contextSet, node, bit uint32) uint32 {
	var counters [contextCount]*bitCounter
	var selectedWeights [contextCount]*int32
	var logits [contextCount]int32
	var dotProduct int64
	for i, context := range contexts {
		hash := hashPair(context, node<<3|uint32(i))
		counter, hashCheck := &m.counters[hash>>(32-counterTableBits)], uint8(hash>>(24-counterTableBits))
		if counter.hashCheck != hashCheck || counter.observations == 0 {
			*counter = bitCounter{probability: 1 << 15, hashCheck: hashCheck}
		}
		counters[i] = counter
		selectedWeights[i] = &weights[i][bits.Len8(counter.observations)/2&3]
		logits[i] = int32(logitTable[counter.probability>>(16-probabilityBits)])
		dotProduct += int64(*selectedWeights[i]+initialWeight) * int64(logits[i])
	}
	probability := int32(logisticTable[maxLogit+min(max(dotProduct>>16, -maxLogit), maxLogit)])
	bit = m.codeWithProbability(bit, probability)
	predictionError, target := int32(bit)*probabilityScale-probability, int32(bit)*0xffff
	for i, counter := range counters {
		*selectedWeights[i] = min(max(*selectedWeights[i]+(predictionError*logits[i]+1<<10)>>11, -maxWeight), maxWeight)
		counter.probability = uint16(int32(counter.probability) + (target-int32(counter.probability))*learningRates[counter.observations&maxObservations]>>15)
		counter.observations = min(counter.observations+1, maxObservations)
	}
	return bit
}

// codeSymbol codes the low bitCount bits of value, most significant first. It uses the nodes from 1 to 1<<bitCount - 1.
func (m *mixer) codeSymbol(weights *weightSet, contexts *contextSet, bitCount int, value uint32) uint32 {
	node := uint32(1)
	for i := bitCount - 1; i >= 0; i-- {
		node = node<<1 | m.codeBit(weights, contexts, node, value>>i&1)
	}
	return node - 1<<bitCount
}

// integerWeights has the weights for the two parts of a coded integer.
type integerWeights struct{ exponent, signAndBits weightSet }

// codeInteger codes value like an Elias gamma code: a zero flag, the exponent
// (the position of the magnitude's leading 1), the sign, and the bits after the leading 1.
func (m *mixer) codeInteger(weights *integerWeights, contexts *contextSet, value int64) int64 {
	const zeroNode, firstSignNode = 0, 1 << 6
	if m.codeBit(&weights.exponent, contexts, zeroNode, boolToBit(value == 0)) == 1 {
		return 0
	}
	magnitude := computeMagnitude(value)
	exponent := int(m.codeSymbol(&weights.exponent, contexts, 6, uint32(bits.Len64(magnitude)-1)))
	signBit := m.codeBit(&weights.signAndBits, contexts, firstSignNode+uint32(exponent), boolToBit(value < 0))
	nodePrefix := (2 + uint32(exponent)<<1 | signBit) << (modeledIntegerBits + 1)
	result := uint64(1)
	for i := exponent - 1; i >= 0; i-- {
		if bit := uint32(magnitude >> i & 1); result < 1<<modeledIntegerBits {
			result = result<<1 | uint64(m.codeBit(&weights.signAndBits, contexts, nodePrefix|uint32(result), bit))
		} else {
			result = result<<1 | uint64(m.codeWithProbability(bit, probabilityScale/2))
		}
	}
	if signBit == 1 {
		result = -result
	}
	return int64(result)
}

func computeMagnitude(n int64) uint64 {
	if n < 0 {
		return -uint64(n)
	}
	return uint64(n)
}

// computeBitLength returns the number of bits in n's magnitude.
func computeBitLength(n int64) int { return bits.Len64(computeMagnitude(n)) }
