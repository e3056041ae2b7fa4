package dispatch

import (
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Publication is one request from a publisher.
type Publication struct {
	Rows *event.Rows
	// Refusals lists the rows that were refused before matching, by ascending index.
	Refusals []*pb.Refusal
	// Identity is the publisher's verified name.
	Identity string
	// Authorize, unless nil, returns an error for a type that the publisher must not publish.
	// Only [Matcher.MatchPublication] calls it.
	Authorize func(eventType string) error

	// These are the fields of pb.PublishPackedRequest. Retries are detected only if PublisherID is set.
	PublisherID   string
	FirstSequence uint64
	IsResent      bool
	IsMoved       bool // the publisher has sent these rows to another broker before
}

// MatchedBatch is a batch that a Matcher has validated. For a publication, it also holds the hits among the peers' subscriptions.
type MatchedBatch struct {
	// RowIndexes lists the rows to be delivered. It omits refused rows, duplicates, and rows for other brokers.
	RowIndexes []uint32
	// TracedRows lists those that carry a trace context.
	TracedRows []uint32
	// CandidateCount is how many filters the indexes proposed for scoring.
	CandidateCount int
	// IsDamaged means that a row from a peer could not be decoded.
	IsDamaged bool

	rows       *event.Rows
	generation uint64 // of the indexes when matching began

	// Set for a publication.
	publication Publication
	refusals    []*pb.Refusal
	types       []string // of the authorized rows
	remoteHits  []match.Hits[*interest.RemoteSubscription]

	// Whether any row has these properties.
	priorityMask                   uint8 // bit i is set for priority i
	hasKeys, hasAddressees, hasTTL bool
}

// Matches is a MatchedBatch with its hits among the local subscriptions, whose type in the index is L.
// It is valid until the next call on its Matcher.
type Matches[L any] struct {
	MatchedBatch
	LocalHits []match.Hits[L]
	// Packet is set if the batch came from a peer.
	Packet link.Packet
}

// Matcher validates and matches batches. It belongs to one goroutine, and may be used concurrently with the Dispatcher.
type Matcher[L any] struct {
	limits   event.Limits
	interest *interest.Replicator
	local    *match.Matcher[L]
	remote   *match.Matcher[*interest.RemoteSubscription]
	observer *match.Observer

	// Reused between calls.
	decoded       event.Event
	authorization map[string]error // by type, for one publication
	result        Matches[L]
}

// NewMatcher returns a matcher for d's peers and for the local subscriptions in localIndex. It may be called concurrently with d's methods.
func NewMatcher[L any](d *Dispatcher, localIndex *match.Table[L]) *Matcher[L] {
	return &Matcher[L]{
		limits: d.config.Limits, interest: d.config.Interest, local: localIndex.NewMatcher(),
		remote: d.config.Interest.RemoteIndex().NewMatcher(), observer: d.config.Schemas.NewObserver(), authorization: map[string]error{},
	}
}

// MatchPublication validates a publication, and matches it against the local subscriptions and the peers'.
func (m *Matcher[L]) MatchPublication(publication Publication) *Matches[L] {
	return m.matchPublication(publication, 0)
}

// Rematch matches a publication again, as [Admission.NeedsRematch] requires.
func (m *Matcher[L]) Rematch(admission *Admission) *Matches[L] {
	return m.matchPublication(admission.publication, admission.duplicateCount)
}

// matchPublication validates every row, but does not match the first duplicateCount.
func (m *Matcher[L]) matchPublication(publication Publication, duplicateCount uint32) *Matches[L] {
	result := m.resetResult(publication.Rows)
	result.publication = publication
	clear(m.authorization)
	var previousShape *event.Shape
	var authorizationErr error
	allRows, earlierRefusals := publication.Rows.All(), publication.Refusals
	for _, rowIndex := range allRows {
		if len(earlierRefusals) > 0 && earlierRefusals[0].GetIndex() == rowIndex {
			result.refusals, earlierRefusals = append(result.refusals, earlierRefusals[0]), earlierRefusals[1:]
			continue
		}
		shape, row := publication.Rows.At(rowIndex)
		if err := m.limits.Check(shape, row, &m.decoded); err != nil {
			result.refusals = append(result.refusals, newRefusal(rowIndex, codes.InvalidArgument, err))
			continue
		}
		if shape != previousShape {
			previousShape, authorizationErr = shape, m.authorizeType(shape.Type())
		}
		if authorizationErr != nil {
			result.refusals = append(result.refusals, newRefusal(rowIndex, codes.PermissionDenied, authorizationErr))
			continue
		}
		if rowIndex < duplicateCount {
			continue
		}
		result.recordHeader(rowIndex, row, &m.decoded.Header)
		// Schemas are visible to other identities, so they omit addressed events. A tombstone has no attributes.
		if len(m.decoded.To) == 0 && !m.decoded.Delete {
			m.observer.Observe(&m.decoded)
		}
		m.local.Match(rowIndex, &m.decoded)
		m.remote.Match(rowIndex, &m.decoded)
	}
	result.RowIndexes = removeRefused(allRows[duplicateCount:], result.refusals)
	result.LocalHits, result.remoteHits = m.local.FinishBatch(), m.remote.FinishBatch()
	result.CandidateCount = m.local.GetAndResetCandidateCount() + m.remote.GetAndResetCandidateCount()
	return result
}

// authorizeType checks the publisher's right to a type, once for each publication, and adds an allowed type to the result.
func (m *Matcher[L]) authorizeType(eventType string) error {
	err, isChecked := m.authorization[eventType]
	if isChecked {
		return err
	}
	if authorize := m.result.publication.Authorize; authorize != nil {
		err = authorize(eventType)
	}
	m.authorization[eventType] = err
	if err == nil {
		m.result.types = append(m.result.types, eventType)
	}
	return err
}

// MatchPacket matches the rows of a peer's packet that are for this broker against the local subscriptions.
// It skips the rows whose sequence number at the origin is at most receivedSequence. It accepts any packet, even an invalid one.
func (m *Matcher[L]) MatchPacket(packet link.Packet, receivedSequence uint64) *Matches[L] {
	result := m.resetResult(packet.Rows)
	result.Packet = packet
	if packet.GetEvents() == nil || !mesh.IsValid(packet) || packet.GetRoute()[0].GetTransit() {
		return result
	}
	rowIndexes := mesh.SelectRows(packet.RowIndexes, packet.GetRoute()[0])
	for len(rowIndexes) > 0 && result.OriginSequenceAt(rowIndexes[0]) <= receivedSequence {
		rowIndexes = rowIndexes[1:]
	}
	for _, rowIndex := range rowIndexes {
		shape, row := packet.Rows.At(rowIndex)
		if shape.Err() != nil || row.Decode(shape, &m.decoded) != nil {
			result.IsDamaged = true // the origin would have refused it
			continue
		}
		result.recordHeader(rowIndex, row, &m.decoded.Header)
		m.local.Match(rowIndex, &m.decoded)
	}
	result.RowIndexes, result.LocalHits, result.CandidateCount = rowIndexes, m.local.FinishBatch(), m.local.GetAndResetCandidateCount()
	return result
}

// RematchIfStale returns the matches of a packet as they are now. It matches the packet again if the subscriptions have changed
// since MatchPacket, or if a row is at or below receivedSequence.
func (m *Matcher[L]) RematchIfStale(matches *Matches[L], receivedSequence uint64) *Matches[L] {
	if len(matches.RowIndexes) == 0 {
		return matches
	}
	if matches.generation != m.interest.Generation() || matches.OriginSequenceAt(matches.RowIndexes[0]) <= receivedSequence {
		return m.MatchPacket(matches.Packet, receivedSequence)
	}
	return matches
}

// OriginSequenceAt returns the origin's sequence number for a row of a packet.
func (m *Matches[L]) OriginSequenceAt(rowIndex uint32) uint64 {
	return m.Packet.GetEvents().GetBaseSequence() + uint64(m.rows.Offset(rowIndex))
}

func (m *Matcher[L]) resetResult(rows *event.Rows) *Matches[L] {
	previous := &m.result.MatchedBatch
	m.result = Matches[L]{MatchedBatch: MatchedBatch{
		TracedRows: previous.TracedRows[:0], types: previous.types[:0], rows: rows, generation: m.interest.Generation(),
	}}
	return &m.result
}

// recordHeader adds the header of one row to the properties of the batch.
func (b *MatchedBatch) recordHeader(rowIndex uint32, row event.Row, header *event.Header) {
	b.priorityMask |= 1 << header.Priority
	if row.Bare() {
		return // the header has only a priority
	}
	b.hasKeys = b.hasKeys || header.Key != ""
	b.hasAddressees = b.hasAddressees || len(header.To) > 0
	b.hasTTL = b.hasTTL || header.TTL != 0
	if header.Trace != "" {
		b.TracedRows = append(b.TracedRows, rowIndex)
	}
}

// removeRefused returns the ascending rowIndexes without those that the ascending refusals name. It does not modify rowIndexes.
func removeRefused(rowIndexes []uint32, refusals []*pb.Refusal) []uint32 {
	if len(refusals) == 0 {
		return rowIndexes
	}
	return slices.DeleteFunc(slices.Clone(rowIndexes), func(rowIndex uint32) bool {
		for len(refusals) > 0 && refusals[0].GetIndex() < rowIndex {
			refusals = refusals[1:]
		}
		return len(refusals) > 0 && refusals[0].GetIndex() == rowIndex
	})
}

func newRefusal(rowIndex uint32, code codes.Code, err error) *pb.Refusal {
	return &pb.Refusal{Index: rowIndex, Code: uint32(code), Message: err.Error()}
}
