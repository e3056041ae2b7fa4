package subscriber

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Subscribe attaches a new reader to a subscription: the one with resumeToken, or else the one with the requested
// durable name, or else a new one. cursor is the position of the previous reader, and is used only with a valid resumeToken.
func (r *Registry) Subscribe(now monotonic.Time, options Options, resumeToken string, cursor []uint64) (*Reader, error) {
	if r.state != registryRunning {
		return nil, brokererr.ErrStopping
	}
	s, _ := r.findByToken(options.Owner, resumeToken)
	hasCursor := s != nil
	if s == nil {
		s = r.durables[durableName{options.Owner, options.Request.GetDurable()}]
	}
	isResumed := s != nil
	var err error
	if isResumed {
		err = r.change(now, s, options)
	} else {
		s, err = r.create(now, options)
	}
	if err != nil {
		return nil, err
	}

	reader := r.attachReader(s, hasCursor, cursor)
	if resumeToken != "" && !hasCursor {
		s.enqueueGap(now, outbox.SnapshotPriority, &pb.Gap{Reason: outbox.ReasonReconnect, Broker: r.config.BrokerName})
	}
	if options.Request.GetSnapshot() && !hasCursor && !s.tracker.HasSnapshotInProgress() {
		s.visibleKeys = keystate.VisibleKeys{}
		r.config.View.CollectSnapshot(now, s.tracker)
	}
	r.awaitReady(now, s, readyWaiter{reader: reader, isResumed: isResumed})
	return reader, nil
}

// GetOptions returns the current options of the subscription with a token.
func (r *Registry) GetOptions(owner, token string) (Options, error) {
	s, err := r.findByToken(owner, token)
	if err != nil {
		return Options{}, err
	}
	return s.options, nil
}

// Update changes the filter, addresses and rights of the subscription with a token.
// Unless it fails, a Reply follows once the reachable peers use the new version.
func (r *Registry) Update(now monotonic.Time, requestID uint64, token string, options Options) error {
	s, err := r.findByToken(options.Owner, token)
	if err != nil {
		return err
	}
	if err := r.change(now, s, options); err != nil {
		return err
	}
	r.awaitReady(now, s, readyWaiter{requestID: requestID})
	return nil
}

// DeleteDurable deletes a durable subscription. Unless it fails, a Reply follows once that is on disk.
func (r *Registry) DeleteDurable(requestID uint64, owner, name string) error {
	if r.state == registryClosed {
		return brokererr.ErrStopping
	}
	s := r.durables[durableName{owner, name}]
	if s == nil {
		return fmt.Errorf("durable subscription %.60q is %w at broker %s; list the subscriptions to see their names", name, brokererr.ErrNotFound, r.config.BrokerName)
	}
	r.remove(s, fmt.Errorf("%w: durable subscription %q was deleted", brokererr.ErrNotFound, name))
	r.replyAfterSync(requestID)
	return nil
}

func (r *Registry) create(now monotonic.Time, options Options) (*subscription, error) {
	if limit := options.MaxSubscriptions; limit != 0 && r.idsByOwner[options.Owner].count >= limit {
		return nil, fmt.Errorf("%q is at its %w of %d subscriptions at this broker; close some, delete durable ones, or raise the limit in its rights",
			options.Owner, brokererr.ErrLimit, limit)
	}
	s := &subscription{registry: r, id: r.config.Sequences.Allocate(1), secret: r.config.Random.Uint64(), options: options}
	spec, err := interest.ParseSpec(options.buildInterest(s.id), options.Filter)
	if err != nil {
		return nil, err
	}
	if s.isDurable() && r.config.Journal.IsFailing() {
		return nil, r.config.Journal.NewClientError()
	}
	r.addVersion(s, spec, 0)
	r.register(s)
	r.advertise(now, s)
	return s, nil
}

