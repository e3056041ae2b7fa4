package main

import (
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
)

func TestInvalidCommandLines(t *testing.T) {
	b := brokertest.Start(t)
	for _, test := range []struct {
		args           string
		expectedCode   int
		expectedStderr string
	}{
		{"sub a --threshold 0", 2, "above 0"},
		{"sub a --json --csv", 2, "--csv"},
		{"pub a x=\xff", 2, "UTF-8"},
		{"sub a x>1", 2, "--where"},
		{"bench --at a:1,b:1 --subscribers 1", 1, "no subscriber"},
		{"sub", 1, "specify a pattern"},
		{"sub a --where x>", 1, "x>\n    ^"},
		{"pub a.* x=1", 1, "wildcard"},
		{"pub a x=1 X=2", 1, "ignore case"},
		{"pub a nothing.csv", 1, "does not exist"},
		{"pub a x=1 --priority urgent", 1, "flash"},
		{"pub a x=1 --key y", 1, "use one of: x"},
		{"pub a x=1 --delete", 1, "set the key"},
		{"pub a x=1 --kind x=float", 1, "number, integer"},
		{"pub main.go", 1, "put the type first"},
		{"pub - x=1", 1, "put the type first"},
		{"pub x=1 y=2", 1, "put the type first"},
		{"pub a", 0, "the event is empty"},
		{"pub a x=1 --tll 5s", 2, `"--ttl"`},
		{"pub a x=1 --ttl 5", 2, "like 500ms"},
		{"pub a x=1 --ttl 999999d", 2, "like 500ms"},
		{"explain --where x>1~", 1, "--type"},
		{"forget nobody", 1, "nobody"},
	} {
		startClient(t, b, strings.Fields(test.args)...).expectExit(test.expectedCode, test.expectedStderr)
	}
}

func TestServerListAndEnvironmentVariable(t *testing.T) {
	b := brokertest.Start(t)
	// closingListener closes every connection that it accepts.
	closingListener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	defer func() { _ = closingListener.Close() }()
	wg.Go(func() {
		for conn, err := closingListener.Accept(); err == nil; conn, err = closingListener.Accept() {
			_ = conn.Close()
		}
	})
	startClient(t, nil, "--server", closingListener.Addr().String(), "stats").expectExit(1, closingListener.Addr().String())
	t.Setenv("FIELDCAST_SERVER", closingListener.Addr().String()+","+b.Addr())
	assertContains(t, startClient(t, nil, "members").expectExit(0), b.Name(), "alive")
}

func TestFlagsBetweenPositionalArguments(t *testing.T) {
	stdout := startPub(t, nil, "id,v\nx,-9\n", "a", "--key", "id", "site=n", "--dry-run", "--missing", "-9", "b=2", "--ttl=1d", "c=3", "--json").expectExit(0)
	assertContains(t, stdout, `{"id":"x","site":"n","b":2,"c":3}`, `"key":"x"`, `"ttl":"24h0m0s"`)
	assertContains(t, startClient(t, nil, "explain", "a=2", "--where", "a > 1 and b > 1", "b=0").expectExit(0), "no match: the hard term b > 1")
}

func TestCSVWithoutEventsHasHeader(t *testing.T) {
	assertContains(t, startClient(t, brokertest.Start(t), "sub", "a", "--csv", "--columns", "x,y", "--idle", "1ms").expectExit(0), "event.origin,x,y,event.other\n")
}
