package main

import (
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestStatsTypesMembersAndForget(t *testing.T) {
	cluster := brokertest.StartCluster(t, 2)
	sub := startSub(t, cluster[1], "a", "--durable", "d", "--count", "1")
	startClient(t, cluster[0], "pub", "a", "n=1").expectExit(0)
	sub.expectExit(0)
	stats := decodeJSONLines[map[string]any](t, startClient(t, cluster[0], "stats", "--json").expectExit(0))[0]
	for name, expected := range map[string]float64{"published": 1, "delivered": 0, "relayed": 0, "remote_subscriptions": 1} {
		if stats[name] != expected {
			t.Errorf("%s = %#v, expected %v", name, stats[name], expected)
		}
	}
	assertContains(t, startClient(t, cluster[1], "types", "--json").expectExit(0), `"type":"a"`, `"kinds":["integer"]`, `"brokers":["b0"]`)
	if err := cluster[1].Close(); err != nil {
		t.Fatal(err)
	}
	must.WaitUntil(t, "b1 is away", func() bool {
		return strings.Contains(startClient(t, cluster[0], "members", "--json").expectExit(0), `{"name":"b1","state":"away"`)
	})
	startClient(t, cluster[0], "pub", "a", "n=2").expectExit(0)
	assertContains(t, startClient(t, cluster[0], "members").expectExit(0), ", oldest ")
	startClient(t, cluster[0], "forget", "b1").expectExit(0, "forgot b1")
	if members := decodeJSONLines[struct{ Name string }](t, startClient(t, cluster[0], "members", "--json").expectExit(0)); len(members) != 1 || members[0].Name != "b0" {
		t.Errorf("members = %v, expected only b0", members)
	}
}

func TestMembersOmitsUnreportedBacklog(t *testing.T) {
	if stdout := startClient(t, brokertest.Start(t), "members").expectExit(0); strings.Contains(stdout, "BACKLOG") {
		t.Errorf("output = %q, expected no BACKLOG column", stdout)
	}
}

func TestBenchCountsEveryDelivery(t *testing.T) {
	cluster := brokertest.StartCluster(t, 2)
	result := decodeJSONLines[map[string]float64](t, startClient(t, cluster[0], "bench", "--at", cluster[1].Addr()+","+cluster[1].Addr(), "--duration", "50ms", "--json").expectExit(0))[0]
	stats := decodeJSONLines[struct{ Delivered float64 }](t, startClient(t, cluster[1], "stats", "--json").expectExit(0))[0]
	if result["events"] == 0 || result["deliveries"] != 2*result["events"] || stats.Delivered < result["deliveries"] || result["latency_p50"] <= 0 {
		t.Errorf("result = %v with %v delivered by the broker, expected two deliveries per event and a positive latency", result, stats.Delivered)
	}
}
