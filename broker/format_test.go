package broker_test

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// fixtureRetention is Config.Hold for a broker that opens a fixture. Retention is measured with the
// wall clock across restarts, so the default would discard a fixture's state a day after it was written.
const fixtureRetention = 100 * 365 * 24 * time.Hour

// copyFixture copies a data directory to a temporary directory, and returns its path.
func copyFixture(t *testing.T, fixture fs.FS) string {
	t.Helper()
	directory := t.TempDir()
	must.Succeed(t, os.CopyFS(directory, fixture))
	return directory
}

// startAndRestart starts a broker, closes it and starts it again, so that a test also covers what
// the broker writes when it first opens an older directory.
func startAndRestart(t *testing.T, configure func(*broker.Config)) *broker.Broker {
	t.Helper()
	must.Succeed(t, brokertest.Start(t, configure).Close())
	return brokertest.Start(t, configure)
}

// expectSnapshot checks that the current state of eventType has exactly the expected values of "n", in ascending order.
func expectSnapshot(t *testing.T, c *client.Client, eventType string, expected ...int64) {
	t.Helper()
	var actual []int64
	for d, err := range brokertest.Subscribe(t, c, client.Query{Pattern: eventType, Snapshot: true}).All() {
		must.Succeed(t, err)
		if d.Kind == client.KindSnapshotEnd {
			break
		}
		if d.Kind == client.KindEvent {
			actual = append(actual, d.Event().Get("n").Int())
		}
	}
	slices.Sort(actual)
	if !slices.Equal(actual, expected) {
		t.Errorf("snapshot of %s has n = %v, expected %v", eventType, actual, expected)
	}
}

// The broker that wrote testdata/format1 had no peers. It had the durable subscription "desk", and
// then three reports with n from 1 to 3, of which the first and the last have the same key.
func TestFormat1DataDirectoryOpens(t *testing.T) {
	directory := copyFixture(t, os.DirFS("testdata/format1"))
	c := brokertest.DialClient(t, startAndRestart(t, func(c *broker.Config) { c.Data, c.Hold = directory, fixtureRetention }))
	expectEvents(t, brokertest.Subscribe(t, c, client.Query{Pattern: "report", Durable: "desk"}), 1, 2, 3)
	expectSnapshot(t, c, "report", 2, 3)
}

// startFormat2Broker starts the broker called name on a copy of its format 2 fixture. The fixture
// stores the addresses that its one peer had, and the broker must dial neither of them:
//
//   - Route replaces the gRPC address with that of peerProxy.
//   - Gossip never joins its own address, so the broker advertises storedPeerGossip as its own.
//     It has no seed either, so it gossips with no one, and no other broker learns that address.
func startFormat2Broker(t *testing.T, name, storedPeerGossip string, peerProxy *netsim.Proxy) *broker.Broker {
	t.Helper()
	archive, err := zip.OpenReader(fmt.Sprintf("testdata/format2_%s.zip", name))
	must.Succeed(t, err)
	defer func() { _ = archive.Close() }()
	directory := copyFixture(t, archive)
	if marker := must.Get(os.ReadFile(filepath.Join(directory, "FORMAT"))); !bytes.Contains(marker, []byte("format 2\n")) {
		t.Fatalf("FORMAT of %s = %q, expected format 2", name, marker)
	}
	return startAndRestart(t, func(c *broker.Config) {
		c.Name, c.Data, c.Hold = name, directory, fixtureRetention
		c.Route = func(string, string) string { return peerProxy.Addr() }
		c.AdvertiseGossip = storedPeerGossip
	})
}

// resumingStream sets the resume field of a subscription's first request, which the SDK does only when it reconnects.
type resumingStream struct {
	grpc.ClientStream
	subscriptionID string
}

func (s resumingStream) SendMsg(message any) error {
	if request, ok := message.(*pb.SubscribePackedRequest); ok && request.GetSubscribe() != nil {
		request.Resume = s.subscriptionID
	}
	return s.ClientStream.SendMsg(message)
}

// resumeSubscription resumes the non-durable subscription at b that has subscriptionID.
func resumeSubscription(t *testing.T, b *broker.Broker, subscriptionID string, query client.Query) *client.Subscription {
	t.Helper()
	intercept := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, streamer grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := streamer(ctx, desc, conn, method, options...)
		return resumingStream{stream, subscriptionID}, err
	}
	conn, err := grpc.NewClient("passthrough:///"+b.Addr(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithStreamInterceptor(intercept))
	must.Succeed(t, err)
	c := client.New(conn)
	t.Cleanup(func() { _, _ = c.Close(), conn.Close() })
	return brokertest.Subscribe(t, c, query)
}

