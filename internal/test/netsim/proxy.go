package netsim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
)

// maxPacketsInFlight limits the packets that one TCP connection has on a line.
const maxPacketsInFlight = 256

const anyLoopbackPort = "127.0.0.1:0"

// Proxy listens on one loopback port for TCP and UDP, and forwards both to a target.
type Proxy struct {
	forward, reverse *Line
	listener         net.Listener

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu               sync.Mutex
	target           string
	connectionsCtx   context.Context // ends at the next Reset
	resetConnections context.CancelFunc
}

// Listen starts a proxy on a free port. Traffic to target crosses the line forward, and replies
// cross reverse. A nil line has the zero [Shape]. target may be empty until [Proxy.SetTarget].
func Listen(target string, forward, reverse *Line) (*Proxy, error) {
	tcp, udp, err := listenTCPAndUDP()
	if err != nil {
		return nil, fmt.Errorf("cannot start a proxy: %w", err)
	}
	p := startTCPProxy(tcp, target, forward, reverse)
	p.workers.Go(func() { p.serveUDP(udp) })
	return p, nil
}

// startTCPProxy starts a proxy that forwards only TCP.
func startTCPProxy(tcp net.Listener, target string, forward, reverse *Line) *Proxy {
	p := &Proxy{listener: tcp, target: target, forward: getLineOrDefault(forward), reverse: getLineOrDefault(reverse)}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.connectionsCtx, p.resetConnections = context.WithCancel(p.ctx)
	p.workers.Go(p.acceptConnections)
	return p
}

func getLineOrDefault(l *Line) *Line {
	if l == nil {
		return new(Line)
	}
	return l
}

// listenTCPAndUDP listens on a loopback port that is free for both protocols.
func listenTCPAndUDP() (tcp net.Listener, udp *net.UDPConn, err error) {
	for range 100 {
		if tcp, err = net.Listen("tcp", anyLoopbackPort); err != nil {
			break
		}
		if udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(tcp.Addr().(*net.TCPAddr).AddrPort())); err == nil {
			break
		}
		_ = tcp.Close()
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return tcp, udp, err
}

// FindFreeAddr returns a loopback address whose port was free for TCP and UDP during the call.
func FindFreeAddr() (string, error) {
	tcp, udp, err := listenTCPAndUDP()
	if err != nil {
		return "", err
	}
	return tcp.Addr().String(), errors.Join(tcp.Close(), udp.Close())
}

// Addr returns the address that clients use instead of the target's.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetTarget sets the address for new connections and datagrams. While target is empty,
// the proxy closes new connections and drops datagrams.
func (p *Proxy) SetTarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Reset aborts every open TCP connection, and discards its data in flight.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resetConnections()
	p.connectionsCtx, p.resetConnections = context.WithCancel(p.ctx)
}

// Close aborts every connection, and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.cancel()
	_ = p.listener.Close()
	p.workers.Wait()
}

func (p *Proxy) getForwardingState() (connectionsCtx context.Context, target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.connectionsCtx, p.target
}

func (p *Proxy) acceptConnections() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.workers.Go(func() { p.forwardConnection(client.(*net.TCPConn)) })
	}
}

func (p *Proxy) forwardConnection(client *net.TCPConn) {
	defer func() { _ = client.Close() }()
	connectionsCtx, target := p.getForwardingState()
	if !p.forward.waitForArrival(connectionsCtx, packet{}) { // connection setup waits while the line is blocked
		return
	}
	conn, err := new(net.Dialer).DialContext(connectionsCtx, "tcp", target)
	if err != nil {
		return
	}
	server := conn.(*net.TCPConn)
	defer func() { _ = server.Close() }()

	ctx, abort := context.WithCancel(connectionsCtx)
	defer abort()
	defer context.AfterFunc(ctx, func() {
		for _, c := range []*net.TCPConn{client, server} {
			_ = c.SetLinger(0)
			_ = c.Close()
		}
	})()
	var directions sync.WaitGroup
	directions.Go(func() { forwardStream(ctx, abort, client, server, p.forward) })
	forwardStream(ctx, abort, server, client, p.reverse)
	directions.Wait()
}

// forwardStream copies one direction of a connection over line, including its half-close.
// It calls abort if a write fails.
func forwardStream(ctx context.Context, abort func(), from, to *net.TCPConn, line *Line) {
	packets := make(chan packet, maxPacketsInFlight)
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() {
		defer close(packets)
		buffer := make([]byte, 16<<10)
		for {
			n, err := from.Read(buffer[:line.computeChunkSize(len(buffer))])
			p, resumeAt, _ := line.enqueue(bytes.Clone(buffer[:n]), false)
			select {
			case packets <- p:
			case <-ctx.Done():
			}
			if err != nil || !sleepUntil(ctx, resumeAt) {
				return
			}
		}
	})
	for p := range packets {
		if !line.waitForArrival(ctx, p) {
			return
		}
		if _, err := to.Write(p.data); err != nil {
			abort()
			return
		}
	}
	_ = to.CloseWrite()
}

// serveUDP forwards the datagrams that arrive at udp. It uses a separate socket for
// each sender, so that the target's replies can be returned to that sender.
func (p *Proxy) serveUDP(udp *net.UDPConn) {
	context.AfterFunc(p.ctx, func() { _ = udp.Close() })
	sockets := map[netip.AddrPort]*net.UDPConn{}
	defer func() {
		for _, socket := range sockets {
			_ = socket.Close()
		}
	}()
	p.forwardDatagrams(udp, p.forward, func(sender netip.AddrPort) (*net.UDPConn, netip.AddrPort) {
		_, address := p.getForwardingState()
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return nil, target
		}
		if sockets[sender] == nil {
			socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
			if err != nil {
				return nil, target
			}
			sockets[sender] = socket
			p.workers.Go(func() {
				p.forwardDatagrams(socket, p.reverse, func(netip.AddrPort) (*net.UDPConn, netip.AddrPort) { return udp, sender })
			})
		}
		return sockets[sender], target
	})
}

// forwardDatagrams reads datagrams until from is closed, and sends each over line. findRoute returns
// the outgoing socket and the destination for a datagram's sender, or a nil socket to drop the datagram.
func (p *Proxy) forwardDatagrams(from *net.UDPConn, line *Line, findRoute func(netip.AddrPort) (*net.UDPConn, netip.AddrPort)) {
	buffer := make([]byte, 64<<10)
	for {
		n, sender, err := from.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		socket, to := findRoute(sender)
		if socket == nil {
			continue
		}
		if datagram, _, ok := line.enqueue(bytes.Clone(buffer[:n]), true); ok {
			p.workers.Go(func() {
				if line.waitForArrival(p.ctx, datagram) {
					_, _ = socket.WriteToUDPAddrPort(datagram.data, to)
				}
			})
		}
	}
}
