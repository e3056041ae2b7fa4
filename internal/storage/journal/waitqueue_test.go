package journal

import (
	"errors"
	"maps"
	"slices"
	"testing"
)

func completeWrite(j *Journal, err error) {
	j.BeginWrite()
	j.EndWrite(err)
}

func TestPopCommittedYieldsByGroupAndThenInTheOrderOfAdd(t *testing.T) {
	j := New("a")
	var q WaitQueue[string]
	q.Add(3, "d")
	q.Add(2, "b")
	q.Add(1, "a")
	q.Add(2, "c")
	completeWrite(j, nil)
	completeWrite(j, nil)
	completeWrite(j, errDiskFull)
	for range q.PopCommitted(j) {
		break // this must remove only the first
	}
	if actual, expected := slices.Collect(q.PopCommitted(j)), []string{"b", "c"}; !slices.Equal(actual, expected) || q.Len() != 1 {
		t.Errorf("PopCommitted = %q and Len = %d, expected %q and 1", actual, q.Len(), expected)
	}
}

func TestPopCommittedOrFailedGivesAnErrorOnlyToUncommittedGroups(t *testing.T) {
	j := New("a")
	var q WaitQueue[string]
	q.Add(1, "committed")
	q.Add(2, "failed")
	if actual := maps.Collect(q.PopCommittedOrFailed(j)); len(actual) != 0 {
		t.Fatalf("PopCommittedOrFailed = %v before any write, expected nothing", actual)
	}
	completeWrite(j, nil)
	completeWrite(j, errDiskFull)
	actual := maps.Collect(q.PopCommittedOrFailed(j))
	if len(actual) != 2 || actual["committed"] != nil || !errors.Is(actual["failed"], errDiskFull) {
		t.Errorf("PopCommittedOrFailed = %v, expected both values, and an error only for the failed one", actual)
	}
}
