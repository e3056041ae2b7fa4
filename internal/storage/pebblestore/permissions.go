package pebblestore

import (
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ownerOnlyFS creates files and directories that only their owner can access.
type ownerOnlyFS struct{ vfs.FS }

func (fs ownerOnlyFS) MkdirAll(dir string, _ os.FileMode) error { return fs.FS.MkdirAll(dir, 0o700) }

func (fs ownerOnlyFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	defer restrictPermissions(path)
	return fs.FS.Create(path, category)
}

func (fs ownerOnlyFS) Lock(path string) (io.Closer, error) {
	defer restrictPermissions(path)
	return fs.FS.Lock(path)
}

// restrictPermissions ignores errors, because some file systems do not support permissions.
func restrictPermissions(path string) { _ = os.Chmod(path, 0o600) }
