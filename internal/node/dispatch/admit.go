package dispatch

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/storage/journal"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// maxTypes limits the types that have been published at one broker within the retention time.
const maxTypes = 100_000

// Admission is the state of one publication from CheckAdmission until GetOrDeferResponse.
type Admission struct {
	// NeedsRematch means that the publication's matches are out of date, and that [Matcher.Rematch] must replace them.
	NeedsRematch bool

	publication    Publication
	publisher      *publisherState
	duplicateCount uint32 // how many leading rows were handled in an earlier request

	// Set by RecordOutcome.
	response          *pb.PublishResponse
	possibleDuplicate bool

	// The response waits for these journal groups.
	eventsCommit journal.CommitSequence // if it fails, the events are refused
	typesCommit  journal.CommitSequence // if it fails, they are still accepted
}

// Reply is the response to a publication that had to wait for the disk.
type Reply struct {
	RequestID uint64
	Response  *pb.PublishResponse
}

type unsyncedReply struct {
	requestID uint64
	admission Admission
}

// CheckAdmission makes the checks that depend on the broker's state: for retries, for the limit on types and for a failing disk.
// localRowsNeedingDisk lists the rows that a local subscription can only take by storing them; it matters only while writes fail.
func (d *Dispatcher) CheckAdmission(now monotonic.Time, batch *MatchedBatch, localRowsNeedingDisk []uint32) Admission {
	a := Admission{publication: batch.publication}
	a.publisher = d.findPublisher(now, &a.publication)
	a.duplicateCount = a.publisher.countDuplicates(&a.publication)
	refusals := slices.Concat(a.publisher.repeatRefusals(&a.publication, a.duplicateCount), d.refuseExcessTypes(batch))
	if d.config.Journal.IsFailing() {
		refusals = append(refusals, d.refuseUnstorable(now, batch, localRowsNeedingDisk, a.duplicateCount)...)
	}
	if a.duplicateCount > 0 || len(refusals) > 0 || batch.generation != d.config.Interest.Generation() {
		a.NeedsRematch = true
		// The first match has already refused the unauthorized rows.
		a.publication.Refusals, a.publication.Authorize = mergeRefusals(batch.refusals, refusals), nil
	}
	return a
}

// RecordOutcome builds the response to a publication whose matches are current, and advances its publisher's NextSequence.
// It reports whether any row is to be delivered.
func (d *Dispatcher) RecordOutcome(a *Admission, batch *MatchedBatch) (hasRows bool) {
	a.response = &pb.PublishResponse{Accepted: uint32(batch.rows.Len() - len(batch.refusals)), Refused: batch.refusals}
	d.publishedCount += uint64(len(batch.RowIndexes))
	d.refusedCount += uint64(len(batch.refusals))
	a.possibleDuplicate = a.publisher.recordPublication(&a.publication, batch.refusals)
	if a.duplicateCount > 0 {
		a.eventsCommit = a.publisher.lastCommit // the first copy may not be on disk yet
	}
	return len(batch.RowIndexes) > 0
}

// BeginPublish starts the transaction for an accepted publication. wallTime is the Unix time in nanoseconds.
func (d *Dispatcher) BeginPublish(now monotonic.Time, wallTime int64, a *Admission, batch *MatchedBatch) *Transaction {
	d.lastAcceptedAt = max(d.lastAcceptedAt, wallTime)
	return d.transaction.begin(now, batch, d.config.Sequences.Peek(), &outbox.Batch{
		Origin: d.config.Router.Name(), Publisher: a.publication.Identity, AcceptedAt: d.lastAcceptedAt,
		CreatedAt: now, PossibleDuplicate: a.possibleDuplicate,
	})
}

// CommitPublish commits a transaction from BeginPublish. If its events are synced, the publisher's NextSequence is synced with them.
func (d *Dispatcher) CommitPublish(a *Admission, txn *Transaction) {
	a.typesCommit = txn.typesCommit
	if needsSync := txn.Commit(); needsSync {
		a.eventsCommit = d.config.Journal.RequestSync()
		d.recordPublisherSync(a)
	}
}

