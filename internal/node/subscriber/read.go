package subscriber

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// ItemOverhead estimates the encoded size of an item apart from its rows and scores.
	ItemOverhead = 32
	// maxTrackedReadBytes limits one Read of a subscription that tracks keys, in which each new key is inserted in a growing map.
	maxTrackedReadBytes = 64 << 10
)

// Item is one element of a subscription's stream. For a run of events, Run.Rows is empty, and the caller encodes
// the rows of Rows at RowIndexes. The caller may modify the pb.Item and its Run, but nothing else that they point to.
type Item struct {
	*pb.Item
	Rows       *event.Rows
	RowIndexes []uint32
}

// Read appends the reader's next items to items, highest priority first, up to about maxBytes.
// If maxBytes is positive, the reader is reported as readable whenever there may be more, including when maxBytes was the limit.
// Otherwise Read appends only Ready and notices, and the caller must call it again once it can send.
func (reader *Reader) Read(now monotonic.Time, maxBytes int, items []Item) ([]Item, error) {
	reader.isFlowControlled = maxBytes <= 0
	switch reader.state {
	case readerClosed:
		return items, reader.closeErr
	case readerWaiting:
		return items, nil
	case readerReady:
		items = append(items, Item{Item: &pb.Item{Kind: &pb.Item_Ready{Ready: reader.ready}}})
		reader.state, reader.ready = readerStreaming, nil
	}
	s := reader.subscription
	for ; reader.noticesRead < len(s.notices); reader.noticesRead++ {
		items = append(items, Item{Item: &pb.Item{Kind: &pb.Item_Notice{Notice: s.notices[reader.noticesRead]}}})
	}
	if maxBytes <= 0 {
		s.releaseSkipped()
		return items, nil
	}
	if s.tracker != nil {
		maxBytes = min(maxBytes, maxTrackedReadBytes)
	}
	pass := readPass{subscription: s, now: now, items: items, remainingBytes: maxBytes}
	pass.readQueues()
	s.releaseSkipped()
	if writes := s.registry.config.Journal; pass.remainingBytes <= 0 {
		reader.wake()
	} else if (writes.IsDirty() || writes.IsWriting()) && s.hasUnsent() {
		s.registry.awaitingWrite[s.id] = s // the next item may be withheld until it is on disk
	}
	return pass.items, nil
}

func (s *subscription) hasUnsent() bool {
	for priority := range outbox.QueueCount {
		if s.outbox.HasUnsent(priority) {
			return true
		}
	}
	return false
}

// readPass is the state of one call of Read.
type readPass struct {
	*subscription
	now            monotonic.Time
	items          []Item
	remainingBytes int
}

func (p *readPass) readQueues() {
	for priority := outbox.SnapshotPriority; priority >= 0 && p.remainingBytes > 0; priority-- {
		for p.remainingBytes > 0 {
			segment, ok := p.outbox.Peek(p.now, priority, p.remainingBytes)
			if !ok {
				break
			}
			if segment.Batch != nil && !segment.KeysLeft {
				p.readEvents(priority, segment)
			} else {
				p.readNonEventItem(priority, segment)
			}
		}
		// Lower priorities wait for entries that are being read from disk, and live events wait for the whole snapshot.
		if p.outbox.IsLoading(priority) || priority == outbox.SnapshotPriority && p.outbox.HasUnsent(priority) {
			return
		}
	}
}

// readEvents appends the leading rows of a segment to p.items, and marks them as sent.
func (p *readPass) readEvents(priority int, segment outbox.Segment) {
	possiblyDelivered := segment.FirstSequence() <= p.possiblyDelivered[priority]
	if possiblyDelivered {
		segment = segment.Slice(0, segment.CountRowsThrough(p.possiblyDelivered[priority]))
	}
	segment, byteCount, isExpired := segment.TakePrefix(p.now, p.remainingBytes)
	p.outbox.MarkSent(priority, segment.LastSequence)
	p.remainingBytes -= byteCount
	switch {
	case isExpired:
		p.addExpiryGap(priority, segment, possiblyDelivered)
	case p.tracker != nil:
		p.addTrackedRuns(priority, segment, possiblyDelivered)
	default:
		p.addRun(priority, segment, possiblyDelivered, false)
	}
}

