// Package procnet connects broker processes with a separate netsim.Line for each ordered
// pair, so that a test can partition them in any way. It needs Linux, and no privileges.
//
// A broker advertises the same address to all its peers. This package listens at that address, looks
// up the dialing process in /proc, and forwards the connection to the netsim.Proxy for that pair.
// No traffic between two hosts bypasses their lines.
package procnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/fieldcast/fieldcast/internal/test/netsim"
)

// Network is a set of hosts and the lines between them.
type Network struct {
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	hosts   []*Host
	lines   map[[2]*Host]*netsim.Line // by sender and receiver
	proxies map[route]*netsim.Proxy
}

// route identifies the traffic from one host to the address target on another.
type route struct {
	from, to *Host
	target   string
}

// Host is the network addresses of one broker. It has its own loopback IP address,
// so that no other process binds its ports while the broker is down.
type Host struct {
	// Listen, Gossip and HTTP are the addresses that the broker listens on.
	Listen, Gossip, HTTP string
	// Link and Join are the advertised addresses, which forward to Listen and Gossip.
	Link, Join string
	// PID must be set to the broker's process ID each time that it starts.
	PID atomic.Int64
	// RejectsInbound rejects inbound connections and datagrams, as a firewall would.
	RejectsInbound atomic.Bool
}

// Flags returns the flags of `broker serve` that select the host's addresses.
func (h *Host) Flags() []string {
	return []string{"--listen", h.Listen, "--gossip", h.Gossip, "--http", h.HTTP, "--advertise", h.Link, "--advertise-gossip", h.Join}
}

// New returns a network with no hosts.
func New() *Network {
	n := &Network{lines: map[[2]*Host]*netsim.Line{}, proxies: map[route]*netsim.Proxy{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// AddHost creates a host, with unblocked lines to all the others.
func (n *Network) AddHost() (*Host, error) {
	ip := net.IPv4(127, byte(1+rand.N(254)), byte(rand.N(256)), byte(1+rand.N(254)))
	h, listeners := new(Host), map[*string]*net.TCPListener{}
	for _, address := range []*string{&h.Listen, &h.Gossip, &h.HTTP, &h.Link, &h.Join} {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip})
		if err != nil {
			return nil, fmt.Errorf("cannot add a host: %w", err)
		}
		context.AfterFunc(n.ctx, func() { _ = listener.Close() })
		*address, listeners[address] = listener.Addr().String(), listener
	}
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(h.Join)))
	if err != nil {
		return nil, fmt.Errorf("cannot add a host: %w", err)
	}
	context.AfterFunc(n.ctx, func() { _ = udp.Close() })
	n.workers.Go(func() { n.acceptConnections(listeners[&h.Link], h, h.Listen) })
	n.workers.Go(func() { n.acceptConnections(listeners[&h.Join], h, h.Gossip) })
	n.workers.Go(func() { n.forwardDatagrams(udp, h) })
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts = append(n.hosts, h)
	return h, errors.Join(listeners[&h.Listen].Close(), listeners[&h.Gossip].Close(), listeners[&h.HTTP].Close())
}

// getLine returns the line from one host to another, and creates it if necessary. The caller holds n.mu.
func (n *Network) getLine(from, to *Host) *netsim.Line {
	pair := [2]*Host{from, to}
	if n.lines[pair] == nil {
		n.lines[pair] = netsim.NewLine(netsim.Shape{})
	}
	return n.lines[pair]
}

// Partition blocks the lines between h and each of others, in both directions.
func (n *Network) Partition(h *Host, others ...*Host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, other := range others {
		n.getLine(h, other).Block()
		n.getLine(other, h).Block()
	}
}

// EndPartitions unblocks every line.
func (n *Network) EndPartitions() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, line := range n.lines {
		line.Unblock()
	}
}

// ResetConnections aborts the TCP connections from and to h, and discards their data in flight.
func (n *Network) ResetConnections(h *Host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for r, proxy := range n.proxies {
		if r.from == h || r.to == h {
			proxy.Reset()
		}
	}
}

// Close aborts every connection, and waits for the network's goroutines.
func (n *Network) Close() {
	n.cancel()
	n.workers.Wait()
	for _, proxy := range n.proxies {
		proxy.Close()
	}
}

// getProxyAddress returns the address of r's proxy, and starts the proxy if necessary. ok is false
// if the sender is unknown, the receiver rejects inbound traffic, or the proxy cannot start.
func (n *Network) getProxyAddress(r route) (address netip.AddrPort, ok bool) {
	if r.from == nil || r.to.RejectsInbound.Load() {
		return address, false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proxies[r] == nil {
		proxy, err := netsim.Listen(r.target, n.getLine(r.from, r.to), n.getLine(r.to, r.from))
		if err != nil {
			return address, false
		}
		n.proxies[r] = proxy
	}
	return netip.MustParseAddrPort(n.proxies[r].Addr()), true
}

func (n *Network) acceptConnections(listener *net.TCPListener, to *Host, target string) {
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		n.workers.Go(func() {
			defer func() { _ = conn.Close() }()
			if address, ok := n.getProxyAddress(route{n.findDialingHost(conn), to, target}); ok {
				n.spliceConnection(conn, address)
			}
		})
	}
}

// spliceConnection dials address and copies between it and client, until both directions have ended or one fails.
func (n *Network) spliceConnection(client *net.TCPConn, address netip.AddrPort) {
	server, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(address))
	if err != nil {
		return
	}
	ctx, abort := context.WithCancel(n.ctx)
	defer abort()
	context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })
	var directions sync.WaitGroup
	defer directions.Wait()
	for from, to := range map[*net.TCPConn]*net.TCPConn{client: server, server: client} {
		directions.Go(func() {
			if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
				abort()
			}
		})
	}
}

// forwardDatagrams forwards the gossip datagrams for host to. It needs no return path,
// because gossip replies go to the address that the sender advertises.
func (n *Network) forwardDatagrams(udp *net.UDPConn, to *Host) {
	buffer := make([]byte, 64<<10)
	for {
		size, sender, err := udp.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		from := n.findHost(func(h *Host) bool { return h.Gossip == sender.String() })
		if address, ok := n.getProxyAddress(route{from, to, to.Gossip}); ok {
			_, _ = udp.WriteToUDPAddrPort(buffer[:size], address)
		}
	}
}
