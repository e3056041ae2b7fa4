// Package heaptest measures memory in tests.
package heaptest

import "runtime"

// MeasureHeap returns the allocated heap size in bytes after a garbage collection.
func MeasureHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
