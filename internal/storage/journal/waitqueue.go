package journal

import (
	"iter"
	"slices"
	"sort"
)

// WaitQueue holds values that each wait for a group to be committed, such as replies that may be
// sent only after a sync. The zero value is empty.
type WaitQueue[T any] struct {
	waiters []waiter[T] // by ascending commit, and then in the order of Add
}

type waiter[T any] struct {
	commit CommitSequence
	value  T
}

// Add makes value wait for a group.
func (q *WaitQueue[T]) Add(commit CommitSequence, value T) {
	index := sort.Search(len(q.waiters), func(i int) bool { return q.waiters[i].commit > commit })
	q.waiters = slices.Insert(q.waiters, index, waiter[T]{commit, value})
}

// Len returns the number of waiting values.
func (q *WaitQueue[T]) Len() int { return len(q.waiters) }

// PopCommitted removes and yields the values whose group is committed. The others keep waiting, even if a write failed.
func (q *WaitQueue[T]) PopCommitted(j *Journal) iter.Seq[T] {
	return func(yield func(T) bool) {
		for len(q.waiters) > 0 && j.IsCommitted(q.waiters[0].commit) {
			if !yield(q.pop().value) {
				return
			}
		}
	}
}

// PopCommittedOrFailed removes and yields the values whose group is committed, with a nil error.
// If the last write failed, it also removes the others, and yields them with [Journal.NewClientError].
func (q *WaitQueue[T]) PopCommittedOrFailed(j *Journal) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for len(q.waiters) > 0 && j.IsCommittedOrFailing(q.waiters[0].commit) {
			first := q.pop()
			var err error
			if !j.IsCommitted(first.commit) {
				err = j.NewClientError()
			}
			if !yield(first.value, err) {
				return
			}
		}
	}
}

func (q *WaitQueue[T]) pop() waiter[T] {
	first := q.waiters[0]
	q.waiters[0] = waiter[T]{}
	q.waiters = q.waiters[1:]
	return first
}
