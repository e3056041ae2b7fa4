package tak

import (
	"sync"
	"time"
)

// A generation of an expiringMap ends when it reaches either limit.
const (
	maxGenerationAge     = 5 * time.Minute
	maxGenerationEntries = 1 << 16
)

// expiringMap is a concurrent map that retains an entry for between one and two generations
// after it was last stored. The zero value is ready to use.
type expiringMap[K comparable, V any] struct {
	mu                sync.Mutex
	current, previous map[K]V
	generationStart   time.Time
}

func (m *expiringMap[K, V]) get(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.getLocked(key)
}

func (m *expiringMap[K, V]) put(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.rotateGenerations()
	m.current[key] = value
}

// getOrPut returns the existing value of key, or else stores and returns value. In both cases it renews the entry.
func (m *expiringMap[K, V]) getOrPut(key K, value V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if existing, ok := m.getLocked(key); ok {
		value = existing
	}
	m.current[key] = value
	return value
}

func (m *expiringMap[K, V]) getLocked(key K) (V, bool) {
	m.rotateGenerations()
	value, ok := m.current[key]
	if !ok {
		value, ok = m.previous[key]
	}
	return value, ok
}

// rotateGenerations starts a new generation if the current one has ended. The caller must hold m.mu.
func (m *expiringMap[K, V]) rotateGenerations() {
	if elapsed := time.Since(m.generationStart); elapsed > 2*maxGenerationAge {
		m.current, m.previous, m.generationStart = map[K]V{}, nil, time.Now()
	} else if elapsed > maxGenerationAge || len(m.current) >= maxGenerationEntries {
		m.current, m.previous, m.generationStart = map[K]V{}, m.current, time.Now()
	}
}
