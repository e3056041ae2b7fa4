package pebblestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func mustOpen(t testing.TB, fs vfs.FS, dir string) *Store {
	t.Helper()
	s, err := openWithFS(fs, dir, nil)
	must.Succeed(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// osFS is the file system that Open uses.
var osFS = ownerOnlyFS{vfs.Default}

func newBulkKey(i int) []byte { return binary.BigEndian.AppendUint64([]byte{BulkPrefix}, uint64(i)) }

// newBulkWrite returns write i of the sequence that verifyAndCountWrites checks: a bulk value of size bytes, and the key "last".
func newBulkWrite(i, size int) []storage.Op {
	return []storage.Op{{Key: newBulkKey(i), Value: bytes.Repeat([]byte{byte(i)}, size)}, {Key: []byte("last"), Value: newBulkKey(i)}}
}

// verifyAndCountWrites checks that s contains the first n writes of newBulkWrite and no part of any other, and returns n.
func verifyAndCountWrites(t testing.TB, s *Store) (n int) {
	t.Helper()
	must.Succeed(t, s.Scan([]byte{BulkPrefix}, []byte{BulkPrefix + 1}, func(key, value []byte) bool {
		if !bytes.Equal(key, newBulkKey(n)) || value[len(value)-1] != byte(n) {
			t.Fatalf("write %d has key %x and last byte %d, expected %x and %d", n, key, value[len(value)-1], newBulkKey(n), byte(n))
		}
		n++
		return true
	}))
	last, err := s.Get([]byte("last"))
	if err != nil || n > 0 && !bytes.Equal(last, newBulkKey(n-1)) || n == 0 && last != nil {
		t.Fatalf("found %d bulk values, but Get(last) = %x, %v", n, last, err)
	}
	return n
}

func TestStoreMatchesMap(t *testing.T) {
	rng, memFS := rand.New(rand.NewPCG(1, 2)), vfs.NewMem()
	s, model := mustOpen(t, memFS, "data"), map[string][]byte{}
	generateKey := func() []byte { return fmt.Appendf(nil, "%c%d", 'a'+rng.IntN(3), rng.IntN(30)) }
	for step := range 500 {
		ops := make([]storage.Op, rng.IntN(5))
		for i := range ops {
			ops[i].Key = generateKey()
			delete(model, string(ops[i].Key))
			if rng.IntN(3) > 0 {
				ops[i].Value = bytes.Repeat([]byte{byte(step)}, rng.IntN(3)*100) // an empty value is distinct from a missing one
				model[string(ops[i].Key)] = ops[i].Value
			}
		}
		must.Succeed(t, s.Write(ops, rng.IntN(2) == 0))
		if step%50 == 0 {
			must.Succeed(t, s.Close())
			s = mustOpen(t, memFS, "data")
		}
		from, to := generateKey(), generateKey()
		actual, err := s.Get(from)
		if expected, ok := model[string(from)]; err != nil || ok != (actual != nil) || !bytes.Equal(actual, expected) {
			t.Fatalf("step %d: Get(%s) = %v, %v; expected %v", step, from, actual, err, expected)
		}
		if step%5 == 0 {
			from, to = nil, nil
		}
		expected := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(k string) bool {
			return to != nil && (k < string(from) || k >= string(to))
		})
		expected = expected[:min(len(expected), 20)]
		var scanned []storage.Op
		must.Succeed(t, s.Scan(from, to, func(key, value []byte) bool {
			scanned = append(scanned, storage.Op{Key: key, Value: value})
			return len(scanned) < 20
		}))
		if !slices.EqualFunc(scanned, expected, func(op storage.Op, k string) bool { return string(op.Key) == k && bytes.Equal(op.Value, model[k]) }) {
			t.Fatalf("step %d: Scan(%s, %s) = %v, expected keys %v", step, from, to, scanned, expected)
		}
	}
}

func TestLockPermissionsAndMisuse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	s, err := Open(dir, nil)
	must.Succeed(t, err)
	must.Succeed(t, writeBlobBatch(s, 0))
	if _, err := Open(dir, nil); !errors.Is(err, ErrLocked) || !strings.Contains(err.Error(), dir) {
		t.Errorf("second Open returned %v, expected ErrLocked with the directory's path", err)
	}
	if s.Write([]storage.Op{{Key: syncCountKey}}, false) == nil || s.Write([]storage.Op{{}}, false) == nil {
		t.Error("Write accepted a reserved key")
	}
	must.Succeed(t, s.Close())
	if _, err := s.Get([]byte("a")); !errors.Is(err, ErrClosed) || !errors.Is(s.Write(nil, true), ErrClosed) {
		t.Errorf("after Close, Get returned %v; expected ErrClosed from both Get and Write", err)
	}
	must.Succeed(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v, expected no group or other permissions", path, info.Mode())
		}
		return err
	}))
}

