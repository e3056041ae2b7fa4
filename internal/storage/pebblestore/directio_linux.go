package pebblestore

import (
	"errors"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// maxWritevBuffers is IOV_MAX, the limit on the buffers of one writev call.
const maxWritevBuffers = 1024

// setDirectIO sets or clears O_DIRECT on fd. It ignores errors, because some file systems do not support direct I/O.
func setDirectIO(fd uintptr, enabled bool) {
	flags := 0
	if enabled {
		flags = unix.O_DIRECT
	}
	_, _ = unix.FcntlInt(fd, unix.F_SETFL, flags)
}

// newWritevFunc returns directWriter.writev for fd, or nil if the file has no descriptor.
func newWritevFunc(fd uintptr) func(buffers [][]byte) (int, error) {
	if fd == vfs.InvalidFd {
		return nil
	}
	return func(buffers [][]byte) (int, error) {
		n, err := unix.Writev(int(fd), buffers[:min(len(buffers), maxWritevBuffers)])
		if errors.Is(err, unix.EINTR) {
			return 0, nil
		}
		return max(n, 0), os.NewSyscallError("writev", err)
	}
}
