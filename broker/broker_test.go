package broker_test

import (
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/examples"
	"github.com/fieldcast/fieldcast/gossip"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func expectCode(t testing.TB, err error, expected codes.Code) {
	t.Helper()
	if status.Code(err) != expected {
		t.Errorf("error = %v, expected code %v", err, expected)
	}
}

func newNumberedEvent(eventType string, n int) event.Event {
	return event.New(eventType, map[string]event.Value{"n": event.Integer(int64(n))})
}

// expectEvents reads the next deliveries, which must be events whose attribute "n" has the expected values, in order.
func expectEvents(t testing.TB, s *client.Subscription, expected ...int) {
	t.Helper()
	for i, d := range brokertest.ReadDeliveries(t, s, len(expected)) {
		if d.Kind != client.KindEvent || int(d.Event().Get("n").Int()) != expected[i] {
			t.Fatalf("received %+v (gap %v), expected event %d", d.Event(), d.Gap, expected[i])
		}
	}
}

func TestThreeBrokersDeliverMatchingEvents(t *testing.T) {
	brokers := brokertest.StartCluster(t, 3)
	low := brokertest.Subscribe(t, brokertest.DialClient(t, brokers[1]), client.Query{Pattern: "test.*", Filter: "n <= 1 ~10"})
	high := brokertest.Subscribe(t, brokertest.DialClient(t, brokers[2]), client.Query{Pattern: ">", Filter: "n > 4"})
	c := brokertest.DialClient(t, brokers[0])
	must.Succeed(t, c.Publish(t.Context(), newNumberedEvent("test.a", 5), newNumberedEvent("other", 0), newNumberedEvent("test.a", 2), newNumberedEvent("other", 6)))
	if d := brokertest.ReadDeliveries(t, low, 1)[0]; d.Event().Get("n").Int() != 2 || d.Score != 0.9 || d.Origin != "b0" {
		t.Errorf("delivery = %+v, expected event 2 from b0 with score 0.9", d)
	}
	expectEvents(t, high, 5, 6)
}

func TestInvalidConfigurationsAreRejected(t *testing.T) {
	lockedDirectory := t.TempDir()
	existing := brokertest.Start(t, func(c *broker.Config) { c.Data = lockedDirectory })
	dataDirectory := t.TempDir() // each failed Start must leave it unlocked for the next
	for expected, modify := range map[string]func(*broker.Config){
		"--listen :0 is not loopback":        func(c *broker.Config) { c.Listen = ":0" },
		"--gossip 0.0.0.0:0 is not loopback": func(c *broker.Config) { c.Gossip = "0.0.0.0:0" },
		"not a usable HOST:PORT":             func(c *broker.Config) { c.Listen = "7420" },
		"no peer can dial":                   func(c *broker.Config) { c.Advertise = "0.0.0.0" },
		"give a port":                        func(c *broker.Config) { c.Advertise = "127.0.0.1:99999" },
		"no slash":                           func(c *broker.Config) { c.Name = "../up" },
		"negative":                           func(c *broker.Config) { c.Hold = -1 },
		"make it positive":                   func(c *broker.Config) { c.Limits.Subscriptions = -1 },
		"make it at most":                    func(c *broker.Config) { c.Limits.Event.Bytes = 1 << 30 },
		"types.yaml":                         func(c *broker.Config) { c.Catalog, c.CatalogName = []byte("nonsense: 1"), "types.yaml" },
		"another address with --listen":      func(c *broker.Config) { c.Listen = existing.Addr() },
		"in use":                             func(c *broker.Config) { c.Gossip = existing.GossipAddr() },
		"another broker":                     func(c *broker.Config) { c.Data = lockedDirectory },
	} {
		config := broker.Config{Name: "b", Listen: "127.0.0.1:0", Gossip: "127.0.0.1:0", Data: dataDirectory}
		modify(&config)
		b, err := broker.Start(config)
		if err == nil {
			must.Succeed(t, b.Close())
		}
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Start error = %v, expected one that contains %q", err, expected)
		}
	}
}

