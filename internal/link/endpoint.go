package link

import (
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"
)

// Config describes the local broker.
type Config struct {
	// Name is the broker's name.
	Name string
	// Incarnation is a random number that differs for each start of the broker.
	// It also seeds the jitter of the dial backoff.
	Incarnation uint64
	// Radio selects the profile for slow links with long delays: compression from the
	// first packet, and longer timeouts.
	Radio bool
	// CPUClock is read before and after each rowcodec encoding, and the difference is charged to
	// the CPU limit. If it is nil, encoding takes no time and is never limited.
	CPUClock func() time.Duration
	// CoreCount is the number of CPU cores that all links share. The default is 1.
	CoreCount int
	// DisableCompression turns off zstd and rowcodec for outgoing frames. Their state takes several
	// megabytes for each slow connection, which a simulation of many brokers cannot afford.
	DisableCompression bool
}

// timeouts holds the settings that differ between the profiles.
type timeouts struct {
	handshake time.Duration // for connecting and exchanging handshakes
	silence   time.Duration // with frames unacknowledged, in addition to silenceRTTs round trips
	// The delay between dials doubles from minBackoff to maxBackoff.
	minBackoff, maxBackoff time.Duration
}

var (
	lanTimeouts   = timeouts{handshake: 10 * time.Second, silence: 10 * time.Second, minBackoff: 50 * time.Millisecond, maxBackoff: 2 * time.Second}
	radioTimeouts = timeouts{handshake: 40 * time.Second, silence: 30 * time.Second, minBackoff: time.Second, maxBackoff: 20 * time.Second}
)

// Endpoint holds what all the links of one broker share. It is safe for concurrent use.
type Endpoint struct {
	config     Config
	timeouts   timeouts
	cpuLimiter cpuLimiter // for rowcodec on all links together
}

// NewEndpoint returns the endpoint of the broker that config describes.
func NewEndpoint(config Config) *Endpoint {
	if config.CPUClock == nil {
		config.CPUClock = func() time.Duration { return 0 }
	}
	config.CoreCount = max(config.CoreCount, 1)
	e := &Endpoint{config: config, timeouts: lanTimeouts}
	if config.Radio {
		e.timeouts = radioTimeouts
	}
	return e
}

// NewLink returns a link to the broker named peer, in [StateIdle]. Create at most one for each peer.
func (e *Endpoint) NewLink(peer string) *Link {
	l := &Link{endpoint: e, peer: peer}
	l.jitter = *rand.NewPCG(e.config.Incarnation, xxhash.Sum64String(peer))
	return l
}

// HandshakeTimeout returns how long the caller should wait for the first frame of an inbound connection.
func (e *Endpoint) HandshakeTimeout() time.Duration { return e.timeouts.handshake }
