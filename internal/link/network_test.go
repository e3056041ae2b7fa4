package link

import (
	"hash"
	"hash/fnv"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/transport"
)

// pathShape describes one direction of a testNetwork.
type pathShape struct {
	bytesPerSecond float64
	delay          time.Duration
}

var (
	fastPath = pathShape{bytesPerSecond: 1e9, delay: 100 * time.Microsecond}
	slowPath = pathShape{bytesPerSecond: 32e3, delay: 10 * time.Millisecond}

	errConnectionReset = transport.Errorf(transport.CodeUnavailable, "connection reset")
	errPeerClosed      = transport.Errorf(transport.CodeClosed, "the peer closed the link")
)

// testNetwork is a discrete-event simulation of brokers "a" and "b" and the connections between them.
type testNetwork struct {
	t       testing.TB
	now     time.Duration
	actions []scheduledAction // sorted by time
	// isPartitioned discards all traffic, without telling either end.
	isPartitioned bool
	// frameHash covers the time and contents of every frame sent.
	frameHash hash.Hash64
}

type scheduledAction struct {
	at  time.Duration
	run func()
}

// testBroker is one end of a testNetwork, with a record of its link's events.
type testBroker struct {
	network     *testNetwork
	peer        *testBroker
	name        string
	clockOffset time.Duration
	endpoint    *Endpoint
	link        *Link
	sockets     map[ConnID]*testSocket
	deadline    monotonic.Time

	path       pathShape     // toward the peer
	pathFreeAt time.Duration // when everything sent so far will have been transmitted
	pathBytes  int

	received, dropped []Packet
	upCount           int
	downReasons       []error
	dialTimes         []time.Duration
}

// testSocket is one end of a connection.
type testSocket struct {
	remote   *testSocket
	id       ConnID // 0 until an inbound connection is accepted
	isClosed bool
}

// newTestNetwork returns two brokers whose clocks differ. Only a knows the address of the other.
func newTestNetwork(t testing.TB, path pathShape, options ...func(*Config)) (network *testNetwork, a, b *testBroker) {
	network = &testNetwork{t: t, frameHash: fnv.New64()}
	a = &testBroker{network: network, name: "a", path: path, clockOffset: 2 * time.Hour}
	b = &testBroker{network: network, name: "b", path: path, clockOffset: 7 * time.Hour, peer: a}
	a.peer = b
	a.start(1, options...)
	b.start(2, options...)
	a.setAddress("b")
	return network, a, b
}

func withRadio(config *Config) { config.Radio = true }

func (n *testNetwork) schedule(at time.Duration, run func()) {
	index := sort.Search(len(n.actions), func(i int) bool { return n.actions[i].at > at })
	n.actions = slices.Insert(n.actions, index, scheduledAction{at, run})
}

// runNextAction runs the next action, unless there is none at or before limit.
func (n *testNetwork) runNextAction(limit time.Duration) bool {
	if len(n.actions) == 0 || n.actions[0].at > limit {
		return false
	}
	action := n.actions[0]
	n.actions, n.now = n.actions[1:], action.at
	action.run()
	return true
}

func (n *testNetwork) runFor(duration time.Duration) {
	end := n.now + duration
	for n.runNextAction(end) {
	}
	n.now = end
}

