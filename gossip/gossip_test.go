package gossip

import (
	"bytes"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
)

const socketTestTimeout = time.Minute

func startOnLoopback(t *testing.T, c Config) *testMember {
	t.Helper()
	c.Bind = "localhost:0"
	return startMember(t, c, Start)
}

func TestMembersShareMetaOverSockets(t *testing.T) {
	t.Parallel()
	key := bytes.Repeat([]byte{1}, 32)
	meta := Meta{Address: "a:1", Site: "hill", NoRelay: true, StorageID: 7, Version: 1, Summary: []byte{1, 2}}
	a := startOnLoopback(t, Config{Name: "a/1", Key: key, Meta: meta})
	_, port, _ := net.SplitHostPort(a.Addr())
	b := startOnLoopback(t, Config{Name: "b", Key: key, Join: []string{"localhost:" + port}})
	hasMeta := func(expected Meta) func(*testMember) bool {
		return func(m *testMember) bool {
			return reflect.DeepEqual(m.reported["a/1"], Member{"a/1", a.Addr(), true, expected})
		}
	}
	waitUntil(t, socketTestTimeout, "b has joined", func(m *testMember) bool { return m.reportedAtJoin == 1 && hasMeta(meta)(m) }, b)

	for meta.Version < 1000 {
		meta.Version++
		meta.Summary = make([]byte, meta.Version)
		a.SetMeta(meta)
	}
	meta.Summary = nil
	waitUntil(t, socketTestTimeout, "the last meta arrives, without its oversized summary", hasMeta(meta), b)
	waitUntil(t, 0, "the logs are empty", func(m *testMember) bool { return m.logOutput.Len() == 0 }, a, b)
	_ = a.Close()
	waitUntil(t, socketTestTimeout, "a has left", hasAliveCount(0), b)
}

func TestWrongKeyIsLoggedAtBothEnds(t *testing.T) {
	t.Parallel()
	for _, key := range [][]byte{nil, bytes.Repeat([]byte{2}, 32)} {
		a := startOnLoopback(t, Config{Name: "a", Key: bytes.Repeat([]byte{1}, 32)})
		b := startOnLoopback(t, Config{Name: "b", Key: key, Join: []string{a.Addr()}})
		waitUntil(t, socketTestTimeout, "the key mismatch is logged once", func(m *testMember) bool {
			return len(m.reported) == 0 && strings.Count(m.logOutput.String(), `ERROR msg="another broker has a different gossip key`) == 1
		}, a, b)
	}
}

func TestCloseDoesNotWaitForUnresponsiveSeed(t *testing.T) {
	t.Parallel()
	seed, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = seed.Close() }()
	m := startOnLoopback(t, Config{Name: "a", Radio: true, Join: []string{seed.Addr().String()}})
	conn, err := seed.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_ = m.Close()
	if time.Since(m.startTime) >= m.listConfig.TCPTimeout {
		t.Error("Close waited for the join to time out")
	}
}

func TestAdvertisedAddress(t *testing.T) {
	for _, c := range []struct{ bound, advertise, expected string }{
		{"127.0.0.1:5", "", "127.0.0.1:5"},
		{"0.0.0.0:5", "", netip.AddrPortFrom(HostAddress(), 5).String()},
		{"[::]:5", "localhost", "127.0.0.1:5"},
		{"127.0.0.1:5", "127.0.0.2:9", "127.0.0.2:9"},
		{"127.0.0.1:5", "::1", "[::1]:5"},
	} {
		if actual, err := resolveAdvertisedAddress(t.Context(), c.advertise, netip.MustParseAddrPort(c.bound)); err != nil || actual.String() != c.expected {
			t.Errorf("%+v: advertised address = %v, error %v", c, actual, err)
		}
	}
}

func TestHostNameBindsOnlyItsAddress(t *testing.T) {
	m := startOnLoopback(t, Config{Name: "a"})
	if conn, err := net.DialTimeout("tcp", strings.Replace(m.Addr(), "127.0.0.1", "127.0.0.2", 1), time.Second); err == nil {
		_ = conn.Close()
		t.Error("a member bound to localhost accepts connections on 127.0.0.2")
	}
}

func TestStartRejectsInvalidConfig(t *testing.T) {
	const freeAddress = "127.0.0.1:0"
	usedAddress := startOnLoopback(t, Config{Name: "a"}).Addr()
	for expected, c := range map[string]Config{
		"name must":       {Bind: freeAddress},
		"16, 24 or 32":    {Name: "a", Bind: freeAddress, Key: []byte("short")},
		"write it as":     {Name: "a", Bind: "127.0.0.1:http"},
		"choose another":  {Name: "a", Bind: usedAddress},
		"can dial":        {Name: "a", Bind: freeAddress, Advertise: "0.0.0.0"},
		`advertise ":80"`: {Name: "a", Bind: freeAddress, Advertise: ":80"},
		"cannot join":     {Name: "a", Bind: freeAddress, Join: []string{"http://localhost:1"}},
		"host and port":   {Name: "a", Bind: freeAddress, Join: []string{""}},
		"shorten":         {Name: "a", Bind: freeAddress, Meta: Meta{Site: strings.Repeat("x", 600)}},
	} {
		if _, err := Start(c); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Start error = %v, expected %q", err, expected)
		}
	}
}

func FuzzMeta(f *testing.F) {
	seed, _ := Meta{Address: "a:1", Site: "s", NoRelay: true, StorageID: 1, Version: 2, Summary: []byte{3}}.encode()
	f.Add(seed)
	f.Fuzz(func(t *testing.T, b []byte) {
		m, ok := decodeMeta(b)
		if !ok || len(b) > memberlist.MetaMaxSize {
			return
		}
		b, err := m.encode()
		if decoded, _ := decodeMeta(b); err != nil || !reflect.DeepEqual(decoded, m) {
			t.Fatalf("%+v round-trips to %+v, error %v", m, decoded, err)
		}
	})
}
