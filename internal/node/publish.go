package node

import (
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Matcher validates batches and matches them against the local subscriptions and the peers'.
// It belongs to one goroutine, and runs concurrently with the calls on its node.
type Matcher = dispatch.Matcher[*subscriber.FilterVersion]

// Matches is the result of a Matcher, for Publish or Receive.
type Matches = dispatch.Matches[*subscriber.FilterVersion]

// NewMatcher returns a new Matcher. It is safe for concurrent use.
func (n *Node) NewMatcher() *Matcher { return dispatch.NewMatcher(n.dispatcher, n.subscribers.Index()) }

// Publish queues a matched publication for the local subscriptions and the peers. It returns the response for the publisher.
// If the events must first be synced it returns nil, and the response follows in [Effects.PublishReplies] under requestID.
func (n *Node) Publish(now monotonic.Time, requestID uint64, matches *Matches) (*pb.PublishResponse, error) {
	if n.state != stateRunning {
		return nil, brokererr.ErrStopping
	}
	admission := n.dispatcher.CheckAdmission(now, &matches.MatchedBatch, n.subscribers.ListUnstorableRows(now, matches.LocalHits))
	if admission.NeedsRematch {
		matches = n.matcher.Rematch(&admission)
	}
	if hasRows := n.dispatcher.RecordOutcome(&admission, &matches.MatchedBatch); hasRows {
		txn := n.dispatcher.BeginPublish(now, n.wallOffset+int64(now), &admission, &matches.MatchedBatch)
		n.subscribers.Deliver(txn, matches.LocalHits, subscriber.LocalInterestVersion)
		n.dispatcher.SelectPeers(txn)
		n.cache.Update(txn)
		n.dispatcher.EnqueueForPeers(txn)
		n.dispatcher.CommitPublish(&admission, txn)
		n.view.FinishTransaction(now)
	}
	return n.dispatcher.GetOrDeferResponse(requestID, &admission), nil
}
