package pebblestore

import "time"

// This file recovers from disk errors. The current database is in one of three states:
//
//	writable   a disk error makes it failed (see failStopFS)
//	failed     reopenIfFailed replaces it with a read-only one
//	read-only  reopenWritable replaces it with a writable one
//
// Except for tryReplaceDatabase, the functions here require writeMu.

// reopenInterval is the minimum time between a failure and the next attempt to reopen the database.
const reopenInterval = 250 * time.Millisecond

// ensureWritable replaces a failed or read-only database with a writable one, or returns the error that prevents it.
func (s *Store) ensureWritable() error {
	if s.current.writable && s.current.fs.failure() == nil {
		return nil
	}
	if time.Now().Before(s.nextReopen) {
		return s.lastError
	}
	s.reopenIfFailed()
	if s.current.fs.failure() != nil {
		return s.lastError // the database cannot even be opened read-only
	}
	return s.reopenWritable()
}

// reopenIfFailed replaces a failed database with a read-only one, which has only the data that
// reached the disk. If that cannot be opened, the failed database serves whatever reads it can.
func (s *Store) reopenIfFailed() {
	if s.current.fs.failure() == nil {
		return
	}
	s.current.fs.waitForMutations()
	d, err := s.openAndVerifyDatabase()
	if err != nil {
		s.delayReopen(err)
		return
	}
	s.replaceDatabase(d)
}

// reopenWritable replaces a read-only database with a writable one.
func (s *Store) reopenWritable() error {
	var d *database
	err := s.ensureCurrentFormat()
	if err == nil {
		d, err = s.openDatabase(modeReadWrite)
	}
	if err != nil {
		s.delayReopen(err)
		return err
	}
	s.replaceDatabase(d)
	return nil
}

// delayReopen makes writes fail with err for the next reopenInterval.
func (s *Store) delayReopen(err error) {
	s.lastError, s.nextReopen = err, time.Now().Add(reopenInterval)
}

// replaceDatabase makes d current. It closes the previous database in the background, because reads may still be using it.
func (s *Store) replaceDatabase(d *database) {
	previous := s.swapDatabase(d)
	s.closingDatabases.Go(func() { _ = previous.close() })
}

// tryReplaceDatabase replaces d if it is current and has failed. It reports whether d is no longer current.
func (s *Store) tryReplaceDatabase(d *database) bool {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.current == d && !time.Now().Before(s.nextReopen) {
		s.reopenIfFailed()
	}
	return s.current != d
}
