package link

import "github.com/fieldcast/fieldcast/internal/peerpb"

// ConnID identifies a connection within one [Link]. It is never 0, and never reused.
type ConnID uint64

// EventKind is the type of an [Event].
type EventKind uint8

// The kinds of event. Each comment names the fields of [Event] that are set.
const (
	// EventDial asks the caller to open connection Conn to Address, and to report the result
	// with HandleConnect or HandleDisconnect.
	EventDial EventKind = iota + 1
	// EventSend asks the caller to transmit Frame on Conn. The caller owns Frame.
	EventSend
	// EventClose asks the caller to close Conn, or to abort its dial, for the reason Err.
	// It is the last event for every connection, including one that the caller reported as disconnected.
	EventClose
	// EventUp reports that the handshake on Conn is complete.
	EventUp
	// EventDown reports that the established connection ended, or that a dial to Address failed,
	// for the reason Err.
	EventDown
	// EventReceive delivers Packet from the peer. It occurs only between EventUp and EventDown.
	EventReceive
	// EventDropped returns a Packet that was queued but not completely sent, because it expired or the
	// link went down. Err is set only if the reason is that the packet could not be encoded.
	EventDropped
)

// Event is one output of a [Link]. The caller must handle events in order.
type Event struct {
	Kind    EventKind
	Conn    ConnID
	Address string
	Frame   *peerpb.Frame
	Packet  Packet
	Err     error
}
