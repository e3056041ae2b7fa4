package sim

// This file is the medium: it carries datagrams between brokers, and may delay, reorder or lose them.

import (
	"fmt"
	"slices"
	"time"
)

// channelConfig describes a channel. The zero value has no rate limit, delay or loss, and Ethernet's MTU.
type channelConfig struct {
	bitsPerSecond int
	delay         time.Duration // of propagation
	// jitter is the limit of a random additional delay for each datagram. It reorders datagrams.
	jitter   time.Duration
	mtu      int // the largest datagram in bytes, including headers
	lossRate float64
}

const (
	defaultMTU = 1500
	// maxTransmitQueueBytes limits the datagrams that one sender has waiting for a channel. Further ones are dropped.
	maxTransmitQueueBytes = 64 << 10
)

// channel transmits one datagram at a time: it is one direction of a cable, or a radio frequency.
// Senders that share a channel take turns, one datagram each, with no collisions.
type channel struct {
	channelConfig
	// queues has an entry for each sender with waiting datagrams, in the order of their turns.
	// The first datagram of the first entry is being transmitted.
	queues []*transmitQueue

	byteCount int // transmitted so far, including datagrams that were then lost
}

type transmitQueue struct {
	sender    *broker
	datagrams []datagram
	byteCount int
}

type datagram struct {
	path    *path
	size    int
	deliver func()
}

// direction is an ordered pair of brokers.
type direction struct{ from, to *broker }

// path is the state of the medium in one direction.
type path struct {
	direction
	channel *channel
	blocked bool
	// contacts, unless nil, lists the only intervals in which the receiver is in range of the sender.
	contacts []interval
}

// interval is the time from start, inclusive, to end, exclusive.
type interval struct{ start, end time.Duration }

// forever is an interval's end that is never reached.
const forever = time.Duration(1<<63 - 1)

// medium is the topology of a cluster. By default, each direction has its own channel and is always in range.
type medium struct {
	scheduler *scheduler
	paths     map[direction]*path
	// defaultConfig is the configuration of the channels that are created from now on.
	defaultConfig channelConfig
}

func newMedium(s *scheduler) *medium { return &medium{scheduler: s, paths: map[direction]*path{}} }

func newChannel(config channelConfig) *channel {
	if config.mtu == 0 {
		config.mtu = defaultMTU
	}
	return &channel{channelConfig: config}
}

// getPath returns the path from one broker to another, and creates it if necessary.
func (m *medium) getPath(from, to *broker) *path {
	d := direction{from, to}
	p := m.paths[d]
	if p == nil {
		p = &path{direction: d, channel: newChannel(m.defaultConfig)}
		m.paths[d] = p
	}
	return p
}

// configureChannels sets the configuration of every channel, existing and future.
func (m *medium) configureChannels(config channelConfig) {
	m.defaultConfig = config
	for _, p := range m.paths {
		p.channel.channelConfig = newChannel(config).channelConfig
	}
}

// shareChannel puts all the paths among brokers on one new channel.
func (m *medium) shareChannel(config channelConfig, brokers ...*broker) *channel {
	shared := newChannel(config)
	for _, from := range brokers {
		for _, to := range brokers {
			m.getPath(from, to).channel = shared
		}
	}
	return shared
}

// setContacts puts a and b in range of each other only during contacts.
func (m *medium) setContacts(a, b *broker, contacts ...interval) {
	contacts = append([]interval{}, contacts...) // not nil, even if empty
	m.getPath(a, b).contacts = contacts
	m.getPath(b, a).contacts = contacts
}

func (m *medium) unblockPaths() {
	for _, p := range m.paths {
		p.blocked = false
	}
}

// isOpen reports whether a datagram whose transmission ends now can arrive.
func (m *medium) isOpen(p *path) bool {
	now := m.scheduler.now
	inRange := p.contacts == nil || slices.ContainsFunc(p.contacts, func(c interval) bool { return c.start <= now && now < c.end })
	return inRange && !p.blocked
}

// sendDatagram sends size bytes on p, and calls deliver when they arrive, if they do.
func (m *medium) sendDatagram(p *path, size int, deliver func()) {
	c, d := p.channel, datagram{p, size, deliver}
	if size > c.mtu {
		panic(fmt.Sprintf("datagram size %d exceeds the MTU of %d bytes", size, c.mtu))
	}
	if c.bitsPerSecond == 0 {
		m.propagateDatagram(c, d)
		return
	}
	wasIdle := len(c.queues) == 0
	i := slices.IndexFunc(c.queues, func(q *transmitQueue) bool { return q.sender == p.from })
	if i < 0 {
		i = len(c.queues)
		c.queues = append(c.queues, &transmitQueue{sender: p.from})
	}
	if queue := c.queues[i]; queue.byteCount+size <= maxTransmitQueueBytes {
		queue.datagrams = append(queue.datagrams, d)
		queue.byteCount += size
	}
	if wasIdle {
		m.startTransmission(c)
	}
}

// startTransmission occupies c with the next datagram of the sender whose turn it is.
func (m *medium) startTransmission(c *channel) {
	queue := c.queues[0]
	d := queue.datagrams[0]
	var airtime time.Duration
	if c.bitsPerSecond > 0 { // the limit may have been removed since the datagram was queued
		airtime = time.Duration(8*d.size) * time.Second / time.Duration(c.bitsPerSecond)
	}
	m.scheduler.schedule(airtime, func() {
		m.propagateDatagram(c, d)
		queue.datagrams = queue.datagrams[1:]
		queue.byteCount -= d.size
		c.queues = slices.Delete(c.queues, 0, 1)
		if len(queue.datagrams) > 0 {
			c.queues = append(c.queues, queue)
		}
		if len(c.queues) > 0 {
			m.startTransmission(c)
		}
	})
}

// propagateDatagram schedules the arrival of d, which c has transmitted, or loses it.
func (m *medium) propagateDatagram(c *channel, d datagram) {
	c.byteCount += d.size
	if !m.isOpen(d.path) || c.lossRate > 0 && m.scheduler.randomBool(c.lossRate) {
		return
	}
	delay := c.delay
	if c.jitter > 0 {
		delay += m.scheduler.randomDuration(c.jitter)
	}
	m.scheduler.schedule(delay, d.deliver)
}
