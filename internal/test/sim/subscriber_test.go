package sim

import (
	"cmp"
	"fmt"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/match"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// filter matches the events with low <= value < high.
type filter struct {
	low, high   int
	requestedAt time.Duration
	confirmedAt time.Duration // 0 until the broker confirms that the filter is in force
}

func (f *filter) matches(e *modelEvent) bool { return f.low <= e.value && e.value < f.high }

// subscriber behaves as the SDK does: it acknowledges what it has read, and resumes from there.
// The checks on what it receives are in model_test.go.
type subscriber struct {
	*scenario
	name    string
	broker  *broker
	request *pb.SubscribeRequest
	pattern match.Pattern
	filters []*filter // every filter that it has had, oldest first

	subscriptionID string
	cursor         cursor
	unsubscribed   bool

	// The current connection.
	reader            *subscriptionReader
	brokerIncarnation int
	ready             bool // it has delivered Ready

	readScheduled bool
	pausedUntil   time.Duration
	// manualReads leaves it to the test to call readItems.
	manualReads bool

	deliveryLog
}

// streamItem is one item of a subscription. If it is a run of events, they are the rows at rowIndexes.
type streamItem struct {
	*pb.Item
	rows       *event.Rows
	rowIndexes []uint32
}

// addSubscriber adds a subscriber at b, and does not connect it. An empty pattern in request matches every type.
func (s *scenario) addSubscriber(b *broker, request *pb.SubscribeRequest, f filter) *subscriber {
	pattern, err := match.ParsePattern(cmp.Or(request.GetPattern(), ">"))
	if err != nil {
		panic(err)
	}
	sub := &subscriber{
		scenario: s, name: fmt.Sprint("s", len(s.subscribers)), broker: b,
		request: request, pattern: pattern, filters: []*filter{&f}, deliveryLog: newDeliveryLog(),
	}
	s.subscribers = append(s.subscribers, sub)
	s.logf("%s at %s has request %v and filter %+v", sub.name, b.name, request, f)
	return sub
}

func (s *subscriber) currentFilter() *filter { return s.filters[len(s.filters)-1] }

func (s *subscriber) isConnected() bool {
	return s.reader != nil && s.brokerIncarnation == s.broker.incarnation
}

// connect subscribes or resumes, if the broker is running.
func (s *subscriber) connect() {
	if s.broker.isRunning() {
		s.brokerIncarnation, s.ready = s.broker.incarnation, false
		s.openReader()
	}
}

// disconnect closes the connection. With unsubscribe it also ends the subscription.
func (s *subscriber) disconnect(unsubscribe bool) {
	s.logf("%s disconnects, unsubscribe=%t", s.name, unsubscribe)
	if s.isConnected() {
		s.closeReader(unsubscribe)
	}
	s.reader, s.unsubscribed = nil, unsubscribe
}

func (s *subscriber) updateFilter(f filter) {
	s.logf("%s changes its filter to %+v", s.name, f)
	s.filters = append(s.filters, &f)
	s.sendFilterUpdate(func() { f.confirmedAt = s.now })
}

// scheduleRead reads soon, or once the subscriber's pause is over.
func (s *subscriber) scheduleRead() {
	if s.readScheduled || s.manualReads {
		return
	}
	s.readScheduled = true
	s.schedule(max(s.pausedUntil-s.now, 0)+s.randomDuration(5*time.Millisecond), func() {
		s.readScheduled = false
		if s.isConnected() {
			s.readAndAcknowledge()
		}
	})
}

func (s *subscriber) readAndAcknowledge() {
	reader := s.reader
	items, err := s.readItems(s.pickRandom(1, 500, 100_000))
	if err != nil {
		s.reader = nil
		return
	}
	if len(items) == 0 {
		return
	}
	if s.faults.reconnects && s.injectingFaults && s.subscriptionID != "" && s.randomBool(0.01) {
		s.disconnect(false) // the connection breaks with items in flight
		return
	}
	for _, item := range items {
		s.handleItem(item)
	}
	position := s.cursor
	s.broker.scheduleInProcess(s.randomDuration(s.pickRandom(time.Millisecond, 200*time.Millisecond)), func() {
		s.broker.acknowledgeItems(reader, position)
	})
	s.scheduleRead()
}

func (s *subscriber) handleItem(item streamItem) {
	switch {
	case item.GetReady() != nil:
		s.handleReady(item.GetReady())
	case item.GetRun() != nil:
		s.handleEvents(item)
	default:
		s.logf("%s receives %v", s.name, item.Item)
		if item.GetPosition() != 0 {
			s.advanceCursor(item.GetLane(), item.GetPosition())
		}
		s.recordNotice(item.Item)
	}
}

func (s *subscriber) handleReady(ready *pb.Ready) {
	s.logf("%s is ready: %v", s.name, ready)
	s.ready = true
	if f := s.currentFilter(); f.confirmedAt == 0 {
		f.confirmedAt = s.now
	}
	if s.subscriptionID != ready.GetId() {
		s.subscriptionID, s.cursor = ready.GetId(), cursor{}
	}
}

func (s *subscriber) handleEvents(item streamItem) {
	run := item.GetRun()
	for _, rowIndex := range item.rowIndexes {
		s.advanceCursor(item.GetLane(), item.GetPosition()+uint64(item.rows.Offset(rowIndex)))
		e := s.findEvent(item.rows, rowIndex)
		s.logf("%s receives %v duplicate=%t snapshot=%t entered=%t", s.name, e, run.GetPossibleDuplicate(), run.GetSnapshot(), run.GetEntered())
		s.recordEvent(e, run)
	}
}

// advanceCursor moves the cursor of one queue to position, which must be higher than before.
func (s *subscriber) advanceCursor(queue uint32, position uint64) {
	if position <= s.cursor[queue] {
		s.reportViolation("%s received position %d of queue %d after position %d", s.name, position, queue, s.cursor[queue])
	}
	s.cursor[queue] = position
}
