// Package intrusive implements an intrusive doubly linked list: each element contains
// its own links. Unlike in container/list, adding an element does not allocate.
package intrusive

// Link holds the list pointers of an element of type T, and is usually a field of T.
// It can be in one list at a time. The zero value is in no list.
type Link[T any] struct {
	prev, next *Link[T]
	element    *T // nil while the link is in no list
}

// List is a queue of elements. The zero value is an empty list.
type List[T any] struct{ front, back *Link[T] }

// PushBack appends element, whose Link is link, or moves it to the back if it is
// already in l. link must not be in another list.
func (l *List[T]) PushBack(link *Link[T], element *T) {
	if l.back == link {
		return
	}
	l.Remove(link)
	*link = Link[T]{prev: l.back, element: element}
	if l.back == nil {
		l.front = link
	} else {
		l.back.next = link
	}
	l.back = link
}

// Remove removes link's element from l. It does nothing if link is in no list.
// link must not be in another list.
func (l *List[T]) Remove(link *Link[T]) {
	if link.element == nil {
		return
	}
	if link.prev == nil {
		l.front = link.next
	} else {
		link.prev.next = link.next
	}
	if link.next == nil {
		l.back = link.prev
	} else {
		link.next.prev = link.prev
	}
	*link = Link[T]{}
}

// Front returns the first element, or nil if l is empty.
func (l *List[T]) Front() *T {
	if l.front == nil {
		return nil
	}
	return l.front.element
}

// All yields the elements from front to back. yield may remove the element that it is given.
func (l *List[T]) All(yield func(*T) bool) {
	for link := l.front; link != nil; {
		next := link.next
		if !yield(link.element) {
			return
		}
		link = next
	}
}
