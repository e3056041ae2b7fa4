package pebblestore

import (
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// FormatVersion is the version of the data directories that this package writes.
// Version 1 differs only in having no blob files.
const FormatVersion = 2

const (
	markerFileName = "FORMAT"
	// markerTemplate gives the count a fixed width, so that the file can be overwritten in place.
	markerTemplate = "fieldcast data format %d\nsynced writes %020d\n"
)

// formatMarker is the file that records the format version, and the minimum number
// of synced writes that the database must contain. The count is written after each
// synced write and is not itself synced, so it can be too low but never too high.
type formatMarker struct {
	fs        vfs.FS
	path      string
	version   int // 0 if the file does not exist yet
	syncCount uint64
	file      vfs.File // opened by the first updateSyncCount
}

func (s *Store) newFormatMarker() *formatMarker {
	return &formatMarker{fs: s.fs, path: s.fs.PathJoin(s.dir, markerFileName)}
}

// readFormatMarker returns an error that wraps fs.ErrNotExist if there is no marker.
func (s *Store) readFormatMarker() (*formatMarker, error) {
	m := s.newFormatMarker()
	f, err := s.fs.Open(m.path)
	if err != nil {
		return nil, s.newOpenError(err)
	}
	defer func() { _ = f.Close() }()
	content, err := io.ReadAll(io.LimitReader(f, 256))
	if err != nil {
		return nil, s.newOpenError(err)
	}
	_, err = fmt.Sscanf(string(content), markerTemplate, &m.version, &m.syncCount)
	if m.version > FormatVersion { // checked before err, because a newer format may change the rest of the file
		return nil, fmt.Errorf("data directory %s was %w (format %d, but this broker supports up to %d); upgrade the broker", s.dir, ErrNewerFormat, m.version, FormatVersion)
	} else if err != nil || m.version < 1 {
		return nil, s.newCorruptionError(fmt.Errorf("its %s file cannot be parsed", markerFileName))
	}
	return m, nil
}

func (m *formatMarker) formatContent() []byte {
	return fmt.Appendf(nil, markerTemplate, FormatVersion, m.syncCount)
}

// writeAtomically durably creates or replaces the file, with the current FormatVersion.
func (m *formatMarker) writeAtomically() error {
	temporaryPath := m.path + ".new"
	f, err := m.fs.Create(temporaryPath, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = f.Write(m.formatContent())
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := m.fs.Rename(temporaryPath, m.path); err != nil {
		return err
	}
	// Open may have created the data directory's ancestors too. It did not create one that it cannot open.
	dir := m.fs.PathDir(m.path)
	for child, parent := dir, m.fs.PathDir(dir); parent != child; child, parent = parent, m.fs.PathDir(parent) {
		_ = syncDirectory(m.fs, parent)
	}
	if err := syncDirectory(m.fs, dir); err != nil {
		return err
	}
	m.version = FormatVersion
	return nil
}

// updateSyncCount overwrites the file in place. It ignores errors, which only leave the stored count too low.
func (m *formatMarker) updateSyncCount(syncCount uint64) {
	m.syncCount = syncCount
	if m.file == nil {
		f, err := m.fs.OpenReadWrite(m.path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return
		}
		m.file = f
	}
	_, _ = m.file.WriteAt(m.formatContent(), 0)
}

func (m *formatMarker) close() error {
	if m.file == nil {
		return nil
	}
	return m.file.Close()
}
