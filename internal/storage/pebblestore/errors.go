package pebblestore

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/fieldcast/fieldcast/internal/storage"
)

func (s *Store) newOpenError(cause error) error {
	return fmt.Errorf("cannot use data directory %s: %w; correct that, or choose another directory", s.dir, cause)
}

func (s *Store) newReadError(cause error) error {
	return fmt.Errorf("cannot read data directory %s: %w", s.dir, cause)
}

// newWriteError wraps ErrDiskFull in place of a cause that means there is no space.
func (s *Store) newWriteError(cause error) error {
	if errors.Is(cause, syscall.ENOSPC) || errors.Is(cause, syscall.EDQUOT) {
		return fmt.Errorf("cannot write to data directory %s: %w; free some space there", s.dir, ErrDiskFull)
	}
	return fmt.Errorf("cannot write to data directory %s: %w", s.dir, cause)
}

// newCorruptionError wraps both storage.ErrDamaged and cause.
func (s *Store) newCorruptionError(cause error) error {
	return fmt.Errorf("data directory %s is %w: %w; move it away to start empty, which loses the data that only this broker stored; do not restore an old copy",
		s.dir, storage.ErrDamaged, cause)
}
