package tak

import (
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// disconnectDevice closes d, and waits until exactly one mailbox is idle.
func disconnectDevice(d *testDevice, g *Gateway) idleMailboxes {
	_ = d.Close()
	idle := idleMailboxes{}
	must.WaitUntil(d.t, "the mailbox is idle", func() bool {
		return idle.deleteExpired(d.t.Context(), g.adminClient.API(), time.Now()) == nil && len(idle) == 1
	})
	return idle
}

func TestAddressedMessages(t *testing.T) {
	local, remote := startTwoGateways(t)
	nextEvent := subscribe(t, remote.broker, client.Query{Pattern: "cot.b.>"})
	sender, ann, bob := dial(t, local), dial(t, remote), dial(t, remote)
	reportPosition := func(d *testDevice, uid, callsign string, others ...*testDevice) {
		d.sendMessages(newPositionReport(uid, callsign))
		for _, other := range append(others, sender) {
			other.expectUIDs(uid)
		}
	}
	reportPosition(ann, "A", "ann", bob)
	reportPosition(bob, "B", "bob", ann)
	marker := newAddressedMessage("marker", `uid="A"`)
	marker.eventType = "b-m-p-s-m"
	sender.sendMessages(newAddressedMessage("by uid", `uid="A"`), newAddressedMessage("by callsign", `callsign="ann"`), newAddressedMessage("by both", `uid="A"/><dest callsign="ann"`), marker)
	ann.expectUIDs("by uid", "by callsign", "by both", "marker")

	reportPosition(ann, "A", "anna", bob)
	reportPosition(bob, "B", "ann", ann)
	sender.sendMessages(newAddressedMessage("new name", `callsign="anna"`), newAddressedMessage("old name", `callsign="ann"`))
	ann.expectUIDs("new name")
	bob.expectUIDs("old name")

	disconnectDevice(ann, remote)
	sender.sendMessages(newAddressedMessage("retained by uid", `uid="A"`), newAddressedMessage("retained by callsign", `callsign="anna"`))
	sender.expectNoOtherMessages(bob)
	for _, retained := range [][]string{{"retained by uid", "retained by callsign"}, nil} {
		ann = dial(t, remote)
		ann.expectUIDs("A", "B")
		reportPosition(ann, "A", fmt.Sprint("renamed while offline ", len(retained)), bob)
		last := fmt.Sprint("last", len(retained))
		sender.sendMessages(newAddressedMessage(last, fmt.Sprintf(`callsign="renamed while offline %d"`, len(retained))))
		ann.expectUIDs(append(retained, last)...)
		disconnectDevice(ann, remote)
	}
	sender.sendMessages(testEvent{uid: "public", eventType: "b-t-f"})
	bob.expectUIDs("public")
	if actual := nextEvent().Key; actual != "public" {
		t.Errorf("an unaddressed subscription received key %q, expected \"public\"", actual)
	}
}

func TestUnacknowledgedMessageStaysInMailbox(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the gateway checks TCP acknowledgements only on Linux")
	}
	g := startGateway(t, brokertest.Start(t), Config{})
	sender, stalled := dial(t, g), dial(t, g)
	stalled.sendMessages(newPositionReport("A", "ann"))
	sender.expectUIDs("A")
	must.Get(0, stalled.Conn.(*net.TCPConn).SetReadBuffer(4096))
	for i := range 3 { // enough to fill its TCP receive window, but not to block a write
		sender.sendMessages(testEvent{uid: fmt.Sprint(i), eventType: "t-k", detail: strings.Repeat("x", 30000)})
	}
	observer := dial(t, g)
	sender.sendMessages(testEvent{uid: "filled"})
	for observer.nextMessage().UID != "filled" {
		continue
	}
	feed := g.getOrStartFeed(nil)
	must.WaitUntil(t, "the queues are empty, because an addressed message would overtake queued frames", func() bool {
		feed.mu.Lock()
		defer feed.mu.Unlock()
		return !slices.ContainsFunc(feed.devices, func(d *device) bool {
			d.writer.mu.Lock()
			defer d.writer.mu.Unlock()
			return d.writer.backlogBytes > 0
		})
	})
	sender.sendMessages(newAddressedMessage("addressed", `uid="A"`))
	sender.expectNoOtherMessages(observer)
	reconnected := dial(t, g)
	reconnected.sendMessages(newPositionReport("A", "ann"))
	reconnected.expectUIDs("A", "filled", "addressed")
}

func TestIdleMailboxesAreDeleted(t *testing.T) {
	g := startGateway(t, brokertest.Start(t), Config{})
	connected, disconnected := dial(t, g), dial(t, g)
	connected.sendMessages(newPositionReport("connected", "s"))
	disconnected.sendMessages(newPositionReport("disconnected", "l"))
	connected.expectUIDs("disconnected")
	disconnected.expectUIDs("connected")
	must.Get(0, disconnectDevice(disconnected, g).deleteExpired(t.Context(), g.adminClient.API(), time.Now().Add(mailboxRetention)))
	var names string
	for _, s := range must.Get(g.adminClient.API().Subscriptions(t.Context(), &pb.SubscriptionsRequest{})).Subscriptions {
		names += s.Durable
	}
	if names != "tak:connected" {
		t.Fatalf("mailboxes = %q, expected \"tak:connected\"", names)
	}
}
