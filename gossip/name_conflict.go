package gossip

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/memberlist"
)

// ErrNameTaken indicates that a live broker that started earlier has the same name as this one.
var ErrNameTaken = errors.New("the name is taken")

// uptimeTolerance is the uptime difference within which message latency could reverse the
// comparison. Within it, start timestamps are compared instead.
const uptimeTolerance = 5 * time.Second

// nameClaim is the JSON message sent to another incarnation with the local name. That incarnation may be a
// stale record from before a restart, so only receiving a claim proves that two brokers share the name.
type nameClaim struct {
	Name          string `json:"Name"`
	Gossip        string `json:"Gossip"`
	StartUnixNano int64  `json:"Started"` // by the sender's clock
	UptimeNanos   int64  `json:"Uptime"`
}

// runNameClaimLoop sends claims for as long as memberlist considers a conflicting incarnation alive.
func (g *Gossip) runNameClaimLoop() {
	for g.waitForSignal(g.nameConflict) {
		for addresses := g.listConflictingAddresses(); len(addresses) > 0; addresses = g.listConflictingAddresses() {
			for _, address := range addresses {
				claim := nameClaim{g.self.Name, g.self.Gossip, g.self.startUnixNano, time.Since(g.startTime).Nanoseconds()}
				encoded, _ := json.Marshal(claim, jsontext.AllowInvalidUTF8(true))   // cannot fail
				_ = g.list.SendToAddress(memberlist.Address{Addr: address}, encoded) // the loop retransmits it
			}
			if !g.sleep(g.listConfig.ProbeTimeout / 4) {
				return
			}
		}
	}
}

// listConflictingAddresses returns the other addresses at which a live incarnation has the local name.
func (g *Gossip) listConflictingAddresses() (addresses []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if record := g.brokers[g.self.Name]; record != nil {
		for _, inc := range record.live {
			if inc.Gossip != g.self.Gossip {
				addresses = append(addresses, inc.Gossip)
			}
		}
	}
	return addresses
}

// handleNameClaim fails with ErrNameTaken if the sender is older than the local member. It compares
// uptimes, so that a new broker whose clock is years behind cannot stop a running one.
func (g *Gossip) handleNameClaim(encoded []byte) {
	var claim nameClaim
	if json.Unmarshal(encoded, &claim) != nil || claim.Name != g.self.Name || claim.StartUnixNano == g.self.startUnixNano {
		return
	}
	uptimeDifference := time.Duration(claim.UptimeNanos) - time.Since(g.startTime)
	if uptimeDifference < -uptimeTolerance || uptimeDifference <= uptimeTolerance && claim.StartUnixNano > g.self.startUnixNano {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fatalErr = fmt.Errorf("%w: a broker called %q is already running, with gossip at %s; give this one another name",
		ErrNameTaken, claim.Name, claim.Gossip)
	g.callbacksPending.notify()
}

// deferCallbacksOnConflict inspects a cluster's nodes before the first merge. If a different broker has
// the local name, it delays callbacks until that broker's claim can arrive. A broker that is about
// to fail with ErrNameTaken thus does not first connect to the other members.
func (g *Gossip) deferCallbacksOnConflict(nodes []*memberlist.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, node := range nodes {
		inc, ok := parseIncarnation(node)
		if ok && len(g.brokers) == 0 && node.State == memberlist.StateAlive && inc.Name == g.self.Name && !inc.isSameBroker(g.self) {
			g.deferCallbacksUntil = time.Now().Add(g.listConfig.ProbeTimeout)
		}
	}
}
