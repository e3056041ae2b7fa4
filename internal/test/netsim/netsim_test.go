package netsim

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// startEchoProxy returns a proxy to an echo server. network is "tcp" or "udp".
func startEchoProxy(t *testing.T, network string, forward, reverse *Line) *Proxy {
	t.Helper()
	proxy := must.Get(Listen("", forward, reverse))
	t.Cleanup(proxy.Close)
	if network == "udp" {
		server := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
		t.Cleanup(func() { _ = server.Close() })
		proxy.SetTarget(server.LocalAddr().String())
		go func() {
			buffer := make([]byte, 100)
			for n, from, err := server.ReadFrom(buffer); err == nil; n, from, err = server.ReadFrom(buffer) {
				_, _ = server.WriteTo(buffer[:n], from)
			}
		}()
		return proxy
	}
	server := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = server.Close() })
	proxy.SetTarget(server.Addr().String())
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return proxy
}

func dialProxy(t *testing.T, network string, p *Proxy) net.Conn {
	conn := must.Get(net.Dial(network, p.Addr()))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func readString(conn net.Conn, timeout time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	buffer := make([]byte, 100)
	n, err := conn.Read(buffer)
	return string(buffer[:n]), err
}

func TestProxiesShareALine(t *testing.T) {
	line := NewLine(Shape{BitsPerSecond: 8e6, Delay: 50 * time.Millisecond})
	data := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	start := time.Now()
	var senders sync.WaitGroup
	for range 2 {
		conn := dialProxy(t, "tcp", startEchoProxy(t, "tcp", line, nil))
		senders.Go(func() {
			must.Get(conn.Write(data))
			_ = conn.(*net.TCPConn).CloseWrite()
		})
		senders.Go(func() {
			if actual := must.Get(io.ReadAll(conn)); !bytes.Equal(actual, data) {
				t.Errorf("the echo of %d bytes differs from the data sent", len(actual))
			}
		})
	}
	senders.Wait()
	if elapsed := time.Since(start); elapsed < 250*time.Millisecond || line.Bytes() != 200_000 {
		t.Errorf("the line delivered %d bytes in %v, expected 200000 in at least 250ms", line.Bytes(), elapsed)
	}
}

func TestBlockedLineStallsTCPAndDropsDatagrams(t *testing.T) {
	for network, expected := range map[string]string{"tcp": "a", "udp": "b"} {
		line := NewLine(Shape{HeaderBytes: 28})
		conn := dialProxy(t, network, startEchoProxy(t, network, line, nil))
		must.Get(conn.Write([]byte("hello")))
		if actual := must.Get(readString(conn, time.Minute)); actual != "hello" || line.Bytes() != 5+28 {
			t.Fatalf("%s: received %q and counted %d bytes, expected hello and 33", network, actual, line.Bytes())
		}
		line.Block()
		must.Get(conn.Write([]byte("a")))
		if actual, err := readString(conn, 500*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%s: received %q, %v on a blocked line, expected a timeout", network, actual, err)
		}
		line.Unblock()
		must.Get(conn.Write([]byte("b")))
		if actual := must.Get(readString(conn, time.Minute)); actual[:1] != expected {
			t.Errorf("%s: received %q after unblocking, expected %q first", network, actual, expected)
		}
	}
}

func TestResetAbortsOnlyOpenConnections(t *testing.T) {
	proxy := startEchoProxy(t, "tcp", nil, nil)
	for range 2 {
		conn := dialProxy(t, "tcp", proxy)
		must.Get(conn.Write([]byte("a")))
		must.Get(readString(conn, time.Minute))
		proxy.Reset()
		if _, err := readString(conn, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("error after Reset = %v, expected a closed connection", err)
		}
	}
}

func TestMeshCountsBytesOnTheSendersUplink(t *testing.T) {
	var mesh Mesh
	t.Cleanup(mesh.Close)
	server := startEchoProxy(t, "tcp", nil, nil).Addr()
	for _, to := range []string{"b", "c"} {
		conn := must.Get(net.Dial("tcp", must.Get(mesh.GetProxyAddress("a", to, server))))
		must.Get(conn.Write([]byte(to)))
		must.Get(readString(conn, time.Minute))
		t.Cleanup(func() { _ = conn.Close() })
	}
	for host, expected := range map[string]int64{"a": 2, "b": 1, "c": 1} {
		if actual := mesh.Uplink(host).Bytes(); actual != expected {
			t.Errorf("%s sent %d bytes, expected %d", host, actual, expected)
		}
	}
}
