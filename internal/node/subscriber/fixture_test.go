package subscriber_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/interest"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/test/testutil/nodetest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	owner        = "alice"
	readyTimeout = 10 * time.Second
	requestID    = 42
)

var errDiskFull = errors.New("disk full")

// fixture is a registry, with the effects that the test has not consumed yet.
type fixture struct {
	*nodetest.KeyState
	t        *testing.T
	registry *subscriber.Registry
	readable []*subscriber.Reader
	replies  []subscriber.Reply
}

// client is a reader, with the token from its Ready.
type client struct {
	*subscriber.Reader
	token string
}

func newFixture(t *testing.T) *fixture { return openFixture(t, nodetest.New(), false) }

func openFixture(t *testing.T, base *nodetest.Fixture, isJoining bool) *fixture {
	f := &fixture{KeyState: base.OpenKeyState(1 << 20), t: t}
	f.registry = subscriber.NewRegistry(f.Now, subscriber.Config{
		BrokerName: nodetest.BrokerName, ReadyTimeout: readyTimeout, IsJoining: isJoining,
		Journal: f.Journal, Sequences: f.Sequences, Pool: f.Pool, Interest: f.Interest, View: f.View, Schemas: f.Schemas, Random: f.Random,
	})
	must.Succeed(t, f.registry.Load(f.Now, f.Disk))
	return f
}

// newOptions returns the options of a resumable subscription to nodetest.EventType.
func newOptions(request *pb.SubscribeRequest) subscriber.Options {
	return subscriber.Options{
		Request: request, Owner: owner, IsResumable: true,
		Pattern: must.Get(match.ParsePattern(nodetest.EventType)), Filter: nodetest.CompileFilter(request.GetFilter()),
	}
}

func (f *fixture) attach(options subscriber.Options, token string, cursor []uint64) *client {
	f.t.Helper()
	reader, err := f.registry.Subscribe(f.Now, options, token, cursor)
	must.Succeed(f.t, err)
	return &client{Reader: reader}
}

// subscribe returns a client that has read the Ready of a new subscription.
func (f *fixture) subscribe(options subscriber.Options) *client {
	f.t.Helper()
	c := f.attach(options, "", nil)
	f.confirmAll()
	f.completeWrite(nil)
	f.assertRead(c, "ready")
	return c
}

// confirmAll applies each peer's confirmation of the Changes that are due to it.
func (f *fixture) confirmAll() {
	for _, peer := range f.Interest.Peers() {
		for _, changes := range nodetest.TakeControls(f.Fixture, peer, (*peerpb.Control).GetChanges) {
			f.registry.HandleConfirm(f.Now, peer, &peerpb.Confirm{Version: changes.GetVersion()})
		}
	}
}

func (f *fixture) completeWrite(err error) {
	f.takeEffects()
	f.CompleteWrite(err)
	f.registry.HandleWriteResult()
	f.takeEffects()
}

func (f *fixture) advanceTime(duration time.Duration) {
	f.Now += duration
	f.registry.Tick(f.Now)
	f.registry.CheckFilters(f.Now)
}

func (f *fixture) publish(events ...event.Event) {
	nodetest.Publish(f.KeyState, f.registry.Index(), func(txn *dispatch.Transaction, hits subscriber.Hits) {
		f.registry.Deliver(txn, hits, subscriber.LocalInterestVersion)
	}, events...)
}

// receive delivers events that peer has matched against interestVersion.
func (f *fixture) receive(peer *interest.Peer, interestVersion uint64, events ...event.Event) {
	packet := nodetest.NewEventsPacket(peer, 100, interestVersion, events...)
	matches := dispatch.NewMatcher(f.Dispatcher, f.registry.Index()).MatchPacket(packet, 0)
	txn := f.Dispatcher.BeginReceive(f.Now, packet, &matches.MatchedBatch)
	f.registry.Deliver(txn, matches.LocalHits, interestVersion)
	txn.Commit()
}

func (f *fixture) takeEffects() {
	f.readable, f.replies = f.registry.TakeEffects(f.readable, f.replies)
}

// read describes a client's next items. Like a real stream it reads only after a wakeup, so a lost wakeup gives no items.
// The suffix ? marks a possible duplicate, and + a key that enters the subscription.
func (f *fixture) read(c *client) (string, error) {
	f.takeEffects()
	if !slices.Contains(f.readable, c.Reader) {
		return "", nil
	}
	f.readable = slices.DeleteFunc(f.readable, func(reader *subscriber.Reader) bool { return reader == c.Reader })
	items, err := c.Read(f.Now, 1<<20, nil)
	var texts []string
	for _, item := range items {
		if item.GetReady() != nil {
			c.token = item.GetReady().GetId()
		}
		texts = append(texts, formatItem(item)...)
	}
	return strings.Join(texts, " "), err
}

func formatItem(item subscriber.Item) []string {
	switch kind := item.GetKind().(type) {
	case *pb.Item_Ready:
		text := "ready"
		if kind.Ready.GetResumed() {
			text = "resumed"
		}
		for _, name := range kind.Ready.GetUnconfirmed() {
			text += " unconfirmed(" + name + ")"
		}
		return []string{text}
	case *pb.Item_Gap:
		return []string{fmt.Sprintf("gap(%s %d)", kind.Gap.GetReason(), kind.Gap.GetLost())}
	case *pb.Item_Left:
		return []string{fmt.Sprintf("left(%s %s)", kind.Left.GetKey(), kind.Left.GetReason())}
	case *pb.Item_Notice:
		return []string{"notice(" + kind.Notice.GetBroker() + ")"}
	case *pb.Item_SnapshotEnd:
		return []string{"end"}
	}
	texts := nodetest.FormatRows(item.Rows, item.RowIndexes)
	for i := range texts {
		if item.GetRun().GetPossibleDuplicate() {
			texts[i] += "?"
		}
		if item.GetRun().GetEntered() {
			texts[i] += "+"
		}
	}
	return texts
}

func (f *fixture) assertRead(c *client, expected string) {
	f.t.Helper()
	actual, err := f.read(c)
	must.Succeed(f.t, err)
	nodetest.AssertEqual(f.t, "items", actual, expected)
}

func (f *fixture) assertClosed(c *client, expected error) {
	f.t.Helper()
	_, err := f.read(c)
	f.assertError(err, expected)
}

func (f *fixture) assertError(actual, expected error) {
	f.t.Helper()
	if !errors.Is(actual, expected) {
		f.t.Errorf("error = %v, expected %v", actual, expected)
	}
}

// assertOneReply checks that the only reply, even after another write and the Ready timeout, is one to requestID with the expected error.
func (f *fixture) assertOneReply(expected error) {
	f.t.Helper()
	f.takeEffects()
	if len(f.replies) != 1 || f.replies[0].RequestID != requestID {
		f.t.Fatalf("replies = %v, expected one to request %d", f.replies, requestID)
	}
	f.assertError(f.replies[0].Err, expected)
	f.advanceTime(readyTimeout)
	f.completeWrite(nil)
	nodetest.AssertEqual(f.t, "reply count", len(f.replies), 1)
}

func (f *fixture) countSubscriptions() int { return len(f.registry.ListSummaries(f.Now)) }
