package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Packages that buildProgram compiles. go.mod pins the version of nats-server.
const (
	brokerPackage = "github.com/fieldcast/fieldcast/cmd/broker"
	clientPackage = "github.com/fieldcast/fieldcast/cmd/client"
	natsPackage   = "github.com/nats-io/nats-server/v2"
)

// builtPrograms is the set of executable paths that this process has already built.
var builtPrograms sync.Map

// buildProgram compiles pkg into bin/, by default with the release flags, and returns the executable's path. bin/
// persists so that `go build` can skip linking an unchanged program.
func (e *runEnv) buildProgram(pkg string) (string, error) {
	name, flags, environment := path.Base(pkg), []string{"-ldflags=-s -w"}, []string{"CGO_ENABLED=0"}
	switch {
	case pkg == natsPackage:
		name = "nats-server"
	case pkg == brokerPackage && e.profilePrefix != "":
		name, flags = "broker-profile", []string{"-tags=profile"}
	case pkg == brokerPackage && e.useDefaultBuildFlags:
		name, flags, environment = "broker-plain", nil, nil
	}
	program, err := filepath.Abs(filepath.Join("bin", name))
	if err != nil {
		return "", err
	}
	if _, isBuilt := builtPrograms.Load(program); isBuilt {
		return program, nil
	}
	compile := exec.CommandContext(e.ctx, "go", slices.Concat([]string{"build", "-buildvcs=false", "-o", program}, flags, []string{pkg})...)
	compile.Env = append(os.Environ(), environment...)
	if output, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s (run this in the bench directory): %w\n%s", pkg, err, output)
	}
	builtPrograms.Store(program, true)
	return program, nil
}

// process is a running server.
type process struct {
	addr   string // client listen address
	pid    int
	signal func(os.Signal) error
	stop   func() // sends SIGTERM and waits for exit; also called when the run ends
}

// startProcess runs program with args, and returns once addr accepts TCP connections.
func (e *runEnv) startProcess(addr, program string, args ...string) (*process, error) {
	logFile, err := os.CreateTemp(e.tempDirectory, "log-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = logFile.Close() }()
	ctx, cancel := context.WithCancel(e.ctx)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = logFile, logFile, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the log file is more informative than the exit status
		cancel()
	}()
	p := &process{addr: addr, pid: cmd.Process.Pid, signal: cmd.Process.Signal, stop: func() { cancel(); <-exited }}
	e.addCleanup(p.stop)
	whileRunning := runEnv{ctx: ctx}
	err = whileRunning.waitUntil(func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		output, _ := os.ReadFile(logFile.Name())
		return nil, fmt.Errorf("%s did not start: %w\n%s", filepath.Base(program), err, output)
	}
	return p, nil
}

// findFreeAddresses returns count distinct loopback addresses that are free for TCP and also for UDP, which gossip
// uses.
func findFreeAddresses(count int) (addrs []string, err error) {
	for len(addrs) < count {
		l, listenErr := net.Listen("tcp", "127.0.0.1:0")
		if listenErr != nil {
			return nil, listenErr
		}
		defer func() { err = errors.Join(err, l.Close()) }()
		if udp, udpErr := net.ListenPacket("udp", l.Addr().String()); udpErr == nil {
			addrs, err = append(addrs, l.Addr().String()), errors.Join(err, udp.Close())
		}
	}
	return addrs, nil
}

// brokerProcess is a running `broker serve`.
type brokerProcess struct {
	*process
	gossipAddr, httpAddr string
	start                func() error // restarts the broker after stop, with the same ports and data directory
}

// startBroker runs a broker on free ports with a new data directory. Settings that flags does not set keep their
// defaults.
func (e *runEnv) startBroker(name string, flags ...string) (*brokerProcess, error) {
	program, err := e.buildProgram(brokerPackage)
	if err != nil {
		return nil, err
	}
	addrs, err := findFreeAddresses(3)
	if err != nil {
		return nil, err
	}
	b := &brokerProcess{gossipAddr: addrs[1], httpAddr: addrs[2]}
	args := append([]string{"serve", "--name", name, "--listen", addrs[0],
		"--gossip", b.gossipAddr, "--http", b.httpAddr, "--data", filepath.Join(e.tempDirectory, "broker-"+name)}, flags...)
	b.start = func() (err error) {
		if e.profilePrefix != "" {
			b.process, err = e.startProfiledBroker(name, addrs[0], program, args)
		} else {
			b.process, err = e.startProcess(addrs[0], program, args...)
		}
		return err
	}
	return b, b.start()
}

// startNATS runs nats-server on a free port, with config appended to its configuration file.
func (e *runEnv) startNATS(config string) (*process, error) {
	program, err := e.buildProgram(natsPackage)
	if err != nil {
		return nil, err
	}
	return e.startWithConfigFile(program, func(host, port string) string {
		return fmt.Sprintf("host: %s\nport: %s\n%s\n", host, port, config)
	})
}

// startWithConfigFile runs program on a free port, and passes it the output of config as a file with -c.
func (e *runEnv) startWithConfigFile(program string, config func(host, port string) string) (*process, error) {
	addrs, err := findFreeAddresses(1)
	if err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(addrs[0], ":")
	file := filepath.Join(e.tempDirectory, port+".conf")
	if err := os.WriteFile(file, []byte(config(host, port)), 0o600); err != nil {
		return nil, err
	}
	return e.startProcess(addrs[0], program, "-c", file)
}
