package link

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// State is the state of a [Link].
type State uint8

// The states of a link. [Link.Accept] leads to StateEstablished from any state before StateDraining.
const (
	StateIdle        State = iota // no connection, and no reason to dial
	StateBackoff                  // waiting until the next dial is allowed
	StateDialing                  // EventDial emitted, no result yet
	StateHandshaking              // connected and handshake sent, no reply yet
	StateEstablished              // frames flow in both directions
	StateDraining                 // Close was called; waiting for the peer to acknowledge the queued packets
	StateClosed                   // final
)

func (s State) String() string {
	return [...]string{"idle", "backoff", "dialing", "handshaking", "established", "draining", "closed"}[s]
}

// drainTimeout limits the time in StateDraining.
const drainTimeout = 250 * time.Millisecond

// The reasons for which the local end closes a connection that has not failed.
var (
	errSuperseded     = transport.Errorf(transport.CodeSuperseded, "another connection between the two brokers supersedes this one")
	errAddressChanged = errors.New("the peer's address changed")
	errDropped        = errors.New("the link was dropped")
	errClosed         = errors.New("the broker is stopping")
)

// Link is the state machine for one peer. It is not safe for concurrent use.
type Link struct {
	endpoint *Endpoint
	peer     string
	address  string

	state State
	// stateDeadline is when StateDialing, StateHandshaking or StateDraining times out.
	stateDeadline monotonic.Time
	// connID is 0 unless the state is from StateDialing to StateDraining.
	connID, lastConnID ConnID
	// isOutbound is true if the local end dialed connID.
	isOutbound bool
	// conn is nil unless the state is StateEstablished or StateDraining.
	conn *connection

	queue  sendQueue
	events []Event // not yet polled

	// alwaysRedial is set by the first established connection. The link then redials even with an empty
	// queue, because the peer may be unable to dial the local broker.
	alwaysRedial bool
	dialCount    uint64
	backoff      time.Duration
	nextDialAt   monotonic.Time
	jitter       rand.PCG
	// peerHandshake is from the most recently established connection.
	peerHandshake *peerpb.Handshake

	bytesSent, bytesReceived uint64
}

// State returns the link's state.
func (l *Link) State() State { return l.state }

// Send queues packet for the peer, and schedules a dial if the link is idle.
// It returns false, and keeps no reference to packet, if the queue is full or the link is closed.
func (l *Link) Send(now monotonic.Time, packet Packet) bool {
	if l.state == StateClosed || !l.queue.push(now, packet) {
		return false
	}
	if l.state == StateIdle {
		l.state = StateBackoff
	}
	return true
}

// SetAddress sets the address at which the peer listens, and resets the dial backoff.
// It closes an outbound connection to a different address.
func (l *Link) SetAddress(now monotonic.Time, address string) {
	if address != l.address && l.connID != 0 && l.isOutbound {
		l.disconnect(now, errAddressChanged)
	}
	l.address = address
	l.backoff, l.nextDialAt = 0, 0
}

// Drop closes the connection, drops the queued packets and stops redialing.
// A later Send or Accept opens the link again.
func (l *Link) Drop(now monotonic.Time) {
	if l.state >= StateDraining {
		return
	}
	if l.connID != 0 {
		l.disconnect(now, errDropped)
	}
	l.dropQueuedPackets()
	l.alwaysRedial = false
	l.state = StateIdle
}

// Close ends the link permanently. An established link first enters [StateDraining] for up to 250 ms.
// No EventDown is emitted, and packets that remain unsent are discarded without an EventDropped.
func (l *Link) Close(now monotonic.Time) {
	switch l.state {
	case StateEstablished:
		l.state, l.stateDeadline = StateDraining, now+drainTimeout
		l.conn.needsFinalAck = true
	case StateDraining, StateClosed:
	default:
		l.finishClose()
	}
}

// HandleDisconnect reports that connection id failed, or could not be opened, for the reason err.
// If the other end closed it, err should be that end's [*transport.Error].
func (l *Link) HandleDisconnect(now monotonic.Time, id ConnID, err error) {
	if id != l.connID {
		return
	}
	if transport.CodeOf(err) == transport.CodeUnsupported {
		err = l.newLegacyPeerError()
	}
	l.disconnect(now, err)
}

// Poll does all the work that is due at now, and appends the pending events to events.
// They include an EventSend for each frame that the congestion window allows.
func (l *Link) Poll(events []Event, now monotonic.Time) []Event {
	events = l.PollState(events, now)
	for job := l.BeginSend(now); job != nil; job = l.BeginSend(now) {
		job.Encode()
		if frame := l.EndSend(now, job); frame != nil {
			l.emit(Event{Kind: EventSend, Conn: job.Conn(), Frame: cloneFrame(frame)})
		}
		job.Release()
	}
	return l.takeEvents(events)
}

