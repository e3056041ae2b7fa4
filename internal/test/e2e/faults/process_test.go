//go:build unix

package faults_test

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
)

// process is a running program. When the test ends it is killed, and its log is printed if the test failed.
type process struct {
	env    *environment
	cmd    *exec.Cmd
	log    brokertest.LogBuffer
	exited chan struct{}
}

func getBinaryPath(name string) string { return filepath.Join(binaryDirectory, name) }

// runProgram starts the executable at path, and does not wait for it.
func (env *environment) runProgram(stdin io.Reader, stdout io.Writer, path string, args ...string) *process {
	env.Helper()
	p := &process{env: env, cmd: exec.Command(path, args...), exited: make(chan struct{})}
	// Inherit no variable that a broker or client would read as a setting.
	p.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + env.directory, "GORACE=atexit_sleep_ms=0"}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = stdin, stdout, &p.log
	env.requireNoError(p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // the status is in ProcessState
	}()
	env.Cleanup(func() {
		p.kill()
		if p.hasLogged("DATA RACE") || p.hasLogged("panic: ") || p.hasLogged("fatal error: ") {
			env.Errorf("%s reported a data race or crashed", filepath.Base(path))
		}
		if env.Failed() && p.log.String() != "" {
			env.Logf("%s %s\n%s", filepath.Base(path), strings.Join(args, " "), &p.log)
		}
	})
	return p
}

func (p *process) hasLogged(text string) bool { return strings.Contains(p.log.String(), text) }

func (p *process) isRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// waitForExit returns the exit status.
func (p *process) waitForExit() int {
	p.env.Helper()
	select {
	case <-p.exited:
	case <-p.env.ctx.Done():
		p.env.Fatalf("%v did not exit: %v", p.cmd.Args, context.Cause(p.env.ctx))
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) expectSuccess() {
	p.env.Helper()
	if status := p.waitForExit(); status != 0 {
		p.env.Fatalf("%v exited with status %d, expected 0", p.cmd.Args, status)
	}
}

// expectFailure waits for a nonzero exit status, and checks that standard error contains each of substrings.
func (p *process) expectFailure(substrings ...string) {
	p.env.Helper()
	if p.waitForExit() == 0 {
		p.env.Fatalf("%v succeeded, expected a failure", p.cmd.Args)
	}
	for _, substring := range substrings {
		if !p.hasLogged(substring) {
			p.env.Fatalf("%v failed, but its log does not contain %q", p.cmd.Args, substring)
		}
	}
}

func (p *process) sendSignal(s syscall.Signal) {
	p.env.Helper()
	p.env.requireNoError(p.cmd.Process.Signal(s))
}

func (p *process) terminate() {
	p.env.Helper()
	p.sendSignal(syscall.SIGTERM)
	p.expectSuccess()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.exited
}

// startClient starts the client command with servers as its --server flag.
func (env *environment) startClient(stdin io.Reader, stdout io.Writer, servers string, args ...string) *process {
	env.Helper()
	return env.runProgram(stdin, stdout, getBinaryPath("client"), append([]string{"--server", servers}, args...)...)
}

// runClient runs the client command against b, expects success, and returns its standard output.
func (b *testBroker) runClient(args ...string) string {
	b.env.Helper()
	var out brokertest.LogBuffer
	b.env.startClient(nil, &out, b.Listen, args...).expectSuccess()
	return out.String()
}

// generateJSONLines returns the next count events of feed as JSON Lines.
func generateJSONLines(feed *audit.Feed, count int) *bytes.Buffer {
	var b bytes.Buffer
	for _, e := range feed.GenerateEvents(count) {
		fmt.Fprintf(&b, "{\"source\":%q,\"n\":%d}\n", feed.Source, e.Get("n").Int())
	}
	return &b
}

// publishWithCLI publishes the next count events of feed with `client pub`.
func (b *testBroker) publishWithCLI(feed *audit.Feed, count int) {
	b.env.Helper()
	b.env.startClient(generateJSONLines(feed, count), nil, b.Listen, "pub", feed.Type, "-").expectSuccess()
	feed.MarkAccepted()
}

// checkerWriter parses the output of `client sub --json` and records each line in checker.
type checkerWriter struct {
	checker *audit.Checker
	pending []byte // an incomplete line
}

func (w *checkerWriter) Write(output []byte) (int, error) {
	w.pending = append(w.pending, output...)
	for {
		text, remainder, isComplete := bytes.Cut(w.pending, []byte("\n"))
		if !isComplete {
			return len(output), nil
		}
		w.pending = remainder
		var line struct {
			Attributes struct {
				Source string `json:"source"`
				N      int    `json:"n"`
			} `json:"attributes"`
			Via       []string `json:"via"`
			Duplicate bool     `json:"possible_duplicate"`
			Gap       *struct {
				Lost   int    `json:"lost"`
				Reason string `json:"reason"`
			} `json:"gap"`
		}
		if err := json.Unmarshal(text, &line); err != nil {
			w.checker.RecordError(err)
		} else if line.Gap != nil {
			w.checker.RecordGap(line.Gap.Lost, line.Gap.Reason)
		} else {
			w.checker.RecordEvent(line.Attributes.Source, line.Attributes.N, line.Duplicate, line.Via)
		}
	}
}

// startSubscriber starts `client sub` on reportType with its output recorded in checker, and waits until it is ready.
func (env *environment) startSubscriber(checker *audit.Checker, servers string, flags ...string) *process {
	env.Helper()
	p := env.startClient(nil, &checkerWriter{checker: checker}, servers, append([]string{"sub", reportType, "--json"}, flags...)...)
	env.waitUntil("the subscription is ready", func() bool { return !p.isRunning() || p.hasLogged("ready: ") })
	if !p.hasLogged("ready: ") {
		env.Fatal("the subscription ended before it was ready")
	}
	return p
}
