package security_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var partnerRights = pki.Rights{Publish: []string{"report.*"}, Subscribe: []string{"track.*"}, Filter: `release == "open"`}

// newHiddenThenVisibleEvents returns two events that partnerRights hides, and then a visible one whose
// key is visibleKey. A leaked event would therefore arrive first.
func newHiddenThenVisibleEvents(visibleKey string) []event.Event {
	return []event.Event{newReport("secret.plan", "by type", "open"), newReport("track.air", "by filter", "closed"), newReport("track.air", visibleKey, "open")}
}

// runLocalAndRemote runs test twice with partner connected to b0: with admin at b0, and with admin at its peer.
func runLocalAndRemote(t *testing.T, test func(t *testing.T, admin, partner *client.Client)) {
	t.Parallel()
	for i, location := range []string{"local", "remote"} {
		t.Run(location, func(t *testing.T) {
			t.Parallel()
			c := startSecureCluster(t, i+1)
			test(t, c.dialAdmin(i), c.dialAs(0, "partner", partnerRights))
		})
	}
}

func TestRightsOnPublish(t *testing.T) {
	runLocalAndRemote(t, func(t *testing.T, admin, partner *client.Client) {
		all := brokertest.Subscribe(t, admin, client.Query{Pattern: ">"})
		deletion := newReport("track.air", "deleted", "")
		deletion.Delete = true
		err := partner.Publish(brokertest.NewContext(t), newReport("track.air", "packed", ""), deletion, newReport("report.a", "allowed", ""))
		if refused, ok := errors.AsType[*client.RefusedError](err); !ok || len(refused.Refusals) != 2 || refused.Refusals[0].Code != codes.PermissionDenied {
			t.Errorf("received %v, expected two rejected events", err)
		}
		must.FailWith(t, err, `may not publish "track.air"`)
		plain := must.Get(partner.API().Publish(brokertest.NewContext(t), &pb.PublishRequest{Events: []*pb.Event{{Type: "track.air"}, {Type: "report.a", Key: "allowed"}}}))
		if len(plain.GetRefused()) != 1 || plain.GetRefused()[0].GetIndex() != 0 {
			t.Errorf("plain Publish rejected %v, expected only event 0", plain.GetRefused())
		}
		for _, d := range brokertest.ReadDeliveries(t, all, 2) {
			if d.Event().Key != "allowed" || d.Publisher != "partner" {
				t.Errorf("received key %q from %q, expected allowed from partner", d.Event().Key, d.Publisher)
			}
		}
	})
}

func TestRightsOnLiveEvents(t *testing.T) {
	runLocalAndRemote(t, func(t *testing.T, admin, partner *client.Client) {
		_, err := partner.Subscribe(brokertest.NewContext(t), client.Query{Pattern: "secret.>"})
		must.FailWith(t, err, `may not subscribe to "secret.>"`)
		_, err = partner.Subscribe(brokertest.NewContext(t), client.Query{Pattern: ">", Addresses: []string{"admin"}})
		must.FailWith(t, err, "may not use the address")

		brokertest.Subscribe(t, admin, client.Query{Pattern: ">"}) // an equal subscription with wider rights
		var subscriptions []*client.Subscription
		for _, q := range []client.Query{
			{Pattern: ">"},
			{Pattern: "*.*", Filter: `release == "closed" or has release`, Threshold: 0.01},
			{Pattern: ">", Durable: "kept"},
			{Pattern: ">", Latest: true},
		} {
			subscriptions = append(subscriptions, brokertest.Subscribe(t, partner, q))
		}
		updated := brokertest.Subscribe(t, partner, client.Query{Pattern: ">", Filter: "has nothing"})
		must.Get(updated.Update(brokertest.NewContext(t), "has release", 0))
		plain := must.Get(partner.API().Subscribe(brokertest.NewContext(t), &pb.SubscribeRequest{Pattern: ">"}))
		must.Get(plain.Recv())

		addressed, other := newReport("secret.plan", "addressed", "open"), newReport("track.air", "another's", "open")
		addressed.To, other.To = []string{"partner"}, []string{"admin"}
		publish(t, admin, append([]event.Event{addressed, other}, newHiddenThenVisibleEvents("seen")...)...)
		for _, s := range append(subscriptions, updated) {
			expectDeliveries(t, s, "seen")
		}
		for {
			if deliveries := must.Get(plain.Recv()).GetDeliveries(); len(deliveries) > 0 {
				if key := deliveries[0].GetEvent().GetKey(); key != "seen" {
					t.Errorf("plain Subscribe delivered key %q, expected seen", key)
				}
				return
			}
		}
	})
}

func TestRightsOnSnapshotsAndLeftNotices(t *testing.T) {
	runLocalAndRemote(t, func(t *testing.T, admin, partner *client.Client) {
		events := newHiddenThenVisibleEvents("seen")
		publish(t, admin, events...)
		s := brokertest.Subscribe(t, partner, client.Query{Pattern: ">", Snapshot: true, Transitions: true})
		expectDeliveries(t, s, "seen", "snapshot end")

		events[0].Delete, events[1].Delete = true, true
		publish(t, admin, events[0], events[1], newReport("track.air", "seen", "closed"), newReport("track.air", "last", "open"))
		expectDeliveries(t, s, "left seen", "last")
	})
}

