//go:build !linux

package pebblestore

// Direct I/O and writev are used only on Linux.

func setDirectIO(uintptr, bool) {}

func newWritevFunc(uintptr) func(buffers [][]byte) (int, error) { return nil }
