// Package intern shares one value per key, and frees it when nothing else refers to it.
//
// Invariant: while a value that Get returned is reachable, Get returns the same pointer for its key.
package intern

import (
	"runtime"
	"strings"
	"sync"
	"weak"
)

// Table holds weak pointers to its values. The zero value is ready to use, and is safe for concurrent use.
type Table[V any] struct {
	mu      sync.RWMutex
	entries map[string]weak.Pointer[V]
}

// Get returns the value for key, and does not retain key. If there is no value, it calls build, without
// holding a lock, with a copy of key that the value may retain. If build returns nil, Get returns nil and stores nothing.
func (t *Table[V]) Get(key string, build func(key string) *V) *V {
	t.mu.RLock()
	v := t.entries[key].Value()
	t.mu.RUnlock()
	if v != nil {
		return v
	}
	ownedKey := strings.Clone(key)
	if v = build(ownedKey); v == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if existing := t.entries[ownedKey].Value(); existing != nil {
		return existing
	}
	if t.entries == nil {
		t.entries = map[string]weak.Pointer[V]{}
	}
	t.entries[ownedKey] = weak.Make(v)
	runtime.AddCleanup(v, t.deleteIfCollected, ownedKey)
	return v
}

// deleteIfCollected deletes key's entry, unless Get has stored a new value since the old one was collected.
func (t *Table[V]) deleteIfCollected(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries[key].Value() == nil {
		delete(t.entries, key)
	}
}
