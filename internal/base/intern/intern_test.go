package intern

import (
	"runtime"
	"testing"
	"time"
)

func buildValue(key string) *string { return &key }

func (t *Table[V]) countEntries() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.entries)
}

func TestConcurrentBuildsReturnFirstStoredValue(t *testing.T) {
	var table Table[string]
	var first *string
	second := table.Get("a", func(key string) *string {
		first = table.Get(key, buildValue)
		return buildValue(key)
	})
	if first != second || table.Get("a", nil) != first {
		t.Error("one key has two values")
	}
}

func TestUnreachableValuesAreDeleted(t *testing.T) {
	var table Table[string]
	used := table.Get("used", buildValue)
	table.Get("unreachable", buildValue)
	table.Get("never built", func(string) *string { return nil })
	for deadline := time.Now().Add(time.Minute); table.countEntries() > 1; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("%d keys remain", table.countEntries())
		}
	}
	if table.Get("used", buildValue) != used {
		t.Error("a value in use was replaced")
	}
}
