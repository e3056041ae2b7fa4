// Package keystate maintains the current state of keys, for subscriptions with --snapshot or --transitions. Such a subscription
// tracks keys: it needs the newest version of each matching key, and must learn when a key stops matching.
//
// There is one part for each end:
//
//   - The [Cache] at an origin holds the newest version of each key that was published there, and serves snapshot requests.
//     It records the followers of each key, which are the peers that were sent it, and sends them its next version even if that matches nothing.
//   - The [View] at a subscriber's broker holds the newest version of each key from any origin, and which version each local
//     subscription was given. A [Tracker] is one subscription's state in the view.
//
// A [Scanner] iterates over either table in bounded steps, so that a large snapshot does not block the broker.
//
// Invariant: a table's record only moves to a newer version, and a tombstone is a record too, so an older event cannot
// bring a deleted key back. A subscription is never given an older version of a key after a newer one.
package keystate

import (
	"time"

	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	"github.com/fieldcast/fieldcast/internal/storage/sequence"
)

// Config holds the settings and parts that a Cache and a View use.
type Config struct {
	BrokerName string
	// MemoryLimit applies to the cache and to the view separately, in bytes.
	MemoryLimit int64
	// Retention is how long a version without a TTL is retained.
	Retention time.Duration

	Journal   *journal.Journal
	Sequences *sequence.Allocator
	Pool      *outbox.Pool
	Interest  *interest.Replicator
	Scanner   *Scanner
}
