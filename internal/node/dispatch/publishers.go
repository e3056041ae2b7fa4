package dispatch

import (
	"errors"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// The retries of a publisher whose state has expired, or did not fit, are delivered as possible duplicates.
const (
	maxPublishers = 50_000
	// An idle publisher's state expires after the first of these, or the second if there are over maxPublishers/2.
	publisherIdleTimeout      = time.Hour
	shortPublisherIdleTimeout = time.Minute
)

var errRefusedEarlier = errors.New("the disk could not be written when this event first arrived; it may not be delivered, so publish it again")

// publisherState detects the retries of one publisher, which numbers its events.
type publisherState struct {
	*diskpb.Publisher
	isStored   bool
	lastCommit journal.CommitSequence // of its last synced events
}

func buildPublisherKey(publication *Publication) string {
	return publication.Identity + "\x00" + publication.PublisherID
}

// findPublisher returns the state for a publication's publisher. A publisher that cannot be tracked gets a temporary one.
func (d *Dispatcher) findPublisher(now monotonic.Time, publication *Publication) *publisherState {
	if publication.PublisherID == "" || publication.FirstSequence == 0 {
		return &publisherState{Publisher: new(diskpb.Publisher)}
	}
	p := d.publishers[buildPublisherKey(publication)]
	if p == nil {
		p = &publisherState{Publisher: new(diskpb.Publisher)}
		if len(d.publishers) < maxPublishers {
			d.publishers[buildPublisherKey(publication)] = p
		}
	}
	p.LastSeen = int64(now)
	return p
}

// countDuplicates returns how many of a publication's first rows were handled in an earlier request.
func (p *publisherState) countDuplicates(publication *Publication) uint32 {
	if p.NextSequence <= publication.FirstSequence {
		return 0
	}
	return uint32(min(p.NextSequence-publication.FirstSequence, uint64(publication.Rows.Len())))
}

// repeatRefusals refuses the duplicates that may have been refused the first time, since the publisher may have missed that response.
func (p *publisherState) repeatRefusals(publication *Publication, duplicateCount uint32) []*pb.Refusal {
	var refusals []*pb.Refusal
	for rowIndex := range duplicateCount {
		if sequence := publication.FirstSequence + uint64(rowIndex); p.RefusedFrom <= sequence && sequence < p.RefusedTo {
			refusals = append(refusals, newRefusal(rowIndex, codes.ResourceExhausted, errRefusedEarlier))
		}
	}
	return refusals
}

// recordPublication advances the publisher's NextSequence, and reports whether the new rows may already have been
// accepted by another broker, or by an incarnation that crashed.
func (p *publisherState) recordPublication(publication *Publication, refusals []*pb.Refusal) (possibleDuplicate bool) {
	for _, refusal := range refusals {
		if codes.Code(refusal.GetCode()) != codes.ResourceExhausted {
			continue // validation gives the same result for a retry
		}
		sequence := publication.FirstSequence + uint64(refusal.GetIndex())
		if p.RefusedTo == 0 || sequence < p.RefusedFrom {
			p.RefusedFrom = sequence
		}
		p.RefusedTo = max(p.RefusedTo, sequence+1)
	}
	possibleDuplicate = publication.IsResent && (publication.IsMoved || !p.IsNextSequenceExact)
	p.NextSequence = max(p.NextSequence, publication.FirstSequence+uint64(publication.Rows.Len()))
	// A request that is not a resend proves that no event at or above NextSequence was accepted earlier.
	p.IsNextSequenceExact = p.IsNextSequenceExact || !publication.IsResent
	return possibleDuplicate
}

// recordPublisherSync stores a publisher's NextSequence in the same journal group as its events.
func (d *Dispatcher) recordPublisherSync(a *Admission) {
	a.publisher.lastCommit = a.eventsCommit
	if key := buildPublisherKey(&a.publication); d.publishers[key] == a.publisher {
		d.savePublisher(key, a.publisher)
	}
}

// StorePublishers adds the state of every publisher to the journal, for a clean shutdown.
func (d *Dispatcher) StorePublishers() {
	for key, p := range d.publishers {
		d.savePublisher(key, p)
	}
}

// ExpirePublishers deletes the state of the publishers that have been idle for too long.
func (d *Dispatcher) ExpirePublishers(now monotonic.Time) {
	timeout := publisherIdleTimeout
	if len(d.publishers) > maxPublishers/2 {
		timeout = shortPublisherIdleTimeout
	}
	for key, p := range d.publishers {
		if now-monotonic.Time(p.LastSeen) <= timeout {
			continue
		}
		delete(d.publishers, key)
		if p.isStored {
			d.config.Journal.Delete(storage.PrefixPublisher.NamedKey(key))
		}
	}
}

func (d *Dispatcher) savePublisher(key string, p *publisherState) {
	p.isStored = true
	d.config.Journal.PutMessage(storage.PrefixPublisher.NamedKey(key), p.Publisher)
}

func (d *Dispatcher) loadPublishers(disk storage.Reader) error {
	return storage.LoadMessages(disk, storage.PrefixPublisher.Key(), func(key []byte, record *diskpb.Publisher) error {
		record.IsNextSequenceExact = record.GetIsNextSequenceExact() && d.config.WasCleanShutdown
		d.publishers[storage.ParseKeyName(key, 0)] = &publisherState{Publisher: record, isStored: true}
		return nil
	})
}