// register gives a new or restored subscription its outbox and tracker, and adds it to the registry's maps.
func (r *Registry) register(s *subscription) {
	s.outbox = r.config.Pool.ClaimOutbox(s.id)
	s.outbox.CountLoss, s.outbox.Durable = countOverflow, s.isDurable()
	r.subscriptions[s.id] = s
	r.allIDs = r.allIDs.add(s.id)
	r.idsByOwner[s.options.Owner] = r.idsByOwner[s.options.Owner].add(s.id)
	if s.isDurable() {
		r.durables[s.getDurableName()] = s
	}
	if s.CurrentSpec().TracksKeys {
		s.tracker = r.config.View.AddTracker(s, s.options.Request.GetTransitions())
		r.config.Interest.InvalidateMatches() // the view would take a batch that was matched without it for one that does not match
	}
}

// advertise replicates a subscription's current version to the peers.
func (r *Registry) advertise(now monotonic.Time, s *subscription) {
	r.config.Interest.Advertise(s.CurrentSpec())
	r.markPending(now, s)
	r.notices.schedule(nil, s.id)
	if s.isDurable() {
		r.save(s)
	}
}

// change applies new options to a subscription. If they affect matching, it gets a new version.
func (r *Registry) change(now monotonic.Time, s *subscription, options Options) error {
	if err := checkCompatible(s.options, options); err != nil {
		return err
	}
	previous, message := s.getCurrentVersion(), options.buildInterest(s.id)
	message.Version = previous.spec.Version
	if proto.Equal(message, previous.spec.Interest) {
		s.options = options
		return nil
	}
	message.Version = r.config.Sequences.Allocate(1)
	spec, err := interest.ParseSpec(message, options.Filter)
	if err != nil {
		return err
	}
	s.options, s.notices = options, nil
	if s.reader != nil {
		s.reader.noticesRead = 0
	}
	r.replaceVersion(s, spec)
	r.advertise(now, s)
	if s.tracker != nil {
		r.config.View.HandleFilterChange(now, s.tracker)
	}
	if options.Request.GetSnapshot() {
		r.config.View.FetchSnapshot(now, s.tracker, previous.spec)
	}
	return nil
}

// checkCompatible returns an error if requested differs from current in an option that cannot be changed.
func checkCompatible(current, requested Options) error {
	a, b := current.Request, requested.Request
	if current.Pattern == requested.Pattern && a.GetDurable() == b.GetDurable() && a.GetSnapshot() == b.GetSnapshot() &&
		a.GetLatest() == b.GetLatest() && a.GetTransitions() == b.GetTransitions() && a.GetAddressedOnly() == b.GetAddressedOnly() {
		return nil
	}
	return fmt.Errorf("%w: subscription %q is to %s with snapshot=%t, latest=%t and transitions=%t; ask for the same, or delete it first",
		brokererr.ErrConflict, a.GetDurable(), current.Pattern, a.GetSnapshot(), a.GetLatest(), a.GetTransitions())
}

// remove deletes a subscription with its backlog. Its reader and any waiting requests end with cause.
func (r *Registry) remove(s *subscription, cause error) {
	r.failWaiters(s, cause)
	for _, version := range s.versions {
		r.index.Remove(version.handle)
	}
	r.config.Interest.Withdraw(s.CurrentSpec())
	if s.tracker != nil {
		r.config.View.RemoveTracker(s.tracker)
	}
	if s.isDurable() {
		delete(r.durables, s.getDurableName())
		r.config.Journal.Delete(storage.PrefixSubscription.Key(s.id))
	}
	s.outbox.Clear()
	s.state = stateRemoved
	r.allIDs = r.allIDs.remove(s.id)
	r.idsByOwner[s.options.Owner] = r.idsByOwner[s.options.Owner].remove(s.id)
	for _, set := range []map[uint64]*subscription{r.subscriptions, r.pending, r.lingering, r.awaitingWrite} {
		delete(set, s.id)
	}
}

// failWaiters ends a subscription's reader, and the requests that wait for it to be ready.
func (r *Registry) failWaiters(s *subscription, cause error) {
	for _, waiter := range s.readyWaiters {
		r.failWaiter(waiter, cause)
	}
	s.readyWaiters = nil
	if s.reader != nil {
		s.reader.close(cause)
	}
}
