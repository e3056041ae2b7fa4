package pebblestore

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	lockFileName = "LOCK"
	// emptyWALBytes is the size of a WAL that has only its end-of-file trailer.
	emptyWALBytes = 11
)

func (s *Store) lockDirectory() error {
	err := s.fs.MkdirAll(s.dir, 0o700)
	if err == nil {
		s.directoryLock, err = s.fs.Lock(s.fs.PathJoin(s.dir, lockFileName))
		// A PathError comes from opening the lock file. Any other error comes from locking it.
		if _, isPathError := errors.AsType[*fs.PathError](err); err != nil && !isPathError {
			return fmt.Errorf("data directory %s is %w (%v); stop that broker, or give this one a directory of its own", s.dir, ErrLocked, err)
		}
	}
	if err != nil {
		return s.newOpenError(err)
	}
	return nil
}

// loadDirectory reads the format marker and opens the database, or creates both.
// If the database cannot be opened for writing, it stays open read-only.
func (s *Store) loadDirectory() (err error) {
	s.marker, err = s.readFormatMarker()
	if errors.Is(err, fs.ErrNotExist) {
		return s.initializeDirectory()
	} else if err != nil {
		return err
	}
	if s.current, err = s.openAndVerifyDatabase(); err != nil {
		return err
	}
	if err := s.reopenWritable(); err != nil {
		s.logger.Error("the data directory can be read but not written", "dir", s.dir, "error", err)
	}
	return nil
}

// openAndVerifyDatabase opens the database read-only, and checks that no synced write is missing. It must
// precede every open for writing, in which Pebble deletes the files that it considers obsolete.
func (s *Store) openAndVerifyDatabase() (*database, error) {
	d, err := s.openDatabase(modeReadOnly)
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.EIO):
		return nil, s.newOpenError(err)
	case err != nil:
		return nil, s.newCorruptionError(err)
	case d.syncCount < s.marker.syncCount:
		_ = d.close()
		return nil, s.newCorruptionError(fmt.Errorf("the database has only %d of its %d synced writes", d.syncCount, s.marker.syncCount))
	}
	return d, nil
}

// initializeDirectory creates the database and then the format marker, so a marker proves that a database existed.
func (s *Store) initializeDirectory() (err error) {
	databaseDir := s.fs.PathJoin(s.dir, databaseDirName)
	fileNames, err := s.fs.List(databaseDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s.newOpenError(err)
	}
	for _, fileName := range fileNames {
		if strings.HasSuffix(fileName, ".sst") || strings.HasSuffix(fileName, ".log") {
			// An interrupted initialization leaves only empty WALs.
			if info, err := s.fs.Stat(s.fs.PathJoin(databaseDir, fileName)); err != nil || info.Size() > emptyWALBytes {
				return s.newCorruptionError(fmt.Errorf("it has a database but no %s file", markerFileName))
			}
		}
	}
	if s.current, err = s.openDatabase(modeCreate); err != nil {
		return s.newOpenError(err)
	}
	s.marker = s.newFormatMarker()
	if err := s.ensureCurrentFormat(); err != nil {
		_ = s.current.close()
		return s.newOpenError(err)
	}
	return nil
}

// ensureCurrentFormat creates the blob directory, and writes the format marker if it is missing or has an older version.
func (s *Store) ensureCurrentFormat() error {
	if err := s.fs.MkdirAll(s.blobDir(), 0o700); err != nil {
		return err
	}
	if s.marker.version == FormatVersion {
		return nil
	}
	return s.marker.writeAtomically()
}

func syncDirectory(fs vfs.FS, path string) error {
	dir, err := fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
