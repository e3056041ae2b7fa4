package pebblestore

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// newStrictWritev returns a writev function that requires aligned buffers, as direct I/O does, and makes short writes.
func newStrictWritev(t *testing.T, f vfs.File) func([][]byte) (int, error) {
	return func(buffers [][]byte) (int, error) {
		p := buffers[0]
		if findAlignedOffset(p) != 0 || len(p)%blockBytes != 0 {
			t.Fatalf("unaligned write: length %d, starting %d bytes before a block boundary", len(p), findAlignedOffset(p))
		}
		return f.Write(bytes.Clone(p[:min(len(p), 7*blockBytes)]))
	}
}

func TestDirectWriterReturnsCorrectOffsets(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	rng, randomBytes := rand.New(source), make([]byte, 2<<20)
	_, _ = source.Read(randomBytes)
	generateSlice := func() []byte { return randomBytes[rng.IntN(1<<20):][:rng.IntN(1<<rng.IntN(21))] }
	for name, fs := range map[string]vfs.FS{t.TempDir() + "/blob": vfs.Default, "staged": vfs.NewMem(), "strict": vfs.NewMem()} {
		f, err := fs.Create(name, vfs.WriteCategoryUnspecified)
		must.Succeed(t, err)
		w, expectedByOffset, valueBytes := newDirectWriter(f), map[int64][]byte{}, 0
		if name == "strict" {
			w.writev = newStrictWritev(t, f)
		}
		for range 150 {
			value, tail := randomBytes[:1+len(generateSlice())/8], generateSlice()
			offset := w.appendValue(value, tail)
			expectedByOffset[offset] = append(bytes.Clone(value), tail...)
			valueBytes += len(value) + len(tail)
		}
		must.Succeed(t, w.finish())
		must.Succeed(t, f.Close())
		f, err = fs.Open(name)
		must.Succeed(t, err)
		content, err := io.ReadAll(f)
		must.Succeed(t, err)
		must.Succeed(t, f.Close())
		for offset, value := range expectedByOffset {
			if !bytes.HasPrefix(content[offset:], value) {
				t.Fatalf("%s does not have the expected %d-byte value at offset %d", name, len(value), offset)
			}
		}
		if len(content) > valueBytes+valueBytes/16 {
			t.Errorf("%s has %d bytes for %d bytes of values, expected at most 1/16 more", name, len(content), valueBytes)
		}
	}
}