// PollState is like Poll, but encodes no packets: its only EventSend is for a handshake.
func (l *Link) PollState(events []Event, now monotonic.Time) []Event {
	if deadline := l.computeStateDeadline(); deadline != 0 && now >= deadline {
		l.handleTimeout(now)
	}
	if l.state == StateBackoff && now >= l.nextDialAt {
		l.startDial(now)
	}
	return l.takeEvents(events)
}

// Deadline returns when the link must next be polled if there is no input, or 0 for never.
// Call it after polling, with the same value of now.
func (l *Link) Deadline(now monotonic.Time) monotonic.Time {
	if l.state == StateBackoff {
		return l.nextDialAt
	}
	deadline := l.computeStateDeadline()
	if l.conn != nil && l.hasBacklog() {
		if delay := l.conn.window.PacingDelay(now); delay > 0 && (deadline == 0 || now+delay < deadline) {
			deadline = now + delay
		}
	}
	return deadline
}

// computeStateDeadline returns when the current connection times out, or 0 for never.
func (l *Link) computeStateDeadline() monotonic.Time {
	switch l.state {
	case StateDialing, StateHandshaking, StateDraining:
		return l.stateDeadline
	case StateEstablished:
		return l.conn.computeSilenceDeadline()
	default:
		return 0
	}
}

func (l *Link) handleTimeout(now monotonic.Time) {
	switch l.state {
	case StateDraining:
		l.finishClose()
	case StateEstablished:
		silence := (now - l.conn.lastProgressAt).Round(time.Second)
		l.disconnect(now, transport.Errorf(transport.CodeUnavailable, "nothing was acknowledged for %v", silence))
	default:
		l.disconnect(now, transport.Errorf(transport.CodeUnavailable, "no handshake response within %v", l.endpoint.timeouts.handshake))
	}
}

// disconnect closes the current connection for reason, and drops the queued packets if it failed.
func (l *Link) disconnect(now monotonic.Time, reason error) {
	if l.state == StateDraining {
		l.finishClose()
		return
	}
	if isDown := l.closeConnection(now, reason); isDown {
		l.dropQueuedPackets()
	}
	l.enterDisconnectedState()
}

// enterDisconnectedState enters StateBackoff if there is a reason to dial, and otherwise StateIdle.
func (l *Link) enterDisconnectedState() {
	l.state = StateIdle
	if l.alwaysRedial || !l.queue.isEmpty() {
		l.state = StateBackoff
	}
}

// increaseBackoff doubles the backoff, and allows the next dial after a random 50 to 100% of it.
func (l *Link) increaseBackoff(now monotonic.Time) {
	limits := &l.endpoint.timeouts
	l.backoff = min(max(2*l.backoff, limits.minBackoff), limits.maxBackoff)
	l.nextDialAt = now + l.backoff/2 + time.Duration(l.jitter.Uint64()%uint64(l.backoff/2))
}

// closeConnection closes the current connection and increases the backoff. It reports whether it emitted
// an EventDown. The caller sets the next state.
func (l *Link) closeConnection(now monotonic.Time, reason error) (isDown bool) {
	conn := l.conn
	l.releaseConnection(reason)

	if conn != nil && now-conn.establishedAt > l.endpoint.timeouts.maxBackoff {
		l.backoff = 0 // the connection was stable
	}
	l.increaseBackoff(now)

	// A dial that was abandoned for another connection is not a failure. Its packets stay queued.
	isAbandoned := transport.CodeOf(reason) == transport.CodeSuperseded || errors.Is(reason, errAddressChanged) || errors.Is(reason, errDropped)
	if conn == nil && isAbandoned {
		return false
	}
	l.emit(Event{Kind: EventDown, Address: l.address, Err: reason})
	if conn != nil {
		for _, partial := range conn.partiallySent {
			if partial.Envelope != nil {
				l.emit(Event{Kind: EventDropped, Packet: partial.Packet})
			}
		}
	}
	return true
}

// releaseConnection emits the EventClose for the current connection, and frees its state.
func (l *Link) releaseConnection(reason error) {
	l.emit(Event{Kind: EventClose, Conn: l.connID, Err: reason})
	if l.conn != nil {
		l.conn.releaseIdleCodecs()
	}
	l.connID, l.conn = 0, nil
}

func (l *Link) finishClose() {
	if l.connID != 0 {
		l.releaseConnection(errClosed)
	}
	l.queue = sendQueue{}
	l.state = StateClosed
}

func (l *Link) dropQueuedPackets() {
	for channel := range channelCount {
		for _, queued := range l.queue.packets[channel].items() {
			l.emit(Event{Kind: EventDropped, Packet: queued.Packet})
		}
	}
	l.queue = sendQueue{} // leaves the old slices intact, since a SendJob may be reading them
}

func (l *Link) emit(event Event) { l.events = append(l.events, event) }

// takeEvents moves the pending events to the end of events.
func (l *Link) takeEvents(events []Event) []Event {
	if len(l.events) == 0 {
		return events
	}
	events = append(events, l.events...)
	l.events = resetSlice(l.events)
	return events
}
