// Package link is the protocol of one hop between two brokers: handshake, priority scheduling,
// fragmentation, pacing, compression, failure detection and redialing.
//
// The package is a deterministic state machine. It has no goroutines, sockets, timers or clock.
// Time is an argument, and every output is an [Event]. Package driver runs it over a real transport.
//
// # Terms
//
//   - A packet is one envelope with its rows, which are encoded events. See [Packet].
//   - A link is all the state for one peer. It outlives its connections, and has at most one at a time.
//   - A connection is a reliable, ordered stream of frames, which the caller provides.
//   - A channel is one ordered stream of packets within a link. There is one for each event priority,
//     of which flash is the highest, one for Control messages, and one for all other protocol messages.
//   - A fragment is all or part of one encoded packet. A frame holds fragments of any channels,
//     and acknowledges the peer's frames. link.proto defines the format.
//
// # Invariant
//
// The packets of one channel reach the peer in the order of their Send calls, at most once.
// A packet that Send accepted is delivered, or returned in an [EventDropped], or lost in flight just
// before an [EventDown] or [Link.Close]. A link never retransmits; the packet's origin does.
//
// # Driving a link from one goroutine
//
// Create one [Endpoint] for each broker, and one [Link] for each peer when it is first needed.
// After every call that changes a link, and when its deadline arrives, poll it:
//
//	for _, event := range l.Poll(nil, now) {
//		switch event.Kind {
//		case link.EventDial:    // connect to event.Address; then l.HandleConnect or l.HandleDisconnect
//		case link.EventSend:    // transmit event.Frame on event.Conn; the other end calls HandleFrame
//		case link.EventClose:   // close event.Conn; the other end calls HandleDisconnect
//		case link.EventReceive: // pass event.Packet to the layer above
//		case link.EventUp, link.EventDown, link.EventDropped: // notify the layer above
//		}
//	}
//	deadline := l.Deadline(now) // replaces the previous deadline; 0 means none
//
// The first frame of an inbound connection identifies the peer, and so the link:
//
//	handshake, err := endpoint.ParseHandshake(frame)
//	if err == nil {
//		conn, err = links[handshake.From].Accept(now, handshake)
//	}
//	// If err != nil, close the connection, and pass err to the dialer's HandleDisconnect.
//
// Each end has its own [ConnID] for a connection. A link ignores input for a connection that it has
// closed, so the caller need not filter late frames. The package example is a complete program.
//
// # Driving a link from several goroutines
//
// A Link is not safe for concurrent use, so its caller needs a lock. To keep encoding and compression
// outside that lock, replace Poll with [Link.PollState] and a [SendJob], and HandleFrame with a [ReceiveJob].
// Different links may be used concurrently, even if they share an Endpoint.
package link