// runUntil runs until condition is true, and fails the test if that takes 10 minutes of simulated time.
func (n *testNetwork) runUntil(description string, condition func() bool) {
	n.t.Helper()
	for limit := n.now + 10*time.Minute; !condition(); {
		if !n.runNextAction(limit) {
			n.t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// start gives the broker a new incarnation, without closing the connections of the previous one.
func (b *testBroker) start(incarnation uint64, options ...func(*Config)) {
	config := Config{Name: b.name, Incarnation: incarnation}
	for _, option := range options {
		option(&config)
	}
	for _, socket := range b.sockets {
		socket.isClosed = true
	}
	b.endpoint = NewEndpoint(config)
	b.link = b.endpoint.NewLink(b.peer.name)
	b.sockets = map[ConnID]*testSocket{}
}

func (b *testBroker) now() monotonic.Time { return b.network.now + b.clockOffset }

// setAddress sets the peer's address. A dial succeeds only if that is the peer's name.
func (b *testBroker) setAddress(address string) {
	b.link.SetAddress(b.now(), address)
	b.poll()
}

func (b *testBroker) send(packets ...Packet) {
	b.network.t.Helper()
	for _, packet := range packets {
		if !b.link.Send(b.now(), packet) {
			b.network.t.Fatal("Send returned false")
		}
	}
	b.poll()
}

// waitForPackets runs the network until the broker has received count packets in total, and returns all of them.
func (b *testBroker) waitForPackets(count int) []Packet {
	b.network.t.Helper()
	b.network.runUntil("the packets arrive", func() bool { return len(b.received) >= count })
	return b.received
}

// connect establishes the link by sending one packet, and then clears the record of that packet.
func (b *testBroker) connect() {
	b.network.t.Helper()
	b.send(newAckPacket(0))
	b.peer.waitForPackets(1)
	b.peer.received = nil
}

// resetConnection fails the broker's current connection.
func (b *testBroker) resetConnection() {
	b.link.HandleDisconnect(b.now(), b.link.connID, errConnectionReset)
	b.poll()
}

func (b *testBroker) listDelayedFlows() []DelayedFlow {
	var flows DelayedFlowSet
	flows.AddLink(b.now(), b.link)
	return flows.List()
}

func (b *testBroker) assertState(expected State) {
	b.network.t.Helper()
	if actual := b.link.State(); actual != expected {
		b.network.t.Fatalf("state of %s = %v, expected %v", b.name, actual, expected)
	}
}

func (b *testBroker) poll() {
	for _, event := range b.link.Poll(nil, b.now()) {
		switch event.Kind {
		case EventDial:
			b.dial(event.Conn, event.Address)
		case EventSend:
			b.transmitFrame(b.sockets[event.Conn], event.Frame)
		case EventClose:
			b.closeSocket(b.sockets[event.Conn], event.Err)
			delete(b.sockets, event.Conn)
		case EventUp:
			b.upCount++
		case EventDown:
			b.downReasons = append(b.downReasons, event.Err)
		case EventReceive:
			b.received = append(b.received, event.Packet)
		case EventDropped:
			b.dropped = append(b.dropped, event.Packet)
		}
	}
	deadline := b.link.Deadline(b.now())
	if deadline != 0 && deadline <= b.now() {
		b.network.t.Fatalf("Deadline = %v after polling at %v", deadline, b.now())
	}
	if deadline != 0 && deadline != b.deadline {
		b.network.schedule(deadline-b.clockOffset, func() {
			if b.deadline == deadline {
				b.poll()
			}
		})
	}
	b.deadline = deadline
}

// transmit calls deliver, and polls the peer, when size bytes have crossed the path.
func (b *testBroker) transmit(size int, deliver func()) {
	if b.network.isPartitioned {
		return
	}
	b.pathBytes += size
	b.pathFreeAt = max(b.pathFreeAt, b.network.now) + time.Duration(float64(size)/b.path.bytesPerSecond*float64(time.Second))
	b.network.schedule(b.pathFreeAt+b.path.delay, func() {
		deliver()
		b.peer.poll()
	})
}

func (b *testBroker) dial(id ConnID, address string) {
	b.dialTimes = append(b.dialTimes, b.network.now)
	socket := &testSocket{id: id}
	socket.remote = &testSocket{remote: socket}
	b.sockets[id] = socket
	b.transmit(0, func() {
		b.peer.transmit(0, func() {
			if address == b.peer.name {
				b.link.HandleConnect(id)
			} else {
				b.link.HandleDisconnect(b.now(), id, errConnectionReset)
			}
		})
	})
}

func (b *testBroker) transmitFrame(socket *testSocket, frame *peerpb.Frame) {
	b.network.frameHash.Write([]byte(b.network.now.String()))
	b.network.frameHash.Write(frame.Fragments)
	b.transmit(len(frame.Fragments)+FrameOverhead, func() { b.peer.receiveFrame(socket.remote, frame) })
}

func (b *testBroker) receiveFrame(socket *testSocket, frame *peerpb.Frame) {
	if socket.isClosed {
		return
	}
	if socket.id != 0 {
		b.link.HandleFrame(b.now(), socket.id, frame)
		return
	}
	handshake, err := b.endpoint.ParseHandshake(frame)
	if err == nil {
		socket.id, err = b.link.Accept(b.now(), handshake)
	}
	if err != nil {
		b.closeSocket(socket, err)
		return
	}
	b.sockets[socket.id] = socket
}

func (b *testBroker) closeSocket(socket *testSocket, reason error) {
	socket.isClosed = true
	if transport.CodeOf(reason) == 0 {
		reason = errPeerClosed
	}
	b.transmit(0, func() {
		if remote := socket.remote; !remote.isClosed && remote.id != 0 {
			b.peer.link.HandleDisconnect(b.peer.now(), remote.id, reason)
		}
	})
}