func TestBrokerWithDuplicateNameStops(t *testing.T) {
	first := brokertest.Start(t)
	second := brokertest.Start(t, func(c *broker.Config) { c.Join = []string{first.GossipAddr()} })
	must.WaitUntil(t, "the second broker stops", func() bool { return errors.Is(second.Err(), gossip.ErrNameTaken) })
	<-second.Done()
	must.Succeed(t, brokertest.DialClient(t, first).Publish(t.Context(), newNumberedEvent("a", 0)))
}

func TestIdleConnectionDoesNotBlockClose(t *testing.T) {
	b := brokertest.Start(t)
	conn, err := net.Dial("tcp", b.Addr())
	must.Succeed(t, err)
	defer func() { _ = conn.Close() }()
	_, err = conn.Read(make([]byte, 1)) // the server's HTTP/2 preface
	must.Succeed(t, err)
	go func() { _ = b.Close() }()
	select {
	case <-b.Done():
	case <-time.After(brokertest.Timeout / 2):
		t.Fatal("Close is blocked by a connection that has not completed its handshake")
	}
}

func TestTypesMergesCatalogWithObservedTypes(t *testing.T) {
	brokers := brokertest.StartCluster(t, 3, func(_ int, c *broker.Config) { c.Catalog = examples.Catalog })
	for i, v := range []event.Value{event.Integer(1), event.Text("one")} {
		e := event.New("track.air", map[string]event.Value{"extra": v})
		must.Succeed(t, brokertest.DialClient(t, brokers[i]).Publish(t.Context(), e, newNumberedEvent("track.new", 0), newNumberedEvent("other", 0)))
	}
	must.Succeed(t, brokers[2].Close())
	api := brokertest.DialClient(t, brokers[0]).API()
	var response *pb.TypesResponse
	must.WaitUntil(t, "only the stopped broker is unreached", func() bool {
		response, _ = api.Types(t.Context(), &pb.TypesRequest{Pattern: "track.*"})
		return slices.Equal(response.GetUnreached(), []string{"b2"})
	})
	byName := map[string]*pb.TypeInfo{}
	for _, info := range response.Types {
		byName[info.Type] = info
	}
	air := byName["track.air"]
	if extra := air.Attributes[len(air.Attributes)-1]; !air.InCatalog || !slices.Equal(air.Brokers, []string{"b0", "b1"}) ||
		air.Attributes[0].CatalogKind != "text" || !slices.Equal(extra.Kinds, []string{"integer", "text"}) {
		t.Errorf("track.air = %v, expected the catalog entry merged with the attributes observed at b0 and b1", air)
	}
	if byName["track.new"] == nil || byName["track.sea"] == nil || byName["other"] != nil {
		t.Errorf("Types(track.*) = %v, expected track.new and track.sea but not other", response)
	}
	if only, err := api.Types(t.Context(), &pb.TypesRequest{Pattern: "track.new", CatalogOnly: true}); err != nil || len(only.Types)+len(only.Unreached) > 0 {
		t.Errorf("Types with CatalogOnly = %v, %v; expected an empty response", only, err)
	}
}

func TestCatalogSuppliesDefaultsForEventsAndFilters(t *testing.T) {
	c := brokertest.NewLocalClient(t, brokertest.Start(t, func(c *broker.Config) { c.Catalog = examples.Catalog }))
	s := brokertest.Subscribe(t, c, client.Query{Pattern: "track.air", Filter: "altitude <= 3000 ~"})
	must.Succeed(t, c.Publish(t.Context(), event.New("track.air", map[string]event.Value{"icao24": event.Text("4b1805"), "altitude": event.Number(3100)})))
	if d := brokertest.ReadDeliveries(t, s, 1)[0]; d.Score != 0.9 || d.Event().Key != "4b1805" || d.Event().TTL == 0 {
		t.Errorf("score = %v for %+v, expected 0.9 and the catalog's key and TTL", d.Score, d.Event())
	}
	explained, err := c.API().Explain(t.Context(), &pb.ExplainRequest{Pattern: "track.air", Filter: "altitude <= 3000 ~", Event: &pb.Event{
		Attributes: map[string]*pb.Value{"altitude": {Kind: &pb.Value_Number{Number: 3100}}},
	}})
	if err != nil || !explained.Matched || explained.Score != 0.9 {
		t.Errorf("Explain = %v, %v; expected a match with score 0.9", explained, err)
	}
}

