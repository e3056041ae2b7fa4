package link

import (
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// ProtocolVersion is the version of link.proto and envelope.proto. Brokers link only if theirs are equal.
const ProtocolVersion = 3

// lastLegacyVersion is the last version whose gRPC service was fieldcast.v1.Peer.
const lastLegacyVersion = 2

const maxNameBytes = 256

var errNoAddress = transport.Errorf(transport.CodeNoAddress, "the peer's address is not known yet")

// ParseHandshake validates the first frame of a connection, and returns its handshake. If the frame
// names its sender but is not acceptable, ParseHandshake returns both the handshake and an error.
func (e *Endpoint) ParseHandshake(frame *peerpb.Frame) (*peerpb.Handshake, error) {
	handshake, localName := frame.GetHandshake(), e.config.Name
	switch {
	case handshake.GetFrom() == "" || len(handshake.From) > maxNameBytes:
		return nil, transport.Errorf(transport.CodeMalformed,
			"the first frame must contain a handshake with a sender name of 1 to %d bytes", maxNameBytes)
	case handshake.Protocol != ProtocolVersion:
		return handshake, transport.Errorf(transport.CodeMismatch,
			"broker %q speaks link protocol %d and %q speaks %d; upgrade the older one",
			handshake.From, handshake.Protocol, localName, ProtocolVersion)
	case handshake.To != localName:
		return handshake, transport.Errorf(transport.CodeMismatch,
			"this is broker %q, not %.64q; check the address which that broker advertises", localName, handshake.To)
	case handshake.From == localName:
		return handshake, transport.Errorf(transport.CodeMismatch, "both brokers are named %q; rename one", localName)
	}
	return handshake, nil
}

// newLegacyPeerError describes a peer that does not serve the current Peer service, and so cannot send a handshake.
func (l *Link) newLegacyPeerError() error {
	return transport.Errorf(transport.CodeMismatch,
		"broker %q speaks link protocol %d or older and %q speaks %d; upgrade the older one",
		l.peer, lastLegacyVersion, l.endpoint.config.Name, ProtocolVersion)
}

// Accept establishes the link on an inbound connection, which replaces any other. The handshake
// must come from [Endpoint.ParseHandshake], and the caller must have authenticated its sender.
// If Accept returns an error, the caller closes the connection with that reason.
func (l *Link) Accept(now monotonic.Time, handshake *peerpb.Handshake) (ConnID, error) {
	if l.state >= StateDraining {
		return 0, errClosed
	}
	previous := l.peerHandshake
	isStale := previous != nil && handshake.Incarnation == previous.Incarnation && handshake.DialCount <= previous.DialCount
	// Of two simultaneous dials, both ends keep that of the lower name. The local dial counts
	// only once its handshake is sent, because until then it may never reach the peer.
	localDialWins := l.state == StateHandshaking && l.endpoint.config.Name < l.peer
	if isStale || localDialWins {
		return 0, errSuperseded
	}
	if l.connID != 0 {
		l.closeConnection(now, errSuperseded) // the queued packets go out on the new connection
	}
	l.allocateConnID()
	l.isOutbound = false
	l.sendHandshake()
	l.establish(now, handshake)
	return l.connID, nil
}

// HandleConnect reports that the dial of connection id succeeded.
func (l *Link) HandleConnect(id ConnID) {
	if id == l.connID && l.state == StateDialing {
		l.state = StateHandshaking
		l.sendHandshake()
	}
}

func (l *Link) allocateConnID() {
	l.lastConnID++
	l.connID = l.lastConnID
}

func (l *Link) startDial(now monotonic.Time) {
	if l.address == "" {
		l.increaseBackoff(now)
		l.emit(Event{Kind: EventDown, Err: errNoAddress})
		l.dropQueuedPackets()
		l.enterDisconnectedState()
		return
	}
	l.dialCount++
	l.allocateConnID()
	l.isOutbound = true
	l.state, l.stateDeadline = StateDialing, now+l.endpoint.timeouts.handshake
	l.emit(Event{Kind: EventDial, Conn: l.connID, Address: l.address})
}

func (l *Link) sendHandshake() {
	config := &l.endpoint.config
	l.emit(Event{Kind: EventSend, Conn: l.connID, Frame: &peerpb.Frame{Handshake: &peerpb.Handshake{
		Protocol:    ProtocolVersion,
		From:        config.Name,
		To:          l.peer,
		Incarnation: config.Incarnation,
		DialCount:   l.dialCount,
		Radio:       config.Radio,
	}}})
}

// handleHandshakeReply processes the first frame of an outbound connection.
func (l *Link) handleHandshakeReply(now monotonic.Time, frame *peerpb.Frame) {
	handshake, err := l.endpoint.ParseHandshake(frame)
	if err == nil && handshake.From != l.peer {
		err = transport.Errorf(transport.CodeMismatch, "broker %q responded at the address of %q", handshake.From, l.peer)
	}
	if err != nil {
		l.disconnect(now, err)
		return
	}
	l.establish(now, handshake)
}

func (l *Link) establish(now monotonic.Time, peerHandshake *peerpb.Handshake) {
	l.state = StateEstablished
	l.conn = newConnection(l.endpoint, l.connID, now, peerHandshake.Radio)
	l.peerHandshake = peerHandshake
	l.alwaysRedial = true
	l.emit(Event{Kind: EventUp, Conn: l.connID})
}
