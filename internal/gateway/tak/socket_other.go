//go:build !linux

package tak

import "net"

// countUnacknowledgedBytes returns 0: on systems other than Linux, written bytes are assumed to be received.
func countUnacknowledgedBytes(*net.TCPConn) (int, error) { return 0, nil }
