// Package brokererr defines the kinds of error with which a broker's core refuses a request.
// The core wraps each in a message that gives the cause and the remedy, and the gRPC service maps each to a status code.
package brokererr

import "errors"

// The kinds of error. Test for them with errors.Is.
var (
	ErrNotFound  = errors.New("not found")
	ErrConflict  = errors.New("conflict")
	ErrLimit     = errors.New("limit")
	ErrTakenOver = errors.New("taken over")
	ErrDisk      = errors.New("the disk cannot be written")
	ErrStopping  = errors.New("the broker is stopping")
)
