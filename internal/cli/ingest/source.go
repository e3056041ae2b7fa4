package ingest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	chunkSize     = 128 << 10
	gzipFirstByte = 0x1f
)

var (
	errNotUTF8     = errors.New("the text is not valid UTF-8; specify its encoding, as in --encoding windows-1252")
	errBinaryInput = errors.New("the input is not UTF-8 text; specify its encoding, as in --encoding utf-16le, or extract or export it as CSV or JSON")
)

// source provides the bytes of an input. A regular file can be read more than once.
type source struct {
	ctx        context.Context
	stream     io.Reader
	file       *io.SectionReader // nil unless the input is a regular file
	encoding   encoding.Encoding
	mainReader *asyncReader // the first reader opened, whose offset is the progress
}

func newSource(ctx context.Context, input io.Reader, encodingLabel string) (*source, error) {
	s := &source{ctx: ctx, stream: input, encoding: encoding.Nop}
	if encodingLabel != "" {
		inputEncoding, err := htmlindex.Get(encodingLabel)
		if err != nil {
			return nil, fmt.Errorf("unknown --encoding %q; use a name such as windows-1252, iso-8859-2, utf-16le, gbk or shift_jis", encodingLabel)
		}
		if inputEncoding != unicode.UTF8 { // the UTF-8 decoder would silently replace invalid bytes
			s.encoding = inputEncoding
		}
	}
	if file, ok := input.(*os.File); ok {
		info, statErr := file.Stat()
		offset, seekErr := file.Seek(0, io.SeekCurrent)
		if statErr == nil && seekErr == nil && info.Mode().IsRegular() && info.Size() > offset {
			s.file = io.NewSectionReader(file, offset, info.Size()-offset)
		}
	}
	return s, nil
}

// openReader returns a reader of the decoded text from its start. For a stream it may be called only once.
func (s *source) openReader() *asyncReader {
	r := &asyncReader{ctx: s.ctx, input: s.stream, chunks: make(chan chunk)}
	if s.file != nil {
		r.input, r.isFile = io.NewSectionReader(s.file, 0, s.file.Size()), true
	}
	if s.mainReader == nil {
		s.mainReader = r
	}
	go r.produceChunks(s.encoding)
	return r
}

func (s *source) computeProgress() (fraction float64, ok bool) {
	if s.file == nil {
		return 0, false
	}
	return float64(s.mainReader.inputOffset.Load()) / float64(s.file.Size()), true
}

// asyncReader decompresses and decodes its input on a separate goroutine, so that waiting for text can
// time out or be canceled. The goroutine exits once ctx is done and any Read of the input has returned.
type asyncReader struct {
	ctx         context.Context
	input       io.Reader
	isFile      bool // reads of input do not wait for a writer, so each chunk is filled completely
	inputOffset atomic.Int64
	chunks      chan chunk
	current     chunk // what Read has not yet returned of the last chunk
}

type chunk struct {
	text []byte
	err  error // follows text
}

// readerFunc adapts a function to io.Reader.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// openDecoder returns r.input as UTF-8, decompressed if it is gzip data. It blocks until the first byte arrives.
func (r *asyncReader) openDecoder(inputEncoding encoding.Encoding) (io.Reader, error) {
	buffered := bufio.NewReaderSize(readerFunc(func(p []byte) (int, error) {
		n, err := r.input.Read(p)
		r.inputOffset.Add(int64(n))
		return n, err
	}), chunkSize)
	prefix, err := buffered.Peek(1)
	if err != nil {
		return nil, err
	}
	var decompressed io.Reader = buffered
	if prefix[0] == gzipFirstByte {
		if decompressed, err = gzip.NewReader(buffered); err != nil {
			return nil, err
		}
	}
	return transform.NewReader(decompressed, unicode.BOMOverride(inputEncoding.NewDecoder())), nil
}

// produceChunks sends the decoded text to r.chunks until the first error or until r.ctx is done.
func (r *asyncReader) produceChunks(inputEncoding encoding.Encoding) {
	decoder, err := r.openDecoder(inputEncoding)
	// Two buffers suffice: r.chunks is unbuffered, and Read has consumed one chunk before it receives the next.
	buffers := [2][]byte{make([]byte, chunkSize), make([]byte, chunkSize)}
	for i := 0; ; i ^= 1 {
		buffer, length := buffers[i], 0
		for err == nil && (length == 0 || r.isFile && length < chunkSize) {
			var n int
			n, err = decoder.Read(buffer[length:])
			length += n
		}
		if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) {
			err = fmt.Errorf("the gzip data is truncated or corrupt (%w); download the file again", err)
		}
		select {
		case r.chunks <- chunk{buffer[:length], err}:
		case <-r.ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// waitUntilReadable waits until Read would not block, and returns false if timeout fires first. timeout may be nil.
func (r *asyncReader) waitUntilReadable(timeout <-chan time.Time) bool {
	if len(r.current.text) > 0 || r.current.err != nil {
		return true
	}
	select {
	case r.current = <-r.chunks:
	case <-r.ctx.Done():
		r.current.err = r.ctx.Err()
	case <-timeout:
		return false
	}
	return true
}

func (r *asyncReader) Read(p []byte) (int, error) {
	r.waitUntilReadable(nil)
	if len(r.current.text) == 0 {
		return 0, r.current.err
	}
	n := copy(p, r.current.text)
	r.current.text = r.current.text[n:]
	return n, nil
}
