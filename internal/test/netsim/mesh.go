package netsim

import (
	"net"
	"sync"
)

// Mesh connects named hosts over TCP. Each host has one line, its uplink, which
// carries all that it sends to the others. The zero value is ready to use.
type Mesh struct {
	mu      sync.Mutex
	uplinks map[string]*Line
	proxies map[[2]string]*Proxy // by dialing host and listening host
}

// Uplink returns host's uplink, which starts with the zero [Shape].
func (m *Mesh) Uplink(host string) *Line {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.uplinks == nil {
		m.uplinks, m.proxies = map[string]*Line{}, map[[2]string]*Proxy{}
	}
	if m.uplinks[host] == nil {
		m.uplinks[host] = new(Line)
	}
	return m.uplinks[host]
}

// GetProxyAddress returns the proxy address that host from must dial to reach host to, which listens at address.
func (m *Mesh) GetProxyAddress(from, to, address string) (string, error) {
	forward, reverse, pair := m.Uplink(from), m.Uplink(to), [2]string{from, to}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.proxies[pair] == nil {
		listener, err := net.Listen("tcp", anyLoopbackPort)
		if err != nil {
			return "", err
		}
		m.proxies[pair] = startTCPProxy(listener, address, forward, reverse)
	}
	m.proxies[pair].SetTarget(address)
	return m.proxies[pair].Addr(), nil
}

// Close closes every proxy and its connections. Stop the hosts first.
func (m *Mesh) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, proxy := range m.proxies {
		proxy.Close()
	}
}
