package journal

import (
	"errors"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/internal/base/brokererr"
)

var errDiskFull = errors.New("disk full")

// expectWrite calls BeginWrite, and compares its operations, as "key=value" or "delete key", with expected.
func expectWrite(t *testing.T, j *Journal, expectedSync bool, expected ...string) {
	t.Helper()
	ops, sync := j.BeginWrite()
	var actual []string
	for _, op := range ops {
		if op.Value == nil {
			actual = append(actual, "delete "+string(op.Key))
		} else {
			actual = append(actual, string(op.Key)+"="+string(op.Value))
		}
	}
	if ops == nil || !slices.Equal(actual, expected) || sync != expectedSync {
		t.Errorf("BeginWrite = %q (nil: %t) with sync %t, expected %q with sync %t", actual, ops == nil, sync, expected, expectedSync)
	}
}

func TestGroupHasTheLastWriteOfEachKeyInKeyOrder(t *testing.T) {
	j := New("a")
	j.Put([]byte("c"), []byte("1"))
	j.Put([]byte("b"), []byte("1"))
	j.Delete([]byte("a"))
	j.Delete([]byte("b"))
	j.Put([]byte("a"), []byte("2"))
	expectWrite(t, j, false, "a=2", "delete b", "c=1")
	if j.IsDirty() || !j.IsWriting() || j.MemoryBytes() == 0 {
		t.Errorf("in flight: IsDirty = %t, IsWriting = %t and MemoryBytes = %d, expected false, true and more than 0", j.IsDirty(), j.IsWriting(), j.MemoryBytes())
	}
	j.EndWrite(nil)
	if j.IsWriting() || j.MemoryBytes() != 0 {
		t.Errorf("written: IsWriting = %t and MemoryBytes = %d, expected false and 0", j.IsWriting(), j.MemoryBytes())
	}
}

func TestSyncRequestedDuringAWriteNeedsTheNextWrite(t *testing.T) {
	j := New("a")
	first := j.RequestSync()
	expectWrite(t, j, true)
	second := j.RequestSync()
	j.EndWrite(nil)
	if !j.IsCommitted(first) || j.IsCommitted(second) || !j.IsDirty() {
		t.Errorf("IsCommitted = %t and %t, and IsDirty = %t, expected true, false and true", j.IsCommitted(first), j.IsCommitted(second), j.IsDirty())
	}
}

func TestFailedGroupIsMergedUnderNewerWrites(t *testing.T) {
	j := New("north")
	j.Put([]byte("a"), []byte("1"))
	j.Put([]byte("b"), []byte("1"))
	commit := j.RequestSync()
	j.BeginWrite()
	j.Delete([]byte("a"))
	j.EndWrite(errDiskFull)
	if j.IsCommitted(commit) || !j.IsFailing() || j.MemoryBytes() != 3 {
		t.Errorf("IsCommitted = %t, IsFailing = %t and MemoryBytes = %d, expected false, true and 3", j.IsCommitted(commit), j.IsFailing(), j.MemoryBytes())
	}
	if err := j.NewClientError(); !errors.Is(err, brokererr.ErrDisk) || !errors.Is(err, errDiskFull) {
		t.Errorf("NewClientError = %v, expected it to wrap ErrDisk and the disk's error", err)
	}
	expectWrite(t, j, true, "delete a", "b=1")
	j.EndWrite(nil)
	if !j.IsCommitted(commit) || j.IsFailing() {
		t.Errorf("after the retry: IsCommitted = %t and IsFailing = %t, expected true and false", j.IsCommitted(commit), j.IsFailing())
	}
}
