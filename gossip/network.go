package gossip

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/memberlist"
)

const resolveTimeout = 5 * time.Second

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// openTransport opens the sockets and returns the address to advertise. It passes only IP literals
// to memberlist, which binds to every interface when given a host name.
func openTransport(ctx context.Context, c Config, logger *log.Logger) (memberlist.Transport, netip.AddrPort, error) {
	if c.Bind == "" {
		c.Bind = loopback.String()
	}
	bindAddresses, err := resolveAddress(ctx, c.Bind, DefaultPort)
	if err != nil {
		return nil, netip.AddrPort{}, fmt.Errorf("cannot listen for gossip: %w", err)
	}
	bind := bindAddresses[0]
	if bind.Addr().Zone() != "" {
		return nil, netip.AddrPort{}, fmt.Errorf("cannot listen for gossip on %s; use an address without a zone", bind)
	}
	config := &memberlist.NetTransportConfig{BindAddrs: []string{bind.Addr().String()}, BindPort: int(bind.Port()), Logger: logger}
	sockets, err := memberlist.NewNetTransport(config)
	for retry := 0; err != nil && bind.Port() == 0 && retry < 10; retry++ {
		sockets, err = memberlist.NewNetTransport(config) // the port that was free for TCP may be in use for UDP
	}
	if err != nil {
		return nil, netip.AddrPort{}, fmt.Errorf("cannot listen for gossip on %s: %w; choose another gossip address", bind, err)
	}
	address, err := resolveAdvertisedAddress(ctx, c.Advertise, netip.AddrPortFrom(bind.Addr(), uint16(sockets.GetAutoBindPort())))
	if err != nil {
		_ = sockets.Shutdown()
		return nil, netip.AddrPort{}, err
	}
	return cancelableTransport{sockets, ctx}, address, nil
}

// resolveAdvertisedAddress resolves advertise, which is Config.Advertise, with defaults from the bound address.
func resolveAdvertisedAddress(ctx context.Context, advertise string, bound netip.AddrPort) (netip.AddrPort, error) {
	if advertise == "" {
		if bound.Addr().IsUnspecified() {
			return netip.AddrPortFrom(HostAddress(), bound.Port()), nil
		}
		return bound, nil
	}
	addresses, err := resolveAddress(ctx, advertise, 0)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("cannot advertise gossip: %w", err)
	}
	address := addresses[0]
	if address.Addr().IsUnspecified() || address.Addr().Zone() != "" {
		return netip.AddrPort{}, fmt.Errorf("cannot advertise %q, which no other broker can dial; give this host's own address", advertise)
	}
	if address.Port() == 0 {
		address = netip.AddrPortFrom(address.Addr(), bound.Port())
	}
	return address, nil
}

// HostAddress returns an address at which other hosts can probably reach this one: the first global
// unicast address of a running interface, preferring IPv4, or else loopback.
func HostAddress() netip.Addr {
	best := loopback
	interfaces, _ := net.Interfaces() // on error, fall back to loopback
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		for _, a := range addresses {
			prefix, err := netip.ParsePrefix(a.String())
			if ip := prefix.Addr(); err == nil && i.Flags&net.FlagRunning != 0 && ip.IsGlobalUnicast() {
				if best == loopback || ip.Is4() && !best.Is4() {
					best = ip
				}
			}
		}
	}
	return best
}

// splitAddress parses host:port, or a host alone, for which it returns defaultPort.
func splitAddress(address string, defaultPort uint16) (host string, port uint16, err error) {
	unbracketed := strings.Trim(address, "[]")
	if _, err := netip.ParseAddr(unbracketed); err == nil || !strings.ContainsAny(address, ":/ ") {
		return unbracketed, defaultPort, nil
	}
	host, digits, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil || strings.ContainsAny(host, "/ ") {
		return "", 0, fmt.Errorf("%q is not an address; write it as host:port", address)
	}
	return host, uint16(number), nil
}

// resolveAddress returns at least one IP address and port, IPv4 first. An empty host resolves to 0.0.0.0.
func resolveAddress(ctx context.Context, address string, defaultPort uint16) ([]netip.AddrPort, error) {
	host, port, err := splitAddress(address, defaultPort)
	if err != nil {
		return nil, err
	}
	if host == "" {
		return []netip.AddrPort{netip.AddrPortFrom(netip.IPv4Unspecified(), port)}, nil
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.AddrPort{netip.AddrPortFrom(ip.Unmap(), port)}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	addresses := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addresses[i] = netip.AddrPortFrom(ip.Unmap(), port)
	}
	slices.SortStableFunc(addresses, func(a, b netip.AddrPort) int { return a.Addr().BitLen() - b.Addr().BitLen() })
	return addresses, nil
}

// cancelableTransport closes outgoing connections when ctx is canceled, so that Close never waits for an unresponsive peer.
type cancelableTransport struct {
	*memberlist.NetTransport
	ctx context.Context
}

func (t cancelableTransport) DialAddressTimeout(a memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(t.ctx, "tcp", a.Addr)
	if err != nil {
		return nil, err
	}
	return cancelableConn{conn, context.AfterFunc(t.ctx, func() { _ = conn.Close() })}, nil
}

// cancelableConn is a connection that a context.AfterFunc closes.
type cancelableConn struct {
	net.Conn
	stopAfterFunc func() bool
}

func (c cancelableConn) Close() error {
	c.stopAfterFunc()
	return c.Conn.Close()
}
