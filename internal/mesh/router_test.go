package mesh

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh/xortree"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

func newRouter(name string) *Router {
	return NewRouter(Config{Name: name, Site: "local", Timers: WiredTimers, DomainSize: xortree.ScaleByFanout})
}

func newEventsPacket(rowIndexes ...uint32) link.Packet {
	return link.Packet{RowIndexes: rowIndexes, Envelope: &peerpb.Envelope{Body: &peerpb.Envelope_Events{Events: new(peerpb.Events)}}}
}

// deliverAll forwards the packets of sender through a router for each broker, and returns the packets that reach their destinations.
func deliverAll(sender *Router) (delivered []Send) {
	for _, send := range sender.TakeSends(nil) {
		receiver := newRouter(send.Neighbor)
		if receiver.Forward(send.Packet) {
			delivered = append(delivered, send)
		}
		delivered = append(delivered, deliverAll(receiver)...)
	}
	return delivered
}

func TestRelayForwardsAPacketWithoutReceivingIt(t *testing.T) {
	r := newRouter("a")
	r.SendTo("relay", &peerpb.Destination{Broker: "b", PreviousSequence: 7}, newEventsPacket(0))
	delivered := deliverAll(r)
	if len(delivered) != 1 || delivered[0].Neighbor != "b" {
		t.Fatalf("delivered %v, expected one packet to b", delivered)
	}
	p := delivered[0].Packet
	if p.GetOrigin() != "a" || !p.GetRelayedPath() || !slices.Equal(p.GetVia(), []string{"relay"}) || p.Route[0].GetPreviousSequence() != 7 {
		t.Errorf("envelope = %v, expected origin a, a relayed path via relay, and previous sequence 7", p.Envelope)
	}
}

func TestTreeDeliversToEachMemberOnceWithFewerCopiesFromTheOrigin(t *testing.T) {
	r, packet, expected := newRouter("a"), newEventsPacket(), map[string][]uint32{}
	var members []TreeMember
	for i := range uint32(30) {
		name := fmt.Sprint("peer", i)
		packet.RowIndexes, expected[name] = append(packet.RowIndexes, i), []uint32{i}
		members = append(members, TreeMember{r.AddPath(name), &peerpb.Destination{Broker: name}, expected[name]})
	}
	r.SendTree(packet, members)
	if len(r.sends) >= len(members)/2 {
		t.Errorf("the origin sent %d packets, expected fewer than %d", len(r.sends), len(members)/2)
	}
	actual := map[string][]uint32{}
	for _, send := range deliverAll(r) {
		actual[send.Neighbor] = append(actual[send.Neighbor], SelectRows(send.Packet.RowIndexes, send.Packet.Route[0])...)
	}
	if !maps.EqualFunc(actual, expected, slices.Equal) {
		t.Errorf("rows by member = %v, expected %v", actual, expected)
	}
}

func TestForwardIgnoresAMisaddressedPacket(t *testing.T) {
	for name, envelope := range map[string]*peerpb.Envelope{
		"another broker": {Origin: "a", Route: []*peerpb.Destination{{Broker: "x"}, {Broker: "c"}}},
		"own packet":     {Origin: "b", Route: []*peerpb.Destination{{Broker: "b"}, {Broker: "c"}}},
		"no origin":      {Route: []*peerpb.Destination{{Broker: "b"}, {Broker: "c"}}},
		"no route":       {Origin: "a"},
	} {
		if r := newRouter("b"); r.Forward(link.Packet{Envelope: envelope}) || len(r.TakeSends(nil)) != 0 {
			t.Errorf("%s: the packet was accepted or forwarded", name)
		}
	}
}

func TestTreeSavesCopies(t *testing.T) {
	for _, test := range []struct {
		sites    []string
		expected bool
	}{
		{[]string{"", "", ""}, false}, {make([]string, xortree.Fanout+1), true},
		{[]string{"local", "local"}, false}, {[]string{"north", "south"}, false}, {[]string{"north", "", "north"}, true},
	} {
		var peers []*Path
		for _, site := range test.sites {
			peers = append(peers, &Path{site: site})
		}
		if actual := newRouter("a").TreeSavesCopies(peers); actual != test.expected {
			t.Errorf("sites %q: TreeSavesCopies = %t, expected %t", test.sites, actual, test.expected)
		}
	}
}

func TestChooseRelaysRotatesThroughDirectPeersThatAgreeToRelay(t *testing.T) {
	r := newRouter("a")
	target := r.AddPath("target")
	r.AddPath("down")
	r.AddPath("relayed").MarkUp("1")
	for _, name := range []string{"declines", "1", "2", "3", "4"} {
		peer := r.AddPath(name)
		peer.MarkUp(name)
		peer.Configure("", name == "declines")
	}
	for attempt, expected := range []string{"123", "412", "341"} {
		actual := ""
		for _, relay := range r.ChooseRelays(target, attempt) {
			actual += relay.Name()
		}
		if actual != expected {
			t.Errorf("attempt %d: relays = %q, expected %q", attempt, actual, expected)
		}
	}
}
