package tak

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// countUnacknowledgedBytes returns the number of bytes written to conn that the remote TCP stack has not acknowledged.
func countUnacknowledgedBytes(conn *net.TCPConn) (n int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { n, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return n, errors.Join(controlErr, err)
}
