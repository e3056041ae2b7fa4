// Package rowcodec compresses a stream of rows, for links on which bandwidth is scarcer
// than CPU time. A row is one event in the packed format of package event, and its
// shape is its type and attribute names.
//
// The codec is a context-mixing compressor, like those of the PAQ family, that knows the structure of a row:
//
//  1. The writer splits a row into fields, and selects a reference row: the earlier
//     row of the same shape that best predicts it.
//  2. Each field is coded as equal to the reference row's, as equal to the previous
//     value in its column, or explicitly. A number is then coded as a residual,
//     its difference from a prediction, and text is coded byte by byte.
//  3. For each bit, six context models estimate its probability, a mixer combines
//     the estimates, and a binary arithmetic coder codes the bit.
//
// Data that is not worth modeling is a literal, which bypasses the arithmetic coder.
// The writer and the reader run the same model code, and update it identically after each bit.
//
// Invariant: a [Reader] that is given a [Writer]'s messages in order returns exactly
// the rows that were written, valid or not, with their shapes and offsets. Both use bounded
// memory for any input. If their models ever diverge, a checksum turns that into an error.
//
// A message has four parts:
//
//	uvarint         twice the row count, plus 1 if the Writer has started a new model
//	4 bytes         the CRC-32 of the rows as a new event.Encoder packs them, little-endian
//	uvarint, bytes  the length of the arithmetic coder's output, and that output
//	the remainder   a packed message with one row for each literal: a binary payload, a long
//	                text, an invalid row, or a row whose shape does not fit in the model.
//	                An empty row declares each new shape.
//
// The model, including its hash function and constants, is part of the wire format.
// Any change to its predictions requires a new version of the link protocol.
package rowcodec
