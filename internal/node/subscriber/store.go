package subscriber

import (
	"errors"
	"slices"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// readyBeforeStart is the firstReadyAt of a restored subscription: earlier than any time that a peer can report.
const readyBeforeStart = 1

// save adds a subscription's record to the journal. A subscription that is not durable is saved only at a clean shutdown.
func (r *Registry) save(s *subscription) {
	record := &diskpb.Subscription{
		Request: s.options.Request, Owner: s.options.Owner, Secret: s.secret, Attached: s.HasReader(), PossiblyDelivered: s.possiblyDelivered[:],
	}
	for _, version := range s.versions {
		record.FilterVersions = append(record.FilterVersions, &diskpb.FilterVersion{Interest: version.spec.Interest, ReplacedAt: version.replacedAt})
	}
	for _, peer := range r.config.Interest.Peers() {
		if peer.IsUnconfirmed(s.id) {
			record.Unconfirmed = append(record.Unconfirmed, peer.Name())
		}
	}
	r.config.Journal.PutMessage(storage.PrefixSubscription.Key(s.id), record)
}

// Load restores the stored subscriptions. The stored peers and the last-value cache must have been loaded.
func (r *Registry) Load(now monotonic.Time, disk storage.Reader) error {
	return storage.LoadMessages(disk, storage.PrefixSubscription.Key(), func(key []byte, record *diskpb.Subscription) error {
		if record.GetRequest().GetDurable() == "" {
			r.config.Journal.Delete(key) // after a crash it would be restored without its events
		}
		s, err := r.decodeSubscription(record)
		if err != nil {
			return err
		}
		r.register(s)
		r.restoreReplication(s, record)
		r.restoreDelivery(now, s, record)
		return nil
	})
}

func (r *Registry) decodeSubscription(record *diskpb.Subscription) (*subscription, error) {
	if len(record.GetFilterVersions()) == 0 {
		return nil, errors.New("the stored subscription has no filter version")
	}
	s := &subscription{registry: r, secret: record.GetSecret(), firstReadyAt: readyBeforeStart}
	for _, stored := range record.GetFilterVersions() {
		spec, err := interest.ParseSpec(stored.GetInterest(), nil)
		if err != nil {
			return nil, err
		}
		r.addVersion(s, spec, stored.GetReplacedAt())
	}
	spec := s.CurrentSpec()
	s.id, s.storedVersion = spec.Id, spec.Version
	s.options = Options{
		Request: record.GetRequest(), Pattern: spec.TypePattern, Filter: spec.CompiledFilter, IsResumable: true,
		Owner: record.GetOwner(), AllowedPatterns: spec.AllowedPatterns, RightsFilter: spec.CompiledRightsFilter(),
	}
	return s, nil
}

// restoreReplication assumes that every peer may still send events for each replaced version.
func (r *Registry) restoreReplication(s *subscription, record *diskpb.Subscription) {
	peers := r.config.Interest.Peers()
	r.config.Interest.Restore(s.CurrentSpec())
	for _, replaced := range slices.Clone(s.versions[:len(s.versions)-1]) {
		for _, peer := range peers {
			r.pinVersion(peer, replaced)
		}
		r.removeIfUnpinned(replaced)
	}
	for _, peer := range peers {
		if !peer.HasConfirmed() || slices.Contains(record.GetUnconfirmed(), peer.Name()) {
			s.expectConfirmation(peer)
		}
	}
}

func (r *Registry) restoreDelivery(now monotonic.Time, s *subscription, record *diskpb.Subscription) {
	copy(s.possiblyDelivered[:], record.GetPossiblyDelivered())
	if record.GetAttached() { // the broker crashed while a client was reading
		for priority := range s.possiblyDelivered {
			s.possiblyDelivered[priority] = s.outbox.Position(priority).Last
		}
	}
	if !s.isDurable() {
		s.lingerDeadline = now + restartLingerTimeout
		r.lingering[s.id] = s
	}
	if s.tracker != nil {
		// The visible keys are not stored, so the client may never learn that some have left.
		s.enqueueGap(now, outbox.SnapshotPriority, &pb.Gap{Reason: outbox.ReasonRestart, Broker: r.config.BrokerName})
	}
	if s.options.Request.GetSnapshot() {
		r.config.View.FetchSnapshot(now, s.tracker, nil)
	}
	r.notices.schedule(nil, s.id)
}
