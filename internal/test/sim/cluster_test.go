package sim

import (
	"fmt"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
)

// cluster is a set of brokers with their scheduler and medium.
type cluster struct {
	*scheduler
	medium *medium
	networkFaults
	brokers       []*broker
	brokersByName map[string]*broker

	// gossipDisabled leaves it to the test to report members to each broker.
	gossipDisabled bool
	sabotage       sabotage
	// sentEventIDs identifies the events sent so far, for sabotage.dropRetransmissions.
	sentEventIDs map[string]bool

	// onExpiringRows is called for each received packet in which some rows have a TTL.
	onExpiringRows func(hop direction, rows *event.Rows, transits transitTimes)
	maxHops        int // of any packet
	linkDownCount  int

	violations []string
	// logOutput, unless nil, receives a line for each step.
	logOutput func(format string, args ...any)
}

// sabotage breaks assumptions of the protocol, to show that the model detects the resulting violations.
type sabotage struct {
	dropRetransmissions bool
	ignoreSync          bool
}

func newCluster(seed uint64) *cluster {
	c := &cluster{scheduler: newScheduler(seed), brokersByName: map[string]*broker{}, sentEventIDs: map[string]bool{}}
	c.medium = newMedium(c.scheduler)
	c.medium.configureChannels(channelConfig{delay: 100 * time.Microsecond})
	return c
}

// addBroker adds a broker with an empty disk, and does not start it.
func (c *cluster) addBroker(options brokerOptions) *broker {
	b := &broker{
		cluster: c, name: fmt.Sprint("b", len(c.brokers)), options: options,
		disk: memdisk.New(), wipedUnseenAt: map[*broker]time.Duration{},
	}
	c.brokers = append(c.brokers, b)
	c.brokersByName[b.name] = b
	return b
}

// releaseBrokers frees the resources of the running brokers. The cluster must not run afterwards.
func (c *cluster) releaseBrokers() {
	for _, b := range c.brokers {
		b.discardLinks()
	}
}

func (c *cluster) logf(format string, args ...any) {
	if c.logOutput != nil {
		c.logOutput("%9.4f "+format, append([]any{c.now.Seconds()}, args...)...)
	}
}

func (c *cluster) reportViolation(format string, args ...any) {
	c.logf("VIOLATION "+format, args...)
	c.violations = append(c.violations, fmt.Sprintf(format, args...))
}
