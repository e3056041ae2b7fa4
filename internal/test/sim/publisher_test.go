package sim

import (
	"fmt"
	"time"

	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// publisher behaves as the SDK does: it pipelines requests, and after a reconnection
// resends those that have no response.
type publisher struct {
	*scenario
	name   string
	broker *broker

	lastSequence uint64
	pending      []*publishRequest // from the oldest request that has no response

	// The current connection.
	matcher           *publishMatcher
	brokerIncarnation int
	committing        bool // a request is matched but not yet committed
}

type publishRequest struct {
	events        []*modelEvent
	firstSequence uint64
	sent          bool // on any connection
	inFlight      bool // on the current connection
}

// addPublisher adds an idle publisher that is connected to b.
func (s *scenario) addPublisher(b *broker) *publisher {
	p := &publisher{scenario: s, name: fmt.Sprint("p", len(s.publishers)), broker: b}
	s.publishers = append(s.publishers, p)
	return p
}

// newEvent adds an event to the model, and does not publish it.
func (p *publisher) newEvent(eventType string, value int, header event.Header) *modelEvent {
	e := &modelEvent{id: len(p.events), publisher: p, eventType: eventType, value: value, header: header}
	p.events = append(p.events, e)
	return e
}

// publishEvents sends events as one request.
func (p *publisher) publishEvents(events ...*modelEvent) {
	p.pending = append(p.pending, &publishRequest{events: events, firstSequence: p.lastSequence + 1})
	p.lastSequence += uint64(len(events))
	p.sendPending()
}

// sendPending reconnects if necessary, and sends the first pending request that is not in flight.
func (p *publisher) sendPending() {
	if !p.broker.isRunning() {
		return
	}
	if p.matcher == nil || p.brokerIncarnation != p.broker.incarnation || !p.committing && p.faults.reconnects && p.randomBool(0.01) {
		p.brokerIncarnation, p.matcher, p.committing = p.broker.incarnation, p.broker.newPublishMatcher(), false
		for _, request := range p.pending {
			request.inFlight = false
		}
	}
	for _, request := range p.pending {
		if !request.inFlight && !p.committing {
			p.sendRequest(request)
		}
	}
}

func (p *publisher) sendRequest(request *publishRequest) {
	var rows event.Builder
	for _, e := range request.events {
		e.resent = request.sent
		if !request.sent {
			e.sentAt = p.now
		}
		values := []event.Value{event.Integer(int64(e.id)), event.Integer(int64(e.value))}
		rows.Add(&event.Event{Shape: event.ShapeOf(e.eventType, "id", "v"), Values: values, Header: e.header})
	}
	commit := p.preparePublish(request, rows.Finish())
	request.sent, request.inFlight, p.committing = true, true, true
	// The delay lets other calls on the node come between matching and committing.
	p.broker.scheduleInProcess(p.randomDuration(p.pickRandom(time.Microsecond, 20*time.Millisecond)), func() {
		p.logf("%s publishes events %d to %d", p.broker.name, request.events[0].id, request.events[len(request.events)-1].id)
		for _, e := range request.events {
			e.committedAt = p.now
		}
		commit()
		p.committing = false
		p.sendPending()
	})
}

// scheduleResponse delivers response after a delay, unless the connection that matcher belongs to has ended by then.
func (p *publisher) scheduleResponse(matcher *publishMatcher, request *publishRequest, response *pb.PublishResponse) {
	p.broker.scheduleInProcess(p.randomDuration(5*time.Millisecond), func() {
		if p.matcher == matcher {
			p.handleResponse(request, response)
		}
	})
}

func (p *publisher) handleResponse(request *publishRequest, response *pb.PublishResponse) {
	for _, e := range request.events {
		e.respondedAt, e.accepted = p.now, true
	}
	for _, refusal := range response.GetRefused() {
		e := request.events[refusal.GetIndex()]
		e.accepted = false
		if !p.faults.fullDisks {
			p.reportViolation("%v was rejected: %s", e, refusal.GetMessage())
		}
	}
	// A real client receives responses in request order.
	for len(p.pending) > 0 && p.pending[0].events[0].respondedAt != 0 {
		p.pending = p.pending[1:]
	}
}
