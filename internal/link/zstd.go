package link

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/fieldcast/fieldcast/internal/peerpb"
)

const (
	// zstdWindowSize is how far back the compressor finds matches. It and maxUncompressedSize
	// also limit the memory that a peer can make the decompressor use.
	zstdWindowSize      = 1 << 20
	maxUncompressedSize = 1 << 20
	// maxExpectedZstdRatio limits how well the next frame is expected to compress.
	// If the frame turns out to be incompressible, it is that many times its target size.
	maxExpectedZstdRatio = 6
)

// zstdWriter and zstdReader take megabytes each, so they are created on first use and pooled afterwards.
// Both have a concurrency of 1, so they start no goroutines and need no Close.
type (
	zstdWriter struct {
		encoder *zstd.Encoder
		output  bytes.Buffer
	}
	zstdReader struct {
		decoder *zstd.Decoder
		input   bytes.Reader
	}
)

var zstdWriterPool, zstdReaderPool sync.Pool

// getZstdWriter returns a writer at the start of a new stream.
func getZstdWriter() (*zstdWriter, error) {
	if writer, ok := zstdWriterPool.Get().(*zstdWriter); ok {
		writer.encoder.Reset(&writer.output)
		return writer, nil
	}
	writer := new(zstdWriter)
	var err error
	writer.encoder, err = zstd.NewWriter(&writer.output, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedDefault),
		zstd.WithWindowSize(zstdWindowSize), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
	if err != nil {
		return nil, err
	}
	return writer, nil
}

// getZstdReader returns a reader at the start of a new stream.
func getZstdReader() (*zstdReader, error) {
	reader, isPooled := zstdReaderPool.Get().(*zstdReader)
	var err error
	if isPooled {
		err = reader.decoder.Reset(&reader.input)
	} else {
		reader = new(zstdReader)
		reader.decoder, err = zstd.NewReader(&reader.input, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindowSize),
			zstd.WithDecoderMaxMemory(zstdWindowSize), zstd.WithDecodeBuffersBelow(0))
	}
	if err != nil {
		return nil, err
	}
	return reader, nil
}

// compressor compresses frames as one zstd stream, so that even a single event can refer to earlier ones.
type compressor struct {
	writer *zstdWriter // nil until the stream starts
	// Moving sums of recent frame sizes. Unlike an average of ratios, they give a small frame little weight.
	inputBytes, outputBytes float64
}

func (c *compressor) isStarted() bool { return c.writer != nil }

// release ends the stream. The next call to compress starts a new one.
func (c *compressor) release() {
	if c.writer != nil {
		zstdWriterPool.Put(c.writer)
	}
	*c = compressor{}
}

// estimateInputSize returns how many bytes are expected to compress to outputSize.
// Before the stream starts, that is outputSize.
func (c *compressor) estimateInputSize(outputSize int) int {
	ratio := min(max(c.inputBytes/(c.outputBytes+1), 1), maxExpectedZstdRatio)
	return min(int(float64(outputSize)*ratio), maxUncompressedSize/2)
}

// compress adds data to the stream and returns the flushed output, which is valid until the next call on c.
func (c *compressor) compress(data []byte) ([]byte, error) {
	if c.writer == nil {
		writer, err := getZstdWriter()
		if err != nil {
			return nil, err
		}
		c.writer = writer
	}
	c.writer.output.Reset()
	if _, err := c.writer.encoder.Write(data); err != nil {
		return nil, err
	}
	if err := c.writer.encoder.Flush(); err != nil {
		return nil, err
	}
	c.inputBytes = ratioDecay*c.inputBytes + float64(len(data))
	c.outputBytes = ratioDecay*c.outputBytes + float64(c.writer.output.Len())
	return c.writer.output.Bytes(), nil
}

// decompressor decodes the output of a compressor.
type decompressor struct {
	reader *zstdReader // nil until the stream starts
}

// release ends the stream.
func (d *decompressor) release() {
	if d.reader != nil {
		d.reader.input.Reset(nil)
		zstdReaderPool.Put(d.reader)
		d.reader = nil
	}
}

// decompress returns the uncompressed fragments of frame, in memory that is never reused.
func (d *decompressor) decompress(frame *peerpb.Frame) ([]byte, error) {
	size := frame.UncompressedSize
	switch {
	case size == 0:
		return frame.Fragments, nil
	case size > maxUncompressedSize:
		return nil, fmt.Errorf("uncompressed_size %d exceeds the limit of %d bytes", size, maxUncompressedSize)
	case frame.RestartCompression:
		d.release()
		reader, err := getZstdReader()
		if err != nil {
			return nil, err
		}
		d.reader = reader
	case d.reader == nil:
		return nil, errors.New("the first compressed frame does not set restart_compression")
	}
	d.reader.input.Reset(frame.Fragments)
	fragments := make([]byte, size)
	if _, err := io.ReadFull(d.reader.decoder, fragments); err != nil {
		return nil, fmt.Errorf("zstd data does not decompress to its uncompressed_size of %d bytes: %w", size, err)
	}
	if extra := d.reader.input.Len(); extra > 0 {
		return nil, fmt.Errorf("%d bytes of zstd data remain after the uncompressed_size of %d bytes", extra, size)
	}
	return fragments, nil
}
