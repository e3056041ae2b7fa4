package subscriber

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// How long a resumable subscription that is not durable waits for a new reader: after its stream broke, and after a restart.
const (
	lingerTimeout        = 10 * time.Second
	restartLingerTimeout = 2 * time.Minute
)

// Options is a validated and compiled request for a subscription.
type Options struct {
	// Request has the flags, and the text for listings. Its addresses include Owner.
	Request *pb.SubscribeRequest
	Pattern match.Pattern
	Filter  *fuzzy.Filter
	// IsResumable retains a subscription that is not durable for lingerTimeout after its reader is lost.
	IsResumable bool

	// Owner is the client's verified identity. A durable name or a token is valid only for its owner.
	Owner string
	// The owner's rights. A zero value imposes no restriction.
	MaxSubscriptions int
	AllowedPatterns  []string
	RightsFilter     *fuzzy.Filter
}

// buildInterest returns the first version of a subscription, as peers see it.
func (o *Options) buildInterest(id uint64) *peerpb.Interest {
	request := o.Request
	message := &peerpb.Interest{
		Id: id, Version: id, Pattern: o.Pattern.String(), Filter: o.Filter.Marshal(), Durable: request.GetDurable() != "",
		Latest: request.GetLatest(), TracksKeys: request.GetSnapshot() || request.GetTransitions(),
		Addresses: request.GetAddresses(), AddressedOnly: request.GetAddressedOnly(), AllowedPatterns: o.AllowedPatterns,
	}
	if o.RightsFilter != nil {
		message.RightsFilter = o.RightsFilter.Marshal()
	}
	return message
}

type durableName struct{ owner, name string }

type subscriptionState int

const (
	stateReady   subscriptionState = iota // the peers have confirmed its current version, or have timed out
	statePending                          // it is waiting for confirmations, or for its snapshot
	stateRemoved
)

// subscription is one subscription that was made at this broker. Its id is also its outbox's.
type subscription struct {
	registry   *Registry
	id, secret uint64
	options    Options
	state      subscriptionState
	versions   []*FilterVersion // the last is the current one
	outbox     *outbox.Outbox
	tracker    *keystate.Tracker // nil unless it tracks keys

	// Ready.
	readyWaiters  []readyWaiter
	readyDeadline monotonic.Time
	firstReadyAt  monotonic.Time // 0 until it has been ready
	storedVersion uint64         // the version that is known to be on disk

	// Reading. Each array has a sequence number for each queue of the outbox.
	reader            *Reader
	lingerDeadline    monotonic.Time
	lastSent          [outbox.QueueCount]uint64 // of the last item that the current or last reader was given
	possiblyDelivered [outbox.QueueCount]uint64 // up to here, an earlier reader may have processed events without acknowledging them
	visibleKeys       keystate.VisibleKeys
	notices           []*pb.Notice

	deliveredCount, gapCount uint64
}

// CurrentSpec implements [keystate.Subscription].
func (s *subscription) CurrentSpec() *interest.Spec { return s.getCurrentVersion().spec }

// Outbox implements [keystate.Subscription].
func (s *subscription) Outbox() *outbox.Outbox { return s.outbox }

// HasReader implements [keystate.Subscription].
func (s *subscription) HasReader() bool { return s.reader != nil }

// NotifyReader implements [keystate.Subscription]. For a durable subscription it requests
// a journal sync, and the reader is woken once the new entries are on disk.
func (s *subscription) NotifyReader() {
	if s.isDurable() {
		s.registry.config.Journal.RequestSync()
		s.registry.awaitingWrite[s.id] = s
	} else if s.reader != nil && !s.reader.isFlowControlled {
		s.reader.wake()
	}
}

func (s *subscription) wakeReader() {
	if s.reader != nil {
		s.reader.wake()
	}
}

func (s *subscription) getCurrentVersion() *FilterVersion { return s.versions[len(s.versions)-1] }
func (s *subscription) isDurable() bool                   { return s.options.Request.GetDurable() != "" }

func (s *subscription) getDurableName() durableName {
	return durableName{s.options.Owner, s.options.Request.GetDurable()}
}

func (s *subscription) isCollectingSnapshot() bool {
	return s.tracker != nil && s.tracker.State() == keystate.TrackerCollecting
}

func (s *subscription) isScanning() bool { return s.tracker != nil && s.tracker.IsScanning() }

// formatToken returns the subscription's id for clients, which cannot be guessed.
func (s *subscription) formatToken() string {
	return strconv.FormatUint(s.id, 36) + "-" + strconv.FormatUint(s.secret, 36)
}

func (r *Registry) findByToken(owner, token string) (*subscription, error) {
	if r.state == registryClosed {
		return nil, brokererr.ErrStopping
	}
	idText, _, _ := strings.Cut(token, "-")
	id, _ := strconv.ParseUint(idText, 36, 64) // a malformed token finds nothing
	if s := r.subscriptions[id]; s != nil && s.formatToken() == token && s.options.Owner == owner {
		return s, nil
	}
	return nil, fmt.Errorf("subscription %.40q is %w at broker %s; use the id from Ready, at the broker that gave it", token, brokererr.ErrNotFound, r.config.BrokerName)
}

// enqueueGap queues a gap, and reports whether it must be synced.
func (s *subscription) enqueueGap(now monotonic.Time, priority int, gap *pb.Gap) (needsSync bool) {
	s.outbox.RecordDrop(gap.GetReason(), int(gap.GetLost()))
	s.outbox.Append(now, priority, outbox.Segment{Item: &pb.Item{Kind: &pb.Item_Gap{Gap: gap}}}, s.isDurable())
	s.NotifyReader()
	return s.isDurable()
}
