// Package monotonic defines the time type of the protocol logic.
package monotonic

import "time"

// Time is a reading of one broker's monotonic clock, which never steps back, even across a restart.
// Readings of different brokers are never compared. The zero value means "not set".
type Time = time.Duration