func TestForgetAcceptsOnlyAwayBroker(t *testing.T) {
	brokers := brokertest.StartCluster(t, 2)
	api := brokertest.DialClient(t, brokers[0]).API()
	for name, expected := range map[string]codes.Code{"b0": codes.FailedPrecondition, "b1": codes.FailedPrecondition, "b9": codes.NotFound} {
		_, err := api.Forget(t.Context(), &pb.ForgetRequest{Name: name})
		expectCode(t, err, expected)
	}
	must.Succeed(t, brokers[1].Close())
	must.WaitUntil(t, "b1 can be forgotten", func() bool {
		_, err := api.Forget(t.Context(), &pb.ForgetRequest{Name: "b1"})
		return err == nil
	})
	if response, err := api.Members(t.Context(), &pb.MembersRequest{}); err != nil || len(response.Members) != 1 || !response.Members[0].Self {
		t.Errorf("Members = %v, %v; expected only the broker itself", response, err)
	}
}

func TestLimitsCanBeConfigured(t *testing.T) {
	b := brokertest.Start(t, func(c *broker.Config) {
		c.Limits.Subscriptions, c.Limits.Event.Attributes, c.Limits.Filter.Values = 2, 1, 2
	})
	c, query := brokertest.DialClient(t, b), client.Query{Pattern: ">"}
	_, err := c.Subscribe(t.Context(), client.Query{Pattern: ">", Filter: "n in (1, 2, 3)"})
	expectCode(t, err, codes.InvalidArgument)
	first, second := brokertest.Subscribe(t, c, query), brokertest.Subscribe(t, c, query)
	if _, err := c.Subscribe(t.Context(), query); !errors.Is(err, client.ErrLimit) || !strings.Contains(err.Error(), "limit of 2") {
		t.Errorf("third subscription: error = %v, expected ErrLimit that names the limit of 2", err)
	}
	brokertest.Subscribe(t, brokertest.DialClient(t, b), query)
	must.Succeed(t, first.Close())
	brokertest.Subscribe(t, c, query)
	if err := c.Publish(t.Context(), event.Event{Shape: event.ShapeOf("a", "x", "y")}, newNumberedEvent("a", 1)); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("event with two attributes: error = %v, expected ErrInvalid", err)
	}
	expectEvents(t, second, 1)
}

func TestStalledSubscriberBlocksNoOtherAndMissesNoEvents(t *testing.T) {
	const eventCount = 3000
	b := brokertest.Start(t, func(c *broker.Config) { c.MemoryBytes = 4 << 20 })
	c := brokertest.DialClient(t, b)
	stalled, healthy := brokertest.Subscribe(t, c, client.Query{Pattern: ">"}), brokertest.Subscribe(t, c, client.Query{Pattern: ">"})
	_, err := c.API().Subscribe(t.Context(), &pb.SubscribeRequest{Pattern: ">"}) // a plain subscription that is never read
	must.Succeed(t, err)
	var sequences []int
	p := c.Publisher(t.Context())
	for n := range eventCount {
		e := newNumberedEvent("a", n)
		e.Payload = make([]byte, 4<<10)
		sequences = append(sequences, n)
		must.Succeed(t, p.Send(&e))
	}
	expectEvents(t, healthy, sequences...)
	expectEvents(t, stalled, sequences...)
}