// addTrackedRuns adds the rows that are not outdated, in runs whose keys either all enter the subscription or all do not.
func (p *readPass) addTrackedRuns(priority int, segment outbox.Segment, possiblyDelivered bool) {
	var keyedRow keyed.Event
	runStart, runEnters := 0, false
	for i, rowIndex := range segment.RowIndexes {
		wasVisible, shouldSend := true, true
		if segment.Batch.ReadKeyed(rowIndex, 0, &keyedRow) {
			wasVisible, shouldSend = p.visibleKeys.Apply(keyedRow.ID, priority, segment.Batch.SequenceAt(rowIndex), true)
		}
		enters := !wasVisible && p.options.Request.GetTransitions()
		if shouldSend && enters == runEnters {
			continue
		}
		if runStart < i {
			p.addRun(priority, segment.Slice(runStart, i), possiblyDelivered, runEnters)
		}
		runStart, runEnters = i, enters
		if !shouldSend {
			runStart++
		}
	}
	if runStart < len(segment.RowIndexes) {
		p.addRun(priority, segment.Slice(runStart, len(segment.RowIndexes)), possiblyDelivered, runEnters)
	}
}

func (p *readPass) addRun(priority int, rows outbox.Segment, possiblyDelivered, entered bool) {
	batch := rows.Batch
	run := &pb.Run{
		Scores: rows.Scores, Origin: batch.Origin, Publisher: batch.Publisher, Via: batch.Via, Accepted: batch.AcceptedAt,
		PossibleDuplicate: batch.PossibleDuplicate || possiblyDelivered, Snapshot: batch.SnapshotFor != 0, Entered: entered,
	}
	if batch.HasTTL {
		run.Age = int64(p.now - batch.CreatedAt)
	}
	// The API calls a queue's priority its lane. The position of each row is the item's plus the row's offset.
	p.items = append(p.items, Item{&pb.Item{Run: run, Lane: uint32(priority), Position: batch.BaseSequence}, batch.Rows, rows.RowIndexes})
	p.remainingBytes -= 8*len(rows.Scores) + ItemOverhead
	p.lastSent[priority] = rows.LastSequence
	p.deliveredCount += uint64(len(rows.RowIndexes))
	p.registry.deliveredCount += uint64(len(rows.RowIndexes))
}

// addExpiryGap replaces expired rows with a gap, which absorbs the previous item if that is a gap of the same kind.
func (p *readPass) addExpiryGap(priority int, expired outbox.Segment, possiblyDelivered bool) {
	p.outbox.RecordDrop(outbox.ReasonExpired, len(expired.RowIndexes))
	p.remainingBytes -= ItemOverhead
	gap := &pb.Gap{Lost: uint64(len(expired.RowIndexes)), Reason: outbox.ReasonExpired, Broker: p.registry.config.BrokerName}
	if possiblyDelivered {
		gap.Lost = 0 // unknown
	} else if last := len(p.items) - 1; last >= 0 && int(p.items[last].GetLane()) == priority {
		if previous := p.items[last].GetGap(); previous.GetLost() > 0 && previous.GetReason() == gap.Reason && previous.GetBroker() == gap.Broker {
			gap.Lost += previous.GetLost()
			p.items = p.items[:last]
			p.gapCount--
		}
	}
	p.addItem(priority, expired.LastSequence, &pb.Item{Kind: &pb.Item_Gap{Gap: gap}})
}

// readNonEventItem is readEvents for a segment that is not events: a queued item, a loss marker, or the first of some rows whose keys have left.
func (p *readPass) readNonEventItem(priority int, segment outbox.Segment) {
	item := &pb.Item{Kind: segment.Item.GetKind()}
	switch {
	case segment.KeysLeft:
		segment = segment.Slice(0, 1)
		var version keyed.Event
		segment.Batch.ReadKeyed(segment.RowIndexes[0], 0, &version)
		item.Kind = &pb.Item_Left{Left: &pb.Left{Type: version.Type, Key: version.Key, Reason: keystate.GetLeftReason(&version)}}
	case segment.Item == nil:
		gap := &pb.Gap{Reason: segment.Loss.GetReason(), Broker: p.registry.config.BrokerName}
		// The count is exact only if the client cannot have received any of the events.
		if max(p.outbox.Position(priority).Acked, p.possiblyDelivered[priority]) < segment.Loss.GetFirstSequence() {
			gap.Lost = segment.Loss.GetCounts()[ownLossID]
		}
		item.Kind = &pb.Item_Gap{Gap: gap}
	}
	p.outbox.MarkSent(priority, segment.LastSequence)
	p.remainingBytes -= ItemOverhead
	if left := item.GetLeft(); left != nil {
		_, shouldSend := p.visibleKeys.Apply(keyed.ID{Type: left.GetType(), Key: left.GetKey()}, priority, segment.LastSequence, false)
		if !shouldSend || left.GetReason() != keystate.LeftDeleted && !p.options.Request.GetTransitions() {
			return
		}
	}
	p.addItem(priority, segment.LastSequence, item)
}

func (p *readPass) addItem(priority int, sequence uint64, item *pb.Item) {
	item.Lane, item.Position = uint32(priority), sequence
	if item.GetGap() != nil {
		p.gapCount++
	}
	p.lastSent[priority] = sequence
	p.items = append(p.items, Item{Item: item})
}