// testdata/write_format2.sh wrote the fixtures by running two brokers of the first release with
// format 2 on loopback: "hq", which then shut down cleanly, and "edge", which was killed. The script
// lists every event. The fixtures are zip files because a blob file has at least 1 MiB.
func TestFormat2DataDirectoriesOpen(t *testing.T) {
	const storedHQGossip, storedEdgeGossip = "127.0.0.1:27941", "127.0.0.1:27942"
	hqProxy, edgeProxy := must.Get(netsim.Listen("", nil, nil)), must.Get(netsim.Listen("", nil, nil))
	t.Cleanup(hqProxy.Close)
	t.Cleanup(edgeProxy.Close)
	hq := startFormat2Broker(t, "hq", storedEdgeGossip, edgeProxy)
	edge := startFormat2Broker(t, "edge", storedHQGossip, hqProxy)
	hqProxy.SetTarget(hq.Addr())
	edgeProxy.SetTarget(edge.Addr())
	hqClient, edgeClient := brokertest.DialClient(t, hq), brokertest.DialClient(t, edge)

	// expectBacklog checks that the durable subscription has exactly the expected events. It
	// publishes a marker with n = -1 at the lowest priority, which must be the next delivery.
	expectBacklog := func(t *testing.T, c *client.Client, query client.Query, markerType string, expected ...int) {
		t.Helper()
		subscription := brokertest.Subscribe(t, c, query)
		expectEvents(t, subscription, expected...)
		must.Succeed(t, hqClient.Publish(t.Context(), newNumberedEvent(markerType, -1)))
		expectEvents(t, subscription, -1)
	}

	t.Run("blob file", func(t *testing.T) {
		subscriptionID := strings.TrimSpace(string(must.Get(os.ReadFile("testdata/format2_subscription_id.txt"))))
		subscription := resumeSubscription(t, hq, subscriptionID, client.Query{Pattern: "image"})
		expectedPayload := bytes.Repeat([]byte("fieldcast\n"), 50_000)
		for n := range int64(8) {
			d := brokertest.ReadDeliveries(t, subscription, 1)[0]
			if d.Kind != client.KindEvent {
				t.Fatalf("delivery = %+v, expected image %d", d, n)
			}
			if e := d.Event(); e.Get("n").Int() != n || !bytes.Equal(e.Payload, expectedPayload) {
				t.Fatalf("received image %v with %d payload bytes, expected image %d with its original payload", e.Get("n"), len(e.Payload), n)
			}
		}
	})
	t.Run("partly acknowledged backlog at every priority", func(t *testing.T) {
		// Reports 0 to 2 were acknowledged. The others have priority n%4, and the highest is delivered first.
		expectBacklog(t, hqClient, client.Query{Pattern: "report", Durable: "reports"}, "report", 3, 7, 11, 6, 10, 5, 9, 4, 8)
	})
	t.Run("latest subscription", func(t *testing.T) {
		// Only the last event of each key is queued: those with n = 2 and n = 1, and the deletion of c.
		subscription := brokertest.Subscribe(t, hqClient, client.Query{Pattern: "track", Durable: "tracks", Latest: true})
		expectEvents(t, subscription, 2, 1)
		if e := brokertest.ReadDeliveries(t, subscription, 1)[0].Event(); e == nil || e.Key != "c" || !e.Delete {
			t.Errorf("third event = %+v, expected the deletion of key c", e)
		}
	})
	t.Run("current state with a tombstone", func(t *testing.T) {
		expectSnapshot(t, hqClient, "track", 1, 2)
		// Only its tombstone keeps this older observation of key c out of the current state.
		stale := newNumberedEvent("track", 4)
		stale.Header = event.Header{Key: "c", Time: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)}
		must.Succeed(t, hqClient.Publish(t.Context(), stale))
		expectSnapshot(t, hqClient, "track", 1, 2)
		stale.Key = "d" // has no tombstone
		must.Succeed(t, hqClient.Publish(t.Context(), stale))
		expectSnapshot(t, hqClient, "track", 1, 2, 4)
	})
	t.Run("backlog for a peer that was down", func(t *testing.T) {
		// Event 0 is in edge's directory, and the others are in hq's.
		expected := make([]int, 20)
		for n := range expected {
			expected[n] = n
		}
		expectBacklog(t, edgeClient, client.Query{Pattern: "outbound.*", Durable: "inbound"}, "outbound.new", expected...)
	})
}
