package gossip

import (
	"encoding/binary"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/memberlist"
)

// membershipDigest is a checksum of the live members and their metadata, sent in each probe
// acknowledgement. A broadcast occasionally misses a member. Comparing checksums detects that within
// a few probes, whereas memberlist's next full state exchange (push/pull) may be minutes away.
type membershipDigest struct {
	nodeHashes     map[string]uint32 // by memberlist node name
	checksum       uint32            // XOR of nodeHashes
	nextRepairTime time.Time         // before this, a mismatch may be due to a broadcast that is still in flight
	repairBackoff  time.Duration     // doubles while repairs cause no local change
}

// updateNode replaces the hash of n, or removes it if alive is false, and resets the repair backoff.
func (d *membershipDigest) updateNode(n *memberlist.Node, alive bool, initialBackoff time.Duration) {
	d.checksum ^= d.nodeHashes[n.Name]
	delete(d.nodeHashes, n.Name)
	if alive {
		d.nodeHashes[n.Name] = uint32(xxhash.Sum64(append([]byte(n.Name), n.Meta...)))
		d.checksum ^= d.nodeHashes[n.Name]
	}
	d.nextRepairTime, d.repairBackoff = time.Now().Add(initialBackoff), initialBackoff
}

func (d delegate) AckPayload() []byte {
	d.g.mu.Lock()
	defer d.g.mu.Unlock()
	return binary.LittleEndian.AppendUint32(nil, d.g.digest.checksum)
}

// NotifyPingComplete requests a repair if checksum, the AckPayload of n, differs from the local one.
func (d delegate) NotifyPingComplete(n *memberlist.Node, _ time.Duration, checksum []byte) {
	d.g.mu.Lock()
	defer d.g.mu.Unlock()
	local := &d.g.digest
	if len(checksum) != 4 || binary.LittleEndian.Uint32(checksum) == local.checksum || time.Now().Before(local.nextRepairTime) {
		return
	}
	local.repairBackoff = min(2*local.repairBackoff, d.g.listConfig.PushPullInterval)
	local.nextRepairTime = time.Now().Add(local.repairBackoff)
	select {
	case d.g.repairAddresses <- n.Address():
	default:
	}
}

// runRepairLoop exchanges full state with each member whose checksum differs from the local one.
func (g *Gossip) runRepairLoop() {
	for {
		select {
		case address := <-g.repairAddresses:
			_, _ = g.list.Join([]string{address}) // on failure, a later probe triggers a retry
		case <-g.ctx.Done():
			return
		}
	}
}