func TestRightsOnNotices(t *testing.T) {
	runLocalAndRemote(t, func(t *testing.T, admin, partner *client.Client) {
		newEvent := func(eventType, release, name, value string) event.Event {
			return event.New(eventType, map[string]event.Value{"release": event.Text(release), name: event.Text(value)})
		}
		publish(t, admin, newEvent("secret.plan", "open", "speed", "codeword"), newEvent("track.air", "closed", "speed", "hidden"))
		q := client.Query{Pattern: ">", Filter: `speed > 5 or release == "open"`}
		s, control := brokertest.Subscribe(t, partner, q), brokertest.Subscribe(t, admin, q)
		// Once admin has received the notice that speed is text, a notice for partner would be queued too.
		hasNotice := false
		for d, err := range control.All() {
			must.Succeed(t, err)
			if d.Kind == client.KindNotice {
				hasNotice = true
				break
			}
		}
		if !hasNotice {
			t.Fatal("admin's subscription ended without a notice")
		}
		publish(t, admin, newReport("track.air", "last", "open"))
		for d, err := range s.All() {
			must.Succeed(t, err)
			if d.Kind == client.KindEvent {
				return
			}
			if text := d.Notice.GetMessage(); strings.Contains(text, "secret") || strings.Contains(text, "codeword") || strings.Contains(text, "hidden") {
				t.Errorf("partner received a notice that reveals a hidden event: %s", text)
			}
		}
		t.Fatal("partner's subscription ended before the last event")
	})
}

func TestRightsOnTypes(t *testing.T) {
	runLocalAndRemote(t, func(t *testing.T, admin, partner *client.Client) {
		publish(t, admin, newHiddenThenVisibleEvents("seen")...)
		hasTypes := func(c *client.Client, expected ...string) func() bool {
			return func() bool {
				var actual []string
				for _, info := range must.Get(c.API().Types(brokertest.NewContext(t), &pb.TypesRequest{})).GetTypes() {
					actual = append(actual, info.GetType())
				}
				return slices.Equal(actual, expected)
			}
		}
		must.WaitUntil(t, "Types returns both types to admin", hasTypes(admin, "secret.plan", "track.air"))
		must.WaitUntil(t, "Types returns only track.air to partner", hasTypes(partner, "track.air"))
	})
}

func TestRightsOnManagement(t *testing.T) {
	t.Parallel()
	c := startSecureCluster(t, 2)
	ctx, admin, partner := brokertest.NewContext(t), c.dialAdmin(0), c.dialAs(0, "partner", partnerRights)
	_, err := partner.API().Stats(ctx, &pb.StatsRequest{})
	must.FailWith(t, err, "may not read statistics")
	must.Get(c.dialAs(0, "watch", pki.Rights{Role: pki.RoleMonitor}).API().Stats(ctx, &pb.StatsRequest{}))
	_, err = partner.API().Forget(ctx, &pb.ForgetRequest{Name: "b1"})
	must.FailWith(t, err, "may not forget")
	for _, m := range must.Get(partner.API().Members(ctx, &pb.MembersRequest{})).GetMembers() {
		if m.GetBacklog() != nil || m.GetLink() != nil {
			t.Errorf("Members reveals the backlog or link statistics of %s to partner", m.GetName())
		}
	}

	adminSubscription := brokertest.Subscribe(t, admin, client.Query{Pattern: ">", Durable: "audit"})
	publish(t, admin, newHiddenThenVisibleEvents("earlier")...)
	if listed := must.Get(partner.API().Subscriptions(ctx, &pb.SubscriptionsRequest{})).GetSubscriptions(); len(listed) != 0 {
		t.Errorf("Subscriptions returns %v to partner, expected none", listed)
	}
	_, updateErr := partner.API().Update(ctx, &pb.UpdateRequest{Id: adminSubscription.Ready().GetId()})
	_, acknowledgeErr := partner.API().Acknowledge(ctx, &pb.AcknowledgeRequest{Id: adminSubscription.Ready().GetId(), Cursor: &pb.Cursor{Positions: []uint64{1}}})
	_, deleteErr := partner.API().DeleteDurable(ctx, &pb.DeleteDurableRequest{Name: "admin/audit"})
	for _, err := range []error{updateErr, acknowledgeErr, deleteErr} {
		if !errors.Is(err, client.ErrNotFound) {
			t.Errorf("call on another identity's subscription: error = %v, expected ErrNotFound", err)
		}
	}
	partnerSubscription := brokertest.Subscribe(t, partner, client.Query{Pattern: ">", Durable: "audit"})
	publish(t, admin, newReport("track.air", "later", "open"))
	expectDeliveries(t, partnerSubscription, "later")
	expectDeliveries(t, adminSubscription, "by type", "by filter", "earlier", "later")
}

func TestReducedRightsApplyToOpenStreamsAndBacklogs(t *testing.T) {
	t.Parallel()
	c := startSecureCluster(t, 1)
	admin, bundle := c.dialAdmin(0), client.WithCerts(c.ca.IssueClient("partner", pki.Rights{Subscribe: []string{">"}}))
	partner, durable := brokertest.DialClient(t, c.brokers[0], bundle), client.Query{Pattern: ">", Durable: "kept"}
	must.Succeed(t, brokertest.Subscribe(t, partner, durable).Close())
	open := brokertest.Subscribe(t, partner, client.Query{Pattern: "quiet"})
	publish(t, admin, newHiddenThenVisibleEvents("collected")...)

	c.setRights(0, `identities: {partner: {subscribe: ["track.*"], filter: release == "open"}}`)
	must.FailWith(t, readUntilError(open), "have changed")
	resumed := brokertest.Subscribe(t, brokertest.DialClient(t, c.brokers[0], bundle), durable)
	publish(t, admin, newHiddenThenVisibleEvents("new")...)
	expectDeliveries(t, resumed, "collected", "new")
}
