package procnet

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxLookupAttempts allows for a process that dials before Host.Pid is set, and for /proc/net/tcp changing while it is read.
const maxLookupAttempts = 20

// findHost returns the first host for which matches is true, or nil.
func (n *Network) findHost(matches func(*Host) bool) *Host {
	n.mu.Lock()
	hosts := n.hosts // append-only, so it can be read without the lock
	n.mu.Unlock()
	if i := slices.IndexFunc(hosts, matches); i >= 0 {
		return hosts[i]
	}
	return nil
}

// findDialingHost returns the host whose process owns the remote end of conn, or nil.
func (n *Network) findDialingHost(conn *net.TCPConn) *Host {
	for attempt := 0; attempt < maxLookupAttempts && n.ctx.Err() == nil; attempt++ {
		inode := findRemoteInode(conn)
		if inode == "0" {
			return nil // the remote end is closed
		}
		if h := n.findHost(func(h *Host) bool { return h.ownsSocket(inode) }); h != nil {
			return h
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}

// findRemoteInode returns the socket inode of the remote end of conn, or "".
// /proc/net/tcp can have many thousands of rows, so only the matching row is parsed.
func findRemoteInode(conn *net.TCPConn) string {
	table, err := os.Open("/proc/net/tcp")
	if err != nil {
		return ""
	}
	defer func() { _ = table.Close() }()
	formatAddress := func(a net.Addr) string {
		tcp := a.(*net.TCPAddr)
		return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(tcp.IP.To4()), tcp.Port)
	}
	addressPair := formatAddress(conn.RemoteAddr()) + " " + formatAddress(conn.LocalAddr())
	for rows := bufio.NewScanner(table); rows.Scan(); {
		if row := rows.Text(); strings.Contains(row, addressPair) {
			return strings.Fields(row)[9]
		}
	}
	return ""
}

// ownsSocket reports whether the host's process has a file descriptor for the socket with that inode.
func (h *Host) ownsSocket(inode string) bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", h.PID.Load())) // the pattern is well formed
	return slices.ContainsFunc(files, func(file string) bool {
		target, err := os.Readlink(file)
		return err == nil && target == "socket:["+inode+"]"
	})
}