func TestCorruptionIsReported(t *testing.T) {
	intactDir := t.TempDir()
	for i := range 3 { // each Open flushes the previous WAL to SSTables
		s := mustOpen(t, osFS, intactDir)
		for j := range 10 {
			must.Succeed(t, s.Write(newBulkWrite(10*i+j, 1000), true))
		}
		must.Succeed(t, s.Close())
	}
	newFileEditor := func(transform func([]byte) []byte) func(string) error {
		return func(path string) error {
			b, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, transform(b), 0o600))
		}
	}
	truncateToHalf := newFileEditor(func(b []byte) []byte { return b[:len(b)/2] })
	corruptByte := newFileEditor(func(b []byte) []byte { b[len(b)/3] ^= 0xff; return b })
	writeNewerFormat := newFileEditor(func([]byte) []byte { return []byte("fieldcast data format 3\n") })
	for _, testCase := range []struct {
		name, glob string
		corrupt    func(string) error
		expected   error
	}{
		{"newer format", "FORMAT", writeNewerFormat, ErrNewerFormat},
		{"no format marker", "FORMAT", os.Remove, storage.ErrDamaged},
		{"corrupt format marker", "FORMAT", corruptByte, storage.ErrDamaged},
		{"no database", "db", os.RemoveAll, storage.ErrDamaged},
		{"empty database", "db/*", os.Remove, storage.ErrDamaged},
		{"no Pebble markers", "db/marker.*", os.Remove, storage.ErrDamaged},
		{"no manifest", "db/MANIFEST*", os.Remove, storage.ErrDamaged},
		{"truncated manifest", "db/MANIFEST*", truncateToHalf, storage.ErrDamaged},
		{"no WAL", "db/*.log", os.Remove, storage.ErrDamaged},
		{"truncated WAL", "db/*.log", truncateToHalf, storage.ErrDamaged},
		{"corrupt WAL", "db/*.log", corruptByte, storage.ErrDamaged},
		{"no SSTables", "db/*.sst", os.Remove, storage.ErrDamaged},
		{"truncated SSTables", "db/*.sst", truncateToHalf, storage.ErrDamaged},
		{"corrupt SSTables", "db/*.sst", corruptByte, storage.ErrDamaged},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			dir := t.TempDir()
			must.Succeed(t, os.CopyFS(dir, os.DirFS(intactDir)))
			paths, _ := filepath.Glob(filepath.Join(dir, testCase.glob))
			for _, path := range paths {
				must.Succeed(t, testCase.corrupt(path))
			}
			before, _ := filepath.Glob(filepath.Join(dir, "db/*"))
			s, err := Open(dir, nil)
			if err == nil { // an SSTable's blocks are verified only when they are read
				err = s.Scan(nil, nil, func(_, _ []byte) bool { return true })
				must.Succeed(t, s.Close())
			} else if after, _ := filepath.Glob(filepath.Join(dir, "db/*")); !slices.Equal(before, after) {
				t.Errorf("a failed Open changed the files from %v to %v", before, after)
			}
			if !errors.Is(err, testCase.expected) {
				t.Errorf("error = %v, expected %v", err, testCase.expected)
			}
		})
	}
}

func measureDirectoryBytes(dir string) (total int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += info.Size()
		}
		return nil
	})
	return total
}

func TestDeletesReclaimDiskSpace(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := mustOpen(t, osFS, dir)
	const n = 320
	var deletes []storage.Op
	for i := range n {
		must.Succeed(t, s.Write(newBulkWrite(i, 256<<10), false))
		deletes = append(deletes, storage.Op{Key: newBulkKey(i)})
	}
	must.Succeed(t, s.Write(deletes, false))
	must.WaitUntil(t, "only the WALs remain", func() bool { return measureDirectoryBytes(dir) < 5*memTableBytes+1<<20 })
}

// BenchmarkBacklog writes bulk values together with small keys, and deletes the oldest bulk values beyond 256 MiB.
func BenchmarkBacklog(b *testing.B) {
	for _, size := range []int{1 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s, value := mustOpen(b, osFS, b.TempDir()), make([]byte, size)
			b.SetBytes(1 << 20)
			for i := 0; b.Loop(); {
				ops := []storage.Op{{Key: []byte("a"), Value: newBulkKey(i)}, {Key: fmt.Append([]byte("s"), i%10007), Value: newBulkKey(i)}}
				for range 1 << 20 / size {
					ops = append(ops, storage.Op{Key: newBulkKey(i), Value: value})
					if i >= 256<<20/size {
						ops = append(ops, storage.Op{Key: newBulkKey(i - 256<<20/size)})
					}
					i++
				}
				must.Succeed(b, s.Write(ops, false))
			}
			total := s.current.db.Metrics().Total()
			b.ReportMetric(float64(total.TableBytesCompacted)/float64(b.N<<20), "rewrites")
		})
	}
}
