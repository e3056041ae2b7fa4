package gossip

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/memberlist"
)

// incarnation is one run of a broker process.
type incarnation struct {
	Member
	startUnixNano int64 // by that broker's clock
}

// formatNodeName returns the incarnation's node name in memberlist.
func (inc incarnation) formatNodeName() string {
	return inc.Name + "/" + strconv.FormatInt(inc.startUnixNano, 36)
}

// parseIncarnation decodes the name and metadata of node. It returns false if either is malformed.
func parseIncarnation(node *memberlist.Node) (inc incarnation, ok bool) {
	brokerName, suffix, found := strings.CutLast(node.Name, "/")
	startUnixNano, err := strconv.ParseInt(suffix, 36, 64)
	meta, ok := decodeMeta(node.Meta)
	if !found || brokerName == "" || err != nil || !ok {
		return incarnation{}, false
	}
	return incarnation{Name: brokerName, Gossip: node.Address(), Alive: true, Meta: meta, startUnixNano: startUnixNano}, true
}

// isSameBroker reports whether inc and other have the same address or data directory, which
// implies that one of them stopped before the other started.
func (inc incarnation) isSameBroker(other incarnation) bool {
	return inc.Gossip == other.Gossip || inc.StorageID != 0 && inc.StorageID == other.StorageID
}

// brokerRecord contains the incarnations that are known for one broker name.
type brokerRecord struct {
	current incarnation   // the one reported through OnMember, alive or not
	live    []incarnation // all that memberlist considers alive
}

// selectCurrent updates b.current. A live incarnation is replaced only by a later incarnation of the
// same broker. A different broker with the same name is selected only after the current one has died.
func (b *brokerRecord) selectCurrent() {
	if len(b.live) == 0 {
		b.current.Alive = false
		return
	}
	selected := b.live[0]
	for _, inc := range b.live {
		if inc.startUnixNano == b.current.startUnixNano {
			selected = inc
		}
	}
	for _, inc := range b.live {
		if inc.isSameBroker(selected) && inc.startUnixNano > selected.startUnixNano {
			selected = inc
		}
	}
	b.current = selected
}

// handleNodeEvent records that node joined, changed or, if alive is false, left.
func (g *Gossip) handleNodeEvent(node *memberlist.Node, alive bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.digest.updateNode(node, alive, g.listConfig.ProbeInterval)
	if node.Name == g.listConfig.Name {
		g.announcedMeta = bytes.Clone(node.Meta)
		return
	}
	inc, ok := parseIncarnation(node)
	if !ok {
		return
	}
	record := g.brokers[inc.Name]
	if record == nil {
		if !alive {
			return
		}
		record = &brokerRecord{}
		g.brokers[inc.Name] = record
	}
	record.live = slices.DeleteFunc(record.live, func(old incarnation) bool { return old.startUnixNano == inc.startUnixNano })
	if alive {
		record.live = append(record.live, inc)
	}
	if inc.Name == g.self.Name {
		g.nameConflict.notify()
		return
	}
	previous := record.current
	record.selectCurrent()
	if inc.startUnixNano != previous.startUnixNano && inc.startUnixNano != record.current.startUnixNano {
		return // the update is for neither the previous nor the current incarnation
	}
	if previous.Alive && !record.current.Alive {
		g.retrySeedsNow()
	}
	if !slices.Contains(g.changedNames, inc.Name) {
		g.changedNames = append(g.changedNames, inc.Name)
	}
	g.callbacksPending.notify()
}

// runCallbackLoop is the only caller of the callbacks in Config.
func (g *Gossip) runCallbackLoop() {
	calledOnJoined := false
	for g.waitForSignal(g.callbacksPending) {
		g.mu.Lock()
		delay := time.Until(g.deferCallbacksUntil)
		g.mu.Unlock()
		if delay > 0 && !g.sleep(delay) {
			return
		}
		members, hasJoined, fatalErr := g.drainChanges()
		if fatalErr != nil {
			if g.config.OnFatal != nil {
				g.config.OnFatal(fatalErr)
			}
			return
		}
		if g.config.OnMember != nil {
			for _, m := range members {
				g.config.OnMember(m)
			}
		}
		if hasJoined && !calledOnJoined && g.config.OnJoined != nil {
			calledOnJoined = true
			g.config.OnJoined()
		}
	}
}

// drainChanges returns the members that changed since the previous call, and the current join state.
func (g *Gossip) drainChanges() (members []Member, hasJoined bool, fatalErr error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, name := range g.changedNames {
		if record := g.brokers[name]; record != nil {
			members = append(members, record.current.Member)
		}
	}
	g.changedNames = nil
	return members, g.hasJoined, g.fatalErr
}

// delegate implements memberlist's callback interfaces. memberlist holds its node lock during most calls.
type delegate struct{ g *Gossip }

func (d delegate) NotifyJoin(n *memberlist.Node)   { d.g.handleNodeEvent(n, true) }
func (d delegate) NotifyUpdate(n *memberlist.Node) { d.g.handleNodeEvent(n, true) }
func (d delegate) NotifyLeave(n *memberlist.Node)  { d.g.handleNodeEvent(n, false) }
func (d delegate) NotifyMsg(b []byte)              { d.g.handleNameClaim(b) }
func (delegate) GetBroadcasts(int, int) [][]byte   { return nil }
func (delegate) LocalState(bool) []byte            { return nil }
func (delegate) MergeRemoteState([]byte, bool)     {}

func (d delegate) NotifyMerge(nodes []*memberlist.Node) error {
	d.g.deferCallbacksOnConflict(nodes)
	return nil
}

func (d delegate) NodeMeta(int) []byte {
	d.g.mu.Lock()
	defer d.g.mu.Unlock()
	return d.g.encodedMeta
}
