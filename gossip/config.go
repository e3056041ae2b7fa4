package gossip

import (
	"log/slog"
	"time"

	"github.com/hashicorp/memberlist"
)

// DefaultPort is used for a gossip address that has no port.
const DefaultPort = 7946

// Config configures the local member. The callbacks may be nil. They are called sequentially,
// with no lock held, and may call any method of [Gossip] except Close.
type Config struct {
	// Name must be unique in the cluster.
	Name string
	// Bind is the host:port to listen on, for TCP and UDP. Empty means loopback
	// at DefaultPort, an empty host every interface, and port 0 any free port.
	Bind string
	// Advertise is the host or host:port at which other members reach this one.
	// It defaults to Bind, or to HostAddress if Bind is every interface.
	Advertise string
	// Join lists seed addresses. They are retried indefinitely, and resolved again for each attempt.
	Join []string
	// Known lists the addresses of members from before a restart. Each is retried until it responds.
	Known []string
	// Key, of 16, 24 or 32 bytes, encrypts and authenticates all gossip.
	Key []byte
	// Radio selects timings for slow, high-latency links: less traffic, but slower failure detection.
	Radio  bool
	Meta   Meta
	Logger *slog.Logger

	// OnMember is called when another member joins, changes or leaves. Rapid changes may be coalesced.
	OnMember func(Member)
	// OnJoined is called once, after a seed or known address has responded and OnMember has reported the cluster's members.
	OnJoined func()
	// OnFatal is called at most once, with an error that wraps ErrNameTaken. No callback follows it,
	// and the owner should then call Close.
	OnFatal func(error)
}

// Member describes another broker.
type Member struct {
	Name string
	// Gossip is its advertised gossip address.
	Gossip string
	Alive  bool
	Meta
}

// minJoinBackoff is the delay after the first failed join. It doubles up to Gossip.maxJoinBackoff.
const minJoinBackoff = 100 * time.Millisecond

// newMemberlistConfig returns memberlist's timings for a radio or a LAN, and the maximum delay between join attempts.
func newMemberlistConfig(radio bool) (c *memberlist.Config, maxJoinBackoff time.Duration) {
	if radio {
		c, maxJoinBackoff = memberlist.DefaultWANConfig(), 20*time.Second
		c.PushPullInterval = 10 * time.Minute // each exchange carries every member's meta both ways
		c.GossipNodes = 3
	} else {
		// Longer timeouts than memberlist's defaults: a member is declared dead only after
		// ten seconds without a response, which a full queue or a busy CPU should not cause.
		c, maxJoinBackoff = memberlist.DefaultLANConfig(), 2*time.Second
		c.ProbeInterval, c.ProbeTimeout = 2*time.Second, time.Second
		c.SuspicionMult = 5
		c.RetransmitMult = 6
		c.GossipInterval = 100 * time.Millisecond
	}
	c.SuspicionMaxTimeoutMult = 3
	return c, maxJoinBackoff
}
