package sim

// This file drives the real link layer over the simulated streams, as package link/driver does over gRPC.

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// linkState is a broker's links in one incarnation. It is zero while the broker is down.
type linkState struct {
	endpoint        *link.Endpoint
	links           []*linkDriver // in the order of creation
	linksByNeighbor map[*broker]*linkDriver
}

// linkDriver connects one link to its socket, its timer and the node.
type linkDriver struct {
	*broker
	neighbor    *broker
	incarnation int // of the local broker
	link        *link.Link

	// sockets has an entry for each connection until the link closes it.
	sockets       map[link.ConnID]*socket
	pollScheduled bool
	deadlineTimer timer
	transitTimes  transitTimes // of the frames from the neighbor
}

// networkFaults are random faults between a link and its stream, and between a link and its node.
type networkFaults struct {
	// resetRate is the probability that a connection is reset in place of receiving a frame.
	resetRate float64
	// A link loses envelopes only when it goes down, and never reorders those of one channel. A relay can do
	// either without the origin noticing, but small clusters relay little. So the simulation also drops each
	// received envelope with probability envelopeLossRate, and delays it by up to envelopeJitter.
	envelopeLossRate float64
	envelopeJitter   time.Duration
}

func (b *broker) openLinks() {
	b.linkState = linkState{
		endpoint: link.NewEndpoint(link.Config{
			Name: b.name, Incarnation: b.random.Uint64(), Radio: b.options.radio, DisableCompression: b.options.disableCompression,
		}),
		linksByNeighbor: map[*broker]*linkDriver{},
	}
}

// getLink returns the link to neighbor, and creates it if necessary.
func (b *broker) getLink(neighbor *broker) *linkDriver {
	d := b.linksByNeighbor[neighbor]
	if d != nil {
		return d
	}
	d = &linkDriver{
		broker: b, neighbor: neighbor, incarnation: b.incarnation,
		link: b.endpoint.NewLink(neighbor.name), sockets: map[link.ConnID]*socket{},
	}
	d.deadlineTimer = timer{scheduler: b.scheduler, callback: d.pollLink}
	b.links = append(b.links, d)
	b.linksByNeighbor[neighbor] = d
	if b.gossipDisabled {
		b.setAddress(neighbor)
	}
	return d
}

// setAddress gives the link to neighbor that broker's address, which is its name.
func (b *broker) setAddress(neighbor *broker) {
	d := b.getLink(neighbor)
	d.link.SetAddress(b.monotonicTime(), neighbor.name)
	d.schedulePoll()
}

// sendPacket queues packet on the link to the named neighbor. It returns false if the link rejects it.
func (b *broker) sendPacket(neighbor string, packet link.Packet) bool {
	if events := packet.GetEvents(); events != nil && b.sabotage.dropRetransmissions {
		id := fmt.Sprint(b.name, neighbor, packet.GetOrigin(), packet.GetPriority(), events.GetBaseSequence(), packet.RowIndexes[0])
		if b.sentEventIDs[id] {
			return true
		}
		b.sentEventIDs[id] = true
	}
	b.maxHops = max(b.maxHops, len(packet.GetVia())+1)
	d := b.getLink(b.brokersByName[neighbor])
	d.logPacket("sends to", packet)
	d.schedulePoll()
	return d.link.Send(b.monotonicTime(), packet)
}

// listDelayedFlows returns the flows that are late but not lost on any link.
func (b *broker) listDelayedFlows() []link.DelayedFlow {
	var flows link.DelayedFlowSet
	for _, d := range b.links {
		flows.AddLink(b.monotonicTime(), d.link)
	}
	return flows.List()
}

// closeLinks makes every link drain and close. It may be called repeatedly, and reports whether all are closed.
func (b *broker) closeLinks() (closed bool) {
	closed = true
	for _, d := range slices.Clone(b.links) {
		d.link.Close(b.monotonicTime())
		d.pollLink()
		closed = closed && d.link.State() == link.StateClosed
	}
	return closed
}

// discardLinks ends every link without any effect on the network. That returns
// their zstd state to package link's pools, which saves allocating megabytes.
func (b *broker) discardLinks() {
	for _, d := range b.links {
		d.link.Drop(b.monotonicTime())
	}
	b.linkState = linkState{}
}

// schedulePoll polls the link after the current task, so that the node is never called from within its own effects.
func (d *linkDriver) schedulePoll() {
	if !d.pollScheduled {
		d.pollScheduled = true
		d.schedule(0, func() {
			d.pollScheduled = false
			d.pollLink()
		})
	}
}

// pollLink handles the link's events, and sets the timer for its next deadline.
func (d *linkDriver) pollLink() {
	if d.incarnation != d.broker.incarnation {
		return
	}
	now := d.monotonicTime()
	events := d.link.Poll(nil, now)
	if deadline := d.link.Deadline(now); deadline != 0 {
		d.deadlineTimer.fireBy(d.now + deadline - now)
	}
	var written *socket
	for _, event := range events {
		if event.Kind == link.EventSend {
			written = d.sockets[event.Conn]
		}
		d.handleEvent(event)
	}
	if written != nil {
		written.flush() // once, so that small frames share a segment
	}
}

