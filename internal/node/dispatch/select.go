package dispatch

import (
	"slices"

	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/session"
	"github.com/fieldcast/fieldcast/internal/storage/keyed"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

// SendReasons is a bit set that says why a row is sent to a peer. It is 0 for a row that is not sent.
type SendReasons uint8

// The reasons for sending a row.
const (
	ForSubscription SendReasons = 1 << iota // some subscription needs it
	ForEveryVersion                         // one that does not have Latest, so the row must not be conflated
	ForDurable                              // a durable one, so the row must be synced
	ForKeyTracking                          // one that tracks keys, so the peer also needs the key's next version
	Unfiltered                              // the peer's subscriptions are not known yet

	// ForUnknownSubscriptions is the reasons for an unfiltered row, which any subscription may need.
	ForUnknownSubscriptions = Unfiltered | ForEveryVersion | ForKeyTracking
)

func getReasons(subscription *interest.RemoteSubscription) SendReasons {
	reasons := ForSubscription
	if !subscription.Latest {
		reasons |= ForEveryVersion
	}
	if subscription.Durable {
		reasons |= ForDurable
	}
	if subscription.TracksKeys {
		reasons |= ForKeyTracking
	}
	return reasons
}

// ComputeTrackingReasons combines the reasons of the peer's subscriptions that track the keys of eventType. It returns 0 if there are none.
func ComputeTrackingReasons(peer *interest.Peer, eventType string) SendReasons {
	if peer.IsForgotten() {
		return 0
	}
	var reasons SendReasons
	for _, subscription := range peer.Replica().Tracking() {
		if subscription.SelectsType(eventType) {
			reasons |= getReasons(subscription)
		}
	}
	return reasons
}

// SelectPeer adds a peer to SelectedPeers, and returns its reasons by row index, for the caller to add to.
func (t *Transaction) SelectPeer(peer *interest.Peer) []SendReasons {
	reasons := &t.reasons[peer.Index()]
	if len(*reasons) == 0 {
		*reasons = append(*reasons, make([]SendReasons, t.batch.Rows.Len())...)
		t.selectedPeers = append(t.selectedPeers, peer)
	}
	return *reasons
}

// SelectedPeers returns the peers that may be sent rows of the batch.
func (t *Transaction) SelectedPeers() []*interest.Peer { return t.selectedPeers }

// GetReasons returns why a row is sent to a peer.
func (t *Transaction) GetReasons(peer *interest.Peer, rowIndex uint32) SendReasons {
	if reasons := t.reasons[peer.Index()]; len(reasons) > 0 {
		return reasons[rowIndex]
	}
	return 0
}

// SelectPeers selects each row of a published batch for the peers that subscribe to it, or whose subscriptions are unknown.
func (d *Dispatcher) SelectPeers(txn *Transaction) {
	d.selectSubscribedPeers(txn)
	hasUnfiltered := false
	for _, name := range txn.matched.types {
		publishedType := d.config.Interest.RegisterType(txn.now, name)
		txn.typesCommit = max(txn.typesCommit, publishedType.CommitSequence())
		for _, unfiltered := range d.config.Interest.ListUnfilteredPeers(publishedType) {
			txn.SelectPeer(unfiltered.Peer)
			hasUnfiltered = true
		}
		d.config.Interest.RecordAccepted(txn.now, publishedType)
	}
	if hasUnfiltered {
		d.selectUnfilteredRows(txn)
	}
}

func (d *Dispatcher) selectSubscribedPeers(txn *Transaction) {
	for _, hits := range txn.matched.remoteHits {
		// All members of a group match the same rows, so one that repeats this one's peer and reasons adds nothing.
		var previous *interest.RemoteSubscription
		for _, subscription := range hits.Group.Members() {
			reasons := getReasons(subscription)
			if subscription.Peer.IsForgotten() || previous != nil && previous.Peer == subscription.Peer && getReasons(previous) == reasons {
				continue
			}
			if !subscription.NeedsAccessCheck(txn.HasAddressees()) {
				previous = subscription
			}
			rowReasons := txn.SelectPeer(subscription.Peer)
			accessible := subscription.FilterAccessible(outbox.Segment{Batch: txn.batch, RowIndexes: hits.RowIndexes}, txn.HasAddressees(), &d.scratch)
			for _, rowIndex := range accessible.RowIndexes {
				rowReasons[rowIndex] |= reasons
			}
		}
	}
}

func (d *Dispatcher) selectUnfilteredRows(txn *Transaction) {
	var publishedType *interest.PublishedType
	for _, rowIndex := range txn.RowIndexes() {
		if shape, _ := txn.batch.Rows.At(rowIndex); publishedType == nil || publishedType.Name() != shape.Type() {
			publishedType = d.config.Interest.FindType(shape.Type())
		}
		for _, unfiltered := range d.config.Interest.ListUnfilteredPeers(publishedType) {
			txn.SelectPeer(unfiltered.Peer)[rowIndex] = ForUnknownSubscriptions
		}
	}
}

// EnqueueForPeers adds the selected rows to the transaction for each peer's outbox. It must be the last step before the commit.
func (d *Dispatcher) EnqueueForPeers(txn *Transaction) {
	unfilteredPeers := txn.selectedPeers[:0]
	for _, peer := range txn.selectedPeers {
		if d.enqueueForPeer(txn, peer)&Unfiltered != 0 {
			unfilteredPeers = append(unfilteredPeers, peer)
		}
		txn.reasons[peer.Index()] = txn.reasons[peer.Index()][:0]
	}
	// The batch's sequence numbers are known only now, because conflation for any peer can allocate some.
	for _, peer := range unfilteredPeers {
		peer.SetUnfilteredBelow(d.config.Sequences.Peek() + uint64(txn.countSequences()))
	}
	txn.selectedPeers = txn.selectedPeers[:0]
	if d.IsJoining() {
		txn.Enqueue(d.joiningOutbox, outbox.Segment{Batch: txn.batch, RowIndexes: txn.RowIndexes()}, true)
	}
}

// enqueueForPeer enqueues a peer's selected rows, and returns their combined reasons.
func (d *Dispatcher) enqueueForPeer(txn *Transaction, peer *interest.Peer) (combined SendReasons) {
	reasons := txn.reasons[peer.Index()]
	rowIndexes := outbox.Segment{Batch: txn.batch, RowIndexes: txn.RowIndexes()}.Filter(func(_ int, rowIndex uint32) bool {
		combined |= reasons[rowIndex]
		return reasons[rowIndex] != 0
	}).RowIndexes
	if len(rowIndexes) == 0 {
		return 0
	}
	peer.Activate()
	sync := combined&(ForDurable|Unfiltered) != 0 || peer.State() != session.StateEstablished
	if txn.HasKeys() {
		rowIndexes = d.conflateForPeer(txn, peer, rowIndexes, sync)
	}
	// Each run of unfiltered rows, and each run of matched rows, is a segment of its own.
	for len(rowIndexes) > 0 {
		runKind, runLength := reasons[rowIndexes[0]]&Unfiltered, len(rowIndexes)
		if combined&Unfiltered != 0 {
			if i := slices.IndexFunc(rowIndexes, func(rowIndex uint32) bool { return reasons[rowIndex]&Unfiltered != runKind }); i > 0 {
				runLength = i
			}
		}
		segment := outbox.Segment{Batch: txn.batch, RowIndexes: rowIndexes[:runLength]}
		if runKind != Unfiltered {
			segment.InterestVersion = peer.Replica().Version()
		}
		txn.Enqueue(peer.Outbox(), segment, sync)
		rowIndexes = rowIndexes[runLength:]
	}
	return combined
}

// conflateForPeer conflates the rows that only Latest subscriptions need, if the peer has a backlog. It returns the other rows.
func (d *Dispatcher) conflateForPeer(txn *Transaction, peer *interest.Peer, rowIndexes []uint32, sync bool) []uint32 {
	reasons, target := txn.reasons[peer.Index()], peer.Outbox()
	isConflatable := func(rowIndex uint32) bool { return reasons[rowIndex]&ForEveryVersion == 0 }
	if !target.IsConflating() && !slices.ContainsFunc(rowIndexes, isConflatable) {
		return rowIndexes
	}
	segment := outbox.Segment{Batch: txn.batch, RowIndexes: rowIndexes}
	hasBacklog := target.IsConflating() || !peer.IsReachable()
	averageRowBytes := txn.batch.Rows.Size() / txn.batch.Rows.Len()
	txn.SplitByPriority(segment, func(priority int, rows outbox.Segment) {
		lastRowWouldWait := peer.BytesInFlight(priority)+averageRowBytes*(len(rows.RowIndexes)-1) >= peer.WindowSize()
		hasBacklog = hasBacklog || target.HasUnsent(priority) || lastRowWouldWait
	})
	if !hasBacklog {
		return rowIndexes
	}
	// If one row of a key must be sent, none of that key's rows is conflated, so that they stay in order.
	var version keyed.Event
	mustSend := map[keyed.ID]bool{}
	for _, rowIndex := range rowIndexes {
		if !isConflatable(rowIndex) && txn.ReadKeyed(rowIndex, &version) {
			mustSend[version.ID] = true
			target.DiscardSlotIf(version.ID, NewSupersededPredicate(peer, d.config.LastValues))
		}
	}
	match := outbox.Match{InterestVersion: peer.Replica().Version()}
	return segment.Filter(func(_ int, rowIndex uint32) bool {
		return !txn.ReadKeyed(rowIndex, &version) || !txn.Conflate(target, &version, !mustSend[version.ID], match, sync)
	}).RowIndexes
}
