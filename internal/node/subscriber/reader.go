package subscriber

import (
	"fmt"
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// CursorLength is the number of positions in a cursor: one for each priority, and one for the snapshot.
const CursorLength = outbox.QueueCount

type readerState int

const (
	readerWaiting   readerState = iota // its subscription is not ready
	readerReady                        // the next Read returns Ready
	readerStreaming                    // Read returns items from the outbox
	readerClosed                       // Read returns closeErr
)

// Reader is the attachment of one client stream to a subscription.
type Reader struct {
	subscription *subscription
	state        readerState
	ready        *pb.Ready // set in readerReady
	closeErr     error     // set in readerClosed
	noticesRead  int       // how many of the subscription's notices it has returned

	// isFlowControlled means that the last Read had no byte budget. Its caller reads again
	// when it has one, and need not be woken for new events.
	isFlowControlled bool
	isListedReadable bool
}

// Cursor returns the position of all that Read has returned.
func (reader *Reader) Cursor() []uint64 { return slices.Clone(reader.subscription.lastSent[:]) }

// wake lists the reader in the next TakeEffects.
func (reader *Reader) wake() {
	if !reader.isListedReadable {
		reader.isListedReadable = true
		registry := reader.subscription.registry
		registry.readable = append(registry.readable, reader)
	}
}

func (reader *Reader) setReady(ready *pb.Ready) {
	if reader.state == readerWaiting {
		reader.state, reader.ready = readerReady, ready
		reader.wake()
	}
}

func (reader *Reader) close(cause error) {
	if reader.state != readerClosed {
		reader.state, reader.closeErr = readerClosed, cause
		reader.subscription.reader = nil
		reader.wake()
	}
}

// attachReader replaces a subscription's reader. With hasCursor, the new one continues exactly where the previous one's client stopped.
func (r *Registry) attachReader(s *subscription, hasCursor bool, cursor []uint64) *Reader {
	if s.reader != nil {
		s.reader.close(fmt.Errorf("the subscription was %w by another client; give each its own durable name", brokererr.ErrTakenOver))
	}
	s.reader = &Reader{subscription: s}
	if hasCursor {
		s.ack(cursor)
		clear(s.possiblyDelivered[:])
	} else {
		s.markPossiblyDelivered()
	}
	s.rewind()
	delete(r.lingering, s.id)
	return s.reader
}

// Detach closes a reader. isGraceful says that its client ended the stream on purpose, and so has acknowledged all that it processed.
// Unless Detach fails, a Reply follows, for a durable subscription once its position is on disk.
func (r *Registry) Detach(now monotonic.Time, requestID uint64, reader *Reader, isGraceful bool) error {
	if reader.state == readerClosed {
		return reader.closeErr
	}
	s, clientHasToken := reader.subscription, reader.state == readerStreaming
	reader.close(brokererr.ErrNotFound)
	switch {
	case s.isDurable():
		if isGraceful {
			s.rewind()
		} else {
			s.markPossiblyDelivered() // the client may still return with a later cursor
		}
		r.save(s)
		r.replyAfterSync(requestID)
		return nil
	case s.options.IsResumable && !isGraceful && clientHasToken:
		s.lingerDeadline = now + lingerTimeout
		r.lingering[s.id] = s
	default:
		r.remove(s, brokererr.ErrNotFound)
	}
	r.addReply(Reply{RequestID: requestID})
	return nil
}

// Ack deletes the items up to cursor from the reader's subscription. It does nothing if the reader is closed.
func (reader *Reader) Ack(cursor []uint64) {
	if reader.state != readerClosed {
		reader.subscription.ack(cursor)
	}
}

// AckByToken is Ack for a client that has no stream on which to acknowledge. Unless it fails, a Reply follows once the position is on disk.
func (r *Registry) AckByToken(requestID uint64, owner, token string, cursor []uint64) error {
	s, err := r.findByToken(owner, token)
	if err != nil {
		return err
	}
	s.ack(cursor)
	r.replyAfterSync(requestID)
	return nil
}

func (s *subscription) ack(cursor []uint64) {
	for priority, sequence := range cursor[:min(len(cursor), CursorLength)] {
		s.outbox.Ack(priority, sequence)
	}
	s.visibleKeys.CommitAcked(s.outbox)
	s.releaseSkipped()
}

// releaseSkipped deletes the outdated versions that Read has skipped, for which no acknowledgement
// will come. It waits until the client has acknowledged everything that it was sent.
func (s *subscription) releaseSkipped() {
	if s.tracker == nil {
		return
	}
	for priority, sequence := range s.lastSent {
		if s.outbox.Position(priority).Acked < sequence {
			return
		}
	}
	for priority := range outbox.QueueCount {
		s.outbox.Ack(priority, s.outbox.Position(priority).Sent)
	}
	s.visibleKeys.CommitAll()
	if s.outbox.IsEmpty() {
		s.visibleKeys.Compact()
	}
}

// markPossiblyDelivered records that a client may have processed the items that it has not acknowledged.
func (s *subscription) markPossiblyDelivered() {
	for priority, sequence := range s.lastSent {
		s.possiblyDelivered[priority] = max(s.possiblyDelivered[priority], sequence)
	}
}

// rewind makes Read return the unacknowledged items again.
func (s *subscription) rewind() {
	for priority := range outbox.QueueCount {
		s.outbox.Rewind(priority)
	}
	clear(s.lastSent[:])
	s.visibleKeys.Rollback()
}