func (d *linkDriver) handleEvent(event link.Event) {
	switch event.Kind {
	case link.EventDial:
		d.logf("%s dials %s", d.name, event.Address)
		d.sockets[event.Conn] = d.dialSocket(d.brokersByName[event.Address], d.newHandler(event.Conn))
	case link.EventSend:
		size := d.sockets[event.Conn].writeFrame(event.Frame)
		d.frameBytesSent += size
		d.neighbor.frameBytesReceived += size
		if d.logOutput != nil {
			d.logf("%s writes a frame to %s: %d bytes, CRC %08x", d.name, d.neighbor.name, size, crc32.ChecksumIEEE(event.Frame.GetFragments()))
		}
	case link.EventClose:
		d.sockets[event.Conn].close(event.Err)
		delete(d.sockets, event.Conn)
		if transport.CodeOf(event.Err) == transport.CodeMalformed {
			d.reportViolation("the link from %s to %s closed: %v", d.name, d.neighbor.name, event.Err)
		}
	case link.EventUp:
		d.logf("the link from %s to %s is up", d.name, d.neighbor.name)
		d.reportLinkUp(d.neighbor.name)
	case link.EventDown:
		d.logf("the link from %s to %s is down: %v", d.name, d.neighbor.name, event.Err)
		d.linkDownCount++
		d.reportLinkDown(d.neighbor.name)
	case link.EventReceive:
		d.deliverPacket(event.Packet)
	case link.EventDropped:
		d.logPacket("drops a packet for", event.Packet)
		if event.Err != nil {
			d.reportViolation("%s cannot encode a packet: %v", d.name, event.Err)
		}
		d.reportDropped(event.Packet)
	}
}

// deliverPacket passes a received packet to the node, subject to the cluster's networkFaults.
func (d *linkDriver) deliverPacket(packet link.Packet) {
	if d.envelopeLossRate > 0 && d.randomBool(d.envelopeLossRate) {
		d.logPacket("loses a packet from", packet)
		return
	}
	if packet.HasTTL {
		d.onExpiringRows(direction{d.neighbor, d.broker}, packet.Rows, d.transitTimes)
	}
	deliver := func() {
		d.logPacket("receives from", packet)
		d.receivePacket(d.neighbor.name, packet)
	}
	if d.envelopeJitter > 0 {
		d.scheduleInProcess(d.randomDuration(d.envelopeJitter), deliver)
	} else {
		deliver()
	}
}

// newHandler returns the handler for the socket of the link's connection conn.
func (d *linkDriver) newHandler(conn link.ConnID) socketHandler {
	return socketHandler{
		onConnect: func() {
			d.link.HandleConnect(conn)
			d.pollLink()
		},
		onFrame: func(frame *peerpb.Frame, writtenAt time.Duration) {
			if s := d.sockets[conn]; d.resetRate > 0 && d.randomBool(d.resetRate) {
				s.sendReset()
				s.fail(errConnectionReset)
				return
			}
			d.transitTimes.recordFrame(writtenAt, d.now-writtenAt)
			d.link.HandleFrame(d.monotonicTime(), conn, frame)
			d.pollLink()
		},
		onDisconnect: func(err error) {
			d.link.HandleDisconnect(d.monotonicTime(), conn, err)
			d.pollLink()
		},
	}
}

// newInboundHandler returns the handler for a socket that another broker dialed.
// The first frame identifies the link, which then takes over the socket.
func (b *broker) newInboundHandler(s *socket) socketHandler {
	return socketHandler{
		onFrame: func(frame *peerpb.Frame, _ time.Duration) {
			handshake, err := b.endpoint.ParseHandshake(frame)
			if err != nil {
				b.reportViolation("%s rejects a handshake: %v", b.name, err)
				s.close(err)
				return
			}
			d := b.getLink(b.brokersByName[handshake.GetFrom()])
			conn, err := d.link.Accept(b.monotonicTime(), handshake)
			if err != nil {
				s.close(err)
				return
			}
			d.sockets[conn], s.socketHandler = s, d.newHandler(conn)
			d.pollLink()
		},
		onDisconnect: func(error) {},
	}
}

func (d *linkDriver) logPacket(action string, packet link.Packet) {
	if d.logOutput == nil {
		return
	}
	d.logf("%s %s %s: rows %v %.400s", d.name, action, d.neighbor.name, packet.RowIndexes, packet.String())
}

// transitTimes records how long the frames on one link took from being written to being read.
// It keeps only the frames that took longer than all later ones.
type transitTimes []frameTransit

type frameTransit struct{ writtenAt, duration time.Duration }

func (t *transitTimes) recordFrame(writtenAt, duration time.Duration) {
	for len(*t) > 0 && (*t)[len(*t)-1].duration <= duration {
		*t = (*t)[:len(*t)-1]
	}
	*t = append(*t, frameTransit{writtenAt, duration})
}

// findMaxSince returns the longest transit of a frame that was written at or after start.
func (t transitTimes) findMaxSince(start time.Duration) time.Duration {
	for _, frame := range t {
		if frame.writtenAt >= start {
			return frame.duration
		}
	}
	return 0
}
