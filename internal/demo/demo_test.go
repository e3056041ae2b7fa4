package demo

import (
	"context"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func TestScriptPrintsScoresAndPaths(t *testing.T) {
	ctx := brokertest.NewContext(t)
	c := must.Get(startCluster(ctx, nil))
	defer func() { _ = c.close() }()
	var output strings.Builder
	if err := c.runScript(ctx, &output); err != nil {
		t.Fatal(err)
	}
	for _, expectedPattern := range []string{
		`drone-alert score 0\.75  airfield -> .*port-2`, // 150 ft above the limit, with a tolerance of 600
		`convoy +score 0\.75  hq-2 -> valley`,           // 5 t below the limit, with a tolerance of 20
		`convoy +not sent`,
		`score \S+  airfield -> \S+ -> `,
		`a weather report\n  No subscription matches`,
	} {
		if !regexp.MustCompile(expectedPattern).MatchString(output.String()) {
			t.Errorf("output does not match %q:\n%s", expectedPattern, &output)
		}
	}
}

func TestLiveModeQueuesEventsWhileRadioLinkIsDown(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(brokertest.NewContext(t))
	var network simulatedNetwork
	defer network.Close()
	c := must.Get(startCluster(ctx, network.configureRouting))
	defer func() { _ = c.close() }()
	radioToggles, result := make(chan time.Time), make(chan error)
	go func() { result <- c.runLiveTraffic(ctx, io.Discard, &network, radioToggles) }()
	defer func() {
		cancel()
		if err := <-result; err != nil {
			t.Errorf("runLiveTraffic: %v", err)
		}
	}()

	consoleClient := c.clients[consoleBroker]
	subscription := brokertest.Subscribe(t, consoleClient, client.Query{Pattern: ">", Filter: consoleQuery.Get("filter"), Threshold: 0.4})
	receivedTypes := map[string]bool{}
	for !receivedTypes["track.air"] || !receivedTypes["track.sea"] || !receivedTypes["report.situation"] {
		if e := brokertest.ReadDeliveries(t, subscription, 1)[0].Event(); e != nil {
			receivedTypes[e.Type()] = true
		}
	}

	countRadioBacklog := func() uint64 {
		members := must.Get(consoleClient.API().Members(ctx, &pb.MembersRequest{})).GetMembers()
		index := slices.IndexFunc(members, func(m *pb.Member) bool { return m.GetName() == radioBroker })
		return members[index].GetBacklog().GetEvents()
	}
	must.WaitUntil(t, "events are in flight to radioBroker", func() bool { return countRadioBacklog() > 0 })
	radioToggles <- time.Now()
	const minBacklog = 9
	must.WaitUntil(t, "the backlog reaches minBacklog", func() bool { return countRadioBacklog() >= minBacklog })
	radioToggles <- time.Now()
	must.WaitUntil(t, "the backlog is empty", func() bool { return countRadioBacklog() == 0 })
}