// GetOrDeferResponse returns the response to a publication. If that must wait for the disk it returns nil,
// and TakeReplies later returns the response under requestID.
func (d *Dispatcher) GetOrDeferResponse(requestID uint64, a *Admission) *pb.PublishResponse {
	writes := d.config.Journal
	if writes.IsCommitted(a.eventsCommit) && writes.IsCommittedOrFailing(a.typesCommit) {
		return a.response
	}
	d.unsyncedReplies.Add(writes.RequestSync(), unsyncedReply{requestID, *a})
	return nil
}

// TakeReplies appends to replies the responses that no longer wait for the disk.
func (d *Dispatcher) TakeReplies(replies []Reply) []Reply {
	for reply, err := range d.unsyncedReplies.PopCommittedOrFailed(d.config.Journal) {
		a := &reply.admission
		if err != nil && !d.config.Journal.IsCommitted(a.eventsCommit) {
			a.refuseAll(fmt.Errorf("%w; the event is not stored, but may still be delivered", err))
		}
		replies = append(replies, Reply{reply.requestID, a.response})
	}
	return replies
}

// refuseAll replaces the response of a publication whose events were being written when the disk failed.
func (a *Admission) refuseAll(err error) {
	var refusals []*pb.Refusal
	for _, rowIndex := range a.publication.Rows.All() {
		refusals = append(refusals, newRefusal(rowIndex, codes.ResourceExhausted, err))
	}
	a.response = &pb.PublishResponse{Refused: mergeRefusals(a.response.GetRefused(), refusals)}
	a.publisher.recordPublication(&a.publication, a.response.GetRefused())
}

// mergeRefusals sorts refusals by row index. For a row that is in both lists, it keeps the refusal from first.
func mergeRefusals(first, second []*pb.Refusal) []*pb.Refusal {
	all := slices.Concat(first, second)
	slices.SortStableFunc(all, func(a, b *pb.Refusal) int { return cmp.Compare(a.GetIndex(), b.GetIndex()) })
	return slices.CompactFunc(all, func(a, b *pb.Refusal) bool { return a.GetIndex() == b.GetIndex() })
}

// refuseExcessTypes refuses the rows of all new types in a batch that could exceed maxTypes.
func (d *Dispatcher) refuseExcessTypes(batch *MatchedBatch) []*pb.Refusal {
	types := d.config.Interest
	if types.TypeCount()+len(batch.types) <= maxTypes {
		return nil
	}
	err := fmt.Errorf("this broker has had %d types within %v, which is the limit; put what varies in an attribute or the key", maxTypes, types.Retention())
	var refusals []*pb.Refusal
	for _, rowIndex := range batch.RowIndexes {
		if shape, _ := batch.rows.At(rowIndex); types.FindType(shape.Type()) == nil {
			refusals = append(refusals, newRefusal(rowIndex, codes.InvalidArgument, err))
		}
	}
	batch.types = slices.DeleteFunc(batch.types, func(eventType string) bool { return types.FindType(eventType) == nil })
	return refusals
}

// refuseUnstorable refuses the rows that would have to be written to the failing disk, except the first duplicateCount.
func (d *Dispatcher) refuseUnstorable(now monotonic.Time, batch *MatchedBatch, localRowsNeedingDisk []uint32, duplicateCount uint32) []*pb.Refusal {
	needsDisk := make([]bool, batch.rows.Len())
	for _, rowIndex := range localRowsNeedingDisk {
		needsDisk[rowIndex] = true
	}
	for _, hits := range batch.remoteHits {
		for _, subscription := range hits.Group.Members() {
			peer := subscription.Peer
			mustStore := subscription.Durable || peer.State() != session.StateEstablished || peer.Outbox().MustSpill(now)
			if mustStore && !peer.IsForgotten() {
				for _, rowIndex := range hits.RowIndexes {
					needsDisk[rowIndex] = true
				}
			}
		}
	}
	isUnfiltered := map[string]bool{}
	for _, eventType := range batch.types {
		isUnfiltered[eventType] = d.IsJoining() || len(d.config.Interest.ListUnfilteredPeers(d.config.Interest.RegisterType(now, eventType))) > 0
	}
	var refusals []*pb.Refusal
	err := d.config.Journal.NewClientError()
	for _, rowIndex := range batch.RowIndexes {
		if shape, _ := batch.rows.At(rowIndex); rowIndex >= duplicateCount && (needsDisk[rowIndex] || isUnfiltered[shape.Type()]) {
			refusals = append(refusals, newRefusal(rowIndex, codes.ResourceExhausted, err))
		}
	}
	return refusals
}
